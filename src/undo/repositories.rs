//! Keeps undo from breaking a git repository that has been used since the run. Its files depend
//! on each other: the owner's newer commit needs the objects of the run's.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::restore::Left;
use crate::store::{Change, Node, Tx};

/// These can refer to objects, but are no history. Editors write them in the background.
const INCIDENTAL: [&str; 3] = ["index", "FETCH_HEAD", "objects"];

/// Takes out of `changes` what must stay, and names the repositories that keep the run's history.
pub fn spare_used(
    tx: &Tx,
    root: &str,
    began_at: i64,
    changes: &mut Vec<Change>,
) -> Result<Vec<Left>> {
    let mut by_repository = BTreeMap::<PathBuf, Vec<&Change>>::new();
    for change in changes.iter() {
        if let Some(git_dir) = change.path.ancestors().filter(|dir| dir.ends_with(".git")).last() {
            by_repository.entry(git_dir.into()).or_default().push(change);
        }
    }
    let (mut spared, mut left) = (Vec::new(), Vec::new());
    for (git_dir, own) in by_repository {
        let used = used_since(tx, root, &git_dir, began_at, &own)?;
        if used
            .iter()
            .any(|path| !INCIDENTAL.iter().any(|name| path.starts_with(git_dir.join(name))))
        {
            left.push((
                git_dir.clone(),
                "the repository has been used since, so its history stays".into(),
            ));
            spared.push(git_dir);
        } else if !used.is_empty() {
            spared.push(git_dir.join("objects"));
        }
    }
    // Bringing back an object breaks nothing. An old ref or lock file could.
    changes.retain(|change| {
        let in_objects = |dir: &PathBuf| {
            dir.ends_with("objects") || change.path.starts_with(dir.join("objects"))
        };
        spared
            .iter()
            .filter(|dir| change.path.starts_with(dir))
            .all(|dir| change.after.is_none() && in_objects(dir))
    });
    Ok(left)
}

fn used_since(
    tx: &Tx,
    root: &str,
    git_dir: &Path,
    began_at: i64,
    own: &[&Change],
) -> Result<Vec<PathBuf>> {
    let mut used = Vec::new();
    for Change { path, before, after, is_shared } in own {
        let now = tx.entry(root, path)?;
        if *is_shared || !(Node::are_same(&now, after) || Node::are_same(&now, before)) {
            used.push(path.clone());
        }
    }
    let written = own.iter().filter_map(|change| Some(change.after.as_ref()?.modified));
    let first_write =
        written.filter(|(seconds, _)| *seconds >= began_at).min().unwrap_or((began_at + 1, 0));
    let own: HashSet<_> = own.iter().map(|change| &change.path).collect();
    let others = tx.entries_beneath(root, git_dir)?.into_iter();
    used.extend(
        others
            .filter(|(path, node)| node.modified > first_write && !own.contains(path))
            .map(|(path, _)| path),
    );
    Ok(used)
}
