//! Mappings that would hand Steward itself, or the host, to a sandbox.

use std::path::{Path, PathBuf};

use super::{MountTable, Root};
use crate::config::{Access, Home};

/// docker-compose.yml mounts itself here, which shows where it and `.env` are on the host.
const COMPOSE_FILE: &str = "/compose/docker-compose.yml";
/// They change only with the gate's leave.
const GUARDED: [&str; 8] =
    ["SOUL.md", "USER.md", "MEMORY.md", "HEARTBEAT.md", "memory", "skills", "agents", "share"];
const MAX_LINK_HOPS: usize = 16;

/// The path with no links in it, as far as it exists.
pub fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| in_real_folder(path))
}

fn in_real_folder(path: &Path) -> PathBuf {
    path.parent()
        .zip(path.file_name())
        .map_or(path.into(), |(folder, name)| real(folder).join(name))
}

/// The path and each place that it leads through, also if the last does not exist yet.
fn hops(path: PathBuf) -> impl Iterator<Item = PathBuf> {
    let follow =
        |link: &PathBuf| Some(in_real_folder(&link.parent()?.join(link.read_link().ok()?)));
    std::iter::successors(Some(in_real_folder(&path)), follow).take(MAX_LINK_HOPS)
}

pub fn reason(root: &Root, all: &[Root], home: &Home, table: &MountTable) -> Option<String> {
    let exposes = |path: &Path| table.reaches(&root.path, &real(path));
    let lies_in = |path: &Path| table.reaches(&real(path), &root.path);
    let holds_a_hop = |path: PathBuf| hops(path).any(|hop| table.reaches(&root.path, &hop));
    let is_mapped = root.is_mapped();

    let mut settings = [
        home.root().into(),
        home.state(),
        home.config_file(),
        home.policy_file(),
        home.chat_policy_file(),
    ]
    .into_iter();
    let exposed = if settings.any(holds_a_hop)
        || lies_in(&home.state())
        || (is_mapped && lies_in(home.root()))
    {
        "Steward's home, with its policy and state".into()
    } else if docker_sockets().any(|socket| exposes(&socket)) {
        "the Docker socket".into()
    } else if compose_files(home).any(|file| exposes(&file)) {
        "Steward's .env or Compose files".into()
    } else if system_folders().any(|folder| exposes(&folder))
        || ["/proc", "/sys"].iter().any(|kernel| lies_in(kernel.as_ref()))
    {
        "the system's processes, devices or sockets".into()
    } else if root.access == Access::Rw
        && let Some(file) = GUARDED.iter().find(|file| holds_a_hop(home.join(file)))
    {
        format!("the home's {file}, which links into it, to changes that nobody approved")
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

/// Even a read-only mount lets a command connect to a socket in it, such as an SSH agent's.
fn system_folders() -> impl Iterator<Item = PathBuf> {
    let named = ["XDG_RUNTIME_DIR", "SSH_AUTH_SOCK"].into_iter().filter_map(std::env::var_os);
    let fixed = ["/proc", "/sys", "/dev/null", "/run", "/tmp"].map(PathBuf::from);
    named.filter(|path| !path.is_empty()).map(PathBuf::from).chain(fixed)
}

fn docker_sockets() -> impl Iterator<Item = PathBuf> {
    let named = std::env::var("DOCKER_HOST")
        .ok()
        .and_then(|host| Some(host.strip_prefix("unix://")?.into()));
    let in_home =
        [".docker/run/docker.sock", ".colima/default/docker.sock", ".orbstack/run/docker.sock"];
    let in_home = in_home.into_iter().filter_map(|socket| Some(std::env::home_dir()?.join(socket)));
    in_home.chain(named).chain(["/var/run/docker.sock".into()]).filter(|socket| socket.exists())
}

fn compose_files(home: &Home) -> impl Iterator<Item = PathBuf> {
    let beside_home = ["../.env", "../docker-compose.yml"].map(|file| home.join(file));
    beside_home.into_iter().chain([COMPOSE_FILE.into()]).filter(|file| file.exists())
}
