//! The owner's system packages, in an image derived from the sandbox's own.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bollard::models::ContainerConfig;
use bollard::query_parameters::{
    AttachContainerOptions, CommitContainerOptions, InspectImageOptions, ListImagesOptions,
    RemoveImageOptions,
};
use futures_util::StreamExt;

use super::container::Removal;
use super::engine::Engine;
use super::{Shared, spec};
use crate::config::{read_text, write_private};
use crate::{lock, text};

const REPOSITORY: &str = "steward-sandbox-packages";
/// Names the install whose derived image it is.
const IMAGE_LABEL: &str = "steward.packages";
const MAX_PACKAGES: usize = 200;
const BUILD_TIMEOUT: Duration = Duration::from_mins(30);
const REBUILD_PAUSE: Duration = Duration::from_mins(10);

pub struct Packages {
    file: PathBuf,
    installed: Mutex<BTreeSet<String>>,
    building: tokio::sync::Mutex<()>,
    /// When the image was last found missing, and how its rebuilding stands.
    missing: Mutex<Option<(Instant, String)>>,
}

impl Packages {
    pub fn load(file: PathBuf) -> Result<Self> {
        let installed =
            Mutex::new(read_text(&file, 1 << 20)?.split_whitespace().map(String::from).collect());
        Ok(Self { file, installed, building: <_>::default(), missing: <_>::default() })
    }

    pub fn trouble(&self) -> Option<String> {
        lock(&self.missing)
            .as_ref()
            .map(|(_, state)| format!("the added system packages are missing: {state}"))
    }
}

fn tag(shared: &Shared, base: &str, packages: &BTreeSet<String>) -> String {
    format!("{}-{}", shared.install, &text::digest(&format!("{base} {packages:?}"))[..16])
}

/// After an upgrade the derived image is built again, and the plain one serves meanwhile.
pub async fn image_id(shared: &Arc<Shared>, engine: &Engine) -> Result<String> {
    let base = engine.image_id(&shared.config.image).await?;
    let packages = lock(&shared.packages.installed).clone();
    if packages.is_empty() {
        return Ok(base);
    }
    let derived =
        engine.find_image(&format!("{REPOSITORY}:{}", tag(shared, &base, &packages))).await?;
    let mut missing = lock(&shared.packages.missing);
    if derived.is_none()
        && missing.as_ref().is_none_or(|(since, _)| since.elapsed() > REBUILD_PAUSE)
    {
        *missing = Some((Instant::now(), "they are being installed again".into()));
        tokio::spawn(rebuild(shared.clone()));
    }
    Ok(derived.unwrap_or(base))
}

async fn rebuild(shared: Arc<Shared>) {
    if let Err(error) = change(&shared, &[], &[]).await {
        tracing::warn!("Sandbox: the system packages were not installed again: {error:#}");
        let state = "installing them again failed, and Steward's log says why";
        *lock(&shared.packages.missing) = Some((Instant::now(), state.into()));
    }
}

/// Returns all that are installed afterwards. An error changes nothing, and may quote apt.
pub async fn change(
    shared: &Shared,
    add: &[String],
    remove: &[String],
) -> Result<BTreeSet<String>> {
    let _one_at_a_time = shared.packages.building.lock().await;
    let mut wanted = lock(&shared.packages.installed).clone();
    if let Some(unknown) = remove.iter().find(|name| !wanted.remove(*name)) {
        bail!("{unknown} is not one of the added packages");
    }
    wanted.extend(add.iter().cloned());
    ensure!(wanted.len() <= MAX_PACKAGES, "at most {MAX_PACKAGES} packages can be added");

    let engine = shared.engine().await?;
    let base = engine.image_id(&shared.config.image).await?;
    let tag = tag(shared, &base, &wanted);
    let name = format!("{REPOSITORY}:{tag}");
    if !wanted.is_empty() && engine.find_image(&name).await?.is_none() {
        let built =
            tokio::time::timeout(BUILD_TIMEOUT, build(shared, &engine, &base, &wanted, tag));
        built.await.context("installing took over 30 minutes")??;
    }
    let lines: String = wanted.iter().map(|name| format!("{name}\n")).collect();
    write_private(&shared.packages.file, lines.as_bytes())?;
    lock(&shared.packages.installed).clone_from(&wanted);
    *lock(&shared.packages.missing) = None;
    remove_other_images(shared, &engine, &name).await;
    Ok(wanted)
}

async fn build(
    shared: &Shared,
    engine: &Arc<Engine>,
    base: &str,
    packages: &BTreeSet<String>,
    tag: String,
) -> Result<()> {
    let docker = engine.docker.clone().with_timeout(BUILD_TIMEOUT);
    let removal =
        Removal::create(shared, engine, spec::installer(shared, engine, base, packages)).await?;
    let id = &removal.id;
    let both =
        AttachContainerOptions { stream: true, stdout: true, stderr: true, ..<_>::default() };
    let mut output = docker.attach_container(id, Some(both)).await?.output;
    docker.start_container(id, None).await.context("Docker did not start the installer")?;
    let mut last_words = String::new();
    while let Some(Ok(chunk)) = output.next().await {
        last_words = text::tail(&(last_words + &chunk.to_string()), 2000).into();
    }
    let exit = docker.wait_container(id, None).next().await;
    ensure!(exit.is_some_and(|exit| exit.is_ok()), "apt failed:\n{}", last_words.trim());

    let original = docker.inspect_image(base, None::<InspectImageOptions>).await?.config;
    let config = ContainerConfig {
        entrypoint: original.and_then(|config| config.entrypoint),
        labels: Some(HashMap::from([(IMAGE_LABEL.into(), shared.install.clone())])),
        ..<_>::default()
    };
    let (container, repo) = (Some(id.clone()), Some(REPOSITORY.into()));
    let options = CommitContainerOptions { container, repo, tag: Some(tag), ..<_>::default() };
    docker
        .commit_container(options, config)
        .await
        .context("Docker did not save the image")
        .map(drop)
}

/// One that a waiting container still uses goes at the next change.
async fn remove_other_images(shared: &Shared, engine: &Engine, keep: &str) {
    let label = format!("{IMAGE_LABEL}={}", shared.install);
    let own = ListImagesOptions {
        filters: Some(HashMap::from([("label".into(), vec![label])])),
        ..<_>::default()
    };
    for image in engine.docker.list_images(Some(own)).await.unwrap_or_default() {
        if !image.repo_tags.iter().any(|name| name == keep) {
            let _ = engine.docker.remove_image(&image.id, None::<RemoveImageOptions>, None).await;
        }
    }
}
