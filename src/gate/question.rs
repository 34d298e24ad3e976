//! Asking the owner, and telling an answer from other talk.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Origin;
use crate::protocol::{Answer, Event, Incoming, Progress, Question, Verdict};
use crate::specialists;
use crate::store::{Store, StoredQuestion, Tx};

const NOT_AN_ANSWER: &str = "I cannot tell that this yes is for the open question. \
    Please answer it again, with its buttons or as a reply to it.";
const NOT_YOURS: &str = "Only my owner can answer that, and I have asked.";
const HOW_TO_ANSWER: &str = "Answer with the buttons, or in Telegram as a reply to this message.";
const AT_A_LIMIT: &str = "I am at a limit on spending, and have asked my owner whether to go on.";
const PATIENCE_SECONDS: i64 = 24 * 60 * 60;
/// A program could swap its question for another while the owner types a yes to the first.
const SWAP_SECONDS: i64 = 10 * 60;

/// After a restart the same action of the same step finds the same question, so its buttons still work.
pub async fn ask(
    store: &Store,
    origin: &Origin,
    nth: u32,
    mut question: Question,
    picture: Option<Event>,
) -> Result<Verdict> {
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
        let guest = origin.run.guest.as_ref();
        let mut asked_in = guest.map_or(&*origin.conversation, |guest| &guest.approver);
        if let Some(name) = guest.and_then(|guest| guest.name.as_ref()) {
            let waiting = match question.is_offer() {
                true => AT_A_LIMIT.into(),
                false => format!("That needs my owner's yes, so I have asked: {}", question.title),
            };
            tx.notify(&origin.conversation, waiting)?;
            on_behalf_of(name, &mut question);
        } else if let Some(chat) = &origin.run.asks_in {
            asked_in = chat;
            on_behalf_of("a chat through the API", &mut question);
        } else if let Some((name, _)) = specialists::delegated(&origin.conversation) {
            asked_in = origin.chat();
            on_behalf_of(name, &mut question);
        } else if let Some(mandate) = &origin.run.mandate {
            asked_in = &mandate.chat;
            on_behalf_of(&format!("\"{}\"", mandate.name), &mut question);
            tx.note_tasks_changed();
        }
        picture.map(|picture| tx.enqueue(asked_in, picture)).transpose()?;
        tx.ask(&origin.conversation, asked_in, &origin.step, nth, &question)?;
        Ok(Some(question.id))
    })?;
    let Some(id) = id else { return Ok(Verdict::Passed) };
    store.show_progress(&origin.conversation, Progress::Waiting);
    loop {
        let asked = store.tx(|tx| tx.question(&id))?.context("the question is gone")?;
        let seconds_left = seconds_left(&asked);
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

pub fn seconds_left(asked: &StoredQuestion) -> i64 {
    asked.asked_at + PATIENCE_SECONDS - chrono::Utc::now().timestamp()
}

/// For a question that is shown in another conversation than its own.
fn on_behalf_of(name: &str, question: &mut Question) {
    question.title = format!("For {name}: {}", question.title);
    let remarks = question.remark.iter().map(String::as_str).chain([HOW_TO_ANSWER]);
    question.remark = Some(remarks.collect::<Vec<_>>().join("\n"));
}

pub fn takes_a_bare_word(tx: &Tx, asked: &StoredQuestion, answer: Answer) -> Result<bool> {
    Ok(answer == Answer::No
        || !tx.was_given_up_since(&asked.conversation, asked.asked_at - SWAP_SECONDS)?)
}

/// Settles open questions by a message. Returns whether the message was an answer; any other
/// declines the conversation's own questions, and is meant for the model.
pub fn answer_in_words(tx: &Tx, conversation: &str, message: &Incoming) -> Result<bool> {
    let (own, answerable) = (tx.live_questions(conversation)?, tx.questions_open_in(conversation)?);
    let is_own =
        |asked: &StoredQuestion| own.iter().any(|own| own.question.id == asked.question.id);
    let is_only_words = message.forwarded.is_none()
        && message.unreadable.is_none()
        && message.attachment.is_none()
        && !message.is_edit;
    let answer_to = |asked: &StoredQuestion| {
        Answer::from_words(&message.text, &asked.question).filter(|_| is_only_words)
    };
    for asked in &answerable {
        let (Some(answer), Some(shown), Some(sent)) =
            (answer_to(asked), &asked.shown, message.position)
        else {
            continue;
        };
        let is_meant = match message.reply_to {
            Some(to) => shown.contains(&to),
            // A bare word could be meant for another question, another person or the model.
            None if answerable.len() > 1 || message.is_among_others || !is_own(asked) => false,
            None => takes_a_bare_word(tx, asked, answer)?,
        };
        if is_meant && *shown.end() < sent {
            return tx.settle(asked, answer.verdict_on(&asked.question)).map(|()| true);
        }
    }
    // It cannot approve what the owner may not have seen, but it is no reason to decline either.
    if let Some(asked) =
        own.iter().find(|asked| matches!(answer_to(asked), Some(Answer::Yes | Answer::Always)))
    {
        let why = if asked.asked_in == conversation { NOT_AN_ANSWER } else { NOT_YOURS };
        return tx.notify(conversation, why).map(|()| true);
    }
    let mut of_others = answerable.iter().filter(|asked| !is_own(asked));
    if let Some(asked) =
        of_others.find(|asked| message.reply_to.is_none() && answer_to(asked).is_some())
    {
        tx.notify(
            conversation,
            format!(
                "This is still open, and takes only its buttons or a reply: {}",
                asked.question.title
            ),
        )?;
    }
    for asked in &own {
        // Or a member would have the owner asked again with every message.
        match asked.asked_in != conversation
            && asked.question.id.starts_with(Question::OFFER_FOR_DAY)
        {
            true => tx.notify(conversation, AT_A_LIMIT)?,
            false => tx.settle(asked, Verdict::Passed)?,
        }
    }
    Ok(false)
}
