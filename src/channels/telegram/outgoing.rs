//! Delivers events to each conversation in order.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use teloxide::payloads::{DeleteMessage, SendMessageSetters};
use teloxide::types::{InputFile, MessageId};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::line::Line;
use super::pace::Urgency;
use super::parts::{self, Span, Style};
use super::progress::ProgressNote;
use super::{Telegram, markdown, question, stored};
use crate::protocol::{Event, ReplyKind};
use crate::store::{Delivery, Feed};

/// Later parts of an answer go out one a second.
const PARTS_AT_ONCE: usize = 3;
/// A reply whose delivery has been cut short this often may be what crashes Steward.
const MAX_TRIES_FORMATTED: u32 = 3;
const MAX_PHOTO_BYTES: u64 = 10_000_000;

/// Gives each conversation a task of its own, so that none waits for another. Fails if one dies.
pub async fn deliver(telegram: Arc<Telegram>, mut feed: Feed) -> Result<()> {
    let (mut conversations, mut tasks) = (HashMap::new(), JoinSet::new());
    loop {
        let delivery = tokio::select! {
            Some(delivery) = feed.recv() => delivery,
            Some(Err(panic)) = tasks.join_next() => return Err(panic.into()),
            else => return Ok(()),
        };
        let to = telegram.bot.address_of(&delivery.conversation);
        let Some(to) =
            to.filter(|to| to.is_group() || telegram.bot.listens_to(to.chat.0.unsigned_abs()))
        else {
            continue;
        };
        let queue = conversations.entry((to.chat, to.topic)).or_insert_with(|| {
            let (sender, events) = mpsc::unbounded_channel();
            let line = Line { telegram: telegram.clone(), to };
            let progress = ProgressNote::new(&line, &delivery.conversation);
            tasks.spawn(serve(line, progress, events));
            sender
        });
        let _ = queue.send(delivery);
    }
}

async fn serve(line: Line, mut progress: ProgressNote, mut events: Feed) {
    loop {
        let due = progress.next_update(&line);
        let progress_due = sleep_until(due.unwrap_or_else(Instant::now));
        tokio::select! {
            biased;
            Some(delivery) = events.recv() => show(&delivery, &line, &mut progress).await,
            () = progress_due, if due.is_some() => progress.update(&line).await,
            else => return,
        }
    }
}

async fn show(delivery: &Delivery, line: &Line, progress: &mut ProgressNote) {
    if let Event::Progress(news) = &delivery.event {
        progress.hear(news);
    }
    let gateway = &line.telegram.gateway;
    let (Some(id), store) = (delivery.id, gateway.store()) else { return };
    let Some((parts_sent, tries)) = stored(|| store.tx(|tx| tx.begin_delivery(id))).await else {
        return;
    };
    let text_sender = TextSender { line, id, parts_sent, tries };
    match &delivery.event {
        Event::Reply { kind, text } => {
            let is_markdown = matches!(kind, ReplyKind::Answer | ReplyKind::Interim);
            text_sender.send(text, is_markdown, "").await;
        }
        Event::Report(report) => {
            if !text_sender.send(&report.text, report.is_markdown, &report.note).await {
                return stored(|| gateway.refused(delivery)).await;
            }
        }
        Event::File { name, origin, copy, is_photo, spoken_seconds } => {
            if let Err(why) = send_file(line, name, copy, *is_photo, *spoken_seconds).await {
                // Where it is on the host is the owner's business.
                let is_guest = gateway.agent().guest_in(&delivery.conversation).is_some();
                line.say(&format!(
                    "I could not send {}: {why}",
                    if is_guest { name } else { origin }
                ))
                .await;
            }
        }
        // It has been written already, so it holds nothing up, and a restart may drop it.
        Event::Aloud(answer) => {
            let (line, answer, conversation) =
                (line.clone(), answer.clone(), delivery.conversation.clone());
            tokio::spawn(async move {
                if let Err(why) = say_aloud(&line, &answer, &conversation).await {
                    line.say(&format!("I could not say that aloud: {why:#}")).await;
                }
            });
        }
        Event::Receipt { text, undo } => {
            // The answer before it has rung the phone.
            let mut message = line.to.message(text).disable_notification(true);
            message.reply_markup = undo.map(|run| question::undo_button(run).into());
            if line.send(message).await.is_err() {
                line.say(text).await;
            }
        }
        Event::Erase { position } => {
            let deleted =
                line.send(DeleteMessage::new(line.to.chat, MessageId(*position as i32))).await;
            if deleted.is_err_and(|why| !why.contains("not found")) {
                line.say(
                    "I could not delete your message with the key. Please delete it yourself.",
                )
                .await;
            }
        }
        Event::Question(asked) => question::ask(line, asked).await,
        Event::Settled { question, verdict } => {
            question::show_verdict(line, question, *verdict).await
        }
        Event::Progress(_) => {}
    }
    stored(|| gateway.delivered(delivery)).await;
    let is_over = matches!(
        delivery.event,
        Event::Question(_) | Event::Reply { kind: ReplyKind::Answer | ReplyKind::Failure, .. }
    );
    if is_over || !stored(|| gateway.is_busy(&delivery.conversation)).await {
        progress.remove(line).await;
    }
}

struct TextSender<'a> {
    line: &'a Line,
    /// Its row in the outbox.
    id: i64,
    parts_sent: u32,
    tries: u32,
}

impl TextSender<'_> {
    /// Returns whether Telegram took all of it.
    async fn send(&self, text: &str, is_markdown: bool, note: &str) -> bool {
        let Self { line, id, parts_sent, tries } = *self;
        let is_formatted = is_markdown && tries <= MAX_TRIES_FORMATTED;
        let mut spans =
            if is_formatted { markdown::render(text) } else { vec![Span::new(text, [])] };
        if !note.is_empty() {
            spans.extend([Span::new("\n\n", []), Span::new(note, [Style::Italic])]);
        }
        // Plain text is cut at other places, so it starts again.
        let parts_sent = if tries > MAX_TRIES_FORMATTED { 0 } else { parts_sent };
        let (store, mut is_whole) = (line.telegram.gateway.store(), true);
        for (number, part) in parts::split(spans).iter().enumerate().skip(parts_sent as usize) {
            if number >= PARTS_AT_ONCE {
                line.until_free(Urgency::LaterPart).await;
            }
            is_whole &= line.send_part(part).await;
            if is_whole {
                stored(|| store.tx(|tx| tx.note_part_sent(id))).await;
            }
        }
        is_whole
    }
}

async fn say_aloud(line: &Line, answer: &str, conversation: &str) -> Result<()> {
    let agent = line.telegram.gateway.agent();
    let recording =
        agent.services_for(agent.guest_in(conversation).as_ref())?.voice.speak(answer).await?;
    let (seconds, file) = (recording.seconds(), InputFile::memory(recording.into_file()));
    line.send_voice(file.file_name("answer.mp3"), seconds)
        .await
        .map(drop)
        .map_err(anyhow::Error::msg)
}

/// What Telegram does not take as a photo or a voice message goes as a file.
async fn send_file(
    line: &Line,
    name: &str,
    copy: &str,
    is_photo: bool,
    spoken_seconds: Option<u32>,
) -> Result<(), String> {
    let copy = line.telegram.gateway.outgoing_file(copy);
    let size = copy.metadata().map_err(|_| "its copy is gone")?.len();
    let file = InputFile::file(copy).file_name(name.to_owned());
    if is_photo && size <= MAX_PHOTO_BYTES && line.send_photo(file.clone()).await.is_ok() {
        return Ok(());
    }
    if let Some(seconds) = spoken_seconds
        && line.send_voice(file.clone(), seconds).await.is_ok()
    {
        return Ok(());
    }
    line.send_document(file).await.map(drop)
}
