//! Changes that were taken back because the host would have run them, until the owner decides.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use super::restore::{Left, restore};
use super::{Undo, autorun};
use crate::store::{Change, List, Node, RunId};

pub struct Withheld {
    /// As the model knows it.
    pub name: String,
    change: Change,
}

impl Undo {
    pub fn withheld(&self, run: RunId) -> Result<Vec<Withheld>> {
        let mut all = Vec::new();
        for root in self.store.tx(|tx| tx.changed_roots(run, List::Withheld))? {
            let changes = self.store.tx(|tx| tx.changes(run, List::Withheld, &root))?.into_iter();
            all.extend(
                changes.map(|change| Withheld { name: self.shown(&root, &change.path), change }),
            );
        }
        Ok(all)
    }

    pub fn diff(&self, Withheld { name, change }: &Withheld) -> String {
        autorun::diff(self, name, change)
    }

    /// Of the first `limit` files that a run has changed, and how many there are.
    pub fn diffs_of(&self, run: RunId, limit: usize) -> Result<(Vec<String>, usize)> {
        let mut all = Vec::new();
        for root in self.store.tx(|tx| tx.changed_roots(run, List::Made))? {
            let changes = self.store.tx(|tx| tx.changes(run, List::Made, &root))?.into_iter();
            let files = changes.filter(|change| {
                [&change.before, &change.after].into_iter().flatten().any(Node::has_content)
            });
            all.extend(files.map(|change| (self.shown(&root, &change.path), change)));
        }
        Ok((
            all.iter()
                .take(limit)
                .map(|(name, change)| autorun::diff(self, name, change))
                .collect(),
            all.len(),
        ))
    }

    /// Makes them after all. Returns those that could not be made and so stay withheld, and why.
    pub async fn keep_withheld(self: &Arc<Self>, run: RunId) -> Result<Vec<String>> {
        let roots = self.store.tx(|tx| tx.changed_roots(run, List::Withheld))?;
        self.apply(run, roots, move |undo, root| undo.put_back_withheld(run, root)).await
    }

    pub(super) fn put_back_withheld(&self, run: RunId, root: &str) -> Result<Vec<Left>> {
        let withheld = self.store.tx(|tx| tx.changes(run, List::Withheld, root))?.into_iter();
        let reversed: Vec<_> =
            withheld.map(|change| Change::new(change.path, change.after, change.before)).collect();
        let left = restore(self, root, &reversed)?;
        let failed: HashSet<_> = left.iter().map(|(path, _)| path).collect();
        self.store.tx(|tx| {
            for Change { path, .. } in
                reversed.iter().filter(|change| !failed.contains(&change.path))
            {
                tx.forget_change(run, List::Withheld, root, path)?;
                tx.forget_change(run, List::Declined, root, path)?;
            }
            Ok(())
        })?;
        Ok(left)
    }
}
