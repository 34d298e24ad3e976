//! The only module that knows serde_yaml. Its errors name a file and line, and never echo a value.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde::Serialize;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess};
use serde_path_to_error::Segment;
pub use serde_yaml::Value;

use super::read_text;
use crate::text::{nearest, shorten};

const MAX_FILE_BYTES: u64 = 1024 * 1024;

/// The way to a value: keys of maps, and indexes of lists as digits.
pub type KeyPath = Vec<String>;

#[derive(Debug)]
pub struct Document {
    file: PathBuf,
    text: String,
    pub value: Value,
    /// Values that did not come from the file, and the variable that gave each.
    overrides: Vec<(KeyPath, String)>,
}

impl Document {
    /// A missing file is an empty one.
    pub fn read(file: &Path) -> Result<Self> {
        Self::parse(file, read_text(file, MAX_FILE_BYTES)?)
    }

    pub fn parse(file: &Path, text: String) -> Result<Self> {
        // Through `Value`, because only it refuses a key that is given twice.
        let parsed = serde_yaml::from_str::<Value>(&text).and_then(|mut value| {
            value.apply_merge()?;
            Ok(value)
        });
        let mut value = parsed.map_err(|error| {
            let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
            let hint = error.location().and_then(|at| unseen_cause(&text, at.line()));
            anyhow!(
                "{}{line}: not valid YAML: {}",
                file.display(),
                hint.unwrap_or(explain(&error.to_string()))
            )
        })?;
        if value.is_null() {
            value = Value::Mapping(<_>::default());
        }
        drop_blanks(&mut value);
        Ok(Self { file: file.into(), text, value, overrides: Vec::new() })
    }

    pub fn get(&self, path: &[String]) -> Option<&Value> {
        at(&self.value, path)
    }

    pub fn set(&mut self, path: KeyPath, value: Value, variable: &str) {
        let mut place = &mut self.value;
        for key in &path {
            if !place.is_mapping() && !place.is_null() {
                // The file is wrong here, which decoding reports.
                return;
            }
            place = &mut place[key.as_str()];
        }
        *place = value;
        self.overrides.push((path, variable.into()));
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        serde_path_to_error::deserialize(&self.value).map_err(|error| {
            let steps = error.path().iter().map(|step| match step {
                Segment::Seq { index } => index.to_string(),
                other => other.to_string(),
            });
            self.error_at(&steps.collect::<KeyPath>(), explain(&error.inner().to_string()))
        })
    }

    pub fn error_at(&self, path: &[impl AsRef<str>], problem: impl fmt::Display) -> anyhow::Error {
        let path: KeyPath = path.iter().map(|key| key.as_ref().to_owned()).collect();
        let line = |depth: usize| self.line_of(&path[..depth]);
        let overridden = self.overrides.iter().rev().find(|(set, _)| {
            path.starts_with(set) || (set.starts_with(&path) && line(path.len()).is_none())
        });
        let source = match (overridden, (1..=path.len()).rev().find_map(line)) {
            (Some((_, variable)), _) => format!("environment variable {variable}"),
            (None, Some(line)) => format!("{}:{line}", self.file.display()),
            (None, None) => self.file.display().to_string(),
        };
        if path.is_empty() {
            return anyhow!("{source}: {problem}");
        }
        // With the space after its colon missing, a key holds its value.
        let shown: Vec<_> =
            path.iter().map(|key| key.split([':', '=']).next().unwrap_or_default()).collect();
        anyhow!("{source}: {}: {problem}", shorten(&shown.join("."), 80))
    }

    /// serde_yaml gives positions only with errors, so this raises one at the place sought.
    fn line_of(&self, path: &[String]) -> Option<usize> {
        let error = Seek(path).deserialize(serde_yaml::Deserializer::from_str(&self.text)).err()?;
        error.to_string().contains(FOUND).then_some(error.location()?.line())
    }
}

pub fn at<'a>(value: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(value, |value, key| match key.parse::<usize>() {
        Ok(index) if value.is_sequence() => value.get(index),
        _ => value.get(key),
    })
}

pub fn to_value(value: &impl Serialize) -> Result<Value> {
    Ok(serde_yaml::to_value(value)?)
}

pub fn to_text(value: &impl Serialize) -> Result<String> {
    Ok(serde_yaml::to_string(value)?)
}

pub fn parse_inline(text: &str) -> Option<Value> {
    serde_yaml::from_str(text).ok()
}

/// Faults that an editor does not show. The parser may notice one only on the next line.
fn unseen_cause(text: &str, line: usize) -> Option<String> {
    text.lines().zip(1..).take(line).skip(line.saturating_sub(2)).find_map(|(text, number)| {
        let indent = &text[..text.len() - text.trim_start().len()];
        let cause = match (indent.contains('\t'), text.contains('\u{a0}')) {
            (true, _) => "is indented with a tab",
            (_, true) => "has a non-breaking space",
            _ => return None,
        };
        Some(format!("line {number} {cause}; use plain spaces"))
    })
}

/// A top-level key with nothing under it, as when its lines are commented out, is not set.
fn drop_blanks(value: &mut Value) {
    if let Value::Mapping(map) = value {
        map.retain(|_, value| !value.is_null());
    }
}

/// Rewords serde's message: suggests the nearest known word, and leaves out the value.
fn explain(message: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let unknown = [("unknown field `", "unknown key"), ("unknown variant `", "unknown value")];
    for (prefix, problem) in unknown {
        if let Some(word) = found.strip_prefix(prefix) {
            if word.contains(':') {
                return format!("{problem}; put a space after the colon");
            }
            return match nearest(word.trim_end_matches('`'), expected.split('`').skip(1).step_by(2))
            {
                Some(meant) => format!("{problem}; did you mean `{meant}`?"),
                None => format!("{problem}; expected {expected}"),
            };
        }
    }
    if !["invalid type", "invalid value"].iter().any(|prefix| message.contains(prefix)) {
        return message.into();
    }
    let plainly = match expected {
        "u32" | "u64" | "usize" => "a whole number, 0 or more, with no quotes",
        "a Value::Tagged enum" => "one word",
        "i64" => "a whole number, with no quotes",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list, such as [a, b]",
        "a string" => "text; put it in quotes",
        "a duration" => "a duration with its unit, such as 90s or 2m",
        _ if expected.starts_with("struct ") => "keys and values; check the indentation",
        _ => expected,
    };
    format!("expected {plainly}")
}

const FOUND: &str = "the place that was sought";

/// Walks down a path and fails with [`FOUND`] at its end.
struct Seek<'a>(&'a [String]);

/// Reads a key, and fails with [`FOUND`] if it is the last of the path.
struct SeekKey<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Seek<'_> {
    type Value = ();

    /// A scalar fails with this as the expected type.
    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if self.0.is_empty() { FOUND } else { "more levels" })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (_, rest) = self.0.split_first().ok_or_else(|| de::Error::custom(FOUND))?;
        while let Some(on_the_way) = map.next_key_seed(SeekKey(self.0))? {
            if on_the_way {
                map.next_value_seed(Seek(rest))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let (index, rest) = self.0.split_first().ok_or_else(|| de::Error::custom(FOUND))?;
        for _ in 0..index.parse().unwrap_or(0) {
            list.next_element::<IgnoredAny>()?;
        }
        list.next_element_seed(Seek(rest)).map(drop)
    }
}

impl<'de> DeserializeSeed<'de> for SeekKey<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl de::Visitor<'_> for SeekKey<'_> {
    type Value = bool;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        match self.0 {
            [last] if last == key => Err(E::custom(FOUND)),
            path => Ok(path.first().is_some_and(|first| first == key)),
        }
    }
}
