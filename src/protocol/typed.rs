//! Reads what a person typed: a command, an answer, a key.

use super::{Answer, Attachment, Command, Incoming, Question, Request};
use crate::config::Api;
use crate::text::nearest;

impl Command {
    pub const MENU: [(&str, Self, &str); 14] = [
        ("start", Self::Start, "Say hello"),
        ("help", Self::Help(String::new()), "What I can do"),
        ("ping", Self::Ping, "Check that I am up, and what I am doing"),
        ("stop", Self::Stop, "Stop the current work"),
        ("reset", Self::Reset, "Start a new conversation; memory is kept"),
        (
            "tasks",
            Self::Tasks(String::new()),
            "See, pause, run or delete reminders and standing work",
        ),
        (
            "memory",
            Self::Memory(String::new()),
            "See or search what I know, or take back a change to it",
        ),
        ("skills", Self::Skills(String::new()), "See, add or set up skills and plugins"),
        (
            "mcp",
            Self::Mcp(String::new()),
            "See MCP servers, and say which of their tools need no yes",
        ),
        ("agents", Self::Agents(String::new()), "See the specialists, or have one answer here"),
        ("undo", Self::Undo(String::new()), "Take back the latest changes to your folders"),
        ("policy", Self::Policy(String::new()), "See or change what I may do without asking"),
        ("model", Self::Model(String::new()), "See or switch the model"),
        ("usage", Self::Usage, "Tokens and cost, by day and by task"),
    ];
}

/// A command's name and the words after it. A path such as `/folders/x` has none.
fn split(text: &str) -> Option<(String, String)> {
    let mut words = text.split_whitespace();
    let name = words.next()?.strip_prefix('/')?.split('@').next()?.to_lowercase();
    let is_word = (1..=32).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_word.then(|| (name, words.collect::<Vec<_>>().join(" ")))
}

fn looks_like_key(word: &str) -> bool {
    let mut runs = word.split(|c: char| !c.is_ascii_alphanumeric());
    word.starts_with("sk-") || word.starts_with("AIza") || runs.any(|run| run.len() >= 20)
}

fn could_be_key(word: &str) -> bool {
    word.len() >= 8 && !word.contains([':', '/', '.'])
}

fn bare_words(words: &str) -> Vec<&str> {
    let is_api = |word: &str| Api::NAMES.iter().any(|(name, _)| word.eq_ignore_ascii_case(name));
    words.split_whitespace().filter(|word| !word.contains("://") && !is_api(word)).collect()
}

/// Among the words after `/model`: the one that looks like a key, or else the one after the name.
pub fn key_among(words: &str) -> Option<&str> {
    // "/model use claude-opus-5-5" holds none.
    let (has_url, is_name) =
        (words.contains("://"), |word: &str| !word.chars().all(char::is_alphabetic));
    // A server of one's own can have any password.
    let is_key = |name, key: &str| match (has_url, is_name(name)) {
        (true, true) => key.len() >= 6,
        (false, false) => false,
        _ => could_be_key(key),
    };
    match &bare_words(words)[..] {
        [name, key] if !looks_like_key(name) && is_key(name, key) => Some(key),
        bare => bare.iter().copied().find(|word| looks_like_key(word)),
    }
}

/// Whether it is `/model` with what may be a key, or a slip of the finger for that.
pub fn holds_key(text: &str) -> bool {
    split(text).is_some_and(|(name, rest)| match name.as_str() {
        "model" => {
            key_among(&rest).is_some()
                || bare_words(&rest)
                    .into_iter()
                    .skip(1)
                    .any(|word| rest.contains("://") || could_be_key(word))
        }
        _ => {
            nearest(&name, Command::MENU.map(|(name, ..)| name)) == Some("model")
                && key_among(&rest).is_some_and(looks_like_key)
        }
    })
}

impl Request {
    /// A message for each file. The words come with the last, and are then no command.
    pub fn with_files(words: Incoming, files: Vec<Attachment>) -> Vec<Self> {
        let mut files = files.into_iter();
        let Some(last) = files.next_back().filter(|_| !holds_key(&words.text)) else {
            return vec![Self::from_typed(words)];
        };
        let earlier = files.map(|file| Incoming {
            attachment: Some(file),
            more_may_follow: true,
            ..<_>::default()
        });
        earlier.chain([Incoming { attachment: Some(last), ..words }]).map(Self::Message).collect()
    }

    /// Reads the owner's own text as a command if it is one.
    pub fn from_typed(incoming: Incoming) -> Self {
        let Some((name, rest)) = split(&incoming.text) else { return Self::Message(incoming) };
        let known = Command::MENU.into_iter().find(|(known, ..)| *known == name);
        let command = match known.map(|(_, command, _)| command) {
            Some(Command::Undo(_)) => Command::Undo(rest),
            Some(Command::Tasks(_)) => Command::Tasks(rest),
            Some(Command::Memory(_)) => Command::Memory(rest),
            Some(Command::Skills(_)) => Command::Skills(rest),
            Some(Command::Mcp(_)) => Command::Mcp(rest),
            Some(Command::Agents(_)) => Command::Agents(rest),
            Some(Command::Policy(_)) => Command::Policy(rest),
            Some(Command::Model(_)) => Command::Model(rest),
            // "/help me with this" and "/reset the counter" are requests, but "/stop now" must stop.
            Some(Command::Help(_)) if !rest.contains(' ') => Command::Help(rest),
            Some(command)
                if rest.is_empty() || matches!(command, Command::Start | Command::Stop) =>
            {
                command
            }
            None if rest.is_empty() || holds_key(&incoming.text) => Command::Unknown(name),
            _ => return Self::Message(incoming),
        };
        // It stands far up in the chat, where /stop or /undo meant something else.
        Self::Command(if incoming.is_edit { Command::Edited } else { command })
    }
}

fn plain(text: &str) -> String {
    text.trim().trim_end_matches(['.', '!']).replace(',', "").to_lowercase()
}

impl Answer {
    /// The short fixed list of words that answer a question.
    pub fn from_words(text: &str, question: &Question) -> Option<Self> {
        match plain(text).as_str() {
            "yes" | "y" | "ok" | "okay" | "yes please" => Some(Self::Yes),
            "go on" | "continue" if question.is_offer() => Some(Self::Yes),
            "always" => Some(Self::Always),
            "no" | "n" | "no thanks" => Some(Self::No),
            _ => None,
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
            ("go on", None),
            ("yes?", None),
            ("yes but change the title", None),
            ("yesterday", None),
            ("", None),
        ] {
            assert_eq!(Answer::from_words(text, &Question::default()), expected, "{text:?}");
        }
    }

    #[test]
    fn a_path_is_not_a_command() {
        for (text, expected) in [
            ("/Stop@steward_bot now", Some(Command::Stop)),
            ("/stpo", Some(Command::Unknown("stpo".into()))),
            ("/modle sk-1", Some(Command::Unknown("modle".into()))),
            ("/help undo", Some(Command::Help("undo".into()))),
            ("/help me write", None),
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

    #[test]
    fn a_key_is_found_wherever_it_stands() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let name = rng
                .choice(["gpt-6.2-sol", "meta-llama/Llama-3.3-70B-Instruct", "qwen3:8b"])
                .unwrap();
            let mut words = vec![name, "https://a.test/v1", "chat"];
            words.truncate(rng.usize(..=3));
            assert_eq!(key_among(&words.join(" ")), None);
            let key = rng.choice(["sk-ant-a_b", "AIzaSy-x", "gsk_0123456789abcdefghijKL"]).unwrap();
            words.push(key);
            rng.shuffle(&mut words);
            assert_eq!(key_among(&words.join(" ")), Some(key), "{words:?}");
        }
        for words in [
            "qwen3:8b please",
            "use claude-opus-5-5",
            "qwen3:8b at http://a",
            "use qwen3:8b http://a",
        ] {
            assert_eq!(key_among(words), None, "{words}");
        }
        assert!(
            ["/model mistral token-abc123", "/model local http://a pw"].into_iter().all(holds_key)
        );
        assert_eq!(key_among("qwen3:8b http://a my.pass/9="), Some("my.pass/9="));
        assert_eq!(key_among("local http://a.test token-abc"), Some("token-abc"));
    }
}
