//! The settings that the owner gives in the console. config.yaml and the environment come before them.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::yaml::{self, Document, Value};
use super::{Home, write_private};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Given(pub BTreeMap<String, String>);

impl Given {
    pub const KEYS: [&str; 3] = ["timezone", "telegram.token", "http.token"];

    pub fn read(home: &Home) -> Result<Self> {
        Document::read(&home.given_settings_file())?.decode()
    }

    pub fn write(&self, home: &Home) -> Result<()> {
        write_private(&home.given_settings_file(), yaml::to_text(self)?.as_bytes())
    }

    /// Returns the keys that are set already, and so cannot be given.
    pub(super) fn fill(&self, source: &mut Document) -> Vec<&'static str> {
        let mut fixed = Vec::new();
        for key in Self::KEYS {
            let path: Vec<_> = key.split('.').map(String::from).collect();
            if !source.get(&path).is_none_or(Value::is_null) {
                fixed.push(key);
            } else if let Some(value) = self.0.get(key) {
                source.set(path, value.as_str().into(), Self::SOURCE);
            }
        }
        fixed
    }

    /// Stands in an error where the name of a variable would.
    pub const SOURCE: &str = "(given in the console)";
}
