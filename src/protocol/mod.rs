//! The whole interface between channels and the core: requests in, events out.

mod typed;

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

pub use self::typed::{holds_key, key_among};
use crate::config::Access;

pub const MAX_MESSAGE_BYTES: usize = 256 * 1024;
/// Starts the name of a conversation that lasts for one `steward ask`.
pub const ONE_OFF: &str = "ask.";
/// The console's one conversation.
pub const CONSOLE: &str = "web:main";
/// Starts the name of a conversation through `/v1`, which nobody watches between its requests.
pub const OF_API: &str = "api:";
pub const MAX_UPLOAD_BYTES: usize = 20 << 20;
/// By it, a message that shows a hook's token is kept from the model.
pub const HOOK_TOKEN_PREFIX: &str = "stw_hook_";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every request is a message")]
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
#[serde(default)]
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
    /// What that message said, or the part of it that was picked.
    pub quote: Option<Quote>,
    pub attachment: Option<Attachment>,
    /// For a voice message, which is its own attachment.
    pub file_replied_to: Option<Box<Attachment>>,
    /// Latitude and longitude.
    pub location: Option<[f64; 2]>,
    /// It is the new wording of the message at `position`.
    pub is_edit: bool,
    /// It may be one of several that belong together, such as the photos of an album.
    pub more_may_follow: bool,
    /// Others write in its chat too, so it may be meant for one of them.
    pub is_among_others: bool,
    pub brief: Option<Box<Brief>>,
}

/// Work that Steward itself gives the model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Brief {
    /// What the run is listed as.
    pub title: String,
    /// They are not the owner's words, so they supply no URL and no memory.
    pub instructions: String,
    /// Its source and its text.
    pub outside: Option<(String, String)>,
    /// The run whose budget the work spends, if it has none of its own.
    #[serde(default)]
    pub payer: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quote {
    pub text: String,
    /// The words are the sender's own, and so no outside text.
    pub is_own: bool,
    /// They are from a message of Steward's, which may itself quote outside text.
    pub is_stewards: bool,
}

/// A file that the channel still holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub id: String,
    pub name: String,
    #[serde(default)]
    pub sound: Option<Sound>,
}

/// For a file that may hold speech.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sound {
    /// The sender has just spoken it, so its words are their own.
    OwnVoice,
    Recording,
}

/// Who a conversation is with, where that is not the owner alone.
#[derive(Clone, Debug, Default)]
pub struct Guest {
    pub id: i64,
    /// A group has none.
    pub name: Option<String>,
    /// Those of the owner's that it may use, by their short names.
    pub folders: BTreeMap<String, Access>,
    pub sees_memory: bool,
    /// The conversation that its questions go to.
    pub approver: String,
}

/// What the core must be able to ask of a chat service.
pub trait Chats: Send + Sync {
    fn serves(&self, conversation: &str) -> bool;

    fn guest_in(&self, conversation: &str) -> Option<Guest>;

    fn is_group(&self, conversation: &str) -> bool;

    /// The private chat of the first owner, once there is one.
    fn owners_chat(&self) -> Option<String>;

    /// Waits out an outage. An error is worded for the owner.
    fn download<'a>(&'a self, file: &'a Attachment) -> BoxFuture<'a, anyhow::Result<Vec<u8>>>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Start,
    /// With its topic.
    Help(String),
    Ping,
    Stop,
    Reset,
    /// With the words after it.
    Undo(String),
    /// With the words after it.
    Policy(String),
    /// With the words after it, which can hold a key.
    Model(String),
    Usage,
    /// With the words after it.
    Tasks(String),
    /// With the words after it.
    Memory(String),
    /// With the words after it.
    Skills(String),
    /// With the words after it.
    Mcp(String),
    /// With the words after it.
    Agents(String),
    Unknown(String),
    /// An old message was edited, and now reads as a command.
    Edited,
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
        /// It is to be looked at, and a channel may shrink it.
        #[serde(default)]
        is_photo: bool,
        /// For speech of Steward's own, which plays as a voice message.
        #[serde(default)]
        spoken_seconds: Option<u32>,
    },
    /// The Markdown of the answer before it, for a channel that can say it aloud.
    Aloud(String),
    /// The owner's message at this position holds a key, and is to be deleted.
    Erase {
        position: i64,
    },
    /// Steward's own line on what a run changed. `undo` is the run, if it changed files.
    Receipt {
        text: String,
        undo: Option<i64>,
    },
    /// From a task. It belongs to no run of the conversation that it is shown in.
    Report(Report),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub job: i64,
    pub text: String,
    pub is_markdown: bool,
    /// Steward's plain words beneath it.
    pub note: String,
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
    /// Nothing happens until someone else answers.
    Waiting,
}

/// Written by Steward from the parsed call. It is plain text, never Markdown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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

/// Whether nobody will be there for what comes after the answer.
pub fn is_fleeting(conversation: &str) -> bool {
    conversation.starts_with(OF_API)
        || conversation.strip_prefix("terminal:").is_some_and(|name| name.starts_with(ONE_OFF))
}

impl Attachment {
    /// For one in the folder of chat files.
    pub fn uploaded(id: String, name: String) -> Self {
        let kind = mime_guess::from_path(&name).first_or_octet_stream();
        Self {
            id,
            name,
            sound: [mime::AUDIO, mime::VIDEO].contains(&kind.type_()).then_some(Sound::Recording),
        }
    }
}

impl Incoming {
    pub fn is_spoken(&self) -> bool {
        self.attachment.as_ref().is_some_and(|file| file.sound == Some(Sound::OwnVoice))
    }
}

impl Event {
    pub fn reply(kind: ReplyKind, text: impl Into<String>) -> Self {
        Self::Reply { kind, text: text.into() }
    }
}

impl Question {
    /// Starts the id of an offer to go on past a budget.
    pub const OFFER: &str = "more-";
    pub const OFFER_FOR_DAY: &str = "more-today-";
    /// Starts the id of a question from a task.
    pub const OF_TASK: &str = "task-";

    pub fn is_of_task(&self) -> bool {
        self.id.starts_with(Self::OF_TASK)
    }

    pub fn is_offer(&self) -> bool {
        self.id.starts_with(Self::OFFER)
    }

    pub fn always_line(&self) -> Option<String> {
        self.always
            .as_ref()
            .map(|always| format!("Answer \"always\" to allow from now on: {always}."))
    }
}

impl Verdict {
    pub fn is_yes(self) -> bool {
        matches!(self, Self::Yes | Self::Always)
    }

    pub fn label(self, question: &str) -> &'static str {
        match self {
            Self::Yes => "Approved",
            Self::Always if question.starts_with(Question::OF_TASK) => {
                "Approved, also from now on; /tasks revoke can take that back"
            }
            Self::Always => "Approved, also from now on; /policy can take that back",
            Self::No => "Declined",
            Self::Passed => "Declined: another message came instead",
            Self::Expired => "Expired unanswered",
            Self::Withdrawn => "Withdrawn: nothing waits for it any longer",
        }
    }
}

impl Answer {
    /// Where "always" is not on offer, it is a yes for this once.
    pub fn verdict_on(self, question: &Question) -> Verdict {
        match self {
            Self::Always if question.always.is_some() => Verdict::Always,
            Self::Yes | Self::Always => Verdict::Yes,
            Self::No => Verdict::No,
        }
    }
}
