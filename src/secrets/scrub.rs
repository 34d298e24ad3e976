//! Masks secrets in what a server sends back, in the spellings that servers commonly echo.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use bytes::{Bytes, BytesMut};
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const IN_A_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A mask is as long as what it hides, so a response keeps its length and its layout.
#[derive(Default)]
pub struct Scrubber {
    spellings: Vec<Finder<'static>>,
    /// The end of the stream so far, which could be the start of a secret.
    held: BytesMut,
    /// How much of `held` is part of a secret already.
    masked: usize,
}

impl Scrubber {
    pub fn add(&mut self, secret: &str) {
        let in_json = secret.replace('\\', "\\\\").replace('"', "\\\"");
        let mut spellings = vec![
            secret.to_owned(),
            in_json.replace('/', "\\/"),
            in_json,
            utf8_percent_encode(secret, IN_A_QUERY).to_string(),
            secret
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;")
                .replace('"', "&quot;"),
        ];
        // In base64 it reads in three ways, by where it starts. The ends mix with its neighbours.
        for (lead, engine) in
            (0..3).flat_map(|lead| [STANDARD_NO_PAD, URL_SAFE_NO_PAD].map(|engine| (lead, engine)))
        {
            let encoded = engine.encode([&[0; 2][..lead], secret.as_bytes()].concat());
            let whole = (lead * 8).div_ceil(6)..(lead + secret.len()) * 8 / 6;
            spellings.extend(encoded.get(whole).map(String::from));
        }
        for spelling in
            spellings.iter().filter(|spelling| spelling.len() >= *super::VALUE_BYTES.start())
        {
            if !self.spellings.iter().any(|known| known.needle() == spelling.as_bytes()) {
                self.spellings.push(Finder::new(spelling).into_owned());
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    pub fn whole(&mut self, bytes: &[u8]) -> Vec<u8> {
        [self.push(bytes), self.finish()].concat()
    }

    /// The next part of the stream that is safe to pass on.
    pub fn push(&mut self, bytes: &[u8]) -> Bytes {
        self.held.extend_from_slice(bytes);
        // Where the stream is cut must not depend on the secret, or a program could guess it letter
        // by letter. No secret spans lines, so a stream of events still flows.
        let longest = self.spellings.iter().map(|spelling| spelling.needle().len()).max();
        let by_length =
            (self.held.len() + 1).saturating_sub(longest.unwrap_or(1).next_multiple_of(256));
        let by_line = memchr::memrchr(b'\n', &self.held).map_or(0, |at| at + 1);
        self.release(by_length.max(by_line))
    }

    pub fn finish(&mut self) -> Bytes {
        self.release(self.held.len())
    }

    fn release(&mut self, length: usize) -> Bytes {
        let mut masks = vec![(0, self.masked)];
        for spelling in &self.spellings {
            let mut from = 0;
            while let Some(start) = spelling
                .find(&self.held[from..])
                .map(|at| from + at)
                .filter(|start| *start < length)
            {
                masks.push((start, start + spelling.needle().len()));
                from = start + 1;
            }
        }
        self.masked = masks.iter().map(|(_, end)| end.saturating_sub(length)).max().unwrap_or(0);
        let mut released = self.held.split_to(length);
        masks.into_iter().for_each(|(start, end)| released[start..end.min(length)].fill(b'*'));
        released.freeze()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_a_stream_is_cut_only_the_secrets_are_masked() {
        let mut rng = fastrand::Rng::with_seed(9);
        let secrets = ["abababab", "ababccccab"];
        let filler = "x".repeat(240);
        for _ in 0..1000 {
            let pieces = (0..rng.usize(..12)).map(|_| {
                rng.choice(["a", "ab", "abab", "cccc", "\n", &filler, secrets[0]]).unwrap()
            });
            let text: String = pieces.collect();
            let mut expected = text.clone().into_bytes();
            for (at, secret) in (0..text.len()).flat_map(|at| secrets.map(|secret| (at, secret))) {
                if text[at..].starts_with(secret) {
                    expected[at..at + secret.len()].fill(b'*');
                }
            }
            let mut scrubber = Scrubber::default();
            secrets.iter().for_each(|secret| scrubber.add(secret));
            let mut parts: Vec<_> =
                text.as_bytes().chunks(rng.usize(1..15)).map(|part| scrubber.push(part)).collect();
            parts.push(scrubber.finish());
            assert_eq!(parts.concat(), expected, "{text}");
        }
    }

    #[test]
    fn where_a_stream_is_cut_tells_nothing_of_the_secret() {
        let released = |guess: &str| {
            let mut scrubber = Scrubber::default();
            scrubber.add("abcdefgh");
            scrubber.push(format!("{}{guess}", "x".repeat(1000)).as_bytes()).len()
        };
        assert_eq!(released("abc"), released("abd"));
    }

    #[test]
    fn encoded_echoes_are_masked_too() {
        let secret = "s3cr/et+va\"lue?>~";
        let mut scrubber = Scrubber::default();
        scrubber.add(secret);
        let in_base64 =
            ["", "u:", "user:x:"].map(|lead| STANDARD_NO_PAD.encode(format!("{lead}{secret}")));
        for echo in in_base64
            .iter()
            .map(String::as_str)
            .chain([r#"s3cr\/et+va\"lue?>~"#, "s3cr%2Fet%2Bva%22lue%3F%3E~"])
        {
            let masked = scrubber.whole(echo.as_bytes());
            assert!(masked.iter().filter(|byte| **byte == b'*').count() >= secret.len(), "{echo}");
        }
    }
}
