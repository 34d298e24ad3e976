//! The home: everything that one install keeps.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

pub const FIRST_SOUL: &str = include_str!("../../SOUL.md");
const FIRST_FILES: [(&str, &str); 6] = [
    ("config.yaml", include_str!("templates/config.yaml")),
    ("policy.yaml", include_str!("templates/policy.yaml")),
    ("SOUL.md", FIRST_SOUL),
    ("USER.md", ""),
    ("MEMORY.md", ""),
    ("HEARTBEAT.md", ""),
];

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// `STEWARD_HOME`, or `~/.steward`. Nothing is created yet.
    pub fn locate() -> Result<Self> {
        let path = match std::env::var_os("STEWARD_HOME").filter(|path| !path.is_empty()) {
            Some(path) => path.into(),
            None => std::env::home_dir().context("set STEWARD_HOME")?.join(".steward"),
        };
        Ok(Self::at(std::path::absolute(path)?))
    }

    pub fn at(root: PathBuf) -> Self {
        Self(root)
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    pub fn config_file(&self) -> PathBuf {
        self.join("config.yaml")
    }

    pub fn policy_file(&self) -> PathBuf {
        self.join("policy.yaml")
    }

    /// What the owner has decided in chat.
    pub fn chat_policy_file(&self) -> PathBuf {
        self.join("policy.chat.yaml")
    }

    pub fn secrets(&self) -> PathBuf {
        self.state().join("secrets")
    }

    /// The contents of files that undo may need.
    pub fn copies(&self) -> PathBuf {
        self.state().join("copies")
    }

    /// The images that transcripts name.
    pub fn images(&self) -> PathBuf {
        self.state().join("images")
    }

    /// The tools that each MCP server last listed, and their accepted tiers.
    pub fn mcp_lists(&self) -> PathBuf {
        self.state().join("mcp")
    }

    /// What the owner has chosen with `/model`.
    pub fn chat_model_file(&self) -> PathBuf {
        self.state().join("model.json")
    }

    pub fn given_settings_file(&self) -> PathBuf {
        self.state().join("settings.yaml")
    }

    /// What is attached in the console or through the API, by either side.
    pub fn chat_files(&self) -> PathBuf {
        self.state().join("chat-files")
    }

    pub fn chat_file(&self, id: &str) -> Result<PathBuf> {
        ensure!(
            (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit()),
            "there is no such file"
        );
        Ok(self.chat_files().join(id))
    }

    /// The workspace and memory of a member or a group, laid out like a home of their own.
    pub fn of_guest(&self, id: i64) -> Result<Self> {
        let guest = Self(self.join(format!("guests/{id}")));
        let create = || {
            create_private(&[guest.join("memory"), guest.join("workspace")])?;
            guest.create_files(&FIRST_FILES[2..5])
        };
        create().with_context(|| format!("cannot set up {}", guest.0.display()))?;
        Ok(guest)
    }

    pub fn tasks(&self) -> PathBuf {
        self.join("tasks")
    }

    pub fn of_script(&self, key: &str) -> Result<Self> {
        Self::private_storage(self.tasks().join(key))
    }

    /// All that a plugin or an MCP server keeps.
    pub fn extension(&self, key: &str) -> PathBuf {
        self.join("extensions").join(key)
    }

    /// For sealed code. It is laid out like a home that has only a workspace.
    pub fn private_storage(root: PathBuf) -> Result<Self> {
        create_private(&[root.join("workspace")])
            .with_context(|| format!("cannot set up {}", root.display()))?;
        Ok(Self(root))
    }

    pub fn state(&self) -> PathBuf {
        self.join("state")
    }

    pub fn lock_file(&self) -> PathBuf {
        self.state().join("lock")
    }

    pub fn socket(&self) -> PathBuf {
        self.state().join("core.sock")
    }

    /// Copies of files that wait in the outbox.
    pub fn outgoing(&self) -> PathBuf {
        self.state().join("outgoing")
    }

    pub fn create_missing(&self) -> Result<()> {
        let create = || -> std::io::Result<()> {
            create_private(&[
                self.outgoing(),
                self.chat_files(),
                self.secrets(),
                self.copies(),
                self.images(),
                self.mcp_lists(),
                self.join("memory"),
                self.join("workspace"),
            ])?;
            // Commands may run as another user than Steward, and read these.
            for shared in ["skills", "agents"] {
                fs::create_dir_all(self.join(shared))?;
            }
            self.create_files(&FIRST_FILES)?;
            // The socket in there commands Steward, and a volume may have arrived open to all.
            fs::set_permissions(self.state(), std::os::unix::fs::PermissionsExt::from_mode(0o700))
        };
        create().with_context(|| format!("cannot set up the home at {}", self.0.display()))
    }

    fn create_files(&self, files: &[(&str, &str)]) -> std::io::Result<()> {
        for (name, content) in files {
            match File::options().write(true).create_new(true).mode(0o600).open(self.join(name)) {
                // Left empty by a full disk, it would pass for the owner's own.
                Ok(mut file) => file
                    .write_all(content.as_bytes())
                    .inspect_err(|_| _ = fs::remove_file(self.join(name)))?,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Held for as long as the file is open. `None` if another core has it.
    pub fn try_lock(&self) -> Result<Option<File>> {
        let path = self.lock_file();
        let cannot = || format!("cannot lock {}", path.display());
        let is_new = !path.exists();
        let file = File::options().create(true).append(true).open(&path).with_context(cannot)?;
        if is_new {
            // Its time tells when a command last ran, and being made is no sign of that.
            let _ = file.set_modified(std::time::UNIX_EPOCH);
        }
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot),
        }
    }
}

fn create_private(folders: &[PathBuf]) -> std::io::Result<()> {
    folders.iter().try_for_each(|path| DirBuilder::new().recursive(true).mode(0o700).create(path))
}

/// Reads a file that the owner writes. A missing file is an empty one.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        read => drop(read.with_context(|| format!("cannot read {}", path.display()))?),
    }
    ensure!(
        bytes.len() as u64 <= limit,
        "{} is over its limit of {}",
        path.display(),
        ByteSize(limit)
    );
    decode_text(&bytes)
        .with_context(|| format!("{} is not UTF-8 text; save it again as UTF-8", path.display()))
}

/// With any byte-order mark and any line endings.
pub fn decode_text(bytes: &[u8]) -> Option<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then(|| {
        if text.contains('\r') {
            text.replace("\r\n", "\n").replace('\r', "\n")
        } else {
            text.into()
        }
    })
}

/// Replaces a file in one step, readable by its owner alone. A link to it stays a link.
pub fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    let path = &path.canonicalize().unwrap_or(path.into());
    let temporary = path.with_file_name(crate::text::temporary_name());
    let write = || {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
        file.write_all(content)?;
        file.sync_data()?;
        fs::rename(&temporary, path)
    };
    let written = write().inspect_err(|_| drop(fs::remove_file(&temporary)));
    written.with_context(|| format!("cannot write {}", path.display()))
}
