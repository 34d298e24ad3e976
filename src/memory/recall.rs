//! Searching memory: when asked, and unasked for each message.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;

use super::logs::share_a_word;
use super::upkeep::LEAST_PAUSE;
use super::{MEMORY, Memory, RETIRED, Said, USER};
use crate::model::InputRefused;
use crate::search::{Hit, Kind, Query, Unembedded};
use crate::text;

const CANDIDATES: usize = 12;
/// A scan that costs more is left to the background, and a turn does not wait for it.
const CHEAP_SCAN: Duration = Duration::from_millis(1);
/// The longest that a message waits for what it could be reminded of.
const TURN_PATIENCE: Duration = Duration::from_millis(1500);
const SEARCH_PATIENCE: Duration = Duration::from_secs(30);
const BATCH_PATIENCE: Duration = Duration::from_secs(120);
const TEXTS_PER_BATCH: u32 = 32;

impl Memory {
    /// By the files as they are now.
    pub async fn search(self: &Arc<Self>, mut query: Query) -> Result<Vec<Hit>> {
        self.blocking(Self::catch_up).await?;
        let _ = timeout(SEARCH_PATIENCE, self.embed_what_is_new()).await;
        query.vector = self.vector_of(&query.text, SEARCH_PATIENCE).await;
        self.blocking(move |memory| memory.search.find(&query)).await
    }

    pub fn file_of(&self, hit: &Hit) -> Option<PathBuf> {
        self.search.file_of(hit)
    }

    /// The files that a search leaves out, and what else does not work.
    pub fn troubles(&self) -> Vec<String> {
        self.search.troubles().unwrap_or_default().into_iter().chain(self.faults()).collect()
    }

    /// What bears on a message, best first. A message never fails for want of it.
    pub async fn brought_to_mind(
        self: &Arc<Self>,
        words: &str,
        has_conversations: bool,
    ) -> Vec<Hit> {
        let mut query =
            Query { has_conversations, is_unasked: true, ..Query::new(words, CANDIDATES) };
        // A server that is failing would hold up every message.
        if !crate::lock(&self.faults).contains_key("embedding") {
            query.vector = self.vector_of(&query.text, TURN_PATIENCE).await;
        }
        match timeout(TURN_PATIENCE, self.blocking(move |memory| memory.relevant_to(&query))).await
        {
            Ok(Ok(hits)) => hits,
            Ok(Err(error)) => {
                self.note_fault("index", Err(error.context("the index cannot be searched")));
                Vec::new()
            }
            Err(_) => Vec::new(),
        }
    }

    fn relevant_to(&self, query: &Query) -> Result<Vec<Hit>> {
        if !self.search.is_scanning()
            && self
                .search
                .last_scan()
                .is_none_or(|(_, cost)| cost < CHEAP_SCAN || self.history.is_none())
        {
            self.search.scan()?;
        }
        if self.search.last_scan().is_some_and(|(age, _)| age > LEAST_PAUSE) {
            self.in_use.notify_one();
        }
        let mut hits = self.search.find(query)?;
        if !self.search.is_scanning()
            && hits.iter().any(|hit| hit.kind != Kind::Conversation && !self.search.is_current(hit))
        {
            self.search.scan()?;
            hits = self.search.find(query)?;
        }
        let (standing, mut relevant): (Vec<_>, Vec<_>) = (
            hits.iter().filter(|hit| [USER, MEMORY].contains(&&*hit.path)).cloned().collect(),
            Vec::new(),
        );
        // A fact on the same matter may correct it.
        let is_covered = |hit: &Hit, least: u32| {
            hit.words_found.count_ones() >= least
                && standing.iter().any(|fact| hit.words_found & !fact.words_found == 0)
        };
        for mut hit in hits.into_iter().filter(|hit| hit.is_relevant && hit.path != RETIRED) {
            let is_wanted = match Said::read(&hit.text).filter(|_| hit.kind == Kind::Conversation) {
                // The model's own words are no evidence.
                Some(said)
                    if !said.is_owners
                        || is_covered(&hit, 1)
                        || said.text == text::one_line(&query.text) =>
                {
                    false
                }
                // Today's file changes with every turn, so its stamp says little.
                Some(_)
                    if !self.search.is_current(&hit)
                        && !self.read(&hit.path)?.contains(&hit.text) =>
                {
                    false
                }
                Some(said) => {
                    let open = self.store.tx(|tx| said.unsettled(tx))?;
                    let is_wanted = open == said.text || share_a_word(&open, &query.text);
                    hit.text = hit.text.replace(said.text, &open);
                    is_wanted
                }
                None => {
                    self.search.is_current(&hit)
                        && !(hit.text.ends_with(", reflection)")
                            && hit.path.contains('/')
                            && is_covered(&hit, 2))
                }
            };
            relevant.extend(is_wanted.then_some(hit));
        }
        Ok(relevant)
    }

    /// Without one, a search goes by words alone.
    async fn vector_of(&self, text: &str, patience: Duration) -> Option<Vec<f32>> {
        let vectors = self.embedder.as_ref()?.embed(&[text::head(text, 1000)], patience).await;
        let vector = vectors.as_ref().ok().and_then(|vectors| vectors.first().cloned());
        self.note_fault("embedding", vectors.map(drop));
        vector
    }

    pub(super) async fn embed_what_is_new(self: &Arc<Self>) {
        let Some(embedder) = &self.embedder else { return };
        let embed = async {
            loop {
                let (_alone, name) = (self.embedding.lock().await, embedder.name());
                let passages = self
                    .blocking(move |memory| memory.search.unembedded(&name, TEXTS_PER_BATCH))
                    .await?;
                let inputs: Vec<_> = passages.iter().map(Unembedded::input).collect();
                if inputs.is_empty() {
                    // A message leaves a failing server alone, so its return is noticed here.
                    let was_failing = crate::lock(&self.faults).contains_key("embedding");
                    return if was_failing {
                        embedder.embed(&["-"], BATCH_PATIENCE).await.map(drop)
                    } else {
                        Ok(())
                    };
                }
                let vectors = match embedder.embed(&inputs, BATCH_PATIENCE).await {
                    // One text that is too long for the model must not hold up the others for good.
                    Err(error) if error.is::<InputRefused>() => {
                        embedder.embed(&["-"], BATCH_PATIENCE).await?;
                        let mut vectors = Vec::new();
                        for input in inputs {
                            vectors.push(
                                match embedder
                                    .embed(&[text::head(input, 400)], BATCH_PATIENCE)
                                    .await
                                {
                                    Err(error) if error.is::<InputRefused>() => Vec::new(),
                                    embedded => embedded?.remove(0),
                                },
                            );
                        }
                        vectors
                    }
                    embedded => embedded?,
                };
                self.blocking(move |memory| memory.search.embed(&passages, &vectors)).await?;
            }
        };
        self.note_fault("embedding", embed.await);
    }
}
