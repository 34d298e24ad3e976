//! `remember` and `forget`.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::registry::register;
use super::{Context, Output, Services, Tool};
use crate::gate::{Action, ActionKind, Describe, Permit, Tier};
use crate::memory::{Fact, MEMORY, Memory, RETIRED, Removal, Saved, USER, is_sentence_of};
use crate::model::Message;
use crate::search::{OUTSIDE, Query, heading_of, key_words};
use crate::store::Outcome;
use crate::text::{self, count};

pub const REMEMBER: ActionKind = ActionKind { name: "memory.remember", tier: Tier::Reversible };
pub const FORGET: &str = "memory.forget";
/// To remove more at once, the owner is asked.
const FEW: usize = 3;
const HEADINGS: [&str; 10] = [
    "Food",
    "Health",
    "Family",
    "Home",
    "Work",
    "Travel",
    "Money",
    "Goals",
    "Habits",
    "Preferences",
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remember {
    /// One sentence. If the owner said it, their exact sentence
    fact: String,
    /// Who the owner is, or a preference
    about_owner: Option<bool>,
    /// A heading, such as Food
    topic: Option<String>,
    /// The old fact that it corrects
    replaces: Option<String>,
}

register!(Remember);

impl Describe for Remember {
    fn describe(&self) -> Action {
        let replaces = self.replaces.iter().map(|old| format!("\nIn place of: {old}"));
        Action::new(
            Self::ACTIONS[0],
            "Remember something",
            self.fact.clone() + &replaces.collect::<String>(),
        )
    }
}

impl Tool for Remember {
    const NAME: &str = "remember";
    const DESCRIPTION: &str = "Save a lasting fact or preference for later conversations.";
    const ACTIONS: &[ActionKind] = &[REMEMBER];
    const IS_CORE: bool = true;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { fact, about_owner, topic, replaces } = permit.spend();
        let (Services { store, memory, .. }, conversation) =
            (&*context.services, &*context.origin.conversation);
        let text = Fact::plain(&fact);
        let (is_marked, said) = store.tx(|tx| {
            Ok((context.origin.has_read_outside_text(tx)?, owners_words(tx, conversation)?))
        })?;
        let quoted = said.iter().rfind(|words| is_sentence_of(&text, words));
        // Only the sentence is known to be the owner's, so its heading is none of the model's making.
        let standing = memory.standing()?;
        let mut known = standing.lines().filter_map(heading_of).chain(HEADINGS);
        let topic = topic.filter(|topic| {
            !is_marked || known.any(|known| known.to_lowercase() == topic.trim().to_lowercase())
        });
        let fact = Fact {
            is_trusted: !is_marked || quoted.is_some(),
            source: conversation.split(':').next().unwrap_or_default().into(),
            is_about_owner: about_owner.unwrap_or(false),
            topic: topic.unwrap_or_default(),
            text,
        };
        let replaces = replaces.filter(|old| !key_words(old).is_empty());
        let (old, remark) = match &replaces {
            Some(old) => corrected(memory.removals_for(old).await?, &fact, is_marked),
            None => (None, ""),
        };
        let (before, is_addition, is_trusted) =
            (text::digest(&standing), old.is_none(), fact.is_trusted);
        let saved = memory.remember(fact.clone(), old).await?;
        let after = text::digest(&memory.standing()?);
        store.tx(|tx| {
            let source = quoted.or(said.last()).filter(|_| is_trusted);
            source.map(|words| Memory::settle_words(tx, words, &fact.text)).transpose()?;
            // A corrected fact must leave the prompt, which an added one need not join at once.
            is_addition.then(|| tx.keep_segment(conversation, &before, &after)).transpose()
        })?;
        Ok(Output::note(match saved {
            Saved::AlreadyIn(_) if is_marked => format!("Already in memory.{remark}"),
            Saved::AlreadyIn(file) => format!("Already in {file}.{remark}"),
            Saved::To(file) if is_trusted => format!("Saved to {file}.{remark}"),
            Saved::To(file) => format!(
                "Saved to {file}, where recall finds it. This conversation has read outside text, so {USER} and \
                 {MEMORY} take only a whole sentence that the owner wrote, word for word.{remark}"
            ),
        }))
    }
}

fn owners_words(tx: &crate::store::Tx, conversation: &str) -> Result<Vec<String>> {
    let words =
        |(_, message)| if let Message::User { words, .. } = message { Some(words) } else { None };
    Ok(tx
        .transcript(conversation)?
        .into_iter()
        .filter_map(words)
        .filter(|words| !words.is_empty())
        .collect())
}

/// The one fact to remove, or else why there is none. After outside text, the model could pair any
/// sentence of the owner's with any fact that it wants gone, so that takes a yes.
fn corrected(
    mut found: Vec<Removal>,
    fact: &Fact,
    is_marked: bool,
) -> (Option<Removal>, &'static str) {
    found.retain(|old| {
        !old.is_conversation() && old.place.file != RETIRED && !fact.is_stated_by(&old.place.raw)
    });
    let is_doubtful_note =
        |old: &Removal| old.place.file.contains('/') && old.place.raw.contains(OUTSIDE);
    match &found[..] {
        [] => (None, " No other fact has the words of `replaces`, so none was removed."),
        [old] if !old.says_more && (!is_marked || is_doubtful_note(old)) => {
            (found.pop(), " The old fact is gone.")
        }
        [_] => (None, " The old fact is still there. Call forget for it, and the owner is asked."),
        _ => (
            None,
            " Several facts have the words of `replaces`, so none was removed. Call forget with the whole fact.",
        ),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Forget {
    /// The fact, or key words that all its mentions have
    fact: String,
}

register!(Forget);

/// Harmless in itself: the removal goes through the gate once its passages are known.
impl Describe for Forget {
    fn describe(&self) -> Action {
        Action::new(super::recall::RECALL, "Look for what to forget", &self.fact)
    }
}

impl Tool for Forget {
    const NAME: &str = "forget";
    const DESCRIPTION: &str = "Remove something from memory.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: FORGET, tier: Tier::Reversible }];
    const IS_CORE: bool = true;
    const IS_FOR_CODE: bool = false;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (fact, Services { memory, store, .. }) = (permit.spend().fact, &*context.services);
        context.record(Outcome::Done).await?;
        let mut places = memory.removals_for(&fact).await?;
        let request = store
            .tx(|tx| owners_words(tx, &context.origin.conversation))?
            .pop()
            .unwrap_or_default();
        places.retain(|place| !place.is_conversation() || context.sees_conversations());
        let facts = places.iter().filter(|place| !place.is_conversation()).count();
        let mut note = "Nothing in memory has all of those words.".to_owned();
        if !places.is_empty() {
            places.extend(memory.removals_of_request(&request, &places).await?);
            let is_many = facts > FEW
                || places.len() > 10 * FEW
                || places.iter().any(|place| place.says_more);
            let kind = ActionKind {
                tier: if is_many { Tier::Destructive } else { Tier::Reversible },
                ..Self::ACTIONS[0]
            };
            let action = Action::new(
                kind,
                format!("Forget {}", count(places.len(), "passage")),
                Removal::edits(&places).diff(),
            );
            context.authorize(Action { is_instruction: true, ..action }).await?.spend();
            note = format!(
                "Removed {} and {} from the files and the search. Tell the owner what still has it: {}.",
                count(facts, "fact"),
                count(places.len() - facts, "conversation line"),
                still_held(memory, facts > 0)
            );
            memory.forget(places).await?;
        }
        let mut near = context.searchable(memory.search(Query::new(&fact, 20)).await?);
        near.retain(|hit| hit.words_found != 0 && hit.statement() != text::one_line(&request));
        if !near.is_empty() {
            note += "\nThese are like it, and are still there. Forget any that the owner meant too; their notes are theirs to edit.";
        }
        Ok(super::recall::listing(&near[..near.len().min(5)], note))
    }
}

fn still_held(memory: &Memory, was_fact: bool) -> String {
    let places = [
        (was_fact && memory.has_history()).then_some("the git history in the home"),
        (was_fact && memory.has_remote()).then_some("its remote"),
        Some("this chat, and its transcript in Steward's database"),
    ];
    places.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
