//! `send_file`.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use imagesize::ImageType;
use schemars::JsonSchema;
use serde::Deserialize;

use super::registry::register;
use super::{Context, Output, Services, Tool};
use crate::folders::SandboxPath;
use crate::gate::{Action, ActionKind, Describe, Permit, Tier};
use crate::protocol::Event;
use crate::text::random_id;

/// Telegram's limit for a bot's upload.
pub const MAX_BYTES: u64 = 50_000_000;
const MAX_FILES_PER_PROGRAM: u32 = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendFile {
    path: SandboxPath,
    /// Send an image uncompressed, as a file
    #[serde(default)]
    original: bool,
}

register!(SendFile);

impl Describe for SendFile {
    fn describe(&self) -> Action {
        Action::on_file(Self::ACTIONS[0], "Send you", &self.path, "")
    }
}

impl Tool for SendFile {
    const NAME: &str = "send_file";
    const DESCRIPTION: &str = "Send a file or image to the owner in this chat.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: "file.send", tier: Tier::Reversible }];
    const IS_CORE: bool = true;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let earlier =
            context.origin.program.as_ref().map(|by| by.files_sent.fetch_add(1, Ordering::Relaxed));
        ensure!(
            earlier < Some(MAX_FILES_PER_PROGRAM),
            "one call can send {MAX_FILES_PER_PROGRAM} files; zip them"
        );
        let conversation = context.origin.conversation.to_owned();
        context.blocking(move |services| queue(permit.spend(), &conversation, services)).await
    }
}

/// Queues a copy: delivery can be much later, and by then the path could lead elsewhere.
fn queue(file: SendFile, conversation: &str, services: &Services) -> Result<Output> {
    let path = &file.path;
    let mut original = services.folders.open_file(path, MAX_BYTES)?;
    let copy = random_id(12);
    let copy_path = services.home.outgoing().join(&copy);
    let queue = || {
        let size = std::io::copy(&mut original, &mut File::create_new(&copy_path)?)?;
        ensure!(size > 0, "{path} is empty");
        let event = Event::File {
            name: path.file_name().into(),
            origin: services.folders.whereabouts(path)?,
            copy,
            is_photo: !file.original && is_photo(&copy_path),
            spoken_seconds: None,
        };
        services.store.tx(|tx| tx.enqueue(conversation, event))?;
        Ok(Output::note(format!("{path} ({size} bytes) is on its way to the owner.")))
    };
    queue().inspect_err(|_| drop(std::fs::remove_file(&copy_path)))
}

fn is_photo(file: &Path) -> bool {
    let kind = File::open(file).map(|file| imagesize::reader_type(BufReader::new(file)));
    matches!(kind, Ok(Ok(ImageType::Jpeg | ImageType::Png)))
}
