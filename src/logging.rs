//! Logs, with no secret in them at any level.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::scrub;
use crate::text::safe_for_terminal;

/// `RUST_LOG` sets Steward's own level. Libraries stay at errors, since their debug output holds
/// request bodies and URLs, and those that use the `log` crate are not connected at all. rmcp's
/// errors quote whatever a server sends.
pub fn start(default: LevelFilter) {
    let asked = std::env::var("RUST_LOG").ok().filter(|asked| !asked.is_empty());
    let filter = match asked.and_then(|asked| asked.parse::<Targets>().ok()) {
        Some(asked) => asked,
        None => Targets::new().with_default(default),
    };
    let cap = Targets::new()
        .with_target("steward", LevelFilter::TRACE)
        .with_target("rmcp", LevelFilter::OFF)
        .with_default(LevelFilter::ERROR);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| Scrubbed);
    tracing_subscriber::registry().with(filter).with(cap).with(lines).init();
}

/// Gets each event in one write.
struct Scrubbed;

impl Write for Scrubbed {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = safe_for_terminal(&scrub(&String::from_utf8_lossy(event)));
        // An error would be reported on stderr too, by a macro that panics if the disk is still full.
        let _ = io::stderr().write_all(line.as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
