//! The whole interface between channels and the core: requests in, events out.

use serde::{Deserialize, Serialize};

pub const MAX_MESSAGE_BYTES: usize = 256 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Message(Incoming),
    /// A button was pressed.
    Answer {
        question: String,
        answer: Answer,
    },
    Command(Command),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Yes,
    Always,
    No,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Incoming {
    /// The owner's own words.
    pub text: String,
    /// Someone else's words that the owner passed on.
    pub forwarded: Option<String>,
    /// What came with it that Steward cannot read, such as "photo".
    pub unreadable: Option<String>,
    /// Where it stands among the chat's messages, Steward's included. Later is higher.
    pub position: Option<i64>,
    /// The position of the message that it replies to.
    pub reply_to: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Start,
    Help,
    Ping,
    Stop,
    Reset,
    /// With the words after it.
    Undo(String),
    /// With the words after it.
    Policy(String),
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The only event that is not stored. A channel may skip or merge these.
    Progress(Progress),
    Question(Question),
    /// A question is no longer open.
    Settled {
        question: String,
        verdict: Verdict,
    },
    Reply {
        kind: ReplyKind,
        text: String,
    },
    /// `copy` names a snapshot in the home's outgoing folder; `origin` is where the owner finds it.
    File {
        name: String,
        origin: String,
        copy: String,
    },
    /// Steward's own line on what a run changed. `undo` is the run, if it changed files.
    Receipt {
        text: String,
        undo: Option<i64>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// A request to the model has begun. Text streamed before it is over, or void.
    Thinking,
    /// The next piece of the model's text.
    Text(String),
    /// What a tool is doing now.
    Step(String),
}

/// Written by Steward from the parsed call. It is plain text, never Markdown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub id: String,
    pub title: String,
    /// Why the owner is asked, where that is not plain from the title.
    pub remark: Option<String>,
    /// Everything that will happen.
    pub details: String,
    /// What "always" would allow from now on, if it is offered.
    #[serde(default)]
    pub always: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Yes,
    Always,
    No,
    /// The owner wrote something else instead of answering.
    Passed,
    Expired,
    /// The run, or the program that raised it, ended first.
    Withdrawn,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyKind {
    /// The model's Markdown. It ends a run.
    Answer,
    /// The model's Markdown from the middle of a run.
    Interim,
    /// Steward's plain text on why a run ended with no answer.
    Failure,
    /// Steward's plain text on anything else.
    Notice,
}

impl Command {
    pub const MENU: [(&str, Self, &str); 7] = [
        ("start", Self::Start, "Say hello"),
        ("help", Self::Help, "What I can do"),
        ("ping", Self::Ping, "Check that I am up, and what I am doing"),
        ("stop", Self::Stop, "Stop the current work"),
        ("reset", Self::Reset, "Start a new conversation; memory is kept"),
        ("undo", Self::Undo(String::new()), "Take back the latest changes to your folders"),
        ("policy", Self::Policy(String::new()), "See or change what I may do without asking"),
    ];
}

impl Request {
    /// Reads the owner's own text as a command if it is one. A path such as `/folders/x` is not.
    pub fn from_typed(incoming: Incoming) -> Self {
        let mut words = incoming.text.split_whitespace();
        let word = words.next().and_then(|word| word.strip_prefix('/')).unwrap_or_default();
        let name = word.split('@').next().unwrap_or_default().to_lowercase();
        let rest = words.collect::<Vec<_>>().join(" ");
        let is_alone = rest.is_empty();
        let is_word = (1..=32).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match Command::MENU.into_iter().find(|(known, ..)| *known == name) {
            Some((_, Command::Undo(_), _)) => Self::Command(Command::Undo(rest)),
            Some((_, Command::Policy(_), _)) => Self::Command(Command::Policy(rest)),
            // "/reset the counter" is a request, but "/stop now" must stop.
            Some((_, command, _))
                if is_alone || matches!(command, Command::Start | Command::Stop) =>
            {
                Self::Command(command)
            }
            None if is_alone && is_word => Self::Command(Command::Unknown(name)),
            _ => Self::Message(incoming),
        }
    }
}

impl Event {
    pub fn reply(kind: ReplyKind, text: impl Into<String>) -> Self {
        Self::Reply { kind, text: text.into() }
    }
}

impl Question {
    pub fn always_line(&self) -> Option<String> {
        self.always
            .as_ref()
            .map(|always| format!("Answer \"always\" to allow from now on: {always}."))
    }
}

impl Verdict {
    pub fn label(self) -> &'static str {
        match self {
            Self::Yes => "Approved",
            Self::Always => "Approved, also from now on; /policy can take that back",
            Self::No => "Declined",
            Self::Passed => "Declined: you wrote something else",
            Self::Expired => "Expired unanswered",
            Self::Withdrawn => "Withdrawn: nothing waits for it any longer",
        }
    }
}

impl Answer {
    /// The short fixed list of words that answer a question.
    pub fn from_words(text: &str) -> Option<Self> {
        let words = text.trim().trim_end_matches(['.', '!']).replace(',', "").to_lowercase();
        match words.as_str() {
            "yes" | "y" | "ok" | "okay" | "yes please" => Some(Self::Yes),
            "always" => Some(Self::Always),
            "no" | "n" | "no thanks" => Some(Self::No),
            _ => None,
        }
    }

    /// Where "always" is not on offer, it is a yes for this once.
    pub fn verdict_on(self, question: &Question) -> Verdict {
        match self {
            Self::Always if question.always.is_some() => Verdict::Always,
            Self::Yes | Self::Always => Verdict::Yes,
            Self::No => Verdict::No,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_listed_words_answer() {
        for (text, expected) in [
            (" Yes! ", Some(Answer::Yes)),
            ("Yes, please.", Some(Answer::Yes)),
            ("NO", Some(Answer::No)),
            ("yes?", None),
            ("yes but change the title", None),
            ("yesterday", None),
            ("", None),
        ] {
            assert_eq!(Answer::from_words(text), expected, "{text:?}");
        }
    }

    #[test]
    fn a_path_is_not_a_command() {
        for (text, expected) in [
            ("/Stop@steward_bot now", Some(Command::Stop)),
            ("/stpo", Some(Command::Unknown("stpo".into()))),
            ("/reset the counter", None),
            ("/folders/notes", None),
            ("/workspace is full", None),
            ("/", None),
        ] {
            let command =
                match Request::from_typed(Incoming { text: text.into(), ..<_>::default() }) {
                    Request::Command(command) => Some(command),
                    _ => None,
                };
            assert_eq!(command, expected, "{text}");
        }
    }
}
