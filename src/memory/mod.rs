//! The Markdown files that tell the model who it is and what it knows.

mod checklist;
mod editor;
mod edits;
mod facts;
mod forgetting;
mod history;
mod logs;
mod recall;
mod revert;
mod rewrite;
mod secrecy;
mod sentences;
mod standing;
mod sync;
mod upkeep;

use std::sync::{Arc, Mutex};

use anyhow::Result;

pub use self::checklist::checklist;
pub use self::editor::unless_changed;
pub use self::edits::{Edits, Place};
pub use self::facts::{Fact, Saved};
pub use self::forgetting::Removal;
use self::history::History;
pub use self::logs::Said;
pub use self::rewrite::rewrite;
pub use self::sentences::is_sentence_of;
pub use self::standing::{MAX_SOUL_BYTES, standing_of};
use crate::config::{Home, Loaded, MemoryConfig, Zone};
use crate::folders::Folders;
use crate::model::Embedder;
use crate::search::{Kind, Search, Source};
use crate::secrets::Secrets;
use crate::store::Store;

pub const USER: &str = "USER.md";
pub const MEMORY: &str = "MEMORY.md";
const TOPICS: &str = "memory/topics";
/// Where the weekly tidy puts what no longer holds.
pub const RETIRED: &str = "memory/retired.md";
const LOGS: &str = "state/conversations";
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// The owner's, or a guest's.
pub struct Memory {
    home: Home,
    /// For a guest who may read the owner's memory.
    lent: Option<Home>,
    zone: Zone,
    config: MemoryConfig,
    store: Store,
    secrets: Arc<Secrets>,
    search: Search,
    embedder: Option<Embedder>,
    /// Only the owner's has one, and only theirs has conversations to search.
    history: Option<History>,
    /// Held through a change and its commit.
    changing: tokio::sync::Mutex<()>,
    /// A message has come, so the files are worth a look.
    in_use: tokio::sync::Notify,
    logging: Mutex<()>,
    embedding: tokio::sync::Mutex<()>,
    /// What is failing in the background, by its part.
    faults: Mutex<std::collections::BTreeMap<&'static str, String>>,
}

fn own_sources(home: &Home) -> Vec<Source> {
    [USER, MEMORY, "memory"]
        .map(|name| Source { kind: Kind::Memory, name: name.into(), path: home.join(name) })
        .into()
}

impl Memory {
    pub fn new(
        home: &Home,
        loaded: &Loaded,
        folders: &Folders,
        store: Store,
        secrets: Arc<Secrets>,
    ) -> Result<Self> {
        let (config, zone) = (loaded.config.memory.clone(), loaded.config.timezone);
        let mut sources = own_sources(home);
        sources.push(Source { kind: Kind::Conversation, name: LOGS.into(), path: home.join(LOGS) });
        let notes = folders
            .mapped()
            .filter(|root| config.notes.iter().any(|name| name == root.short_name()));
        sources.extend(notes.map(|root| Source {
            kind: Kind::Notes,
            name: root.name.clone(),
            path: root.path.clone(),
        }));
        let search = Search::new(home.state().join("search.db"), sources, zone);
        let (embedder, history) = (
            config.embedder(&loaded.servers).map(Embedder::new).transpose()?,
            History::new(home, secrets.clone()),
        );
        Ok(Self {
            embedder,
            history: Some(history),
            ..Self::bare(home.clone(), zone, config, store, secrets, search)
        })
    }

    pub fn for_guest(&self, id: i64, home: Home, sees_this: bool) -> Self {
        let search = Search::new(
            self.home.state().join(format!("search-{id}.db")),
            own_sources(&home),
            self.zone,
        );
        let own = Self::bare(
            home,
            self.zone,
            self.config.clone(),
            self.store.clone(),
            self.secrets.clone(),
            search,
        );
        Self { lent: sees_this.then(|| self.home.clone()), ..own }
    }

    fn bare(
        home: Home,
        zone: Zone,
        config: MemoryConfig,
        store: Store,
        secrets: Arc<Secrets>,
        search: Search,
    ) -> Self {
        let (lent, embedder, history, changing, in_use, logging, embedding, faults) =
            <_>::default();
        Self {
            home,
            lent,
            zone,
            config,
            store,
            secrets,
            search,
            embedder,
            history,
            changing,
            in_use,
            logging,
            embedding,
            faults,
        }
    }

    pub fn reflects(&self) -> bool {
        self.config.reflection
    }

    /// For work on disk, which a slow mount can hold up for long.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let memory = self.clone();
        tokio::task::spawn_blocking(move || work(&memory)).await?
    }

    /// Makes what `work` does to the files a commit of its own. It is not cut short with its caller.
    pub async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        title: String,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let memory = self.clone();
        let change = async move {
            let _alone = memory.changing.lock().await;
            memory.commit(history::BY_HAND).await;
            let changed = memory.blocking(work).await;
            memory.commit(&title).await;
            changed
        };
        tokio::spawn(change).await?
    }

    /// Memory works without its history, so a failure is only reported.
    async fn commit(&self, title: &str) {
        if let Some(history) = &self.history {
            self.note_fault("history", history.commit(title).await);
        }
    }

    fn note_fault(&self, part: &'static str, result: Result<()>) {
        let mut faults = crate::lock(&self.faults);
        let Err(error) = result else { return drop(faults.remove(part)) };
        let fault = crate::config::scrub(&format!("{error:#}"));
        if faults.insert(part, fault.clone()).as_ref() != Some(&fault) {
            tracing::warn!("Memory: {fault}");
        }
    }

    /// What does not work just now, in words for the owner.
    pub fn faults(&self) -> Vec<String> {
        crate::lock(&self.faults).values().cloned().collect()
    }
}
