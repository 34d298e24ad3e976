//! The text and the attachments of a message. They are parsed [apart](crate::apart).

use anyhow::{Context, Result};
use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::{Encoding, MessageParser, MessagePart, MimeHeaders, PartType};

use crate::net::page;
use crate::{apart, text};

pub const SUBCOMMAND: &str = "mail-to-text";
const MAX_ATTACHMENTS: usize = 1000;

#[derive(Default)]
pub struct Body {
    pub text: String,
    /// Each with its name.
    pub attachments: Vec<(String, Vec<u8>)>,
}

/// A line of JSON with the text and each attachment's name and length. Their contents follow it.
type Index = (String, Vec<(String, usize)>);

impl Body {
    pub async fn of(raw: &[u8]) -> Result<Self> {
        let answer = apart::ask(&[SUBCOMMAND], raw).await?;
        let (index, mut contents) = answer
            .split_at(answer.iter().position(|byte| *byte == b'\n').context("no answer")? + 1);
        let (text, lengths): Index = serde_json::from_slice(index)?;
        let attachments = lengths
            .into_iter()
            .map(|(name, length)| Some((name, contents.split_off(..length)?.to_vec())));
        Ok(Self {
            text,
            attachments: attachments.collect::<Option<_>>().context("half an answer")?,
        })
    }
}

/// The other side of [`Body::of`].
pub fn convert(raw: &[u8]) -> Result<Vec<u8>> {
    let message = MessageParser::default().parse(raw).unwrap_or_default();
    let words = |part: &MessagePart| match &part.body {
        PartType::Text(plain) => Some(Ok(plain.replace("\r\n", "\n"))),
        PartType::Html(html) => Some(page::mail_to_markdown(html)),
        _ => None,
    };
    let mut texts = message.text_bodies().filter_map(words).collect::<Result<Vec<_>>>()?;
    if texts.iter().all(|text| text.trim().is_empty()) {
        texts = message.html_bodies().filter_map(words).collect::<Result<_>>()?;
    }
    let is_file =
        |part: &&MessagePart| part.attachment_name().is_some() || !part.contents().is_empty();
    let files = message.attachments().filter(is_file).take(MAX_ATTACHMENTS);
    let (lengths, contents): (_, Vec<_>) = files
        .map(|part| (name_of(part), content_of(part, raw)))
        .map(|(name, content)| ((name, content.len()), content))
        .unzip();
    let index: Index = (texts.join("\n").trim().into(), lengths);
    Ok([serde_json::to_vec(&index)?, vec![b'\n'], contents.concat()].concat())
}

fn name_of(part: &MessagePart) -> String {
    let kind = part
        .content_type()
        .and_then(|kind| kind.subtype())
        .map_or("bin", |kind| if kind == "rfc822" { "eml" } else { kind });
    part.attachment_name().map_or(format!("attachment.{kind}"), text::one_line)
}

/// As it was attached: the parser's own copy of a text has been put into UTF-8.
fn content_of(part: &MessagePart, raw: &[u8]) -> Vec<u8> {
    let sent =
        raw.get(part.offset_body as usize..part.offset_end as usize).filter(|_| part.is_text());
    let decoded = sent.and_then(|sent| match part.encoding {
        Encoding::None => Some(sent.to_vec()),
        Encoding::Base64 => base64_decode(sent),
        Encoding::QuotedPrintable => quoted_printable_decode(sent),
    });
    decoded.unwrap_or_else(|| part.contents().to_vec())
}
