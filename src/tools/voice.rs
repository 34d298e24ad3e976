//! `transcribe` and `speak`.

use anyhow::{Context as _, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::changes::WRITE_WITHOUT_UNDO;
use super::registry::register;
use super::{Context, Output, Services, Tool, files, long_output, send_file, unless_blank};
use crate::config::{decode_text, write_private};
use crate::folders::{Folders, SandboxPath};
use crate::gate::{Action, ActionKind, Describe, Permit};
use crate::protocol::Event;
use crate::text;
use crate::voice::{MAX_SOUND_BYTES, SPEAK, TRANSCRIBE, share_left_out};

const MAX_TEXT_BYTES: u64 = 1 << 20;

/// A sentence to a line, so that a long one can be read in parts. The note says where the rest is.
pub fn transcript(words: &str, folders: &Folders) -> (String, Option<String>) {
    long_output::first_part(&words.replace(". ", ".\n"), folders)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Transcribe {
    /// Up to 25 MB; shrink or split a larger one with ffmpeg
    path: SandboxPath,
}

register!(Transcribe);

impl Describe for Transcribe {
    fn describe(&self) -> Action {
        Action::new(Self::ACTIONS[0], format!("Transcribe {}", self.path), self.path.as_str())
    }
}

impl Tool for Transcribe {
    const NAME: &str = "transcribe";
    const DESCRIPTION: &str = "Transcribe the speech in an audio or video file, such as a recording or a podcast, to text.";
    const ACTIONS: &[ActionKind] = &[TRANSCRIBE];

    fn is_offered(services: &Services) -> bool {
        services.voice.can_listen()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (path, services) = (permit.spend().path, &context.services);
        let sound = context.read_file(&path, MAX_SOUND_BYTES).await?;
        let (words, rest) = match services.voice.transcribe(sound.into(), path.file_name()).await {
            Ok(words) if context.origin.program.is_some() => (words, None),
            Ok(words) => transcript(&words, &services.folders),
            Err(why) => return Ok(failure("It was not transcribed.", &why)),
        };
        Ok(Output::note(rest.unwrap_or_default()).with_outside("recording", words))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Speak {
    /// Markdown; its markup, code and URLs are left out
    #[serde(default, deserialize_with = "unless_blank")]
    text: Option<String>,
    /// A text or Markdown file to read, in place of `text`
    #[serde(default, deserialize_with = "path_unless_blank")]
    path: Option<SandboxPath>,
    /// An .mp3 file to write, in place of sending a voice message
    #[serde(default, deserialize_with = "path_unless_blank")]
    save_as: Option<SandboxPath>,
}

register!(Speak);

fn path_unless_blank<'de, D: serde::Deserializer<'de>>(
    value: D,
) -> Result<Option<SandboxPath>, D::Error> {
    unless_blank(value)?.map(SandboxPath::try_from).transpose().map_err(serde::de::Error::custom)
}

impl Describe for Speak {
    fn describe(&self) -> Action {
        let source = self.path.as_ref().map(SandboxPath::as_str).or(self.text.as_deref());
        Action::new(Self::ACTIONS[0], "Read a text aloud", source.unwrap_or_default())
    }
}

impl Tool for Speak {
    const NAME: &str = "speak";
    const DESCRIPTION: &str = "Say a text aloud: answer the owner by voice message, or turn an article or a note into an audio file.";
    const ACTIONS: &[ActionKind] = &[SPEAK, WRITE_WITHOUT_UNDO];

    fn is_offered(services: &Services) -> bool {
        services.voice.can_speak()
    }

    async fn ask_ahead(&self, context: &Context) -> Result<()> {
        let is_mp3 = |path: &SandboxPath| path.as_str().to_lowercase().ends_with(".mp3");
        ensure!(self.save_as.iter().all(is_mp3), "Not run: `save_as` must end in .mp3");
        if let Some(path) = &self.save_as {
            let write = Action::on_file(files::WRITE, "Write", path, "");
            context.ask_ahead_of(&self.describe(), write).await?;
        }
        context.ask_to_write(self.save_as.as_slice(), self).await
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (Self { text, path, save_as }, services) = (permit.spend(), &context.services);
        let markdown = match (text, path) {
            (Some(text), None) if text.len() as u64 <= MAX_TEXT_BYTES => text,
            (None, Some(path)) => decode_text(&context.read_file(&path, MAX_TEXT_BYTES).await?)
                .with_context(|| {
                    format!(
                        "Not run: {path} is not text; save its words with read_file and write_file"
                    )
                })?,
            _ => bail!("Not run: give either `text`, of up to 1 MiB, or `path`"),
        };
        let recording = match services.voice.speak(&markdown).await {
            Ok(recording) => recording,
            Err(why) => return Ok(failure("Nothing was recorded.", &why)),
        };
        let (seconds, sound) = (recording.seconds(), recording.into_file());
        let length = format!("{}:{:02}", seconds / 60, seconds % 60);
        let left_out = match share_left_out(&markdown) {
            share @ 20.. => format!(
                "\n{share}% of the text is code or addresses, and was left out. Tell the owner."
            ),
            _ => String::new(),
        };
        let Some(path) = save_as else {
            send(&sound, seconds, context)?;
            return Ok(Output::note(format!(
                "A voice message of {length} is on its way to the owner.{left_out}"
            )));
        };
        let (to, done) =
            (path.clone(), Output::note(format!("Wrote {length} of speech to {path}{left_out}")));
        context
            .change(&path, move |services| services.folders.write(&to, &sound).map(|()| done))
            .await
    }
}

/// The workspace gets it too, since a terminal can only name a file.
fn send(sound: &[u8], seconds: u32, context: &Context) -> Result<()> {
    let (Services { home, folders, store, .. }, copy) = (&*context.services, text::random_id(12));
    let kept = context.receive("speech.mp3", sound)?;
    ensure!(
        sound.len() as u64 <= send_file::MAX_BYTES,
        "it is over the 50 MB that can be sent, and is in {kept}"
    );
    write_private(&home.outgoing().join(&copy), sound)?;
    let (name, origin) = ("speech.mp3".into(), folders.whereabouts(&kept)?);
    let event = Event::File { name, origin, copy, is_photo: false, spoken_seconds: Some(seconds) };
    store.tx(|tx| tx.enqueue(&context.origin.conversation, event)).map(drop)
}

/// It may quote the server.
fn failure(note: &str, why: &anyhow::Error) -> Output {
    Output::failure(note).with_outside("audio server", format!("{why:#}"))
}
