//! Saving and correcting one fact.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::sentences::comparable;
use super::standing::UNSORTED;
use super::{Edits, MEMORY, Memory, Place, RETIRED, Removal, TOPICS, USER};
use crate::search::{Hit, Kind, OUTSIDE, Passage, Query, passages, words};
use crate::text;

const MAX_FACT_BYTES: usize = 2000;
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

pub fn gist(text: &str) -> String {
    comparable(Passage::split_origin(text).0)
}

/// "Allergic to nuts" under one name says nothing of another.
fn is_on(topic: &str, place: &Place) -> bool {
    let page = place
        .file
        .strip_prefix(TOPICS)
        .and_then(|page| page.strip_prefix('/')?.strip_suffix(".md"))
        .filter(|page| !UNSORTED.contains(page));
    let own = words(page.unwrap_or(&place.heading));
    topic.is_empty() || own.is_empty() || own == words(topic)
}

impl Fact {
    pub fn is_stated_by(&self, line: &str) -> bool {
        gist(&Self::plain(line)) == gist(&self.text)
    }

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
        same.retain(|hit| hit.path != RETIRED && gist(&hit.text) == wanted);
        if !fact.is_trusted && same.iter().any(|hit| hit.kind == Kind::Notes) {
            return Ok(Saved::AlreadyIn("the owner's notes".into()));
        }
        let mut same = self.places_of(&same)?;
        same.retain(|place| is_on(&fact.topic, place));
        if let Some(known) =
            same.iter().find(|place| !place.raw.contains(OUTSIDE) || !fact.is_trusted)
        {
            return Ok(Saved::AlreadyIn(known.file.clone()));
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
        same.iter().for_each(|place| edits.replace(place, None));
        let file = if fact.is_about_owner { USER } else { MEMORY };
        let topic = text::one_line(text::head(&fact.topic, 60));
        edits.add(file, topic.trim_matches(['#', ' ']), &self.line_for(&fact.text, &fact.source));
        Ok(Saved::To(file.into()))
    }

    /// With `instead_of` removed in the same commit.
    pub async fn remember(
        self: &Arc<Self>,
        fact: Fact,
        instead_of: Option<Removal>,
    ) -> Result<Saved> {
        let title =
            format!("{}: {}", if instead_of.is_some() { "Correct" } else { "Remember" }, fact.text);
        self.check_fact(&fact.text)?;
        let save = move |memory: &Self| {
            let mut edits = Edits::default();
            let mut saved = memory.plan_saving(&fact, &mut edits)?;
            match instead_of {
                // It keeps the old one's place in the prompt.
                Some(Removal { place, rest: None, .. })
                    if fact.is_trusted
                        && [USER, MEMORY].contains(&&*place.file)
                        && matches!(saved, Saved::To(_))
                        && place.raw.starts_with("- ") =>
                {
                    let mut in_place = Edits::default();
                    in_place.replace(&place, Some(memory.line_for(&fact.text, &fact.source)));
                    if memory.still_fit(&in_place)? {
                        (edits, saved) = (in_place, Saved::To(place.file));
                    }
                }
                Some(Removal { place, rest, .. }) => edits.replace(&place, rest),
                None => {}
            }
            memory.apply(&edits)?;
            memory.keep_to_budget().map(|()| saved)
        };
        self.change(title, save).await
    }

    /// Those that are not in the owner's notes.
    pub(super) fn places_of(&self, hits: &[Hit]) -> Result<Vec<Place>> {
        let (mut by_file, mut places) = (BTreeMap::<_, HashSet<_>>::new(), Vec::new());
        for hit in hits.iter().filter(|hit| hit.kind != Kind::Notes) {
            by_file.entry(&hit.path).or_default().insert(hit.text.as_str());
        }
        for (file, texts) in by_file {
            let content = self.read(file)?;
            places.extend(
                passages(&content)
                    .iter()
                    .filter(|passage| texts.contains(passage.text()))
                    .map(|passage| Place::of(file, passage)),
            );
        }
        Ok(places)
    }

    pub fn has_history(&self) -> bool {
        self.history.is_some()
    }

    pub fn has_remote(&self) -> bool {
        self.has_history() && self.config.remote.is_some()
    }
}
