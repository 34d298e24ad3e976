//! Speaks MCP with a server: the handshake, its list of tools, and one call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientConfig, ErrorData, Implementation, ProtocolVersion,
};
use rmcp::service::{ClientInitializeError, RunningService, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{IntoTransport, StreamableHttpClientTransport};
use rmcp::{ClientCacheConfig, ClientLifecycleMode, ClientServiceExt, RoleClient};

use super::{Call, Server};
use crate::config::{McpConfig, Word};
use crate::net::mcp::Carrier;
use crate::net::{HttpRequest, Net};
use crate::sandbox::Channel;
use crate::secrets::placeholder;

const MAX_PAGES: usize = 100;

pub type Answer = Result<CallToolResult, ErrorData>;
pub struct Session(RunningService<RoleClient, ClientConfig>);

/// The handshake is tried first. rmcp's own choice begins with a probe that ends some older
/// servers, and gives up after ten seconds, even while the server waits for the owner.
#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    Handshake,
    /// For a server that speaks only the protocol of 2026-07-28 or later.
    Discovery,
}

/// `None` for a server that has no address.
pub fn carrier(name: &str, config: &McpConfig, net: &Arc<Net>) -> Result<Option<Carrier>> {
    let Some(Word(url)) = &config.url else { return Ok(None) };
    let headers = config.headers.iter().map(|(name, Word(value))| (name.clone(), value.clone()));
    let mut request = HttpRequest::new("POST", url, headers.collect(), None)?;
    let login = McpConfig::secret_of(name);
    if net.secrets.names().contains(&login) {
        request
            .headers
            .entry("authorization")
            .or_insert(format!("Bearer {}", placeholder(&login)).try_into()?);
    }
    Ok(Some(Carrier { net: net.clone(), request, trouble: <_>::default() }))
}

/// Over HTTP, a refusal can be a bare status.
pub fn is_handshake_refused(error: &anyhow::Error, is_remote: bool) -> bool {
    error
        .downcast_ref()
        .is_some_and(|error| is_remote || matches!(error, ClientInitializeError::JsonRpcError(_)))
}

impl Session {
    pub async fn over_stdio(stdio: Channel, opening: Opening) -> Result<Self> {
        Self::open(tokio::io::split(stdio.into_stream()), opening).await
    }

    pub async fn over_http(carrier: Carrier, opening: Opening) -> Result<Self> {
        // The carrier has the address, which may hold a key.
        let settings =
            StreamableHttpClientTransportConfig::with_uri("").reinit_on_expired_session(false);
        Self::open(StreamableHttpClientTransport::with_client(carrier, settings), opening).await
    }

    async fn open<E: std::error::Error + Send + Sync + 'static, A>(
        transport: impl IntoTransport<RoleClient, E, A>,
        opening: Opening,
    ) -> Result<Self> {
        let own = ClientConfig::new(
            <_>::default(),
            Implementation::new("steward", env!("CARGO_PKG_VERSION")),
        );
        let (version, lifecycle) = match opening {
            Opening::Handshake => {
                (ProtocolVersion::LATEST_WITH_INITIALIZE, ClientLifecycleMode::Initialize)
            }
            Opening::Discovery => (
                ProtocolVersion::LATEST,
                ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] },
            ),
        };
        let client =
            own.with_protocol_version(version).serve_with_lifecycle(transport, lifecycle).await?;
        // Only a list that is fresh shows that a tool is still as it was accepted.
        client.set_response_cache_config(ClientCacheConfig::disabled()).await;
        Ok(Self(client))
    }

    /// `None` if there is no call, or its tool is no longer as the gate saw it.
    pub(super) async fn list_and_call(
        &self,
        server: &Server,
        call: Option<&Call<'_>>,
        was_sent: &AtomicBool,
    ) -> Result<Option<Answer>> {
        let digests =
            server.note_tools(self.0.list_all_tools_with_max_pages(MAX_PAGES).await?.items)?;
        let is_unchanged = |call: &&Call| digests.get(&call.tool.name) == Some(&call.tool.digest);
        let Some(Call { tool, arguments, .. }) = call.filter(is_unchanged) else { return Ok(None) };
        let request =
            CallToolRequestParams::new(tool.name.clone()).with_arguments((*arguments).clone());
        was_sent.store(true, Ordering::Relaxed);
        match self.0.call_tool(request).await {
            Err(ServiceError::McpError(refusal)) => Ok(Some(Err(refusal))),
            answer => Ok(Some(Ok(answer?))),
        }
    }
}
