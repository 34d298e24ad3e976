//! The owner's credentials for other services. Models and sandboxes get only placeholders for them.

mod placeholder;
mod scrub;
pub mod ssh;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use url::Url;

pub use self::placeholder::{fill, names_in, placeholder};
pub use self::scrub::Scrubber;
use crate::config::{Home, write_private};
use crate::net::{HostAndPort, Reach};

const MAX_SECRETS: usize = 200;
const MAX_NAME_BYTES: usize = 64;
/// A shorter one would be found by chance in a download, and masked there.
const VALUE_BYTES: std::ops::RangeInclusive<usize> = 8..=8192;
/// A secret is a variable in the sandbox, where these mean something else.
const RESERVED_NAMES: [&str; 9] =
    ["PATH", "HOME", "USER", "LANG", "TZ", "IFS", "PWD", "ENV", "TMPDIR"];

/// One file each, so that a command can add one while the core renews another.
pub struct Secrets {
    folder: PathBuf,
}

/// Its JSON is stored data.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stored {
    pub hosts: Vec<HostAndPort>,
    pub credential: Credential,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    Token(Hidden),
    Oauth2(Box<Oauth2>),
    Ssh(ssh::Key),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Oauth2 {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: Option<Hidden>,
    /// The client logs in with a Basic header, and not in the form.
    pub uses_basic: bool,
    pub access_token: Hidden,
    pub refresh_token: Option<Hidden>,
    /// Seconds since 1970.
    pub renew_at: Option<i64>,
    /// The server that its tokens are for, where the provider is to be told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
}

impl Oauth2 {
    /// With no tokens yet.
    pub fn new(token_url: Url, client_id: &str) -> Self {
        let (client_secret, uses_basic, refresh_token, renew_at, resource) = <_>::default();
        let (client_id, access_token) = (client_id.into(), Hidden::new(""));
        Self {
            token_url,
            client_id,
            client_secret,
            uses_basic,
            access_token,
            refresh_token,
            renew_at,
            resource,
        }
    }
}

/// Text that cannot be printed, only stored.
#[derive(Clone, Deserialize)]
pub struct Hidden(SecretString);

impl Hidden {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// One that can go in a header and be told apart in a response.
    pub fn token(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(
            text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' '),
            "the secret must be one line of ASCII, since it goes in a header"
        );
        let (least, most) = VALUE_BYTES.into_inner();
        ensure!(
            VALUE_BYTES.contains(&text.len()),
            "the secret must be {least} to {most} characters long"
        );
        Ok(Self::new(text))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl Serialize for Hidden {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.expose())
    }
}

impl Stored {
    pub fn is_for(&self, url: &Url) -> bool {
        self.hosts.iter().any(|host| host.covers(url))
    }

    pub fn is_header(&self) -> bool {
        !matches!(self.credential, Credential::Ssh(_))
    }

    pub fn kind(&self) -> &'static str {
        match self.credential {
            Credential::Token(_) => "token",
            Credential::Oauth2(_) => "oauth2",
            Credential::Ssh(_) => "ssh",
        }
    }

    pub fn host_list(&self) -> String {
        self.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }

    fn values(&self) -> Vec<&Hidden> {
        match &self.credential {
            Credential::Token(value) => vec![value],
            Credential::Oauth2(oauth) => {
                let others = [&oauth.refresh_token, &oauth.client_secret].into_iter().flatten();
                others.chain([&oauth.access_token]).collect()
            }
            Credential::Ssh(_) => Vec::new(),
        }
    }
}

/// The name as it is stored: that of an environment variable.
pub fn parse_name(written: &str) -> Result<String> {
    let name = written.to_ascii_uppercase().replace('-', "_");
    ensure!(
        name.len() <= MAX_NAME_BYTES
            && name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.bytes().all(placeholder::is_name_byte),
        "use up to {MAX_NAME_BYTES} letters, digits and _, starting with a letter"
    );
    ensure!(!RESERVED_NAMES.contains(&name.as_str()), "{name} is a variable of the sandbox itself");
    Ok(name)
}

impl Secrets {
    pub fn new(home: &Home) -> Self {
        Self { folder: home.secrets() }
    }

    pub fn names(&self) -> Vec<String> {
        let files = self.folder.read_dir().into_iter().flatten().flatten();
        let mut names: Vec<_> = files
            .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned()))
            .collect();
        names.sort();
        names
    }

    /// Leaves out one that cannot be read, which cannot be sent either.
    pub fn all(&self) -> BTreeMap<String, Stored> {
        let read = |name: String| self.get(&name).ok().map(|stored| (name, stored));
        self.names().into_iter().filter_map(read).collect()
    }

    pub fn get(&self, name: &str) -> Result<Stored> {
        match std::fs::read(self.file(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!("there is no secret {name}"),
            // The parser's own words could quote the value.
            bytes => serde_json::from_slice(&bytes?)
                .map_err(|_| anyhow!("the secret {name} is damaged; set it again")),
        }
    }

    pub fn set(&self, name: &str, stored: &Stored) -> Result<()> {
        let others = self.names().iter().filter(|other| *other != name).count();
        ensure!(others < MAX_SECRETS, "there are {MAX_SECRETS} secrets already; remove one");
        write_private(&self.file(name), &serde_json::to_vec(stored)?)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        ensure!(self.file(name).exists(), "there is no secret {name}");
        std::fs::remove_file(self.file(name)).with_context(|| format!("cannot remove {name}"))
    }

    /// Those that can go in a header to this URL's host.
    pub fn names_for(&self, url: &Url) -> Vec<String> {
        let bound =
            self.all().into_iter().filter(|(_, stored)| stored.is_header() && stored.is_for(url));
        bound.map(|(name, _)| name).collect()
    }

    pub fn occur_in(&self, text: &str) -> bool {
        self.all().values().flat_map(Stored::values).any(|value| text.contains(value.expose()))
    }

    pub fn masked(&self, text: &str) -> String {
        let mut scrubber = Scrubber::default();
        self.all().values().flat_map(Stored::values).for_each(|value| scrubber.add(value.expose()));
        crate::config::scrub(&String::from_utf8_lossy(&scrubber.whole(text.as_bytes())))
    }

    /// The SSH keys of this URL's host.
    pub fn keys_for(&self, url: &Url) -> Vec<String> {
        let bound =
            self.all().into_iter().filter(|(_, stored)| !stored.is_header() && stored.is_for(url));
        bound.map(|(name, _)| name).collect()
    }

    /// The secret, if it may be sent to this URL.
    pub fn for_use(&self, name: &str, url: &Url, reach: Reach) -> Result<Stored> {
        let stored = self.get(name)?;
        ensure!(stored.is_header(), "the secret {name} is an SSH key, which only ssh can use");
        ensure!(stored.is_for(url), "the secret {name} goes only to {}", stored.host_list());
        ensure!(
            url.scheme() == "https" || reach == Reach::Listed,
            "the secret {name} goes to a public host only over https"
        );
        Ok(stored)
    }

    /// Masks every secret of this URL's host, which may echo one that it got long ago.
    pub fn scrubber_for(&self, url: &Url) -> Scrubber {
        let mut scrubber = Scrubber::default();
        for stored in self.all().values().filter(|stored| stored.is_for(url)) {
            stored.values().into_iter().for_each(|value| scrubber.add(value.expose()));
        }
        scrubber
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.json"))
    }
}
