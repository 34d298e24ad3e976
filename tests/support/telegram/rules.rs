//! The limits that the Bot API's documentation gives in words, and two rules of Steward's own.

use serde_json::Value;

const ACTIONS: &str = "typing upload_photo record_video upload_video record_voice upload_voice \
    upload_document choose_sticker find_location record_video_note upload_video_note";
const SCOPES: &str = "default all_private_chats all_group_chats all_chat_administrators chat \
    chat_administrators chat_member";
const UPDATES: &str = "message edited_message callback_query my_chat_member message_reaction";

/// For a request that has the right shape.
pub fn check(method: &str, fields: &Value) -> Result<(), String> {
    let text = visible_text(fields)?;
    let units = text.encode_utf16().count();
    let is_message = matches!(method, "sendmessage" | "editmessagetext");
    let is_draft = method == "sendmessagedraft";
    let has_link = fields["parse_mode"] == "HTML" && string(&fields["text"]).contains("<a ");
    let buttons = || items(&fields["reply_markup"]["inline_keyboard"]).flat_map(items);
    let commands = || items(&fields["commands"]);
    let is_command = |name: &str| {
        (1..=32).contains(&name.len())
            && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
    };
    let rules = [
        (fields.get("chat_id").is_none_or(|id| id.is_i64() && id != 0), "chat not found"),
        (fields["message_thread_id"].as_i64().is_none_or(|id| id > 0), "message thread not found"),
        (!is_message || !text.trim().is_empty(), "message text is empty"),
        (fields["caption"].is_null() || units <= 1024, "message caption is too long"),
        (units <= 4096, "message is too long"),
        (method != "answercallbackquery" || units <= 200, "MESSAGE_TOO_LONG"),
        (buttons().all(|button| button["text"] != ""), "a button's text is empty"),
        (
            buttons().all(|button| (1..=64).contains(&string(&button["callback_data"]).len())),
            "BUTTON_DATA_INVALID",
        ),
        (fields["draft_id"] != 0, "draft_id must be non-zero"),
        (!is_draft || fields["chat_id"].as_i64() > Some(0), "drafts are for private chats"),
        (is_among(&fields["action"], ACTIONS), "wrong parameter action in request"),
        (commands().count() <= 100, "BOT_COMMANDS_TOO_MUCH"),
        (commands().all(|entry| is_command(string(&entry["command"]))), "BOT_COMMAND_INVALID"),
        (
            commands()
                .all(|entry| (1..=256).contains(&string(&entry["description"]).chars().count())),
            "BOT_COMMAND_DESCRIPTION_INVALID",
        ),
        (is_among(&fields["scope"]["type"], SCOPES), "unknown scope"),
        (
            items(&fields["allowed_updates"]).all(|kind| is_among(kind, UPDATES)),
            "unknown update type",
        ),
        (fields["limit"].as_i64().is_none_or(|limit| (1..=100).contains(&limit)), "wrong limit"),
        // Steward's rules, not Telegram's. A draft has no way to turn previews off.
        (
            !is_message || fields["link_preview_options"]["is_disabled"] == true,
            "link previews are on",
        ),
        (!is_draft || !has_link, "a draft has a link"),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, broken)| Err(broken.into()))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_among(word: &Value, words: &str) -> bool {
    word.is_null() || words.split(' ').any(|known| word == known)
}

/// What a request's text or caption shows.
pub fn visible_text(fields: &Value) -> Result<String, String> {
    let source = string(fields.get("text").unwrap_or(&fields["caption"]));
    match fields["parse_mode"].as_str() {
        None => Ok(source.into()),
        Some("HTML") => parse_html(source),
        Some(_) => Err("unsupported parse_mode".into()),
    }
}

fn has_valid_attributes(tag: &str, attributes: &str) -> bool {
    let value = |start| {
        attributes.strip_prefix(start)?.strip_suffix('"').filter(|value| !value.contains('"'))
    };
    match tag {
        "a" => value(" href=\"").is_some_and(|target| url::Url::parse(target).is_ok()),
        "code" => attributes.is_empty() || value(" class=\"language-").is_some(),
        "blockquote" => ["", " expandable"].contains(&attributes),
        _ => attributes.is_empty(),
    }
}

fn parse_html(html: &str) -> Result<String, String> {
    let mut pieces = html.split('<');
    let (mut text, mut open) = (pieces.next().unwrap().to_owned(), Vec::new());
    for piece in pieces {
        let (tag, after) = piece.split_once('>').ok_or("can't parse entities: unclosed tag")?;
        let name = tag.split(' ').next().unwrap();
        let fits = match name.strip_prefix('/') {
            Some(closed) => open.pop() == Some(closed),
            None => {
                let allowed = match name {
                    "pre" => open.iter().all(|outer| *outer == "blockquote"),
                    "code" => open.iter().all(|outer| ["blockquote", "pre"].contains(outer)),
                    "b" | "i" | "s" | "a" | "blockquote" => {
                        !open.iter().any(|outer| [name, "pre", "code"].contains(outer))
                    }
                    _ => false,
                };
                open.push(name);
                allowed && has_valid_attributes(name, &tag[name.len()..])
            }
        };
        if !fits {
            return Err(format!("can't parse entities: <{tag}>"));
        }
        text += after;
    }
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&amp;", "&")];
    let known: usize = entities.iter().map(|(entity, _)| text.matches(entity).count()).sum();
    if !open.is_empty() || text.contains('>') || text.matches('&').count() != known {
        return Err("can't parse entities".into());
    }
    Ok(entities.iter().fold(text, |text, (entity, character)| text.replace(entity, character)))
}
