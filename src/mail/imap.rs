//! A connection to an account's IMAP server. Reading marks nothing as read.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_imap::imap_proto::{MailboxDatum, Response, Status};
use async_imap::types::{Fetch, Flag, NameAttribute};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use chrono::NaiveDate;
use futures_util::TryStreamExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::body::Body;
use super::{Account, Letter, Login, MailId};
use crate::net::{Net, SecureStream};
use crate::text;

pub const INBOX: &str = "INBOX";
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: u32 = 50 << 20;
/// A server that is moved can give every message a new date.
const MAX_CAUGHT_UP: usize = 200;
const LONGEST_TERM: usize = 500;
/// Routers forget a silent connection, and a server with no IDLE is looked at this often.
const LONGEST_IDLE: Duration = Duration::from_mins(5);
const POLL: Duration = Duration::from_mins(1);

pub struct Session {
    imap: async_imap::Session<SecureStream>,
    account: String,
    /// The one that is open, as it is shown.
    folder: String,
    can_idle: bool,
    /// A message came during the latest search, which may not have it.
    has_news: bool,
}

pub struct Folder {
    /// As the server spells it.
    raw: String,
    pub name: String,
    /// Such as "sent".
    role: Option<&'static str>,
}

#[derive(Default)]
pub struct Filter<'a> {
    /// IMAP's name for a field, and what it must hold.
    pub terms: Vec<(&'static str, &'a str)>,
    pub since: Option<NaiveDate>,
    pub before: Option<NaiveDate>,
    pub is_unread: bool,
    pub after_uid: Option<u32>,
}

struct Sasl(Option<String>);

impl async_imap::Authenticator for Sasl {
    type Response = String;

    /// A second challenge is a refusal, and wants an empty answer.
    fn process(&mut self, _: &[u8]) -> String {
        self.0.take().unwrap_or_default()
    }
}

async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, work).await.context("the mail server does not answer")?
}

/// From IMAP's own kind of UTF-7.
fn decoded(name: &str) -> String {
    let mut pieces = name.split('&');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |name, piece| {
        let (encoded, rest) = piece.split_once('-').unwrap_or(("", piece));
        let bytes = BASE64_STANDARD_NO_PAD.decode(encoded.replace(',', "/")).unwrap_or_default();
        name + &if encoded.is_empty() { "&".into() } else { encoding_rs::UTF_16BE.decode(&bytes).0 }
            + rest
    })
}

impl Filter<'_> {
    fn command(&self) -> Result<String> {
        let mut words = vec!["UNDELETED".to_owned()];
        for (field, term) in &self.terms {
            let term = text::one_line(&term.replace(char::is_control, " "));
            ensure!(term.len() <= LONGEST_TERM, "a search term can be {LONGEST_TERM} bytes long");
            words.push(match term.is_ascii() {
                true => format!("{field} \"{}\"", term.replace('\\', "\\\\").replace('"', "\\\"")),
                false => format!("{field} {{{}+}}\r\n{term}", term.len()),
            });
        }
        let days = [("SINCE", self.since), ("BEFORE", self.before)];
        words
            .extend(days.iter().filter_map(|(field, day)| {
                Some(format!("{field} {}", (*day)?.format("%d-%b-%Y")))
            }));
        words.extend(self.is_unread.then(|| "UNSEEN".into()));
        words.extend(self.after_uid.map(|uid| format!("UID {}:*", uid.saturating_add(1))));
        let words = words.join(" ");
        Ok(format!("UID SEARCH {}{words}", if words.is_ascii() { "" } else { "CHARSET UTF-8 " }))
    }
}

impl Account {
    pub async fn open(&self, net: &Net) -> Result<Session> {
        let server = &self.config.imap;
        let port = server.port.unwrap_or(if server.uses_starttls { 143 } else { 993 });
        let open = async {
            let (login, mut stream) =
                (self.login_at(server, port, net).await?, Net::dial(&server.host, port).await?);
            if server.uses_starttls {
                // Whatever else came before TLS is dropped with this reader.
                let (mut plain, mut said) =
                    (BufReader::new((&mut stream).take(64 * 1024)), String::new());
                plain.read_line(&mut said).await?;
                plain.get_mut().get_mut().write_all(b"s STARTTLS\r\n").await?;
                while !said.starts_with("s ") {
                    said.clear();
                    ensure!(plain.read_line(&mut said).await? > 0, "it hung up");
                }
                ensure!(said.to_uppercase().starts_with("S OK"), "it offers no TLS");
            }
            let mut client = async_imap::Client::new(Net::secure(stream, &server.host).await?);
            if !server.uses_starttls {
                client.read_response().await?.context("it hung up")?;
            }
            let session = match &login {
                Login::Password(own) if own.expose().is_ascii() && self.user().is_ascii() => {
                    client.login(self.user(), own.expose()).await
                }
                Login::Password(own) => {
                    client
                        .authenticate(
                            "PLAIN",
                            Sasl(Some(format!("\0{}\0{}", self.user(), own.expose()))),
                        )
                        .await
                }
                Login::Token(own) => {
                    client
                        .authenticate(
                            "XOAUTH2",
                            Sasl(Some(format!(
                                "user={}\x01auth=Bearer {}\x01\x01",
                                self.user(),
                                own.expose()
                            ))),
                        )
                        .await
                }
            };
            // Its own words could quote the password.
            match session {
                Ok(session) => Ok(session),
                Err((async_imap::error::Error::No(_) | async_imap::error::Error::Bad(_), _)) => {
                    Err(self.refused(&login, net).await)
                }
                Err(_) => bail!("it hung up at the login"),
            }
        };
        let imap = patiently(open).await.with_context(|| format!("{}:{port}", server.host))?;
        Ok(Session {
            imap,
            account: self.name.clone(),
            folder: String::new(),
            can_idle: false,
            has_news: false,
        })
    }
}

impl Session {
    pub async fn folders(&mut self) -> Result<Vec<Folder>> {
        let listed: Vec<_> = patiently(async {
            Ok(self.imap.list(Some(""), Some("*")).await?.try_collect().await?)
        })
        .await?;
        let folder = |own: async_imap::types::Name| {
            let role = own.attributes().iter().find_map(|kind| match kind {
                NameAttribute::Sent => Some("sent"),
                NameAttribute::Drafts => Some("drafts"),
                NameAttribute::Archive | NameAttribute::All => Some("archive"),
                NameAttribute::Junk => Some("spam"),
                NameAttribute::Trash => Some("trash"),
                _ => None,
            });
            (!own.attributes().contains(&NameAttribute::NoSelect)).then(|| Folder {
                raw: own.name().into(),
                name: decoded(own.name()),
                role,
            })
        };
        Ok(listed.into_iter().filter_map(folder).collect())
    }

    /// By its name, or by its role.
    async fn folder(&mut self, wanted: &str) -> Result<Folder> {
        if wanted.eq_ignore_ascii_case(INBOX) {
            return Ok(Folder { raw: INBOX.into(), name: INBOX.into(), role: None });
        }
        let (mut all, lower) = (self.folders().await?, wanted.to_lowercase());
        let is_like = |own: &Folder| {
            let last = own.name.rsplit(['/', '.']).next().unwrap_or_default().to_lowercase();
            own.name.to_lowercase() == lower
                || last == lower
                || (lower == "sent" && last.starts_with("sent "))
        };
        let at = all
            .iter()
            .position(|own| own.name == wanted)
            .or(all.iter().position(|own| own.role == Some(&lower)))
            .or(all.iter().position(is_like));
        let names: Vec<_> = all.iter().map(|own| own.name.clone()).collect();
        Ok(all.swap_remove(at.with_context(|| {
            format!("there is no such folder, only {}", text::list(&names, 60, ", "))
        })?))
    }

    /// Opens it for reading. Returns its UIDVALIDITY, and the highest UID that it has given out.
    pub async fn examine(&mut self, wanted: &str) -> Result<(u32, u32)> {
        let Folder { raw, name, .. } = self.folder(wanted).await?;
        let opened = patiently(async { Ok(self.imap.examine(raw).await?) }).await?;
        self.folder = name;
        let last = match opened.uid_next {
            Some(next) => next.saturating_sub(1),
            None => self.search(&Filter::default()).await?.pop().unwrap_or(0),
        };
        Ok((opened.uid_validity.context("the mail server hung up")?, last))
    }

    /// Oldest first. The library's own search takes a refusal for "none".
    pub async fn search(&mut self, filter: &Filter<'_>) -> Result<Vec<u32>> {
        patiently(async {
            let (asked, mut found) = (self.imap.run_command(filter.command()?).await?, Vec::new());
            self.has_news = false;
            loop {
                match self.imap.read_response().await?.context("the mail server hung up")?.parsed()
                {
                    Response::MailboxData(MailboxDatum::Search(uids)) => found.extend(uids),
                    Response::MailboxData(MailboxDatum::Exists(_)) => self.has_news = true,
                    Response::Done { tag, status: Status::Ok, .. } if *tag == asked => break,
                    Response::Done { .. } => bail!("the mail server refused the search"),
                    _ => {}
                }
            }
            // A range up to "*" always has the last one.
            found.retain(|uid| filter.after_uid.is_none_or(|after| *uid > after));
            found.sort_unstable();
            Ok(found)
        })
        .await
    }

    async fn fetch(&mut self, uids: &[u32], items: &str) -> Result<Vec<Fetch>> {
        let set = uids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let fetch = async {
            let fetched: Vec<Fetch> = self
                .imap
                .uid_fetch(set, format!("(UID FLAGS RFC822.SIZE {items})"))
                .await?
                .try_collect()
                .await?;
            let fetched: Vec<_> = fetched
                .into_iter()
                .filter(|own| own.uid.is_some_and(|uid| uids.contains(&uid)) && own.size.is_some())
                .collect();
            // The library takes a refusal for "gone" here too.
            let mut missing = uids.to_vec();
            missing.retain(|uid| fetched.iter().all(|own| own.uid != Some(*uid)));
            if let Some(first) = missing.first() {
                let there = self
                    .search(&Filter { after_uid: Some(first.saturating_sub(1)), ..<_>::default() })
                    .await?;
                missing.retain(|uid| there.contains(uid));
                ensure!(
                    missing.is_empty(),
                    "the mail server will not give out message {}",
                    missing[0]
                );
            }
            Ok(fetched)
        };
        if uids.is_empty() {
            Ok(Vec::new())
        } else {
            timeout(5 * PATIENCE, fetch).await.context("the mail server does not answer")?
        }
    }

    fn letter(&self, fetched: &Fetch, raw: Option<&[u8]>) -> Letter {
        let id = MailId {
            account: self.account.clone(),
            folder: self.folder.clone(),
            uid: fetched.uid.unwrap_or_default(),
        };
        Letter {
            is_unread: fetched.flags().all(|flag| flag != Flag::Seen),
            size: fetched.size.unwrap_or_default(),
            ..Letter::parse(id, raw.unwrap_or_default())
        }
    }

    /// With no text, newest first.
    pub async fn headers(&mut self, uids: &[u32]) -> Result<Vec<Letter>> {
        let mut letters: Vec<_> = self
            .fetch(uids, "BODY.PEEK[HEADER]")
            .await?
            .iter()
            .map(|own| self.letter(own, own.header()))
            .collect();
        letters.sort_by_key(|letter| std::cmp::Reverse(letter.id.uid));
        Ok(letters)
    }

    /// `None` if it is gone. Of one over 50 MiB, only the start.
    pub async fn read(&mut self, uid: u32) -> Result<Option<Letter>> {
        let Some(letter) = self.headers(&[uid]).await?.pop() else { return Ok(None) };
        let is_cut = letter.size > MAX_MESSAGE_BYTES;
        let part = if is_cut { "BODY.PEEK[]<0.1000000>" } else { "BODY.PEEK[]" };
        let Some(whole) = self.fetch(&[uid], part).await?.pop() else { return Ok(None) };
        let unread =
            |why| Body { text: format!("[Its text could not be read: {why}]"), ..<_>::default() };
        let body = Body::of(whole.body().unwrap_or_default()).await.unwrap_or_else(unread);
        Ok(Some(Letter { is_cut, body, ..letter }))
    }

    /// The last UID that the open folder had at that time. `newest` is its last now.
    pub async fn last_at(&mut self, time: i64, newest: u32) -> Result<u32> {
        let since =
            chrono::DateTime::from_timestamp(time, 0).and_then(|time| time.date_naive().pred_opt());
        let found = self.search(&Filter { since, ..<_>::default() }).await?;
        let fetched =
            self.fetch(&found[found.len().saturating_sub(MAX_CAUGHT_UP)..], "INTERNALDATE").await?;
        let later = fetched
            .iter()
            .filter(|own| own.internal_date().is_some_and(|date| date.timestamp() > time));
        Ok(later.filter_map(|own| own.uid?.checked_sub(1)).fold(newest, u32::min))
    }

    pub async fn append(&mut self, folder: &str, flags: &str, message: &[u8]) -> Result<()> {
        let raw = self.folder(folder).await?.raw;
        timeout(5 * PATIENCE, self.imap.append(raw, Some(flags), None, message))
            .await
            .context("the mail server does not answer")?
            .map_err(Into::into)
    }

    pub async fn prepare_to_wait(&mut self) -> Result<()> {
        self.can_idle =
            patiently(async { Ok(self.imap.capabilities().await?.has_str("IDLE")) }).await?;
        Ok(())
    }

    /// For right after a search that found nothing. Returns once something may have happened in the open folder.
    pub async fn wait(self) -> Result<Self> {
        if !self.can_idle {
            tokio::time::sleep(POLL).await;
            return Ok(self);
        }
        let (news, has_news) = (self.imap.unsolicited_responses.clone(), self.has_news);
        while news.try_recv().is_ok() {}
        let mut idle = self.imap.idle();
        patiently(async { Ok(idle.init().await?) }).await?;
        if !has_news && news.is_empty() {
            let (waiting, _goes_on) = idle.wait_with_timeout(LONGEST_IDLE);
            let _ = timeout(LONGEST_IDLE, waiting).await;
        }
        Ok(Self { imap: patiently(async { Ok(idle.done().await?) }).await?, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_stays_one_term_and_a_folder_is_named_in_its_own_script() {
        let command =
            |term| Filter { terms: vec![("TEXT", term)], ..<_>::default() }.command().unwrap();
        assert_eq!(
            command("a\" OR \\\r\nb DELETE x"),
            r#"UID SEARCH UNDELETED TEXT "a\" OR \\ b DELETE x""#
        );
        assert_eq!(command("é\r\n"), "UID SEARCH CHARSET UTF-8 UNDELETED TEXT {2+}\r\né");
        assert_eq!(decoded("Entw&APw-rfe &- &U,BTFw-"), "Entwürfe & 台北");
    }
}
