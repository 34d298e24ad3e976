//! HEARTBEAT.md.

use anyhow::Result;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::config::{Home, read_text};

const MAX_BYTES: u64 = 64 * 1024;

/// HEARTBEAT.md without its comments. `None` if it has only headings and empty or ticked items.
pub fn checklist(home: &Home) -> Result<Option<String>> {
    let content = read_text(&home.join("HEARTBEAT.md"), MAX_BYTES)?;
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
