//! The one description of a sandbox container.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use bollard::models::{
    ContainerCreateBody, HostConfig, HostConfigLogConfig, Mount, MountBindOptions, MountType,
    ResourcesUlimits,
};

use super::engine::{CORE_LABEL, Engine, INSTALL_LABEL, Source};
use super::{Shared, packages};
use crate::config::Access;
use crate::folders::{Owner, Presence, Root, WORKSPACE};

/// All that can change between making a container and using it. The settings last as long as
/// the process, and so does the pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Fingerprint {
    pub image_id: String,
    folders: Vec<Presence>,
    /// Writable folders that this container must not write to.
    read_only: Vec<String>,
}

impl Fingerprint {
    pub async fn now(shared: &Arc<Shared>, engine: &Engine, read_only: &[String]) -> Result<Self> {
        let image_id = match &shared.foreign_image {
            Some(image) => engine.image_id(image).await?,
            None => packages::image_id(shared, engine).await?,
        };
        let folders = shared.folders.roots.iter().map(Root::presence).collect();
        Ok(Self { image_id, folders, read_only: read_only.into() })
    }

    /// Once a folder has moved on the host, Steward cannot see it move again.
    pub fn still_holds(&self, now: &Self) -> bool {
        self == now && !now.folders.contains(&Presence::Moved)
    }
}

pub fn container(
    shared: &Shared,
    engine: &Engine,
    state: &Fingerprint,
) -> Result<ContainerCreateBody> {
    let is_rootless =
        engine.info.security_options.iter().flatten().any(|option| option.contains("rootless"));
    // Under a rootless engine, root inside is the engine's own user outside.
    let Owner { uid, gid } =
        if is_rootless { Owner { uid: 0, gid: 0 } } else { shared.folders.owner };
    let present =
        shared.folders.roots.iter().zip(&state.folders).filter(|(_, is)| **is != Presence::Missing);
    let mounts = present
        .map(|(root, _)| mount(root, state.read_only.contains(&root.name), engine))
        .collect::<Result<_>>()?;

    // A tmpfs counts as memory; at these sizes a full one leaves room to report it.
    let memory = shared.config.memory.as_u64();
    let tmpfs = [("/tmp", memory / 2), ("/home/steward", memory / 4), ("/run/steward", 4 << 20)]
        .map(|(path, size)| {
            (
                path.to_owned(),
                format!("rw,exec,nosuid,nodev,mode=0700,uid={uid},gid={gid},size={size}"),
            )
        });
    Ok(ContainerCreateBody {
        image: Some(state.image_id.clone()),
        hostname: Some("sandbox".into()),
        user: Some(format!("{uid}:{gid}")),
        working_dir: Some(WORKSPACE.into()),
        env: Some(vec![format!("TZ={}", shared.timezone.0)]),
        labels: Some(labels(shared)),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        // With these and `auto_remove`, the container goes when Steward's connection does.
        open_stdin: Some(true),
        stdin_once: Some(true),
        host_config: Some(HostConfig {
            auto_remove: Some(true),
            init: Some(false),
            network_mode: Some("none".into()),
            readonly_rootfs: Some(true),
            cap_drop: Some(vec!["ALL".into()]),
            security_opt: Some(vec!["no-new-privileges".into()]),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            tmpfs: Some(HashMap::from(tmpfs)),
            mounts: Some(mounts),
            ..limits(shared, engine)
        }),
        ..<_>::default()
    })
}

/// Runs apt as root, with Docker's own network and none of the owner's folders.
pub fn installer(
    shared: &Shared,
    engine: &Engine,
    image: &str,
    packages: &BTreeSet<String>,
) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.into()),
        entrypoint: Some(vec!["/bin/sh".into(), "/usr/local/lib/add-packages".into()]),
        cmd: Some(packages.iter().cloned().collect()),
        labels: Some(labels(shared)),
        host_config: Some(HostConfig {
            security_opt: Some(vec!["no-new-privileges".into()]),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            ..limits(shared, engine)
        }),
        ..<_>::default()
    }
}

pub fn labels(shared: &Shared) -> HashMap<String, String> {
    [(INSTALL_LABEL.into(), shared.install.clone()), (CORE_LABEL.into(), shared.core.clone())]
        .into()
}

/// Some hosts, such as unprivileged LXC, cannot set every limit. `/health` says which.
fn limits(shared: &Shared, engine: &Engine) -> HostConfig {
    let (config, info) = (&shared.config, &engine.info);
    let can = |ability: Option<bool>| ability != Some(false);
    let memory = config.memory.as_u64() as i64;
    let cpus = config.cpus.min(info.ncpu.unwrap_or(1) as f64);
    HostConfig {
        memory: can(info.memory_limit).then_some(memory),
        memory_swap: (can(info.memory_limit) && can(info.swap_limit)).then_some(memory),
        nano_cpus: can(info.cpu_cfs_quota).then_some((cpus * 1e9) as i64),
        pids_limit: can(info.pids_limit).then_some(config.processes.into()),
        // A crash would otherwise drop a core file in the owner's folder.
        ulimits: Some(vec![ResourcesUlimits {
            name: Some("core".into()),
            soft: Some(0),
            hard: Some(0),
        }]),
        ..<_>::default()
    }
}

pub fn missing_limits(engine: &Engine) -> Vec<&'static str> {
    let info = &engine.info;
    let abilities = [
        ("memory", info.memory_limit),
        ("CPU", info.cpu_cfs_quota),
        ("processes", info.pids_limit),
    ];
    abilities.into_iter().filter(|(_, can)| *can == Some(false)).map(|(name, _)| name).collect()
}

fn mount(root: &Root, is_closed: bool, engine: &Engine) -> Result<Mount> {
    let read_only = is_closed || root.access == Access::Ro;
    let common =
        Mount { target: Some(root.name.clone()), read_only: Some(read_only), ..<_>::default() };
    Ok(match engine.source_of(&root.path)? {
        Source::Volume(name) => {
            Mount { typ: Some(MountType::VOLUME), source: Some(name), ..common }
        }
        Source::HostPath(path) => Mount {
            typ: Some(MountType::BIND),
            source: Some(path),
            // Docker may leave the mounts beneath a read-only one writable, so they are left out.
            bind_options: Some(MountBindOptions {
                non_recursive: Some(read_only),
                ..<_>::default()
            }),
            ..common
        },
    })
}
