//! A message to be sent, as the owner sees it and as it goes out.

use anyhow::{Context, Result, ensure};
use mail_builder::MessageBuilder;
use mail_builder::headers::address::Address;
use mail_builder::headers::raw::Raw;

use super::letter::{Person, shown};
use super::{Account, Letter};
use crate::text;

const MAX_RECIPIENTS: usize = 50;
const MAX_BODY_BYTES: usize = 256 * 1024;
const MAX_ATTACHED_BYTES: usize = 25 << 20;
const ATTACHED_TEXT_SHOWN: usize = 64 * 1024;
const THREAD_KEPT: usize = 20;
const DISCLOSURE: &str = "This message was written by an AI assistant.";

pub struct Enclosed {
    /// Where it is from, as the sandbox names it.
    pub path: String,
    pub content: Vec<u8>,
}

#[derive(Default)]
pub struct Draft {
    pub to: Vec<Person>,
    pub cc: Vec<Person>,
    pub bcc: Vec<Person>,
    pub subject: String,
    pub body: String,
    pub attachments: Vec<Enclosed>,
    /// The ids of the messages that it answers.
    pub thread: Vec<String>,
}

/// From `a@example.com` or `Ann <a@example.com>`, each.
pub fn parse_people(written: &[String]) -> Result<Vec<Person>> {
    let one = |written: &String| {
        let (name, address) = written
            .trim()
            .strip_suffix('>')
            .and_then(|rest| rest.rsplit_once('<'))
            .unwrap_or(("", written.trim()));
        ensure!(
            !name.contains('@'),
            "give each recipient by itself, with no address in their name"
        );
        Ok((text::one_line(name).trim_matches('"').into(), address.trim().into()))
    };
    written.iter().filter(|written| !written.trim().is_empty()).map(one).collect()
}

/// An attachment that the question shows whole.
fn as_text(content: &[u8]) -> Option<&str> {
    str::from_utf8(content)
        .ok()
        .filter(|text| text.len() <= ATTACHED_TEXT_SHOWN && !text.contains('\0'))
}

impl Draft {
    /// Fills in what the model has left out.
    pub fn answer(&mut self, letter: &Letter, own: &Account) -> Result<()> {
        ensure!(
            !letter.is_automatic,
            "that is a bounce or an automatic reply, and those are never answered"
        );
        if self.to.is_empty() {
            let is_own = letter.sender().eq_ignore_ascii_case(&own.config.address);
            self.to = [&letter.reply_to, &letter.from]
                .into_iter()
                .find(|people| !people.is_empty() && !is_own)
                .unwrap_or(&letter.to)
                .clone();
        }
        if self.subject.is_empty() {
            let has_mark = letter.subject.to_lowercase().starts_with("re:");
            self.subject = format!(
                "{}{}",
                if has_mark { "" } else { "Re: " },
                text::shorten(&letter.subject, 500)
            );
        }
        let is_plain = |id: &&String| {
            id.len() <= 250
                && id.bytes().all(|byte| byte.is_ascii_graphic() && !b"<>".contains(&byte))
        };
        self.thread = letter.thread.iter().filter(is_plain).cloned().collect();
        if self.thread.len() > THREAD_KEPT {
            self.thread.drain(1..=self.thread.len() - THREAD_KEPT);
        }
        Ok(())
    }

    /// Checks it, and adds what a persona must say. Returns everyone who gets it.
    pub fn finish(&mut self, from: &Account) -> Result<Vec<lettre::Address>> {
        let parse = |(_, address): &Person| {
            let parsed = address
                .parse::<lettre::Address>()
                .ok()
                .filter(|_| !address.contains(['"', '<', '>', ',', ' ', '%', '!']));
            parsed.with_context(|| {
                format!("{:?} is no plain mail address", text::shorten(address, 100))
            })
        };
        let mut all = self
            .to
            .iter()
            .chain(&self.cc)
            .chain(&self.bcc)
            .map(parse)
            .collect::<Result<Vec<_>>>()?;
        all.sort();
        all.dedup();
        ensure!(
            (1..=MAX_RECIPIENTS).contains(&all.len()),
            "a message has 1 to {MAX_RECIPIENTS} recipients"
        );
        // Only what the question shows goes out.
        for (name, _) in self.to.iter_mut().chain(&mut self.cc).chain(&mut self.bcc) {
            *name = text::head(name, 80).replace(|c: char| c == '"' || c.is_control(), "");
            if name.contains('@') || name.contains("=?") {
                name.clear();
            }
        }
        self.subject = text::one_line(&self.subject.replace(char::is_control, " "));
        ensure!((1..=900).contains(&self.subject.len()), "it needs a subject of up to 900 bytes");
        ensure!(
            !self.subject.contains("=?"),
            "its subject has \"=?\", which a mail app could show as other words"
        );
        ensure!(self.body.len() <= MAX_BODY_BYTES, "its text is over 256 KiB");
        ensure!(
            self.attachments.iter().map(|own| own.content.len()).sum::<usize>()
                <= MAX_ATTACHED_BYTES,
            "its attachments are over 25 MiB together"
        );
        self.body = self.body.replace("\r\n", "\n").replace('\r', "\n").trim_end().into();
        if from.config.persona && !self.body.ends_with(DISCLOSURE) {
            self.body += &format!("\n\n-- \n{DISCLOSURE}");
        }
        Ok(all)
    }

    fn sender(from: &Account) -> Person {
        let name = from
            .config
            .name
            .clone()
            .or(from.config.persona.then(|| "Steward".into()))
            .unwrap_or_default();
        (
            text::one_line(&name) + if from.config.persona { " (AI)" } else { "" },
            from.config.address.clone(),
        )
    }

    pub fn preview(&self, from: &Account) -> String {
        let files = self.attachments.iter().map(|Enclosed { path, content }| {
            format!(
                "Attached: {} ({} bytes, {}{})\n",
                text::one_line(path),
                content.len(),
                &blake3::hash(content).to_hex()[..8],
                if as_text(content).is_some() { "" } else { ", content not shown" }
            )
        });
        let fields = [
            ("From", shown(&[Self::sender(from)])),
            ("To", shown(&self.to)),
            ("Cc", shown(&self.cc)),
            ("Bcc", shown(&self.bcc)),
            ("Subject", self.subject.clone()),
        ];
        let fields = fields
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("{name}: {value}\n"));
        let texts = self.attachments.iter().filter_map(|Enclosed { path, content }| {
            Some(format!("\n\n[{}]\n{}", text::one_line(path), as_text(content)?))
        });
        fields.chain(files).chain([format!("\n{}", self.body)]).chain(texts).collect()
    }

    /// `id` is its Message-ID. Only the owner's own copy names those in Bcc.
    pub fn written(&self, from: &Account, id: &str, is_own_copy: bool) -> Result<Vec<u8>> {
        let one = |(name, address): &Person| {
            Address::new_address(
                Some(name.clone()).filter(|name| !name.is_empty()),
                address.clone(),
            )
        };
        let mut message = MessageBuilder::new()
            .message_id(id)
            .from(one(&Self::sender(from)))
            .subject(&*self.subject)
            .text_body(&*self.body);
        for (field, people) in [
            ("To", &self.to[..]),
            ("Cc", &self.cc),
            ("Bcc", if is_own_copy { &self.bcc } else { &[] }),
        ] {
            if !people.is_empty() {
                message =
                    message.header(field, Address::new_list(people.iter().map(one).collect()));
            }
        }
        if let Some(last) = self.thread.last() {
            message = message.in_reply_to(&**last).references(self.thread.clone());
        }
        if from.config.persona {
            // So that no out-of-office reply starts a loop.
            message = message.header("Auto-Submitted", Raw::new("auto-generated"));
        }
        for Enclosed { path, content } in &self.attachments {
            let name = text::one_line(path.rsplit('/').next().unwrap_or_default());
            let kind = crate::model::Image::media_type_of(content)
                .or(content.starts_with(b"%PDF-").then_some("application/pdf"));
            message =
                message.attachment(kind.unwrap_or("application/octet-stream"), name, &content[..]);
        }
        Ok(message.write_to_vec()?)
    }
}
