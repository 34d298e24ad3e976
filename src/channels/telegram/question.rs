//! A question in the chat: its text, its buttons and its verdict.

use teloxide::prelude::*;
use teloxide::types::{
    InlineKeyboardButton, InlineKeyboardMarkup, InputFile, MessageId, ParseMode,
};

use super::api::{self, REQUEST_TIMEOUT};
use super::line::{Line, message_id};
use super::parts::{self, Span, Style};
use super::stored;
use crate::protocol::{Question, Request, Verdict};
use crate::text;

/// Leaves room in one message for the title and the verdict.
const LONGEST_INLINE_DETAILS: usize = 3000;

pub async fn ask(line: &mut Line, question: &Question) {
    let telegram = line.telegram.clone();
    let store = telegram.gateway.store();
    let buttons = ["Yes", "No"]
        .map(|label| InlineKeyboardButton::callback(label, format!("{label}:{}", question.id)));
    let message = line
        .message(&html(question, None))
        .parse_mode(ParseMode::Html)
        .reply_markup(InlineKeyboardMarkup::new([buttons]));
    let send = |_| async {
        let showing = telegram.showing_question.read().await;
        Ok((api::call(&telegram.bot, message.clone(), REQUEST_TIMEOUT).await?, showing))
    };
    // The buttons come last, and only once the owner can see all that they approve.
    let show = async {
        let file = is_long(question).then(|| InputFile::memory(question.details.clone()));
        let file = match file {
            Some(file) => Some(line.send_document(file.file_name("request.txt")).await?),
            None => None,
        };
        Ok::<_, String>((file, line.insist(send).await?))
    };
    match show.await {
        Ok((file, (sent, _showing))) => {
            let last = message_id(&sent);
            let at = file.unwrap_or(last).0.into()..=last.0.into();
            stored(|| store.tx(|tx| tx.note_shown(&question.id, at.clone()))).await;
        }
        Err(why) => {
            line.say(&format!("I could not show you a question, so it counts as a no: {why}"))
                .await;
            if let Some(asked) = stored(|| store.tx(|tx| tx.question(&question.id))).await {
                stored(|| store.tx(|tx| tx.settle(&asked, Verdict::Withdrawn))).await;
            }
        }
    }
}

pub fn read_button(data: &str) -> Option<Request> {
    let (label, question) =
        data.split_once(':').filter(|(label, _)| ["Yes", "No"].contains(label))?;
    Some(Request::Answer { question: question.into(), yes: label == "Yes" })
}

/// Takes the buttons away, and leaves the verdict under the question.
pub async fn show_verdict(line: &mut Line, question: &str, verdict: Verdict) {
    let asked = stored(|| line.telegram.gateway.store().tx(|tx| tx.question(question))).await;
    if let Some((shown, question)) = asked.and_then(|asked| Some((asked.shown?, asked.question))) {
        let edit = line.edit(MessageId(*shown.end() as i32), &html(&question, Some(verdict)));
        // The owner may have deleted the message.
        let _ = line.send(edit.parse_mode(ParseMode::Html)).await;
    }
}

fn is_long(question: &Question) -> bool {
    text::utf16_len(&question.details) > LONGEST_INLINE_DETAILS
}

fn html(question: &Question, verdict: Option<Verdict>) -> String {
    let mut spans = vec![Span::new(&question.title, [Style::Bold]), Span::new("\n", [])];
    spans.extend(question.remark.iter().map(|remark| Span::new(&format!("{remark}\n"), [])));
    let mut details = question.details.as_str().into();
    if is_long(question) {
        spans.push(Span::new("It is long: the file above has all of it. It starts:\n", []));
        details = text::shorten(&question.details, 500);
    }
    spans.push(Span::new(&details, [Style::Pre(String::new())]));
    spans.extend(
        verdict.map(|verdict| Span::new(&format!("\n{}", verdict.label()), [Style::Italic])),
    );
    parts::to_html(&spans)
}
