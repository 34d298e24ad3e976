//! The `model` section, and how its gaps are filled: which server, which API, which key.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Secret, ServiceUrl, Short};

const AMBIGUOUS_KEY: &str = "it is not plain which server that key is for; give its URL too, such as https://api.openai.com/v1";
const NO_NAME: &str = "that server has no default model; give a name";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    pub api: Option<Api>,
    pub name: Option<String>,
    pub base_url: Option<ServiceUrl>,
    pub api_key: Option<Secret>,
    pub reasoning_effort: Option<String>,
    /// The longest silence from the server, before or within a reply.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// The tokens that a request and its reply are kept within.
    pub window: u32,
    pub vision: bool,
    pub price: Option<Price>,
    pub fallbacks: Vec<Short<ModelConfig>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    Chat,
    Responses,
    Anthropic,
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "prices such as {input: 2, cached: 0.1, output: 10}")]
pub struct Price {
    pub input: f64,
    pub cached: Option<f64>,
    pub output: f64,
}

/// A model with nothing left open.
#[derive(Clone, Debug)]
pub struct ModelSpec {
    pub api: Api,
    pub name: String,
    pub url: ServiceUrl,
    pub key: Option<Secret>,
    /// The rest, as it was set.
    pub settings: ModelConfig,
    /// Compose's local server, which may not have been started.
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    OpenAi,
    Anthropic,
    Gemini,
    DeepSeek,
    OpenRouter,
}

/// What the environment says of servers and their keys.
#[derive(Clone, Debug, Default)]
pub struct Servers {
    pub openai: Option<ServiceUrl>,
    pub anthropic: Option<ServiceUrl>,
    pub local: Option<ServiceUrl>,
    pub local_window: Option<u32>,
    /// A key goes to the server beside it, and nowhere else.
    pub keys: Vec<(ServiceUrl, Secret)>,
}

/// A model for embeddings or audio, on a server with OpenAI's API.
#[derive(Clone, Debug)]
pub struct ModelService {
    pub url: ServiceUrl,
    pub model: String,
    pub key: Option<Secret>,
}

impl Default for ModelConfig {
    fn default() -> Self {
        let (api, name, base_url, api_key, reasoning_effort, price, fallbacks) = <_>::default();
        Self {
            api,
            name,
            base_url,
            api_key,
            reasoning_effort,
            timeout: Duration::from_mins(5),
            window: 100_000,
            vision: true,
            price,
            fallbacks,
        }
    }
}

impl std::str::FromStr for ModelConfig {
    type Err = std::convert::Infallible;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Ok(Self { name: Some(name.into()), ..Self::default() })
    }
}

impl Api {
    pub const NAMES: [(&str, Self); 3] =
        [("chat", Self::Chat), ("responses", Self::Responses), ("anthropic", Self::Anthropic)];
}

impl Provider {
    /// Each with its URL, the starts of its models' names, and the starts that only its keys have.
    const ALL: [(Self, &str, &[&str], &[&str]); 5] = [
        (Self::OpenAi, "https://api.openai.com/v1", &["gpt-"], &["sk-proj-", "sk-svcacct-"]),
        (Self::Anthropic, "https://api.anthropic.com", &["claude-"], &["sk-ant-"]),
        (
            Self::Gemini,
            "https://generativelanguage.googleapis.com/v1beta/openai",
            &["gemini-"],
            &["AIza"],
        ),
        (Self::DeepSeek, "https://api.deepseek.com/v1", &["deepseek-"], &[]),
        (Self::OpenRouter, "https://openrouter.ai/api/v1", &[], &["sk-or-"]),
    ];

    fn url(self) -> ServiceUrl {
        ServiceUrl::known(Self::ALL[self as usize].1)
    }

    pub fn at(url: &ServiceUrl) -> Option<Self> {
        let mut all = Self::ALL.iter().map(|(provider, ..)| *provider);
        all.find(|provider| provider.url().url().origin() == url.url().origin())
    }

    fn of_model(name: &str) -> Option<Self> {
        // Open weights, such as gpt-oss and deepseek-r1:8b, are served by anyone.
        let is_hosted = !name.contains([':', '/']) && !name.starts_with("gpt-oss");
        let has = |starts: &[&str]| is_hosted && starts.iter().any(|start| name.starts_with(start));
        Self::ALL.iter().find(|(_, _, names, _)| has(names)).map(|(provider, ..)| *provider)
    }

    fn of_key(key: &Secret) -> Option<Self> {
        let has = |starts: &[&str]| starts.iter().any(|start| key.expose().starts_with(start));
        Self::ALL.iter().find(|(.., keys)| has(keys)).map(|(provider, ..)| *provider)
    }
}

impl Servers {
    /// A provider's key goes only to its own server.
    pub fn service(
        &self,
        model: &Option<String>,
        url: &Option<ServiceUrl>,
        key: &Option<Secret>,
    ) -> Option<ModelService> {
        let url = url.clone().unwrap_or_else(|| self.url_of(Provider::OpenAi));
        let known = self.keys.iter().find(|(server, _)| *server == url).map(|(_, key)| key.clone());
        Some(ModelService { model: model.clone()?, key: key.clone().or(known), url })
    }

    pub fn url_of(&self, provider: Provider) -> ServiceUrl {
        let named = match provider {
            Provider::OpenAi => &self.openai,
            Provider::Anthropic => &self.anthropic,
            _ => &None,
        };
        named.clone().unwrap_or_else(|| provider.url())
    }

    fn key_for(&self, url: &ServiceUrl) -> Option<&Secret> {
        let is_same_provider =
            |other| Provider::at(url).is_some_and(|this| Provider::at(other) == Some(this));
        let found = self.keys.iter().find(|(other, _)| other == url || is_same_provider(other));
        found.map(|(_, key)| key)
    }

    fn with_key(&self, provider: Provider) -> Option<ServiceUrl> {
        Some(self.url_of(provider)).filter(|url| self.key_for(url).is_some())
    }

    /// A fallback, or a model named in chat, stays on the server of the one that it is `beside`
    /// unless its name or key belongs to a provider.
    pub fn resolve(
        &self,
        config: &ModelConfig,
        beside: Option<&ModelSpec>,
    ) -> Result<ModelSpec, &'static str> {
        let url = match (&config.base_url, beside) {
            (Some(url), _) => url.clone(),
            (None, Some(other)) => self.server_beside(config, other)?,
            (None, None) => self.first_server(config),
        };
        let (same, provider) = (beside.filter(|other| other.url == url), Provider::at(&url));
        let is_anthropic = provider == Some(Provider::Anthropic)
            || (self.anthropic.as_ref() == Some(&url) && self.openai.as_ref() != Some(&url));
        let api = config.api.or(same.map(|same| same.api)).unwrap_or(match provider {
            _ if is_anthropic => Api::Anthropic,
            Some(Provider::OpenAi) => Api::Responses,
            _ => Api::Chat,
        });
        let is_optional = self.local.as_ref() == Some(&url);
        let name = config.name.as_deref().or(same.map(|same| same.name.as_str()));
        let name = name.map_or_else(|| default_name(api, provider, is_optional), Ok)?;
        let key = (config.api_key.as_ref())
            .or(same.and_then(|same| same.key.as_ref()))
            .or(self.key_for(&url));
        let (mut settings, usual) =
            (ModelConfig { fallbacks: Vec::new(), ..config.clone() }, ModelConfig::default());
        // These two are mostly the server's.
        if let Some(ModelSpec { settings: shared, .. }) = same {
            settings.window =
                if config.window == usual.window { shared.window } else { config.window };
            settings.timeout =
                if config.timeout == usual.timeout { shared.timeout } else { config.timeout };
        }
        settings.window =
            settings.window.min(self.local_window.filter(|_| is_optional).unwrap_or(u32::MAX));
        Ok(ModelSpec { api, name: name.into(), key: key.cloned(), url, settings, is_optional })
    }

    fn first_server(&self, config: &ModelConfig) -> ServiceUrl {
        let of_name = config.name.as_deref().and_then(Provider::of_model);
        let provider = match (config.api, &config.api_key) {
            (Some(Api::Anthropic), _) => Provider::Anthropic,
            _ if self.openai.is_some() => Provider::OpenAi,
            (_, Some(key)) => Provider::of_key(key).or(of_name).unwrap_or(Provider::OpenAi),
            (api, None) => {
                let anthropic = api.is_none().then_some(Provider::Anthropic);
                let mut wanted = [of_name, Some(Provider::OpenAi), anthropic].into_iter().flatten();
                let keyed = wanted.find_map(|provider| self.with_key(provider));
                let url = keyed.or(self.anthropic.clone()).or(self.local.clone());
                return url.unwrap_or_else(|| Provider::OpenAi.url());
            }
        };
        self.url_of(provider)
    }

    fn server_beside(
        &self,
        config: &ModelConfig,
        other: &ModelSpec,
    ) -> Result<ServiceUrl, &'static str> {
        let of_name = config.name.as_deref().and_then(Provider::of_model);
        let other_provider = Provider::at(&other.url);
        // Such a server has no models but its own, and takes no keys but its own.
        let is_closed = other.is_optional
            || other_provider.is_some_and(|provider| provider != Provider::OpenRouter);
        let Some(key) = &config.api_key else {
            let elsewhere = of_name.map(|provider| match is_closed {
                true => Some(self.url_of(provider)),
                false => self.with_key(provider),
            });
            return Ok(elsewhere.flatten().unwrap_or_else(|| other.url.clone()));
        };
        match (Provider::of_key(key), of_name.map(|provider| self.url_of(provider))) {
            // The provider's variable may name a proxy for it, or another vendor altogether.
            (Some(provider), _) => {
                let url = self.url_of(provider);
                let is_proxy = self.key_for(&url).and_then(Provider::of_key) == Some(provider);
                (Provider::at(&url) == Some(provider) || is_proxy)
                    .then_some(url)
                    .ok_or(AMBIGUOUS_KEY)
            }
            (None, Some(url)) if is_closed || url == other.url => Ok(url),
            (None, None) if other_provider.is_none() && !is_closed => Ok(other.url.clone()),
            _ => Err(AMBIGUOUS_KEY),
        }
    }
}

fn default_name(
    api: Api,
    provider: Option<Provider>,
    is_local: bool,
) -> Result<&'static str, &'static str> {
    Ok(match (api, provider) {
        _ if is_local => "local",
        (_, Some(Provider::Gemini | Provider::DeepSeek | Provider::OpenRouter)) => {
            return Err(NO_NAME);
        }
        (Api::Anthropic, _) => "claude-sonnet-5-5",
        (Api::Responses, _) => "gpt-6.2-sol",
        // Later ones take tools only on Responses.
        (Api::Chat, _) => "gpt-5.4",
    })
}

impl ModelSpec {
    pub const NOT_SET_UP: &str = "No model is set up. Choose one in the console, or send me /model and a key; or set \
        OPENAI_API_KEY, ANTHROPIC_API_KEY, or OPENAI_BASE_URL for a compatible server, and restart Steward.";

    /// What keeps the model from being used at all. A server of one's own may need no key.
    pub fn missing(&self) -> Option<&'static str> {
        let needs_key =
            [Provider::OpenAi, Provider::Anthropic].map(Some).contains(&self.provider());
        (self.key.is_none() && needs_key).then_some(Self::NOT_SET_UP)
    }

    pub fn provider(&self) -> Option<Provider> {
        Provider::at(&self.url)
    }
}

impl std::fmt::Display for ModelSpec {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} at {}", self.name, self.url.as_str())
    }
}

impl From<ModelSpec> for ModelConfig {
    fn from(ModelSpec { api, name, url, key, settings, .. }: ModelSpec) -> Self {
        Self { api: Some(api), name: Some(name), base_url: Some(url), api_key: key, ..settings }
    }
}
