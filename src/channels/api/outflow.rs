//! The text of one answer on its way to a client, which will render it as Markdown and cannot take any of it back.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use tokio::sync::mpsc::UnboundedSender;

use super::Piece;

pub struct Outflow<'a> {
    pub pieces: &'a UnboundedSender<Piece>,
    streams: bool,
    whole: String,
    /// Where the model's latest draft begins in `whole`, and how much of `whole` has been sent.
    draft_at: usize,
    sent: usize,
}

impl<'a> Outflow<'a> {
    pub fn new(pieces: &'a UnboundedSender<Piece>, streams: bool) -> Self {
        Self { pieces, streams, whole: String::new(), draft_at: 0, sent: 0 }
    }

    pub fn step(&self, step: &str) {
        let _ = self.pieces.send(Piece::Step(step.replace(['<', '['], " ") + "\n\n"));
    }

    pub fn draft(&mut self, text: &str) {
        if self.streams {
            self.push(text);
        }
    }

    /// What has been drafted stays, since it may have been sent.
    pub fn begin_anew(&mut self) {
        self.draft_at = self.whole.len();
    }

    /// The whole of what the latest draft began.
    pub fn settle(&mut self, text: &str) {
        match text.strip_prefix(self.whole[self.draft_at..].trim_start_matches('\n')) {
            Some(rest) => self.push(rest),
            None => return self.add(text),
        }
        self.begin_anew();
    }

    /// As a paragraph of its own.
    pub fn add(&mut self, text: &str) {
        self.begin_anew();
        self.push(text);
        self.begin_anew();
    }

    /// From the first place that may start an image or a tag, all is held back until it can be parsed whole.
    fn push(&mut self, text: &str) {
        if self.draft_at == self.whole.len() && self.draft_at > 0 && !text.is_empty() {
            self.whole += "\n\n";
        }
        self.whole += text;
        let unsent = &self.whole[self.sent..];
        let is_doubtful = |(at, mark): &(usize, &str)| {
            unsent[at + 1..].chars().next().is_none_or(|next| {
                if *mark == "!" { next == '[' } else { next.is_ascii_alphabetic() }
            })
        };
        let safe =
            unsent.match_indices(['!', '<']).find(is_doubtful).map_or(unsent.len(), |(at, _)| at);
        if safe > 0 {
            let _ = self.pieces.send(Piece::Text(unsent[..safe].into()));
            self.sent += safe;
        }
    }

    /// Sends the rest, and returns all that the client has been sent.
    pub fn finish(&mut self) -> String {
        if self.sent < self.whole.len() {
            self.whole = broken_up(&disarmed(&self.whole, self.sent), self.sent);
            let _ = self.pieces.send(Piece::Text(self.whole[self.sent..].into()));
            self.sent = self.whole.len();
        }
        self.whole.clone()
    }
}

/// With each image and HTML tag after `from` escaped. Loading one would tell a server whatever its address holds.
fn disarmed(markdown: &str, from: usize) -> String {
    let mut text = markdown.to_owned();
    loop {
        let mut marks = Vec::new();
        for (event, place) in Parser::new(&text).into_offset_iter() {
            match event {
                Event::Start(Tag::Image { .. }) => marks.push(place.start),
                Event::Html(_) | Event::InlineHtml(_) => marks
                    .extend(text[place.clone()].match_indices('<').map(|(at, _)| place.start + at)),
                _ => {}
            }
        }
        marks.retain(|at| *at >= from);
        if marks.is_empty() {
            return text;
        }
        marks.sort_unstable();
        // What was HTML is Markdown afterwards, and may hold an image.
        let (mut escaped, mut done) = (String::new(), 0);
        for at in marks {
            escaped.extend([
                &text[done..at],
                if text[at..].starts_with('!') { "&#33;" } else { "&lt;" },
            ]);
            done = at + 1;
        }
        text = escaped + &text[done..];
    }
}

/// What is code to one parser may be none to the client's, as in a table. So wherever an address follows
/// that could be loaded, an invisible space goes into the mark. Only tags in a fenced block are spared.
fn broken_up(markdown: &str, from: usize) -> String {
    let addresses_after = |mark: &'static str| {
        markdown.match_indices(mark).map(|(at, _)| at).filter(move |at| {
            let rest = markdown[at + mark.len()..]
                .trim_start_matches(|c: char| c.is_whitespace() || c == '>');
            let mut word = rest.chars().take_while(|c| !c.is_whitespace());
            word.any(|c| "/\\&:<".contains(c))
        })
    };
    let has_definition = addresses_after("]:").next().is_some();
    let links: Vec<_> = addresses_after("](").collect();
    let fenced: Vec<_> = Parser::new(markdown)
        .into_offset_iter()
        .filter(|(event, _)| {
            matches!(event, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))))
        })
        .map(|(_, place)| place)
        .collect();
    let (mut broken, mut start) = (String::new(), 0);
    for paragraph in markdown.split_inclusive("\n\n") {
        let end = start + paragraph.len();
        let last_link = links[..links.partition_point(|at| *at < end)].last().copied();
        let last_value = paragraph.rfind('=').map(|at| start + at);
        for (at, letter) in paragraph.char_indices().map(|(at, letter)| (start + at, letter)) {
            broken.push(letter);
            let next = || markdown.as_bytes().get(at + 1).copied().unwrap_or_default();
            let is_fenced = || {
                fenced
                    .get(fenced.partition_point(|block| block.end <= at))
                    .is_some_and(|block| block.contains(&at))
            };
            let could_load = match letter {
                '!' => next() == b'[' && (has_definition || last_link > Some(at)),
                '<' => next().is_ascii_alphabetic() && last_value > Some(at) && !is_fenced(),
                _ => false,
            };
            broken.extend((could_load && at >= from).then_some('\u{200b}'));
        }
        start = end;
    }
    broken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn received(parts: &[&str]) -> String {
        let (pieces, mut client) = tokio::sync::mpsc::unbounded_channel();
        let mut outflow = Outflow::new(&pieces, true);
        parts.iter().for_each(|part| outflow.draft(part));
        outflow.settle(&parts.concat());
        let whole = outflow.finish();
        let texts = std::iter::from_fn(|| client.try_recv().ok())
            .map(|piece| if let Piece::Text(text) = piece { text } else { String::new() });
        assert_eq!(texts.collect::<String>(), whole);
        whole
    }

    #[test]
    fn code_arrives_as_it_is_and_no_image_arrives_at_all() {
        assert_eq!(received(&["Hi!", " `vec!", "[<", "T>]`"]), "Hi! `vec![<T>]`");
        let code = "```\nvec![a[1]]; <a href=b>\n```\n\nSee [it](https://a.test)";
        assert_eq!(received(&[code]), code);
        let mut rng = fastrand::Rng::with_seed(10);
        let pieces = [
            "!",
            "[a]",
            "(http://a.test)",
            "<",
            "img src=a>",
            "div>",
            "\n",
            "\n\n",
            "`",
            "[a]: http://a.test",
            "é",
            "\\",
            "<!--",
            "-->",
            "|",
            "a|b\n-|-\n`|",
            "![a](//a.test)",
        ];
        for _ in 0..20_000 {
            let parts: Vec<_> =
                (0..rng.usize(1..12)).map(|_| *rng.choice(&pieces).unwrap()).collect();
            let whole = received(&parts);
            let loads = |event: Event| match event {
                Event::Html(html) | Event::InlineHtml(html) => html.contains("<img"),
                event => matches!(event, Event::Start(Tag::Image { .. })),
            };
            for options in
                [pulldown_cmark::Options::empty(), pulldown_cmark::Options::ENABLE_TABLES]
            {
                assert!(!Parser::new_ext(&whole, options).any(loads), "{parts:?} gave {whole:?}");
            }
        }
    }
}
