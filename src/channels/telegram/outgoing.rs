//! Delivers events to each chat in order, and keeps trying until Telegram has them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use teloxide::payloads::SendMessage;
use teloxide::prelude::*;
use teloxide::requests::JsonRequest;
use teloxide::types::{
    ChatAction, InlineKeyboardButton, InlineKeyboardMarkup, InputFile, LinkPreviewOptions,
    MessageId, ParseMode,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::incoming::button_data;
use super::parts::{self, Part, Span, Style};
use super::{Fault, REQUEST_TIMEOUT, Telegram, UPLOAD_TIMEOUT, markdown, within};
use crate::protocol::{Event, Progress, Question, ReplyKind, Verdict};
use crate::store::{Delivery, Feed};
use crate::text;

const TYPING_AFTER: Duration = Duration::from_millis(300);
const PROGRESS_AFTER: Duration = Duration::from_secs(3);
/// Progress is a nicety, and must not hold up the answer for long.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(5);
/// Leaves room in one message for the title and the verdict.
const LONGEST_INLINE_DETAILS: usize = 3000;

/// A preview makes Telegram fetch the link, which nobody has approved.
const NO_PREVIEW: LinkPreviewOptions = LinkPreviewOptions {
    is_disabled: true,
    url: None,
    prefer_small_media: false,
    prefer_large_media: false,
    show_above_text: false,
};

/// Gives each chat a task of its own, so that none waits for another.
pub async fn deliver(telegram: Arc<Telegram>, mut feed: Feed) {
    let (mut chats, mut tasks) = (HashMap::new(), tokio::task::JoinSet::new());
    while let Some(delivery) = feed.recv().await {
        let user = delivery.conversation[telegram.scope.len()..].parse::<u64>().unwrap_or(0);
        if matches!(delivery.event, Event::Progress(Progress::Text(_)))
            || !telegram.owners.include(user)
        {
            continue;
        }
        let chat = chats.entry(user).or_insert_with(|| {
            let (sender, events) = mpsc::unbounded_channel();
            tasks.spawn(
                Chat::new(telegram.clone(), UserId(user).into(), &delivery.conversation)
                    .serve(events),
            );
            sender
        });
        let _ = chat.send(delivery);
    }
}

struct Chat {
    telegram: Arc<Telegram>,
    id: ChatId,
    /// Where the progress message's id is stored, so that a crash does not leave it in the chat.
    progress_key: String,
    progress_message: Option<MessageId>,
    activity: Option<Activity>,
    /// Set by a 429, which holds for every request to this chat.
    quiet_until: Instant,
}

struct Activity {
    since: Instant,
    next_update: Instant,
    step: String,
    shown: String,
}

impl Chat {
    fn new(telegram: Arc<Telegram>, id: ChatId, conversation: &str) -> Self {
        let progress_key = format!("{conversation}.progress");
        let stored = telegram.gateway.store().tx(|tx| tx.meta(&progress_key)).ok().flatten();
        let progress_message = stored.and_then(|id| id.parse().ok()).map(MessageId);
        Self {
            telegram,
            id,
            progress_key,
            progress_message,
            activity: None,
            quiet_until: Instant::now(),
        }
    }

    async fn serve(mut self, mut events: Feed) {
        loop {
            let next_update =
                self.activity.as_ref().map(|activity| activity.next_update.max(self.quiet_until));
            let delivery = tokio::select! {
                biased;
                Some(delivery) = events.recv() => delivery,
                () = sleep_until(next_update.unwrap_or_else(Instant::now)), if next_update.is_some() => {
                    self.show_progress().await;
                    continue;
                }
                else => return,
            };
            while let Err(error) = self.handle(&delivery).await {
                tracing::error!("Telegram: the outbox cannot be updated: {error:#}");
                sleep(Duration::from_secs(30)).await;
            }
        }
    }

    async fn handle(&mut self, delivery: &Delivery) -> Result<()> {
        let gateway = self.telegram.gateway.clone();
        let Some(id) = delivery.id else {
            let now = Instant::now();
            let fresh = || Activity {
                since: now,
                next_update: now + TYPING_AFTER,
                step: String::new(),
                shown: String::new(),
            };
            let activity = self.activity.get_or_insert_with(fresh);
            if let Event::Progress(Progress::Step(step)) = &delivery.event {
                activity.step.clone_from(step);
            }
            return Ok(());
        };
        let Some(already_sent) = gateway.store().tx(|tx| tx.parts_sent(id))? else { return Ok(()) };
        match &delivery.event {
            Event::Reply { kind, text } => {
                let is_markdown = matches!(kind, ReplyKind::Answer | ReplyKind::Interim);
                let spans =
                    if is_markdown { markdown::render(text) } else { vec![Span::new(text, [])] };
                for part in parts::split(spans).iter().skip(already_sent as usize) {
                    self.send_part(part).await;
                    gateway.store().tx(|tx| tx.note_part_sent(id))?;
                }
            }
            Event::File { name, origin, copy } => {
                let file = InputFile::file(gateway.outgoing_file(copy)).file_name(name.clone());
                let sent = if gateway.outgoing_file(copy).exists() {
                    self.send_document(&file).await
                } else {
                    Err("its copy is gone".into())
                };
                if let Err(why) = sent {
                    self.say(&format!("I could not send {origin}: {why}")).await;
                }
            }
            Event::Question(question) => self.ask(question).await?,
            Event::Settled { question, verdict } => self.show_verdict(question, *verdict).await?,
            Event::Progress(_) => {}
        }
        gateway.delivered(delivery)?;
        let is_over = matches!(
            delivery.event,
            Event::Question(_) | Event::Reply { kind: ReplyKind::Answer | ReplyKind::Failure, .. }
        );
        if is_over || !gateway.is_busy(&delivery.conversation)? {
            self.end_progress().await?;
        }
        Ok(())
    }

    /// Tries until Telegram takes the request, or rejects it for what it is.
    async fn insist<T, R>(&mut self, request: impl Fn() -> R) -> Result<T, String>
    where
        R: Future<Output = Result<T, Fault>>,
    {
        let mut failures = 0;
        loop {
            sleep_while_quiet(self.quiet_until).await;
            match request().await {
                Ok(answer) => return Ok(answer),
                Err(Fault::Rejected(why)) => return Err(why),
                Err(fault) => {
                    if failures == 0 {
                        tracing::warn!("Telegram: a message is held up: {fault}");
                    }
                    self.quiet_until = Instant::now() + fault.pause(failures);
                }
            }
            failures += 1;
        }
    }

    fn message(&self, text: &str) -> JsonRequest<SendMessage> {
        self.telegram.bot.send_message(self.id, text).link_preview_options(NO_PREVIEW)
    }

    async fn send_part(&mut self, part: &Part) {
        let formatted = self.message(&part.html).parse_mode(ParseMode::Html);
        if let Err(why) = self.insist(|| within(REQUEST_TIMEOUT, formatted.send_ref())).await {
            tracing::warn!("Telegram: sending as plain text, because of: {why}");
            for plain in parts::split(vec![Span::new(&part.plain, [])]) {
                self.say(&plain.plain).await;
            }
        }
    }

    async fn say(&mut self, text: &str) {
        let plain = self.message(text);
        if let Err(why) = self.insist(|| within(REQUEST_TIMEOUT, plain.send_ref())).await {
            tracing::error!(
                "Telegram: a message was rejected, and stays only in the transcript: {why}"
            );
        }
    }

    async fn send_document(&mut self, file: &InputFile) -> Result<(), String> {
        let document = self.telegram.bot.send_document(self.id, file.clone());
        self.insist(|| within(UPLOAD_TIMEOUT, document.clone())).await.map(drop)
    }

    /// The buttons come last, and only once the owner can see all that they approve.
    async fn ask(&mut self, question: &Question) -> Result<()> {
        let telegram = self.telegram.clone();
        let buttons = [("Yes", true), ("No", false)].map(|(label, yes)| {
            InlineKeyboardButton::callback(label, button_data(&question.id, yes))
        });
        let message = self
            .message(&question_html(question, None))
            .parse_mode(ParseMode::Html)
            .reply_markup(InlineKeyboardMarkup::new([buttons]));
        let send = || async {
            let showing = telegram.showing_question.read().await;
            Ok((within(REQUEST_TIMEOUT, message.send_ref()).await?, showing))
        };
        let mut shown = Ok(());
        if is_long(question) {
            shown = self
                .send_document(
                    &InputFile::memory(question.details.clone()).file_name("request.txt"),
                )
                .await;
        }
        let why = match shown {
            Ok(()) => match self.insist(send).await {
                Ok((sent, _showing)) => {
                    return telegram
                        .gateway
                        .store()
                        .tx(|tx| tx.note_shown(&question.id, sent.id.0.into()));
                }
                Err(why) => why,
            },
            Err(why) => why,
        };
        self.say(&format!("I could not show you a question, so it counts as a no: {why}")).await;
        telegram.gateway.store().tx(|tx| {
            tx.question(&question.id)?.map_or(Ok(()), |asked| tx.settle(&asked, Verdict::Withdrawn))
        })
    }

    /// Takes the buttons away, and leaves the verdict under the question.
    async fn show_verdict(&mut self, question: &str, verdict: Verdict) -> Result<()> {
        let asked = self.telegram.gateway.store().tx(|tx| tx.question(question))?;
        if let Some((shown_at, asked)) = asked.and_then(|asked| Some((asked.shown_at?, asked))) {
            let edit = self.telegram.bot.edit_message_text(
                self.id,
                MessageId(shown_at as i32),
                question_html(&asked.question, Some(verdict)),
            );
            let edit = edit.parse_mode(ParseMode::Html).link_preview_options(NO_PREVIEW);
            // The owner may have deleted the message.
            let _ = self.insist(|| within(REQUEST_TIMEOUT, edit.send_ref())).await;
        }
        Ok(())
    }

    async fn show_progress(&mut self) {
        let Some(activity) = &mut self.activity else { return };
        let (bot, store) = (&self.telegram.bot, self.telegram.gateway.store());
        let text = format!("Working…\n{}", activity.step).trim_end().to_owned();
        let is_slow = activity.since.elapsed() >= PROGRESS_AFTER;
        let result = match self.progress_message {
            _ if !is_slow || text == activity.shown => {
                within(PROGRESS_TIMEOUT, bot.send_chat_action(self.id, ChatAction::Typing))
                    .await
                    .map(drop)
            }
            Some(id) => within(
                PROGRESS_TIMEOUT,
                bot.edit_message_text(self.id, id, &text).link_preview_options(NO_PREVIEW),
            )
            .await
            .map(drop),
            None => {
                let message = bot
                    .send_message(self.id, &text)
                    .link_preview_options(NO_PREVIEW)
                    .disable_notification(true);
                within(PROGRESS_TIMEOUT, message).await.map(|sent| {
                    self.progress_message = Some(sent.id);
                    let _ = store.tx(|tx| tx.set_meta(&self.progress_key, &sent.id.0.to_string()));
                })
            }
        };
        activity.next_update =
            if is_slow { Instant::now() } else { activity.since } + PROGRESS_AFTER;
        match result {
            Err(Fault::TooFast(pause)) => self.quiet_until = Instant::now() + pause,
            _ if is_slow => activity.shown = text,
            _ => {}
        }
    }

    /// The answer is a new message and not an edit of this one, because an edit rings no phone.
    async fn end_progress(&mut self) -> Result<()> {
        self.activity = None;
        let Some(id) = self.progress_message.take() else { return Ok(()) };
        let delete = self.telegram.bot.delete_message(self.id, id);
        let _ = self.insist(|| within(REQUEST_TIMEOUT, delete.send_ref())).await;
        self.telegram.gateway.store().tx(|tx| tx.remove_meta(&self.progress_key))
    }
}

/// A timer rounds up to the next millisecond, even for a time that has passed.
async fn sleep_while_quiet(until: Instant) {
    if until > Instant::now() {
        sleep_until(until).await;
    }
}

fn is_long(question: &Question) -> bool {
    text::utf16_len(&question.details) > LONGEST_INLINE_DETAILS
}

fn question_html(question: &Question, verdict: Option<Verdict>) -> String {
    let (title, remark) = question.title.split_once('\n').unwrap_or((&question.title, ""));
    let mut spans = vec![
        Span::new(title, [Style::Bold]),
        Span::new(&format!("\n{remark}\n").replace("\n\n", "\n"), []),
    ];
    if is_long(question) {
        spans.push(Span::new("It is long: the file above has all of it. It starts:\n", []));
    }
    let details =
        text::shorten(&question.details, if is_long(question) { 500 } else { usize::MAX });
    spans.push(Span::new(&details, [Style::Pre(String::new())]));
    spans.extend(
        verdict.map(|verdict| Span::new(&format!("\n{}", verdict.label()), [Style::Italic])),
    );
    parts::to_html(&spans)
}
