//! The neutral form of a conversation, which is what transcripts store.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Image;

const UNSEEN: &str =
    "\n[An image was here, which this model could not take. You have not seen it.]";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    /// `words` are the owner's own. `context` is what Steward adds: the clock, fenced text, notes.
    User {
        context: String,
        words: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
    Assistant(Reply),
    Tool {
        call_id: String,
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The provider's own fields, which it may need back.
    pub opaque: Map<String, Value>,
    /// Stands for the model, server and key that `opaque` means something to. Empty stands for any
    /// Chat Completions server.
    #[serde(default)]
    pub author: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
    pub opaque: Map<String, Value>,
}

impl Message {
    /// Steward's own words to the model.
    pub fn note(context: String) -> Self {
        Self::User { context, words: String::new(), images: Vec::new() }
    }

    /// One from the owner has their words, or a line after the clock on what they sent instead.
    pub fn is_note(&self) -> bool {
        matches!(self, Self::User { context, words, .. } if words.is_empty() && !context.contains('\n'))
    }

    /// Without its calls.
    pub fn text(&self) -> String {
        match self {
            Self::User { context, words, .. } => format!("{context}\n{words}").trim().into(),
            Self::Assistant(Reply { text, .. }) | Self::Tool { text, .. } => text.clone(),
        }
    }

    pub fn images(&self) -> &[Image] {
        match self {
            Self::User { images, .. } | Self::Tool { images, .. } => images,
            Self::Assistant(_) => &[],
        }
    }

    pub fn leave_out_images(&mut self) {
        if let Self::User { context: text, images, .. } | Self::Tool { text, images, .. } = self {
            *text += &UNSEEN.repeat(std::mem::take(images).len());
        }
    }
}

impl ToolCall {
    /// A server may refuse its own model's malformed call, which would break the conversation for
    /// good. So this name and these arguments are what goes back.
    pub(super) fn well_formed(&self) -> (&str, &str) {
        let is_object =
            serde_json::from_str::<Value>(&self.arguments).is_ok_and(|parsed| parsed.is_object());
        let is_name = (1..=64).contains(&self.name.len()) && self.name.bytes().all(is_name_byte);
        (
            if is_name { &self.name } else { "unknown_tool" },
            if is_object { &self.arguments } else { "{}" },
        )
    }
}

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-".contains(&byte)
}
