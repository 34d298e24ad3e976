//! The model's tools. Each is a type that holds its arguments, in a file that registers it.
//!
//! A tool runs only with a [`Permit`] for its own arguments, as here:
//!
//! ```no_run
//! # use steward::tools::{Context, RunShell, Tool};
//! async fn call(arguments: RunShell, context: &Context) -> anyhow::Result<()> {
//!     let permit = context.authorize(arguments).await?;
//!     RunShell::run(permit, context).await?;
//!     Ok(())
//! }
//! ```
//!
//! Skipping the gate does not compile:
//!
//! ```compile_fail,E0308
//! # use steward::tools::{Context, RunShell, Tool};
//! async fn call(arguments: RunShell, context: &Context) {
//!     let _ = RunShell::run(arguments, context).await;
//! }
//! ```
//!
//! Nor does making a permit, or changing the arguments in one:
//!
//! ```compile_fail,E0451
//! # use steward::{gate::{Permit, Terms}, tools::RunShell};
//! fn forge(arguments: RunShell, terms: Terms) -> Permit<RunShell> {
//!     Permit { arguments, terms }
//! }
//! ```
//!
//! ```compile_fail,E0616
//! # use steward::{gate::Permit, tools::RunShell};
//! fn swap(permit: &mut Permit<RunShell>, other: RunShell) {
//!     permit.arguments = other;
//! }
//! ```
//!
//! Nor does spending one twice, as it is or as a copy:
//!
//! ```compile_fail,E0382
//! # use steward::{gate::Permit, tools::{Context, RunShell, Tool}};
//! async fn twice(permit: Permit<RunShell>, context: &Context) {
//!     let _ = RunShell::run(permit, context).await;
//!     let _ = RunShell::run(permit, context).await;
//! }
//! ```
//!
//! ```compile_fail,E0599
//! # use steward::gate::Permit;
//! fn copy(permit: Permit<String>) -> Permit<String> {
//!     permit.clone()
//! }
//! ```

mod add_skill;
mod browser;
mod calendar;
mod catalog;
mod changes;
mod delegate;
mod documents;
mod edit_instructions;
mod files;
mod http;
mod install_packages;
mod long_output;
mod mail;
pub mod mcp;
mod plugins;
mod ranking;
mod recall;
mod registry;
mod remember;
mod run_code;
mod schedule;
mod send_file;
mod share;
mod skills;
mod voice;
mod web_batch;
mod web_fetch;
mod web_search;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

pub use self::add_skill::{INSTALL_SKILL, SkillErrand};
pub use self::browser::Browser;
pub use self::edit_instructions::EDIT_INSTRUCTIONS;
use self::long_output::LongOutput;
pub use self::recall::RECALL;
pub use self::registry::{added_kinds, call, core_specs, vocabulary};
pub use self::remember::{FORGET, REMEMBER};
use self::run_code::Enclosure;
pub use self::run_code::{Ran, RunShell, Scratch, quoted};
pub use self::share::PUBLISH;
pub use self::skills::SAVE_SKILL;
pub use self::voice::transcript;
pub use self::web_search::{SEARCH, check_search};
use crate::calendar::Calendars;
use crate::config::{Home, SearchConfig};
use crate::folders::{Folders, SandboxPath};
use crate::gate::{ActionKind, Describe, Gate, Origin, Permit, Refusal};
use crate::mail::Mailboxes;
use crate::memory::Memory;
use crate::model::Image;
use crate::net::{Authority, Net};
use crate::protocol::Guest;
use crate::sandbox::Sandbox;
use crate::share::Share;
use crate::skills::Skills;
use crate::specialists::Specialist;
use crate::store::{Outcome, Store};
use crate::tasks::{Script, Tasks};
use crate::undo::{Turn, Undo};
use crate::voice::Voice;

pub trait Tool: Describe + DeserializeOwned + JsonSchema + Send + Sync + Sized + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    /// Every action that `describe` can give.
    const ACTIONS: &[ActionKind];
    /// Listed in every prompt. Any other tool is reached through `find_tools` and `use_tool`.
    const IS_CORE: bool = false;
    /// Code in a sandbox can call it.
    const IS_FOR_CODE: bool = true;

    /// Whether `find_tools` shows it: one that needs an account is hidden without.
    fn is_offered(_: &Services) -> bool {
        true
    }

    /// Puts the questions that come before the call's own, so that they too outlast a restart.
    fn ask_ahead(&self, _: &Context) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// An error goes to the model unfenced, so it must hold no outside text.
    fn run(permit: Permit<Self>, context: &Context) -> impl Future<Output = Result<Output>> + Send;
}

/// What tools work with.
#[derive(Clone)]
pub struct Services {
    pub home: Home,
    pub store: Store,
    pub gate: Arc<Gate>,
    pub sandbox: Sandbox,
    pub net: Arc<Net>,
    pub folders: Arc<Folders>,
    pub memory: Arc<Memory>,
    /// A guest and a sealed script have none.
    pub skills: Option<Arc<Skills>>,
    /// Likewise.
    pub mcp: Arc<mcp::Servers>,
    /// A guest has no calendars, mail, browser or shared folder.
    pub calendars: Arc<Calendars>,
    pub mail: Arc<Mailboxes>,
    pub browser: Option<Arc<Browser>>,
    pub share: Option<Arc<Share>>,
    pub search: SearchConfig,
    pub voice: Arc<Voice>,
    /// If that is who uses them.
    pub specialist: Option<Arc<Specialist>>,
    pub undo: Arc<Undo>,
    pub authority: Arc<Authority>,
    pub tasks: Arc<Tasks>,
}

#[derive(Clone)]
pub struct Context {
    pub services: Arc<Services>,
    pub origin: Arc<Origin>,
    /// Folders with no checkpoint that the gate has opened to this call.
    without_undo: Arc<Mutex<Vec<String>>>,
    turn: Option<SharedTurn>,
    /// For a plugin or a server, with the folders of whoever calls it.
    enclosure: Option<(Arc<Enclosure>, Arc<Folders>)>,
}

/// The turn of a running command, within which its tool calls write. It is locked while the
/// command sleeps, and `None` if that sleep was its last.
type SharedTurn = Arc<tokio::sync::RwLock<Option<Turn>>>;

#[derive(Clone, Debug, Default)]
pub struct Output {
    /// Its source and its text, which the model gets inside a fence.
    pub outside: Option<(&'static str, String)>,
    /// Steward's own words.
    pub note: String,
    pub failed: bool,
    pub image: Option<Image>,
    /// It has not begun, and could wait for the owner's yes.
    pub needs_owner: bool,
}

/// Some models fill in every argument.
fn unless_blank<'de, D: Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(value)?.filter(|text| !text.trim().is_empty()))
}

impl Services {
    /// A workspace, sandbox and memory of the guest's own, behind the same gate.
    pub fn for_guest(&self, guest: &Guest) -> Result<Self> {
        let own_home = self.home.of_guest(guest.id)?;
        let folders = self.folders.for_guest(&own_home, &guest.folders)?;
        let memory = self.memory.for_guest(guest.id, own_home, guest.sees_memory).into();
        let (calendars, mail, browser, share) = <_>::default();
        let voice = self.voice.for_guest().into();
        Ok(Self { voice, memory, calendars, mail, browser, share, ..self.with(folders, None) })
    }

    /// The owner's, less what the specialist is not given.
    pub fn for_specialist(&self, specialist: Specialist) -> Self {
        let mut own = self.clone();
        if let Some(granted) = &specialist.folders {
            own.folders = self.folders.narrowed_to(&granted.0).into();
            own.sandbox = self.sandbox.with(own.folders.clone(), None);
        }
        Self { specialist: Some(specialist.into()), ..own }
    }

    pub fn may_use(&self, tool: &str) -> bool {
        catalog::is_way_to_tools(tool)
            || self.specialist.as_ref().is_none_or(|own| own.may_use(tool))
    }

    fn sealed_for(&self, script: &Script) -> Result<Self> {
        let own = self.home.of_script(&script.storage)?;
        let packages =
            script.package_storage.as_ref().map(|key| self.home.of_script(key)).transpose()?;
        Ok(self.with(self.folders.sealed(&own, &script.folders, packages.as_ref())?, None))
    }

    fn with(&self, folders: Folders, image: Option<String>) -> Self {
        let folders = Arc::new(folders);
        Self {
            sandbox: self.sandbox.with(folders.clone(), image),
            folders,
            skills: None,
            mcp: <_>::default(),
            ..self.clone()
        }
    }
}

impl Context {
    pub fn new(services: Arc<Services>, origin: Origin) -> Self {
        let (without_undo, turn, enclosure) = <_>::default();
        Self { services, origin: origin.into(), without_undo, turn, enclosure }
    }

    fn with(&self, origin: Origin) -> Self {
        Self { origin: origin.into(), ..self.clone() }
    }

    async fn record(&self, outcome: Outcome) -> Result<()> {
        self.services.store.insist(|tx| tx.record_outcome(&self.origin.step, outcome)).await
    }

    /// The text to return, and a note on where the rest is. Code gets all of it.
    fn fit(&self, text: &str) -> (String, Option<String>) {
        if self.origin.program.is_some() {
            return (text.into(), None);
        }
        let mut shown = LongOutput::new(&self.services.folders);
        shown.push(text.as_bytes());
        shown.finish()
    }

    /// The same for a text that is read from its start.
    fn first_part(&self, text: &str) -> (String, Option<String>) {
        if self.origin.program.is_some() {
            (text.into(), None)
        } else {
            long_output::first_part(text, &self.services.folders)
        }
    }

    /// Keeps a file that came with a result in the workspace. `name` may be outside text.
    fn receive(&self, name: &str, content: &[u8]) -> Result<SandboxPath> {
        anyhow::ensure!(
            !self.services.gate.policy.current().chat.read_only,
            "read-only mode is on"
        );
        let path = SandboxPath::received(content, name)?;
        self.services.folders.write(&path, content).map(|()| path)
    }

    pub async fn authorize<A: Describe>(&self, arguments: A) -> Result<Permit<A>> {
        self.services.gate.authorize(arguments, &self.origin).await
    }

    /// For work on disk, which a slow mount can hold up for long.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Services) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let services = self.services.clone();
        tokio::task::spawn_blocking(move || work(&services)).await?
    }
}

impl Output {
    pub fn note(note: impl Into<String>) -> Self {
        Self { note: note.into(), ..Self::default() }
    }

    pub fn failure(note: impl Into<String>) -> Self {
        Self { failed: true, ..Self::note(note) }
    }

    pub fn of(result: Result<Self>) -> Self {
        result.unwrap_or_else(|error| Self {
            needs_owner: matches!(error.downcast_ref(), Some(Refusal::NobodyToAsk)),
            ..Self::failure(format!("Error: {error:#}"))
        })
    }

    /// For the owner, who needs no fence.
    pub fn in_full(&self) -> String {
        let read = self.outside.as_ref().map_or("", |(_, text)| text.trim());
        format!("{read}\n{}", self.note.trim()).trim().into()
    }

    pub fn outcome(&self) -> Outcome {
        if self.failed { Outcome::Failed } else { Outcome::Done }
    }

    /// For a remark of Steward's that quotes names which others chose.
    fn add_outside(&mut self, line: &str) {
        let (_, text) = self.outside.get_or_insert(("command output", String::new()));
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        *text += &format!("{gap}{line}");
    }

    fn with_outside(self, source: &'static str, text: String) -> Self {
        Self { outside: Some((source, text)), ..self }
    }
}
