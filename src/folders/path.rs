//! Paths as the model writes them.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use super::WORKSPACE;

const MAX_PATH_BYTES: usize = 4096;

/// Absolute, with no `.` or `..` in it. A relative path starts at `/workspace`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, description = "")]
pub struct SandboxPath(String);

impl SandboxPath {
    /// For a file from elsewhere. `identity` tells it from others of its name.
    pub fn received(identity: &[u8], name: &str) -> anyhow::Result<Self> {
        let path = format!(
            "{}/{}-{}",
            super::RECEIVED,
            &blake3::hash(identity).to_hex()[..8],
            crate::text::file_name(name)
        );
        Self::try_from(path).map_err(anyhow::Error::msg)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn file_name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

impl TryFrom<String> for SandboxPath {
    type Error = &'static str;

    fn try_from(path: String) -> Result<Self, Self::Error> {
        if path.is_empty() || path.len() > MAX_PATH_BYTES || path.contains('\0') {
            return Err("a path must be 1 to 4096 bytes long, with no NUL");
        }
        if path.starts_with("~/") {
            return Err("there is no lasting home folder; use /workspace or /folders/NAME");
        }
        let start = if path.starts_with('/') { "" } else { WORKSPACE };
        Ok(Self(normalize(&format!("{start}/{path}"))))
    }
}

impl fmt::Display for SandboxPath {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Resolves `.`, `..` and repeated slashes by the text alone.
pub fn normalize(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    format!("/{}", names.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_comes_out_absolute_and_with_no_way_up() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let pieces =
                (0..rng.usize(1..12)).map(|_| rng.choice(["/", ".", "..", "a", "é"]).unwrap());
            let path = SandboxPath::try_from(pieces.collect::<String>()).unwrap();
            let mut names = path.as_str().strip_prefix('/').unwrap().split_terminator('/');
            assert!(names.all(|name| !["", ".", ".."].contains(&name)), "{path}");
        }
        assert_eq!(SandboxPath::try_from("a/../../etc".to_owned()).unwrap().as_str(), "/etc");
    }
}
