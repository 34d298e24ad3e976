//! Delivers events to each chat in order.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use teloxide::payloads::SendMessageSetters;
use teloxide::types::{InputFile, UserId};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::line::Line;
use super::parts::{self, Span};
use super::progress::ProgressNote;
use super::{Telegram, markdown, question, stored};
use crate::protocol::{Event, Progress, ReplyKind};
use crate::store::{Delivery, Feed};

/// Gives each chat a task of its own, so that none waits for another. Fails if one of them dies.
pub async fn deliver(telegram: Arc<Telegram>, mut feed: Feed) -> Result<()> {
    let (mut chats, mut tasks) = (HashMap::new(), JoinSet::new());
    loop {
        let delivery = tokio::select! {
            Some(delivery) = feed.recv() => delivery,
            Some(Err(panic)) = tasks.join_next() => return Err(panic.into()),
            else => return Ok(()),
        };
        let user = delivery.conversation[telegram.scope.len()..].parse::<u64>().unwrap_or(0);
        let is_streamed_text = matches!(delivery.event, Event::Progress(Progress::Text(_)));
        if is_streamed_text || !telegram.owners.include(user) {
            continue;
        }
        let chat = chats.entry(user).or_insert_with(|| {
            let (sender, events) = mpsc::unbounded_channel();
            let line = Line {
                telegram: telegram.clone(),
                chat: UserId(user).into(),
                quiet_until: Instant::now(),
            };
            let progress =
                ProgressNote::new(telegram.gateway.store().clone(), &delivery.conversation);
            tasks.spawn(serve_chat(line, progress, events));
            sender
        });
        let _ = chat.send(delivery);
    }
}

async fn serve_chat(mut line: Line, mut progress: ProgressNote, mut events: Feed) {
    loop {
        let due = progress.next_update().map(|due| due.max(line.quiet_until));
        let progress_due = sleep_until(due.unwrap_or_else(Instant::now));
        tokio::select! {
            biased;
            Some(delivery) = events.recv() => show(&delivery, &mut line, &mut progress).await,
            () = progress_due, if due.is_some() => progress.update(&mut line).await,
            else => return,
        }
    }
}

async fn show(delivery: &Delivery, line: &mut Line, progress: &mut ProgressNote) {
    if let Event::Progress(news) = &delivery.event {
        progress.hear(news);
    }
    let gateway = line.telegram.gateway.clone();
    let (Some(id), store) = (delivery.id, gateway.store()) else { return };
    let Some(already_sent) = stored(|| store.tx(|tx| tx.parts_sent(id))).await else { return };
    match &delivery.event {
        Event::Reply { kind, text } => {
            let is_markdown = matches!(kind, ReplyKind::Answer | ReplyKind::Interim);
            let spans =
                if is_markdown { markdown::render(text) } else { vec![Span::new(text, [])] };
            for part in parts::split(spans).iter().skip(already_sent as usize) {
                line.send_part(part).await;
                stored(|| store.tx(|tx| tx.note_part_sent(id))).await;
            }
        }
        Event::File { name, origin, copy } => {
            let copy = gateway.outgoing_file(copy);
            let sent = match copy.exists() {
                true => line.send_document(InputFile::file(copy).file_name(name.clone())).await,
                false => Err("its copy is gone".into()),
            };
            if let Err(why) = sent {
                line.say(&format!("I could not send {origin}: {why}")).await;
            }
        }
        Event::Receipt { text, undo } => {
            // The answer before it has rung the phone.
            let mut message = line.message(text).disable_notification(true);
            message.reply_markup = undo.map(|run| question::undo_button(run).into());
            if line.send(message).await.is_err() {
                line.say(text).await;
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
