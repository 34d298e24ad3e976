//! Shows events in a terminal. Answers go to stdout and all else to stderr, so `ask` can be piped.

use std::io::{IsTerminal, Write, stderr, stdout};

use anyhow::Result;

use super::print;
use crate::protocol::{Event, Progress, ReplyKind, Report, Verdict};
use crate::text::safe_for_terminal;

pub struct Screen {
    /// Streamed text can be voided by a retry, which a pipe cannot take back.
    streams: bool,
    is_chat: bool,
    streamed: String,
    pub last_run_failed: bool,
}

impl Screen {
    pub fn new(is_chat: bool) -> Self {
        Self {
            streams: is_chat || stdout().is_terminal(),
            is_chat,
            streamed: String::new(),
            last_run_failed: false,
        }
    }

    pub fn show(&mut self, event: &Event) -> Result<()> {
        if let Event::Progress(Progress::Text(text)) = event {
            if self.streams {
                self.streamed += text;
                print(text)?;
            }
            return Ok(());
        }
        let streamed = std::mem::take(&mut self.streamed);
        if let Event::Reply { kind: ReplyKind::Answer | ReplyKind::Interim, text } = event {
            self.last_run_failed = false;
            let (gap, rest) =
                text.strip_prefix(&streamed).map_or(("\n", &text[..]), |rest| ("", rest));
            return print(&format!("{gap}{rest}{}", if text.ends_with('\n') { "" } else { "\n" }));
        }
        if !streamed.is_empty() && !streamed.ends_with('\n') {
            print("\n")?;
        }
        match event {
            Event::Progress(Progress::Step(step)) => aside(&format!("· {step}")),
            Event::Settled { verdict, question }
                if !matches!(verdict, Verdict::Yes | Verdict::No) =>
            {
                aside(verdict.label(question))
            }
            Event::Question(question) => {
                // The bar sets Steward's words apart from details that imitate them.
                let details: String =
                    question.details.lines().map(|line| format!("  │ {line}\n")).collect();
                let remarks = question.remark.iter().cloned().chain(question.always_line());
                let remarks: String = remarks.map(|remark| remark + "\n").collect();
                tell(&format!("\n{details}{remarks}{}", styled("1", &question.title)));
            }
            Event::Receipt { text, undo: None } => aside(text),
            Event::Receipt { text, undo: Some(run) } => {
                let command = if self.is_chat { "/undo" } else { "steward undo" };
                aside(&format!("{text} To take it back: {command} {run}"))
            }
            Event::Reply { kind: ReplyKind::Failure, text } => {
                self.last_run_failed = true;
                tell(&safe_for_terminal(text));
            }
            Event::Reply { text, .. } if !self.is_chat => print(&format!(
                "{}\n",
                text.replace(". /undo ", ". steward undo ")
                    .replace("\n/undo NUMBER", "\nsteward undo NUMBER")
            ))?,
            Event::Reply { text, .. } => print(&format!("{text}\n"))?,
            Event::Report(Report { text, note, .. }) => {
                // It is no part of the answer that `ask` prints.
                if self.is_chat {
                    print(&format!("{text}\n"))?
                } else {
                    tell(&safe_for_terminal(text))
                }
                (!note.is_empty()).then(|| aside(note));
            }
            Event::File { origin, .. } => print(&format!("File: {origin}\n"))?,
            Event::Progress(_) | Event::Settled { .. } | Event::Erase { .. } | Event::Aloud(_) => {}
        }
        Ok(())
    }
}

pub fn aside(text: &str) {
    tell(&styled("2", text));
}

/// `eprintln!` would panic once the terminal is closed.
fn tell(line: &str) {
    let _ = writeln!(stderr(), "{line}");
}

fn styled(code: &str, text: &str) -> String {
    let text = safe_for_terminal(text);
    let is_plain = !stderr().is_terminal() || std::env::var_os("NO_COLOR").is_some();
    if is_plain { text } else { format!("\x1b[{code}m{text}\x1b[0m") }
}
