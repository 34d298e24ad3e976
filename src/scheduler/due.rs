//! Turns due slots into jobs: one for each task, however many it has missed.

use anyhow::Result;

use crate::store::Tx;
use crate::tasks::{Cause, Delivered, Task, Work};

/// Seconds.
pub const ON_TIME: i64 = 60;
/// Seconds. A clock that is set back by less must not repeat a slot.
const WRONG_CLOCK: i64 = 6 * 60 * 60;
/// So that one transaction keeps the chats waiting only briefly.
const TASKS_PER_LOOK: u32 = 100;

#[derive(Clone, Copy)]
pub struct Clock {
    pub now: i64,
    /// When this core started.
    pub started: i64,
}

/// A clock that was far ahead has left due times there.
pub fn mend_clock(tx: &Tx, now: i64) -> Result<()> {
    for mut task in tx.tasks_changed_after(now + WRONG_CLOCK)? {
        if task.due_at.is_some() {
            task.activate(now);
        }
        tx.save_task(&mut task)?;
    }
    Ok(())
}

/// A slot is spent in the same transaction that makes its job, so none runs twice or is lost.
pub fn set_off(
    tx: &Tx,
    Clock { now, started }: Clock,
    wants_review: impl Fn() -> Result<bool>,
    chat_of: impl Fn(&Task) -> String,
) -> Result<()> {
    for mut task in tx.tasks_due(now, TASKS_PER_LOOK)? {
        let (first, timing, zone) = (task.due_at.unwrap_or(now), &task.plan.timing, task.plan.zone);
        let (slots, last) = timing.slots_through(first, now, zone);
        task.due_at = timing.next_after(now, zone);
        tx.save_task(&mut task)?;
        match (&task.plan.work, tx.last_job(task.id)?) {
            (Work::Heartbeat, _) if wants_review()? => {
                drop(tx.add_job(&task, Cause::Schedule, now, None)?)
            }
            (Work::Heartbeat, _) => {}
            // While the chat is out of reach, a reminder would pile up there.
            (Work::Message(text), Some(earlier))
                if earlier.delivery == Some(Delivered::Queued)
                    && task.due_at.is_some()
                    && earlier.chat == chat_of(&task)
                    && earlier.ending.as_ref().is_some_and(|ending| ending.text == *text) =>
            {
                tx.note_missed(earlier.id, slots, true)?
            }
            _ => {
                let job = tx.add_job(&task, Cause::Schedule, last, None)?;
                tx.note_missed(job.id, slots - 1, first < started || now - first > ON_TIME)?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
