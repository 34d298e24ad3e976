//! Asking the owner, and telling an answer from other talk.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Origin;
use crate::protocol::{Answer, Event, Incoming, Question, ReplyKind, Verdict};
use crate::store::{Store, StoredQuestion, Tx};

const NOT_AN_ANSWER: &str = "I cannot tell that this yes is for the open question. \
    Please answer it again, with its buttons or as a reply to it.";
const PATIENCE_SECONDS: i64 = 24 * 60 * 60;
/// A program could swap its question for another while the owner types a yes to the first.
const SWAP_SECONDS: i64 = 10 * 60;

/// After a restart the same action of the same step finds the same question, so its buttons still work.
pub async fn ask(store: &Store, origin: &Origin, nth: u32, question: Question) -> Result<Verdict> {
    let mut changes = store.watch_questions();
    let id = store.tx(|tx| {
        let earlier = tx.questions_of_step(&origin.step)?.into_iter().find(|asked| {
            (&asked.step, asked.nth, &asked.question.details)
                == (&origin.step, nth, &question.details)
        });
        if let Some(earlier) = earlier {
            return Ok(Some(earlier.question.id));
        }
        // A message that has just come in would wait behind the question, unread.
        if tx.has_new_messages(&origin.conversation)? {
            return Ok(None);
        }
        tx.ask(&origin.conversation, &origin.step, nth, &question)?;
        Ok(Some(question.id))
    })?;
    let Some(id) = id else { return Ok(Verdict::Passed) };
    loop {
        let asked = store.tx(|tx| tx.question(&id))?.context("the question is gone")?;
        let seconds_left = asked.asked_at + PATIENCE_SECONDS - chrono::Utc::now().timestamp();
        match asked.verdict {
            // A yes that could not be acted on for a day is no longer a yes to "now".
            Some(Verdict::Yes | Verdict::Always) if seconds_left < -PATIENCE_SECONDS => {
                return Ok(Verdict::Expired);
            }
            Some(verdict) => return Ok(verdict),
            None if seconds_left <= 0 => store.tx(|tx| tx.settle(&asked, Verdict::Expired))?,
            // In short waits, since a timer stands still while the machine sleeps.
            None => {
                let wait = Duration::from_secs(seconds_left.unsigned_abs().min(60));
                let _ = tokio::time::timeout(wait, changes.changed()).await;
            }
        }
    }
}

/// Settles the conversation's open questions by a message. Returns whether the message was an
/// answer; any other declines them and is meant for the model.
pub fn answer_in_words(tx: &Tx, conversation: &str, message: &Incoming) -> Result<bool> {
    let open = tx.open_questions(conversation)?;
    let is_only_words = message.forwarded.is_none() && message.unreadable.is_none();
    let answer = Answer::from_words(&message.text).filter(|_| is_only_words);
    let is_plain_which = match &open[..] {
        [only] => {
            answer == Some(Answer::No)
                || !tx.was_given_up_since(conversation, only.asked_at - SWAP_SECONDS)?
        }
        _ => false,
    };
    let was_seen = |asked: &&StoredQuestion| {
        let (Some(shown), Some(sent)) = (&asked.shown, message.position) else { return false };
        *shown.end() < sent && message.reply_to.map_or(is_plain_which, |to| shown.contains(&to))
    };
    match (open.iter().find(was_seen), answer) {
        (Some(asked), Some(answer)) => {
            tx.settle(asked, answer.verdict_on(&asked.question))?;
            return Ok(true);
        }
        // It cannot approve what the owner may not have seen, but it is no reason to decline either.
        (None, Some(Answer::Yes | Answer::Always)) if !open.is_empty() => {
            tx.enqueue(conversation, Event::reply(ReplyKind::Notice, NOT_AN_ANSWER))?;
            return Ok(true);
        }
        _ => {}
    }
    open.iter().try_for_each(|asked| tx.settle(asked, Verdict::Passed))?;
    Ok(false)
}
