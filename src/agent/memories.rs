//! What a run takes from memory unasked, and what it saves before a summary.

use std::collections::HashSet;

use anyhow::Result;

use super::run::Run;
use crate::gate::{Action, Origin, outside};
use crate::memory::{Fact, Memory, is_sentence_of};
use crate::model::Message;
use crate::search::Hit;
use crate::store::Tx;
use crate::text;
use crate::tools::{self, Context};

const MOST_RECALLED: usize = 4;
const LONGEST_RECALLED: usize = 300;
const MOST_SAVED: usize = 20;
pub const KEEP: &str = "KEEP:";

impl Run<'_> {
    fn context(&self) -> Context {
        Context::new(
            self.services.clone(),
            Origin::new(self.conversation, String::new(), self.state.clone()),
        )
    }

    /// Leaves out what the model has before it already.
    pub async fn recalled_for(&self, words: &str) -> Vec<Hit> {
        let context = self.context();
        if words.trim().is_empty()
            || !self.services.gate.allows(&Action::new(tools::RECALL, "", ""), &context.origin)
        {
            return Vec::new();
        }
        let mut hits = context.searchable(
            self.services.memory.brought_to_mind(words, context.sees_conversations()).await,
        );
        if hits.is_empty() {
            return hits;
        }
        let standing = self.services.memory.standing().unwrap_or_default();
        let mut seen = HashSet::new();
        hits.retain(|hit| {
            let whole = text::one_line(hit.statement());
            let start = text::head(&whole, LONGEST_RECALLED / 2);
            let place = format!("{}:{}]", hit.path, hit.line);
            let has_it = |message: &Message| match message {
                Message::User { context, words, .. } => {
                    context.contains(start)
                        || (hit.focus > 0 && context.contains(&place))
                        || words.contains(start)
                        || (words.contains('\n') && text::one_line(words).contains(start))
                }
                _ => false,
            };
            !standing.contains(&hit.text)
                && !self.transcript.messages.iter().rev().any(has_it)
                && seen.insert(whole.clone())
        });
        hits.truncate(MOST_RECALLED);
        hits
    }

    /// Takes the lines that the summariser marked out of its notes. Those are saved that are a
    /// sentence of the owner's, word for word, and that memory has not dealt with.
    pub async fn save_facts_from(&self, notes: &str, summarised: &[Message]) -> Result<String> {
        let (kept, rest): (Vec<_>, Vec<_>) = notes
            .lines()
            .partition(|line| line.trim_start_matches(['-', '*', ' ']).starts_with(KEEP));
        if kept.is_empty() {
            return Ok(notes.into());
        }
        let said: Vec<_> =
            summarised
                .iter()
                .filter_map(|message| {
                    if let Message::User { words, .. } = message { Some(words) } else { None }
                })
                .collect();
        let may_save = self
            .services
            .gate
            .allows(&Action::new(tools::REMEMBER, "", ""), &self.context().origin);
        let facts = kept.iter().filter_map(|line| {
            Some(Fact::plain(line.split_once(KEEP)?.1.trim_matches([' ', '*', '"', '“', '”'])))
        });
        let facts: Vec<_> = facts.collect();
        for text in facts.iter().filter(|_| may_save).take(MOST_SAVED) {
            if !said.iter().any(|words| is_sentence_of(text, words))
                || self.store.tx(|tx| Memory::is_settled(tx, text))?
            {
                continue;
            }
            let source = self.conversation.split(':').next().unwrap_or_default().into();
            let fact = Fact { text: text.clone(), source, is_trusted: true, ..<_>::default() };
            if let Err(error) = self.services.memory.remember(fact, None).await {
                tracing::warn!("Memory: a fact was not saved before a summary: {error:#}");
            }
        }
        // The notes keep them too, since not all are saved.
        Ok(rest.into_iter().map(String::from).chain(facts).collect::<Vec<_>>().join("\n"))
    }
}

/// The lines that go with the message.
pub fn worded(tx: &Tx, conversation: &str, recalled: &[Hit]) -> Result<Vec<String>> {
    let lines = |outside| {
        recalled
            .iter()
            .filter(move |hit| hit.is_outside() == outside)
            .map(|hit| hit.shown(LONGEST_RECALLED))
    };
    let heading = (!recalled.is_empty()).then(|| {
        "[From your memory, in case it helps. It may be out of date, and is saved already.]".into()
    });
    let outside = lines(true).collect::<Vec<_>>().join("\n");
    let fenced = (!outside.is_empty())
        .then(|| outside::fence(tx, conversation, "recalled", &outside))
        .transpose()?;
    Ok(heading.into_iter().chain(lines(false)).chain(fenced).collect())
}
