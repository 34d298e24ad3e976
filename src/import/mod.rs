//! Brings over the home of another agent. `hermes` and `openclaw` read theirs into a `Found`, the
//! other files make a `Plan` of that, and nothing is written until the plan is carried out.

mod hermes;
mod jobs;
mod models;
mod openclaw;
mod settings;
mod skills;
mod source;
mod texts;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use self::source::Source;
use crate::config::{Home, Loaded, scrub};
use crate::skills::Skills;
use crate::store::{DATABASE, Store};
use crate::tasks::Task;
use crate::text;

/// Another agent's home, in Steward's terms.
#[derive(Default)]
struct Found {
    persona: String,
    /// Each of Steward's two files, with the Markdown for it.
    facts: Vec<(&'static str, String)>,
    /// By their paths beneath `memory/`.
    notes: Vec<(String, String)>,
    /// Files that are kept for the owner to look through, with the reason.
    unused: Vec<(&'static str, String, &'static str)>,
    /// Of two skills with one name, the first counts.
    skill_folders: Vec<(Source, &'static str)>,
    skills_off: Vec<String>,
    timezone: Option<String>,
    /// The model, and then its fallbacks.
    models: Vec<models::Wanted>,
    bot_token: Option<String>,
    /// The owner first.
    telegram_users: Vec<String>,
    servers: Value,
    jobs: Vec<jobs::Job>,
}

pub struct Plan {
    home: Home,
    store: Store,
    /// "Hermes" or "OpenClaw".
    agent: &'static str,
    taken: Vec<String>,
    left: Left,
    edits: Vec<texts::Edit>,
    skills: Vec<skills::Adoption>,
    tasks: Vec<Task>,
    /// What a second import passes over, even if the owner has deleted it since.
    marks: Vec<String>,
    _lock: File,
}

/// What is not taken, and why.
#[derive(Default)]
struct Left(Vec<String>);

impl Left {
    fn note(&mut self, what: &str, why: impl std::fmt::Display) {
        self.0.push(format!("{}: {why:#}", text::shorten(what, 200)));
    }

    fn unless_ok<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        result.map_err(|why| self.note(what, why)).ok()
    }

    fn note_all(&mut self, what: &str, names: impl IntoIterator<Item = String>) {
        let names: Vec<_> = names.into_iter().collect();
        (!names.is_empty()).then(|| self.note(what, text::list(&names, 100, ", ")));
    }
}

impl Plan {
    /// `workspace` is OpenClaw's, if it lies outside `folder`.
    pub fn new(home: &Home, folder: &Path, workspace: Option<&Path>) -> Result<Self> {
        let source = Source::open(folder)?;
        let workspace = workspace.map(Source::open).transpose()?;
        let real_home = home.root().ancestors().find_map(|path| path.canonicalize().ok());
        for Source { path, .. } in workspace.iter().chain([&source]) {
            let is_within = real_home.as_ref().is_some_and(|home| home.starts_with(path));
            ensure!(!is_within, "Steward's own home is within {}", path.display());
        }
        let agent = match () {
            () if openclaw::is_home(&source) => "OpenClaw",
            () if hermes::is_home(&source) => "Hermes",
            () => bail!(
                "{} is no home of Hermes or OpenClaw, such as ~/.hermes or ~/.openclaw",
                folder.display()
            ),
        };
        home.create_missing()?;
        let _lock = home.try_lock()?.context("Steward is running; stop it first")?;
        let (loaded, store) =
            (Loaded::from_home(home)?, Store::open(&home.state().join(DATABASE))?);
        let (taken, mut left, edits, skills, tasks, marks) = <_>::default();
        let found = match agent {
            "Hermes" => hermes::read(&source, &mut left)?,
            _ => openclaw::read(&source, workspace, &home.state(), &mut left)?,
        };
        let home = home.clone();
        let mut plan = Self { home, store, agent, taken, left, edits, skills, tasks, marks, _lock };
        // First, since it makes the keys known that the rest is searched for.
        plan.add_settings(&found, &source, &loaded)?;
        plan.add_texts(&found)?;
        plan.add_skills(&found)?;
        plan.add_jobs(&found, loaded.config.timezone)?;
        Ok(plan)
    }

    pub fn is_empty(&self) -> bool {
        self.taken.is_empty()
    }

    pub fn shown(&self) -> String {
        let lists =
            [(&*format!("To take from {}", self.agent), &self.taken), ("Not taken", &self.left.0)]
                .map(|(title, lines)| {
                    let line =
                        |line: &String| text::reveal_invisible(&text::one_line(&scrub(line)));
                    let items: String =
                        lines.iter().map(|item| format!("  {}\n", line(item))).collect();
                    if items.is_empty() { items } else { format!("{title}:\n{items}\n") }
                });
        lists.concat()
    }

    /// The mark for a thing, unless an earlier import has brought it.
    fn mark_if_new(&self, kind: &str, identity: &str) -> Result<Option<String>> {
        let mark = format!("import.{}", text::digest(&format!("{} {kind} {identity}", self.agent)));
        Ok(self.store.tx(|tx| tx.meta(&mark))?.is_none().then_some(mark))
    }

    /// If it is cut short, another import does the rest.
    pub fn carry_out(mut self) -> Result<()> {
        self.edits.iter().try_for_each(texts::Edit::check)?;
        self.edits.iter().try_for_each(texts::Edit::make)?;
        let skills = Skills::new(&self.home);
        self.skills.iter().try_for_each(|adoption| adoption.make(&skills))?;
        self.store.synced_tx(|tx| {
            for task in &mut self.tasks {
                task.check_room(tx).and_then(|()| tx.save_task(task))?;
            }
            self.marks.iter().try_for_each(|mark| tx.set_meta(mark, ""))
        })
    }
}
