//! A container from an image that is not Steward's. The runner is copied into it.

use std::sync::Arc;

use anyhow::{Context, Result};
use bollard::models::{ContainerCreateBody, Mount, MountType};
use bollard::query_parameters::{
    DownloadFromContainerOptions, InspectImageOptions, UploadToContainerOptions,
};
use futures_util::TryStreamExt;

use super::container::Removal;
use super::engine::Engine;
use super::{Shared, spec};

const RUNNER: &str = "/usr/local/bin/steward-runner";
/// A volume, since Docker copies nothing into a read-only root. It goes with its container.
const RUNNERS_FOLDER: &str = "/.steward";

pub async fn create(
    shared: &Shared,
    engine: &Arc<Engine>,
    mut spec: ContainerCreateBody,
) -> Result<Removal> {
    let donor = ContainerCreateBody {
        image: Some(engine.image_id(&shared.config.image).await?),
        labels: Some(spec::labels(shared)),
        ..<_>::default()
    };
    let donor = Removal::create(shared, engine, donor).await?;
    let from = DownloadFromContainerOptions { path: RUNNER.into() };
    let archive: Vec<_> =
        engine.docker.download_from_container(&donor.id, Some(from)).try_collect().await?;

    let volume = Mount {
        typ: Some(MountType::VOLUME),
        target: Some(RUNNERS_FOLDER.into()),
        ..<_>::default()
    };
    spec.host_config.get_or_insert_default().mounts.get_or_insert_default().push(volume);
    spec.entrypoint = Some(vec![format!("{RUNNERS_FOLDER}/steward-runner")]);
    spec.env.get_or_insert_default().push("HOME=/home/steward".into());
    // The image's own command may count on its own folder.
    spec.working_dir = None;
    let removal = Removal::create(shared, engine, spec).await?;
    let to = UploadToContainerOptions { path: RUNNERS_FOLDER.into(), ..<_>::default() };
    let archive = bollard::body_full(archive.concat().into());
    let copied = engine.docker.upload_to_container(&removal.id, Some(to), archive).await;
    copied.context("Docker did not copy the runner").map(|()| removal)
}

/// What `docker run IMAGE ARGUMENTS` would start.
pub async fn command(engine: &Engine, image: &str, arguments: Vec<String>) -> Result<Vec<String>> {
    let image = engine.docker.inspect_image(image, None::<InspectImageOptions>).await?;
    let config = image.config.unwrap_or_default();
    let arguments = if arguments.is_empty() { config.cmd.unwrap_or_default() } else { arguments };
    Ok([config.entrypoint.unwrap_or_default(), arguments].concat())
}
