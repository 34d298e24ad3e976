//! `/memory`.

use std::sync::Arc;

use anyhow::{Result, bail};

use crate::config::Zone;
use crate::memory::{MEMORY, Memory, USER};
use crate::search::Query;
use crate::tasks::in_zone;
use crate::text::{self, count, reveal_invisible};

const LONGEST_FILE: usize = 2500;
const LONGEST_DIFF: usize = 3500;
const CHANGES_LISTED: usize = 8;
const HITS: usize = 8;
const USAGE: &str = "/memory search WORDS looks something up. /memory show ID shows a change, and /memory revert ID takes it back.";

/// A guest's has no history. `is_private` if nobody else reads the chat.
pub async fn run(
    words: &str,
    memory: &Arc<Memory>,
    zone: Zone,
    is_private: bool,
) -> Result<String> {
    let (verb, rest) = words.split_once(' ').unwrap_or((words, ""));
    match (verb.to_lowercase().as_str(), rest) {
        ("", _) => overview(memory, zone).await,
        ("search", query) if !query.is_empty() => {
            let hits = memory
                .search(Query {
                    has_conversations: is_private,
                    ..Query::asked(query, HITS, None, None)?
                })
                .await?;
            let lines: Vec<_> =
                hits.iter().map(|hit| hit.shown(300)).chain(memory.troubles()).collect();
            Ok(if hits.is_empty() {
                format!("Nothing matches.\n{}", lines.join("\n")).trim().into()
            } else {
                lines.join("\n")
            })
        }
        ("show", id) if !id.is_empty() => Ok(reveal_invisible(&text::shorten(
            &memory.history().await?.diff(id).await?,
            LONGEST_DIFF,
        ))),
        ("revert", id) if !id.is_empty() => Ok(match &memory.revert(id).await?[..] {
            [] => "Nothing of that change is left to take back.".into(),
            files => format!("Taken back, in {}.", text::list(files, 5, ", ")),
        }),
        _ => bail!(USAGE),
    }
}

async fn overview(memory: &Memory, zone: Zone) -> Result<String> {
    let mut sections = Vec::new();
    for file in [USER, MEMORY] {
        let content = memory.read(file)?;
        sections
            .extend((!content.trim().is_empty()).then(|| {
                format!("{file}\n{}", text::shorten_middle(content.trim(), LONGEST_FILE))
            }));
    }
    sections.extend(sections.is_empty().then(|| "I have saved nothing about you yet.".into()));
    let pages = memory.fact_files().len() - 2;
    sections.extend(
        (pages > 0).then(|| format!("There is more on {} in memory/topics.", count(pages, "page"))),
    );
    // Why there is none is among the faults.
    if let Ok(changes) = async { memory.history().await?.changes(CHANGES_LISTED, ".").await }.await
    {
        let line = |(id, time, title)| {
            format!("\n{id} {} {title}", in_zone(time, zone).format("%-d %b %H:%M"))
        };
        sections
            .push(format!("Latest changes{}", changes.into_iter().map(line).collect::<String>()));
    }
    sections.extend(memory.faults());
    sections.push(
        if memory.has_history() { USAGE } else { "/memory search WORDS looks something up." }
            .into(),
    );
    Ok(reveal_invisible(&sections.join("\n\n")))
}
