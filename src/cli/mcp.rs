//! `steward mcp`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};

use super::consent::Landing;
use super::secret::read_client_secret;
use super::{chat, print, print_json};
use crate::config::{Home, Loaded, McpConfig};
use crate::net::{HostAndPort, Net};
use crate::secrets::{Credential, Secrets, Stored};
use crate::tools::mcp::{Server, Servers, carrier};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct McpCommand {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Ask this server for its tools, and show them
    server: Option<String>,
    /// Print the servers and the tools that they last listed as JSON
    #[arg(long, conflicts_with = "server")]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Give tools a tier. It holds until the server changes them
    Accept {
        server: String,
        /// A name, or a pattern with *
        tool: String,
        /// Such as read_only, or `suggested` for what the server suggests
        tier: String,
    },
    /// Have one tool, or all, ask again
    Revoke { server: String, tool: Option<String> },
    /// Start a server again, with its packages fetched anew
    Update { server: String },
    /// Log in to a server with OAuth
    Login {
        server: String,
        /// The id of your own app there, if the provider registers none by itself
        #[arg(long, value_name = "ID")]
        client_id: Option<String>,
        /// What to ask for, in place of what the server names; repeat for more
        #[arg(long)]
        scope: Vec<String>,
        /// The port of the redirect to http://127.0.0.1:PORT/; 0 takes a free one
        #[arg(long, default_value_t = 8765)]
        port: u16,
    },
}

pub async fn run(home: &Home, McpCommand { verb, server, json }: McpCommand) -> Result<ExitCode> {
    let servers = || anyhow::Ok(Servers::new(home, &Loaded::from_home(home)?.config.mcp));
    let words = match verb {
        None if json => {
            return print_json(&servers()?.all().map(Server::as_json).collect::<Vec<_>>())
                .map(|()| ExitCode::SUCCESS);
        }
        None => server.unwrap_or_default(),
        Some(Verb::Accept { server, tool, tier }) => format!("accept {server} {tool} {tier}"),
        Some(Verb::Revoke { server, tool }) => {
            format!("revoke {server} {}", tool.unwrap_or_default())
        }
        Some(Verb::Update { server }) => format!("update {server}"),
        Some(Verb::Login { server, client_id, scope, port }) => {
            let logged_in = log_in(home, servers()?.find(&server)?, client_id, scope, port).await;
            return logged_in
                .with_context(|| format!("cannot log in to {server}"))
                .map(|()| ExitCode::SUCCESS);
        }
    };
    chat::command(home, format!("/mcp {words}"), false).await
}

async fn log_in(
    home: &Home,
    server: &Server,
    client_id: Option<String>,
    scope: Vec<String>,
    port: u16,
) -> Result<()> {
    home.create_missing()?;
    let net = Arc::new(Net::new(Secrets::new(home).into())?);
    let mut carrier = carrier(&server.name, &server.config, &net)?.context("it has no `url`")?;
    let has_token =
        server.config.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
    ensure!(!has_token, "its `headers` have an Authorization already");
    carrier.request.headers.remove("authorization");
    let (landing, is_own_app) = (Landing::listen(port).await?, client_id.is_some());
    let mut login = carrier.prepare_login(client_id, &landing.redirect).await?;
    if is_own_app {
        login.oauth.client_secret = read_client_secret()?;
    }
    if !scope.is_empty() {
        login.scope = scope.join(" ");
    }
    let credential = Credential::Oauth2(landing.obtain_consent(login, &net).await?.into());
    let host = HostAndPort::try_from(carrier.request.url.authority().to_owned())
        .map_err(anyhow::Error::msg)?;
    let name = McpConfig::secret_of(&server.name);
    net.secrets.set(&name, &Stored { hosts: vec![host], credential })?;
    print(&format!("Logged in. `steward secret remove {name}` logs out.\n"))
}
