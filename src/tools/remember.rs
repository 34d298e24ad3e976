//! `remember`.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::registry::register;
use super::{Context, Output, Services, Tool};
use crate::gate::{Action, ActionKind, Describe, Origin, Permit, Tier};
use crate::memory::{Saved, is_sentence_of};
use crate::model::Message;
use crate::text::one_line;

const MAX_FACT_BYTES: usize = 2000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remember {
    /// One sentence. If the owner said it, their exact sentence
    fact: String,
}

register!(Remember);

impl Describe for Remember {
    fn describe(&self) -> Action {
        Action::new(Self::ACTIONS[0], "Remember something", &self.fact)
    }
}

impl Tool for Remember {
    const NAME: &str = "remember";
    const DESCRIPTION: &str =
        "Save a lasting fact or preference to memory, for later conversations.";
    const ACTIONS: &[ActionKind] =
        &[ActionKind { name: "memory.remember", tier: Tier::Reversible }];
    const IS_CORE: bool = true;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let origin = context.origin.clone();
        context
            .blocking(move |services| save(&one_line(&permit.spend().fact), &origin, services))
            .await
    }
}

fn save(fact: &str, origin: &Origin, services: &Services) -> Result<Output> {
    let conversation = &*origin.conversation;
    ensure!(
        (1..=MAX_FACT_BYTES).contains(&fact.len()),
        "a fact must be 1 to {MAX_FACT_BYTES} bytes long"
    );
    let owner_wrote_it = |(_, message): &(i64, Message)| match message {
        Message::User { words, .. } => is_sentence_of(fact, words),
        _ => false,
    };
    let is_trusted = services.store.tx(|tx| {
        Ok(!origin.has_read_outside_text(tx)?
            || tx.transcript(conversation)?.iter().any(owner_wrote_it))
    })?;
    let channel = conversation.split(':').next().unwrap_or_default();
    Ok(Output::note(match services.memory.remember(fact, is_trusted, channel)? {
        Saved::AlreadyKnown => "Already in MEMORY.md.".into(),
        Saved::Standing { before, after } => {
            services.store.tx(|tx| tx.keep_segment(conversation, &before, &after))?;
            "Saved to MEMORY.md.".into()
        }
        Saved::Note { file, memory_is_full: true } => {
            format!(
                "Saved to {file}, which later conversations do not see, because MEMORY.md is full. Tell the owner."
            )
        }
        Saved::Note { file, .. } => format!(
            "Saved to {file}, which later conversations do not see. This one has read outside text, so \
             MEMORY.md takes only a whole sentence that the owner wrote, word for word."
        ),
    }))
}
