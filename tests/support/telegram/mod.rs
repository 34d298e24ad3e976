//! A Bot API server that holds requests to the real one's rules, and plays the owner's phone.

mod methods;
mod rules;
mod schema;
mod server;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use serde_json::{Value, json};
use tokio::sync::watch;

use super::wait_for;

pub const TOKEN: &str = "4242:AAtest-token-0123456789abcdefghijklm";
pub const BOT: i64 = 4242;
pub const OWNER: i64 = 1001;

/// A message from the bot, as it was sent.
#[derive(Clone, Debug)]
pub struct Sent {
    pub id: i64,
    /// What the owner reads, or a file's content.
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
    /// Every request: its method in lower case (or "download"), its fields and its time.
    pub calls: Vec<(String, Value, Instant)>,
    /// The next requests of these methods get these errors.
    pub faults: VecDeque<(&'static str, Value)>,
    /// Acknowledgements are lost, so updates come again.
    pub forgets_offsets: bool,
    complaints: Vec<String>,
    /// Everybody's, by id, which here is unique across chats.
    messages: HashMap<i64, Value>,
    deleted: HashSet<i64>,
    files: HashMap<String, Vec<u8>>,
    /// As the latest poll to name them had them. None means all.
    allowed_updates: Vec<Value>,
    is_offline: bool,
    /// Lets a waiting poll notice an outage that is already over.
    outages: usize,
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

/// A negative id is a group's.
pub fn chat(id: i64) -> Value {
    match id {
        ..0 => json!({"id": id, "type": "supergroup", "title": "Group"}),
        _ => json!({"id": id, "type": "private"}),
    }
}

/// The fields of a message, placed in a chat.
pub fn in_chat(id: i64, fields: Value) -> Value {
    merged(json!({"chat": chat(id)}), fields)
}

/// The fields of a message, placed in a topic of a group or of a private chat.
pub fn in_topic(id: i64, topic: i64, fields: Value) -> Value {
    let mut place = json!({"chat": chat(id), "message_thread_id": topic, "is_topic_message": true});
    if id < 0 {
        place["chat"]["is_forum"] = true.into();
    }
    merged(place, fields)
}

fn merged(mut base: Value, fields: Value) -> Value {
    base.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    base
}

fn user(id: i64) -> Value {
    match id {
        BOT => {
            json!({"id": id, "is_bot": true, "first_name": "Steward", "username": "steward_test_bot"})
        }
        _ => json!({"id": id, "is_bot": false, "first_name": "Owner"}),
    }
}

/// The fields of a message, placed where a request of the bot's went.
fn addressed_as(request: &Value, fields: Value) -> Value {
    let chat = request["chat_id"].as_i64().unwrap();
    match request["message_thread_id"].as_i64() {
        Some(topic) => in_topic(chat, topic, fields),
        None => in_chat(chat, fields),
    }
}

impl World {
    /// Returns the new message's id.
    fn post(&mut self, from: i64, fields: Value) -> i64 {
        self.last_message += 1;
        let id = fields["message_id"].as_i64().unwrap_or(self.last_message);
        let usual = json!({"message_id": id, "date": 1_800_000_000 + id, "from": user(from)});
        let mut message = merged(in_chat(from, usual), fields);
        message["chat"] =
            merged(chat(message["chat"]["id"].as_i64().unwrap()), message["chat"].take());
        self.messages.insert(id, message);
        id
    }

    fn amend(&mut self, id: i64, fields: Value) -> Value {
        let message = self.messages.get_mut(&id).expect("a message to edit");
        message["edit_date"] = (1_800_000_001 + self.last_message).into();
        *message = merged(message.take(), fields);
        message.clone()
    }

    /// Like Telegram, this filters an update when it is made, and not when it is fetched.
    fn push(&mut self, kind: &str, content: Value) {
        if self.allowed_updates.is_empty() || self.allowed_updates.contains(&kind.into()) {
            self.updates.push(json!({"update_id": self.next_update, kind: content}));
            self.next_update += 1;
        }
    }

    fn add_file(&mut self, bytes: Vec<u8>) -> String {
        let id = format!("file-{}", self.files.len());
        self.files.insert(id.clone(), bytes);
        id
    }
}

impl Telegram {
    pub fn start(host: &str) -> Self {
        let shared = Arc::<Shared>::default();
        shared.world.lock().unwrap().next_update = 900_000_000;
        Self {
            url: format!("http://{}", super::serve(host, server::router(shared.clone()))),
            shared,
        }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.shared.world.lock().unwrap()
    }

    /// A poll sees all of the change or none of it.
    fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let result = change(&mut self.world());
        self.shared.news.send_replace(());
        result
    }

    pub fn write(&self, text: &str) {
        self.write_as(OWNER, json!({"text": text}));
    }

    /// In the writer's private chat, unless the fields name another. Returns its id.
    pub fn write_as(&self, from: i64, fields: Value) -> i64 {
        self.write_batch(&[(from, fields)])[0]
    }

    /// One poll gets them all. Returns their ids.
    pub fn write_batch(&self, messages: &[(i64, Value)]) -> Vec<i64> {
        self.change(|world| {
            let write = |(from, fields): &(i64, Value)| {
                let id = world.post(*from, fields.clone());
                world.push("message", world.messages[&id].clone());
                id
            };
            messages.iter().map(write).collect()
        })
    }

    /// The message keeps its chat, its topic and whatever else the fields do not replace.
    pub fn edit(&self, from: i64, message_id: i64, fields: Value) {
        self.change(|world| {
            let message = world.amend(message_id, fields);
            assert_eq!(message["from"]["id"], from, "only its writer can edit a message");
            world.push("edited_message", message);
        });
    }

    pub fn reply_to(&self, earlier: &Sent, text: &str) {
        self.reply_as(OWNER, earlier, text);
    }

    pub fn reply_as(&self, from: i64, earlier: &Sent, text: &str) -> i64 {
        let fields = json!({"text": text, "reply_to_message": self.world().messages[&earlier.id]});
        self.write_batch(&[(from, addressed_as(&earlier.request, fields))])[0]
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
        self.change(|world| {
            let message = &world.messages[&question.id];
            let query = json!({"id": id, "from": user(from), "message": message, "chat_instance": "1", "data": data});
            world.push("callback_query", query);
        });
    }

    /// Returns the `file_id` to put in a message.
    pub fn add_file(&self, bytes: impl Into<Vec<u8>>) -> String {
        self.world().add_file(bytes.into())
    }

    /// Every request, a waiting poll too, loses its connection and leaves no trace.
    pub fn go_offline(&self) {
        self.change(|world| (world.is_offline, world.outages) = (true, world.outages + 1));
    }

    pub fn go_online(&self) {
        self.world().is_offline = false;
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
