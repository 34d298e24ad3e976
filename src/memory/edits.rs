//! Changes to memory files as data, so that they can be shown, stored, and made later.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Memory;
use super::rewrite::rewrite;
use crate::search::{Passage, heading_of, passages};

/// Its JSON is stored data. Files are named from the home.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Edits {
    /// By file and heading.
    added: BTreeMap<String, BTreeMap<String, Vec<String>>>,
    /// By file and by [`Place::key`].
    replaced: BTreeMap<String, BTreeMap<String, Option<String>>>,
}

/// A passage, as it is written in its file.
#[derive(Clone, Debug)]
pub struct Place {
    pub file: String,
    pub heading: String,
    /// Its headings, and the item that it belongs to.
    pub within: String,
    pub raw: String,
}

impl Place {
    pub fn of(file: &str, passage: &Passage) -> Self {
        let within = [passage.outer_heading, passage.heading, passage.parent].join("\t");
        Self {
            file: file.into(),
            heading: passage.heading.into(),
            within: within.trim().into(),
            raw: passage.raw.into(),
        }
    }

    /// The same words in another place are another fact.
    fn key(&self) -> String {
        format!("{}\n{}", self.within, self.raw)
    }
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.replaced.is_empty()
    }

    /// With no heading, it goes above the first section.
    pub fn add(&mut self, file: &str, heading: &str, passage: &str) {
        self.added
            .entry(file.into())
            .or_default()
            .entry(heading.into())
            .or_default()
            .push(passage.into());
    }

    pub fn replace(&mut self, place: &Place, with: Option<String>) {
        self.replaced.entry(place.file.clone()).or_default().insert(place.key(), with);
    }

    pub fn diff(&self) -> String {
        let mut by_file = BTreeMap::<_, String>::new();
        let marked = |sign, passage: &str| {
            passage
                .lines()
                .map(|line| format!("{sign} {}\n", line.trim_start_matches("- ")))
                .collect::<String>()
        };
        for (file, replaced) in &self.replaced {
            let lines = replaced.iter().map(|(old, new)| {
                marked('-', old.split_once('\n').map_or(old, |(_, raw)| raw))
                    + &marked('+', new.as_deref().unwrap_or_default())
            });
            by_file.entry(file).or_default().extend(lines);
        }
        for (file, sections) in &self.added {
            by_file
                .entry(file)
                .or_default()
                .extend(sections.values().flatten().map(|new| marked('+', new)));
        }
        by_file
            .iter()
            .map(|(file, lines)| format!("{file}\n{lines}"))
            .collect::<Vec<_>>()
            .join("\n")
            .trim_end()
            .into()
    }
}

fn with_replaced(text: &str, replaced: &BTreeMap<String, Option<String>>) -> String {
    let (mut new, mut from) = (String::new(), 0);
    for passage in passages(text) {
        let Some(replacement) = replaced.get(&Place::of("", &passage).key()) else { continue };
        new += &text[from..passage.bytes.start];
        new.extend(replacement.iter().map(|replacement| format!("{replacement}\n")));
        from = text[passage.bytes.end..]
            .find('\n')
            .map_or(text.len(), |at| passage.bytes.end + at + 1);
        // A paragraph takes its blank line with it.
        from += usize::from(
            replacement.is_none()
                && (new.is_empty() || new.ends_with("\n\n"))
                && text[from..].starts_with('\n'),
        );
    }
    new + &text[from..]
}

fn with_added(text: &str, heading: &str, added: &[String]) -> String {
    let in_section = passages(text).into_iter().filter(|passage| {
        heading.is_empty() || passage.heading.to_lowercase() == heading.to_lowercase()
    });
    let mut present: HashSet<_> = in_section.map(|passage| passage.raw).collect();
    let mut block = String::new();
    for passage in added.iter().filter(|passage| present.insert(passage)) {
        let gap = if passage.trim_start().starts_with(['-', '*']) { "" } else { "\n" };
        block += &format!("{gap}{passage}\n{gap}");
    }
    if block.is_empty() {
        return text.into();
    }
    // Where the section's last line ends.
    let (mut is_inside, mut end, mut at) = (heading.is_empty(), heading.is_empty().then_some(0), 0);
    for line in text.split_inclusive('\n') {
        at += line.len();
        match heading_of(line) {
            Some(_) if is_inside && (!heading.is_empty() || line.starts_with("##")) => break,
            Some(title) => is_inside |= title.to_lowercase() == heading.to_lowercase(),
            None => {}
        }
        end = if is_inside && !line.trim().is_empty() { Some(at) } else { end };
    }
    let (before, after) =
        text.split_at(end.filter(|end| !text[*end..].trim().is_empty()).unwrap_or(text.len()));
    let line_end = if before.is_empty() || before.ends_with('\n') { "" } else { "\n" };
    let opening = match end {
        None if before.is_empty() => format!("## {heading}\n"),
        None => format!("\n## {heading}\n"),
        Some(_) => String::new(),
    };
    format!(
        "{before}{line_end}{opening}{block}{}{after}",
        if after.starts_with('#') { "\n" } else { "" }
    )
}

impl Memory {
    /// Additions come first, so that a crash in a move leaves a fact twice, and never not at all.
    pub fn apply(&self, Edits { added, replaced }: &Edits) -> Result<()> {
        for (file, sections) in added {
            let add = |text: &str| {
                Ok(sections.iter().fold(text.into(), |text: String, (heading, added)| {
                    with_added(&text, heading, added)
                }))
            };
            rewrite(&self.home.join(file), add)?;
        }
        for (file, replaced) in replaced.iter().filter(|(file, _)| self.home.join(file).exists()) {
            rewrite(&self.home.join(file), |text| Ok(with_replaced(text, replaced)))?;
        }
        Ok(())
    }

    /// Whether every passage that they replace is still there.
    pub fn still_fit(&self, edits: &Edits) -> Result<bool> {
        for (file, replaced) in &edits.replaced {
            let content = self.read(file)?;
            let present: HashSet<_> =
                passages(&content).iter().map(|passage| Place::of(file, passage).key()).collect();
            if !replaced.keys().all(|old| present.contains(old)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Replaces the one place that has `old`, or adds `new` at the end if `old` is empty.
    pub fn edit(&self, file: &str, old: &str, new: &str) -> Result<()> {
        self.refuse_secrets(new)?;
        rewrite(&self.home.join(file), |content| {
            let count = content.matches(old).count();
            let edited = match old {
                "" if content.is_empty() || content.ends_with('\n') => {
                    format!("{content}{}\n", new.trim_end())
                }
                "" => format!("{content}\n{}\n", new.trim_end()),
                _ if count == 1 => content.replace(old, new),
                _ => anyhow::bail!("`old` occurs {count} times in {file}, and must occur once"),
            };
            ensure!(
                edited.len() <= content.len().max(64 * 1024),
                "{file} would be over its limit of 64 KiB"
            );
            Ok(edited)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fact_goes_to_the_end_of_its_section() {
        let sections = "# Me\n- a\n\n## Food\n- b\n\n## Work\n- c";
        for (text, heading, expected) in [
            ("", "", "- new\n"),
            ("", "Food", "## Food\n- new\n"),
            ("## Food\n", "", "- new\n\n## Food\n"),
            ("- a\n\n", "", "- a\n\n- new\n"),
            ("## Food\n- new", "Food", "## Food\n- new"),
            (sections, "", "# Me\n- a\n- new\n\n## Food\n- b\n\n## Work\n- c"),
            (sections, "food", "# Me\n- a\n\n## Food\n- b\n- new\n\n## Work\n- c"),
            (sections, "Work", "# Me\n- a\n\n## Food\n- b\n\n## Work\n- c\n- new\n"),
            (sections, "Pets", "# Me\n- a\n\n## Food\n- b\n\n## Work\n- c\n\n## Pets\n- new\n"),
        ] {
            assert_eq!(
                with_added(text, heading, &["- new".into()]),
                expected,
                "{text:?} {heading}"
            );
        }
    }

    #[test]
    fn a_replacement_touches_nothing_else() {
        let replaced = BTreeMap::from([
            ("\nGone\ntoo".into(), None),
            ("\n- b".into(), Some("- B".into())),
            ("\n- c".into(), None),
        ]);
        assert_eq!(
            with_replaced("Stays  \n\nGone\ntoo\n\n- a\n- b \n- bb\n- c", &replaced),
            "Stays  \n\n- a\n- B\n- bb\n"
        );
    }
}
