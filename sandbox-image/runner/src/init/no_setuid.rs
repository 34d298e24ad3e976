//! Keeps commands from making a set-user-id file. In a mapped folder, it would give anyone on the
//! host the rights of the owner, who may be root.

use std::collections::BTreeMap;
use std::io;

use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// Calls since Linux 5.1 have one number on every architecture.
const FCHMODAT2: libc::c_long = 452;

/// Each call that sets a mode, and which of its arguments that is.
const MODE_ARGUMENTS: &[(libc::c_long, u8)] = &[
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (FCHMODAT2, 2),
    (libc::SYS_openat, 3),
    (libc::SYS_mknodat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1),
];

/// These take the mode where a filter cannot see it. Programs fall back when a call does not exist.
const UNSEEN: [libc::c_long; 2] = [libc::SYS_openat2, libc::SYS_io_uring_setup];

/// Holds for this process and all that it starts.
pub fn enforce() -> io::Result<()> {
    install().map_err(|error| io::Error::other(format!("cannot install a seccomp filter: {error}")))
}

fn install() -> Result<(), seccompiler::Error> {
    let setuid = u64::from(libc::S_ISUID);
    let mut with_mode = BTreeMap::new();
    for &(call, argument) in MODE_ARGUMENTS {
        let is_set = SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(setuid),
            setuid,
        )?;
        with_mode.insert(call, vec![SeccompRule::new(vec![is_set])?]);
    }
    for (rules, errno) in
        [(with_mode, libc::EPERM), (UNSEEN.map(|call| (call, Vec::new())).into(), libc::ENOSYS)]
    {
        let (refuse, architecture) =
            (SeccompAction::Errno(errno as u32), std::env::consts::ARCH.try_into()?);
        let filter: BpfProgram =
            SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture)?.try_into()?;
        seccompiler::apply_filter(&filter)?;
    }
    Ok(())
}
