//! A Bot API server that holds requests to the real one's rules, and plays the owner's phone.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{FromRequest, Multipart, Path, Request, State};
use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::wait_for;

pub const TOKEN: &str = "4242:AAtest-token-0123456789abcdefghijklm";
pub const OWNER: i64 = 1001;

/// A message from the bot, as it was sent.
#[derive(Clone, Debug)]
pub struct Sent {
    pub id: i64,
    /// What the owner reads, or a document's content.
    pub text: String,
    pub request: Value,
    pub at: Instant,
}

impl Sent {
    pub fn buttons(&self) -> Vec<&str> {
        let row = self.request["reply_markup"]["inline_keyboard"][0].as_array();
        row.into_iter().flatten().map(|button| button["text"].as_str().unwrap()).collect()
    }
}

#[derive(Default)]
pub struct World {
    pub next_update: i64,
    last_message: i64,
    pub updates: Vec<Value>,
    pub sent: Vec<Sent>,
    read: usize,
    /// Every request: its method in lower case, its fields and its time.
    pub calls: Vec<(String, Value, Instant)>,
    /// The next requests of these methods get these errors.
    pub faults: VecDeque<(&'static str, Value)>,
    /// Acknowledgements are lost, so updates come again.
    pub forgets_offsets: bool,
    complaints: Vec<String>,
}

#[derive(Default)]
struct Shared {
    world: Mutex<World>,
    news: watch::Sender<()>,
}

pub struct Telegram {
    pub url: String,
    shared: Arc<Shared>,
}

pub fn error(code: u16, description: &str) -> Value {
    json!({"ok": false, "error_code": code, "description": description})
}

fn user(id: i64) -> Value {
    json!({"id": id, "is_bot": false, "first_name": "Owner"})
}

fn message(id: i64, chat: i64) -> Value {
    json!({"message_id": id, "date": 1_800_000_000 + id, "chat": {"id": chat, "type": "private"}, "from": user(chat)})
}

impl Telegram {
    pub fn start(host: &str) -> Self {
        let shared = Arc::<Shared>::default();
        shared.world.lock().unwrap().next_update = 900_000_000;
        let router = axum::Router::new().route("/{bot}/{method}", axum::routing::post(handle));
        Self {
            url: format!("http://{}", super::serve(host, router.with_state(shared.clone()))),
            shared,
        }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.shared.world.lock().unwrap()
    }

    pub fn write(&self, text: &str) {
        self.write_as(OWNER, json!({"text": text}));
    }

    pub fn write_as(&self, from: i64, fields: Value) {
        let id = self.next_message_id();
        let mut message = message(id, from);
        message.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.push("message", message);
    }

    pub fn reply_to(&self, earlier: &Sent, text: &str) {
        let mut quoted = message(earlier.id, OWNER);
        quoted["text"] = earlier.text.clone().into();
        self.write_as(OWNER, json!({"text": text, "reply_to_message": quoted}));
    }

    pub fn next_message_id(&self) -> i64 {
        let mut world = self.world();
        world.last_message += 1;
        world.last_message
    }

    pub fn press(&self, from: i64, question: &Sent, label: &str) {
        let row =
            question.request["reply_markup"]["inline_keyboard"][0].as_array().expect("buttons");
        let data = &row.iter().find(|button| button["text"] == label).unwrap()["callback_data"];
        let id = fastrand::u64(..).to_string();
        self.push(
            "callback_query",
            json!({"id": id, "from": user(from), "chat_instance": "1", "data": data}),
        );
    }

    fn push(&self, kind: &str, content: Value) {
        let mut world = self.world();
        let update = json!({"update_id": world.next_update, kind: content});
        world.updates.push(update);
        world.next_update += 1;
        self.shared.news.send_replace(());
    }

    /// Waits for the next message that rings the phone, which progress does not.
    #[track_caller]
    pub fn next(&self) -> Sent {
        wait_for("a message from the bot", || {
            let mut world = self.world();
            let sent = world.sent.get(world.read).cloned()?;
            world.read += 1;
            Some(sent).filter(|sent| sent.request["disable_notification"] != true)
        })
    }

    /// Waits for the receipt of the run whose answer was read last.
    #[track_caller]
    pub fn receipt(&self) -> Sent {
        wait_for("a receipt", || {
            let world = self.world();
            world.sent[world.read..].iter().find(|sent| sent.text.starts_with("Receipt")).cloned()
        })
    }

    #[track_caller]
    pub fn exchange(&self, text: &str) -> String {
        self.write(text);
        self.next().text
    }

    pub fn calls_of(&self, method: &str) -> Vec<(Value, Instant)> {
        let world = self.world();
        world
            .calls
            .iter()
            .filter(|(name, ..)| name == method)
            .map(|(_, fields, at)| (fields.clone(), *at))
            .collect()
    }
}

impl Drop for Telegram {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let complaints = self.world().complaints.clone();
            assert!(complaints.is_empty(), "Telegram refused: {complaints:?}");
        }
    }
}

async fn fields_of(request: Request) -> Value {
    if request.headers()["content-type"] == "application/json" {
        return Json::from_request(request, &())
            .await
            .map(|Json(fields)| fields)
            .unwrap_or_default();
    }
    let (mut form, mut fields) = (Multipart::from_request(request, &()).await.unwrap(), json!({}));
    while let Some(field) = form.next_field().await.unwrap() {
        let (name, file_name) =
            (field.name().unwrap().to_owned(), field.file_name().map(String::from));
        let text = String::from_utf8_lossy(&field.bytes().await.unwrap()).into_owned();
        match file_name {
            Some(file_name) => fields["file"] = json!({"name": file_name, "content": text}),
            None => fields[name] = serde_json::from_str(&text).unwrap_or(text.into()),
        }
    }
    fields
}

async fn handle(
    State(shared): State<Arc<Shared>>,
    Path((bot, method)): Path<(String, String)>,
    request: Request,
) -> (StatusCode, Json<Value>) {
    let (method, fields) = (method.to_lowercase(), fields_of(request).await);
    let fault = {
        let mut world = shared.world.lock().unwrap();
        world.calls.push((method.clone(), fields.clone(), Instant::now()));
        let planned = world.faults.iter().position(|(name, _)| *name == method);
        planned.and_then(|at| world.faults.remove(at)).map(|(_, fault)| fault)
    };
    let answer = match fault {
        _ if bot != format!("bot{TOKEN}") => error(401, "Unauthorized"),
        Some(fault) => fault,
        None if method == "getupdates" => {
            json!({"ok": true, "result": poll(&shared, &fields).await})
        }
        None => {
            let mut world = shared.world.lock().unwrap();
            world
                .act(&method, &fields)
                .map(|result| json!({"ok": true, "result": result}))
                .unwrap_or_else(|complaint| {
                    world.complaints.push(format!("{method}: {complaint}: {fields}"));
                    error(400, &format!("Bad Request: {complaint}"))
                })
        }
    };
    (
        StatusCode::from_u16(answer["error_code"].as_u64().unwrap_or(200) as u16).unwrap(),
        Json(answer),
    )
}

async fn poll(shared: &Shared, fields: &Value) -> Vec<Value> {
    let mut news = shared.news.subscribe();
    let deadline =
        tokio::time::Instant::now() + Duration::from_secs(fields["timeout"].as_u64().unwrap_or(0));
    loop {
        let updates = {
            let mut world = shared.world.lock().unwrap();
            if !world.forgets_offsets {
                world
                    .updates
                    .retain(|update| update["update_id"].as_i64() >= fields["offset"].as_i64());
            }
            world.updates.clone()
        };
        if !updates.is_empty() || tokio::time::timeout_at(deadline, news.changed()).await.is_err() {
            return updates;
        }
    }
}

impl World {
    fn act(&mut self, method: &str, fields: &Value) -> Result<Value, String> {
        let chat = fields["chat_id"].as_i64().ok_or("chat not found");
        let is_known = self.sent.iter().any(|sent| fields["message_id"] == sent.id);
        let text = match method {
            "getme" => {
                return Ok(
                    json!({"id": 4242, "is_bot": true, "first_name": "Steward", "username": "steward_test_bot"}),
                );
            }
            "setmycommands" | "answercallbackquery" | "sendchataction" => return Ok(true.into()),
            "deletemessage" | "editmessagetext" if !is_known => {
                return Err("message not found".into());
            }
            "deletemessage" => return Ok(true.into()),
            "senddocument" => fields["file"]["content"]
                .as_str()
                .filter(|file| !file.is_empty())
                .ok_or("file must be non-empty")?
                .into(),
            "sendmessage" | "editmessagetext" => visible_text(fields)?,
            _ => return Err("unknown method".into()),
        };
        let id = fields["message_id"].as_i64().unwrap_or_else(|| {
            self.last_message += 1;
            self.sent.push(Sent {
                id: self.last_message,
                text,
                request: fields.clone(),
                at: Instant::now(),
            });
            self.last_message
        });
        let mut sent = message(id, chat?);
        sent["text"] = "sent".into();
        Ok(sent)
    }
}

fn visible_text(fields: &Value) -> Result<String, String> {
    let source = fields["text"].as_str().ok_or("no text")?;
    let text = if fields["parse_mode"] == "HTML" { parse_html(source)? } else { source.into() };
    let mut buttons = fields["reply_markup"]["inline_keyboard"][0].as_array().into_iter().flatten();
    let rules = [
        (!text.trim().is_empty(), "message text is empty"),
        (text.encode_utf16().count() <= 4096, "message is too long"),
        (
            buttons.all(|button| {
                button["callback_data"].as_str().is_some_and(|data| data.len() <= 64)
            }),
            "BUTTON_DATA_INVALID",
        ),
        // Steward's rule, not Telegram's.
        (fields["link_preview_options"]["is_disabled"] == true, "link previews are on"),
    ];
    rules
        .into_iter()
        .find(|(holds, _)| !holds)
        .map_or(Ok(text), |(_, complaint)| Err(complaint.into()))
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
                allowed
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
