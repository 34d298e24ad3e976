//! One message, as it is read. All of it is outside text, whoever it claims to be from.

use mail_parser::{Address, HeaderName, HeaderValue, Message, MessageParser};

use super::MailId;
use super::body::Body;
use crate::config::Zone;
use crate::tasks::local_time;
use crate::text;

const MAX_PEOPLE_SHOWN: usize = 20;
const MAX_HEADER_BYTES: usize = 256 * 1024;

/// A name, which may be empty, and an address.
pub type Person = (String, String);

pub struct Letter {
    pub id: MailId,
    pub from: Vec<Person>,
    pub to: Vec<Person>,
    pub cc: Vec<Person>,
    pub reply_to: Vec<Person>,
    pub subject: String,
    pub date: Option<i64>,
    /// The ids of its thread, with its own last.
    pub thread: Vec<String>,
    /// Empty, unless it has been read.
    pub body: Body,
    /// A bounce, a receipt or an out-of-office reply.
    pub is_automatic: bool,
    pub is_unread: bool,
    pub is_cut: bool,
    pub size: u32,
}

fn people(field: Option<&Address>) -> Vec<Person> {
    let one = |own: &mail_parser::Addr| {
        (
            text::one_line(own.name().unwrap_or_default()),
            text::one_line(own.address().unwrap_or_default()),
        )
    };
    field.into_iter().flat_map(Address::iter).map(one).collect()
}

/// The name is in quotes, so that it cannot pass for the address.
pub fn shown(people: &[Person]) -> String {
    let one = |(name, address): &Person| {
        let name = text::shorten(name, 80).replace('"', "'");
        if name.is_empty() { address.clone() } else { format!("\"{name}\" <{address}>") }
    };
    people.iter().map(one).collect::<Vec<_>>().join(", ")
}

fn is_automatic(message: &Message, from: &[Person]) -> bool {
    let header = |name: &str| {
        message
            .headers_raw()
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim().to_lowercase())
    };
    let is_daemon = |(_, address): &Person| {
        ["mailer-daemon@", "postmaster@"]
            .iter()
            .any(|start| format!("{}@", address.to_lowercase()).starts_with(start))
    };
    header("auto-submitted").is_some_and(|how| how.starts_with("auto-replied"))
        || header("precedence").is_some_and(|kind| kind == "auto_reply")
        || header("return-path").is_some_and(|path| path == "<>")
        || header("content-type").is_some_and(|kind| kind.starts_with("multipart/report"))
        || ["x-autoreply", "x-autorespond", "x-failed-recipients"]
            .iter()
            .any(|name| header(name).is_some())
        || header("auto-submitted").is_some_and(|how| {
            how != "no" && header("in-reply-to").is_some() && header("list-id").is_none()
        })
        || [
            "automatic reply:",
            "auto-reply:",
            "autoreply:",
            "auto:",
            "out of office:",
            "out of office autoreply:",
            "undeliverable:",
        ]
        .iter()
        .any(|start| message.subject().unwrap_or_default().to_lowercase().starts_with(start))
        || from.iter().any(is_daemon)
}

impl Letter {
    /// From its headers, which may be none.
    pub fn parse(id: MailId, raw: &[u8]) -> Self {
        let parsed =
            MessageParser::default().parse_headers(&raw[..raw.len().min(MAX_HEADER_BYTES)]);
        let message =
            parsed.unwrap_or_else(|| Message { parts: vec![<_>::default()], ..<_>::default() });
        // Of two, mail apps show the first and the parser takes the last.
        let first =
            |name| message.headers().iter().find(|own| own.name == name).map(|own| &own.value);
        let ids = |field: &HeaderValue| {
            field
                .as_text_list()
                .unwrap_or_default()
                .iter()
                .map(|id| id.to_string())
                .collect::<Vec<_>>()
        };
        let earlier = Some(ids(message.references()))
            .filter(|ids| !ids.is_empty())
            .unwrap_or_else(|| ids(message.in_reply_to()));
        let from = people(first(HeaderName::From).and_then(HeaderValue::as_address));
        Self {
            id,
            to: people(message.to()),
            cc: people(message.cc()),
            reply_to: people(message.reply_to()),
            subject: text::one_line(
                first(HeaderName::Subject).and_then(HeaderValue::as_text).unwrap_or_default(),
            ),
            date: message.date().filter(|date| date.is_valid()).map(|date| date.to_timestamp()),
            thread: earlier.into_iter().chain(message.message_id().map(String::from)).collect(),
            body: Body::default(),
            is_automatic: is_automatic(&message, &from),
            from,
            is_unread: false,
            is_cut: false,
            size: 0,
        }
    }

    pub fn sender(&self) -> &str {
        self.from.first().map_or("", |(_, address)| address)
    }

    fn when(&self, zone: Zone) -> String {
        self.date.map_or("no date".into(), |date| local_time(date - date.rem_euclid(60), zone))
    }

    pub fn line(&self, zone: Zone) -> String {
        let people = if self.id.folder == super::INBOX {
            format!("from {}", shown(&self.from))
        } else {
            format!("from {} to {}", shown(&self.from), shown(&self.to))
        };
        let unread = if self.is_unread { ", unread" } else { "" };
        format!(
            "{} ({}{unread}) {}: {}",
            self.id,
            self.when(zone),
            text::shorten(&people, 250),
            text::shorten(&self.subject, 200)
        )
    }

    pub fn in_full(&self, zone: Zone) -> String {
        let some = |people: &[Person]| {
            let more = if people.len() > MAX_PEOPLE_SHOWN {
                format!(" and {} more", people.len() - MAX_PEOPLE_SHOWN)
            } else {
                String::new()
            };
            shown(&people[..people.len().min(MAX_PEOPLE_SHOWN)]) + &more
        };
        let files: Vec<_> = self
            .body
            .attachments
            .iter()
            .map(|(name, content)| {
                format!("{} ({} bytes)", text::shorten(name, 200), content.len())
            })
            .collect();
        let fields = [
            ("Id", self.id.to_string()),
            ("From", some(&self.from)),
            ("Reply-To", some(&self.reply_to)),
            ("To", some(&self.to)),
            ("Cc", some(&self.cc)),
            ("Date", self.when(zone)),
            ("Subject", text::shorten(&self.subject, 1000).into()),
            ("Attachments", text::list(&files, 50, ", ")),
        ];
        let fields = fields
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("{name}: {value}\n"));
        format!("{}\n{}", fields.collect::<String>(), self.body.text)
    }
}
