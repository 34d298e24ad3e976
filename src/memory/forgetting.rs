//! Finding what says a thing, and taking out no more than that.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::facts::gist;
use super::logs::lines_of;
use super::sentences::sentences;
use super::{Edits, Fact, LOGS, Memory, Place};
use crate::search::{Hit, Kind, Passage, Query, key_words, passages};

const MAX_FORGOTTEN: usize = 1000;
/// A fact is worded otherwise than the talk that it came from.
const LEAST_SHARED: f32 = 0.45;

#[derive(Clone, Debug)]
pub struct Removal {
    pub place: Place,
    /// Its other lines and sentences, if it has any.
    pub rest: Option<String>,
    /// What goes says more than was named, or may be about someone else.
    pub says_more: bool,
}

/// A line that starts with a small letter goes on with the sentence before it.
fn unwrapped_lines(text: &str) -> impl Iterator<Item = &str> {
    let ends = text.match_indices('\n').map(|(at, _)| at);
    let ends = ends.filter(|at| !text[*at..].trim_start().starts_with(char::is_lowercase));
    ends.chain([text.len()])
        .scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..end]))
}

/// Those of `keys` that a passage has, if its headings have the rest: "Anna" above "Likes tea".
fn own_keys(place: &Place, keys: &HashSet<String>) -> Option<HashSet<String>> {
    let own = keys & &key_words(Passage::split_origin(&place.raw).0);
    (keys - &own).is_subset(&key_words(&place.within)).then_some(own)
}

impl Removal {
    fn of(place: Place, keys: &HashSet<String>) -> Self {
        if place.file.starts_with(LOGS) || Passage::split_origin(&place.raw).1.is_some() {
            return Self { place, rest: None, says_more: false };
        }
        let (mut gone, mut kept) = (String::new(), Vec::new());
        for line in unwrapped_lines(&place.raw) {
            let (named, others): (Vec<_>, Vec<_>) =
                sentences(line).partition(|sentence| keys.is_subset(&key_words(sentence)));
            gone += &named.join(" ");
            let bullet = &line[..line.len() - line.trim_start_matches(['-', '*', ' ']).len()];
            let rest = format!("{bullet}{}", others.concat().trim_start_matches(['-', '*', ' ']));
            kept.extend(if named.is_empty() {
                Some(line.to_owned())
            } else {
                Some(rest).filter(|rest| rest.contains(char::is_alphanumeric))
            });
        }
        let rest = (!gone.is_empty() && !kept.is_empty()).then(|| kept.join("\n"));
        let says_more =
            !key_words(if gone.is_empty() { &place.raw } else { &gone }).is_subset(keys);
        Self { place, rest, says_more }
    }

    pub fn is_conversation(&self) -> bool {
        self.place.file.starts_with(LOGS)
    }

    pub fn edits(removals: &[Self]) -> Edits {
        let mut edits = Edits::default();
        removals.iter().for_each(|removal| edits.replace(&removal.place, removal.rest.clone()));
        edits
    }
}

impl Memory {
    /// In memory, the passages that say exactly this, or else those with all of its key words. In
    /// conversations, those that have most of what is telling in it.
    pub async fn removals_for(self: &Arc<Self>, text: &str) -> Result<Vec<Removal>> {
        let text = Fact::plain(text);
        let find = move |memory: &Self| {
            memory.catch_up()?;
            let (wanted, keys) = (gist(&text), key_words(&text));
            ensure!(!keys.is_empty(), "give the fact's own words");
            let mut hits = memory.search.find(&Query::new(&text, 4 * MAX_FORGOTTEN))?;
            let is_exact = |hit: &Hit| hit.kind == Kind::Memory && gist(&hit.text) == wanted;
            let has_exact = hits.iter().any(is_exact);
            hits.retain(|hit| {
                let own = key_words(Passage::split_origin(&hit.text).0);
                match hit.kind {
                    Kind::Memory if has_exact => is_exact(hit),
                    Kind::Memory => !keys.is_disjoint(&own),
                    Kind::Conversation => hit.shared >= LEAST_SHARED || keys.is_subset(&own),
                    Kind::Notes => false,
                }
            });
            let removal_of = |place: Place| match place.file.starts_with(LOGS) {
                true => Some(Removal::of(place, &keys)),
                false => own_keys(&place, &keys).map(|own| Removal::of(place, &own)),
            };
            let mut removals: Vec<_> =
                memory.places_of(&hits)?.into_iter().filter_map(removal_of).collect();
            ensure!(
                removals.len() <= MAX_FORGOTTEN,
                "over {MAX_FORGOTTEN} passages have those words; give more of them"
            );
            let mut first_in = HashMap::new();
            for removal in removals.iter_mut().filter(|removal| !removal.is_conversation()) {
                let Place { file, within, .. } = &removal.place;
                let is_elsewhere = first_in.entry(file.clone()).or_insert(within.clone()) != within;
                removal.says_more |= is_elsewhere || memory.has_subitems(&removal.place)?;
            }
            Ok(removals)
        };
        self.blocking(find).await
    }

    /// They would lose their sense without it.
    fn has_subitems(&self, place: &Place) -> Result<bool> {
        let indent = |passage: &Passage| passage.raw.len() - passage.raw.trim_start().len();
        let content = self.read(&place.file)?;
        Ok(passages(&content)
            .windows(2)
            .any(|pair| pair[0].raw == place.raw && indent(&pair[1]) > indent(&pair[0])))
    }

    /// The request to forget names what is to be forgotten.
    pub async fn removals_of_request(
        self: &Arc<Self>,
        request: &str,
        found: &[Removal],
    ) -> Result<Vec<Removal>> {
        let (lines, query) = (lines_of(request).collect::<Vec<_>>(), Query::new(request, 50));
        let find = move |memory: &Self| {
            let mut hits = memory.search.find(&query)?;
            hits.retain(|hit| {
                hit.kind == Kind::Conversation && lines.iter().any(|line| line == hit.statement())
            });
            memory.places_of(&hits)
        };
        let places = self
            .blocking(find)
            .await?
            .into_iter()
            .filter(|place| found.iter().all(|known| known.place.raw != place.raw));
        Ok(places.map(|place| Removal { place, rest: None, says_more: false }).collect())
    }

    /// From the files and from the index. The commit's title does not repeat it.
    pub async fn forget(self: &Arc<Self>, removals: Vec<Removal>) -> Result<()> {
        let forget = move |memory: &Self| {
            let edits = Removal::edits(&removals);
            ensure!(memory.still_fit(&edits)?, "memory has changed meanwhile; call forget again");
            memory.settle_lines(
                removals
                    .iter()
                    .filter(|removal| removal.is_conversation())
                    .map(|removal| &*removal.place.raw),
            )?;
            let logging = crate::lock(&memory.logging);
            memory.apply(&edits)?;
            drop(logging);
            memory.search.scan().and_then(|()| memory.search.purge())
        };
        self.change("Forget a fact".into(), forget).await
    }
}
