//! A command's connection to the core: the running one, or one that it starts for itself.

use std::io::{IsTerminal, stdin};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::net::UnixStream;

use super::secret::read_hidden_line;
use crate::app::{Core, Mode};
use crate::channels::terminal::{Connection, FromCore, PROTOCOL, ToCore};
use crate::config::{Home, ServiceUrl};
use crate::net::{self, host_name, is_plainly_private};

#[derive(clap::Args, Default)]
pub struct Remote {
    /// A Steward elsewhere. Its API token is read from STEWARD_HTTP__TOKEN, or asked for
    #[arg(long, value_parser = |text: &str| ServiceUrl::try_from(text.to_owned()))]
    pub url: Option<ServiceUrl>,
}

pub struct Client {
    connection: Connection,
    pub own_core: Option<Core>,
}

impl Client {
    pub async fn to_running_core(home: &Home) -> std::io::Result<Self> {
        Ok(Self {
            connection: Connection::new(UnixStream::connect(home.socket()).await?),
            own_core: None,
        })
    }

    pub async fn to_remote(url: &ServiceUrl) -> Result<Self> {
        let name = host_name(url.url());
        let is_near = is_plainly_private(url.url())
            || !name.contains(['.', ':'])
            || name.ends_with(".local")
            || name.ends_with(".ts.net");
        ensure!(
            is_near || url.url().scheme() == "https",
            "the token would cross the internet unencrypted; use https"
        );
        let token = match std::env::var("STEWARD_HTTP__TOKEN") {
            Err(_) if stdin().is_terminal() => read_hidden_line("API token")?,
            token => token.ok().context("set STEWARD_HTTP__TOKEN to that Steward's API token")?,
        };
        let stream =
            net::upgrade(&format!("{}/terminal", url.as_str()), token.trim(), PROTOCOL).await;
        Ok(Self {
            connection: Connection::new(
                stream.with_context(|| format!("cannot reach Steward at {}", url.as_str()))?,
            ),
            own_core: None,
        })
    }

    pub async fn to_any_core(home: &Home) -> Result<Self> {
        // A core that is starting or stopping has the lock and no socket.
        for _ in 0..500 {
            if let Ok(client) = Self::to_running_core(home).await {
                return Ok(client);
            }
            if let Some(core) = Core::start(home, Mode::ForOneCommand).await? {
                return Ok(Self { own_core: Some(core), ..Self::to_running_core(home).await? });
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        bail!("another Steward holds {} and does not answer", home.root().display())
    }

    /// One request and its reply.
    pub async fn exchange(home: &Home, request: ToCore) -> Result<FromCore> {
        let mut client = Self::to_any_core(home).await?;
        let reply = async { client.send(request).await.and(client.receive().await) }.await;
        client.close().await;
        reply
    }

    pub async fn send(&mut self, message: ToCore) -> Result<()> {
        if self.connection.send(&message).await.is_err() {
            // The core may have said why before it hung up.
            loop {
                self.receive().await?;
            }
        }
        Ok(())
    }

    /// Safe to cancel.
    pub async fn receive(&mut self) -> Result<FromCore> {
        match self.connection.receive().await? {
            Some(FromCore::Error(error)) => bail!(error),
            Some(message) => Ok(message),
            None => bail!("Steward has stopped"),
        }
    }

    /// A core of its own lasts until the other commands that joined it are done too.
    pub async fn close(self) {
        drop(self.connection);
        let Some(core) = self.own_core else { return };
        if tokio::time::timeout(Duration::from_secs(1), core.all_clients_gone()).await.is_err() {
            eprintln!(
                "Waiting for other steward commands that use this one. Ctrl-C ends them too."
            );
            tokio::select! {
                () = core.all_clients_gone() => {}
                _ = tokio::signal::ctrl_c() => {}
            }
        }
        core.shut_down().await;
    }
}
