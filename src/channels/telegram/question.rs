//! A question in the chat: its text, its buttons and its verdict.

use teloxide::prelude::*;
use teloxide::types::{
    InlineKeyboardButton, InlineKeyboardMarkup, InputFile, MessageId, ParseMode,
};

use super::api::{self, REQUEST_TIMEOUT};
use super::line::{Line, message_id};
use super::parts::{self, Span, Style};
use super::stored;
use crate::protocol::{Answer, Command, Question, Request, Verdict};
use crate::text;

const LONGEST_INLINE_DETAILS: usize = 3000;
/// Leaves room in one message for Steward's fixed words and the verdict.
const LONGEST_INLINE_QUESTION: usize = 3900;
const BUTTONS: [(&str, Answer); 3] =
    [("Yes", Answer::Yes), ("Always", Answer::Always), ("No", Answer::No)];

pub async fn ask(line: &Line, question: &Question) {
    let telegram = line.telegram.clone();
    let store = telegram.gateway.store();
    let offered =
        BUTTONS.iter().filter(|(_, answer)| *answer != Answer::Always || question.always.is_some());
    let buttons = offered.map(|(label, _)| {
        InlineKeyboardButton::callback(*label, format!("{label}:{}", question.id))
    });
    let buttons: Vec<_> = buttons.collect();
    let message = line
        .to
        .message(&html(question, None))
        .parse_mode(ParseMode::Html)
        .reply_markup(InlineKeyboardMarkup::new([buttons]));
    let send = |_| async {
        let showing = telegram.showing_question.read().await;
        Ok((api::call(&telegram.bot.api, message.clone(), REQUEST_TIMEOUT).await?, showing))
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

pub fn undo_button(run: i64) -> InlineKeyboardMarkup {
    InlineKeyboardMarkup::new([[InlineKeyboardButton::callback("Undo", format!("Undo:{run}"))]])
}

pub fn read_button(data: &str) -> Option<Request> {
    let (pressed, id) = data.split_once(':')?;
    match BUTTONS.into_iter().find(|(label, _)| *label == pressed) {
        Some((_, answer)) => Some(Request::Answer { question: id.into(), answer }),
        None => (pressed == "Undo").then(|| Request::Command(Command::Undo(id.into()))),
    }
}

/// Takes the buttons away, and leaves the verdict under the question.
pub async fn show_verdict(line: &Line, question: &str, verdict: Verdict) {
    let asked = stored(|| line.telegram.gateway.store().tx(|tx| tx.question(question))).await;
    if let Some((shown, question)) = asked.and_then(|asked| Some((asked.shown?, asked.question))) {
        let edit = line.to.edit(MessageId(*shown.end() as i32), &html(&question, Some(verdict)));
        // The owner may have deleted the message.
        let _ = line.send(edit.parse_mode(ParseMode::Html)).await;
    }
}

fn is_long(question: &Question) -> bool {
    let Question { title, remark, details, always, .. } = question;
    let all = [title, details].into_iter().chain(remark).chain(always);
    text::utf16_len(details) > LONGEST_INLINE_DETAILS
        || all.map(|text| text::utf16_len(text)).sum::<usize>() > LONGEST_INLINE_QUESTION
}

fn html(question: &Question, verdict: Option<Verdict>) -> String {
    let mut spans = vec![Span::new(&question.title, [Style::Bold]), Span::new("\n", [])];
    spans.extend(question.remark.iter().map(|remark| Span::new(&format!("{remark}\n"), [])));
    spans.extend(question.always_line().map(|line| Span::new(&format!("{line}\n"), [])));
    let mut details = question.details.as_str().into();
    if is_long(question) {
        spans.push(Span::new("It is long: the file above has all of it. It starts:\n", []));
        details = text::shorten(&question.details, 500);
    }
    spans.push(Span::new(&details, [Style::Pre(String::new())]));
    spans.extend(
        verdict.map(|verdict| {
            Span::new(&format!("\n{}", verdict.label(&question.id)), [Style::Italic])
        }),
    );
    parts::to_html(&spans)
}
