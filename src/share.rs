//! The one folder that Steward serves, and its podcast feed. No sandbox and no file tool sees it.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::config::{Home, Secret, ServiceUrl, read_text, write_private};
use crate::text;

pub const FEED: &str = "podcast.xml";
const MAX_FILES: usize = 10_000;
const LONGEST_NAME: usize = 200;
const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub struct Share {
    pub folder: PathBuf,
    url: ServiceUrl,
    token: Secret,
}

pub struct Shared {
    pub name: String,
    pub bytes: u64,
    pub since: DateTime<Utc>,
}

impl Share {
    pub fn open(home: &Home, url: &ServiceUrl) -> Result<Self> {
        let (folder, file) = (home.join("share"), home.state().join("share-token"));
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        let mut token = read_text(&file, 1024)?.trim().to_owned();
        if token.is_empty() {
            token = text::random_id(16);
            write_private(&file, token.as_bytes())?;
        }
        let is_fit = token.len() >= 32 && token.bytes().all(|byte| byte.is_ascii_alphanumeric());
        ensure!(
            is_fit,
            "{} holds no token of 32 letters and digits; delete it for a new one",
            file.display()
        );
        Ok(Self { folder, url: url.clone(), token: token.try_into().map_err(anyhow::Error::msg)? })
    }

    /// Digests are compared so that the time taken says nothing of the token.
    pub fn admits(&self, token: &str) -> bool {
        text::digest(token) == text::digest(self.token.expose())
    }

    /// The folder is flat, and a hidden file in it is not served.
    pub fn is_name(name: &str) -> bool {
        (1..=LONGEST_NAME).contains(&name.len())
            && !name.starts_with('.')
            && !name.contains(|c: char| {
                c.is_control() || matches!(c, '/' | '\\' | '\u{fffe}' | '\u{ffff}')
            })
            && !name.eq_ignore_ascii_case(FEED)
    }

    /// It holds the token, so it is for the owner and not for the model.
    pub fn link_to(&self, name: &str) -> String {
        format!(
            "{}/share/{}/{}",
            self.url.as_str(),
            self.token.expose(),
            utf8_percent_encode(name, IN_A_PATH)
        )
    }

    /// The newest first.
    pub fn files(&self) -> Result<Vec<Shared>> {
        let mut files = Vec::new();
        for entry in self.folder.read_dir().context("cannot read the shared folder")?.flatten() {
            if let (Ok(name), Ok(found)) = (entry.file_name().into_string(), entry.metadata())
                && found.is_file()
                && Self::is_name(&name)
            {
                ensure!(files.len() < MAX_FILES, "the shared folder has over {MAX_FILES} files");
                files.push(Shared { name, bytes: found.len(), since: found.modified()?.into() });
            }
        }
        files.sort_by_key(|file| std::cmp::Reverse(file.since));
        Ok(files)
    }

    /// RSS, with an episode for each audio file.
    pub fn feed(&self) -> Result<String> {
        let mut feed = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
             <rss version=\"2.0\" xmlns:itunes=\"http://www.itunes.com/dtds/podcast-1.0.dtd\"><channel>\n\
             <title>Steward</title><link>{}</link><description>What Steward has read aloud for you.</description>\n\
             <itunes:block>Yes</itunes:block>\n",
            escaped(self.url.as_str())
        );
        for Shared { name, bytes, since } in self.files()? {
            let Some(media_type) = audio_type_of(&name) else { continue };
            writeln!(
                feed,
                "<item><title>{}</title><guid isPermaLink=\"false\">{}</guid><pubDate>{}</pubDate>\
                 <enclosure url=\"{}\" length=\"{bytes}\" type=\"{media_type}\"/></item>",
                escaped(name.rsplit_once('.').unwrap_or_default().0),
                &text::digest(&format!("{name} {bytes}"))[..32],
                since.to_rfc2822(),
                escaped(&self.link_to(&name)),
            )?;
        }
        Ok(feed + "</channel></rss>\n")
    }
}

/// For the formats that podcast apps play.
pub fn audio_type_of(name: &str) -> Option<&'static str> {
    Some(match &*name.rsplit_once('.')?.1.to_lowercase() {
        "mp3" => "audio/mpeg",
        "m4a" | "m4b" => "audio/x-m4a",
        "ogg" | "oga" | "opus" => "audio/ogg",
        "aac" => "audio/aac",
        "flac" => "audio/flac",
        "wav" => "audio/wav",
        _ => return None,
    })
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
