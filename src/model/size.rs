//! How many tokens a text is likely to be, with no tokenizer.

use super::{Message, Prompt};

const PER_IMAGE: usize = 1600;
const PER_MESSAGE: usize = 5;

/// Somewhat high for prose and code. Three bytes are also one Chinese or Japanese character.
pub const BYTES_PER_TOKEN: usize = 3;

impl Message {
    pub fn tokens(&self) -> usize {
        let bytes = match self {
            Self::User { context, words, .. } => context.len() + words.len(),
            Self::Tool { text, .. } => text.len(),
            Self::Assistant(reply) => {
                let calls =
                    reply.calls.iter().map(|call| call.name.len() + call.arguments.len() + 30);
                let reasoning =
                    reply.opaque.get("reasoning_content").and_then(|text| text.as_str());
                reply.text.len() + calls.sum::<usize>() + reasoning.map_or(0, str::len)
            }
        };
        bytes / BYTES_PER_TOKEN + self.images().len() * PER_IMAGE + PER_MESSAGE
    }
}

impl Prompt<'_> {
    /// Of the system prompt and the tools, which no compaction shortens.
    pub fn fixed_tokens(&self) -> usize {
        let tools = serde_json::to_vec(self.tools).map_or(0, |json| json.len());
        (self.system.len() + tools) / 4
    }

    pub fn tokens(&self) -> usize {
        self.fixed_tokens() + self.history.iter().map(Message::tokens).sum::<usize>()
    }

    /// No tokenizer makes fewer tokens than there are words.
    pub(super) fn fewest_tokens(&self) -> usize {
        let words = |text: &str| {
            text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).count()
        };
        words(self.system)
            + self.history.iter().map(|message| words(&message.text())).sum::<usize>()
    }
}
