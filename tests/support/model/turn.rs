//! What a test has the model do. Deltas are those of Chat Completions, whichever API is asked.

use serde_json::{Value, json};

#[derive(Clone)]
pub enum Turn {
    /// These deltas, then a proper end.
    Deltas(Vec<Value>),
    /// These deltas, and the connection closes.
    Cut(Vec<Value>),
    /// These deltas, and the rest when [`super::Model::release`] is called.
    Paused(Vec<Value>, Box<Turn>),
    /// This very body. After a pause it goes on the stream, and the status is lost.
    Status(u16, String),
    /// An error in the API's shape, with this Retry-After.
    RetryAfter(u16, String),
    Metered(Option<Usage>, Box<Turn>),
}

#[derive(Clone, Copy)]
pub struct Usage {
    /// Includes `cached`.
    pub input: u64,
    pub cached: u64,
    pub output: u64,
}

pub fn say(text: &str) -> Turn {
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    Turn::Deltas(vec![json!({"role": "assistant", "content": first}), json!({"content": second})])
}

pub fn calls(calls: &[(&str, Value)]) -> Turn {
    let pieces = calls.iter().enumerate().flat_map(|(index, (name, arguments))| {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), String::from);
        let (first, second) = arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2));
        let id = format!("call_{}", fastrand::u64(..));
        [
            json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": first}}),
            json!({"index": index, "function": {"arguments": second}}),
        ]
    });
    Turn::Deltas(pieces.map(|piece| json!({"tool_calls": [piece]})).collect())
}

pub fn call(name: &str, arguments: Value) -> Turn {
    calls(&[(name, arguments)])
}

pub fn shell(command: &str) -> Turn {
    call("run_shell", json!({"command": command}))
}

pub fn bash(command: &str) -> (&'static str, Value) {
    ("run_shell", json!({"command": command}))
}

/// A call of a tool that the prompt does not list.
pub fn using(name: &str, arguments: Value) -> (&'static str, Value) {
    ("use_tool", json!({"name": name, "arguments": arguments}))
}

pub fn python(code: &str) -> (&'static str, Value) {
    ("run_python", json!({"code": code}))
}

/// The same turn, after some reasoning.
pub fn thinking(turn: Turn) -> Turn {
    let thoughts = ["Let me ", "think."].map(|text| json!({"reasoning_content": text}));
    let after_thoughts = |deltas| thoughts.into_iter().chain(deltas).collect();
    match turn {
        Turn::Deltas(deltas) => Turn::Deltas(after_thoughts(deltas)),
        Turn::Cut(deltas) => Turn::Cut(after_thoughts(deltas)),
        Turn::Paused(deltas, rest) => Turn::Paused(after_thoughts(deltas), rest),
        Turn::Metered(usage, turn) => Turn::Metered(usage, thinking(*turn).into()),
        Turn::Status(..) | Turn::RetryAfter(..) => turn,
    }
}

impl Turn {
    pub fn held(self) -> Self {
        Self::Paused(Vec::new(), self.into())
    }

    /// `input` includes `cached`; each API reports them in its own way.
    pub fn using(self, input: u64, cached: u64, output: u64) -> Self {
        Self::Metered(Some(Usage { input, cached, output }), self.into())
    }

    pub fn unmetered(self) -> Self {
        Self::Metered(None, self.into())
    }

    pub fn retry_after(status: u16, header: &str) -> Self {
        Self::RetryAfter(status, header.into())
    }
}
