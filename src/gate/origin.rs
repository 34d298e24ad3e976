//! Where an action comes from: a run, one of its steps, and perhaps a program in a sandbox.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::grant::{RunGrants, Tickets};
use super::{Mandate, Role, Seal};
use crate::lock;
use crate::protocol::Guest;
use crate::store::{RunId, Tx};

const MAX_NOES_PER_PROGRAM: u32 = 5;

/// What the gate keeps in memory over one run.
#[derive(Default)]
pub struct RunState {
    pub id: RunId,
    /// The run that its tokens and outward writes count against: itself, or a specialist's caller.
    pub payer: RunId,
    /// `None` if the conversation is with the owner alone.
    pub guest: Option<Guest>,
    /// For a task's run.
    pub mandate: Option<Mandate>,
    /// Where its questions go, if its own channel cannot show any.
    pub asks_in: Option<String>,
    pub(super) free_fetches: AtomicU32,
    pub(super) grants: Mutex<RunGrants>,
    /// The URLs at which a git server has offered objects.
    pub git_services: Mutex<HashSet<String>>,
}

pub struct Origin {
    pub conversation: Arc<str>,
    /// Names the tool call, the same way after a restart. Its parts are `STEP/PART`.
    pub step: String,
    pub run: Arc<RunState>,
    pub program: Option<Arc<Program>>,
    /// Cancelled when the program hangs up on this action.
    pub given_up: CancellationToken,
    /// A call can lead to several actions, and each needs a yes of its own.
    pub(super) actions: AtomicU32,
    parts: AtomicU32,
    /// Filled by a yes to a batch, and spent only by this origin's own parts.
    pub(super) tickets: Arc<Mutex<Tickets>>,
    pub(super) tickets_of_whole: Arc<Mutex<Tickets>>,
}

/// Code that is running in a sandbox. While it waits for the owner, its call is put to sleep.
#[derive(Default)]
pub struct Program {
    /// The folders that it may not write to.
    pub read_only: Vec<String>,
    seal: Option<Arc<Seal>>,
    pub waits: watch::Sender<Waits>,
    pub is_asleep: watch::Sender<bool>,
    pub files_sent: AtomicU32,
    /// With one question open at a time, a typed answer is plain.
    pub(super) asking: tokio::sync::Mutex<()>,
    pub(super) noes: AtomicU32,
}

/// How many of a program's actions wait for the owner, and how many have done so.
#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub open: u32,
    pub over: u32,
}

pub(super) struct Wait<'a>(&'a Program);

impl RunState {
    pub fn new(id: RunId, guest: Option<Guest>, mandate: Option<Mandate>) -> Self {
        Self { id, payer: id, guest, mandate, ..Self::default() }
    }

    pub fn paid_by(self, payer: Option<RunId>) -> Self {
        Self { payer: payer.unwrap_or(self.id), ..self }
    }

    pub fn asking_in(self, asks_in: Option<String>) -> Self {
        Self { asks_in, ..self }
    }

    pub fn role(&self) -> Option<Role> {
        self.mandate.as_ref().map(|mandate| mandate.role)
    }

    /// A bare connection shows no secret to the gate, so who may log in is settled here.
    pub fn may_use_key(&self, name: &str) -> bool {
        self.guest.is_none()
            && self
                .mandate
                .as_ref()
                .is_none_or(|mandate| mandate.can_ask() || mandate.has_secret(name))
    }

    /// For a new message from the owner, who may have changed their mind.
    pub fn forget_refusals(&self) {
        lock(&self.grants).forget_refusals();
    }
}

impl Origin {
    pub fn new(conversation: &str, step: String, run: Arc<RunState>) -> Self {
        let (program, given_up, actions, parts, tickets, tickets_of_whole) = <_>::default();
        Self {
            conversation: conversation.into(),
            step,
            run,
            program,
            given_up,
            actions,
            parts,
            tickets,
            tickets_of_whole,
        }
    }

    /// For an action with an outcome and a question of its own, which can overlap with others.
    pub fn next_part(&self) -> Self {
        self.part(self.parts.fetch_add(1, Ordering::Relaxed))
    }

    pub fn part(&self, name: impl std::fmt::Display) -> Self {
        let step = format!("{}/{name}", self.step);
        Self {
            tickets_of_whole: self.tickets.clone(),
            program: self.program.clone(),
            given_up: self.given_up.clone(),
            ..Self::new(&self.conversation, step, self.run.clone())
        }
    }

    /// Where its words end up: for a task or a specialist, in another conversation than its own.
    pub fn chat(&self) -> &str {
        self.run
            .mandate
            .as_ref()
            .map_or(crate::specialists::principal(&self.conversation), |mandate| &mandate.chat)
    }

    pub(super) fn seal(&self) -> Option<&Seal> {
        self.program.as_ref()?.seal.as_deref()
    }

    /// A program can have read any file, without the conversation having seen it.
    pub fn has_read_outside_text(&self, tx: &Tx) -> anyhow::Result<bool> {
        Ok(self.program.is_some() || tx.is_marked(&self.conversation)?)
    }

    pub fn next_part_by(&self, program: &Arc<Program>, given_up: CancellationToken) -> Self {
        Self { program: Some(program.clone()), given_up, ..self.next_part() }
    }
}

impl Program {
    pub fn new(read_only: Vec<String>, seal: Option<Arc<Seal>>) -> Self {
        Self { read_only, seal, ..Self::default() }
    }

    /// A loop in the sandbox is then refused without a question.
    pub(super) fn has_asked_too_often(&self) -> bool {
        self.noes.load(Ordering::Relaxed) >= MAX_NOES_PER_PROGRAM
    }

    pub(super) fn begin_wait(&self) -> Wait<'_> {
        self.waits.send_modify(|waits| waits.open += 1);
        Wait(self)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0
            .waits
            .send_modify(|waits| (waits.open, waits.over) = (waits.open - 1, waits.over + 1));
    }
}
