//! Gets the model's next reply, through a full window or an outage.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::compaction::{self, Room};
use super::run::{Halt, Run, TOLD_TO_GUESTS};
use crate::gate::Role;
use crate::lock;
use crate::model::{Completion, ErrorKind, Message, ModelError, Prompt, Reply};
use crate::protocol::{Event, Progress, ReplyKind};
use crate::specialists::principal;
use crate::tasks::SILENCE;

const SUMMARY_RETRY: Duration = Duration::from_mins(10);
const MAX_SQUEEZES: u32 = 5;
/// With less, the instructions alone fill the window, and no summary would help.
const LEAST_ROOM: usize = 500;
const OUTAGE_PATIENCE: Duration = Duration::from_hours(6);

#[derive(Default)]
pub struct Setbacks {
    /// When the outage began, if there is one.
    outage: Option<Instant>,
    /// The server's refusal of this history as too long, while it is not yet shortened.
    too_long: Option<ModelError>,
    squeezes: u32,
    /// The tokens that the history is held to, where the window has proved to be no guide.
    room: Option<usize>,
}

impl Run<'_> {
    pub fn prompt<'a>(&'a self, history: &'a [Message], images: &'a std::path::Path) -> Prompt<'a> {
        Prompt { system: &self.system, tools: &self.tools, history, images }
    }

    /// A quarter of the window is left for the reply.
    fn room(&self) -> Room {
        let fixed = self.prompt(&[], "".as_ref()).fixed_tokens();
        let free = (self.model.window() * 3 / 4).saturating_sub(fixed);
        Room { fixed, tokens: free.min(self.setbacks.room.unwrap_or(usize::MAX)) }
    }

    /// `None` if the run is to look at its messages and its budget again first.
    pub async fn ask_the_model(&mut self) -> Result<Option<Completion>> {
        let room = self.room();
        let failed_at = lock(&self.agent.failed_summaries).get(self.conversation).copied();
        let is_due = failed_at.is_none_or(|at| at.elapsed() > SUMMARY_RETRY)
            && room.tokens >= LEAST_ROOM
            && room.is_overfull(&self.transcript.messages);
        let refusal = self.setbacks.too_long.clone();
        let cut = (is_due || refusal.is_some())
            .then(|| compaction::plan(&self.transcript, room))
            .flatten();
        let error = match (cut, refusal) {
            // It may fit the model that a smaller one stands in for.
            (None, Some(refusal)) => {
                (self.setbacks.too_long, self.setbacks.room, self.setbacks.squeezes) =
                    (None, None, 0);
                self.model.outage().ok_or(Halt::TooLong(refusal))?
            }
            (None, None) => match self.request().await {
                None => return Ok(None),
                Some(Ok(completion)) => {
                    if self.setbacks.outage.take().is_some() {
                        self.store.insist(|tx| tx.set_active(self.state.id, true)).await?;
                    }
                    self.setbacks.squeezes = 0;
                    return Ok(Some(completion));
                }
                Some(Err(error))
                    if error.kind == ErrorKind::Empty
                        && self.state.role() == Some(Role::Unattended) =>
                {
                    let text = self.aside.take().unwrap_or(SILENCE.into());
                    return Ok(Some(Completion {
                        reply: Reply { text, ..<_>::default() },
                        ..<_>::default()
                    }));
                }
                Some(Err(error)) => error,
            },
            (Some(cut), refusal) => {
                match self.compact(cut, room).await.map_err(anyhow::Error::downcast::<ModelError>) {
                    Ok(()) => {
                        self.setbacks.too_long = None;
                        lock(&self.agent.failed_summaries).remove(self.conversation);
                        return Ok(None);
                    }
                    Err(Err(other)) => return Err(other),
                    Err(Ok(error)) if matches!(error.kind, ErrorKind::TooLong(_)) => error,
                    // The history may well fit as it is.
                    Err(Ok(error)) if refusal.is_none() => {
                        lock(&self.agent.failed_summaries)
                            .insert(self.conversation.into(), Instant::now());
                        if failed_at.is_none()
                            && !error.kind.is_outage()
                            && self.state.guest.is_none()
                        {
                            let notice = format!(
                                "I could not summarise this long conversation, and go on with all of it.\n{error}"
                            );
                            self.store.tx(|tx| tx.notify(self.conversation, notice))?;
                        }
                        return Ok(None);
                    }
                    Err(Ok(error)) if error.kind.is_outage() => error,
                    Err(Ok(error)) => bail!(Halt::NoSummary(error)),
                }
            }
        };
        self.get_over(error, room).await.map(|()| None)
    }

    /// `None` if it was dropped for the rest of a burst.
    async fn request(&self) -> Option<Result<Completion, ModelError>> {
        let images = self.services.home.images();
        let show = |progress| self.store.show_progress(self.conversation, progress);
        let prompt = self.prompt(&self.transcript.messages, &images);
        let mut spending = self.spending();
        tokio::select! {
            biased;
            result = self.model.complete(&prompt, &mut spending.meter, show) => Some(result),
            () = self.until_comment_is_followed() => None,
        }
    }

    async fn get_over(&mut self, error: ModelError, room: Room) -> Result<()> {
        match error.kind {
            ErrorKind::TooLong(_) if self.setbacks.squeezes == MAX_SQUEEZES => {
                bail!(Halt::TooLong(error))
            }
            ErrorKind::TooLong(_) => {
                // Even a window that the server has named may hold less than the estimate says.
                let used: usize = self.transcript.messages.iter().map(Message::tokens).sum();
                self.setbacks.room = Some(used.min(room.tokens) * 2 / 3);
                (self.setbacks.too_long, self.setbacks.squeezes) =
                    (Some(error), self.setbacks.squeezes + 1);
                Ok(())
            }
            // At a terminal someone is waiting, and can ask again.
            kind if kind.is_outage()
                && (self.agent.chats_of(principal(self.conversation)).is_some()
                    || self.state.mandate.is_some()) =>
            {
                self.wait_out(error).await
            }
            kind => {
                // Some models give their answer beside a call, and then have nothing to add.
                if let Some(text) = self.aside.take().filter(|_| kind == ErrorKind::Empty) {
                    self.store.tx(|tx| {
                        tx.enqueue(self.conversation, Event::reply(ReplyKind::Interim, text))
                    })?;
                }
                bail!(Halt::Model(error))
            }
        }
    }

    async fn wait_out(&mut self, error: ModelError) -> Result<()> {
        let mut news = self.agent.news.subscribe();
        if self.setbacks.outage.is_none() {
            let why =
                if self.state.guest.is_some() { TOLD_TO_GUESTS.into() } else { error.to_string() };
            let notice =
                format!("{why}\nI keep trying, and will answer once it is back. /stop ends that.");
            // A crash during the wait is not this run's doing.
            self.store.tx(|tx| {
                tx.set_active(self.state.id, false)?;
                self.state
                    .mandate
                    .is_none()
                    .then(|| tx.notify(principal(self.conversation), notice))
                    .transpose()
            })?;
        }
        let lasted = self.setbacks.outage.get_or_insert_with(Instant::now).elapsed();
        if lasted > OUTAGE_PATIENCE {
            bail!(Halt::Model(error));
        }
        self.store.show_progress(self.conversation, Progress::Waiting);
        let pause = (lasted / 2).clamp(Duration::from_secs(2), Duration::from_secs(60));
        let _ = tokio::time::timeout(pause, news.changed()).await;
        Ok(())
    }
}
