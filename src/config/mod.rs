//! config.yaml, the environment and the home they belong to.

mod accounts;
mod backup;
mod environment;
mod folder_grant;
mod given;
mod heartbeat;
mod home;
pub mod keys;
mod load;
mod mcp;
mod memory;
mod model;
mod secret;
mod short;
mod voice;
pub mod yaml;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use url::Url;

pub use self::accounts::{
    DavConfig, MailConfig, MailServer, Password, SearchConfig, SearchProvider,
};
pub use self::backup::BackupConfig;
pub use self::folder_grant::FolderGrant;
pub use self::given::Given;
pub use self::heartbeat::HeartbeatConfig;
pub use self::home::{FIRST_SOUL, Home, decode_text, read_text, write_private};
pub use self::load::Loaded;
pub use self::mcp::{McpConfig, Word};
pub use self::memory::MemoryConfig;
pub use self::model::{Api, ModelConfig, ModelService, ModelSpec, Price, Provider, Servers};
pub use self::secret::{Secret, scrub};
pub use self::short::Short;
pub use self::voice::VoiceConfig;
use crate::net::HostAndPort;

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
    pub heartbeat: HeartbeatConfig,
    pub memory: MemoryConfig,
    pub search: SearchConfig,
    pub calendars: BTreeMap<String, DavConfig>,
    pub contacts: BTreeMap<String, DavConfig>,
    pub mail: BTreeMap<String, MailConfig>,
    pub voice: VoiceConfig,
    pub share: ShareConfig,
    pub browser: BrowserConfig,
    pub backup: BackupConfig,
    #[serde(alias = "mcp_servers", alias = "mcpServers")]
    pub mcp: BTreeMap<String, McpConfig>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TelegramConfig {
    pub token: Option<Secret>,
    pub owners: Vec<u64>,
    pub members: Vec<Short<Member>>,
    /// The groups in which the owner's memory and folders may be used.
    pub groups: Vec<i64>,
    pub api_url: ServiceUrl,
}

/// Someone who may give instructions, and what of the owner's they may use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub id: u64,
    pub name: Option<String>,
    #[serde(default)]
    pub folders: BTreeMap<String, Access>,
    #[serde(default)]
    pub memory: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpConfig {
    pub listen: SocketAddr,
    pub token: Option<Secret>,
    /// Further names under which the console may be opened.
    pub hosts: Vec<HostAndPort>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ShareConfig {
    /// Where the owner's devices reach Steward's HTTP port. Without it, nothing is served.
    pub url: Option<ServiceUrl>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BrowserConfig {
    /// Without it, there is no browser.
    pub image: Option<String>,
    #[serde(with = "humantime_serde")]
    pub idle: Duration,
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
    pub run_tokens: u64,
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

impl std::str::FromStr for Member {
    type Err = &'static str;

    fn from_str(id: &str) -> Result<Self, Self::Err> {
        Ok(Self { id: id.parse().map_err(|_| "a numeric user id")?, ..Self::default() })
    }
}

impl Default for TelegramConfig {
    fn default() -> Self {
        Self {
            token: None,
            owners: Vec::new(),
            members: Vec::new(),
            groups: Vec::new(),
            api_url: ServiceUrl::known("https://api.telegram.org"),
        }
    }
}

impl Default for HttpConfig {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 8080).into(), token: None, hosts: Vec::new() }
    }
}

impl Default for BrowserConfig {
    fn default() -> Self {
        Self { image: None, idle: Duration::from_mins(10) }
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
        Self { daily_tokens: 2_000_000, run_tokens: 500_000, steps: 40, outward_writes: 20 }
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
