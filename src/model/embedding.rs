//! `/v1/embeddings`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::json;

use crate::config::{EmbedderSpec, scrub};
use crate::{net, text};

const MAX_DIMENSIONS: usize = 8192;
const MAX_REPLY_BYTES: usize = 16 << 20;

pub struct Embedder {
    spec: EmbedderSpec,
    http: reqwest::Client,
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

/// The server takes requests, but not this text.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InputRefused(String);

impl Embedder {
    pub fn new(spec: EmbedderSpec) -> Result<Self> {
        let http = reqwest::Client::builder().tls_backend_preconfigured(net::tls()?);
        Ok(Self { spec, http: http.redirect(reqwest::redirect::Policy::none()).build()? })
    }

    /// Vectors of two embedders cannot be compared.
    pub fn name(&self) -> String {
        format!("{} at {}", self.spec.model, self.spec.url.as_str())
    }

    pub async fn embed(&self, texts: &[&str], patience: Duration) -> Result<Vec<Vec<f32>>> {
        let EmbedderSpec { url, model, key } = &self.spec;
        let input: Vec<_> =
            texts.iter().map(|text| if text.trim().is_empty() { "-" } else { text }).collect();
        let mut request = self.http.post(format!("{}/embeddings", url.as_str())).timeout(patience);
        request = request
            .header("content-type", "application/json")
            .body(json!({"model": model, "input": input}).to_string());
        if let Some(key) = key {
            request = request.bearer_auth(key.expose());
        }
        let unreachable = |error: reqwest::Error| {
            anyhow!("{} does not answer: {}", self.name(), net::cause(&error))
        };
        let (mut response, mut body) = (request.send().await.map_err(unreachable)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend(chunk);
            ensure!(body.len() <= MAX_REPLY_BYTES, "{} sent over 16 MiB", self.name());
        }
        let status = response.status();
        if !status.is_success() {
            let said = scrub(&text::one_line(&String::from_utf8_lossy(&body)));
            let why = format!("{} answered {status}: {}", self.name(), text::shorten(&said, 200));
            return Err(if [400, 413, 422, 500].contains(&status.as_u16()) {
                InputRefused(why).into()
            } else {
                anyhow!(why)
            });
        }
        let Reply { mut data } = serde_json::from_slice(&body)
            .ok()
            .with_context(|| format!("{} sent no embeddings", self.name()))?;
        data.sort_by_key(|one| one.index);
        ensure!(
            data.len() == texts.len()
                && data.iter().all(|one| (1..=MAX_DIMENSIONS).contains(&one.embedding.len())),
            "{} did not send one vector of up to {MAX_DIMENSIONS} numbers for each text",
            self.name()
        );
        Ok(data.into_iter().map(|one| one.embedding).collect())
    }
}
