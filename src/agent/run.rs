//! The loop: ask the model, run its calls, and go on until it answers.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::transcript::{OpenCall, Transcript, earlier_effect};
use super::{Agent, prompt, receipt};
use crate::gate::{Origin, RunState, outside};
use crate::model::{Completion, ErrorKind, Message, ModelError, Prompt, Usage};
use crate::protocol::{Event, ReplyKind, Verdict};
use crate::store::{Store, Tx};
use crate::text;
use crate::tools::{self, Context, Output};

const MAX_SAME_FAILURES: u32 = 3;
/// Text beside a call is mostly "let me look". Past this length it is part of the answer.
const LONGEST_ASIDE: usize = 280;
const OVERTAKEN: &str =
    "Not run: a new message from the owner came first. Read it, and call again if that still fits.";

/// Why a run ends with no answer, in words for the owner.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("I stopped, because the same {0} call failed three times in a row.")]
    SameFailure(String),
    #[error("I stopped at the limit of {0} steps for one request. Say \"go on\" to continue.")]
    Steps(u32),
    #[error("Today's budget of {0} tokens (budget.daily_tokens) is spent. It renews at midnight.")]
    Budget(u64),
    #[error("I cannot read my instructions: {0:#}")]
    Instructions(anyhow::Error),
    #[error("{0}")]
    Model(ModelError),
}

/// One stretch of work, from waiting messages to their answer.
pub struct Run<'a> {
    agent: &'a Agent,
    store: &'a Store,
    conversation: &'a str,
    transcript: Transcript<'a>,
    state: Arc<RunState>,
    system: String,
    /// The latest call, as name and arguments, and how often in a row it has failed.
    failing: ((String, String), u32),
    /// What the model said beside its latest calls, while that is unsent and they all went well.
    aside: Option<String>,
}

impl<'a> Run<'a> {
    pub fn load(agent: &'a Agent, conversation: &'a str) -> Result<Self> {
        let store = &agent.services.store;
        let (transcript, id) = store.tx(|tx| {
            let request = text::one_line(text::head(&tx.oldest_request(conversation)?, 400));
            Ok((
                Transcript::load(tx, conversation)?,
                tx.begin_run(conversation, &text::shorten(&request, 60))?,
            ))
        })?;
        let (state, (system, failing, aside)) = (Arc::new(RunState::new(id)), <_>::default());
        Ok(Self { agent, store, conversation, transcript, state, system, failing, aside })
    }

    pub async fn until_answered(mut self) -> Result<()> {
        let steps = self.agent.budget.steps;
        // After a crash, what the interrupted call changed is still being found out.
        self.agent.services.undo.settled(self.state.id).await;
        self.agent.services.undo.prepare();
        self.answer_open_calls().await?;
        for _ in 0..steps {
            self.take_new_messages()?;
            let completion = self.ask_the_model().await?;
            let is_answer = completion.reply.calls.is_empty();
            self.store.tx(|tx| self.record(tx, completion))?;
            if is_answer {
                return Ok(());
            }
            self.answer_open_calls().await?;
        }
        bail!(Halt::Steps(steps))
    }

    /// A message sent mid-run joins here, and so steers the run.
    fn take_new_messages(&mut self) -> Result<()> {
        let Self { agent, store, conversation, .. } = *self;
        if store.tx(|tx| self.transcript.take_new_messages(tx, agent.timezone))?
            || self.system.is_empty()
        {
            let standing = agent.services.memory.standing().map_err(Halt::Instructions)?;
            let pinned = store
                .tx(|tx| tx.pin_standing(conversation, &standing, &text::digest(&standing)))?;
            self.system = prompt::system(&pinned, &agent.services);
            self.state.forget_refusals();
            self.aside = None;
        }
        Ok(())
    }

    async fn ask_the_model(&mut self) -> Result<Completion> {
        let Self { agent, store, conversation, .. } = *self;
        let (today, limit) =
            (agent.timezone.now().date_naive().to_string(), agent.budget.daily_tokens);
        ensure!(store.tx(|tx| tx.tokens_used(&today))? < limit, Halt::Budget(limit));

        let prompt = Prompt {
            system: &self.system,
            tools: &agent.tools,
            history: &self.transcript.messages,
        };
        let (mut spent, show) =
            (Usage::default(), |progress| store.show_progress(conversation, progress));
        let result = agent.model.complete(&prompt, &mut spent, show).await;
        store.tx(|tx| tx.add_usage(&today, conversation, spent))?;
        // Some models give their answer beside a call, and then have nothing to add.
        let is_empty = result.as_ref().is_err_and(|error| error.kind == ErrorKind::Empty);
        if let Some(text) = self.aside.take().filter(|_| is_empty) {
            store.tx(|tx| tx.enqueue(conversation, Event::reply(ReplyKind::Interim, text)))?;
        }
        Ok(result.map_err(Halt::Model)?)
    }

    fn record(&mut self, tx: &Tx, Completion { reply, cut_off }: Completion) -> Result<()> {
        let conversation = self.conversation;
        outside::note_model_urls(tx, conversation, &reply)?;
        if reply.calls.is_empty() {
            let cut = cut_off.map(|why| format!("\n\n({why})")).unwrap_or_default();
            tx.close_taken_messages(conversation)?;
            tx.enqueue(conversation, Event::reply(ReplyKind::Answer, reply.text.clone() + &cut))?;
            receipt::end_run(tx, conversation)?;
        } else if reply.text.len() > LONGEST_ASIDE {
            tx.enqueue(conversation, Event::reply(ReplyKind::Interim, &reply.text))?;
        } else if !reply.text.trim().is_empty() {
            self.aside = Some(reply.text.clone());
        }
        self.transcript.append(tx, Message::Assistant(reply))
    }

    async fn answer_open_calls(&mut self) -> Result<()> {
        while let Some(open) = self.transcript.open_call() {
            let output = self.call(&open).await?;
            let OpenCall { step, call } = open;
            let this_call = (call.name, call.arguments);
            let earlier = if self.failing.0 == this_call { self.failing.1 } else { 0 };
            self.failing = (this_call, if output.failed { earlier + 1 } else { 0 });
            self.aside.take_if(|_| output.failed);
            self.store.tx(|tx| {
                tx.record_outcome(&step, output.outcome())?;
                self.transcript.add_result(tx, call.id, output)?;
                // The owner is away, and the rest of this step would only ask again.
                let has_expired = tx
                    .questions_of_step(&step)?
                    .iter()
                    .any(|asked| asked.verdict == Some(Verdict::Expired));
                if has_expired { self.transcript.close_open_calls(tx) } else { Ok(()) }
            })?;
            if let ((name, _), MAX_SAME_FAILURES) = &self.failing {
                bail!(Halt::SameFailure(text::shorten(name, 64).into()));
            }
        }
        Ok(())
    }

    async fn call(&self, OpenCall { step, call }: &OpenCall) -> Result<Output> {
        let settled = self.store.tx(|tx| {
            // The model chose this call before the owner's latest word, which may be "wait".
            let is_overtaken =
                tx.has_new_messages(self.conversation)? && tx.questions_of_step(step)?.is_empty();
            Ok(earlier_effect(tx, step)?.or(is_overtaken.then(|| Output::note(OVERTAKEN))))
        })?;
        let origin = Origin::new(self.conversation, step.clone(), self.state.clone());
        let context = Context::new(self.agent.services.clone(), origin);
        match settled {
            // A crash may have kept the call from offering what was taken back.
            Some(output) => context.offer_withheld(output).await,
            None => Ok(Output::of(tools::call(&call.name, &call.arguments, &context).await)),
        }
    }
}
