//! Chat commands. None needs the model, and none waits for a run.

use anyhow::Result;

use super::{agents, help, model, policy, tasks, undo, usage};
use crate::agent::{Agent, Errand};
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

impl Said {
    pub fn of(done: Result<String>) -> Self {
        done.map_or_else(|error| Self::Refusal(format!("{error:#}")), Self::Notice)
    }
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
    // A full disk is no refusal: the command is tried again.
    let or_refusal = |done: Result<String>| match done {
        Err(error) if error.is::<rusqlite::Error>() => Err(error),
        done => Ok(Said::of(done)),
    };
    Ok(Said::Notice(match command {
        Command::Policy(_)
        | Command::Model(_)
        | Command::Usage
        | Command::Skills(_)
        | Command::Mcp(_)
        | Command::Agents(_)
            if guest.is_some() =>
        {
            return Ok(Said::Refusal("Only my owner can use that, in their private chat or a group that they have enabled.".into()));
        }
        Command::Undo(words) => return undo::run(words, tx, conversation, agent),
        Command::Policy(words) => {
            return or_refusal(policy::run(words, &agent.services));
        }
        Command::Model(words) => return or_refusal(model::run(words, &agent.model)),
        Command::Tasks(words) => {
            let guest = guest.map_or(OWNER, |guest| guest.id);
            return or_refusal(tasks::run(words, tx, guest, &agent.services.tasks));
        }
        Command::Agents(words) => {
            return or_refusal(agents::run(words, tx, conversation, &agent.services));
        }
        Command::Skills(_) | Command::Mcp(_) if is_busy => {
            return Ok(Said::Refusal(
                "I am still working here. Let it finish, or /stop it, and then try again.".into(),
            ));
        }
        Command::Skills(words) | Command::Mcp(words) if Errand::of(command).is_some() => {
            let name = if matches!(command, Command::Mcp(_)) { "mcp" } else { "skills" };
            return tx
                .accept_errand(conversation, format!("/{name} {words}"), command)
                .map(|()| Said::Nothing);
        }
        Command::Memory(_) | Command::Skills(_) | Command::Mcp(_) => return Ok(Said::Nothing),
        Command::Usage => usage::report(tx, agent)?,
        Command::Start => format!("{GREETING}{}", help::group_note(guest.as_ref())),
        Command::Help(topic) => help::text(topic, guest.as_ref(), agent),
        Command::Edited => {
            "I do not carry out an edited command. Please send it as a new message.".into()
        }
        Command::Ping if !tx.live_questions(conversation)?.is_empty() => {
            let is_members = guest.is_some_and(|guest| guest.name.is_some());
            format!(
                "Pong. I am waiting for {} yes or no.",
                if is_members { "my owner's" } else { "your" }
            )
        }
        Command::Ping if is_busy => "Pong. I am working; /stop ends that.".into(),
        Command::Ping if !tx.delegations_by(conversation)?.is_empty() => {
            "Pong. A specialist is working; /stop ends that.".into()
        }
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
