//! The words of a Markdown text that are read aloud: no markup, code or addresses.

use linkify::{LinkFinder, LinkKind};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::text;

/// Servers that follow OpenAI take 4,096 characters in a request, and some only this many.
const PART_BYTES: usize = 2000;
const LONGEST_BREATH: usize = 300;
const MAX_HTML_BYTES: usize = 32 * 1024;
const STOPS: [char; 9] = ['.', '!', '?', ':', ';', '…', '。', '！', '？'];

/// Each block is a line that ends in a stop, which gives it its pause.
pub fn of(markdown: &str) -> String {
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_GFM
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_TASKLISTS
        | Options::ENABLE_FOOTNOTES
        | Options::ENABLE_WIKILINKS
        | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS;
    let (mut words, mut html, mut unspoken) = (String::new(), String::new(), 0);
    for event in Parser::new_ext(markdown, options) {
        match event {
            Event::Start(
                Tag::CodeBlock(_)
                | Tag::Image { .. }
                | Tag::MetadataBlock(_)
                | Tag::FootnoteDefinition(_),
            ) => unspoken += 1,
            Event::End(
                TagEnd::CodeBlock
                | TagEnd::Image
                | TagEnd::MetadataBlock(_)
                | TagEnd::FootnoteDefinition,
            ) => unspoken -= 1,
            _ if unspoken > 0 => {}
            Event::Text(text) | Event::Code(text) => words += &text,
            Event::Html(line) => html += &line,
            Event::End(TagEnd::HtmlBlock) => {
                words.extend([&*text_of(&std::mem::take(&mut html)), "\n"])
            }
            Event::SoftBreak => words.push(' '),
            Event::End(TagEnd::TableCell) => words += ", ",
            Event::HardBreak
            | Event::Start(
                Tag::Item | Tag::Paragraph | Tag::Heading { .. } | Tag::HtmlBlock | Tag::Table(_),
            )
            | Event::End(
                TagEnd::Paragraph
                | TagEnd::Heading(_)
                | TagEnd::Item
                | TagEnd::TableHead
                | TagEnd::TableRow,
            ) => words.push('\n'),
            _ => {}
        }
    }
    words.lines().filter_map(sentence).collect::<Vec<_>>().join("\n")
}

fn text_of(html: &str) -> String {
    // A parser's time grows with the square of the depth.
    let fragment = dom_query::Document::fragment(text::head(html, MAX_HTML_BYTES));
    fragment.select("script, style").remove();
    fragment.root().formatted_text().into()
}

fn sentence(line: &str) -> Option<String> {
    // Chinese and Japanese put no space around an address.
    let runs = line
        .split_inclusive(|c| c >= '\u{2e80}')
        .map(|run| run.split_at(run.find(|c| c >= '\u{2e80}').unwrap_or(run.len())));
    let kept: String = runs.map(|(spaced, wide)| without_addresses(spaced) + wide).collect();
    let kept = without_citations(&kept)
        .replace("()", "")
        .replace("==", "")
        .replace('¶', "")
        .replace('।', ".");
    let kept = with_breaths(&kept);
    let kept = kept.trim_end_matches([',', ' ']);
    let stop =
        if kept.trim_end_matches(['"', '”', '’', ')']).ends_with(STOPS) { "" } else { "." };
    kept.contains(char::is_alphanumeric).then(|| format!("{kept}{stop}"))
}

/// A bare name such as example.com is short, and is often what the sentence is about. Node.js/Deno is no address.
fn without_addresses(words: &str) -> String {
    let is_address = |link: &str| {
        let has_path =
            link.split_once('/').is_some_and(|(host, _)| !host.contains(char::is_uppercase));
        has_path || link.contains("://") || link.starts_with("www.")
    };
    let mut finder = LinkFinder::new();
    let spans = finder.kinds(&[LinkKind::Url]).url_must_have_scheme(false).spans(words);
    spans
        .filter(|span| span.kind().is_none() || !is_address(span.as_str()))
        .map(|span| span.as_str())
        .collect()
}

/// Kokoro fails on a long run with no punctuation.
fn with_breaths(line: &str) -> String {
    let (mut spoken, mut run) = (String::new(), 0);
    for word in line.split_whitespace() {
        run = if word.ends_with(['.', ',', '!', '?', ';']) { 0 } else { run + word.len() + 1 };
        spoken += word;
        if run > LONGEST_BREATH {
            (spoken, run) = (spoken + ",", 0);
        }
        spoken.push(' ');
    }
    spoken
}

/// Such as the [12] of an encyclopedia.
fn without_citations(line: &str) -> String {
    let mut pieces = line.split('[');
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece
            .split_once(']')
            .filter(|(inside, _)| inside.bytes().all(|byte| byte.is_ascii_digit()))
        {
            Some((_, rest)) => kept += rest,
            None => kept.extend(["[", piece]),
        }
    }
    kept
}

/// Cut after a sentence where there is one, and else after a word.
pub fn parts(mut script: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while script.len() > PART_BYTES {
        let head = text::head(script, PART_BYTES);
        let after = |mark: &str| {
            head.rfind(mark).map(|at| at + mark.len()).filter(|end| *end > PART_BYTES / 4)
        };
        let sentence_end = ["\n", ". ", "! ", "? ", "。"].into_iter().filter_map(after).max();
        let (part, rest) = script.split_at(sentence_end.or(after(" ")).unwrap_or(head.len()));
        parts.push(part.trim_end());
        script = rest;
    }
    parts.push(script);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_code_and_addresses_are_left_out() {
        for (markdown, spoken) in [
            (
                "---\nsource: x\n---\n# Tea\n\n**Hot**, and [cheap](https://a.test/x)!",
                "Tea.\nHot, and cheap!",
            ),
            (
                "See https://a.test/?q=1 or www.b.test (<https://c.test>) or d.com",
                "See or or d.com.",
            ),
            ("- [x] one\n  - two\n\n```\nrm -rf\n```\n![a cat](c.png)", "one.\ntwo."),
            ("|a|b|\n|-|-|\n|1|2|", "a, b.\n1, 2."),
            ("Old.[\\[3\\]](#c) So[^1] <b>true</b> [sic]\n\n[^1]: no", "Old. So true [sic]."),
            ("<div><p>In &amp; out</p></div>\n\n---\n\nhttps://a.test/", "In & out."),
            ("详情见https://a.com/a。然后\n\nこれはa.com/aです。", "详情见。然后.\nこれはです。"),
            ("Node.js/Deno, not a.com/Käse", "Node.js/Deno, not."),
            ("<div\nclass=a><script>\nx</script>Hi\nthere<!-- a\nb --></div>", "Hi there."),
            ("> [!NOTE]\n> ==So==\n\n- item\n  # Head¶", "So.\nitem.\nHead."),
            ("It is 3.5 km/h, and/or `ls`", "It is 3.5 km/h, and/or ls."),
        ] {
            assert_eq!(of(markdown), spoken);
        }
    }

    #[test]
    fn parts_are_short_and_lose_no_word() {
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..200 {
            let pieces = &["語", "word", " ", ". ", "\n", "。"][..rng.usize(1..=6)];
            let script: String =
                (0..rng.usize(1..4000)).map(|_| *rng.choice(pieces).unwrap()).collect();
            let (parts, bare) =
                (parts(&script), |text: &str| text.replace(char::is_whitespace, ""));
            assert!(parts.iter().all(|part| part.len() <= PART_BYTES));
            assert_eq!(bare(&parts.concat()), bare(&script));
        }
    }
}
