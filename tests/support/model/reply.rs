//! A turn laid out as steps, which each API puts into its own events.

use serde_json::Value;

use super::request::{kind, list, string};
use super::turn::{Turn, Usage};

#[derive(PartialEq)]
pub enum Kind {
    Thinking,
    Text,
    Call { id: String, name: String },
}

pub struct Block {
    pub kind: Kind,
    /// The whole text, or a call's arguments.
    pub text: String,
}

/// A number is a place in [`Reply::blocks`].
pub enum Step {
    Begin,
    /// As scripted. The steps that follow it say the same in blocks.
    Delta(Value),
    Open(usize),
    Piece(usize, String),
    Close(usize),
    Pause,
    Raw(String),
    End,
}

pub struct Reply {
    pub id: u64,
    pub steps: Vec<Step>,
    pub blocks: Vec<Block>,
    pub usage: Option<Usage>,
}

impl Reply {
    pub fn of(turn: Turn) -> Self {
        let (id, usage) = (fastrand::u64(..), Some(Usage { input: 90, cached: 0, output: 10 }));
        let mut reply = Self { id, steps: vec![Step::Begin], blocks: Vec::new(), usage };
        reply.play(turn);
        reply
    }

    pub fn has_calls(&self) -> bool {
        self.blocks.iter().any(|block| matches!(block.kind, Kind::Call { .. }))
    }

    fn play(&mut self, turn: Turn) {
        match turn {
            Turn::Deltas(deltas) => {
                self.add(deltas);
                self.close();
                self.steps.push(Step::End);
            }
            Turn::Cut(deltas) => self.add(deltas),
            Turn::Paused(deltas, rest) => {
                self.add(deltas);
                self.steps.push(Step::Pause);
                self.play(*rest);
            }
            Turn::Metered(usage, turn) => {
                self.play(*turn);
                self.usage = usage;
            }
            Turn::Status(_, body) => self.steps.push(Step::Raw(body)),
            Turn::RetryAfter(..) => {}
        }
    }

    fn add(&mut self, deltas: Vec<Value>) {
        for delta in deltas {
            self.steps.push(Step::Delta(delta.clone()));
            for (kind, field) in [(Kind::Thinking, "reasoning_content"), (Kind::Text, "content")] {
                let text = string(&delta[field]);
                if !text.is_empty() && self.blocks.last().is_none_or(|last| last.kind != kind) {
                    self.open(kind);
                }
                self.piece(text);
            }
            for call in list(&delta["tool_calls"]) {
                if let Some(name) = call["function"]["name"].as_str() {
                    let made_up = || format!("call_{}", fastrand::u64(..));
                    let id = call["id"].as_str().map_or_else(made_up, String::from);
                    self.open(Kind::Call { id, name: name.into() });
                }
                match &call["function"]["arguments"] {
                    object @ Value::Object(_) => self.piece(&object.to_string()),
                    text => self.piece(string(text)),
                }
            }
        }
    }

    fn open(&mut self, kind: Kind) {
        self.close();
        self.steps.push(Step::Open(self.blocks.len()));
        self.blocks.push(Block { kind, text: String::new() });
    }

    fn piece(&mut self, text: &str) {
        if let Some(block) = self.blocks.last_mut().filter(|_| !text.is_empty()) {
            block.text += text;
            self.steps.push(Step::Piece(self.blocks.len() - 1, text.into()));
        }
    }

    fn close(&mut self) {
        self.steps.extend(self.blocks.len().checked_sub(1).map(Step::Close));
    }

    /// The stream, split at its pauses.
    pub fn chunks(&self, mut write: impl FnMut(&Step) -> String) -> Vec<String> {
        let mut write = |step: &Step| match step {
            Step::Raw(text) => text.clone(),
            step => write(step),
        };
        let stretches = self.steps.split(|step| matches!(step, Step::Pause));
        stretches.map(|steps| steps.iter().map(&mut write).collect()).collect()
    }
}

pub fn named_event(event: Value) -> String {
    format!("event: {}\ndata: {event}\n\n", kind(&event))
}
