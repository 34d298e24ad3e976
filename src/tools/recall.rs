//! `recall`.

use anyhow::Result;
use chrono::NaiveDate;
use schemars::JsonSchema;
use serde::Deserialize;

use super::registry::register;
use super::{Context, Output, Tool, files};
use crate::folders::SandboxPath;
use crate::gate::{Action, ActionKind, Describe, Permit, Tier};
use crate::search::{Hit, Kind, Query};
use crate::text;

pub const RECALL: ActionKind = ActionKind { name: "memory.recall", tier: Tier::ReadOnly };
const HITS: usize = 10;
const LONGEST_HIT: usize = 700;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recall {
    query: String,
    /// YYYY-MM-DD
    since: Option<String>,
    until: Option<String>,
}

register!(Recall);

impl Describe for Recall {
    fn describe(&self) -> Action {
        Action::new(RECALL, "Search my memory", &self.query)
    }
}

impl Tool for Recall {
    const NAME: &str = "recall";
    const DESCRIPTION: &str = "Search memory, past conversations and the owner's notes.";
    const ACTIONS: &[ActionKind] = &[RECALL];
    const IS_CORE: bool = true;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { query, since, until } = permit.spend();
        let day = |given: Option<String>| {
            let given = given.filter(|day| !day.trim().is_empty());
            given
                .map(|day| {
                    day.trim()
                        .parse::<NaiveDate>()
                        .map_err(|_| anyhow::anyhow!("a date is written as YYYY-MM-DD"))
                })
                .transpose()
        };
        let query = Query::asked(&query, 2 * HITS, day(since)?, day(until)?)?;
        let found = context
            .services
            .memory
            .search(Query { has_conversations: context.sees_conversations(), ..query })
            .await?;
        let mut hits = context.searchable(found);
        // Each time that the owner has asked the same is no more of an answer.
        let mut seen = std::collections::HashSet::new();
        hits.retain(|hit| seen.insert(hit.statement().to_owned()));
        hits.truncate(HITS);
        let mut output =
            listing(&hits, if hits.is_empty() { "Nothing matches.".into() } else { String::new() });
        // Code is given only what was read.
        if context.origin.program.is_some() {
            output = Output::default().with_outside("memory", output.in_full());
        }
        Ok(output)
    }
}

/// Only those that are outside text are fenced.
pub fn listing(hits: &[Hit], note: String) -> Output {
    let lines = |outside| {
        hits.iter()
            .filter(|hit| hit.is_outside() == outside)
            .map(|hit| hit.shown(LONGEST_HIT) + "\n")
            .collect::<String>()
    };
    Output::note(format!("{note}\n{}", lines(false))).with_outside("recalled", lines(true))
}

impl Hit {
    /// Without the time and speaker of a conversation's line.
    pub fn statement(&self) -> &str {
        crate::memory::Said::read(&self.text)
            .filter(|_| self.kind == Kind::Conversation)
            .map_or(&self.text, |said| said.text)
    }

    /// Of a text over `most` bytes, the part that matches.
    pub fn shown(&self, most: usize) -> String {
        let place = if self.kind == Kind::Conversation {
            "a conversation".into()
        } else {
            format!("{}:{}", self.path, self.line)
        };
        let from =
            self.text.floor_char_boundary(self.focus.min(self.text.len().saturating_sub(most)));
        let (headings, cut) = (
            Some(&self.headings).filter(|headings| !headings.is_empty()),
            if from > 0 { "…" } else { "" },
        );
        let headings = headings.map(|headings| format!("{headings}: ")).unwrap_or_default();
        format!(
            "- [{}, {place}] {headings}{cut}{}",
            self.day,
            text::shorten(&text::one_line(&self.text[from..]), most)
        )
    }
}

impl Context {
    /// What was said in private is not brought up where others read.
    pub fn sees_conversations(&self) -> bool {
        let chat = self.origin.chat();
        self.services.tasks.chats.as_ref().is_none_or(|chats| !chats.is_group(chat))
    }

    /// Leaves out the notes that this call could not read as files without asking.
    pub fn searchable(&self, mut hits: Vec<Hit>) -> Vec<Hit> {
        let may_read = |path: SandboxPath| {
            let is_mounted = self
                .services
                .folders
                .mapped()
                .any(|root| path.as_str().starts_with(&format!("{}/", root.name)));
            is_mounted
                && self
                    .services
                    .gate
                    .allows(&Action::on_file(files::READ, "Read", &path, ""), &self.origin)
        };
        hits.retain(|hit| match hit.kind {
            Kind::Notes => SandboxPath::try_from(hit.path.clone()).is_ok_and(may_read),
            Kind::Conversation => self.sees_conversations(),
            Kind::Memory => true,
        });
        hits
    }
}
