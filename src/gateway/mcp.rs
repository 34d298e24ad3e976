//! Those forms of `/mcp` that are answered at once.

use anyhow::{Result, bail};

use crate::tools::mcp::Servers;

const USAGE: &str =
    "/mcp SERVER\n/mcp accept SERVER TOOL TIER\n/mcp revoke SERVER [TOOL]\n/mcp update SERVER";

pub fn run(words: &str, servers: &Servers) -> Result<String> {
    let (verb, rest) = words.split_once(' ').unwrap_or((words, ""));
    match (verb.to_lowercase().as_str(), &rest.split_whitespace().collect::<Vec<_>>()[..]) {
        ("" | "list", []) => Ok(servers.overview()),
        ("accept", [server, tool, tier]) => servers.find(server)?.accept(tool, Some(tier)),
        ("revoke", [server, tool]) => servers.find(server)?.accept(tool, None),
        ("revoke", [server]) => servers.find(server)?.accept("*", None),
        _ => bail!("Write /mcp to see the servers, or one of:\n{USAGE}"),
    }
}
