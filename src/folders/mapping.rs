//! Finds the mapped folders, and refuses any that would hand Steward itself to a sandbox.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{Folders, MAPPED, MountTable, Owner, Root, WORKSPACE};
use crate::config::{Access, FolderConfig, Home, Loaded};

const MAX_FOLDERS: usize = 64;
/// docker-compose.yml mounts itself here, which shows where it and `.env` are on the host.
const COMPOSE_FILE: &str = "/compose/docker-compose.yml";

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
        for root in &roots {
            let Some(reason) = refusal(root, &roots, home, &table) else { continue };
            let name = root.short_name();
            return Err(if loaded.config.folders.contains_key(name) {
                loaded.source.error_at(&["folders", name], reason)
            } else {
                anyhow!("the mount at {}: {reason}", root.name)
            });
        }

        let owner = Owner::for_commands(home, &roots);
        let own = |name: &str, folder, access| Root {
            name: name.into(),
            path: real(&home.join(folder)),
            access,
            mounted_from: None,
        };
        roots.insert(0, own(WORKSPACE, "workspace", Access::Rw));
        roots.push(own("/skills", "skills", Access::Ro));
        Ok(Self { roots, owner })
    }
}

fn real(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (_, Some(parent), Some(name)) => real(parent).join(name),
        _ => path.into(),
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

fn refusal(root: &Root, all: &[Root], home: &Home, table: &MountTable) -> Option<String> {
    let exposes = |path: &Path| table.reaches(&root.path, &real(path));
    let lies_in = |path: &Path| table.reaches(&real(path), &root.path);
    let overlaps = |path: &Path| exposes(path) || lies_in(path);
    let exposed = if [home.root(), &home.state(), &home.config_file(), &home.policy_file()]
        .into_iter()
        .any(overlaps)
    {
        "Steward's home, with its policy and state"
    } else if docker_sockets().any(|socket| exposes(&socket)) {
        "the Docker socket"
    } else if compose_files(home).any(|file| exposes(&file)) {
        "Steward's .env or Compose files"
    } else if ["/proc", "/sys", "/dev/null"].into_iter().any(|system| overlaps(system.as_ref())) {
        "the system's processes or devices"
    } else {
        // A command could swap the inner folder for a link, which the next sandbox would mount.
        let is_outer = |other: &&Root| other.name != root.name && other.access == Access::Rw;
        let outer = all.iter().filter(is_outer).find(|other| lies_in(&other.path))?;
        return Some(format!(
            "it lies inside the writable folder {}; map only one of the two",
            outer.name
        ));
    };
    Some(format!("refused, because it would expose {exposed}; map a narrower folder"))
}

fn docker_sockets() -> impl Iterator<Item = PathBuf> {
    let host = std::env::var("DOCKER_HOST").unwrap_or_default();
    let in_home =
        [".docker/run/docker.sock", ".colima/default/docker.sock", ".orbstack/run/docker.sock"];
    let in_home = in_home.into_iter().filter_map(|socket| Some(std::env::home_dir()?.join(socket)));
    let rootless =
        std::env::var_os("XDG_RUNTIME_DIR").map(|folder| Path::new(&folder).join("docker.sock"));
    let named =
        ["/var/run/docker.sock"].into_iter().chain(host.strip_prefix("unix://")).map(PathBuf::from);
    named
        .collect::<Vec<_>>()
        .into_iter()
        .chain(in_home)
        .chain(rootless)
        .filter(|socket| socket.exists())
}

fn compose_files(home: &Home) -> impl Iterator<Item = PathBuf> {
    let beside_home = ["../.env", "../docker-compose.yml"].map(|file| home.join(file));
    beside_home.into_iter().chain([COMPOSE_FILE.into()]).filter(|file| file.exists())
}
