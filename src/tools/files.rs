//! `read_file`, `write_file` and `edit_file`.

use std::io::Read;

use anyhow::{Context as _, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::changes::{KEEP_AUTORUN, WRITE_WITHOUT_UNDO};
use super::documents::is_document;
use super::registry::register;
use super::{Context, Output, Services, Tool};
use crate::folders::{Entry, Folders, SandboxPath};
use crate::gate::{Action, ActionKind, Describe, Permit, Tier};
use crate::model::Image;
use crate::store::Outcome;
use crate::text;

/// The largest output that a command can leave is this size too.
const MAX_FILE_BYTES: u64 = 16 << 20;
const PAGE_BYTES: usize = 32 * 1024;
const MAX_FOLDER_ENTRIES: usize = 100_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    path: SandboxPath,
    /// First line, from 1
    offset: Option<usize>,
    /// Number of lines
    limit: Option<usize>,
}

register!(ReadFile);

pub const READ: ActionKind = ActionKind { name: "file.read", tier: Tier::ReadOnly };

impl Describe for ReadFile {
    fn describe(&self) -> Action {
        Action::on_file(Self::ACTIONS[0], "Read", &self.path, "")
    }
}

impl Tool for ReadFile {
    const NAME: &str = "read_file";
    const DESCRIPTION: &str =
        "Read a text, PDF or office file, look at an image, or list a folder.";
    const ACTIONS: &[ActionKind] = &[READ];
    const IS_CORE: bool = true;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let is_for_code = context.origin.program.is_some();
        let (call, page_bytes) =
            (permit.spend(), if is_for_code { usize::MAX } else { PAGE_BYTES });
        match context
            .blocking(move |services| Ok((call.read(services, page_bytes, is_for_code)?, call)))
            .await?
        {
            (Content::Shown(output), _) => Ok(output),
            (Content::Document(bytes), call) => context
                .text_of_document(bytes)
                .await?
                .map_or_else(Ok, |text| call.page("file", &text, page_bytes)),
        }
    }
}

enum Content {
    Shown(Output),
    Document(Vec<u8>),
}

impl ReadFile {
    fn read(
        &self,
        Services { folders, home, .. }: &Services,
        page_bytes: usize,
        is_for_code: bool,
    ) -> Result<Content> {
        if let Entry::Folder(folder) = folders.open(&self.path)? {
            let mut names = Vec::new();
            for entry in folder.entries()? {
                ensure!(
                    names.len() < MAX_FOLDER_ENTRIES,
                    "it has over {MAX_FOLDER_ENTRIES} entries; use run_shell"
                );
                let entry = entry?;
                let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
                names.push(format!("{}{slash}\n", entry.file_name().to_string_lossy()));
            }
            names.sort();
            return self.page("folder listing", &names.concat(), page_bytes).map(Content::Shown);
        }
        let bytes = read_all(folders, &self.path)?;
        if !is_for_code && Image::media_type_of(&bytes).is_some() {
            let image = Some(Image::keep(&bytes, &home.images())?);
            return Ok(Content::Shown(Output {
                image,
                ..Output::note(format!("{} is an image.", self.path))
            }));
        }
        if is_document(&bytes) {
            return Ok(Content::Document(bytes));
        }
        let (content, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(
            !content.contains('\0'),
            "{} is not a text file; use run_shell or run_python on it",
            self.path
        );
        let mut page = self.page("file", &content, page_bytes)?;
        if malformed {
            page.note +=
                " The file is not valid UTF-8: \u{fffd} stands for the bytes that are not.";
        }
        Ok(Content::Shown(page))
    }

    fn page(&self, source: &'static str, content: &str, page_bytes: usize) -> Result<Output> {
        let lines = || content.split_inclusive('\n');
        let (total, first) = (lines().count(), self.offset.unwrap_or(1).max(1));
        if total == 0 {
            return Ok(Output::note("It is empty.").with_outside(source, String::new()));
        }
        ensure!(first <= total, "it has only {total} lines");
        let (mut shown, mut last, mut note) = (String::new(), first - 1, String::new());
        for line in lines()
            .skip(first - 1)
            .take(self.limit.filter(|limit| *limit > 0).unwrap_or(usize::MAX))
        {
            if shown.len() + line.len() > page_bytes && last >= first {
                break;
            }
            shown += text::head(line, page_bytes);
            last += 1;
            if line.len() > page_bytes {
                note = format!(
                    "Line {last} is cut short: it has {} bytes. Use run_shell to see the rest. ",
                    line.len()
                );
            }
        }
        if last < total {
            note += &format!("Lines {first} to {last} of {total}. Go on with offset {}.", last + 1);
        }
        Ok(Output::note(note).with_outside(source, shown))
    }
}

impl Context {
    /// As an action of its own, so that rules on reading files hold for the tool that wants it.
    pub(super) async fn open_file(
        &self,
        path: &SandboxPath,
        limit: u64,
    ) -> Result<impl Read + Send + use<>> {
        let part = self.with(self.origin.next_part());
        part.authorize(Action::on_file(READ, "Read", path, "")).await?.spend();
        let path = path.clone();
        let file = self.blocking(move |services| services.folders.open_file(&path, limit)).await;
        part.record(if file.is_ok() { Outcome::Done } else { Outcome::Failed }).await?;
        file
    }

    pub(super) async fn read_file(&self, path: &SandboxPath, limit: u64) -> Result<Vec<u8>> {
        let (mut file, mut content) = (self.open_file(path, limit).await?, Vec::new());
        self.blocking(move |_| Ok(file.read_to_end(&mut content).map(|_| content)?)).await
    }
}

fn read_all(folders: &Folders, path: &SandboxPath) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    folders.open_file(path, MAX_FILE_BYTES)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub const WRITE: ActionKind = ActionKind { name: "file.write", tier: Tier::Reversible };

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    path: SandboxPath,
    content: String,
}

register!(WriteFile);

impl Describe for WriteFile {
    fn describe(&self) -> Action {
        Action::on_file(WRITE, "Write", &self.path, &self.content)
    }
}

impl Tool for WriteFile {
    const NAME: &str = "write_file";
    const DESCRIPTION: &str = "Create or replace a text file, and the folders on its way.";
    const ACTIONS: &[ActionKind] = &[WRITE, WRITE_WITHOUT_UNDO, KEEP_AUTORUN];
    const IS_CORE: bool = true;

    async fn ask_ahead(&self, context: &Context) -> Result<()> {
        context.ask_to_write(std::slice::from_ref(&self.path), self).await
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { path, content } = permit.spend();
        let (to, done) =
            (path.clone(), Output::note(format!("Wrote {} bytes to {path}", content.len())));
        context
            .change(&path, move |services| {
                services.folders.write(&to, content.as_bytes()).map(|()| done)
            })
            .await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EditFile {
    path: SandboxPath,
    /// Exact text that occurs once
    old: String,
    new: String,
    /// Replace every occurrence
    #[serde(default)]
    all: bool,
}

register!(EditFile);

/// The same action as `write_file`, so that one rule covers both.
impl Describe for EditFile {
    fn describe(&self) -> Action {
        let which = if self.all { "Replace every:" } else { "Replace:" };
        Action::on_file(
            WRITE,
            "Edit",
            &self.path,
            &format!("{which}\n{}\n\nWith:\n{}", self.old, self.new),
        )
    }
}

impl Tool for EditFile {
    const NAME: &str = "edit_file";
    const DESCRIPTION: &str = "Replace a piece of text in a file.";
    const ACTIONS: &[ActionKind] = &[WRITE, WRITE_WITHOUT_UNDO, KEEP_AUTORUN];
    const IS_CORE: bool = true;

    async fn ask_ahead(&self, context: &Context) -> Result<()> {
        context.ask_to_write(std::slice::from_ref(&self.path), self).await
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let edit = permit.spend();
        context.change(&edit.path.clone(), |services| edit.edit(&services.folders)).await
    }
}

impl EditFile {
    fn edit(self, folders: &Folders) -> Result<Output> {
        let Self { path, mut old, mut new, all } = self;
        ensure!(!old.is_empty(), "`old` is empty");
        let content = String::from_utf8(read_all(folders, &path)?).ok();
        let content = content
            .with_context(|| format!("{path} is not UTF-8 text; use run_python to change it"))?;
        // Models write \n whatever the file uses.
        if content.contains('\n')
            && content.matches('\n').count() == content.matches("\r\n").count()
        {
            [old, new] = [old, new].map(|text| text.replace("\r\n", "\n").replace('\n', "\r\n"));
        }
        let count = match content.matches(&old).count() {
            0 => bail!("`old` does not occur in {path}; read the file and copy the text exactly"),
            count @ 2.. if !all => bail!(
                "`old` occurs {count} times in {path}; give more of the text around it, or set `all`"
            ),
            count => count,
        };
        let size = content.len() - count * old.len() + count * new.len();
        ensure!(size as u64 <= MAX_FILE_BYTES, "the result would be over 16 MiB; use run_python");
        folders.write(&path, content.replace(&old, &new).as_bytes())?;
        Ok(Output::note(format!("Replaced {count} in {path}")))
    }
}
