//! The `voice` section.

use serde::{Deserialize, Serialize};

use super::{ModelService, Secret, Servers, ServiceUrl};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VoiceConfig {
    pub listen_model: Option<String>,
    pub listen_url: Option<ServiceUrl>,
    pub listen_key: Option<Secret>,
    /// Such as `de`. Without it, the model tells by itself.
    pub language: Option<String>,
    pub speak_model: Option<String>,
    pub speak_url: Option<ServiceUrl>,
    pub speak_key: Option<Secret>,
    pub speak_voice: Option<String>,
    /// Whether the answer to a voice message is spoken as well as written.
    pub answers: bool,
    pub daily_requests: u32,
}

impl Default for VoiceConfig {
    fn default() -> Self {
        let (listen_model, listen_url, listen_key, language) = <_>::default();
        let (speak_model, speak_url, speak_key, speak_voice) = <_>::default();
        Self {
            listen_model,
            listen_url,
            listen_key,
            language,
            speak_model,
            speak_url,
            speak_key,
            speak_voice,
            answers: true,
            daily_requests: 500,
        }
    }
}

impl VoiceConfig {
    pub fn listener(&self, servers: &Servers) -> Option<ModelService> {
        servers.service(&self.listen_model, &self.listen_url, &self.listen_key)
    }

    pub fn speaker(&self, servers: &Servers) -> Option<ModelService> {
        servers.service(&self.speak_model, &self.speak_url, &self.speak_key)
    }

    /// The key at fault, and its rule.
    pub(super) fn fault(&self) -> Option<(&'static str, &'static str)> {
        let listens = self.listen_url.is_some() || self.listen_key.is_some();
        let speaks =
            [self.speak_model.is_some(), self.speak_url.is_some(), self.speak_voice.is_some()];
        let is_code = |code: &String| {
            (2..=3).contains(&code.len()) && code.bytes().all(|byte| byte.is_ascii_alphabetic())
        };
        let rules = [
            (
                !listens || self.listen_model.is_some(),
                "voice",
                "needs listen_model to hear anything",
            ),
            (
                speaks.iter().all(|is_set| *is_set == speaks[0]),
                "voice",
                "speak_url, speak_model and speak_voice go together",
            ),
            (
                self.language.iter().all(is_code),
                "voice.language",
                "expected a code such as en or de",
            ),
            (self.daily_requests > 0, "voice.daily_requests", "must be above 0"),
        ];
        rules.into_iter().find(|(holds, ..)| !holds).map(|(_, key, rule)| (key, rule))
    }
}
