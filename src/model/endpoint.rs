//! One request and its whole answer, to a model for embeddings or audio.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;

use crate::config::{ModelService, scrub};
use crate::{net, text};

const MAX_REPLY_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Endpoint {
    pub service: ModelService,
    http: reqwest::Client,
}

#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Failure {
    /// `None` if no answer came.
    pub status: Option<StatusCode>,
    why: String,
}

impl Endpoint {
    pub fn new(service: ModelService) -> Result<Self> {
        let http = reqwest::Client::builder().tls_backend_preconfigured(net::tls()?);
        Ok(Self { service, http: http.redirect(reqwest::redirect::Policy::none()).build()? })
    }

    pub fn name(&self) -> String {
        format!("{} at {}", self.service.model, self.service.url.as_str())
    }

    pub fn post(&self, path: &str, patience: Duration) -> RequestBuilder {
        let request =
            self.http.post(format!("{}/{path}", self.service.url.as_str())).timeout(patience);
        self.service.key.iter().fold(request, |request, key| request.bearer_auth(key.expose()))
    }

    pub fn post_json(&self, path: &str, body: &Value, patience: Duration) -> RequestBuilder {
        self.post(path, patience).header("content-type", "application/json").body(body.to_string())
    }

    pub async fn answer_to(&self, request: RequestBuilder) -> Result<Vec<u8>> {
        let unreachable = |error: reqwest::Error| Failure {
            status: None,
            why: format!("{} does not answer: {}", self.name(), net::cause(&error)),
        };
        let (mut response, mut body) = (request.send().await.map_err(unreachable)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend(chunk);
            ensure!(body.len() <= MAX_REPLY_BYTES, "{} sent over 16 MiB", self.name());
        }
        let status = response.status();
        if status.is_success() {
            return Ok(body);
        }
        let said = scrub(&text::one_line(&String::from_utf8_lossy(&body)));
        let why = format!("{} answered {status}: {}", self.name(), text::shorten(&said, 200));
        Err(Failure { status: Some(status), why }.into())
    }
}
