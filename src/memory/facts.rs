//! Saving, correcting and forgetting one fact.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Edits, MEMORY, Memory, RETIRED, USER};
use crate::search::{Hit, Kind, OUTSIDE, Passage, Query, key_words, passages, words};
use crate::text;

const MAX_FACT_BYTES: usize = 2000;
const MAX_FORGOTTEN: usize = 1000;
const CANDIDATES: usize = 50;

#[derive(Clone, Debug, Default)]
pub struct Fact {
    pub text: String,
    pub is_about_owner: bool,
    /// The heading that it goes under.
    pub topic: String,
    /// Where it is from, such as "telegram".
    pub source: String,
    /// No outside text can have shaped it, so it may join the standing instructions.
    pub is_trusted: bool,
}

#[derive(Debug, PartialEq)]
pub enum Saved {
    AlreadyIn(String),
    To(String),
}

/// A passage, as it is written in its file.
#[derive(Clone, Debug)]
pub struct Place {
    pub file: String,
    pub raw: String,
    pub is_conversation: bool,
}

fn gist(text: &str) -> Vec<String> {
    words(Passage::split_origin(text).0)
}

impl Fact {
    /// With the bullet and the origin that a model copies from what it has recalled taken off.
    pub fn plain(text: &str) -> String {
        let text = text::one_line(text);
        Passage::split_origin(text.trim_start_matches("- ")).0.into()
    }
}

impl Memory {
    pub fn line_for(&self, text: &str, source: &str) -> String {
        format!("- {text} ({}, {source})", self.zone.now().date_naive())
    }

    pub fn check_fact(&self, text: &str) -> Result<()> {
        ensure!(
            (1..=MAX_FACT_BYTES).contains(&text.len()),
            "a fact must be 1 to {MAX_FACT_BYTES} bytes long"
        );
        self.refuse_secrets(text)
    }

    /// Adds the edits that save it, unless it is known.
    pub fn plan_saving(&self, fact: &Fact, edits: &mut Edits) -> Result<Saved> {
        self.check_fact(&fact.text)?;
        self.search.scan()?;
        let wanted = gist(&fact.text);
        let mut same = self
            .search
            .find(&Query { has_conversations: false, ..Query::new(&fact.text, CANDIDATES) })?;
        same.retain(|hit| {
            hit.path != RETIRED
                && gist(&hit.text) == wanted
                && fact.text.contains(char::is_alphanumeric)
        });
        if let Some(known) = same.iter().find(|hit| !hit.is_outside() || !fact.is_trusted) {
            return Ok(Saved::AlreadyIn(if known.kind == Kind::Notes {
                "the owner's notes".into()
            } else {
                known.path.clone()
            }));
        }
        if !fact.is_trusted {
            let file = format!("memory/{}.md", self.zone.now().date_naive());
            edits.add(
                &file,
                "",
                &self.line_for(&fact.text, &format!("{}, {OUTSIDE}", fact.source)),
            );
            return Ok(Saved::To(file));
        }
        // The owner's word for it takes the place of a doubtful note.
        self.places_of(&same)?
            .iter()
            .for_each(|place| edits.replace(&place.file, &place.raw, None));
        let file = if fact.is_about_owner { USER } else { MEMORY };
        let topic = text::one_line(text::head(&fact.topic, 60));
        edits.add(file, topic.trim_matches(['#', ' ']), &self.line_for(&fact.text, &fact.source));
        Ok(Saved::To(file.into()))
    }

    /// With `instead_of` removed in the same commit.
    pub async fn remember(
        self: &Arc<Self>,
        fact: Fact,
        instead_of: Option<Place>,
    ) -> Result<Saved> {
        let title =
            format!("{}: {}", if instead_of.is_some() { "Correct" } else { "Remember" }, fact.text);
        self.check_fact(&fact.text)?;
        let save = move |memory: &Self| {
            let mut edits = Edits::default();
            let mut saved = memory.plan_saving(&fact, &mut edits)?;
            match instead_of
                .filter(|old| gist(old.raw.trim_start_matches(['-', '*', ' '])) != gist(&fact.text))
            {
                // It keeps the old one's place in the prompt.
                Some(old)
                    if [USER, MEMORY].contains(&&*old.file)
                        && matches!(saved, Saved::To(_))
                        && old.raw.starts_with("- ") =>
                {
                    edits = Edits::default();
                    edits.replace(
                        &old.file,
                        &old.raw,
                        Some(memory.line_for(&fact.text, &fact.source)),
                    );
                    saved = Saved::To(old.file);
                }
                Some(old) => edits.replace(&old.file, &old.raw, None),
                None => {}
            }
            memory.apply(&edits)?;
            memory.keep_to_budget().map(|()| saved)
        };
        self.change(title, save).await
    }

    /// The passages of Steward's own files that say this, or else that have all of its key words.
    /// Those of conversations always go by key words.
    pub async fn places_saying(self: &Arc<Self>, text: &str) -> Result<Vec<Place>> {
        let text = Fact::plain(text);
        let find = move |memory: &Self| {
            memory.catch_up()?;
            let (wanted, keys) = (gist(&text), key_words(&text));
            ensure!(!keys.is_empty(), "give the fact's own words");
            let mut hits = memory.search.find(&Query::new(&text, 4 * MAX_FORGOTTEN))?;
            hits.retain(|hit| {
                hit.kind != Kind::Notes
                    && keys.is_subset(&key_words(Passage::split_origin(&hit.text).0))
            });
            if hits.iter().any(|hit| hit.kind == Kind::Memory && gist(&hit.text) == wanted) {
                hits.retain(|hit| hit.kind != Kind::Memory || gist(&hit.text) == wanted);
            }
            ensure!(
                hits.len() <= MAX_FORGOTTEN,
                "over {MAX_FORGOTTEN} passages have those words; give more of them"
            );
            memory.places_of(&hits)
        };
        self.blocking(find).await
    }

    fn places_of(&self, hits: &[Hit]) -> Result<Vec<Place>> {
        let (mut places, mut seen) = (Vec::new(), HashSet::new());
        for Hit { path, kind, .. } in
            hits.iter().filter(|hit| hit.kind != Kind::Notes && seen.insert(&hit.path))
        {
            let texts: HashSet<_> =
                hits.iter().filter(|hit| hit.path == *path).map(|hit| hit.text.as_str()).collect();
            let place = |passage: Passage| Place {
                file: path.clone(),
                raw: passage.raw.into(),
                is_conversation: *kind == Kind::Conversation,
            };
            places.extend(
                passages(&self.read(path)?)
                    .into_iter()
                    .filter(|passage| texts.contains(passage.text()))
                    .map(place),
            );
        }
        Ok(places)
    }

    /// From the files and from the index. The commit's title does not repeat it.
    pub async fn forget(self: &Arc<Self>, places: Vec<Place>) -> Result<()> {
        let forget = move |memory: &Self| {
            let mut edits = Edits::default();
            places.iter().for_each(|place| edits.replace(&place.file, &place.raw, None));
            memory.settle_lines(
                places.iter().filter(|place| place.is_conversation).map(|place| &*place.raw),
            )?;
            let logging = crate::lock(&memory.logging);
            memory.apply(&edits)?;
            drop(logging);
            memory.search.scan().and_then(|()| memory.search.purge())
        };
        self.change("Forget a fact".into(), forget).await
    }

    pub fn has_history(&self) -> bool {
        self.history.is_some()
    }

    pub fn has_remote(&self) -> bool {
        self.has_history() && self.config.remote.is_some()
    }
}
