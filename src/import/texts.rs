//! The persona, memory and notes. What the home has is added to, and never replaced.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{Found, Plan};
use crate::config::{FIRST_SOUL, read_text, scrub, write_private};
use crate::memory::{MAX_FILE_BYTES, MAX_SOUL_BYTES};
use crate::search::{Passage, passages};
use crate::text;

pub struct Edit {
    file: PathBuf,
    before: Vec<u8>,
    after: String,
}

impl Edit {
    pub fn check(&self) -> Result<()> {
        let is_same = std::fs::read(&self.file).unwrap_or_default() == self.before;
        ensure!(
            is_same,
            "{} has changed since the plan; nothing was imported",
            self.file.display()
        );
        Ok(())
    }

    /// The file keeps its line ends.
    pub fn make(&self) -> Result<()> {
        self.file.parent().map(std::fs::create_dir_all).transpose()?;
        let newline = if self.before.contains(&b'\r') { "\r\n" } else { "\n" };
        write_private(&self.file, self.after.replace('\n', newline).as_bytes())
    }
}

impl Plan {
    pub(super) fn edit(&mut self, name: &str, after: String) -> Result<()> {
        let file = self.home.join(name);
        let before = file.exists().then(|| std::fs::read(&file)).transpose();
        let before = before.with_context(|| format!("cannot read {}", file.display()))?;
        self.edits.push(Edit { file, before: before.unwrap_or_default(), after });
        Ok(())
    }

    fn own_text(&self, name: &str) -> Result<String> {
        read_text(&self.home.join(name), MAX_FILE_BYTES)
    }

    /// The model reads these texts, and git keeps them.
    pub(super) fn without_keys(&mut self, name: &str, text: &str) -> String {
        let clean = scrub(text);
        (clean != text).then(|| self.left.note(name, "a key in it is replaced with [hidden]"));
        clean
    }

    pub(super) fn add_texts(&mut self, found: &Found) -> Result<()> {
        self.add_persona(found.persona.trim())?;
        for (file, facts) in &found.facts {
            self.add_facts(file, facts)?;
        }
        let (folder, mut count) = (format!("memory/{}", self.agent.to_lowercase()), 0);
        for (name, text) in &found.notes {
            count += usize::from(self.add_file(&format!("{folder}/{name}"), text)?);
        }
        self.taken
            .extend((count > 0).then(|| format!("{}, into {folder}/", text::count(count, "note"))));
        found.unused.iter().try_for_each(|(name, text, why)| self.keep_aside(name, text, why))
    }

    fn add_persona(&mut self, persona: &str) -> Result<()> {
        let (own, persona) =
            (self.own_text("SOUL.md")?, self.without_keys("SOUL.md", persona) + "\n");
        if own.contains(persona.trim()) {
            Ok(())
        } else if own.trim() != FIRST_SOUL.trim() && !own.trim().is_empty() {
            self.keep_aside("SOUL.md", &persona, "Steward's own has been edited, and stays")
        } else if persona.len() as u64 > MAX_SOUL_BYTES {
            self.keep_aside("SOUL.md", &persona, "it is over the limit of 64 KiB")
        } else {
            self.taken.push("The persona, in place of the SOUL.md that Steward came with".into());
            self.edit("SOUL.md", persona)
        }
    }

    fn add_facts(&mut self, file: &str, theirs: &str) -> Result<()> {
        let (own, theirs) = (self.own_text(file)?, self.without_keys(file, theirs));
        // The same words under another heading are another fact.
        let identity = |passage: &Passage| {
            let heading = passage.heading.trim_start_matches(&format!("From {}", self.agent));
            [heading, passage.parent, passage.raw].join("\n")
        };
        let known: HashSet<_> = passages(&own).iter().map(identity).collect();
        let (all, mut new, mut marks) = (passages(&theirs), Vec::new(), Vec::new());
        for passage in &all {
            let mark = self.mark_if_new(file, &identity(passage))?;
            new.extend((mark.is_some() && !known.contains(&identity(passage))).then_some(passage));
            marks.extend(mark);
        }
        let section = |same: &[&Passage]| {
            let heading = Some(same[0].heading).filter(|it| !it.is_empty() && !same[0].is_markup);
            let heading = heading.map(|it| format!("\n## {it}\n")).unwrap_or_default();
            same.iter().fold(heading, |section, passage| section + "\n" + passage.raw + "\n")
        };
        let added = match new.len() {
            count if count == all.len() => format!("\n{}\n", theirs.trim()),
            _ => new.chunk_by(|a, b| a.heading == b.heading).map(section).collect(),
        };
        let count = new.len();
        // Or they would fall under the file's last heading.
        let heading = format!("{}\n\n## From {}\n", own.trim_end(), self.agent);
        let after =
            if own.trim().is_empty() { added.trim_start().into() } else { heading + &added };
        if after.len() as u64 > MAX_FILE_BYTES {
            self.left.note(file, "it would be over the limit of 16 MiB");
        } else if count > 0 {
            self.taken.push(format!("{}, added to {file}", text::count(count, "passage")));
            self.marks.extend(marks);
            self.edit(file, after)?;
        }
        Ok(())
    }

    /// Returns whether it is new.
    fn add_file(&mut self, name: &str, text: &str) -> Result<bool> {
        let Some(mark) = self.mark_if_new(name, text)? else { return Ok(false) };
        let (own, text) = (self.own_text(name)?, self.without_keys(name, text));
        if text.trim().is_empty() || own == text {
            return Ok(false);
        }
        // A day's note may have grown since.
        if !text.starts_with(&own) {
            self.left.note(name, "Steward has another file of this name");
            return Ok(false);
        }
        self.marks.push(mark);
        self.edit(name, text).map(|()| true)
    }

    fn keep_aside(&mut self, name: &str, text: &str, why: &str) -> Result<()> {
        let copy = format!("imported/{}/{name}", self.agent.to_lowercase());
        if self.add_file(&copy, text)? {
            self.taken.push(format!("{name}, only as a copy in {copy}: {why}"));
        }
        Ok(())
    }
}
