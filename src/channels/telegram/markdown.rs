//! Renders Markdown with the few styles that Telegram has. Nothing of the source passes as markup.

mod table;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::mem::take;

use pulldown_cmark::{Alignment, CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use url::Url;

use super::parts::{Span, Style, is_blank};

/// Deeper lists are indented no further.
const MAX_INDENT: usize = 6;
const INDENT: &str = "    ";
const MAX_LINK_BYTES: usize = 2000;
/// Each span holds a copy of its link's target, so a label changes style only so often.
const MAX_LABEL_SPANS: usize = 16;

pub fn render(markdown: &str) -> Vec<Span> {
    let mut options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    options.set(Options::ENABLE_TABLES, table::can_parse(markdown, options));
    let (mut renderer, mut parser) = (Renderer::default(), Parser::new_ext(markdown, options));
    while let Some(event) = parser.next() {
        match event {
            Event::Start(Tag::Table(alignments)) => renderer.table(&alignments, &mut parser),
            event => renderer.take(event),
        }
    }

    // A line such as `[Total]: 42` parses as the definition of a link that nothing uses.
    let definitions = parser.reference_definitions().iter().map(|(_, definition)| definition);
    let mut unused: Vec<_> =
        definitions.filter(|definition| !renderer.targets.contains(&*definition.dest)).collect();
    unused.sort_by_key(|definition| definition.span.start);
    for definition in unused {
        renderer.owe_breaks(1);
        renderer.write(&markdown[definition.span.clone()], &[]);
    }
    // Some Markdown, such as an empty code block, renders to nothing.
    if renderer.spans.iter().all(|span| is_blank(&span.text)) {
        return vec![Span::new(markdown, [])];
    }
    renderer.spans
}

/// Telegram nests no style in itself, and code in nothing but a quote.
fn nest(outer: &[Style], inner: &[Style]) -> Vec<Style> {
    let mut styles = outer.to_vec();
    for style in inner.iter().filter(|style| !outer.contains(style)) {
        if matches!(style, Style::Code | Style::Pre(_)) {
            // In a link, it is the link that matters.
            if styles.iter().any(is_link) {
                continue;
            }
            styles.retain(|style| *style == Style::Quote);
        }
        styles.push(style.clone());
    }
    styles
}

fn is_link(style: &Style) -> bool {
    matches!(style, Style::Link(_))
}

/// Telegram silently unlinks a host with no dot in it, and the target would be lost.
fn web_link(target: &str) -> Option<Style> {
    let url = Url::parse(target).ok()?;
    let is_taken = matches!(url.scheme(), "http" | "https")
        && url.host_str()?.trim_end_matches('.').contains('.')
        && url.as_str().len() <= MAX_LINK_BYTES;
    is_taken.then(|| Style::Link(url.into()))
}

#[derive(Default)]
struct Renderer {
    /// Of every link so far.
    targets: HashSet<String>,
    spans: Vec<Span>,
    /// The styles in force, each once: Telegram does not nest a style in itself.
    styles: Vec<Style>,
    /// For each open tag, what to do at its end.
    open: Vec<Closing>,
    /// The next number of each open list, if it has numbers.
    lists: Vec<Option<u64>>,
    /// How many of them are outside the open quote, whose bar is at the margin.
    lists_outside_quote: usize,
    /// Where the latest link's label starts among the spans.
    label_start: usize,
    /// Line breaks owed before the next text.
    breaks: usize,
    /// A list marker was just written, and its item's text belongs on the same line.
    after_marker: bool,
    /// The item has a block below its first, so a blank line sets it off from the next.
    is_long_item: bool,
}

#[derive(Default)]
struct Closing {
    ends_style: bool,
    /// A link's target and title.
    link: Option<(String, String)>,
    /// A code block's.
    language: String,
    spans_before: usize,
}

impl Renderer {
    fn take(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text)
            | Event::Html(text)
            | Event::InlineMath(text)
            | Event::DisplayMath(text) => self.write(&text, &[]),
            Event::InlineHtml(tag) if ["<br>", "<br/>", "<br />"].contains(&&*tag) => {
                self.write("\n", &[])
            }
            Event::InlineHtml(text) | Event::FootnoteReference(text) => self.write(&text, &[]),
            Event::Code(code) => self.write(&code, &[Style::Code]),
            Event::SoftBreak | Event::HardBreak => self.write("\n", &[]),
            Event::TaskListMarker(done) => self.write(if done { "☑ " } else { "☐ " }, &[]),
            Event::Rule => {
                self.owe_breaks(2);
                self.write("———", &[]);
                self.owe_breaks(2);
            }
        }
    }

    fn start(&mut self, tag: Tag) {
        let mut closing = Closing::default();
        match tag {
            Tag::Paragraph | Tag::Heading { .. } | Tag::HtmlBlock => self.start_block(),
            Tag::BlockQuote(_) | Tag::CodeBlock(_) => self.start_box(),
            Tag::List(_) => self.owe_block_break(),
            _ => {}
        }
        let style = match tag {
            Tag::Heading { .. } | Tag::Strong => Some(Style::Bold),
            Tag::Emphasis => Some(Style::Italic),
            Tag::Strikethrough => Some(Style::Strike),
            Tag::BlockQuote(_) if !self.styles.contains(&Style::Quote) => {
                self.lists_outside_quote = self.lists.len();
                Some(Style::Quote)
            }
            Tag::CodeBlock(CodeBlockKind::Indented) => Some(Style::Pre(String::new())),
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                let is_language = info.len() <= 30
                    && info.chars().all(|c| c.is_ascii_alphanumeric() || "+#-_".contains(c));
                // Anything else after the fence is text that the model meant to be read.
                if is_language {
                    closing.language = info.into_string();
                } else {
                    self.write(&info, &[]);
                    self.owe_breaks(1);
                }
                Some(Style::Pre(closing.language.clone()))
            }
            Tag::Link { dest_url, title, .. } | Tag::Image { dest_url, title, .. } => {
                self.targets.insert(dest_url.to_string());
                closing.link = Some((dest_url.to_string(), title.into_string()));
                let link = web_link(&dest_url).filter(|_| !self.styles.iter().any(is_link));
                link.inspect(|_| self.label_start = self.spans.len())
            }
            Tag::List(first) => {
                self.lists.push(first);
                self.is_long_item = false;
                None
            }
            Tag::Item => {
                self.start_item();
                None
            }
            _ => None,
        };
        if let Some(style) = style.filter(|style| !self.styles.contains(style)) {
            self.styles.push(style);
            closing.ends_style = true;
        }
        self.open.push(Closing { spans_before: self.spans.len(), ..closing });
    }

    fn end(&mut self, tag: TagEnd) {
        let Closing { ends_style, link, language, spans_before } =
            self.open.pop().unwrap_or_default();
        if let Some((target, _)) = link.as_ref().filter(|(target, _)| !is_blank(target)) {
            let label = &self.spans[spans_before..];
            let address = target.strip_prefix("mailto:").unwrap_or(target);
            match label.iter().rfind(|span| !is_blank(&span.text)) {
                None => self.write(target, &[]),
                Some(last) if ends_style || last.text == *target || last.text == address => {}
                Some(_) => self.write(&format!(" ({target})"), &[]),
            }
        }
        if ends_style && self.styles.pop() == Some(Style::Quote) {
            self.lists_outside_quote = 0;
        }
        // A phone has no tooltips.
        if let Some((_, title)) = link.filter(|(_, title)| !is_blank(title)) {
            self.write(&format!(" “{title}”"), &[]);
        }
        match tag {
            TagEnd::CodeBlock | TagEnd::HtmlBlock => {
                match self.spans[spans_before..].last_mut() {
                    Some(last) => last.text.truncate(last.text.trim_end().len()),
                    // With no code to label, the word after the fence is all there is to read.
                    None => self.write(&language, &[]),
                }
                self.owe_block_break();
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.after_marker = false;
                self.owe_block_break();
            }
            TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::BlockQuote(_) => {
                self.owe_block_break()
            }
            _ => {}
        }
    }

    /// Takes the events up to the table's end, since its layout depends on every cell.
    fn table(&mut self, alignments: &[Alignment], events: &mut Parser) {
        let (mut rows, mut row, mut cell) = (Vec::new(), Vec::new(), Self::default());
        for event in events.take_while(|event| *event != Event::End(TagEnd::Table)) {
            match event {
                Event::Start(Tag::TableHead | Tag::TableRow | Tag::TableCell) => {}
                Event::End(TagEnd::TableCell) => row.push(take(&mut cell.spans)),
                Event::End(TagEnd::TableHead | TagEnd::TableRow) => rows.push(take(&mut row)),
                event => cell.take(event),
            }
        }
        self.targets.extend(cell.targets);
        self.start_box();
        for Span { text, styles } in table::lay_out(&rows, alignments) {
            self.write(&text, &styles);
        }
        self.owe_block_break();
    }

    fn start_item(&mut self) {
        self.after_marker = false;
        let breaks = if take(&mut self.is_long_item) { 2 } else { 1 };
        self.owe_breaks(breaks);
        // The marker stands one step left of its item's text.
        let list = self.lists.pop().flatten();
        let marker = match list {
            Some(number) => format!("{number}. "),
            None => ["• ", "◦ ", "▪ "][self.lists.len() % 3].into(),
        };
        self.write(&marker, &[]);
        self.lists.push(list.map(|number| number + 1));
        self.after_marker = true;
    }

    fn start_block(&mut self) {
        self.is_long_item = !self.lists.is_empty() && !self.after_marker;
        self.owe_block_break();
    }

    /// For what Telegram draws as a box, which cannot share a marker's line.
    fn start_box(&mut self) {
        self.after_marker = false;
        self.start_block();
    }

    fn owe_block_break(&mut self) {
        self.owe_breaks(if self.lists.is_empty() { 2 } else { 1 });
    }

    fn owe_breaks(&mut self, count: usize) {
        if !self.after_marker && !self.spans.is_empty() {
            self.breaks = self.breaks.max(count);
        }
    }

    fn write(&mut self, text: &str, inner: &[Style]) {
        if text.is_empty() {
            return;
        }
        let styles = nest(&self.styles, inner);
        // Spaces in code would be copied with it.
        let is_code = matches!(styles.last(), Some(Style::Pre(_)));
        let depth = if is_code { 0 } else { self.lists.len() - self.lists_outside_quote };
        let indent = INDENT.repeat(depth.min(MAX_INDENT));
        if self.breaks > 0 {
            let is_quoted = |styles: &[Style]| styles.contains(&Style::Quote);
            let stays_quoted =
                is_quoted(&styles) && self.spans.last().is_some_and(|last| is_quoted(&last.styles));
            let breaks = "\n".repeat(take(&mut self.breaks)) + &indent;
            self.spans
                .push(Span::new(&breaks, Vec::from_iter(stays_quoted.then_some(Style::Quote))));
        }
        let text = text.replace('\n', &format!("\n{indent}"));
        let is_long_label = self.styles.iter().any(is_link)
            && self.spans.len() > self.label_start + MAX_LABEL_SPANS;
        match self.spans.last_mut().filter(|_| is_long_label) {
            Some(last) => last.text += &text,
            None => self.spans.push(Span { text, styles }),
        }
        self.after_marker = false;
    }
}
