//! A container from the moment that a call has it.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;

use super::container::Container;
use super::engine::Engine;
use super::{Channel, Command, Ending, Sandbox, Service, UPKEEP_DELAY};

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
}

impl Pause {
    pub async fn start(&self) -> Result<()> {
        Ok(self.engine.docker.pause_container(&self.id).await?)
    }

    pub async fn end(&self) -> Result<()> {
        Ok(self.engine.docker.unpause_container(&self.id).await?)
    }
}
