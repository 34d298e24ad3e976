//! The mapped folders that a script, plugin, server or specialist is given.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Access;

/// By their short names. `notes` is read-only, and `notes:rw` writable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Written")]
pub struct FolderGrant(pub BTreeMap<String, Access>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected folders such as [notes, \"code:rw\"]")]
enum Written {
    Line(String),
    List(Vec<String>),
    Map(BTreeMap<String, Access>),
}

impl From<Written> for FolderGrant {
    fn from(written: Written) -> Self {
        match written {
            Written::Line(line) => line.split(',').collect(),
            Written::List(list) => list.iter().collect(),
            Written::Map(map) => Self(map),
        }
    }
}

impl<T: AsRef<str>> FromIterator<T> for FolderGrant {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let read = |written: T| {
            let name =
                written.as_ref().trim().trim_start_matches("/folders/").trim_end_matches(":ro");
            let (name, access) =
                name.strip_suffix(":rw").map_or((name, Access::Ro), |name| (name, Access::Rw));
            (name.trim_end_matches('/').to_owned(), access)
        };
        Self(items.into_iter().map(read).filter(|(name, _)| !name.is_empty()).collect())
    }
}

impl std::fmt::Display for FolderGrant {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let shown = |(name, access): (&String, &Access)| {
            format!("/folders/{name}{}", if *access == Access::Rw { " (writable)" } else { "" })
        };
        formatter.write_str(&self.0.iter().map(shown).collect::<Vec<_>>().join(", "))
    }
}
