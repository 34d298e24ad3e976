//! Markdown as a tree of a few harmless tags, which a page builds with no HTML being parsed.

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde::Serialize;

/// What lies deeper keeps only its text.
const MAX_DEPTH: usize = 20;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Node {
    Text(String),
    Element(Element),
}

#[derive(Default, Serialize)]
pub struct Element {
    tag: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    href: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<u64>,
    children: Vec<Node>,
}

fn element(tag: &'static str, text: &str) -> Element {
    Element {
        tag,
        children: Vec::from_iter((!text.is_empty()).then(|| Node::Text(text.into()))),
        ..<_>::default()
    }
}

fn opened_by(tag: &Tag, parent: &Element) -> Element {
    let name = match tag {
        // An image is only linked to, since loading it would tell its server what its address holds.
        Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
            let url = url::Url::parse(dest_url)
                .ok()
                .filter(|url| ["http", "https", "mailto"].contains(&url.scheme()));
            let mark = if matches!(tag, Tag::Image { .. }) { "Image: " } else { "" };
            return Element { href: url.map(String::from), ..element("span", mark) };
        }
        Tag::List(Some(start)) => return Element { start: Some(*start), ..element("ol", "") },
        Tag::List(None) => "ul",
        Tag::Item => "li",
        Tag::Paragraph | Tag::HtmlBlock => "p",
        Tag::Heading { .. } => "h3",
        Tag::BlockQuote(_) => "blockquote",
        Tag::CodeBlock(_) => "pre",
        Tag::Table(_) => "table",
        Tag::TableHead | Tag::TableRow => "tr",
        Tag::TableCell if parent.start.is_some() => "th",
        Tag::TableCell => "td",
        Tag::Emphasis => "em",
        Tag::Strong => "strong",
        Tag::Strikethrough => "del",
        _ => "span",
    };
    Element { start: matches!(tag, Tag::TableHead).then_some(0), ..element(name, "") }
}

pub fn of(markdown: &str) -> Vec<Node> {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let (mut current, mut outer, mut too_deep) = (Element::default(), Vec::new(), 0);
    for event in Parser::new_ext(markdown, options) {
        let node = match event {
            Event::Start(_) if outer.len() == MAX_DEPTH => {
                too_deep += 1;
                continue;
            }
            Event::Start(tag) => {
                let inner = opened_by(&tag, &current);
                outer.push(std::mem::replace(&mut current, inner));
                continue;
            }
            Event::End(_) if too_deep > 0 => {
                too_deep -= 1;
                continue;
            }
            Event::End(_) => {
                Node::Element(std::mem::replace(&mut current, outer.pop().unwrap_or_default()))
            }
            Event::Code(code) => Node::Element(element("code", &code)),
            Event::SoftBreak | Event::HardBreak => Node::Element(element("br", "")),
            Event::Rule => Node::Element(element("hr", "")),
            Event::TaskListMarker(is_done) => Node::Text(if is_done { "☑ " } else { "☐ " }.into()),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                Node::Text(text.into_string())
            }
            _ => continue,
        };
        current.children.push(node);
    }
    current.children
}
