//! What the channels of one call carry.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Raised whenever the two ends could misread each other, so that an old image is refused by name.
pub const PROTOCOL: u32 = 3;
/// Where programs find the proxy, on the sandbox's own loopback.
pub const PROXY_ADDRESS: &str = "127.0.0.1:3128";
pub const AUTHORITY_FILE: &str = "/run/steward/authority.pem";
pub const TOOLS_SOCKET: &str = "/run/steward/tools.sock";
pub const SSH_AGENT_SOCKET: &str = "/run/steward/ssh-agent.sock";

/// Why a channel was opened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// From the runner, once it is ready. Carries the command's stdout and stderr, interleaved.
    Output { protocol: u32 },
    /// From Steward. Carries the source code in, and a [`Report`] back.
    Command(Command),
    /// From Steward, in place of a command. Carries the server's stdin and stdout.
    Server(Server),
    /// From Steward: end the command now. Carries nothing.
    Stop,
    /// From the runner. Carries one connection that a program made.
    Connection(Service),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub language: Language,
    pub environment: BTreeMap<String, String>,
    /// The certificate that the proxy signs with, as PEM.
    pub authority: String,
}

/// A program that outlasts a call. Only its stderr goes to [`Purpose::Output`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    /// The program, and its arguments.
    pub words: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub authority: String,
}

/// What Steward serves to the programs of a call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Service {
    Proxy,
    Tools,
    SshAgent,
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
