//! The script of a `schedule` call: its source, its language, and what it is given.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, ensure};

use super::Schedule;
use crate::config::{Access, FolderGrant};
use crate::folders::{Folders, SandboxPath};
use crate::sandbox::Language;
use crate::skills::is_requirement;
use crate::tasks::MAX_SCRIPT_BYTES;
use crate::tasks::Script;
use crate::tools::Services;

const MAX_PACKAGES: usize = 50;

impl Schedule {
    pub(super) fn script(&self, old: Option<&Script>, services: &Services) -> Result<Script> {
        let (language, source) = match (&self.script, old) {
            (None, Some(old)) => (old.language, old.source.clone()),
            (given, _) => source_of(given.as_deref().unwrap_or_default(), &services.folders)?,
        };
        let most = services.sandbox.config().max_timeout.as_secs();
        ensure!(
            self.timeout.is_none_or(|seconds| seconds <= most),
            "`timeout` can be at most {most} seconds"
        );
        let packages =
            self.packages.clone().or(old.map(|old| old.packages.clone())).unwrap_or_default();
        ensure!(
            packages.len() <= MAX_PACKAGES && packages.iter().all(|name| is_requirement(name)),
            "`packages` takes up to {MAX_PACKAGES} names such as requests or requests==2.32.3"
        );
        let same = old.filter(|old| old.source == source && old.packages == packages);
        Ok(Script {
            was_shown: same.is_some_and(|same| same.was_shown),
            language,
            source,
            prompt: self.prompt.clone().or(old.and_then(|old| old.prompt.clone())),
            timeout: self
                .timeout
                .filter(|seconds| *seconds > 0)
                .or(old.and_then(|old| old.timeout)),
            folders: match &self.folders {
                Some(given) => folders_of(given, &services.folders)?,
                None => old.map(|old| old.folders.clone()).unwrap_or_default(),
            },
            storage: same
                .or(old.filter(|old| old.was_shown))
                .map(|old| old.storage.clone())
                .unwrap_or_default(),
            package_storage: old
                .filter(|old| old.packages == packages)
                .and_then(|old| old.package_storage.clone()),
            packages,
        })
    }
}

pub fn file_named(script: &str) -> Option<&str> {
    let word = Some(script.trim()).filter(|word| !word.contains(char::is_whitespace));
    word.filter(|word| {
        word.starts_with("/workspace/") || word.ends_with(".py") || word.ends_with(".sh")
    })
}

/// A file is read now, and later changes to it do not count.
fn source_of(given: &str, folders: &Folders) -> Result<(Language, String)> {
    let file = file_named(given);
    let mut source = if file.is_some() { String::new() } else { given.into() };
    if let Some(file) = file {
        let path = SandboxPath::try_from(file.to_owned()).map_err(anyhow::Error::msg)?;
        let read = folders.open_file(&path, MAX_SCRIPT_BYTES as u64)?.read_to_string(&mut source);
        read.with_context(|| format!("cannot read {path} as UTF-8"))?;
    }
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    ensure!(
        !source.trim().is_empty() && source.len() <= MAX_SCRIPT_BYTES,
        "a script is 1 byte to 64 KiB long"
    );
    let is_python = match source.trim_start().strip_prefix("#!") {
        Some(rest) => rest.lines().next().is_some_and(|program| program.contains("python")),
        None if file.is_some_and(|file| file.ends_with(".py")) => true,
        None => {
            let first = source
                .lines()
                .map(str::trim)
                .find(|line| !line.is_empty() && !line.starts_with('#'));
            let openings =
                ["import ", "from ", "def ", "print(", "with ", "try:", "raise ", "\"\"\""];
            first.is_some_and(|line| openings.iter().any(|opening| line.starts_with(opening)))
        }
    };
    Ok((if is_python { Language::Python } else { Language::Bash }, source))
}

fn folders_of(given: &[String], folders: &Folders) -> Result<BTreeMap<String, Access>> {
    let FolderGrant(granted) = given.iter().collect();
    folders.check_grant(&granted).map(|()| granted)
}
