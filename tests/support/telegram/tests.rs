//! The double itself, as teloxide sees it.

use teloxide::RequestError;
use teloxide::net::Download;
use teloxide::prelude::*;
use teloxide::types::{AllowedUpdate, FileId, InputFile, MessageId, ThreadId};

use super::super::{RUNTIME, assert_has};
use super::*;

fn start() -> (Telegram, Bot) {
    let phone = Telegram::start("127.0.0.1");
    let client = teloxide::net::default_reqwest_settings().no_proxy().build().unwrap();
    let bot = Bot::with_client(TOKEN, client).set_api_url(phone.url.parse().unwrap());
    (phone, bot)
}

fn run<T>(request: impl IntoFuture<Output = T>) -> T {
    RUNTIME.block_on(request.into_future())
}

#[test]
fn a_request_is_held_to_the_schema_and_the_limits() {
    let check = |method, fields: &Value| {
        schema::check(method, fields).and_then(|()| rules::check(method, fields))
    };
    let draft = |fields| ("sendmessagedraft", merged(json!({"chat_id": 1, "draft_id": 1}), fields));
    let menu = |name, about| {
        ("setmycommands", json!({"commands": [{"command": name, "description": about}]}))
    };
    let keys = json!({"inline_keyboard": [[], [{"text": 1, "callback_data": "a"}]]});
    for ((method, fields), complaint) in [
        (("sendpigeon", json!({})), "unknown method"),
        (("getfile", json!({})), "missing field file_id"),
        (draft(json!({"link_preview_options": {}})), "unknown field"),
        (draft(json!({"draft_id": 0})), "non-zero"),
        (draft(json!({"chat_id": -1})), "private"),
        (draft(json!({"parse_mode": "HTML", "text": "<b>a"})), "can't parse"),
        (draft(json!({"parse_mode": "HTML", "text": "<a href=\"https://a.test\">a</a>"})), "link"),
        (menu("Stop", "a"), "COMMAND_INVALID"),
        (menu("stop", ""), "DESCRIPTION_INVALID"),
        (
            ("sendmessage", json!({"chat_id": 1, "text": "a", "reply_markup": keys})),
            "text: not String",
        ),
        (
            ("sendphoto", json!({"chat_id": 1, "photo": "a", "caption": "😀".repeat(513)})),
            "caption",
        ),
        (("sendchataction", json!({"chat_id": 1, "action": "thinking"})), "action"),
        (("getupdates", json!({"allowed_updates": ["edits"]})), "update type"),
    ] {
        assert_has(&check(method, &fields).unwrap_err(), complaint);
    }
    for (method, fields) in [draft(json!({"text": ""})), menu("stop", "Stops")] {
        check(method, &fields).unwrap();
    }
}

#[test]
fn files_go_both_ways() {
    let (phone, bot) = start();
    let _in_runtime = RUNTIME.enter();
    let photo = bot.send_photo(ChatId(-7), InputFile::memory("dots")).caption("12");
    let sent = run(photo.message_thread_id(ThreadId(MessageId(3)))).unwrap();
    assert_eq!((sent.chat.id, sent.thread_id), (ChatId(-7), Some(ThreadId(MessageId(3)))));
    assert!(sent.photo().is_some() && sent.caption() == Some("12") && phone.next().text == "dots");

    let file = run(bot.get_file(FileId(phone.add_file([0, 255])))).unwrap();
    let mut bytes = Vec::new();
    phone.world().faults.push_back(("download", error(502, "Bad Gateway")));
    run(bot.download_file(&file.path, &mut bytes)).unwrap_err();
    run(bot.download_file(&file.path, &mut bytes)).unwrap();
    assert_eq!(bytes, [0, 255]);
    let large = FileId(phone.add_file(vec![0; (20 << 20) + 1]));
    assert_has(&run(bot.get_file(large)).unwrap_err().to_string(), "file is too big");
}

#[test]
fn replies_presses_edits_and_deletions_know_their_chat() {
    let (phone, bot) = start();
    let keys = json!({"inline_keyboard": [[{"text": "Yes", "callback_data": "y"}]]});
    let request =
        json!({"chat_id": -7, "message_thread_id": 3, "text": "Sure?", "reply_markup": keys});
    assert!(phone.world().act("sendmessage", &request, None).is_ok());
    let question = phone.next();
    let id = phone.reply_as(OWNER, &question, "yes");
    phone.edit(OWNER, id, json!({"text": "no"}));
    phone.press(OWNER, &question, "Yes");
    let updates = phone.world().updates.clone();
    let (reply, press) = (&updates[0]["message"], &updates[2]["callback_query"]);
    assert_eq!(reply["reply_to_message"]["from"]["id"], BOT);
    for message in [reply, &updates[1]["edited_message"], &press["message"]] {
        assert!(message["chat"]["id"] == -7 && message["message_thread_id"] == 3);
    }

    run(bot.get_updates().allowed_updates([AllowedUpdate::Message])).unwrap();
    phone.edit(OWNER, id, json!({"text": "unheard"}));
    assert_eq!(phone.world().updates.len(), 3);
    let delete = |chat| run(bot.delete_message(ChatId(chat), MessageId(id as i32))).is_ok();
    assert_eq!([OWNER, -7, -7].map(delete), [false, true, false]);
}

#[test]
fn an_outage_cuts_every_request_and_loses_no_update() {
    let (phone, bot) = start();
    let waiting = RUNTIME.spawn(bot.get_updates().timeout(10).into_future());
    wait_for("the poll", || phone.calls_of("getupdates").pop());
    phone.go_offline();
    phone.write_batch(&[(OWNER, json!({"text": "a"})), (7, in_chat(-7, json!({"text": "b"})))]);
    assert!(matches!(run(waiting).unwrap(), Err(RequestError::Network(_))));
    assert!(matches!(run(bot.get_me()), Err(RequestError::Network(_))));
    assert_eq!(phone.world().calls.len(), 1);
    phone.go_online();
    assert_eq!(run(bot.get_updates()).unwrap().len(), 2);
}
