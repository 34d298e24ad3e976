//! `/v1/embeddings`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::endpoint::{Endpoint, Failure};
use crate::config::ModelService;

const MAX_DIMENSIONS: usize = 8192;

pub struct Embedder(Endpoint);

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
    pub fn new(service: ModelService) -> Result<Self> {
        Endpoint::new(service).map(Self)
    }

    /// Vectors of two embedders cannot be compared.
    pub fn name(&self) -> String {
        self.0.name()
    }

    pub async fn embed(&self, texts: &[&str], patience: Duration) -> Result<Vec<Vec<f32>>> {
        let input: Vec<_> =
            texts.iter().map(|text| if text.trim().is_empty() { "-" } else { text }).collect();
        let request = json!({"model": self.0.service.model, "input": input});
        let body = self.0.answer_to(self.0.post_json("embeddings", &request, patience)).await;
        let body = body.map_err(|error| match error.downcast_ref() {
            Some(Failure { status: Some(status), .. })
                if [400, 413, 422, 500].contains(&status.as_u16()) =>
            {
                InputRefused(error.to_string()).into()
            }
            _ => error,
        })?;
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
