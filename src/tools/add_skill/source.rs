//! Gets a skill's files from where they are. None of them runs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use url::Url;

use crate::config::Access;
use crate::folders::{Entry, SandboxPath};
use crate::gate::{Action, Seal, TargetPattern};
use crate::net::site_name;
use crate::skills::Package;
use crate::store::Outcome;
use crate::text;
use crate::tools::Context;
use crate::tools::run_code::{Enclosure, Scratch, quoted};
use crate::tools::skills::READ_SKILL;

const CLONE_TIME: Duration = Duration::from_mins(5);
const LONGEST_SOURCE: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Asker {
    /// Their own words supply the address, and can name any folder of the machine.
    Owner,
    Model,
}

pub struct Fetched {
    pub name: String,
    /// Its folder within the source.
    pub within: String,
    pub commit: Option<String>,
    pub package: Package,
}

#[derive(Debug, PartialEq)]
struct Repository<'a> {
    address: &'a str,
    version: &'a str,
    /// The folder that a page's address names.
    within: &'a str,
}

impl<'a> Repository<'a> {
    /// `URL`, `URL#VERSION`, or the address of a folder's page, such as `URL/tree/main/skills/pdf`.
    fn parse(source: &'a str) -> Result<Self> {
        let (address, version) = source.split_once('#').unwrap_or((source, "HEAD"));
        let page =
            ["/-/tree/", "/tree/", "/blob/"].into_iter().find_map(|mark| address.split_once(mark));
        let found = match page.filter(|_| address.starts_with("http")) {
            Some((address, rest)) => {
                let (version, within) = rest.split_once('/').unwrap_or((rest, ""));
                Self {
                    address,
                    version,
                    within: within.trim_end_matches("SKILL.md").trim_matches('/'),
                }
            }
            None => Self { address, version, within: "" },
        };
        let is_git = match Url::parse(found.address) {
            Ok(url) => {
                let has_login = url.password().is_some()
                    || (url.scheme() != "ssh" && !url.username().is_empty());
                ensure!(
                    !has_login,
                    "the URL holds a login; store the token with `steward secret set` instead"
                );
                ["https", "http", "ssh", "file"].contains(&url.scheme())
            }
            Err(_) => found
                .address
                .split_once(':')
                .is_some_and(|(host, _)| host.contains('@') && !host.starts_with('-')),
        };
        let names: Vec<_> = Package::bundled_names().collect();
        ensure!(
            is_git,
            "expected a git URL, a folder's whole path, or one of {}",
            names.join(", ")
        );
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._/-".contains(c);
        let is_version =
            found.version.starts_with(char::is_alphanumeric) && found.version.chars().all(is_plain);
        ensure!(is_version, "after the # comes a branch, a tag or a whole commit id");
        Ok(found)
    }

    /// Returns the commit, and the storage whose workspace has its files.
    async fn fetch(&self, asker: Asker, context: &Context) -> Result<(String, Scratch)> {
        let (scratch, secrets) =
            (Scratch::new(&context.services.home), &context.services.net.secrets);
        let mut seal = Seal { name: "git".into(), ..<_>::default() };
        let (mut address, mut mounts, mut token) = (self.address, Vec::new(), None);
        match Url::parse(address) {
            Ok(url) if url.scheme() == "file" => {
                ensure!(asker == Asker::Owner, "only the owner can add from a file:// URL");
                let path = url
                    .to_file_path()
                    .ok()
                    .filter(|path| path.is_dir())
                    .context("there is no such repository")?;
                (address, mounts) = ("file:///source", vec![("/source", path, Access::Ro)]);
            }
            Ok(url) if url.scheme() != "ssh" => {
                seal.hosts.extend(
                    TargetPattern::of_host(&site_name(&url)).ok().filter(|_| asker == Asker::Owner),
                );
                token = secrets.names_for(&url).pop();
                seal.secrets.extend(token.clone());
            }
            _ => seal.secrets.extend(
                secrets
                    .all()
                    .into_iter()
                    .filter(|(_, stored)| !stored.is_header())
                    .map(|(name, _)| name),
            ),
        }
        let login = token.map(|name| {
            format!(
                "-c credential.helper='!f() {{ echo username=git; echo password=${name}; }}; f'"
            )
        });
        // In /tmp, whose size is bounded.
        let command = format!(
            "set -e; git init -q /tmp/clone; cd /tmp/clone; git {} fetch -q --depth 1 -- {} {}\n\
             git checkout -q FETCH_HEAD; git rev-parse HEAD; rm -rf .git; cp -RP . /workspace",
            login.unwrap_or_default(),
            quoted(address),
            quoted(self.version),
        );
        let part = context.with(context.origin.part("git"));
        part.authorize(Action::new(READ_SKILL, "Fetch a skill with git", self.address))
            .await?
            .spend();
        let enclosure =
            Enclosure { storage: scratch.0.clone(), seal: seal.into(), mounts, ..<_>::default() };
        let Ok(sealed) = part.enclosed(enclosure).await? else { bail!("git did not start") };
        let ran = sealed.run_sealed(&command, "", CLONE_TIME).await?;
        part.record(if ran.output.failed { Outcome::Failed } else { Outcome::Done }).await?;
        ensure!(!ran.output.failed, "git failed: {}", ran.output.in_full());
        Ok((ran.printed.trim().into(), scratch))
    }
}

/// `wanted` is a skill's name or its folder, for a source that has several.
pub async fn fetch(source: &str, wanted: &str, asker: Asker, context: &Context) -> Result<Fetched> {
    ensure!(source.len() <= LONGEST_SOURCE, "the source is over {LONGEST_SOURCE} bytes long");
    if let Some(package) = Package::bundled(source) {
        return Ok(Fetched {
            name: source.to_lowercase(),
            within: String::new(),
            commit: None,
            package,
        });
    }
    let (top, wanted, own_name, commit, scratch) = if source.starts_with('/') {
        (open_folder(source, asker, context)?, wanted, source, None, None)
    } else {
        let repository = Repository::parse(source)?;
        let (commit, scratch) = repository.fetch(asker, context).await?;
        let top = Dir::open_ambient_dir(scratch.0.join("own/workspace"), ambient_authority())?;
        let wanted = if wanted.is_empty() { repository.within } else { wanted };
        (top, wanted, repository.address.trim_end_matches(".git"), Some(commit), Some(scratch))
    };
    let (wanted, own_name) = (wanted.to_owned(), last_name(own_name));
    let folder = commit.is_none().then(|| source.trim_end_matches('/').to_owned());
    tokio::task::spawn_blocking(move || {
        let (_kept, within) = (scratch, pick(&top, &wanted, folder)?);
        let package = Package::read(&top.open_dir(Path::new(".").join(&within))?)?;
        let name = package.own_name().unwrap_or(if within.is_empty() {
            own_name
        } else {
            last_name(&within)
        });
        ensure!(
            !within.is_empty() || wanted.is_empty() || last_name(&wanted) == name,
            "its one skill is {name}, and not {wanted}"
        );
        Ok(Fetched { name, within, commit, package })
    })
    .await?
}

fn last_name(path: &str) -> String {
    path.trim_end_matches('/')
        .rsplit(['/', ':'])
        .next()
        .unwrap_or_default()
        .to_lowercase()
        .replace([' ', '_', '.'], "-")
}

fn open_folder(path: &str, asker: Asker, context: &Context) -> Result<Dir> {
    let folders = &context.services.folders;
    let inside = SandboxPath::try_from(path.to_owned())
        .map_err(anyhow::Error::msg)
        .and_then(|path| folders.open(&path));
    match inside {
        Ok(Entry::Folder(folder)) => Ok(folder),
        Ok(Entry::File(_)) => bail!("{path} is a file; give the skill's folder"),
        Err(why) if asker == Asker::Model => Err(why),
        Err(_) => Dir::open_ambient_dir(PathBuf::from(path), ambient_authority())
            .with_context(|| format!("cannot open {path}")),
    }
}

/// `folder` is the source, if that is one.
fn pick(top: &Dir, wanted: &str, folder: Option<String>) -> Result<String> {
    let all = Package::find_in(top)?;
    ensure!(!all.is_empty(), "it has no SKILL.md");
    let is_named = |folder: &&String| {
        wanted.is_empty() || folder.is_empty() || last_name(folder) == last_name(wanted)
    };
    let named: Vec<_> = all.iter().filter(is_named).collect();
    match (all.iter().find(|folder| *folder == wanted), &named[..]) {
        (Some(only), _) | (None, &[only]) => Ok(only.clone()),
        (None, []) => bail!("it has no skill {wanted}, only {}", text::list(&all, 100, ", ")),
        _ if let Some(folder) = folder => {
            bail!("it has several skills; give one's own folder, such as {folder}/{}", all[0])
        }
        _ => bail!("name one of its skills after the URL: {}", text::list(&all, 100, ", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_people_paste_it_and_is_never_an_option() {
        for (source, expected) in [
            ("https://a.test/o/r.git", Some(["https://a.test/o/r.git", "HEAD", ""])),
            ("https://a.test/o/r#v1.2", Some(["https://a.test/o/r", "v1.2", ""])),
            (
                "https://a.test/o/r/tree/main/skills/pdf/",
                Some(["https://a.test/o/r", "main", "skills/pdf"]),
            ),
            (
                "https://a.test/o/r/blob/main/pdf/SKILL.md",
                Some(["https://a.test/o/r", "main", "pdf"]),
            ),
            ("https://a.test/o/r/-/tree/dev", Some(["https://a.test/o/r", "dev", ""])),
            ("git@a.test:o/r.git", Some(["git@a.test:o/r.git", "HEAD", ""])),
            ("https://token@a.test/o/r", None),
            ("https://a.test/o/r#--upload-pack=x", None),
            ("https://a.test/o/r#a:b", None),
            ("-oProxyCommand=x@a:b", None),
            ("ext::sh -c x", None),
            ("wether", None),
        ] {
            let found = Repository::parse(source)
                .ok()
                .map(|found| [found.address, found.version, found.within]);
            assert_eq!(found, expected, "{source}");
        }
    }
}
