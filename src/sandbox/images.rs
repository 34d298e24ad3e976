//! Builds Steward's own images from the copies of their folders in the binary, for an install with no checkout.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use bollard::Docker;
use bollard::query_parameters::{BuildImageOptions, InspectImageOptions};
use futures_util::StreamExt;

use super::engine::{is_not_found, unreachable};
use crate::{lock, text};

/// Each file with its path.
type Files = &'static [(&'static str, &'static [u8])];

const RECIPES: &[(&str, Files)] = include!(concat!(env!("OUT_DIR"), "/images.rs"));
/// On an image that was built here, the version that built it. Any other image is the owner's to keep up.
const VERSION_LABEL: &str = "steward.built-by";
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("IMAGES_DIGEST"));
const BUILD_TIME: Duration = Duration::from_hours(1);
/// A failure stands for this long, so that not every call and health check builds again.
const PAUSE: Duration = Duration::from_mins(1);

static BUILDING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
static FAILURES: LazyLock<Mutex<HashMap<String, (Instant, String)>>> = LazyLock::new(<_>::default);

#[derive(Clone, Copy)]
pub struct Recipe(Files);

pub fn is_building() -> bool {
    BUILDING.try_lock().is_err()
}

async fn up_to_date(docker: &Docker, name: &str) -> Result<Option<String>> {
    match docker.inspect_image(name, None::<InspectImageOptions>).await {
        Ok(image) => {
            let labels = image.config.and_then(|config| config.labels).unwrap_or_default();
            Ok(image
                .id
                .filter(|_| labels.get(VERSION_LABEL).is_none_or(|version| version == VERSION)))
        }
        Err(error) if is_not_found(&error) => Ok(None),
        Err(error) => Err(unreachable(error)),
    }
}

impl Recipe {
    /// With any tag.
    pub fn for_image(name: &str) -> Option<Self> {
        RECIPES
            .iter()
            .find(|(own, _)| name.split(':').next() == Some(own))
            .map(|(_, files)| Self(files))
    }

    /// The image's id. A build goes on if its caller gives up.
    pub async fn current(self, docker: &Docker, name: &str) -> Result<Option<String>> {
        if let Some(id) = up_to_date(docker, name).await? {
            return Ok(Some(id));
        }
        let (docker, name) = (docker.clone().with_timeout(BUILD_TIME), name.to_owned());
        let build = async move {
            let _alone = BUILDING.lock().await;
            if let Some(id) = up_to_date(&docker, &name).await? {
                return Ok(Some(id));
            }
            if let Some((_, why)) =
                lock(&FAILURES).get(&name).filter(|(at, _)| at.elapsed() < PAUSE)
            {
                bail!(why.clone());
            }
            // Not through the log's filter, or a command would seem to hang.
            eprintln!("Building the image {name}, which takes a few minutes.");
            if let Err(why) = self.build(&docker, &name).await {
                let why = format!("the image `{name}` could not be built: {why:#}");
                lock(&FAILURES).insert(name, (Instant::now(), why.clone()));
                bail!(why);
            }
            up_to_date(&docker, &name).await
        };
        tokio::spawn(build).await?
    }

    async fn build(self, docker: &Docker, name: &str) -> Result<()> {
        let mut folder = tar::Builder::new(Vec::new());
        for (path, content) in self.0 {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            folder.append_data(&mut header, path, *content)?;
        }
        let given = |name: &str| {
            std::env::var(format!("STEWARD_{name}")).ok().filter(|value| !value.is_empty())
        };
        let bases = ["BASE_IMAGE", "RUST_IMAGE"]
            .into_iter()
            .filter_map(|name| Some((name.into(), given(name)?)));
        let options = BuildImageOptions {
            t: Some(name.into()),
            buildargs: Some(bases.collect()),
            networkmode: given("BUILD_NETWORK"),
            labels: Some([(VERSION_LABEL.into(), VERSION.into())].into()),
            rm: true,
            forcerm: true,
            ..<_>::default()
        };
        let mut said = String::new();
        let mut progress = docker.build_image(
            options,
            None,
            Some(bollard::body_full(folder.into_inner()?.into())),
        );
        while let Some(news) = progress.next().await {
            let news = news
                .map_err(|why| anyhow!("{why}"))
                .with_context(|| format!("after \"{}\"", text::one_line(&said)))?;
            said = text::tail(&(said + &news.stream.unwrap_or_default()), 400).into();
        }
        Ok(())
    }
}
