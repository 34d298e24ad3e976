//! Renders Markdown with the few styles that Telegram has. Nothing of the source passes as markup.

use std::collections::HashSet;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use url::Url;

use super::parts::{Span, Style};

/// Deeper lists are indented no further.
const MAX_INDENT: usize = 6;
const MAX_LINK_BYTES: usize = 2000;

pub fn render(markdown: &str) -> Vec<Span> {
    let mut options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    options.set(Options::ENABLE_TABLES, !has_surplus_cells(markdown, options));
    let (mut renderer, mut parser) = (Renderer::default(), Parser::new_ext(markdown, options));
    parser.by_ref().for_each(|event| renderer.take(event));

    // A line such as `[Total]: 42` parses as the definition of a link that nothing uses.
    let definitions = parser.reference_definitions().iter().map(|(_, definition)| definition);
    let mut unused: Vec<_> =
        definitions.filter(|definition| !renderer.targets.contains(&*definition.dest)).collect();
    unused.sort_by_key(|definition| definition.span.start);
    for definition in unused {
        renderer.owe_breaks(1);
        renderer.write(&markdown[definition.span.clone()], None);
    }
    // Some Markdown, such as an empty code block, renders to nothing.
    if renderer.spans.iter().all(|span| span.text.trim().is_empty()) {
        return vec![Span::new(markdown, [])];
    }
    renderer.spans
}

/// A table would drop the cells beyond its header's, as when a cell holds a shell pipe.
fn has_surplus_cells(markdown: &str, options: Options) -> bool {
    let mut cells_end = 0;
    Parser::new_ext(markdown, options).into_offset_iter().any(|(event, source)| match event {
        Event::End(TagEnd::TableCell) => {
            cells_end = source.end;
            false
        }
        Event::End(TagEnd::TableRow) => {
            let rest = markdown.get(cells_end..source.end).unwrap_or_default();
            rest.contains(|c: char| c != '|' && !c.is_whitespace())
        }
        _ => false,
    })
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
    /// Line breaks owed before the next text.
    breaks: usize,
    /// A list marker was just written, and its item's text belongs on the same line.
    after_marker: bool,
    table: Table,
}

#[derive(Default)]
struct Closing {
    ends_style: bool,
    /// A link target that Telegram would not take, to be written out instead.
    target: Option<String>,
    spans_before: usize,
}

/// A phone has no room for columns, so each row becomes a line, or a block of labelled lines.
#[derive(Default)]
struct Table {
    columns: usize,
    column: usize,
    /// Where the header row's cells start among the spans.
    header_starts: Vec<usize>,
    headers: Vec<String>,
    in_head: bool,
}

impl Renderer {
    fn take(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text)
            | Event::Html(text)
            | Event::InlineMath(text)
            | Event::DisplayMath(text) => self.write(&text, None),
            Event::InlineHtml(tag) if ["<br>", "<br/>", "<br />"].contains(&&*tag) => {
                self.write("\n", None)
            }
            Event::InlineHtml(text) | Event::FootnoteReference(text) => self.write(&text, None),
            Event::Code(code) => self.write(&code, Some(Style::Code)),
            Event::SoftBreak | Event::HardBreak => self.write("\n", None),
            Event::TaskListMarker(done) => self.write(if done { "☑ " } else { "☐ " }, None),
            Event::Rule => {
                self.owe_breaks(2);
                self.write("———", None);
                self.owe_breaks(2);
            }
        }
    }

    fn start(&mut self, tag: Tag) {
        let mut closing = Closing::default();
        if matches!(
            tag,
            Tag::Paragraph
                | Tag::Heading { .. }
                | Tag::BlockQuote(_)
                | Tag::CodeBlock(_)
                | Tag::HtmlBlock
                | Tag::Table(_)
                | Tag::List(_)
        ) {
            self.owe_block_break();
        }
        let style = match tag {
            Tag::Heading { .. } | Tag::Strong => Some(Style::Bold),
            Tag::Emphasis => Some(Style::Italic),
            Tag::Strikethrough => Some(Style::Strike),
            Tag::BlockQuote(_) => Some(Style::Quote),
            Tag::CodeBlock(CodeBlockKind::Indented) => Some(Style::Pre(String::new())),
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                let is_language = info.len() <= 30
                    && info.chars().all(|c| c.is_ascii_alphanumeric() || "+#-_".contains(c));
                // Anything else after the fence is text that the model meant to be read.
                if !is_language {
                    self.write(&info, None);
                    self.owe_breaks(1);
                }
                Some(Style::Pre(if is_language { info.into_string() } else { String::new() }))
            }
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                let is_in_link = self.styles.iter().any(|style| matches!(style, Style::Link(_)));
                let link = Url::parse(&dest_url).ok().filter(|url| {
                    matches!(url.scheme(), "http" | "https")
                        && url.as_str().len() <= MAX_LINK_BYTES
                        && !is_in_link
                });
                self.targets.insert(dest_url.to_string());
                closing.target = Some(dest_url.into_string());
                link.map(|url| Style::Link(url.into()))
            }
            Tag::List(first) => {
                self.lists.push(first);
                None
            }
            Tag::Item => {
                self.start_item();
                None
            }
            Tag::Table(columns) => {
                self.table = Table { columns: columns.len(), in_head: true, ..Table::default() };
                None
            }
            Tag::TableHead => Some(Style::Bold),
            Tag::TableCell => self.start_cell(),
            _ => None,
        };
        if let Some(style) = style.filter(|style| !self.styles.contains(style)) {
            self.styles.push(style);
            closing.ends_style = true;
        }
        self.open.push(Closing { spans_before: self.spans.len(), ..closing });
    }

    fn end(&mut self, tag: TagEnd) {
        let Closing { ends_style, target, spans_before } = self.open.pop().unwrap_or_default();
        if let Some(target) = target.filter(|target| !target.is_empty()) {
            let label = &self.spans[spans_before.min(self.spans.len())..];
            if label.is_empty() {
                self.write(&target, None);
            } else if !ends_style && !matches!(label, [only] if target.ends_with(&only.text)) {
                self.write(&format!(" ({target})"), None);
            }
        }
        if ends_style {
            self.styles.pop();
        }
        match tag {
            TagEnd::CodeBlock | TagEnd::HtmlBlock => {
                if let Some(last) = self.spans.last_mut() {
                    last.text.truncate(last.text.trim_end_matches('\n').len());
                }
                self.owe_block_break();
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.after_marker = false;
                self.owe_block_break();
            }
            TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::BlockQuote(_) | TagEnd::Table => {
                self.owe_block_break()
            }
            TagEnd::TableHead | TagEnd::TableRow => self.end_row(),
            _ => {}
        }
    }

    fn start_item(&mut self) {
        self.after_marker = false;
        self.owe_breaks(1);
        let depth = (self.lists.len() - 1).min(MAX_INDENT);
        let marker = match self.lists.last_mut() {
            Some(Some(number)) => format!("{}.", std::mem::replace(number, *number + 1)),
            _ => ["•", "◦"][depth % 2].into(),
        };
        self.write(&format!("{}{marker} ", "    ".repeat(depth)), None);
        self.after_marker = true;
    }

    fn start_cell(&mut self) -> Option<Style> {
        let Table { columns, column, in_head, .. } = self.table;
        self.table.column += 1;
        if column > 0 && (in_head || columns <= 2) {
            self.write(if in_head { " · " } else { ": " }, None);
        } else if column > 0 {
            self.owe_breaks(1);
            let header = self.table.headers.get(column).filter(|header| !header.is_empty());
            self.write(&header.map(|header| format!("{header}: ")).unwrap_or_default(), None);
        }
        if in_head {
            self.table.header_starts.push(self.spans.len());
        }
        (column == 0 && columns > 2).then_some(Style::Bold)
    }

    fn end_row(&mut self) {
        let table = &mut self.table;
        if table.in_head {
            let ends = table.header_starts.iter().skip(1).copied().chain([self.spans.len()]);
            let header = |(&start, end): (&usize, usize)| {
                let text: String =
                    self.spans[start..end].iter().map(|span| span.text.as_str()).collect();
                crate::text::shorten(text.trim_matches(['·', ' ', '\n']), 80).into_owned()
            };
            table.headers = table.header_starts.iter().zip(ends).map(header).collect();
        }
        (table.in_head, table.column) = (false, 0);
        let breaks = if table.columns > 2 { 2 } else { 1 };
        self.owe_breaks(breaks);
    }

    fn owe_block_break(&mut self) {
        self.owe_breaks(if self.lists.is_empty() { 2 } else { 1 });
    }

    fn owe_breaks(&mut self, count: usize) {
        if !self.after_marker && !self.spans.is_empty() {
            self.breaks = self.breaks.max(count);
        }
    }

    fn write(&mut self, text: &str, code: Option<Style>) {
        if text.is_empty() {
            return;
        }
        if self.breaks > 0 {
            let is_quoted = |styles: &[Style]| styles.contains(&Style::Quote);
            let stays_quoted = is_quoted(&self.styles)
                && self.spans.last().is_some_and(|last| is_quoted(&last.styles));
            let breaks = "\n".repeat(std::mem::take(&mut self.breaks));
            self.spans
                .push(Span::new(&breaks, Vec::from_iter(stays_quoted.then_some(Style::Quote))));
        }
        let mut styles = self.styles.clone();
        // Code cannot be inside any style but a quote, and in a link it is the link that matters.
        if let Some(code) =
            code.filter(|_| !styles.iter().any(|style| matches!(style, Style::Link(_))))
        {
            styles.retain(|style| *style == Style::Quote);
            styles.push(code);
        }
        self.spans.push(Span::new(text, styles));
        self.after_marker = false;
    }
}

#[cfg(test)]
mod tests {
    use super::super::parts::to_html;
    use super::*;

    #[test]
    fn markdown_becomes_telegram_html() {
        for (markdown, html) in [
            (
                "# Title\n\nSome *new* ~~old~~ `a<b`",
                "<b>Title</b>\n\nSome <i>new</i> <s>old</s> <code>a&lt;b</code>",
            ),
            ("**A <a@example.com>**", "<b>A a@example.com</b>"),
            ("**open `tick <b>x", "**open `tick &lt;b&gt;x"),
            ("**see `x`**", "<b>see </b><code>x</code>"),
            ("1. a\n   - b\n\n     c\n2. d\n\nend", "1. a\n    ◦ b\nc\n2. d\n\nend"),
            ("- [x] done\n- [ ] not", "• ☑ done\n• ☐ not"),
            ("> a\n>\n> > b\n\nc", "<blockquote>a\n\nb</blockquote>\n\nc"),
            (
                "```rust\nlet a;\n```\nz",
                "<pre><code class=\"language-rust\">let a;</code></pre>\n\nz",
            ),
            ("[a](https://x.test/?q=\"&b)", "<a href=\"https://x.test/?q=%22&amp;b\">a</a>"),
            (
                "[a](tg://user?id=1) ![](https://x.test/i)",
                "a (tg://user?id=1) <a href=\"https://x.test/i\">https://x.test/i</a>",
            ),
            ("|k|v|\n|-|-|\n|a|1|\n|b|2|", "<b>k · v</b>\na: 1\nb: 2"),
            ("|n|x|y|\n|-|-|-|\n|a|1|2|", "<b>n · x · y</b>\n\n<b>a</b>\nx: 1\ny: 2"),
            ("```a\" b\nc", "a&quot; b\n<pre>c</pre>"),
            ("|a|b|\n|-|-|\n|1|x|y|", "|a|b|\n|-|-|\n|1|x|y|"),
            ("Sum:\n\n[Total]: 42", "Sum:\n\n[Total]: 42"),
            ("[only]: /definition", "[only]: /definition"),
        ] {
            assert_eq!(to_html(&render(markdown)), html, "{markdown:?}");
        }
    }

    #[test]
    fn any_markup_keeps_its_words_and_nests_as_telegram_allows() {
        let mut rng = fastrand::Rng::with_seed(4);
        let pieces = [
            "**",
            "*",
            "`",
            "\n",
            "\n\n",
            "> ",
            "- ",
            "1. ",
            "[",
            "![",
            "](https://x.test)",
            "~~",
            "# ",
            "|",
            "|-|-|",
            " ",
            "語",
        ];
        for _ in 0..3000 {
            let markdown: String =
                (0..rng.usize(..25)).map(|_| rng.choice(pieces).unwrap()).collect();
            let spans = render(&markdown);
            for Span { styles, .. } in &spans {
                let has_code =
                    styles.iter().any(|style| matches!(style, Style::Code | Style::Pre(_)));
                assert!(!has_code || matches!(styles[..], [_] | [Style::Quote, _]), "{markdown:?}");
            }
            assert!(
                to_html(&spans).matches('語').count() >= markdown.matches('語').count(),
                "{markdown:?}"
            );
        }
    }
}
