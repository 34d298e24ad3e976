//! What every prompt starts with, and keeping that within its budget.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Edits, MAX_FILE_BYTES, MEMORY, Memory, Place, TOPICS, USER};
use crate::config::{Home, read_text};
use crate::search::{Passage, passages, words};
use crate::text;

pub const MAX_SOUL_BYTES: u64 = 64 * 1024;
/// The pages for lines of USER.md and of MEMORY.md that have no heading.
pub const UNSORTED: [&str; 2] = ["about-the-owner", "older-facts"];
const TOPICS_NAMED: usize = 40;

/// SOUL.md, and the start of USER.md and MEMORY.md, as they are now.
pub fn standing_of(home: &Home, lent: Option<&Home>, budget: usize) -> Result<String> {
    let own = [(home, USER, "About the owner"), (home, MEMORY, "What you remember")];
    let lent = lent.iter().flat_map(|home| {
        [(*home, USER, "About your host"), (home, MEMORY, "What you remember of your host")]
    });
    let mut sections = vec![read_text(&home.join("SOUL.md"), MAX_SOUL_BYTES)?.trim().to_owned()];
    for (home, file, heading) in own.into_iter().chain(lent) {
        let content = read_text(&home.join(file), MAX_FILE_BYTES)?;
        let (content, mut rest) = (content.trim(), "");
        let mut shown = text::head(content, budget);
        if shown.len() < content.len() {
            (shown, rest) = (
                shown.rsplit_once('\n').map_or(shown, |(lines, _)| lines),
                "\n[There is more, which recall finds.]",
            );
        }
        sections.extend((!shown.is_empty()).then(|| format!("# {heading}\n{shown}{rest}")));
    }
    let topics = topics_in(home);
    sections.extend((!topics.is_empty()).then(|| {
        format!("Recall also finds your pages on: {}.", text::list(&topics, TOPICS_NAMED, ", "))
    }));
    Ok(sections.join("\n\n").trim_start().into())
}

fn topics_in(home: &Home) -> Vec<String> {
    let pages = home.join(TOPICS).read_dir().into_iter().flatten().flatten();
    let names =
        pages.filter_map(|page| Some(page.file_name().to_str()?.strip_suffix(".md")?.to_owned()));
    names.filter(|name| !name.starts_with('.')).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Memory {
    fn budget(&self) -> usize {
        self.config.budget.as_u64() as usize
    }

    pub fn standing(&self) -> Result<String> {
        standing_of(&self.home, self.lent.as_ref(), self.budget())
    }

    /// USER.md, MEMORY.md, and then the topic pages.
    pub fn fact_files(&self) -> Vec<String> {
        let pages = topics_in(&self.home).into_iter().map(|name| format!("{TOPICS}/{name}.md"));
        [USER, MEMORY].map(String::from).into_iter().chain(pages).collect()
    }

    pub fn read(&self, file: &str) -> Result<String> {
        read_text(&self.home.join(file), MAX_FILE_BYTES)
    }

    /// Moves what is over the budget to topic pages: first Steward's oldest facts, then the owner's
    /// own lines from the end up. It leaves some room, since each move costs the prompt's cache.
    pub fn keep_to_budget(&self) -> Result<()> {
        let (mut edits, today) = (Edits::default(), self.zone.now().date_naive());
        for file in [USER, MEMORY] {
            let content = self.read(file)?;
            if content.len() <= self.budget() {
                continue;
            }
            let mut passages = passages(&content);
            passages.retain(|passage| !passage.is_markup);
            // An item goes with those beneath it.
            let mut moved: Vec<_> = passages.chunk_by(|_, next| !next.parent.is_empty()).collect();
            moved.sort_by_cached_key(|item| {
                let line = i64::from(item[0].line);
                match Passage::split_origin(item[0].text()).1 {
                    Some(day) => (if day < today { 0 } else { 1 }, Some(day), line),
                    None => (2, None, -line),
                }
            });
            let mut size = content.len();
            moved.retain(|item| {
                let is_over = size > self.budget() * 3 / 4;
                size = size.saturating_sub(item.iter().map(|part| part.raw.len() + 1).sum());
                is_over
            });
            moved.sort_by_key(|item| item[0].line);
            for item in moved {
                let name = Some(words(item[0].heading).join("-")).filter(|name| !name.is_empty());
                let name = name.unwrap_or(UNSORTED[usize::from(file == MEMORY)].into());
                let page = format!("{TOPICS}/{}.md", text::head(&name, 60));
                let whole = &content[item[0].bytes.start..item[item.len() - 1].bytes.end];
                edits.add(&page, item[0].outer_heading, whole);
                item.iter().for_each(|part| edits.replace(&Place::of(file, part), None));
            }
        }
        self.apply(&edits)
    }
}
