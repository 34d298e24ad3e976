//! The loop: ask the model, run its calls, and go on until it answers. It knows no channel.

mod prompt;
mod transcript;

use std::sync::Arc;

use anyhow::Result;

use self::transcript::{OpenCall, Transcript};
use crate::config::{Budget, Zone};
use crate::gate::{Origin, RunTally, outside};
use crate::model::{Completion, ErrorKind, Message, Model, Prompt, Reply, ToolSpec};
use crate::protocol::{Event, ReplyKind, Verdict};
use crate::store::{Outcome, Tx};
use crate::text;
use crate::tools::{self, Context, Output, Services};

const MAX_SAME_FAILURES: u32 = 3;
/// Text beside a call is mostly "let me look". Past this length it is part of the answer.
const LONGEST_ASIDE: usize = 280;

const INTERRUPTED: &str = "Not run: interrupted.";
const OUTCOME_UNKNOWN: &str = "Outcome unknown: this was interrupted after it had started, and may have taken \
    effect. It was not run again. Check what happened before you repeat it, and tell the owner.";

pub struct Agent {
    pub model: Model,
    pub services: Arc<Services>,
    tools: Vec<ToolSpec>,
    budget: Budget,
    timezone: Zone,
}

/// One stretch of work, from waiting messages to their answer.
struct Run<'a> {
    agent: &'a Agent,
    conversation: &'a str,
    transcript: Transcript<'a>,
    tally: RunTally,
    /// The latest call, as name and arguments, and how often in a row it has failed.
    failing: ((String, String), u32),
    system: String,
}

impl Agent {
    pub fn new(model: Model, services: Arc<Services>, budget: Budget, timezone: Zone) -> Self {
        Self { model, services, tools: tools::core_specs(), budget, timezone }
    }

    /// Ends with a reply in the outbox. On an error, the messages are still waiting.
    pub async fn run(&self, conversation: &str) -> Result<()> {
        let transcript = self.services.store.tx(|tx| Transcript::load(tx, conversation))?;
        let tally = RunTally::default();
        let mut run = Run {
            agent: self,
            conversation,
            transcript,
            tally,
            failing: <_>::default(),
            system: String::new(),
        };
        match run.until_answered().await? {
            Some(why) => self.services.store.tx(|tx| self.give_up(tx, conversation, &why)),
            None => Ok(()),
        }
    }

    /// Ends the run with `why` as its reply. Messages that it has not seen go on waiting.
    pub fn give_up(&self, tx: &Tx, conversation: &str, why: &str) -> Result<()> {
        close_open_calls(tx, conversation, &mut Transcript::load(tx, conversation)?)?;
        tx.close_taken_messages(conversation)?;
        tx.enqueue(conversation, Event::reply(ReplyKind::Failure, why)).map(drop)
    }

    /// Ends the run and every waiting message with no reply, and leaves the history well formed.
    /// The run's task must be gone already.
    pub fn abandon(&self, tx: &Tx, conversation: &str, note: &str) -> Result<()> {
        let mut transcript = Transcript::load(tx, conversation)?;
        close_open_calls(tx, conversation, &mut transcript)?;
        self.take_new_messages(tx, conversation, &mut transcript)?;
        transcript
            .append(tx, Message::User { context: format!("[{note}]"), words: String::new() })?;
        tx.close_taken_messages(conversation)
    }

    fn take_new_messages(
        &self,
        tx: &Tx,
        conversation: &str,
        transcript: &mut Transcript,
    ) -> Result<bool> {
        let new = tx.take_new_messages(conversation)?;
        let any = !new.is_empty();
        for (at, incoming) in new {
            transcript
                .append(tx, prompt::user_message(tx, conversation, incoming, at, self.timezone)?)?;
        }
        Ok(any)
    }
}

impl Run<'_> {
    /// `Some` is why the run stopped short, in words for the owner.
    async fn until_answered(&mut self) -> Result<Option<String>> {
        let Self { agent, conversation, .. } = *self;
        let store = &agent.services.store;
        let mut steps = 0;
        loop {
            while let Some(open) = self.transcript.open_call() {
                self.answer_call(open).await?;
                if let ((name, _), MAX_SAME_FAILURES) = &self.failing {
                    let name = text::shorten(name, 64);
                    return Ok(Some(format!(
                        "I stopped, because the same {name} call failed three times in a row."
                    )));
                }
            }
            if steps == agent.budget.steps {
                return Ok(Some(format!(
                    "I stopped at the limit of {steps} steps for one request. Say \"go on\" to continue."
                )));
            }
            steps += 1;

            // A message sent mid-run joins here, and so steers the run.
            let has_news =
                store.tx(|tx| agent.take_new_messages(tx, conversation, &mut self.transcript))?;
            if has_news || self.system.is_empty() {
                let standing = match agent.services.memory.standing() {
                    Ok(standing) => standing,
                    Err(error) => {
                        return Ok(Some(format!("I cannot read my instructions: {error:#}")));
                    }
                };
                let pinned = store
                    .tx(|tx| tx.pin_standing(conversation, &standing, &text::digest(&standing)))?;
                self.system = prompt::system(&pinned, &agent.services.folders);
            }
            let today = agent.timezone.now().date_naive().to_string();
            if store.tx(|tx| tx.tokens_used(&today))? >= agent.budget.daily_tokens {
                let limit = agent.budget.daily_tokens;
                return Ok(Some(format!(
                    "Today's budget of {limit} tokens is spent. It starts again at midnight; budget.daily_tokens sets it."
                )));
            }

            let prompt = Prompt {
                system: &self.system,
                tools: &agent.tools,
                history: &self.transcript.messages,
            };
            let completion = match agent
                .model
                .complete(&prompt, |progress| store.show_progress(conversation, progress))
                .await
            {
                Ok(completion) => completion,
                Err(error) => match self.said_beside_last_calls() {
                    Some(text) if error.kind == ErrorKind::Empty => {
                        Completion { reply: Reply { text, ..<_>::default() }, ..<_>::default() }
                    }
                    _ => return Ok(Some(error.to_string())),
                },
            };
            let is_answer = completion.reply.calls.is_empty();
            store.tx(|tx| self.record(tx, completion, &today))?;
            if is_answer {
                return Ok(None);
            }
        }
    }

    /// Some models give their answer beside a call, and then have nothing to add.
    fn said_beside_last_calls(&self) -> Option<String> {
        match self
            .transcript
            .messages
            .iter()
            .rfind(|message| !matches!(message, Message::Tool { .. }))?
        {
            Message::Assistant(Reply { text, .. }) if !text.trim().is_empty() => Some(text.clone()),
            _ => None,
        }
    }

    fn record(
        &mut self,
        tx: &Tx,
        Completion { reply, usage, cut_off }: Completion,
        today: &str,
    ) -> Result<()> {
        let conversation = self.conversation;
        tx.add_usage(today, conversation, usage)?;
        outside::note_model_urls(tx, conversation, &reply)?;
        if reply.calls.is_empty() {
            let cut = if cut_off {
                "\n\n(The model ran out of room here. Say \"go on\" for the rest.)"
            } else {
                ""
            };
            tx.close_taken_messages(conversation)?;
            tx.enqueue(
                conversation,
                Event::reply(ReplyKind::Answer, format!("{}{cut}", reply.text)),
            )?;
        } else if reply.text.len() > LONGEST_ASIDE {
            tx.enqueue(conversation, Event::reply(ReplyKind::Interim, &reply.text))?;
        }
        self.transcript.append(tx, Message::Assistant(reply))
    }

    async fn answer_call(&mut self, open: OpenCall) -> Result<()> {
        let Self { agent, conversation, .. } = *self;
        let (store, OpenCall { step, call }) = (&agent.services.store, &open);
        let output = if store.tx(|tx| tx.step_took_effect(step))? {
            Output::failure(OUTCOME_UNKNOWN)
        } else {
            let context = Context {
                services: &agent.services,
                origin: Origin::new(conversation, step.clone(), &self.tally),
            };
            let result = tools::call(&call.name, &call.arguments, &context).await;
            result.unwrap_or_else(|error| Output::failure(format!("Error: {error:#}")))
        };

        let this_call = (call.name.clone(), call.arguments.clone());
        let earlier = if self.failing.0 == this_call { self.failing.1 } else { 0 };
        self.failing = (this_call, if output.failed { earlier + 1 } else { 0 });
        store.tx(|tx| {
            tx.record_outcome(step, if output.failed { Outcome::Failed } else { Outcome::Done })?;
            let was_asked_in_vain = tx
                .questions_of_step(step)?
                .iter()
                .any(|asked| matches!(asked.verdict, Some(Verdict::Passed | Verdict::Expired)));
            add_result(tx, conversation, &mut self.transcript, open.call.id.clone(), output)?;
            // The owner has more to say, or is away: the rest of this step would only ask again.
            if was_asked_in_vain {
                close_open_calls(tx, conversation, &mut self.transcript)
            } else {
                Ok(())
            }
        })
    }
}

fn add_result(
    tx: &Tx,
    conversation: &str,
    transcript: &mut Transcript,
    call_id: String,
    output: Output,
) -> Result<()> {
    for left_open in tx.open_questions(conversation)? {
        tx.settle(&left_open, Verdict::Withdrawn)?;
    }
    let fenced = output
        .outside
        .map(|(source, text)| outside::fence(tx, conversation, source, &text))
        .transpose()?;
    let text = format!("{}\n{}", fenced.unwrap_or_default(), output.note.trim()).trim().to_owned();
    transcript.append(tx, Message::Tool { call_id, text })
}

/// Providers refuse a history in which a call has no result.
fn close_open_calls(tx: &Tx, conversation: &str, transcript: &mut Transcript) -> Result<()> {
    while let Some(OpenCall { step, call }) = transcript.open_call() {
        tx.record_outcome(&step, Outcome::Unknown)?;
        let result = if tx.step_took_effect(&step)? { OUTCOME_UNKNOWN } else { INTERRUPTED };
        add_result(tx, conversation, transcript, call.id, Output::failure(result))?;
    }
    Ok(())
}
