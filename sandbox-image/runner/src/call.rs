//! What the channels of one call carry.

use serde::{Deserialize, Serialize};

/// Raised whenever the two ends could misread each other, so that an old image is refused by name.
pub const PROTOCOL: u32 = 1;

/// Why a channel was opened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// From the runner, once it is ready. Carries the command's stdout and stderr, interleaved.
    Output { protocol: u32 },
    /// From Steward. Carries the source code in, and a [`Report`] back.
    Command { language: Language },
    /// From Steward: end the command now. Carries nothing.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Language {
    Bash,
    Python,
}

/// Sent after every process of the call is dead.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// As a shell gives it: 128 plus the signal for a command that was killed.
    pub exit_code: i32,
    pub out_of_memory: bool,
    pub out_of_processes: bool,
    /// The command ended while processes that it had started were still running.
    pub killed_leftovers: bool,
}
