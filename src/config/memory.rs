//! The `memory` section.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::{ModelService, Secret, Servers, ServiceUrl};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MemoryConfig {
    /// For each of USER.md and MEMORY.md in the prompt.
    pub budget: ByteSize,
    /// The mapped folders that are searched, by their short names.
    pub notes: Vec<String>,
    pub reflection: bool,
    pub embedding_model: Option<String>,
    pub embedding_url: Option<ServiceUrl>,
    pub embedding_key: Option<Secret>,
    pub remote: Option<String>,
    pub remote_token: Option<Secret>,
}

impl Default for MemoryConfig {
    fn default() -> Self {
        let (notes, embedding_model, embedding_url, embedding_key, remote, remote_token) =
            <_>::default();
        Self {
            budget: ByteSize::kib(8),
            notes,
            reflection: true,
            embedding_model,
            embedding_url,
            embedding_key,
            remote,
            remote_token,
        }
    }
}

impl MemoryConfig {
    pub fn embedder(&self, servers: &Servers) -> Option<ModelService> {
        servers.service(&self.embedding_model, &self.embedding_url, &self.embedding_key)
    }
}
