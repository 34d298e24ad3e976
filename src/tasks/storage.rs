//! The private folders of scripts, each under a random key in the home's `tasks/`.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::sync::{LazyLock, Mutex};

use anyhow::Result;

use crate::config::Home;
use crate::store::Store;
use crate::{lock, text};

/// Keys that are in use although no stored task may name them.
static HELD: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);

/// Keeps a new key from being swept, until a task has it or it is no longer needed.
pub struct Storage {
    pub key: String,
}

impl Storage {
    pub fn new() -> Self {
        let key = text::random_id(8);
        lock(&HELD).insert(key.clone());
        Self { key }
    }

    /// Removes the folders that no task has, in the background.
    pub fn sweep(home: &Home, store: &Store) {
        let (home, store) = (home.clone(), store.clone());
        tokio::task::spawn_blocking(move || {
            if let Err(error) = remove_unused(&home, &store) {
                tracing::warn!("Tasks: old storage was not removed: {error:#}");
            }
        });
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        lock(&HELD).remove(&self.key);
    }
}

fn remove_unused(home: &Home, store: &Store) -> Result<()> {
    // In this order, a key that passes from being held to being stored is seen as one or the other.
    let Ok(entries) = home.tasks().read_dir() else { return Ok(()) };
    let mut keys: Vec<_> =
        entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    keys.retain(|key| {
        key.len() == 16
            && key.bytes().all(|byte| byte.is_ascii_hexdigit())
            && !lock(&HELD).contains(key)
    });
    let in_use: HashSet<_> = store.tx(|tx| tx.storage_in_use())?.into_iter().collect();
    for folder in keys.iter().filter(|key| !in_use.contains(*key)).map(|key| home.tasks().join(key))
    {
        match std::fs::remove_dir_all(&folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!(
                    "Tasks: {} is no longer needed, and was not removed: {error}",
                    folder.display()
                )
            }
            _ => {}
        }
    }
    Ok(())
}
