//! Styled text, and its division into messages that Telegram accepts.

use crate::text::utf16_len;

const MAX_UNITS: usize = 4096;
/// Telegram drops the formatting past 100 entities, links included.
const MAX_STYLES: usize = 90;
/// It also has a limit on a message's markup, which long link targets can reach.
const MAX_LINK_BYTES: usize = 8000;

#[derive(Clone, Debug, PartialEq)]
pub enum Style {
    Quote,
    Bold,
    Italic,
    Strike,
    Link(String),
    Code,
    /// With its language, or an empty one.
    Pre(String),
}

#[derive(Clone, Debug)]
pub struct Span {
    pub text: String,
    /// Outermost first.
    pub styles: Vec<Style>,
}

/// One message.
#[derive(Debug)]
pub struct Part {
    pub html: String,
    /// The same with no formatting, and links written out.
    pub plain: String,
}

impl Span {
    pub fn new(text: &str, styles: impl Into<Vec<Style>>) -> Self {
        Self { text: text.into(), styles: styles.into() }
    }
}

impl Style {
    fn tags(&self) -> (String, &'static str) {
        let simple = |open: &str, close| (open.to_owned(), close);
        match self {
            Self::Quote => simple("<blockquote>", "</blockquote>"),
            Self::Bold => simple("<b>", "</b>"),
            Self::Italic => simple("<i>", "</i>"),
            Self::Strike => simple("<s>", "</s>"),
            Self::Code => simple("<code>", "</code>"),
            Self::Link(url) => (format!("<a href=\"{}\">", escape(url)), "</a>"),
            Self::Pre(language) if language.is_empty() => simple("<pre>", "</pre>"),
            Self::Pre(language) => {
                (format!("<pre><code class=\"language-{}\">", escape(language)), "</code></pre>")
            }
        }
    }
}

/// Telegram takes a message of nothing but such characters for an empty one.
pub fn is_blank(text: &str) -> bool {
    text.chars().all(|c| {
        c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}')
    })
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn shared_styles(one: &[Style], other: &[Style]) -> usize {
    one.iter().zip(other).take_while(|(a, b)| a == b).count()
}

pub fn to_html(spans: &[Span]) -> String {
    let (mut html, mut open) = (String::new(), &[][..]);
    let end = Span::new("", []);
    for span in spans.iter().filter(|span| !span.text.is_empty()).chain([&end]) {
        let kept = shared_styles(open, &span.styles);
        html.extend(open[kept..].iter().rev().map(|style| style.tags().1));
        html.extend(span.styles[kept..].iter().map(|style| style.tags().0));
        html += &escape(&span.text);
        open = &span.styles;
    }
    html
}

fn to_plain(spans: &[Span]) -> String {
    let link =
        |span: &Span| span.styles.iter().find(|style| matches!(style, Style::Link(_))).cloned();
    let write = |run: &[Span]| {
        let text: String = run.iter().map(|span| span.text.as_str()).collect();
        match link(&run[0]) {
            Some(Style::Link(url)) if url != text => format!("{text} ({url})"),
            _ => text,
        }
    };
    spans.chunk_by(|a, b| link(a) == link(b)).map(write).collect()
}

/// Cuts at a paragraph, a line or a word where one lies in the second half of a message.
pub fn split(spans: Vec<Span>) -> Vec<Part> {
    let words: Vec<(&str, &[Style])> = spans
        .iter()
        .flat_map(|span| pieces(&span.text).map(|piece| (piece, &span.styles[..])))
        .collect();
    let (mut rest, mut parts) = (&words[..], Vec::new());
    while !rest.is_empty() {
        let fitting = count_fitting(rest);
        let ends_in = |ending: &str, at: usize| rest[at - 1].0.ends_with(ending);
        let cuts = || (fitting.div_ceil(2)..=fitting).rev();
        let cut = (fitting < rest.len()).then(|| {
            let paragraph =
                cuts().find(|&at| at > 1 && rest[at - 1].0 == "\n" && ends_in("\n", at - 1));
            paragraph
                .or_else(|| cuts().find(|&at| ends_in("\n", at)))
                .or_else(|| cuts().find(|&at| ends_in(" ", at)))
        });
        let (taken, left) = rest.split_at(cut.flatten().unwrap_or(fitting));
        // The words of one span are joined again, so that its styles are copied once.
        let join = |run: &[(&str, &[Style])]| Span {
            text: run.iter().map(|(text, _)| *text).collect(),
            styles: run[0].1.to_vec(),
        };
        let mut spans: Vec<_> = taken.chunk_by(|a, b| std::ptr::eq(a.1, b.1)).map(join).collect();
        while spans.pop_if(|span| is_blank(&span.text)).is_some() {}
        // Telegram refuses a message of nothing but space.
        if let Some(last) = spans.last_mut() {
            last.text.truncate(last.text.trim_end().len());
            parts.push(Part { html: to_html(&spans), plain: to_plain(&spans) });
        }
        rest = left;
    }
    parts
}

/// Words with the spaces or the line break after them; a long one in several pieces.
fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let most = crate::text::head(text, 512);
        let after_word = &most[most.find([' ', '\n']).unwrap_or(most.len())..];
        let left = after_word.strip_prefix('\n').unwrap_or(after_word.trim_start_matches(' '));
        let piece;
        (piece, text) = text.split_at(most.len() - left.len());
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

fn count_fitting(words: &[(&str, &[Style])]) -> usize {
    let (mut units, mut opened, mut link_bytes, mut open) = (0, 0, 0, &[][..]);
    for (count, &(text, styles)) in words.iter().enumerate() {
        units += utf16_len(text);
        for style in &styles[shared_styles(open, styles)..] {
            opened += 1;
            link_bytes += if let Style::Link(url) = style { url.len() } else { 0 };
        }
        open = styles;
        if units > MAX_UNITS || opened > MAX_STYLES || link_bytes > MAX_LINK_BYTES {
            return count.max(1);
        }
    }
    words.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_fits_and_together_they_hold_all_the_text_in_order() {
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..40 {
            let mut span = || {
                let word = rng.choice(["word ", "語", "😀", "\n", "line\n\n", "<&>"]).unwrap();
                let styles = [vec![], vec![Style::Bold], vec![Style::Quote, Style::Code]];
                let length = if rng.u8(..30) == 0 { 3000 } else { 9 };
                Span::new(&word.repeat(rng.usize(..length)), rng.choice(styles).unwrap())
            };
            let spans: Vec<_> = (0..300).map(|_| span()).collect();
            let whole: String =
                spans.iter().flat_map(|span| span.text.split_whitespace()).collect();
            let parts = split(spans);
            for Part { html, plain } in &parts {
                assert!(utf16_len(plain) <= 4096 && !plain.trim().is_empty());
                let closed = html.matches("</").count();
                assert!(closed <= 100 && html.matches('<').count() == 2 * closed);
            }
            assert_eq!(
                parts.iter().flat_map(|part| part.plain.split_whitespace()).collect::<String>(),
                whole
            );
        }
    }
}
