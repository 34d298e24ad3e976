//! The model and the keys that the owner gives in chat. They are kept apart from config.yaml.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::config::{
    Api, ModelConfig, ModelSpec, Secret, Servers, ServiceUrl, read_text, write_private,
};
use crate::protocol::key_among;
use crate::text;

const MAX_NAME_BYTES: usize = 200;
const MAX_KEYS: usize = 50;

pub struct Choices {
    pub file: PathBuf,
    pub servers: Servers,
    /// The model of the settings, and its fallbacks.
    pub configured: Vec<ModelSpec>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    chosen: Option<Chosen>,
    /// By the URL of their server.
    keys: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Chosen {
    name: String,
    api: Api,
    base_url: ServiceUrl,
    /// A digest of the configured model at the time. A later change there is the newer wish.
    instead_of: String,
}

impl Choices {
    fn read(&self) -> Result<Stored> {
        let text = read_text(&self.file, 1 << 20)?;
        // The parser's own words could quote a key.
        let damaged = |_| anyhow!("{} is damaged; delete it", self.file.display());
        if text.is_empty() {
            Ok(Stored::default())
        } else {
            serde_json::from_str(&text).map_err(damaged)
        }
    }

    fn configured_digest(&self) -> String {
        let model = &self.configured[0];
        text::digest(&format!("{model} {}", model.key.as_ref().map_or("", Secret::expose)))
    }

    /// The models to try, in order.
    pub fn line_up(&self) -> Result<Vec<ModelSpec>> {
        let stored = self.read()?;
        let mut models = self.configured.clone();
        for model in models.iter_mut().filter(|model| model.key.is_none()) {
            model.key = stored.key_for(&model.url);
        }
        let chosen =
            stored.chosen.as_ref().filter(|chosen| chosen.instead_of == self.configured_digest());
        if let Some(Chosen { name, api, base_url, .. }) = chosen {
            let on_its_server = || self.configured.iter().filter(|model| model.url == *base_url);
            let listed = on_its_server().find(|model| model.name == *name);
            let settings = listed.map(|model| model.settings.clone()).unwrap_or_default();
            let config = ModelConfig {
                name: Some(name.clone()),
                api: Some(*api),
                base_url: Some(base_url.clone()),
                api_key: stored.key_for(base_url),
                ..settings
            };
            let model = self
                .servers
                .resolve(&config, on_its_server().next())
                .map_err(anyhow::Error::msg)?;
            models.remove(0);
            models.retain(|fallback| (&fallback.name, &fallback.url) != (name, base_url));
            models.insert(0, model);
        }
        Ok(models)
    }

    fn resolve(
        &self,
        mut wish: ModelConfig,
        current: &ModelSpec,
        stored: &Stored,
    ) -> Result<ModelSpec> {
        let listed = self.configured.iter().find(|model| Some(&model.name) == wish.name.as_ref());
        let beside = listed.filter(|_| wish.base_url.is_none()).unwrap_or(current);
        wish.base_url = wish.base_url.or(listed.map(|model| model.url.clone()));
        let mut servers = self.servers.clone();
        let known = stored.keys.keys().filter_map(|url| ServiceUrl::try_from(url.clone()).ok());
        servers.keys.extend(known.filter_map(|url| Some((url.clone(), stored.key_for(&url)?))));
        servers.keys.extend(
            self.configured
                .iter()
                .filter_map(|model| Some((model.url.clone(), model.key.clone()?))),
        );
        let model = servers.resolve(&wish, Some(beside)).map_err(anyhow::Error::msg)?;
        ensure!(
            model.key.is_some() || model.provider().is_none(),
            "I have no key for {}; send it after the name",
            model.url.as_str()
        );
        Ok(model)
    }

    pub fn wished_for(&self, wish: ModelConfig, current: &ModelSpec) -> Result<ModelSpec> {
        self.resolve(wish, current, &self.read()?)
    }

    /// With no wish, the model of the settings.
    pub fn choose(&self, wish: Option<ModelConfig>, current: &ModelSpec) -> Result<()> {
        let (mut stored, is_default) = (self.read()?, wish.is_none());
        // Going back to the settings, or changing them, brings their own keys back too.
        if is_default
            || stored.chosen.as_ref().is_none_or(|old| old.instead_of != self.configured_digest())
        {
            for model in self.configured.iter().filter(|model| model.key.is_some()) {
                stored.keys.remove(model.url.as_str());
            }
        }
        stored.chosen = None;
        if let Some(wish) = wish {
            let model = self.resolve(wish.clone(), current, &stored)?;
            if let Some(key) = wish.api_key {
                stored.keys.insert(model.url.as_str().into(), key.expose().into());
                ensure!(stored.keys.len() <= MAX_KEYS, "I keep {MAX_KEYS} keys at most");
            }
            let ModelSpec { name, api, url: base_url, .. } = model;
            stored.chosen =
                Some(Chosen { name, api, base_url, instead_of: self.configured_digest() });
        }
        write_private(&self.file, &serde_json::to_vec(&stored)?)
    }
}

impl Stored {
    fn key_for(&self, url: &ServiceUrl) -> Option<Secret> {
        self.keys.get(url.as_str())?.clone().try_into().ok()
    }
}

/// Any of a name, a URL, an API and a key.
pub fn parse(words: &str) -> Result<ModelConfig> {
    let (mut wish, key) = (ModelConfig::default(), key_among(words));
    for word in words.split_whitespace() {
        let api = Api::NAMES.iter().find(|(name, _)| word.eq_ignore_ascii_case(name));
        let was_given = match api {
            Some((_, api)) => wish.api.replace(*api).is_some(),
            None if Some(word) == key => wish
                .api_key
                .replace(word.to_owned().try_into().map_err(anyhow::Error::msg)?)
                .is_some(),
            None if word.contains("://") => wish
                .base_url
                .replace(word.to_owned().try_into().map_err(anyhow::Error::msg)?)
                .is_some(),
            None => {
                let is_name = word.len() <= MAX_NAME_BYTES
                    && word.bytes().all(|byte| byte.is_ascii_graphic());
                wish.name
                    .replace(is_name.then(|| word.into()).context("that is no model's name")?)
                    .is_some()
            }
        };
        if was_given {
            bail!("give one name, and at most one URL, API and key");
        }
    }
    Ok(wish)
}
