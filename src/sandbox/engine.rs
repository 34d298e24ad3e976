//! The connection to Docker, and what Steward must know about that engine.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, SystemInfo};
use bollard::query_parameters::{
    InspectImageOptions, ListContainersOptions, RemoveContainerOptions,
};

use super::images::Recipe;
use crate::folders::MountTable;

pub const INSTALL_LABEL: &str = "steward.install";
/// Tells this process's containers from those of an earlier one.
pub const CORE_LABEL: &str = "steward.core";

pub struct Engine {
    pub docker: Docker,
    pub info: SystemInfo,
    /// If Steward is in a container that this engine runs.
    own_container: Option<ContainerInspectResponse>,
}

/// Where the engine finds a folder.
#[derive(Debug, PartialEq)]
pub enum Source {
    HostPath(String),
    Volume(String),
}

pub fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}

pub fn unreachable(error: Error) -> anyhow::Error {
    let cause = anyhow::Error::from(error).root_cause().to_string();
    anyhow!("Docker cannot be reached: {cause}")
}

impl Engine {
    pub async fn connect() -> Result<Self> {
        let docker = Docker::connect_with_defaults().map_err(unreachable)?;
        let docker = docker.with_timeout(Duration::from_secs(30));
        let docker = docker.negotiate_version().await.map_err(unreachable)?;
        let info = docker.info().await.map_err(unreachable)?;
        let own_container = match MountTable::read().own_container_id() {
            Some(id) => match docker.inspect_container(&id, None).await {
                Ok(own) => Some(own),
                // An engine that runs inside this container sees the same paths as Steward.
                Err(error) if is_not_found(&error) => None,
                Err(error) => return Err(unreachable(error)),
            },
            None => None,
        };
        Ok(Self { docker, info, own_container })
    }

    pub async fn find_image(&self, name: &str) -> Result<Option<String>> {
        match self.docker.inspect_image(name, None::<InspectImageOptions>).await {
            Ok(image) => Ok(image.id),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(unreachable(error)),
        }
    }

    /// One of Steward's own is built if it is missing.
    pub async fn image_id(&self, name: &str) -> Result<String> {
        let found = match Recipe::for_image(name) {
            Some(recipe) => recipe.current(&self.docker, name).await?,
            None => self.find_image(name).await?,
        };
        found.with_context(|| {
            format!("Docker has no image `{name}`; build it, or run `docker pull {name}`")
        })
    }

    pub fn source_of(&self, path: &Path) -> Result<Source> {
        let Some(own) = &self.own_container else {
            return Ok(Source::HostPath(path.to_string_lossy().into()));
        };
        let mounts = own.mounts.as_deref().unwrap_or_default();
        // A sandbox would get the whole of the outer folder or volume, and so more than was meant.
        let mut points = mounts.iter().filter_map(|mount| mount.destination.as_deref());
        if let Some(inner) =
            points.find(|point| Path::new(point).starts_with(path) && Path::new(point) != path)
        {
            bail!(
                "the mount at {inner} is inside {}; mount it at /folders/NAME instead",
                path.display()
            );
        }
        let mut asked = own.host_config.iter().filter_map(|host| host.mounts.as_ref()).flatten();
        if let Some(partial) = asked.find_map(|mount| {
            let subpath = mount.volume_options.as_ref()?.subpath.as_deref()?;
            mount.target.as_ref().filter(|target| !subpath.is_empty() && path.starts_with(target))
        }) {
            bail!(
                "the volume at {partial} has a subpath, which sandboxes cannot share; mount all of it"
            );
        }
        let mounted_at = |point: &Path| {
            mounts.iter().find(|mount| mount.destination.as_deref().map(Path::new) == Some(point))
        };
        let found = path
            .ancestors()
            .find_map(|point| Some((mounted_at(point)?, path.strip_prefix(point).ok()?)));
        let (mount, beneath) = found.with_context(|| {
            format!(
                "{} is not a mount of Steward's container, so no sandbox can share it",
                path.display()
            )
        })?;
        let source = mount.source.clone().unwrap_or_default();
        Ok(match (&mount.name, beneath.as_os_str().is_empty()) {
            (Some(volume), true) => Source::Volume(volume.clone()),
            (None, true) => Source::HostPath(source),
            (_, false) => {
                Source::HostPath(Path::new(&source).join(beneath).to_string_lossy().into())
            }
        })
    }

    pub async fn remove(&self, id: &str) {
        let forced = RemoveContainerOptions { force: true, v: true, ..<_>::default() };
        // It usually removes itself first, which Docker reports as an error.
        if let Err(error) = self.docker.remove_container(id, Some(forced)).await {
            tracing::trace!("removing container {id}: {error}");
        }
    }

    /// Removes what earlier cores of this install left behind.
    pub async fn sweep(&self, install: &str, this_core: &str) -> Result<()> {
        let filters =
            HashMap::from([("label".to_owned(), vec![format!("{INSTALL_LABEL}={install}")])]);
        let options = ListContainersOptions { all: true, filters: Some(filters), ..<_>::default() };
        for container in self.docker.list_containers(Some(options)).await? {
            let core = container.labels.as_ref().and_then(|labels| labels.get(CORE_LABEL));
            if let Some(id) =
                container.id.as_ref().filter(|_| core.is_none_or(|core| core != this_core))
            {
                self.remove(id).await;
            }
        }
        Ok(())
    }
}
