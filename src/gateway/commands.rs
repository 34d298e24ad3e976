//! Chat commands. None needs the model, and none waits for a run.

use anyhow::Result;

use super::{policy, undo};
use crate::agent::Agent;
use crate::protocol::Command;
use crate::store::Tx;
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
    Ok(Said::Notice(match command {
        Command::Undo(words) => return undo::run(words, tx, conversation, agent),
        Command::Policy(words) => match policy::run(words, &agent.services.gate.policy) {
            Ok(text) => text,
            Err(error) => return Ok(Said::Refusal(format!("{error:#}"))),
        },
        Command::Start => GREETING.into(),
        Command::Help => help(agent),
        Command::Ping if !tx.open_questions(conversation)?.is_empty() => {
            "Pong. I am waiting for your yes or no.".into()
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

fn help(agent: &Agent) -> String {
    let commands = Command::MENU.map(|(name, _, purpose)| format!("/{name} – {purpose}"));
    format!(
        "I work with your files, run code in a throwaway container, read web pages and remember what you \
         tell me. Before anything leaves this machine I ask: answer with the buttons, or yes or no. What I change in \
         your folders can be undone.\n\n\
         Folders: {}\n\n{}",
        agent.services.folders.names().join(", "),
        commands.join("\n"),
    )
}
