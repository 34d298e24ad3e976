//! What each method does, once its request has passed the schema and the rules.

use std::time::Instant;

use serde_json::{Value, json};

use self::Refusal::{Complaint, Ordinary};
use super::{BOT, Sent, World, addressed_as, merged, rules, user};

const MAX_DOWNLOAD: usize = 20 << 20;
const MAX_DOCUMENT: usize = 50 << 20;
const MAX_PHOTO: usize = 10 << 20;

pub struct Upload {
    /// The name of its part of the form.
    pub part: String,
    pub name: String,
    pub bytes: Vec<u8>,
}

pub enum Refusal {
    /// A correct bot can meet this one.
    Ordinary(&'static str),
    /// This one fails the test.
    Complaint(&'static str),
}

impl World {
    pub(super) fn act(
        &mut self,
        method: &str,
        fields: &Value,
        upload: Option<Upload>,
    ) -> Result<Value, Refusal> {
        let text = rules::visible_text(fields).unwrap();
        match method {
            "getme" => Ok(user(BOT)),
            "getfile" => self.describe_file(fields["file_id"].as_str().unwrap()),
            "sendmessage" => Ok(self.send(fields, json!({"text": text}), text)),
            "senddocument" | "sendphoto" | "sendvoice" => {
                self.send_file(&method[4..], fields, upload, text)
            }
            "editmessagetext" => self.edit(fields, json!({"text": text})),
            "editmessagereplymarkup" => self.edit(fields, json!({})),
            "deletemessage" => {
                let id = self.find(fields).filter(|id| self.deleted.insert(*id));
                id.map(|_| true.into()).ok_or(Ordinary("message to delete not found"))
            }
            _ => Ok(true.into()),
        }
    }

    /// The message that a request names, if it is or was in that chat.
    fn find(&self, fields: &Value) -> Option<i64> {
        let id = fields["message_id"].as_i64()?;
        (self.messages.get(&id)?["chat"]["id"] == fields["chat_id"]).then_some(id)
    }

    fn send(&mut self, fields: &Value, content: Value, text: String) -> Value {
        let id = self.post(BOT, addressed_as(fields, content));
        self.sent.push(Sent { id, text, request: fields.clone(), at: Instant::now() });
        self.messages[&id].clone()
    }

    fn send_file(
        &mut self,
        kind: &str,
        fields: &Value,
        upload: Option<Upload>,
        caption: String,
    ) -> Result<Value, Refusal> {
        let Upload { name, bytes, .. } = upload
            .filter(|upload| fields[kind] == format!("attach://{}", upload.part))
            .ok_or(Complaint("there is no file in the request"))?;
        let size = bytes.len();
        if size == 0 {
            return Err(Complaint("file must be non-empty"));
        } else if size > if kind == "photo" { MAX_PHOTO } else { MAX_DOCUMENT } {
            return Err(Complaint("file is too big"));
        }
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let id = self.add_file(bytes);
        let file = json!({"file_id": id, "file_unique_id": id, "file_size": size});
        let mut content = match kind {
            "photo" => json!({"photo": [merged(file, json!({"width": 1, "height": 1}))]}),
            "voice" => {
                json!({"voice": merged(file, json!({"duration": 1, "mime_type": "audio/mpeg"}))})
            }
            _ => json!({"document": merged(file, json!({"file_name": name}))}),
        };
        if !caption.is_empty() {
            content["caption"] = caption.into();
        }
        Ok(self.send(fields, content, text))
    }

    fn edit(&mut self, fields: &Value, content: Value) -> Result<Value, Refusal> {
        match self.find(fields).filter(|id| self.messages[id]["from"]["id"] == BOT) {
            None => Err(Complaint("message to edit not found")),
            Some(id) if self.deleted.contains(&id) => Err(Ordinary("message to edit not found")),
            Some(id) => Ok(self.amend(id, content)),
        }
    }

    fn describe_file(&self, id: &str) -> Result<Value, Refusal> {
        let size = self.files.get(id).ok_or(Ordinary("invalid file_id"))?.len();
        if size > MAX_DOWNLOAD {
            return Err(Ordinary("file is too big"));
        }
        let path = format!("documents/{id}");
        Ok(json!({"file_id": id, "file_unique_id": id, "file_size": size, "file_path": path}))
    }

    pub(super) fn file_at(&self, path: &str) -> Option<&[u8]> {
        let bytes = self.files.get(path.strip_prefix("documents/")?)?;
        (bytes.len() <= MAX_DOWNLOAD).then_some(bytes)
    }
}
