//! What a message holds, and whose words each part of it is.

use serde_json::Value;

use crate::config::scrub;
use crate::protocol::{Attachment, HOOK_TOKEN_PREFIX, Incoming, Quote, Request, Sound, holds_key};
use crate::text;

/// Telegram's apps split a longer text into several messages.
const NEARLY_FULL: usize = 3500;
/// Larger sizes of a photo cost more and show a model no more.
const LARGEST_PHOTO_SIDE: u64 = 2000;
/// The model has the bot's own messages already, and needs only to know which one is meant.
const LONGEST_OWN_QUOTE: usize = 1000;

/// Fields that hold a file, and a name for one that has none.
const FILES: [(&str, &str, Option<Sound>); 6] = [
    // It comes with a `document` too, and has no sound.
    ("animation", "animation.mp4", None),
    ("document", "file", None),
    ("video", "video.mp4", Some(Sound::Recording)),
    ("audio", "audio.mp3", Some(Sound::Recording)),
    ("voice", "voice.ogg", Some(Sound::OwnVoice)),
    ("video_note", "video.mp4", Some(Sound::OwnVoice)),
];
/// Fields whose content someone else may have written.
const CARDS: [&str; 5] = ["venue", "contact", "poll", "checklist", "rich_message"];
const CARD_TEXTS: [&str; 8] =
    ["title", "address", "first_name", "last_name", "phone_number", "question", "text", "url"];
/// Parts of the names of Telegram's own notes about a chat, which nobody wrote.
const SERVICE_NOTES: [&str; 12] = [
    "pinned_",
    "auto_delete",
    "write_access",
    "chat_background",
    "forum_topic",
    "new_chat_",
    "left_chat_",
    "delete_chat_",
    "_chat_created",
    "migrate_",
    "video_chat_",
    "boost_added",
];

pub fn is_second_hand(message: &Value) -> bool {
    message.get("forward_origin").or(message.get("via_bot")).is_some()
}

/// In a topic, every message is a reply to the topic's start, which is none that counts.
pub fn replied_to(message: &Value) -> Option<&Value> {
    message.get("reply_to_message").filter(|earlier| earlier.get("forum_topic_created").is_none())
}

pub fn request(incoming: Incoming) -> Request {
    // A caption is about its file, and the file must not be lost to a command.
    let is_caption =
        incoming.attachment.is_some() && incoming.reply_to.is_none() && !holds_key(&incoming.text);
    if is_caption { Request::Message(incoming) } else { Request::from_typed(incoming) }
}

/// `None` if there is nothing to answer.
pub fn read(message: &Value, bot: u64, is_edit: bool) -> Option<Incoming> {
    let mut fields = message.as_object()?.keys();
    let words = words_of(message);
    // A live location is edited at every step.
    if fields.any(|field| SERVICE_NOTES.iter().any(|part| field.contains(part)))
        || (is_edit && words.is_empty())
    {
        return None;
    }
    let mut cards = Vec::new();
    CARDS.iter().for_each(|card| collect_texts(&message[card], false, &mut cards));
    let (text, forwarded) = match is_second_hand(message) {
        true => (
            String::new(),
            Some([vec![&*origin_of(message), &words], cards].concat().join("\n").trim().to_owned()),
        ),
        false => (words, (!cards.is_empty()).then(|| cards.join("\n"))),
    };
    let earlier = replied_to(message);
    let of_earlier = earlier
        .filter(|earlier| earlier["from"]["id"] != bot)
        .and_then(|earlier| attachment_of(earlier, false));
    let attachment = attachment_of(message, !is_second_hand(message)).filter(|_| !is_edit);
    let place = &message["location"];
    let location = place["latitude"].as_f64().zip(place["longitude"].as_f64()).map(Into::into);
    let has_content = message.get("text").is_some()
        || attachment.is_some()
        || location.is_some()
        || forwarded.is_some()
        || is_edit;
    let sticker = message.get("sticker").map(|_| "sticker");
    Some(Incoming {
        unreadable: sticker.or((!has_content).then_some("attachment")).map(String::from),
        position: message["message_id"].as_i64(),
        reply_to: earlier.and_then(|earlier| earlier["message_id"].as_i64()),
        quote: quote_of(message, bot),
        more_may_follow: message.get("media_group_id").is_some()
            || is_second_hand(message)
            || text::utf16_len(&text) >= NEARLY_FULL,
        file_replied_to: of_earlier
            .clone()
            .map(Box::new)
            .filter(|_| attachment.as_ref().is_some_and(|own| own.sound == Some(Sound::OwnVoice))),
        attachment: attachment.or(of_earlier),
        text,
        forwarded,
        location,
        is_edit,
        is_among_others: false,
        brief: None,
    })
}

/// With the targets of links that are hidden behind words.
pub fn words_of(message: &Value) -> String {
    let text = message["text"].as_str().or(message["caption"].as_str());
    let entities = message["entities"].as_array().or(message["caption_entities"].as_array());
    let hidden = entities.into_iter().flatten().filter_map(|entity| entity["url"].as_str());
    text.into_iter().chain(hidden).collect::<Vec<_>>().join("\n")
}

fn origin_of(message: &Value) -> String {
    let origin = &message["forward_origin"];
    let names = [
        &origin["sender_user"]["first_name"],
        &origin["sender_user_name"],
        &origin["sender_chat"]["title"],
        &origin["chat"]["title"],
    ];
    names
        .into_iter()
        .find_map(Value::as_str)
        .map(|name| format!("From {name}:"))
        .unwrap_or_default()
}

fn collect_texts<'a>(value: &'a Value, is_text: bool, texts: &mut Vec<&'a str>) {
    match value {
        Value::String(text) if is_text => texts.push(text),
        Value::Array(list) => list.iter().for_each(|item| collect_texts(item, is_text, texts)),
        Value::Object(map) => map.iter().for_each(|(field, item)| {
            collect_texts(item, CARD_TEXTS.contains(&field.as_str()), texts)
        }),
        _ => {}
    }
}

fn attachment_of(message: &Value, is_first_hand: bool) -> Option<Attachment> {
    let side = |size: &&Value| size["width"].as_u64().max(size["height"].as_u64()).unwrap_or(0);
    let sizes = || message["photo"].as_array().into_iter().flatten();
    let photo = sizes()
        .filter(|size| side(size) <= LARGEST_PHOTO_SIDE)
        .max_by_key(side)
        .or(sizes().min_by_key(side));
    let other = || {
        FILES.into_iter().find_map(|(field, name, sound)| Some((message.get(field)?, name, sound)))
    };
    let (file, name, sound) = photo.map(|photo| (photo, "photo.jpg", None)).or_else(other)?;
    let media_type = file["mime_type"].as_str().unwrap_or_default();
    let is_recording = sound.is_some()
        || (message.get("animation").is_none()
            && ["audio/", "video/"].iter().any(|kind| media_type.starts_with(kind)));
    Some(Attachment {
        id: file["file_id"].as_str()?.into(),
        name: file["file_name"].as_str().unwrap_or(name).into(),
        sound: sound.filter(|_| is_first_hand).or(is_recording.then_some(Sound::Recording)),
    })
}

fn quote_of(message: &Value, bot: u64) -> Option<Quote> {
    let earlier = replied_to(message).unwrap_or(&Value::Null);
    let whole = words_of(earlier);
    let text = match message["quote"]["text"].as_str() {
        Some(picked) => picked.into(),
        None if earlier["from"]["id"] == bot => text::shorten(&whole, LONGEST_OWN_QUOTE),
        None => whole.as_str().into(),
    };
    let is_own = earlier["from"]["id"] == message["from"]["id"] && !is_second_hand(earlier);
    // The message with a key may be one that could not be deleted.
    (!text.is_empty() && !holds_key(&whole) && !whole.contains(HOOK_TOKEN_PREFIX)).then(|| Quote {
        text: scrub(&text),
        is_own,
        is_stewards: earlier["from"]["id"] == bot,
    })
}
