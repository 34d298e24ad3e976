//! The loop: ask the model, run its calls, and go on until it answers.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};

use super::asking::Setbacks;
use super::transcript::{OpenCall, Transcript, earlier_effect};
use super::{Agent, prompt, receipt, short_request};
use crate::gate::{Origin, Role, RunState, outside};
use crate::model::{BYTES_PER_TOKEN, Completion, Message, Model, ModelError, ToolSpec};
use crate::protocol::{Event, Guest, OF_API, ReplyKind, Verdict};
use crate::specialists::{delegated, principal};
use crate::store::{Store, Tx};
use crate::tasks::Job;
use crate::text;
use crate::tools::{self, Context, Output, Services};
use crate::voice::SPEAK;

const MAX_SAME_FAILURES: u32 = 3;
/// Text beside a call is mostly "let me look". Past this length it is part of the answer.
const LONGEST_ASIDE: usize = 280;
const OVERTAKEN: &str =
    "Not run: a new message from the owner came first. Read it, and call again if that still fits.";
const UNSEEN: &str = "The model could not take an image here, so it has not seen any sent so far. \
    /model switches to one that can.";
/// One result takes at most this part of the model's window.
const RESULTS_PER_WINDOW: usize = 6;

/// Why a run ends with no answer, in words for the owner.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("I stopped, because the same {0} call failed three times in a row.")]
    SameFailure(String),
    #[error("I have left it there, at {0}.")]
    Budget(String),
    /// The owner was offered to go on, and wrote something else. That gets the reply.
    #[error("overtaken")]
    Overtaken,
    #[error("I cannot read my instructions: {0:#}")]
    Instructions(anyhow::Error),
    #[error("The specialist cannot work: {0:#}")]
    Specialist(anyhow::Error),
    #[error("{0}")]
    Model(ModelError),
    #[error(
        "This does not fit in the model's window, even with the conversation shortened. Send less \
         at a time, or give the model's server a larger context.\n{0}"
    )]
    TooLong(ModelError),
    #[error(
        "The conversation is too long for the model, and summarising it failed. Nothing is lost: \
         try again, or /reset.\n{0}"
    )]
    NoSummary(ModelError),
}

/// What a server says of itself, and where it is, is the owner's business.
pub const TOLD_TO_GUESTS: &str = "I get no answer from my model.";

impl Halt {
    pub fn told_to(&self, guest: Option<&Guest>) -> String {
        match (self, guest) {
            (Self::Model(_) | Self::Instructions(_), Some(_)) => {
                tracing::warn!("a guest got no answer: {self}");
                format!("{TOLD_TO_GUESTS} My log says why.")
            }
            (_, Some(_)) => self.to_string().lines().take(1).collect(),
            (_, None) => self.to_string(),
        }
    }
}

/// One stretch of work, from waiting messages to their answer.
pub struct Run<'a> {
    pub agent: &'a Agent,
    pub store: &'a Store,
    /// The owner's, a guest's or a specialist's.
    pub services: Arc<Services>,
    pub model: Arc<Model>,
    pub tools: Cow<'a, [ToolSpec]>,
    pub conversation: &'a str,
    pub transcript: Transcript<'a>,
    pub state: Arc<RunState>,
    pub system: String,
    pub setbacks: Setbacks,
    /// What the model said beside its latest calls, while that is unsent and they all went well.
    pub aside: Option<String>,
    /// The latest call, as name and arguments, and how often in a row it has failed.
    failing: ((String, String), u32),
}

impl<'a> Run<'a> {
    pub fn load(agent: &'a Agent, conversation: &'a str, guest: Option<Guest>) -> Result<Self> {
        let store = &agent.services.store;
        // On record before anything is read, so that a crash while reading counts.
        let (id, payer, mandate) = store.tx(|tx| {
            let id =
                tx.begin_run(conversation, &short_request(&tx.oldest_request(conversation)?))?;
            let payer = tx.oldest_payer(conversation)?;
            payer.map(|payer| tx.set_payer(id, payer)).transpose()?;
            Ok((id, payer, Job::mandate_in(tx, principal(conversation))?))
        })?;
        let (services, transcript) = (
            agent.services_for(guest.as_ref())?,
            store.tx(|tx| Transcript::load(tx, conversation))?,
        );
        let asks_in =
            principal(conversation).starts_with(OF_API).then(|| services.tasks.owners_chat());
        let (state, (system, setbacks, aside, failing)) = (
            RunState::new(id, guest, mandate).paid_by(payer).asking_in(asks_in).into(),
            <_>::default(),
        );
        Ok(Self {
            agent,
            store,
            services,
            model: agent.model.clone(),
            tools: (&agent.tools).into(),
            conversation,
            transcript,
            state,
            system,
            setbacks,
            aside,
            failing,
        })
    }

    /// If the conversation is a specialist's. One that cannot be loaded is not stood in for.
    fn become_specialist(&mut self) -> Result<()> {
        let name = self.store.tx(|tx| tx.specialist_of(self.conversation))?;
        let Some(name) = name.filter(|_| self.state.guest.is_none()) else { return Ok(()) };
        let mut take_over = || {
            let specialist = self.services.find_specialist(&name)?;
            if let Some(model) = &specialist.model {
                self.model = self
                    .model
                    .preferring(model)
                    .with_context(|| format!("the model of agents/{name}.md"))?
                    .into();
            }
            // Or it could have Steward, with all its rights, told what to do from then on.
            if specialist.tools.is_some() || specialist.folders.is_some() {
                self.store.tx(|tx| tx.mark(self.conversation))?;
            }
            self.services = self.services.for_specialist(specialist).into();
            self.tools.to_mut().retain(|tool| self.services.may_use(tool.name));
            Ok(())
        };
        take_over().map_err(|why| Halt::Specialist(why).into())
    }

    pub async fn until_answered(mut self) -> Result<()> {
        if let Err(halt) = self.become_specialist() {
            // Or the same message would meet the same end for ever.
            return self.take_new_messages().await.and(Err(halt));
        }
        // After a crash, what the interrupted call changed is still being found out.
        self.services.undo.settled(self.state.id).await;
        self.services.undo.prepare();
        loop {
            self.answer_open_calls().await?;
            if self.state.role() == Some(Role::Draft) {
                return Ok(());
            }
            // A message sent mid-run joins here, and so steers the run.
            if self.take_new_messages().await? || self.system.is_empty() {
                self.read_instructions()?;
                self.state.forget_refusals();
                self.aside = None;
            }
            if !self.is_within_budget().await? {
                continue;
            }
            let Some(completion) = self.ask_the_model().await? else { continue };
            self.keep(|run, tx| run.record(tx, &completion)).await?;
            if completion.reply.calls.is_empty() {
                return Ok(());
            }
        }
    }

    pub fn read_instructions(&mut self) -> Result<()> {
        let standing = self.services.memory.standing().map_err(Halt::Instructions)?;
        let digest = text::digest(&standing);
        let pinned = self.store.tx(|tx| tx.pin_standing(self.conversation, &standing, &digest))?;
        self.system = prompt::system(&pinned, &self.services, self.state.guest.as_ref());
        Ok(())
    }

    /// Records what was paid for or cannot be done again, and waits for room on a full disk.
    pub async fn keep(&mut self, record: impl Fn(&mut Self, &Tx) -> Result<()>) -> Result<()> {
        let (store, mut is_stale) = (self.store, false);
        let attempt = |tx: &Tx| {
            if std::mem::replace(&mut is_stale, true) {
                self.transcript = Transcript::load(tx, self.conversation)?;
            }
            record(self, tx)
        };
        store.insist(attempt).await?;
        self.agent.record_spending()
    }

    fn record(&mut self, tx: &Tx, completion: &Completion) -> Result<()> {
        let (conversation, Completion { reply, cut_off, saw_no_images, notices }) =
            (self.conversation, completion);
        tx.count_step(self.state.id)?;
        outside::note_model_urls(tx, conversation, reply)?;
        if *saw_no_images {
            tx.leave_out_images(conversation)?;
            self.transcript = Transcript::load(tx, conversation)?;
        }
        let notices = notices.iter().filter(|_| self.state.guest.is_none());
        for notice in notices.map(String::as_str).chain(saw_no_images.then_some(UNSEEN)) {
            tx.notify(conversation, notice)?;
        }
        if reply.calls.is_empty() {
            let cut = cut_off.map(|why| format!("\n\n({why})")).unwrap_or_default();
            let is_said_aloud = self.is_to_be_said(tx, &reply.text)?;
            tx.close_taken_messages(conversation)?;
            tx.enqueue(conversation, Event::reply(ReplyKind::Answer, reply.text.clone() + &cut))?;
            receipt::end_run(tx, conversation)?;
            is_said_aloud
                .then(|| tx.enqueue(conversation, Event::Aloud(reply.text.clone())))
                .transpose()?;
        } else if reply.text.len() > LONGEST_ASIDE {
            tx.enqueue(conversation, Event::reply(ReplyKind::Interim, &reply.text))?;
        } else if !reply.text.trim().is_empty() {
            self.aside = Some(reply.text.clone());
        }
        self.transcript.append(tx, Message::Assistant(reply.clone()))
    }

    fn is_to_be_said(&self, tx: &Tx, answer: &str) -> Result<bool> {
        let voice = &self.services.voice;
        Ok(voice.can_speak()
            && tx.was_asked_aloud(self.conversation)?
            && voice.would_answer(answer)
            && !self.is_denied(SPEAK)
            && tx.deeds_of(self.state.id)?.iter().all(|deed| deed.action != SPEAK.name))
    }

    async fn answer_open_calls(&mut self) -> Result<()> {
        while let Some(open) = self.transcript.open_call() {
            let settled = self.store.tx(|tx| self.settled_without_running(tx, &open.step))?;
            let has_run = settled.is_none();
            let output = self.call(&open, settled).await?;
            let OpenCall { step, call } = open;
            let this_call = (call.name.clone(), call.arguments.clone());
            let earlier = if self.failing.0 == this_call { self.failing.1 } else { 0 };
            self.failing = (this_call, if output.failed { earlier + 1 } else { 0 });
            self.aside.take_if(|_| output.failed);
            self.keep(|run, tx| {
                tx.record_outcome(&step, output.outcome())?;
                // A draft would run with more than a specialist has.
                let can_wait = output.needs_owner && delegated(run.conversation).is_none();
                let left = can_wait.then(|| run.leave_for_owner(tx, &call)).transpose()?;
                run.transcript.add_result(tx, call.id.clone(), left.as_ref().unwrap_or(&output))?;
                if run.state.role() == Some(Role::Draft) {
                    return run.end_draft(tx, &step, &output);
                }
                has_run.then(|| tx.forget_crashes(run.state.id)).transpose()?;
                // The owner is away, and the rest of this step would only ask again.
                let asked = tx.questions_of_step(&step)?;
                let has_expired = asked.iter().any(|asked| asked.verdict == Some(Verdict::Expired));
                if has_expired { run.transcript.close_open_calls(tx) } else { Ok(()) }
            })
            .await?;
            if let ((name, _), MAX_SAME_FAILURES) = &self.failing {
                bail!(Halt::SameFailure(text::shorten(name, 64).into()));
            }
        }
        Ok(())
    }

    fn settled_without_running(&self, tx: &Tx, step: &str) -> Result<Option<Output>> {
        // The model chose this call before the owner's latest word, which may be "wait".
        let is_overtaken = tx.has_new_messages(self.conversation)?
            && tx.questions_of_step(step)?.is_empty()
            && tx.delegations_by(self.conversation)?.iter().all(|job| job.step != step);
        Ok(earlier_effect(tx, step)?.or(is_overtaken.then(|| Output::note(OVERTAKEN))))
    }

    async fn call(
        &self,
        OpenCall { step, call }: &OpenCall,
        settled: Option<Output>,
    ) -> Result<Output> {
        let origin = Origin::new(self.conversation, step.clone(), self.state.clone());
        let context = Context::new(self.services.clone(), origin);
        let mut output = match settled {
            // A crash may have kept the call from offering what was taken back.
            Some(output) => context.offer_withheld(output).await?,
            None => Output::of(tools::call(&call.name, &call.arguments, &context).await),
        };
        let most = self.model.window() / RESULTS_PER_WINDOW * BYTES_PER_TOKEN;
        if let Some((_, text)) = output.outside.as_mut().filter(|(_, text)| text.len() > most) {
            *text = text::shorten_middle(text, most).into();
            output.note += "\nThe middle is left out to fit your window. Ask for less at a time.";
        }
        Ok(output)
    }
}
