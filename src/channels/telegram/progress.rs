//! What a run shows until its answer: "typing", the answer so far, and for a slow run one silent
//! message that says what it is doing.

use std::time::Duration;

use serde::Serialize;
use teloxide::payloads::{DeleteMessage, SendChatAction};
use teloxide::prelude::*;
use teloxide::requests::Payload;
use teloxide::types::{ChatAction, MessageId, ParseMode, ThreadId};
use tokio::time::Instant;

use super::api::Fault;
use super::line::{Line, message_id};
use super::markdown;
use super::pace::Urgency;
use super::parts::{self, Span, Style};
use crate::protocol::Progress;
use crate::store::Store;

/// A quicker answer needs no herald.
const FIRST_AFTER: Duration = Duration::from_millis(300);
const INTERVAL: Duration = Duration::from_secs(3);
/// Each update renders all the text so far, so a longer answer stops growing until it is whole.
const MAX_STREAMED_BYTES: usize = 64 * 1024;

pub struct ProgressNote {
    store: Store,
    /// The message's id is stored under this key, so that a crash does not leave it in the chat.
    key: String,
    message: Option<MessageId>,
    activity: Option<Activity>,
    /// Groups and older servers have no drafts, and get the text in the message.
    has_drafts: bool,
}

struct Activity {
    since: Instant,
    next_update: Instant,
    step: String,
    shown: String,
    streamed: String,
    /// When the text that is not shown yet is due.
    text_due: Option<Instant>,
}

/// Newer than teloxide.
#[derive(Serialize)]
struct SendMessageDraft {
    chat_id: ChatId,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_thread_id: Option<ThreadId>,
    draft_id: u32,
    text: String,
    parse_mode: ParseMode,
}

impl Payload for SendMessageDraft {
    type Output = bool;
    const NAME: &'static str = "SendMessageDraft";
}

impl ProgressNote {
    pub fn new(line: &Line, conversation: &str) -> Self {
        let (store, key) =
            (line.telegram.gateway.store().clone(), format!("{conversation}.progress"));
        let stored = store.tx(|tx| tx.meta(&key)).ok().flatten();
        let message = stored.and_then(|id| id.parse().ok()).map(MessageId);
        Self { store, key, message, activity: None, has_drafts: !line.to.is_group() }
    }

    pub fn hear(&mut self, progress: &Progress) {
        let now = Instant::now();
        let activity = self.activity.get_or_insert_with(|| {
            let (step, shown, streamed, text_due) = <_>::default();
            Activity { since: now, next_update: now + FIRST_AFTER, step, shown, streamed, text_due }
        });
        match progress {
            Progress::Waiting => self.activity = None,
            Progress::Text(_) if activity.streamed.len() > MAX_STREAMED_BYTES => {}
            Progress::Text(text) => {
                activity.text_due.get_or_insert(if activity.streamed.is_empty() {
                    now + FIRST_AFTER
                } else {
                    now
                });
                activity.streamed += text;
            }
            Progress::Thinking => (activity.streamed, activity.text_due) = <_>::default(),
            Progress::Step(step) => {
                (activity.streamed, activity.text_due) = <_>::default();
                activity.step.clone_from(step);
            }
        }
    }

    pub fn next_update(&self, line: &Line) -> Option<Instant> {
        let activity = self.activity.as_ref()?;
        let due = activity.text_due.unwrap_or(activity.next_update);
        // The first update is only "typing", which takes no place from a message.
        let is_typing = activity.text_due.is_none() && due < activity.since + INTERVAL;
        Some(
            line.free_at(if is_typing { Urgency::Message } else { Urgency::Spare })
                .map_or(due, |free| free.max(due)),
        )
    }

    pub async fn update(&mut self, line: &Line) {
        // Another topic of this chat may have had the turn.
        if self.next_update(line).is_none_or(|due| due > Instant::now()) {
            return;
        }
        let Some(activity) = &mut self.activity else { return };
        let is_slow = activity.since.elapsed() >= INTERVAL;
        let has_new_text = activity.text_due.take().is_some();
        activity.next_update =
            if is_slow || has_new_text { Instant::now() } else { activity.since } + INTERVAL;
        let working = format!("Working…\n{}", activity.step);
        if has_new_text {
            let (streamed, _) = (activity.streamed.clone(), std::mem::take(&mut activity.shown));
            self.stream(&streamed, line).await;
        } else if is_slow && activity.streamed.is_empty() && working != activity.shown {
            let html = parts::to_html(&[Span::new(working.trim_end(), [])]);
            activity.shown = working;
            self.write(&html, line).await;
        } else {
            let typing = SendChatAction::new(line.to.chat, ChatAction::Typing);
            let _ =
                line.try_once(SendChatAction { message_thread_id: line.to.topic, ..typing }).await;
        }
    }

    async fn stream(&mut self, markdown: &str, line: &Line) {
        let spans = markdown::render(markdown).iter().flat_map(without_links).collect();
        let Some(part) = parts::split(spans).pop() else { return };
        if !self.has_drafts {
            return self.write(&part.html, line).await;
        }
        let draft = SendMessageDraft {
            chat_id: line.to.chat,
            message_thread_id: line.to.topic,
            draft_id: 1,
            text: part.html,
            parse_mode: ParseMode::Html,
        };
        self.has_drafts = matches!(line.try_once(draft).await, Ok(_) | Err(Fault::TooFast(_)));
    }

    async fn write(&mut self, html: &str, line: &Line) {
        if let Some(id) = self.message {
            let _ = line.try_once(line.to.edit(id, html).parse_mode(ParseMode::Html)).await;
            return;
        }
        let message = line.to.message(html).parse_mode(ParseMode::Html).disable_notification(true);
        if let Ok(sent) = line.try_once(message).await {
            let id = self.message.insert(message_id(&sent));
            let _ = self.store.tx(|tx| tx.set_meta(&self.key, &id.0.to_string()));
        }
    }

    /// The answer is a new message and not an edit of this one, because an edit rings no phone.
    pub async fn remove(&mut self, line: &Line) {
        (self.activity, self.has_drafts) = (None, !line.to.is_group());
        let Some(id) = self.message.take() else { return };
        let _ = line.send(DeleteMessage::new(line.to.chat, id)).await;
        super::stored(|| self.store.tx(|tx| tx.remove_meta(&self.key))).await;
    }
}

/// A draft has no switch for link previews, so whatever could be a link is shown as code.
fn without_links(span: &Span) -> Vec<Span> {
    let kept = |keep: fn(&Style) -> bool| {
        span.styles.iter().filter(|style| keep(style)).cloned().collect::<Vec<_>>()
    };
    let plain = kept(|style| !matches!(style, Style::Link(_)));
    if plain.iter().any(|style| matches!(style, Style::Code | Style::Pre(_))) {
        return vec![Span::new(&span.text, plain)];
    }
    let code = [kept(|style| *style == Style::Quote), vec![Style::Code]].concat();
    let may_be_link =
        |word: &str| word.trim_end_matches(|c: char| !c.is_alphanumeric()).contains(['.', '/']);
    let words = span.text.split_inclusive(char::is_whitespace);
    words.map(|word| Span::new(word, if may_be_link(word) { &code[..] } else { &plain })).collect()
}
