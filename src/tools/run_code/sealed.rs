//! Runs code that is not Steward's own: with private storage, and only what it was given.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::script::wrapped;
use super::{Ran, run};
use crate::config::{Access, FolderGrant, Home};
use crate::folders::PACKAGES;
use crate::gate::Seal;
use crate::sandbox::Language;
use crate::text;
use crate::tools::browser::Browsing;
use crate::tools::{Context, Output};

pub const INSTALL_TIME: Duration = Duration::from_mins(10);
/// Beside the workspace that pip has finished with.
const INSTALLED: &str = "installed";

#[derive(Default)]
pub struct Enclosure {
    /// Its `own/` is its workspace, and its packages lie beside that.
    pub storage: PathBuf,
    pub seal: Arc<Seal>,
    pub variables: BTreeMap<String, String>,
    pub folders: FolderGrant,
    /// From pip.
    pub packages: Vec<String>,
    /// Each by its name in the sandbox.
    pub mounts: Vec<(&'static str, PathBuf, Access)>,
    pub image: Option<String>,
    /// Its output is for Steward, and is not shortened for the model.
    pub is_printed_whole: bool,
    /// For the browser, whose requests are those of its pages.
    pub browsing: Option<Browsing>,
}

/// A folder or a file for one call, which goes when this does.
pub struct Scratch(pub PathBuf);

impl Scratch {
    const KEY: &str = ".scratch";

    pub fn new(home: &Home) -> Self {
        Self(home.extension(Self::KEY).join(text::random_id(8)))
    }

    /// For the start of a core.
    pub fn remove_all(home: &Home) {
        drop(Self(home.extension(Self::KEY)));
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0).or_else(|_| std::fs::remove_file(&self.0));
    }
}

/// As one word of a shell's command.
pub fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

pub fn pip_install(packages: &[String]) -> String {
    let names: Vec<_> = packages.iter().map(|name| quoted(name)).collect();
    format!("pip install --quiet --no-warn-script-location --user -- {}", names.join(" "))
}

impl Enclosure {
    /// They are installed anew at the next use.
    pub fn forget_packages(storage: &std::path::Path) {
        drop(Scratch(storage.join("packages")));
    }

    fn packages_home(&self) -> PathBuf {
        self.storage.join("packages").join(&text::digest(&self.packages.join("\n"))[..16])
    }
}

impl Context {
    /// Whether the code that runs in it may know of this secret.
    pub(super) fn is_given(&self, secret: &str) -> bool {
        self.enclosure
            .as_ref()
            .is_none_or(|(own, _)| own.seal.secrets.iter().any(|own| own == secret))
    }

    pub(super) fn browsing(&self) -> Option<Browsing> {
        self.enclosure.as_ref()?.0.browsing.clone()
    }

    pub(super) fn may_use_key(&self, name: &str) -> bool {
        self.is_given(name) && self.origin.run.may_use_key(name)
    }

    /// For the rest of this call. The inner error is pip's output, if it failed.
    pub(in crate::tools) async fn enclosed(
        &self,
        mut own: Enclosure,
    ) -> Result<Result<Self, Output>> {
        let mut packages = None;
        if !own.packages.is_empty() {
            if let Some(failure) = self.install_packages_of(&own).await? {
                return Ok(Err(failure));
            }
            packages = Some(Home::at(own.packages_home()));
            let path = format!("{PACKAGES}/.python/bin:/usr/local/bin:/usr/bin:/bin");
            own.variables.extend([
                ("PYTHONUSERBASE".into(), format!("{PACKAGES}/.python")),
                ("PATH".into(), path),
            ]);
        }
        self.within(Home::private_storage(own.storage.join("own"))?, packages, own).map(Ok)
    }

    fn within(&self, storage: Home, packages: Option<Home>, own: Enclosure) -> Result<Self> {
        let outer = self.services.folders.clone();
        let mut folders = outer.sealed(&storage, &own.folders.0, packages.as_ref())?;
        own.mounts.iter().for_each(|(name, path, access)| folders.add(name, path, *access));
        let services = self.services.with(folders, own.image.clone()).into();
        Ok(Self { services, enclosure: Some((own.into(), outer)), ..self.clone() })
    }

    /// In a container that has nothing of the owner's, since a package's own code can run.
    async fn install_packages_of(&self, own: &Enclosure) -> Result<Option<Output>> {
        static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let is_installed = || own.packages_home().join(INSTALLED).exists();
        if is_installed() {
            return Ok(None);
        }
        let _alone = ONE_AT_A_TIME.lock().await;
        if is_installed() {
            return Ok(None);
        }
        Enclosure::forget_packages(&own.storage);
        let (storage, name) = (Home::private_storage(own.packages_home())?, &own.seal.name);
        let mut variables = own.variables.clone();
        variables.retain(|name, _| name.starts_with("PIP_"));
        let seal =
            Seal { secrets: Vec::new(), is_installing: true, ..Seal::clone(&own.seal) }.into();
        let installer =
            self.within(storage.clone(), None, Enclosure { seal, variables, ..<_>::default() })?;
        let Ran { output, .. } =
            installer.run_sealed(&pip_install(&own.packages), "", INSTALL_TIME).await?;
        if output.failed {
            return Ok(Some(Output {
                note: format!("Not run: the packages of {name} were not installed."),
                ..output
            }));
        }
        std::fs::write(storage.join(INSTALLED), "").map(|()| None).map_err(Into::into)
    }

    pub(in crate::tools) async fn run_sealed(
        &self,
        command: &str,
        input: &str,
        time: Duration,
    ) -> Result<Ran> {
        let seconds = time.min(self.services.sandbox.config().max_timeout).as_secs();
        run(Language::Bash, wrapped("bash", command, input), Some(seconds), self).await
    }
}
