//! A command's connection to the core: the running one, or one that it starts for itself.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::net::UnixStream;

use crate::app::{Core, Mode};
use crate::channels::terminal::{Connection, FromCore, ToCore};
use crate::config::Home;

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
