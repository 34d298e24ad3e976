//! Carries out a chat command that takes time or a yes. It is a run with one step and no model, so
//! its question outlasts a restart and `/stop` ends it.

use anyhow::{Context as _, Result};

use super::transcript::earlier_effect;
use super::{Agent, short_request};
use crate::gate::{Origin, Refusal, RunState};
use crate::protocol::{Command, Event, ReplyKind};
use crate::store::{Outcome, RunId, Tx};
use crate::text::reveal_invisible;
use crate::tools::{Context, Output, SkillErrand};

const CUT_OFF: &str = "I was restarted in the middle of that. Please look at how it stands, and try again if need be.";

pub enum Errand {
    Skill(SkillErrand),
    /// Lists a server's tools, perhaps after fetching its packages anew.
    Server {
        name: String,
        is_renewed: bool,
    },
}

impl Errand {
    /// `None` for a command that is answered at once.
    pub fn of(command: &Command) -> Option<Self> {
        match command {
            Command::Skills(words) => {
                let (verb, rest) = words.split_once(' ')?;
                // A folder's path can hold spaces.
                let (source, name) =
                    rest.split_once(' ').filter(|_| !rest.starts_with('/')).unwrap_or((rest, ""));
                Some(Self::Skill(match verb.to_lowercase().as_str() {
                    "add" | "install" => {
                        SkillErrand::Add { source: source.into(), name: name.into() }
                    }
                    "update" => SkillErrand::Update(rest.into()),
                    "approve" => SkillErrand::Approve(rest.into()),
                    "remove" | "delete" => SkillErrand::Remove(rest.into()),
                    _ => return None,
                }))
            }
            Command::Mcp(words) => match words.split(' ').collect::<Vec<_>>()[..] {
                [name]
                    if !["", "list", "accept", "revoke", "update"]
                        .contains(&&*name.to_lowercase()) =>
                {
                    Some(Self::Server { name: name.into(), is_renewed: false })
                }
                [verb, name] if verb.eq_ignore_ascii_case("update") => {
                    Some(Self::Server { name: name.into(), is_renewed: true })
                }
                _ => None,
            },
            _ => None,
        }
    }

    async fn run(self, context: &Context) -> Result<Output> {
        let (name, is_renewed) = match self {
            Self::Skill(errand) => return errand.run(context).await,
            Self::Server { name, is_renewed } => (name, is_renewed),
        };
        let server = context.services.mcp.find(&name)?;
        if is_renewed {
            server.renew().await?;
        }
        Ok(match server.list_anew(context).await? {
            Some(failure) => {
                Output::failure(format!("{}\n\n{}", failure.in_full(), server.details()))
            }
            None => Output::note(server.details()),
        })
    }
}

fn step_of(run: RunId) -> String {
    format!("command.{run}")
}

/// Ends what the run's errand has left open, if it had one.
pub fn close_errand(tx: &Tx, run: RunId, outcome: Outcome) -> Result<()> {
    tx.record_outcome(&step_of(run), outcome)?;
    tx.abandon_parts_of(&step_of(run))?;
    tx.withdraw_questions(&step_of(run))
}

/// A refusal is worded for the model.
fn for_owner(error: anyhow::Error) -> Output {
    Output::failure(match error.downcast_ref() {
        Some(Refusal::Denied(rule)) => format!("That is denied by {rule}."),
        Some(_) => "Nothing was changed.".into(),
        None => format!("{error:#}"),
    })
}

impl Agent {
    pub(super) async fn run_errand(&self, conversation: &str, command: &Command) -> Result<()> {
        let store = &self.services.store;
        let (run, has_begun) = store.tx(|tx| {
            let run =
                tx.begin_run(conversation, &short_request(&tx.oldest_request(conversation)?))?;
            Ok((run, earlier_effect(tx, &step_of(run))?.is_some()))
        })?;
        let origin = Origin::new(conversation, step_of(run), RunState::new(run, None, None).into());
        let errand = Errand::of(command).context("that is no errand")?;
        let output = match has_begun {
            true => Output::failure(CUT_OFF),
            false => errand
                .run(&Context::new(self.services.clone(), origin))
                .await
                .unwrap_or_else(for_owner),
        };
        let kind = if output.failed { ReplyKind::Failure } else { ReplyKind::Notice };
        let end = |tx: &Tx| {
            close_errand(tx, run, output.outcome())?;
            tx.close_taken_messages(conversation)?;
            tx.enqueue(conversation, Event::reply(kind, reveal_invisible(&output.in_full())))?;
            tx.end_run(run)
        };
        store.insist(end).await
    }
}
