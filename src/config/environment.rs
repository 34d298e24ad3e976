//! Brings the environment into config.yaml: `${NAME}` in values, and variables that set a key.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use super::yaml::{self, Document, KeyPath, Value};

/// A variable that is empty counts as not set, since Compose passes unset ones that way.
pub struct Environment {
    variables: BTreeMap<String, String>,
    /// Tells which keys hold a number or a list, as the environment has only text.
    defaults: Value,
}

impl Environment {
    pub fn new(variables: impl IntoIterator<Item = (String, String)>, defaults: Value) -> Self {
        let trimmed = variables.into_iter().map(|(name, value)| (name, value.trim().to_owned()));
        Self { variables: trimmed.filter(|(_, value)| !value.is_empty()).collect(), defaults }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub fn expand_references(&self, document: &mut Document) -> Result<()> {
        let mut value = document.value.clone();
        let mut path = KeyPath::new();
        self.expand(&mut value, &mut path).map_err(|problem| document.error_at(&path, problem))?;
        document.value = value;
        Ok(())
    }

    /// `STEWARD_SECTION__KEY` beats the file.
    pub fn apply_overrides(&self, document: &mut Document) {
        for (name, text) in &self.variables {
            let Some(key) = name.strip_prefix("STEWARD_") else { continue };
            let path: KeyPath = key.split("__").map(str::to_lowercase).collect();
            if path.len() > 1 || key == "TIMEZONE" {
                document.set(path.clone(), self.typed(&path, text), name);
            }
        }
    }

    /// A customary variable, such as `TZ`, is used only where nothing else sets its key.
    pub fn fill(&self, document: &mut Document, key: &str, variable: &str) {
        let path: KeyPath = key.split('.').map(String::from).collect();
        if let Some(text) = self.get(variable)
            && document.get(&path).is_none_or(Value::is_null)
        {
            document.set(path, text.into(), variable);
        }
    }

    /// The first of the variables that is set.
    pub fn parse<T: TryFrom<String, Error = &'static str>>(
        &self,
        names: &[&str],
    ) -> Result<Option<T>> {
        let parse = |name: &&str| {
            let parsed = T::try_from(self.get(name)?.to_owned());
            Some(parsed.map_err(|why| anyhow!("environment variable {name}: {why}")))
        };
        names.iter().find_map(parse).transpose()
    }

    /// On an error, `path` is left at the value that caused it.
    fn expand(&self, value: &mut Value, path: &mut KeyPath) -> Result<(), String> {
        let children: Vec<(String, &mut Value)> = match value {
            Value::String(text) if text.contains("${") => {
                *value = self.typed(path, &self.substitute(text)?);
                return Ok(());
            }
            Value::Sequence(list) => (0..).map(|index: u32| index.to_string()).zip(list).collect(),
            Value::Mapping(map) => map
                .iter_mut()
                .map(|(key, value)| (key.as_str().unwrap_or("?").into(), value))
                .collect(),
            _ => return Ok(()),
        };
        for (key, child) in children {
            path.push(key);
            self.expand(child, path)?;
            path.pop();
        }
        Ok(())
    }

    fn substitute(&self, text: &str) -> Result<String, String> {
        let mut pieces = text.split("${");
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_once('}').ok_or("a `${` has no closing `}`")?;
            if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err("`${…}` takes only the name of an environment variable".into());
            }
            let unset = || format!("the environment variable {name} is not set");
            expanded += self.get(name).ok_or_else(unset)?;
            expanded += rest;
        }
        Ok(expanded)
    }

    fn typed(&self, path: &[String], text: &str) -> Value {
        let default = yaml::at(&self.defaults, path);
        let parent = path.split_last().and_then(|(_, parent)| yaml::at(&self.defaults, parent));
        let parsed = match (default, parent) {
            (Some(Value::Sequence(_)), _) => {
                yaml::parse_inline(&format!("[{}]", text.trim_matches(['[', ']'])))
            }
            (Some(Value::Number(_) | Value::Bool(_)), _) | (_, Some(Value::Sequence(_))) => {
                yaml::parse_inline(text)
            }
            (Some(Value::Null), _) if text.starts_with('{') => yaml::parse_inline(text),
            _ => None,
        };
        parsed.unwrap_or_else(|| text.into())
    }
}
