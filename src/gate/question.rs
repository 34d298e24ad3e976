//! Asking the owner, and telling an answer from other talk.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{Action, Origin};
use crate::protocol::{Event, Incoming, Question, ReplyKind, Verdict, yes_or_no};
use crate::store::{Store, StoredQuestion, Tx};
use crate::text::{random_id, reveal_invisible};

const NOT_AN_ANSWER: &str =
    "I cannot tell that this yes is for the open question. Please answer it again.";
const PATIENCE_SECONDS: i64 = 24 * 60 * 60;

/// After a restart the same action of the same step finds the same question, so its buttons still work.
pub async fn ask(
    store: &Store,
    origin: &Origin<'_>,
    nth: u32,
    action: &Action,
    remark: Option<&str>,
) -> Result<Verdict> {
    let title = format!("{}?", action.summary());
    let remark = remark.map(String::from);
    let details = reveal_invisible(&action.preview);
    let mut changes = store.watch_questions();
    let id = store.tx(|tx| {
        let earlier = tx
            .questions_of_step(&origin.step)?
            .into_iter()
            .find(|asked| asked.nth == nth && asked.question.details == details);
        if let Some(earlier) = earlier {
            return Ok(Some(earlier.question.id));
        }
        // A message that has just come in would wait behind the question, unread.
        if tx.has_new_messages(origin.conversation)? {
            return Ok(None);
        }
        let question = Question { id: random_id(12), title, remark, details };
        tx.ask(origin.conversation, &origin.step, nth, &question)?;
        Ok(Some(question.id))
    })?;
    let Some(id) = id else { return Ok(Verdict::Passed) };
    loop {
        let asked = store.tx(|tx| tx.question(&id))?.context("the question is gone")?;
        let seconds_left = asked.asked_at + PATIENCE_SECONDS - chrono::Utc::now().timestamp();
        match asked.verdict {
            // A yes that could not be acted on for a day is no longer a yes to "now".
            Some(Verdict::Yes) if seconds_left < -PATIENCE_SECONDS => return Ok(Verdict::Expired),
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
    let was_seen = |asked: &&StoredQuestion| {
        let (Some(shown), Some(sent)) = (&asked.shown, message.position) else { return false };
        *shown.end() < sent && message.reply_to.map_or(open.len() == 1, |to| shown.contains(&to))
    };
    let seen = open.iter().find(was_seen);
    match (seen, yes_or_no(&message.text).filter(|_| is_only_words)) {
        (Some(asked), Some(yes)) => {
            tx.settle(asked, if yes { Verdict::Yes } else { Verdict::No })?;
            return Ok(true);
        }
        // It cannot approve what the owner may not have seen, but it is no reason to decline either.
        (None, Some(true)) if !open.is_empty() => {
            tx.enqueue(conversation, Event::reply(ReplyKind::Notice, NOT_AN_ANSWER))?;
            return Ok(true);
        }
        _ => {}
    }
    open.iter().try_for_each(|asked| tx.settle(asked, Verdict::Passed))?;
    Ok(false)
}
