//! Finds the mapped folders, in config.yaml and among the mounts of Steward's own container.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::refusal::{self, real};
use super::{Folders, MAPPED, MountTable, Owner, PACKAGES, Root, WORKSPACE};
use crate::config::{Access, FolderConfig, Home, Loaded, Short};
use crate::text::shorten;

const MAX_FOLDERS: usize = 64;

impl Folders {
    pub fn find(home: &Home, loaded: &Loaded) -> Result<Self> {
        let table = MountTable::read();
        let mut roots = mounted_folders(&table)?;
        for (name, folder) in &loaded.config.folders {
            let at_line = |error| loaded.source.error_at(&["folders", name], format!("{error:#}"));
            let root = configured_folder(name, folder, home, &table).map_err(at_line)?;
            roots.retain(|mounted| mounted.name != root.name);
            roots.push(root);
        }
        ensure!(roots.len() <= MAX_FOLDERS, "at most {MAX_FOLDERS} folders can be mapped");
        let owner = Owner::for_commands(home, &roots);
        let own = |name: &str, folder, access| Root {
            name: name.into(),
            path: real(&home.join(folder)),
            access,
            mounted_from: None,
        };
        roots.insert(0, own(WORKSPACE, "workspace", Access::Rw));
        roots.push(own("/skills", "skills", Access::Ro));
        for root in &roots {
            let Some(reason) = refusal::reason(root, &roots, home, &table) else { continue };
            let name = root.name.strip_prefix("/folders/");
            return Err(match name.filter(|name| loaded.config.folders.contains_key(*name)) {
                Some(name) => loaded.source.error_at(&["folders", name], reason),
                None => anyhow!("{}: {reason}", root.name),
            });
        }
        let is_mapped = |name: &&String| {
            roots.iter().any(|root| root.is_mapped() && root.short_name() == *name)
        };
        if let Some(number) = loaded.config.memory.notes.iter().position(|name| !is_mapped(&name)) {
            return Err(loaded.source.error_at(
                &["memory", "notes", &number.to_string()],
                "no mapped folder has this name",
            ));
        }
        for (number, Short(member)) in loaded.config.telegram.members.iter().enumerate() {
            if let Some(name) = member.folders.keys().find(|name| !is_mapped(name)) {
                let path = ["telegram", "members", &number.to_string(), "folders", name];
                return Err(loaded.source.error_at(&path, "no mapped folder has this name"));
            }
        }
        let folders = Self { roots, owner };
        for (name, server) in &loaded.config.mcp {
            let at_line = |why| loaded.source.error_at(&["mcp", name, "folders"], why);
            folders.check_grant(&server.folders.0).map_err(at_line)?;
        }
        Ok(folders)
    }

    /// With only these of the owner's folders.
    pub fn narrowed_to(&self, granted: &BTreeMap<String, Access>) -> Self {
        let kept = self.roots.iter().filter_map(|root| {
            let is_ro = root.is_mapped() && *granted.get(root.short_name())? == Access::Ro;
            Some(Root { access: if is_ro { Access::Ro } else { root.access }, ..root.clone() })
        });
        Self { roots: kept.collect(), owner: self.owner }
    }

    /// A workspace in the guest's own home, and of the owner's folders only those granted.
    pub fn for_guest(&self, home: &Home, granted: &BTreeMap<String, Access>) -> Result<Self> {
        let workspace = Root { path: real(&home.join("workspace")), ..self.roots[0].clone() };
        let granted = self.narrowed_to(granted).roots.into_iter().filter(Root::is_mapped);
        let folders =
            Self { roots: [workspace].into_iter().chain(granted).collect(), owner: self.owner };
        folders.hand_over_workspace(home).map(|()| folders)
    }

    /// The same for a script, which can also read the workspace that its packages were installed in.
    pub fn sealed(
        &self,
        home: &Home,
        granted: &BTreeMap<String, Access>,
        packages: Option<&Home>,
    ) -> Result<Self> {
        let mut folders = self.for_guest(home, granted)?;
        if let Some(packages) = packages {
            self.hand_over_workspace(packages)?;
            folders.add(PACKAGES, &packages.join("workspace"), Access::Ro);
        }
        Ok(folders)
    }

    pub fn add(&mut self, name: &str, path: &Path, access: Access) {
        self.roots.push(Root { name: name.into(), path: real(path), access, mounted_from: None });
    }

    /// Whether all of these are here, with at least this access.
    pub fn check_grant(&self, granted: &BTreeMap<String, Access>) -> Result<()> {
        for (name, access) in granted {
            let root = self.mapped().find(|root| root.short_name() == name);
            let root =
                root.with_context(|| format!("{:?} is no mapped folder", shorten(name, 100)))?;
            ensure!(
                *access == Access::Ro || root.access == Access::Rw,
                "{} is read-only",
                root.name
            );
        }
        Ok(())
    }
}

/// In Steward's own container, every mount at `/folders/NAME`.
fn mounted_folders(table: &MountTable) -> Result<Vec<Root>> {
    if table.own_container_id().is_none() {
        return Ok(Vec::new());
    }
    let mut roots: Vec<Root> = Vec::new();
    let mut mounts: Vec<_> =
        table.0.iter().filter(|mount| mount.point.starts_with(MAPPED)).collect();
    mounts.sort_by_key(|mount| &mount.point);
    for mount in mounts {
        let name = mount.point.to_string_lossy().into_owned();
        if roots.iter().any(|root| mount.point.starts_with(&root.path)) {
            continue;
        }
        let is_folder = mount.point.parent() == Some(MAPPED.as_ref()) && mount.point.is_dir();
        ensure!(is_folder, "the mount at {name}: expected a folder, mounted at {MAPPED}/NAME");
        let access = if mount.read_only { Access::Ro } else { Access::Rw };
        roots.push(Root {
            name,
            path: mount.point.clone(),
            access,
            mounted_from: Some(mount.place.clone()),
        });
    }
    Ok(roots)
}

fn configured_folder(
    name: &str,
    folder: &FolderConfig,
    home: &Home,
    table: &MountTable,
) -> Result<Root> {
    let is_plain = |c: char| c != '/' && !c.is_control();
    if name.is_empty() || name.len() > 100 || name.starts_with('.') || !name.chars().all(is_plain) {
        bail!("a folder's name must be 1 to 100 bytes, with no slash and no dot at the start");
    }
    let written = match folder.path.strip_prefix("~") {
        Ok(rest) => {
            std::env::home_dir().context("HOME is not set, so ~ has no meaning")?.join(rest)
        }
        Err(_) => home.join(&folder.path),
    };
    let in_container = table.own_container_id().is_some();
    let hint =
        if in_container { " (under Compose, mount it at /folders/NAME instead)" } else { "" };
    let path = written
        .canonicalize()
        .with_context(|| format!("cannot open {}{hint}", written.display()))?;
    ensure!(path.is_dir(), "{} is not a folder", path.display());
    ensure!(
        path.to_str().is_some(),
        "Docker cannot mount {}: the name is not UTF-8",
        path.display()
    );
    let mount = table.at(&path).filter(|_| in_container);
    let access =
        if mount.is_some_and(|mount| mount.read_only) { Access::Ro } else { folder.access };
    let mounted_from = mount.map(|mount| mount.place.clone());
    Ok(Root { name: format!("{MAPPED}/{name}"), path, access, mounted_from })
}
