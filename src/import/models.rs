//! Another agent's name for a model, as Steward's `model` section.

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};

use super::source::{Source, hide};
use crate::config::ServiceUrl;

/// Each with its names, its URL, and the variables that hold its key.
const PROVIDERS: [(&[&str], &str, &[&str]); 10] = [
    (&["openrouter"], "https://openrouter.ai/api/v1", &["OPENROUTER_API_KEY"]),
    (&["anthropic"], "https://api.anthropic.com", &["ANTHROPIC_API_KEY"]),
    (&["openai", "openai-api"], "https://api.openai.com/v1", &["OPENAI_API_KEY"]),
    (
        &["gemini", "google"],
        "https://generativelanguage.googleapis.com/v1beta/openai",
        &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    ),
    (&["deepseek"], "https://api.deepseek.com/v1", &["DEEPSEEK_API_KEY"]),
    (&["xai"], "https://api.x.ai/v1", &["XAI_API_KEY"]),
    (&["groq"], "https://api.groq.com/openai/v1", &["GROQ_API_KEY"]),
    (&["mistral"], "https://api.mistral.ai/v1", &["MISTRAL_API_KEY"]),
    (&["ollama"], "http://localhost:11434/v1", &[]),
    (&["lmstudio"], "http://localhost:1234/v1", &["LM_API_KEY"]),
];

pub struct Wanted {
    pub name: String,
    /// Empty if the keys decide, and "custom" for a server of the owner's choosing.
    pub provider: String,
    pub url: Value,
    pub key: Value,
    pub api: String,
}

impl Wanted {
    /// The URL is always given, so that a key goes only where it went before.
    pub fn settings(&self, source: &Source) -> Result<Map<String, Value>> {
        let key_in = |variables: &[&str]| variables.iter().find_map(|name| source.variable(name));
        let url = source.resolve(&self.url)?.map(ServiceUrl::try_from).transpose();
        let url = url.map_err(anyhow::Error::msg)?;
        let is_at = |known: &str| {
            let known = url::Url::parse(known).map(|known| known.origin()).ok();
            url.as_ref().map(|url| url.url().origin()) == known
        };
        let provider = PROVIDERS.iter().find(|(names, known, variables)| match &*self.provider {
            "" if url.is_none() => key_in(variables).is_some(),
            "" | "custom" => is_at(known),
            named => names.contains(&named),
        });
        if provider.is_none() && !["", "custom"].contains(&&*self.provider) && self.key.is_null() {
            bail!("the provider {} is unknown, or needs a subscription's login", self.provider);
        }
        let (names, usual_url, variables) = provider.copied().unwrap_or_default();
        let mut url = match &url {
            // Another provider's URL is left over from an earlier choice, and must not get this key.
            Some(url)
                if provider.is_none() || !PROVIDERS.iter().any(|(_, known, _)| is_at(known)) =>
            {
                url.as_str().to_owned()
            }
            _ => provider
                .map(|_| usual_url.to_owned())
                .context("it is not plain which server has it")?,
        };
        // OpenClaw lets a bare name stand for its variable.
        let key = source.resolve(&self.key).context("its key")?;
        let key = key.map(|key| source.variable(&key).unwrap_or(key)).or(key_in(variables));
        let api = match &*self.api {
            "" if names == ["anthropic"] => Some("anthropic"),
            "" => None,
            "chat_completions" | "openai-completions" | "google-generative-ai" => Some("chat"),
            "codex_responses" | "openai-responses" => Some("responses"),
            "anthropic_messages" | "anthropic-messages" => Some("anthropic"),
            "ollama" => {
                url = format!("{}/v1", url.trim_end_matches("/v1"));
                Some("chat")
            }
            other => bail!("Steward does not speak the API {other}"),
        };
        // Only a router wants the maker's name before the model's.
        let is_makers =
            |(maker, _): &(&str, &str)| names.contains(maker) && names != ["openrouter"];
        let name =
            self.name.split_once('/').filter(is_makers).map_or(&*self.name, |(_, name)| name);
        let name = if names == ["anthropic"] { name.replace('.', "-") } else { name.into() };
        key.iter().for_each(|key| hide(key));
        let settings = [
            ("name", Some(name)),
            ("base_url", Some(url)),
            ("api", api.map(String::from)),
            ("api_key", key),
        ];
        Ok(settings
            .into_iter()
            .filter_map(|(key, value)| Some((key.into(), value?.into())))
            .collect())
    }
}
