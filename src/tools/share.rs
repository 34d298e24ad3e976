//! `publish`, `list_published` and `unpublish`: the only way into the shared folder.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

use super::registry::register;
use super::{Context, Output, Scratch, Services, Tool, unless_blank};
use crate::folders::SandboxPath;
use crate::gate::{Action, ActionKind, Describe, Permit, Target, Tier};
use crate::share::{FEED, Share, Shared, audio_type_of};
use crate::store::Outcome;

pub const PUBLISH: ActionKind = ActionKind { name: "share.publish", tier: Tier::ExternallyVisible };
const READ: ActionKind = ActionKind { name: "share.read", tier: Tier::ReadOnly };
const MAX_BYTES: u64 = 1 << 30;
const MAX_SHOWN_BYTES: u64 = 1 << 20;

fn share_of(context: &Context) -> Result<&Share> {
    context
        .services
        .share
        .as_deref()
        .context("Not run: this chat has no shared folder; the owner gets one with share.url")
}

async fn tell_owner(links: &str, context: &Context) -> Result<()> {
    let chat = context.services.tasks.private_chat(context.origin.chat());
    context.services.store.insist(|tx| tx.notify(&chat, links)).await
}

/// What is there has no other copy.
fn ensure_free(place: &Path) -> Result<()> {
    ensure!(
        place.symlink_metadata().is_err(),
        "Not run: that name is taken; give another `name`, or unpublish the old file first"
    );
    Ok(())
}

fn check_name(name: &str) -> Result<()> {
    ensure!(
        Share::is_name(name),
        "Not run: a name is 1 to 200 bytes, with no slash and no dot at the start, and is not {FEED}"
    );
    Ok(())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Publish {
    path: SandboxPath,
    /// With its ending. For audio it is the episode's title. The file's own by default
    #[serde(default, deserialize_with = "unless_blank")]
    name: Option<String>,
}

register!(Publish);

/// A copy that nothing else can reach, so that what is published is what was asked about.
struct Publication {
    from: SandboxPath,
    name: String,
    copy: PathBuf,
    bytes: u64,
    digest: blake3::Hash,
    /// All of it, if it is text that a person could read.
    text: Option<String>,
}

impl Describe for Publish {
    fn describe(&self) -> Action {
        Action::new(READ, format!("Get ready to publish {}", self.path), self.path.as_str())
    }
}

impl Describe for Publication {
    fn describe(&self) -> Action {
        let Self { from, name, bytes, digest, text, .. } = self;
        let remarks = [
            (true, "Whoever has a link to the shared folder can get it."),
            (text.is_none(), "It is not text, or too long, so its content is not shown."),
        ];
        let remarks: Vec<_> =
            remarks.iter().filter(|(applies, _)| *applies).map(|(_, remark)| *remark).collect();
        let preview = format!(
            "{from}\n{}, BLAKE3 {}\n\n{}",
            ByteSize(*bytes),
            &digest.to_hex()[..32],
            text.as_deref().unwrap_or_default()
        );
        Action {
            target: Target::Path(from.clone()),
            remark: Some(remarks.join(" ")),
            ..Action::new(PUBLISH, format!("Publish \"{name}\""), preview.trim_end())
        }
    }
}

impl Publication {
    fn of(mut file: impl Read, from: SandboxPath, name: String, folder: &Path) -> Result<Self> {
        std::fs::create_dir_all(folder)?;
        let copy = folder.join("copy");
        let mut written = File::create_new(&copy)?;
        let bytes = std::io::copy(&mut file, &mut written)?;
        written.sync_data()?;
        let digest = blake3::Hasher::new().update_reader(File::open(&copy)?)?.finalize();
        let text = (bytes <= MAX_SHOWN_BYTES).then(|| std::fs::read(&copy)).transpose()?;
        let text = text
            .filter(|text| !text.contains(&0))
            .map(|text| String::from_utf8_lossy(&text).into());
        Ok(Self { from, name, copy, bytes, digest, text })
    }
}

impl Tool for Publish {
    const NAME: &str = "publish";
    const DESCRIPTION: &str = "Share a file by link: put a copy in the owner's shared web folder. Audio joins their private podcast feed.";
    const ACTIONS: &[ActionKind] = &[READ, PUBLISH];

    fn is_offered(services: &Services) -> bool {
        services.share.is_some()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (Self { path, name }, share) = (permit.spend(), share_of(context)?);
        let mut name = name.map_or(path.file_name().into(), |name| {
            name.replace(['/', '\\'], "-").trim_start_matches(['.', ' ']).trim_end().to_owned()
        });
        // Without its ending, a title would be served as no kind of file.
        let ending =
            Path::new(path.as_str()).extension().map(|ending| format!(".{}", ending.display()));
        name.extend(ending.filter(|ending| !name.to_lowercase().ends_with(&ending.to_lowercase())));
        check_name(&name)?;
        let (file, scratch) =
            (context.open_file(&path, MAX_BYTES).await?, Scratch::new(&context.services.home));
        let (folder, place) = (scratch.0.clone(), share.folder.join(&name));
        ensure_free(&place)?;
        let publication =
            context.blocking(move |_| Publication::of(file, path, name, &folder)).await?;
        context.record(Outcome::Done).await?;

        let Publication { name, copy, .. } = context.authorize(publication).await?.spend();
        ensure_free(&place)?;
        std::fs::rename(copy, &place).context("it was not published")?;
        let mut notice = format!("Published: {}", share.link_to(&name));
        notice.extend(
            audio_type_of(&name).map(|_| format!("\nPodcast feed: {}", share.link_to(FEED))),
        );
        tell_owner(&notice, context).await?;
        Ok(Output::note(
            "It is published. Steward has sent the owner the link, which is a secret that you do not get.",
        ))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListPublished {
    /// A file whose link is to be sent to the owner again, or podcast.xml for the feed
    #[serde(default, deserialize_with = "unless_blank")]
    send_link_to: Option<String>,
}

register!(ListPublished);

impl Describe for ListPublished {
    fn describe(&self) -> Action {
        Action::new(READ, "List what is published", "")
    }
}

impl Tool for ListPublished {
    const NAME: &str = "list_published";
    const DESCRIPTION: &str = "List the shared files and podcast episodes, or send the owner the link to one or to the podcast feed.";
    const ACTIONS: &[ActionKind] = &[READ];
    const IS_FOR_CODE: bool = false;

    fn is_offered(services: &Services) -> bool {
        services.share.is_some()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let share = share_of(context)?;
        let files = share.files()?;
        if let Some(name) = permit.spend().send_link_to {
            ensure!(
                name == FEED || files.iter().any(|file| file.name == name),
                "Not run: nothing of that name is published"
            );
            tell_owner(&share.link_to(&name), context).await?;
            return Ok(Output::note("Steward has sent the owner the link."));
        }
        let line = |Shared { name, bytes, since }: &Shared| {
            format!("{name} ({}, {})\n", ByteSize(*bytes), since.date_naive())
        };
        let (listed, rest) = context.first_part(&files.iter().map(line).collect::<String>());
        let note = rest.or(files.is_empty().then(|| "Nothing is published.".into()));
        Ok(Output::note(note.unwrap_or_default()).with_outside("folder listing", listed))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Unpublish {
    name: String,
}

register!(Unpublish);

impl Describe for Unpublish {
    fn describe(&self) -> Action {
        Action::new(
            Self::ACTIONS[0],
            format!("Delete \"{}\" from the shared folder", self.name),
            &self.name,
        )
    }
}

impl Tool for Unpublish {
    const NAME: &str = "unpublish";
    const DESCRIPTION: &str = "Stop sharing a file, or remove a podcast episode.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: "share.delete", tier: Tier::Destructive }];

    fn is_offered(services: &Services) -> bool {
        services.share.is_some()
    }

    async fn ask_ahead(&self, context: &Context) -> Result<()> {
        check_name(&self.name)?;
        ensure!(
            share_of(context)?.folder.join(&self.name).is_file(),
            "Not run: nothing of that name is published; list_published has the names"
        );
        Ok(())
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        std::fs::remove_file(share_of(context)?.folder.join(permit.spend().name))?;
        Ok(Output::note("It is no longer shared."))
    }
}
