//! A container from the moment that a call has it.

use std::sync::Arc;

use crate::stream::call::Purpose;
use anyhow::Result;
use futures_util::FutureExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;

use super::container::Container;
use super::engine::Engine;
use super::spec::Fingerprint;
use super::{Channel, Command, Ending, Sandbox, Server, Service, UPKEEP_DELAY, foreign};

/// Dropping it ends the command.
pub struct Call {
    pub(super) container: Container,
    pub(super) place: Place,
}

/// One of the calls that can run at once. Giving it up refills the pool.
pub struct Place {
    pub(super) sandbox: Sandbox,
    pub(super) _permit: OwnedSemaphorePermit,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.sandbox.warm_up_after(UPKEEP_DELAY);
    }
}

/// Freezes every process of a container, in a way that none of them can undo.
pub struct Pause {
    engine: Arc<Engine>,
    id: String,
}

impl Call {
    pub fn pause(&self) -> Pause {
        Pause {
            engine: self.container.removal.engine.clone(),
            id: self.container.removal.id.clone(),
        }
    }

    pub fn keep_until_gone(&mut self, thing: impl Send + Sync + 'static) {
        self.container.removal.kept = Some(Box::new(thing));
    }

    /// Returns once the command's processes are all dead. An error means that nothing ran.
    pub async fn run(
        self,
        command: Command,
        source: String,
        limit: impl Future<Output = Ending> + Send,
        on_output: impl FnMut(&[u8]),
        on_connection: impl Fn(Service, Channel),
    ) -> Result<Ending> {
        let Self { mut container, place } = self;
        let ending = container.run(command, source, limit, on_output, on_connection).await;
        // After a report, nothing in the container is alive but the runner.
        if matches!(ending, Ok(Ending::Exited(_))) {
            place.sandbox.0.tasks.spawn(async move {
                sleep(UPKEEP_DELAY).await;
                drop(container);
            });
        } else {
            container.removal.engine.remove(&container.removal.id).await;
        }
        ending
    }

    /// What its image starts by itself, with these arguments.
    pub async fn own_command(&self, arguments: Vec<String>) -> Result<Vec<String>> {
        let Container { removal, fingerprint, .. } = &self.container;
        foreign::command(&removal.engine, &fingerprint.image_id, arguments).await
    }

    /// In place of [`Self::run`]. Returns the server's stdin and stdout.
    pub fn start_server(&mut self, server: Server) -> Result<Channel> {
        Ok(self.container.mux.open(Purpose::Server(server))?)
    }

    /// Whether a server's container is as a new one would be.
    pub async fn is_current(&self, read_only: &[String]) -> bool {
        let Self { container, place } = self;
        let now = Fingerprint::now(&place.sandbox.0, &container.removal.engine, read_only).await;
        container.is_alive() && now.is_ok_and(|now| container.fingerprint.still_holds(&now))
    }

    /// Closes those that a server has made since its last call, which nobody answers for.
    pub fn drop_connections(&mut self) {
        while let Some(Some(_)) = self.container.mux.accept().now_or_never() {}
    }

    /// Passes on a server's stderr and connections, and returns if it ends. Safe to cancel.
    pub async fn attend(
        &mut self,
        mut on_output: impl FnMut(&[u8]),
        on_connection: impl Fn(Service, Channel),
    ) {
        let Container { mux, output, .. } = &mut self.container;
        loop {
            tokio::select! {
                Some((purpose, channel)) = mux.accept() => {
                    if let Purpose::Connection(service) = purpose {
                        on_connection(service, channel);
                    }
                }
                data = output.recv() => match data {
                    Ok(Some(data)) => on_output(&data),
                    _ => return,
                },
            }
        }
    }

    /// Returns once it is gone.
    pub async fn remove(self) {
        self.container.removal.engine.remove(&self.container.removal.id).await;
    }
}

impl Pause {
    pub async fn start(&self) -> Result<()> {
        Ok(self.engine.docker.pause_container(&self.id).await?)
    }

    pub async fn end(&self) -> Result<()> {
        Ok(self.engine.docker.unpause_container(&self.id).await?)
    }
}
