//! One model of the line-up: its retries, and what has been learnt of it.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::wire::Wire;
use super::{Completion, ErrorKind, Message, Meter, ModelError, Prompt, Usage, price};
use crate::config::ModelSpec;
use crate::protocol::Progress;
use crate::{lock, text};

const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// A longer one is not waited out here, so that a fallback gets its turn.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// How long a success or a failure is taken to say something of the server.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const SMALLEST_WINDOW: u32 = 2048;
/// No server cuts a prompt this short, so a lower count is no count.
const FEWEST_BELIEVED: u32 = 1000;

pub struct Route {
    wire: Wire,
    learnt: Mutex<Learnt>,
}

#[derive(Default)]
struct Learnt {
    /// When the server was last heard of, and how it failed if it did.
    last: Option<(Instant, Option<ModelError>)>,
    /// The end of the pause that it asked for. It holds for every conversation.
    not_before: Option<Instant>,
    window: Option<u32>,
    /// When the server's count last rose: the segment, Steward's estimate, and that count.
    last_rise: (String, usize, u32),
    is_failure_told: bool,
    is_cutting_told: bool,
}

impl Route {
    pub fn new(model: ModelSpec) -> anyhow::Result<Self> {
        Ok(Self { wire: Wire::new(model)?, learnt: <_>::default() })
    }

    pub fn model(&self) -> &ModelSpec {
        &self.wire.model
    }

    pub fn window(&self) -> u32 {
        lock(&self.learnt).window.unwrap_or(u32::MAX).min(self.model().settings.window)
    }

    pub fn has_just_failed(&self) -> bool {
        matches!(&lock(&self.learnt).last, Some((at, Some(_))) if at.elapsed() < REMEMBERED_FOR)
    }

    pub fn outage(&self) -> Option<ModelError> {
        lock(&self.learnt).last.clone()?.1.filter(|error| error.kind.is_outage())
    }

    /// The latest failure, unless the owner has heard of one since the last success.
    pub fn untold_failure(&self) -> Option<ModelError> {
        let mut learnt = lock(&self.learnt);
        let failure = learnt.last.clone()?.1?;
        (!std::mem::replace(&mut learnt.is_failure_told, true)).then_some(failure)
    }

    /// A request that is refused as it stands is sent again without what a server may not take:
    /// old reasoning, and images. So neither can break a conversation for good.
    pub async fn complete(
        &self,
        prompt: &Prompt<'_>,
        meter: &mut Meter,
        show: &impl Fn(Progress),
    ) -> Result<Completion, ModelError> {
        let images = || prompt.history.iter().flat_map(Message::images);
        let mut is_blind =
            images().any(|image| !self.model().settings.vision || !image.is_in(prompt.images));
        let (mut is_unsigned, mut first_refusal) = (false, None);
        loop {
            let reduced =
                (is_blind || is_unsigned).then(|| reduce(prompt.history, is_blind, is_unsigned));
            let prompt =
                Prompt { history: reduced.as_deref().unwrap_or(prompt.history), ..*prompt };
            let error = match self.with_retries(&prompt, meter, show).await {
                Ok(completion) => return Ok(Completion { saw_no_images: is_blind, ..completion }),
                Err(error) if error.kind == ErrorKind::Rejected => error,
                Err(error) => return Err(error),
            };
            let of_reasoning = ["thinking", "signature", "encrypted", "reasoning"];
            if !is_unsigned && of_reasoning.iter().any(|word| error.message.contains(word)) {
                is_unsigned = true;
            } else if !is_blind && images().next().is_some() {
                is_blind = true;
            } else {
                return Err(first_refusal.unwrap_or(error));
            }
            first_refusal.get_or_insert(error);
        }
    }

    /// A fault that may pass is tried three times in all.
    async fn with_retries(
        &self,
        prompt: &Prompt<'_>,
        meter: &mut Meter,
        show: &impl Fn(Progress),
    ) -> Result<Completion, ModelError> {
        let mut pauses = PAUSES.into_iter();
        loop {
            self.wait_as_asked().await?;
            show(Progress::Thinking);
            let usage = meter.start(price::of(self.model()));
            let mut result = match self.model().missing() {
                Some(missing) => Err(ModelError::new(ErrorKind::Lasting, missing)),
                None => {
                    self.wire
                        .complete(prompt, self.window(), usage, |text| {
                            show(Progress::Text(text.into()))
                        })
                        .await
                }
            };
            self.learn(result.as_ref().err());
            let error = match &mut result {
                Ok(completion) => {
                    completion.notices.extend(self.notice_cutting(prompt, usage));
                    return result;
                }
                Err(error) => error,
            };
            tracing::warn!("model {}: {error}", self.model().name);
            match (error.kind, pauses.next()) {
                (ErrorKind::Empty, Some(_)) => {}
                (ErrorKind::Busy(Some(asked)), Some(pause)) if asked >= pause => {}
                (ErrorKind::Unreachable | ErrorKind::Busy(_) | ErrorKind::Passing, Some(pause)) => {
                    tokio::time::sleep(pause).await
                }
                _ => return result,
            }
        }
    }

    async fn wait_as_asked(&self) -> Result<(), ModelError> {
        let (until, last) = {
            let learnt = lock(&self.learnt);
            let Some(until) = learnt.not_before.filter(|until| *until > Instant::now()) else {
                return Ok(());
            };
            (until, learnt.last.clone().and_then(|(_, failure)| failure))
        };
        let left = until - Instant::now();
        if let Some(failure) = last.filter(|_| left > LONGEST_PAUSE) {
            return Err(ModelError { kind: ErrorKind::Busy(Some(left)), ..failure });
        }
        sleep_until(until).await;
        Ok(())
    }

    fn learn(&self, error: Option<&ModelError>) {
        let (mut learnt, now) = (lock(&self.learnt), Instant::now());
        match error.map(|error| error.kind) {
            Some(ErrorKind::Busy(Some(pause))) => learnt.not_before = Some(now + pause),
            Some(ErrorKind::TooLong(Some(window))) => {
                learnt.window = Some(window.max(SMALLEST_WINDOW))
            }
            None => learnt.is_failure_told = false,
            _ => {}
        }
        // A conversation's own fault says nothing against the server, and a refusal may be either.
        let is_telling = |error: &&ModelError| error.kind.is_of_the_server();
        learnt.last = Some((now, error.filter(is_telling).cloned()));
    }

    /// Ollama drops what does not fit and says nothing, but its count of tokens shows it.
    fn notice_cutting(&self, prompt: &Prompt, usage: &Usage) -> Option<String> {
        let read = Some(usage.input).filter(|read| usage.is_counted && *read > FEWEST_BELIEVED)?;
        let start = prompt.history.first().map(Message::text).unwrap_or_default();
        let (segment, sent) = (prompt.cache_key() + text::head(&start, 500), prompt.tokens());
        let mut learnt = lock(&self.learnt);
        if learnt.last_rise.0 != segment || read > learnt.last_rise.2 / 20 * 21 {
            learnt.last_rise = (segment, sent, read);
        }
        let (_, sent_then, read_then) = learnt.last_rise;
        // Servers drop old reasoning, which also lowers the count.
        let has_reasoning = |message: &Message| matches!(message, Message::Assistant(reply) if !reply.opaque.is_empty() || reply.text.contains("</think>"));
        // A count that never changes at all is no count.
        let has_stalled = sent > sent_then / 4 * 5
            && (read as usize) < sent
            && read != read_then
            && !prompt.history.iter().any(has_reasoning);
        let is_far_too_few = (read as usize) < sent / 2 && (read as usize) < prompt.fewest_tokens();
        if !has_stalled && !is_far_too_few {
            return None;
        }
        learnt.window = Some(read.next_power_of_two().max(4096));
        (!std::mem::replace(&mut learnt.is_cutting_told, true)).then(|| {
            format!(
                "The model's server read only {read} tokens of about {sent}, so the model missed part of \
                 this conversation. I will keep it shorter. Give the server a larger context (for \
                 Ollama, OLLAMA_CONTEXT_LENGTH=32768), set model.window to the same, and restart both.")
        })
    }

    /// Spends no tokens: it tells how the last request went, and knocks if none got through lately.
    pub async fn check(&self) -> anyhow::Result<()> {
        if let Some(missing) = self.model().missing() {
            anyhow::bail!(missing);
        }
        let last = lock(&self.learnt).last.clone();
        match last {
            Some((_, Some(error)))
                if error.kind != ErrorKind::Unreachable
                    && error.message != ModelSpec::NOT_SET_UP =>
            {
                anyhow::bail!("the last request failed: {error}")
            }
            Some((at, None)) if at.elapsed() < REMEMBERED_FOR => {}
            _ => {
                self.wire.knock().await?;
                lock(&self.learnt).last = Some((Instant::now(), None));
            }
        }
        Ok(())
    }
}

fn reduce(history: &[Message], is_blind: bool, is_unsigned: bool) -> Vec<Message> {
    let mut history = history.to_vec();
    for message in &mut history {
        match message {
            Message::Assistant(reply) if is_unsigned => reply.author = "nobody".into(),
            _ if is_blind => message.leave_out_images(),
            _ => {}
        }
    }
    history
}
