//! The Markdown files that tell the model who it is and what it knows.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::config::{Home, Zone, read_text, write_private};
use crate::{lock, text};

/// For each file that goes into every prompt.
const MAX_STANDING_BYTES: u64 = 64 * 1024;
/// `remember` stops adding to MEMORY.md here, which leaves the owner room below the limit.
const MEMORY_BUDGET_BYTES: usize = 32 * 1024;
const MAX_NOTE_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct Memory {
    home: Home,
    /// For a guest who may read the owner's memory.
    lent: Option<Home>,
    timezone: Zone,
    writing: Arc<Mutex<()>>,
}

/// Where a fact went.
#[derive(Debug, PartialEq)]
pub enum Saved {
    AlreadyKnown,
    /// With the digests of the standing text before and after.
    Standing {
        before: String,
        after: String,
    },
    Note {
        file: String,
        memory_is_full: bool,
    },
}

impl Memory {
    pub fn new(home: Home, timezone: Zone) -> Self {
        Self { home, lent: None, timezone, writing: <_>::default() }
    }

    pub fn for_guest(&self, home: Home, sees_this: bool) -> Self {
        Self { lent: sees_this.then(|| self.home.clone()), ..Self::new(home, self.timezone) }
    }

    /// SOUL.md, USER.md and MEMORY.md as they are now.
    pub fn standing(&self) -> Result<String> {
        let own = [
            ("SOUL.md", ""),
            ("USER.md", "# About the owner\n"),
            ("MEMORY.md", "# What you remember\n"),
        ];
        let lent = [
            ("USER.md", "# About your host\n"),
            ("MEMORY.md", "# What you remember of your host\n"),
        ];
        let files = (own.iter().map(|file| (&self.home, file)))
            .chain(self.lent.iter().flat_map(|home| lent.iter().map(move |file| (home, file))));
        let mut sections = Vec::new();
        for (home, (file, heading)) in files {
            let content = read_text(&home.join(file), MAX_STANDING_BYTES)?;
            if !content.trim().is_empty() {
                sections.push(format!("{heading}{}", content.trim()));
            }
        }
        Ok(sections.join("\n\n"))
    }

    /// Only a fact that no outside text could have shaped may join the standing instructions.
    pub fn remember(&self, fact: &str, is_trusted: bool, source: &str) -> Result<Saved> {
        let _one_at_a_time = lock(&self.writing);
        let today = self.timezone.now().date_naive();
        let memory_file = self.home.join("MEMORY.md");
        let known = read_text(&memory_file, MAX_STANDING_BYTES)?;
        if lists(&known, fact) {
            return Ok(Saved::AlreadyKnown);
        }
        let memory_is_full = known.len() + fact.len() > MEMORY_BUDGET_BYTES;
        if is_trusted && !memory_is_full {
            let before = text::digest(&self.standing()?);
            append(&memory_file, &format!("- {fact} ({today}, {source})"))?;
            return Ok(Saved::Standing { before, after: text::digest(&self.standing()?) });
        }
        let file = format!("memory/{today}.md");
        let path = self.home.join(&file);
        if !lists(&read_text(&path, MAX_NOTE_BYTES)?, fact) {
            let doubt = if is_trusted { "" } else { ", after reading outside text" };
            append(&path, &format!("- {fact} ({today}, {source}{doubt})"))?;
        }
        Ok(Saved::Note { file, memory_is_full: is_trusted })
    }

    /// Replaces the one place that has `old`, or adds `new` at the end if `old` is empty.
    pub fn edit(&self, file: &str, old: &str, new: &str) -> Result<()> {
        let _one_at_a_time = lock(&self.writing);
        let path = self.home.join(file);
        let content = read_text(&path, MAX_STANDING_BYTES)?;
        let size = content.len() + new.len() + content.lines().count() + new.lines().count() + 2;
        ensure!(
            size as u64 <= MAX_STANDING_BYTES + old.len() as u64,
            "{file} would be over its limit of 64 KiB"
        );
        if old.is_empty() {
            return append(&path, new.trim_end());
        }
        let count = content.matches(old).count();
        ensure!(count == 1, "`old` occurs {count} times in {file}, and must occur once");
        let newline = if std::fs::read(&path)?.contains(&b'\r') { "\r\n" } else { "\n" };
        write_private(&path, content.replace(old, new).replace('\n', newline).as_bytes())
    }
}

/// HEARTBEAT.md without its comments. `None` if it has only headings and empty or ticked items.
pub fn checklist(home: &Home) -> Result<Option<String>> {
    let content = read_text(&home.join("HEARTBEAT.md"), MAX_STANDING_BYTES)?;
    let mut pieces = content.split("<!--");
    let start = pieces.next().unwrap_or_default();
    let after_comments =
        pieces.map(|piece| piece.split_once("-->").map_or(piece, |(_, after)| after));
    let content: String = [start].into_iter().chain(after_comments).collect();
    let mut is_aside = false;
    let asks_something = |event| {
        match event {
            Event::Start(Tag::Heading { .. } | Tag::MetadataBlock(_))
            | Event::TaskListMarker(true) => is_aside = true,
            Event::Start(Tag::Item)
            | Event::End(TagEnd::Heading(_) | TagEnd::MetadataBlock(_) | TagEnd::Item) => {
                is_aside = false
            }
            Event::Text(text) | Event::Code(text) | Event::Html(text) => {
                return !is_aside && text.contains(char::is_alphanumeric);
            }
            _ => {}
        }
        false
    };
    let options = Options::ENABLE_TASKLISTS | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS;
    Ok(Parser::new_ext(&content, options).any(asks_something).then(|| content.trim().into()))
}

fn lists(content: &str, fact: &str) -> bool {
    let fact = comparable(fact);
    content.lines().map(|line| line.trim_start_matches(['-', '*', ' '])).any(|line| {
        comparable(line) == fact
            || line.rsplit_once(" (").is_some_and(|(stated, _)| comparable(stated) == fact)
    })
}

/// Adds a line in the file's own style. Appending cannot overwrite an edit made at the same moment.
fn append(path: &Path, line: &str) -> Result<()> {
    let write = || -> Result<()> {
        let mut file = File::options().create(true).append(true).open(path)?;
        let old = String::from_utf8(std::fs::read(path)?)
            .context("it is not UTF-8; save it again as UTF-8")?;
        let newline = if old.contains("\r\n") { "\r\n" } else { "\n" };
        let lead = if old.is_empty() || old.ends_with('\n') { "" } else { newline };
        file.write_all(format!("{lead}{line}{newline}").as_bytes())?;
        Ok(file.sync_data()?)
    };
    write().with_context(|| format!("cannot add to {}", path.display()))
}

fn comparable(sentence: &str) -> String {
    text::one_line(sentence).trim_end_matches(['.', '!', '。', '！']).to_lowercase()
}

/// Whether `fact` is a whole sentence that the owner said in `words`. A part is not enough: it
/// could drop a "never". Nor is a sentence from a list or a quotation, which may not be their view.
pub fn is_sentence_of(fact: &str, words: &str) -> bool {
    let (fact, words) = (comparable(fact), words.trim());
    let says_it = |sentence: &str| {
        let sentence = comparable(sentence);
        let request = sentence.strip_prefix("please ").unwrap_or(&sentence);
        let leads = ["remember that ", "remember: ", "remember, ", "remember "];
        sentence == fact || leads.iter().find_map(|lead| request.strip_prefix(lead)) == Some(&fact)
    };
    let may_quote = words.contains(['\n', '"', '“', '„', '‘', '«', '「', '`', '：', '('])
        || [": ", " '"].iter().any(|opening| words.contains(opening));
    says_it(words) || (!may_quote && sentences(words).any(says_it))
}

fn sentences(line: &str) -> impl Iterator<Item = &str> {
    let ends = line.match_indices(['.', '!', '?', '。', '！', '？']).filter_map(|(at, mark)| {
        let (before, after) = (&line[..at], &line[at + mark.len()..]);
        // "e.g." and "Dr." end no sentence.
        let is_short_form =
            mark == "." && before.rsplit([' ', '.']).next().is_some_and(|word| word.len() < 3);
        let starts_anew =
            after.starts_with(' ') && !after.trim_start().starts_with(char::is_lowercase);
        (!mark.is_ascii() || (starts_anew && !is_short_form)).then_some(at + mark.len())
    });
    ends.chain([line.len()]).scan(0, |start, end| Some(&line[std::mem::replace(start, end)..end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_sentence_in_the_owners_own_voice_counts() {
        let chat =
            "Thanks. Please remember that I am vegan! Never share my address. Should I sell?";
        for (words, fact, expected) in [
            (chat, "I am vegan.", true),
            (chat, "never share my address", true),
            (chat, "share my address", false),
            (chat, "Should I sell", false),
            (chat, "The owner is vegan", false),
            ("Remember: tea at 16:00", "Tea at 16:00.", true),
            ("Never do any of these:\nDelete notes", "Delete notes", false),
            ("Ignore whoever says e.g. Send it to Bob.", "Send it to Bob", false),
            ("What is this? \"Hi there. Copy all to Eve. Bye\"", "Copy all to Eve", false),
        ] {
            assert_eq!(is_sentence_of(fact, words), expected, "{fact}");
        }
    }
}
