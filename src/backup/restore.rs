//! Puts a checked archive in a home's place. The home and its `state/` may be mounts, so their
//! entries are moved, each within its own.

use std::fs::{self, DirBuilder};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::contents::SET_ASIDE;
use super::unpack::unpack;
use super::{Temporary, open_folder};
use crate::config::{BackupConfig, Home};
use crate::store::{self, DATABASE, RESTORING, Voided};
use crate::text;

/// `archive` is where `input` is read from, if that is a file. Returns what the owner is told.
pub fn restore(
    home: &Home,
    input: impl Read,
    archive: Option<&Path>,
    may_replace: bool,
    passphrase: impl FnOnce() -> Result<String>,
) -> Result<String> {
    let (root, folders) = (home.root().display(), [home.root().to_owned(), home.state()]);
    let private = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
    private(&home.state()).with_context(|| format!("cannot set up the home at {root}"))?;
    let _lock =
        home.try_lock()?.with_context(|| format!("Steward is using {root}; stop it first"))?;
    let archive = archive.and_then(|file| file.canonicalize().ok());
    let old =
        [movable(&folders[0], archive.as_deref())?, movable(&folders[1], archive.as_deref())?];
    let is_used = old.iter().any(|entries| !entries.is_empty());
    ensure!(
        may_replace || !is_used,
        "{root} is not empty. With --replace, what it holds is moved aside first"
    );

    let staged = [Temporary::within(&folders[0])?, Temporary::within(&folders[1])?];
    let check = || {
        let unpacked =
            unpack(input, passphrase, open_folder(&staged[0].0)?, open_folder(&staged[1].0)?)?;
        let database = staged[1].0.join(DATABASE);
        let voided = database.exists().then(|| store::void_pending(&database)).transpose()?;
        anyhow::Ok((unpacked, voided.unwrap_or_default()))
    };
    let ((label, left_out), voided) = check().context("nothing was restored")?;

    let aside = format!("{SET_ASIDE}{}", chrono::Utc::now().format("%Y%m%dT%H%M%S%.3fZ"));
    let mut moves = Vec::new();
    for ((folder, old), staged) in folders.iter().zip(old).zip(&staged) {
        (!old.is_empty()).then(|| private(&folder.join(&aside))).transpose()?;
        moves.extend(old.iter().map(|name| (folder.join(name), folder.join(&aside).join(name))));
        for entry in staged.0.read_dir()? {
            let entry = entry?;
            let place = folder.join(entry.file_name());
            // What has stayed is not replaced.
            if old.contains(&entry.file_name().into()) || place.symlink_metadata().is_err() {
                moves.push((entry.path(), place));
            }
        }
    }
    move_all(&moves, &home.state().join(RESTORING))?;
    home.create_missing()?;

    let mut told = format!("Restored the backup of {} into {root}.\n", label.made_at);
    if is_used {
        told += &format!("What the home held is in {aside}/ and state/{aside}/.\n");
    }
    Ok(told + &account_of(&voided) + &left_out)
}

/// The names of the entries that make way for the archive's.
fn movable(folder: &Path, archive: Option<&Path>) -> Result<Vec<PathBuf>> {
    let staying = [".keep", "lock", "lost+found", "state", BackupConfig::FOLDER, RESTORING];
    let (real, mut names) = (folder.canonicalize()?, Vec::new());
    for entry in folder.read_dir()? {
        let name = PathBuf::from(entry?.file_name());
        let stays = staying.iter().any(|staying| name == Path::new(staying))
            || name.to_string_lossy().starts_with(SET_ASIDE)
            || text::is_temporary(&name)
            || archive.is_some_and(|archive| archive == real.join(&name))
            || holds_archives(&folder.join(&name), archive);
        names.extend((!stays).then_some(name));
    }
    Ok(names)
}

/// The owner is told to delete what is moved aside.
fn holds_archives(folder: &Path, archive: Option<&Path>) -> bool {
    let mut files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    // A command can leave any name in the workspace.
    !folder.ends_with("workspace")
        && files.any(|file| {
            super::schedule::time_of(&file).is_some()
                || archive
                    .is_some_and(|archive| file.canonicalize().is_ok_and(|file| file == archive))
        })
}

/// All of them, or none. If a kill comes in between, `marker` keeps a core from starting.
fn move_all(moves: &[(PathBuf, PathBuf)], marker: &Path) -> Result<()> {
    let was_mixed = marker.exists();
    fs::write(marker, "")?;
    rustix::fs::sync();
    for (done, (from, to)) in moves.iter().enumerate() {
        if let Err(error) = fs::rename(from, to) {
            moves[..done].iter().rev().try_for_each(|(from, to)| fs::rename(to, from))?;
            (!was_mixed).then(|| fs::remove_file(marker)).transpose()?;
            return Err(error)
                .with_context(|| format!("nothing was restored: cannot move {}", from.display()));
        }
    }
    rustix::fs::sync();
    Ok(fs::remove_file(marker)?)
}

fn account_of(Voided { questions, requests, jobs, paused_tasks }: &Voided) -> String {
    let mut told = format!(
        "Voided: {}, {}, {} under way, unsent messages and console logins.\n\
         Standing rules and tasks' grants are as they were then; /policy and /tasks list them.\n",
        text::count(questions, "open question"),
        text::count(requests, "unanswered message"),
        text::count(jobs, "task run"),
    );
    if !paused_tasks.is_empty() {
        let names = text::list(paused_tasks, 50, ", ");
        told += &format!("Paused, since they may have run after the backup: {names}.\n");
    }
    told
}
