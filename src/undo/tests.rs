//! Random changes, made faster than a disk's clock ticks, against a plain copy of the folder.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;

use super::*;
use crate::config::Loaded;
use crate::store::Node;

fn picture(path: &Path) -> BTreeMap<PathBuf, String> {
    let found = path.symlink_metadata().unwrap();
    let entries = found.is_dir().then(|| path.read_dir().unwrap()).into_iter().flatten();
    let mut all: BTreeMap<_, _> =
        entries.flat_map(|entry| picture(&entry.unwrap().path())).collect();
    let content = found.is_file().then(|| fs::read(path).unwrap());
    all.insert(path.into(), format!("{:o} {content:?} {:?}", found.mode(), path.read_link().ok()));
    all
}

fn change_something(root: &Path, rng: &mut fastrand::Rng) {
    let [path, other] = [(); 2].map(|()| {
        (0..rng.usize(1..4))
            .fold(root.to_owned(), |path, _| path.join(rng.choice(["a", "a.b", "a0"]).unwrap()))
    });
    // Most of these fail, for what is or is not at the path.
    let _ = match rng.u8(..8) {
        0 | 1 => fs::write(path, [rng.u8(..3)]),
        2 => fs::create_dir_all(path),
        3 => fs::remove_file(path),
        4 => fs::remove_dir_all(path),
        5 => fs::rename(path, other),
        6 => symlink("no/where", path),
        _ => fs::set_permissions(path, fs::Permissions::from_mode(0o700 | rng.u32(..0o100))),
    };
}

#[tokio::test]
async fn any_run_is_undone_exactly_and_so_is_the_undo() {
    let folder = tempfile::tempdir().unwrap();
    let (home, notes) = (Home::at(folder.path().join("home")), folder.path().join("notes"));
    home.create_missing().unwrap();
    fs::create_dir(&notes).unwrap();
    fs::write(home.config_file(), "folders: {notes: {path: ../notes}}\nundo: {min_free: 1MiB}")
        .unwrap();
    let loaded = Loaded::from_home(&home).unwrap();
    let (store, folders) =
        (Store::open(&home.join("db")).unwrap(), Folders::find(&home, &loaded).unwrap());
    let undo = Undo::start(&home, loaded.config.undo, store.clone(), folders.into(), "key".into())
        .unwrap();
    let new_run = || {
        store
            .tx(|tx| tx.begin_run("test", "").and_then(|run| tx.end_run(run).map(|()| run)))
            .unwrap()
    };

    let (mut rng, mut with_changes) = (fastrand::Rng::with_seed(21), 0);
    for round in 0..200 {
        (0..5).for_each(|_| change_something(&notes, &mut rng));
        let (before, mut run) = (picture(&notes), new_run());
        for _ in 0..rng.usize(1..4) {
            let turn = undo.begin(run, &["/folders/notes".into()]).await.unwrap().unwrap();
            (0..rng.usize(..8)).for_each(|_| change_something(&notes, &mut rng));
            turn.end().await.unwrap();
        }
        let after = picture(&notes);
        with_changes += usize::from(before != after);
        for expected in [before, after] {
            let target = store.tx(|tx| tx.find_run(run)).unwrap().unwrap();
            run = new_run();
            if round % 2 == 0 {
                // As a crash in the middle of this undo would leave it.
                let turn = undo.begin(run, &["/folders/notes".into()]).await.unwrap().unwrap();
                let changes =
                    store.tx(|tx| tx.changes(target.id, List::Made, notes.to_str().unwrap()));
                for change in changes.unwrap().iter().filter(|change| Node::is_dir(&change.before))
                {
                    let _ = fs::create_dir(notes.join(&change.path));
                    fs::write(notes.join(crate::text::temporary_name()), "half").unwrap();
                }
                turn.end().await.unwrap();
            }
            assert_eq!(undo.undo(target, run).await.unwrap(), [""; 0], "round {round}");
            assert_eq!(picture(&notes), expected, "round {round}");
        }
    }
    assert!(with_changes > 100);
}
