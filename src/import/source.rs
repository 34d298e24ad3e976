//! Reads beneath another agent's folder, and nowhere else. No error quotes what a file holds.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cap_std::fs::{Dir, File};
use serde_json::Value;

use super::Left;
use crate::backup::open_folder;
use crate::config::{Password, Word, decode_text, keys};
use crate::folders::without_waiting;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_BYTES: u64 = 256 << 20;
const MAX_NAMES: usize = 20_000;
const MAX_VARIABLES: usize = 1000;
const MAX_NESTING: usize = 100;

#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    dir: Rc<Dir>,
    bytes_read: Rc<Cell<u64>>,
    /// The other agent's own. Steward's environment is never consulted for it.
    variables: Rc<std::cell::RefCell<BTreeMap<String, String>>>,
}

fn unless_missing<T>(opened: std::io::Result<T>) -> Result<Option<T>> {
    match opened {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        // The refusal is cap-std's, and not the system's.
        Err(error)
            if error.kind() == ErrorKind::PermissionDenied && error.raw_os_error().is_none() =>
        {
            bail!("it leads out of the folder, and is not followed")
        }
        opened => Ok(Some(opened?)),
    }
}

/// Text that is not blank, or a number.
pub fn word(value: &Value) -> Option<String> {
    let text = value.as_str().map(|text| text.trim().to_owned());
    text.or(value.as_number().map(ToString::to_string)).filter(|text| !text.is_empty())
}

/// A list, or text with commas.
pub fn words(value: &Value) -> Vec<String> {
    match value {
        Value::Array(list) => list.iter().filter_map(word).collect(),
        _ => word(value)
            .iter()
            .flat_map(|all| all.split(','))
            .filter_map(|one| word(&one.into()))
            .collect(),
    }
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn keys_but(value: &Value, known: &[&str]) -> Vec<String> {
    let keys = value.as_object().into_iter().flat_map(|map| map.keys());
    keys.filter(|key| !known.contains(&key.as_str())).cloned().collect()
}

fn is_key(variable: &str) -> bool {
    ["KEY", "TOKEN", "SECRET", "PASSWORD"].iter().any(|ending| variable.ends_with(ending))
}

/// Also those of settings that are not taken.
pub fn hide_keys_in(name: &str, value: &Value) {
    match value {
        Value::Object(all) => all.iter().for_each(|(name, value)| hide_keys_in(name, value)),
        Value::Array(all) => all.iter().for_each(|value| hide_keys_in(name, value)),
        Value::String(text) if !text.contains("${") => {
            keys::within(name, text).iter().for_each(|key| hide(key))
        }
        _ => {}
    }
}

/// So that no message and no imported text has it.
pub fn hide(key: &str) {
    drop(Password::from(Word(key.into())));
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let (dir, (bytes_read, variables)) = (open_folder(path)?.into(), <_>::default());
        Ok(Self { path: path.canonicalize()?, dir, bytes_read, variables })
    }

    pub fn has(&self, name: &str) -> bool {
        self.dir.symlink_metadata(name).is_ok()
    }

    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    pub fn folder(&self, name: impl AsRef<Path>) -> Result<Option<Self>> {
        let dir = unless_missing(self.dir.open_dir(&name))?;
        Ok(dir.map(|dir| Self { path: self.path.join(name), dir: dir.into(), ..self.clone() }))
    }

    /// Sorted, and without hidden ones.
    pub fn names(&self) -> Result<Vec<String>> {
        let entries = self.dir.entries()?.take(MAX_NAMES + 1);
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<Result<Vec<_>>>()?;
        ensure!(names.len() <= MAX_NAMES, "it has over {MAX_NAMES} entries");
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        Ok(names)
    }

    pub fn names_but(&self, known: &[&str]) -> Vec<String> {
        let names = self.names().unwrap_or_else(|why| vec![why.to_string()]);
        names.into_iter().filter(|name| !known.contains(&name.as_str())).collect()
    }

    pub fn file(&self, name: &str) -> Result<Option<File>> {
        let file = unless_missing(self.dir.open_with(name, &without_waiting()))?;
        let is_plain = |file: &File| file.metadata().is_ok_and(|found| found.is_file());
        ensure!(file.as_ref().is_none_or(is_plain), "it is not a plain file");
        Ok(file)
    }

    /// A missing file is an empty one.
    pub fn text(&self, name: &str) -> Result<String> {
        let mut bytes = Vec::new();
        if let Some(file) = self.file(name)? {
            ensure!(self.bytes_read.get() <= MAX_BYTES, "an import reads 256 MiB of text at most");
            file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        }
        self.bytes_read.update(|sum| sum + bytes.len() as u64);
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over the limit of 16 MiB");
        decode_text(&bytes).context("it is not UTF-8 text")
    }

    pub fn text_or_note(&self, name: &str, left: &mut Left) -> String {
        left.unless_ok(name, self.text(name)).unwrap_or_default()
    }

    /// JSON or JSON5. A missing file is null.
    pub fn json(&self, name: &str) -> Result<Value> {
        let text = self.text(name)?;
        if let Ok(value) = serde_json::from_str(if text.trim().is_empty() { "null" } else { &text })
        {
            return Ok(value);
        }
        // The parser has no limit of its own, and would run out of stack.
        let mut depths = text.bytes().scan(0usize, |depth, byte| {
            *depth = (*depth + usize::from(b"[{".contains(&byte)))
                .saturating_sub(usize::from(b"]}".contains(&byte)));
            Some(*depth)
        });
        ensure!(depths.all(|depth| depth <= MAX_NESTING), "it is nested over {MAX_NESTING} deep");
        json5::from_str(&text).map_err(|error| {
            let line = error.position().map(|at| format!(", at line {}", at.line + 1));
            anyhow!("it is not valid JSON{}", line.unwrap_or_default())
        })
    }

    pub fn json_or_note(&self, name: &str, left: &mut Left) -> Value {
        left.unless_ok(name, self.json(name)).unwrap_or_default()
    }

    pub fn read_dotenv(&self, left: &mut Left) -> Result<()> {
        for (line, number) in self.text_or_note(".env", left).lines().map(str::trim).zip(1..) {
            // dotenvy would fill in `$NAME` from Steward's own environment.
            let is_literal =
                line.split_once('=').is_some_and(|(_, value)| value.trim().starts_with('\''));
            let line =
                if is_literal { line.into() } else { line.replace("\\$", "$").replace('$', "\\$") };
            let bare = || {
                let (name, value) =
                    line.trim_start().trim_start_matches("export ").split_once('=')?;
                let value = value.split(" #").next()?.trim().replace("\\$", "$");
                (!value.contains(['"', '\''])).then(|| (name.trim().to_owned(), value))
            };
            match dotenvy::from_read_iter(line.as_bytes())
                .next()
                .map(|read| read.ok().or_else(bare))
            {
                Some(Some((name, value))) => self.define(name, value)?,
                Some(None) => left.note(".env", format!("line {number} is not NAME=value")),
                None => {}
            }
        }
        Ok(())
    }

    /// The last one counts.
    pub fn define(&self, name: String, value: String) -> Result<()> {
        let mut variables = self.variables.borrow_mut();
        ensure!(variables.len() < MAX_VARIABLES, "the home sets over {MAX_VARIABLES} variables");
        if variables.insert(name.clone(), value.clone()).as_ref() != Some(&value) && is_key(&name) {
            hide(&value);
        }
        Ok(())
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.variables.borrow().get(name).filter(|value| !value.is_empty()).cloned()
    }

    /// The names of the keys that `settings` does not have.
    pub fn keys_not_in(&self, settings: &str) -> Vec<String> {
        let variables = self.variables.borrow();
        let unused =
            variables.iter().filter(|(name, value)| is_key(name) && !settings.contains(*value));
        unused.map(|(name, _)| name.clone()).collect()
    }

    /// A setting's text, with `${NAME}` filled in, or what a `{source, id}` refers to.
    pub fn resolve(&self, value: &Value) -> Result<Option<String>> {
        let variable = |name: &str| {
            let name = name.trim_start_matches("env:");
            let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let shown = if is_name { name } else { "a variable" };
            self.variable(name)
                .with_context(|| format!("it needs {shown}, which .env does not set"))
        };
        if value.is_object() {
            ensure!(
                value["source"] == "env",
                "it comes from a program or a file, which is not run or read"
            );
            return variable(value["id"].as_str().unwrap_or_default()).map(Some);
        }
        let text = value.as_str().map(String::from).or(word(value));
        let Some(text) = text.or(value.as_bool().map(|truth| truth.to_string())) else {
            return Ok(None);
        };
        let mut pieces = text.split("${");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_once('}').context("a `${` in it has no `}`")?;
            filled += &(variable(name)? + rest);
            ensure!(filled.len() <= 64 * 1024, "it is over the limit of 64 KiB");
        }
        Ok(Some(filled))
    }
}
