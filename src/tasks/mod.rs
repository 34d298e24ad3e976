//! Standing work: what a task is, and what the owner can do with one. The scheduler runs them.

mod control;
mod job;
mod listing;
mod offers;
mod speech;
mod storage;
mod timing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

pub use self::control::{Order, find};
pub use self::job::{Cause, Delivered, Ending, Job, JobId, Stage, Upshot};
pub use self::listing::TaskView;
pub use self::offers::Offer;
pub use self::storage::Storage;
pub use self::timing::{Timing, in_zone, instant_of, local_time};
use crate::config::{Access, Home, Zone};
use crate::gate::{Grant, Holder, TaskGrant};
use crate::protocol::{CONSOLE, Chats};
use crate::sandbox::Language;

pub type TaskId = i64;

/// Of a prompt or a reminder.
pub const MAX_TEXT_BYTES: usize = 16 * 1024;
pub const MAX_SCRIPT_BYTES: usize = 64 * 1024;
/// In place of a guest's id.
pub const OWNER: i64 = 0;
/// The name of the task that reviews HEARTBEAT.md.
pub const HEARTBEAT: &str = "heartbeat";
/// The model's whole answer when a task has nothing to say.
pub const SILENCE: &str = "NO_REPLY";
/// Where tasks report when there is no Telegram and no console: `steward chat`.
const MAIN_TERMINAL: &str = "terminal:main";

#[derive(Clone, Debug)]
pub struct Task {
    pub id: TaskId,
    pub guest: i64,
    pub name: String,
    /// The conversation that it was asked for in.
    pub chat: String,
    pub state: State,
    pub due_at: Option<i64>,
    /// In a row.
    pub failures: u32,
    pub plan: Plan,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Active,
    Paused,
    /// Paused for failing.
    Broken,
    Done,
    /// The scheduler has yet to clear it away.
    Deleted,
}

/// Its JSON is stored data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub timing: Timing,
    pub zone: Zone,
    pub work: Work,
    pub grants: Vec<TaskGrant>,
    /// What the owner would not add to its grant, and is not asked about again.
    pub declined: Vec<Grant>,
    /// Its words may be outside text: they were written after reading some, and nobody approved them.
    pub is_marked: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Message(String),
    Prompt(String),
    Script(Script),
    Heartbeat,
    /// A hook whose body is the owner's own instruction.
    Dictation,
    Reflection(Reflection),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reflection {
    Note,
    Tidy,
    Audit,
}

impl Reflection {
    /// Each with its task's name and times. The one that speaks does so by day.
    pub const ALL: [(&str, Self, &str); 3] = [
        ("nightly-note", Self::Note, "30 3 * * *"),
        ("weekly-tidy", Self::Tidy, "0 4 * * 0"),
        ("weekly-audit", Self::Audit, "0 11 * * 0"),
    ];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub language: Language,
    pub source: String,
    /// With one, the output is a finding for the agent, and this says what to do with it.
    pub prompt: Option<String>,
    /// Seconds.
    pub timeout: Option<u64>,
    /// By their short names.
    pub folders: BTreeMap<String, Access>,
    pub packages: Vec<String>,
    /// The owner has seen this source. What unseen code has stored is not passed on to other code.
    pub was_shown: bool,
    /// The keys of its private folder, and of the one that holds its packages.
    pub storage: String,
    pub package_storage: Option<String>,
}

/// What tasks need to know of this core.
pub struct Tasks {
    pub home: Home,
    /// The owner's.
    pub zone: Zone,
    pub chats: Option<Arc<dyn Chats>>,
    /// Someone has logged in to the console, so what is sent there is seen.
    pub has_console: AtomicBool,
    /// Only `steward serve` has a scheduler.
    pub are_run: bool,
    /// Where hooks are served.
    pub port: u16,
}

impl Task {
    pub fn new(guest: i64, name: &str, chat: &str, plan: Plan) -> Self {
        let (name, chat) = (name.into(), chat.into());
        Self { id: 0, guest, name, chat, state: State::Active, due_at: None, failures: 0, plan }
    }
}

impl Plan {
    pub fn new(timing: Timing, zone: Zone, work: Work) -> Self {
        Self { timing, zone, work, grants: Vec::new(), declined: Vec::new(), is_marked: false }
    }

    pub fn wording_of(&self, granted: &TaskGrant) -> String {
        let is_shared = self.script().is_some_and(|script| script.prompt.is_some());
        match granted.holder {
            _ if !is_shared => granted.grant.to_string(),
            Holder::Script => format!("{}, by the script", granted.grant),
            Holder::Agent => format!("{}, by the agent", granted.grant),
        }
    }

    pub fn script(&self) -> Option<&Script> {
        if let Work::Script(script) = &self.work { Some(script) } else { None }
    }
}

impl Script {
    pub fn lacks_packages(&self) -> bool {
        !self.packages.is_empty() && self.package_storage.is_none()
    }
}

impl Work {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Message(_) => "message",
            Self::Prompt(_) => "prompt",
            Self::Script(_) => "script",
            Self::Heartbeat => "checklist",
            Self::Dictation => "instructions",
            Self::Reflection(_) => "reflection",
        }
    }

    pub fn is_reflection(&self) -> bool {
        matches!(self, Self::Reflection(_))
    }

    pub fn is_message(&self) -> bool {
        matches!(self, Self::Message(_))
    }

    /// All that it does, for the owner to read.
    pub fn in_full(&self) -> String {
        match self {
            Self::Message(text) => format!("Message:\n{text}"),
            Self::Prompt(text) => format!("Prompt:\n{text}"),
            Self::Reflection(Reflection::Note) => {
                "It writes a note on the day, and saves what you said that is worth keeping.".into()
            }
            Self::Reflection(Reflection::Tidy) => {
                "It merges repeated facts, and retires stale ones.".into()
            }
            Self::Reflection(Reflection::Audit) => {
                "It reports contradictions and patterns in memory, and proposes changes.".into()
            }
            Self::Heartbeat => "It reviews HEARTBEAT.md.".into(),
            Self::Dictation => {
                "It takes each body as your own instruction, and returns the answer.".into()
            }
            Self::Script(Script {
                language, source, prompt, timeout, folders, packages, ..
            }) => {
                let folder = |(name, access): (&String, &Access)| {
                    format!(
                        "/folders/{name}{}",
                        if *access == Access::Rw { " (writable)" } else { "" }
                    )
                };
                let lists = [
                    ("Folders", folders.iter().map(folder).collect()),
                    ("Python packages", packages.clone()),
                ];
                let lists = lists.into_iter().filter(|(_, items): &(_, Vec<_>)| !items.is_empty());
                let lines =
                    (lists.map(|(what, items)| format!("{what}: {}", items.join(", "))))
                        .chain(timeout.map(|seconds| format!("Time limit: {seconds} s")))
                        .chain([format!("{language:?} script:\n{}", source.trim_end())])
                        .chain(prompt.iter().map(|prompt| {
                            format!("\nIts output goes to the agent, with:\n{prompt}")
                        }));
                lines.collect::<Vec<_>>().join("\n")
            }
        }
    }
}

impl Tasks {
    /// Where a task reports now. The owner's never reports where others have come to read.
    pub fn chat_of(&self, task: &Task) -> String {
        let is_owners = |chats: &Arc<dyn Chats>| {
            chats.serves(&task.chat) && chats.guest_in(&task.chat).is_none()
        };
        match task.guest != OWNER || self.chats.as_ref().is_some_and(is_owners) {
            true => task.chat.clone(),
            false if task.chat == MAIN_TERMINAL => self.paired_chat().unwrap_or(task.chat.clone()),
            false => self.owners_chat(),
        }
    }

    fn paired_chat(&self) -> Option<String> {
        self.chats.as_ref()?.owners_chat()
    }

    pub fn owners_chat(&self) -> String {
        let here = if self.has_console.load(Ordering::Relaxed) { CONSOLE } else { MAIN_TERMINAL };
        self.paired_chat().unwrap_or(here.into())
    }

    /// Where a token can be shown to the person who writes in `chat`.
    pub fn private_chat(&self, chat: &str) -> String {
        let is_group = self.chats.as_ref().is_some_and(|chats| chats.is_group(chat));
        // An app would send it back with its history.
        if is_group || chat.starts_with(crate::protocol::OF_API) {
            self.owners_chat()
        } else {
            chat.into()
        }
    }
}
