//! Chat commands. None needs the model, and none waits for a run.

use anyhow::Result;

use super::{help, model, policy, tasks, undo, usage};
use crate::agent::Agent;
use crate::protocol::Command;
use crate::store::Tx;
use crate::tasks::OWNER;
use crate::text::nearest;

const GREETING: &str =
    "Hello, I am Steward. Tell me what you need, in your own words. /help says what I can do.";

pub enum Said {
    Notice(String),
    /// The command was not carried out.
    Refusal(String),
    /// The reply comes when the work is done.
    Nothing,
}

/// For `/stop` and `/reset`, the run's task has been ended already.
pub fn run(command: &Command, tx: &Tx, conversation: &str, agent: &Agent) -> Result<Said> {
    let is_busy = tx.has_unanswered(conversation)?;
    if is_busy && matches!(command, Command::Stop | Command::Reset) {
        if tx.waiting_undo(conversation)?.is_some() {
            return Ok(Said::Refusal(
                "An undo is under way, and is not left half done. Try again after it.".into(),
            ));
        }
        agent.abandon(tx, conversation)?;
    }
    let guest = agent.guest_in(conversation);
    let or_refusal = |done: Result<String>| {
        Ok(done.map_or_else(|error| Said::Refusal(format!("{error:#}")), Said::Notice))
    };
    Ok(Said::Notice(match command {
        Command::Policy(_) | Command::Model(_) | Command::Usage | Command::Skills(_)
            if guest.is_some() =>
        {
            return Ok(Said::Refusal("Only my owner can use that, in their private chat or a group that they have enabled.".into()));
        }
        Command::Undo(words) => return undo::run(words, tx, conversation, agent),
        Command::Policy(words) => {
            return or_refusal(policy::run(words, &agent.services.gate.policy));
        }
        Command::Model(words) => return or_refusal(model::run(words, &agent.model)),
        Command::Tasks(words) => {
            let guest = guest.map_or(OWNER, |guest| guest.id);
            // A full disk is no refusal: the command is tried again.
            return match tasks::run(words, tx, guest, &agent.services.tasks) {
                Err(error) if error.is::<rusqlite::Error>() => Err(error),
                done => or_refusal(done),
            };
        }
        Command::Memory(_) | Command::Skills(_) => return Ok(Said::Nothing),
        Command::Usage => usage::report(tx, agent)?,
        Command::Start => format!("{GREETING}{}", help::group_note(guest.as_ref())),
        Command::Help(topic) => help::text(topic, guest.as_ref(), agent),
        Command::Edited => {
            "I do not carry out an edited command. Please send it as a new message.".into()
        }
        Command::Ping if !tx.open_questions(conversation)?.is_empty() => {
            let is_members = guest.is_some_and(|guest| guest.name.is_some());
            format!(
                "Pong. I am waiting for {} yes or no.",
                if is_members { "my owner's" } else { "your" }
            )
        }
        Command::Ping if is_busy => "Pong. I am working; /stop ends that.".into(),
        Command::Ping => "Pong. I am idle.".into(),
        Command::Stop if is_busy => "Stopped.".into(),
        Command::Stop => "Nothing is running.".into(),
        Command::Reset => {
            tx.reset(conversation)?;
            "This is a new conversation. What I have saved to memory is kept.".into()
        }
        Command::Unknown(name) => {
            let meant = nearest(name, Command::MENU.map(|(name, ..)| name)).unwrap_or("help");
            format!("There is no command /{name}. Try /{meant}.")
        }
    }))
}
