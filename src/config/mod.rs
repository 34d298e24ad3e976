//! config.yaml, the environment and the home they belong to.

mod environment;
mod home;
mod load;
mod secret;
pub mod yaml;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use url::Url;

pub use self::home::{Home, read_text, write_private};
pub use self::load::Loaded;
pub use self::secret::{Secret, scrub};

const OPENAI_HOST: &str = "api.openai.com";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub timezone: Zone,
    pub model: ModelConfig,
    pub telegram: TelegramConfig,
    pub http: HttpConfig,
    pub folders: BTreeMap<String, FolderConfig>,
    pub sandbox: SandboxConfig,
    pub undo: UndoConfig,
    pub budget: Budget,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    pub api: Api,
    pub name: String,
    pub base_url: ServiceUrl,
    pub api_key: Option<Secret>,
    pub reasoning_effort: Option<String>,
    /// The longest silence from the server, before or within a reply.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    Chat,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TelegramConfig {
    pub token: Option<Secret>,
    pub owners: Vec<u64>,
    pub api_url: ServiceUrl,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpConfig {
    pub listen: SocketAddr,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a folder such as {path: ~/Notes, access: rw}")]
pub struct FolderConfig {
    pub path: PathBuf,
    #[serde(default)]
    pub access: Access,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    #[default]
    Rw,
    Ro,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxConfig {
    pub image: String,
    pub warm: usize,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub max_timeout: Duration,
    pub memory: ByteSize,
    pub cpus: f64,
    pub processes: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub daily_tokens: u64,
    pub steps: u32,
    pub outward_writes: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UndoConfig {
    #[serde(with = "humantime_serde")]
    pub keep: Duration,
    pub max_folder: ByteSize,
    pub min_free: ByteSize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Zone(pub Tz);

/// An http or https URL that is safe to show in a log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ServiceUrl(Url);

impl Default for ModelConfig {
    fn default() -> Self {
        Self {
            api: Api::Chat,
            name: "gpt-5.4".into(),
            base_url: ServiceUrl::known(&format!("https://{OPENAI_HOST}/v1")),
            api_key: None,
            reasoning_effort: None,
            timeout: Duration::from_mins(5),
        }
    }
}

impl ModelConfig {
    /// What keeps the model from being used at all. A server of one's own may need no key.
    pub fn missing(&self) -> Option<&'static str> {
        (self.api_key.is_none() && self.base_url.is_openai()).then_some(
            "No model is set up. Set OPENAI_API_KEY, or set OPENAI_BASE_URL to an \
             OpenAI-compatible server, and restart Steward.",
        )
    }
}

impl Default for TelegramConfig {
    fn default() -> Self {
        Self {
            token: None,
            owners: Vec::new(),
            api_url: ServiceUrl::known("https://api.telegram.org"),
        }
    }
}

impl Default for HttpConfig {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 8080).into() }
    }
}

impl Default for SandboxConfig {
    fn default() -> Self {
        Self {
            image: "steward-sandbox".into(),
            warm: 2,
            timeout: Duration::from_mins(2),
            max_timeout: Duration::from_mins(30),
            memory: ByteSize::gib(1),
            cpus: 2.0,
            processes: 256,
        }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self { daily_tokens: 2_000_000, steps: 40, outward_writes: 20 }
    }
}

impl UndoConfig {
    pub const LEAST_KEEP: Duration = Duration::from_hours(7 * 24);
}

impl Default for UndoConfig {
    fn default() -> Self {
        Self { keep: Self::LEAST_KEEP, max_folder: ByteSize::gib(20), min_free: ByteSize::gib(2) }
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self(Tz::UTC)
    }
}

impl Zone {
    pub fn now(self) -> chrono::DateTime<Tz> {
        chrono::Utc::now().with_timezone(&self.0)
    }
}

impl TryFrom<String> for Zone {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let zone = Tz::from_str_insensitive(name.trim_start_matches(':'));
        zone.map(Self).map_err(|_| "expected a time zone such as Europe/London")
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.0.name().into()
    }
}

impl ServiceUrl {
    fn known(url: &str) -> Self {
        Self(url.parse().expect("a valid URL"))
    }

    fn is_openai(&self) -> bool {
        self.0.scheme() == "https" && self.0.host_str() == Some(OPENAI_HOST)
    }

    pub fn url(&self) -> &Url {
        &self.0
    }

    /// With no slash at the end.
    pub fn as_str(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }
}

impl TryFrom<String> for ServiceUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(text.trim().trim_end_matches('/')).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("expected a URL that starts with http:// or https://")?;
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            return Err("expected a URL with no user, password or query in it");
        }
        Ok(Self(url))
    }
}

impl From<ServiceUrl> for String {
    fn from(url: ServiceUrl) -> Self {
        url.as_str().into()
    }
}
