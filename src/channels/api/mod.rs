//! Chats through OpenAI's API. A client sends its whole history each time, and Steward keeps its own.

mod outflow;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc;

use self::outflow::Outflow;
use crate::config::{scrub, write_private};
use crate::gateway::Gateway;
use crate::model::Image;
use crate::protocol::{
    Attachment, Brief, Command, Event, HOOK_TOKEN_PREFIX, Incoming, MAX_MESSAGE_BYTES, OF_API,
    Progress, ReplyKind, Request, holds_key,
};
use crate::store::{Feed, Spent};
use crate::text;

pub const AGENT: &str = "steward";
/// The bare model, with no tools and no memory.
pub const PLAIN: &str = "steward-plain";
/// Open WebUI starts its own requests so, for titles and the like. They quote the chat, and are not the owner's words.
const CHORES: [&str; 5] = [
    "### Task:",
    "History:\n",
    "Query: ",
    "Your task is to reflect the speaker",
    "You have been provided with a set of responses",
];
/// It puts this, and then what it has found in documents or on the web, before the owner's words.
const WITH_SOURCES: &str = "### Task:\nRespond to the user query using the provided context";
const END_OF_SOURCES: &str = "</context>";
const MAX_IMAGES: usize = 20;
const LONGEST_HISTORY: usize = 64 * 1024;
const WAITING: &str = "Waiting for your answer, in Telegram or the console.";

#[derive(Deserialize)]
pub struct Said {
    role: String,
    /// Text, or a list of parts.
    #[serde(default)]
    content: Value,
}

pub enum Piece {
    Text(String),
    /// What is happening meanwhile.
    Step(String),
    /// The last.
    End(Result<Spent, String>),
}

pub struct Chat {
    earlier: Vec<Said>,
    words: String,
    images: Vec<Vec<u8>>,
    sources: String,
    pub is_plain: bool,
}

impl Said {
    fn parts(&self) -> &[Value] {
        self.content.as_array().map_or(&[], Vec::as_slice)
    }

    fn text(&self) -> String {
        let texts = self
            .content
            .as_str()
            .into_iter()
            .chain(self.parts().iter().filter_map(|part| part["text"].as_str()));
        texts.collect::<Vec<_>>().join("\n")
    }

    fn is_turn(&self) -> bool {
        ["user", "assistant"].contains(&&*self.role)
    }
}

fn image_in(part: &Value) -> Result<Vec<u8>> {
    let data = part["image_url"]["url"]
        .as_str()
        .and_then(|url| url.strip_prefix("data:")?.split_once(";base64,"));
    let image = data
        .and_then(|(_, data)| BASE64_STANDARD.decode(data).ok())
        .filter(|image| Image::media_type_of(image).is_some());
    image.context(
        "Besides text, a message can hold only JPEG, PNG, WebP and GIF images, as data: URLs.",
    )
}

/// Clients trim and reflow what they keep, and may put the time in their system message.
fn digest<'a>(turns: impl Iterator<Item = &'a str>) -> String {
    text::digest(
        &turns.map(|turn| turn.replace(char::is_whitespace, "") + "\n").collect::<String>(),
    )
}

fn quoted<'a>(messages: impl Iterator<Item = &'a Said>) -> String {
    let all: Vec<_> = messages.map(|said| format!("{}: {}", said.role, said.text())).collect();
    text::shorten_middle(&without_keys(&all.join("\n\n")), LONGEST_HISTORY).into()
}

/// An app sends back whatever was typed in it.
fn without_keys(history: &str) -> String {
    let has_key = |line: &&str| {
        line.contains(HOOK_TOKEN_PREFIX) || line.find('/').is_some_and(|at| holds_key(&line[at..]))
    };
    scrub(&history.split_inclusive('\n').filter(|line| !has_key(line)).collect::<String>())
}

impl Chat {
    pub fn new(model: &str, mut messages: Vec<Said>) -> Result<Self> {
        let last = messages
            .pop()
            .filter(|last| last.role == "user")
            .context("The last message must have the role user.")?;
        let images = last
            .parts()
            .iter()
            .filter(|part| part["text"].is_null())
            .map(image_in)
            .collect::<Result<Vec<_>>>()?;
        let whole = last.text();
        let (sources, words) = whole
            .rsplit_once(END_OF_SOURCES)
            .filter(|_| model == AGENT && whole.trim_start().starts_with(WITH_SOURCES))
            .map_or(("", &*whole), |(sources, words)| (sources, words.trim()));
        let is_plain =
            model == PLAIN || CHORES.iter().any(|chore| words.trim_start().starts_with(chore));
        ensure!(!is_plain || images.is_empty(), "{PLAIN} takes no images.");
        ensure!(!words.trim().is_empty() || !images.is_empty(), "The last message is empty.");
        ensure!(
            words.len() <= MAX_MESSAGE_BYTES && images.len() <= MAX_IMAGES,
            "A message can have {} KiB of text and {MAX_IMAGES} images.",
            MAX_MESSAGE_BYTES / 1024
        );
        Ok(Self {
            is_plain,
            earlier: messages,
            words: words.into(),
            sources: text::shorten_middle(&scrub(sources), LONGEST_HISTORY).into(),
            images,
        })
    }

    /// If `pieces` is closed, the work is stopped.
    pub async fn answer(
        self,
        gateway: Gateway,
        streams: bool,
        pieces: mpsc::UnboundedSender<Piece>,
    ) {
        let mut outflow = Outflow::new(&pieces, streams);
        let ended = match self.is_plain {
            true => self.consult(&gateway, &mut outflow).await,
            false => self.converse(&gateway, &mut outflow).await,
        };
        outflow.finish();
        let _ = pieces.send(Piece::End(ended.map_err(|why| scrub(&format!("{why:#}")))));
    }

    async fn consult(&self, gateway: &Gateway, outflow: &mut Outflow<'_>) -> Result<Spent> {
        let (agent, conversation) = (gateway.agent(), format!("{OF_API}{}", text::random_id(8)));
        let (spent, budget) = gateway.store().tx(|tx| agent.days_budget(tx))?;
        ensure!(spent < budget, "Today's budget (budget.daily_tokens) is used up.");
        let asked = format!("{}\n\n{}", quoted(self.earlier.iter()), without_keys(&self.words));
        let completion = agent
            .consult(
                &conversation,
                "A request with no tools",
                "Answer the last message.",
                asked.trim().into(),
            )
            .await?;
        outflow.settle(&completion.reply.text);
        gateway.store().tx(|tx| tx.spent_in(&conversation, ""))
    }

    async fn converse(&self, gateway: &Gateway, outflow: &mut Outflow<'_>) -> Result<Spent> {
        let turns: Vec<_> =
            self.earlier.iter().filter(|said| said.is_turn()).map(Said::text).collect();
        let (store, turns) = (gateway.store(), || turns.iter().map(String::as_str));
        let known = store.tx(|tx| tx.take_api_chat(&digest(turns())))?;
        // Nothing shows who wrote a history that Steward has not kept, or a system message.
        let system = quoted(self.earlier.iter().filter(|said| !said.is_turn()));
        let unknown = match &known {
            None => quoted(self.earlier.iter()),
            Some((_, before)) if *before != text::digest(&system) => system.clone(),
            Some(_) => String::new(),
        };
        let unknown = format!("{unknown}\n\n{}", self.sources).trim().to_owned();
        let brief = (!unknown.is_empty()).then(|| Brief {
            outside: Some(("what their app adds".into(), unknown)),
            ..<_>::default()
        });
        let conversation =
            known.map_or_else(|| format!("{OF_API}{}", text::random_id(8)), |(known, _)| known);
        let (mut feed, before) =
            (gateway.attach(&conversation)?, store.tx(|tx| tx.spent_in(&conversation, ""))?);

        let keep = |image: &Vec<u8>| {
            let (id, kind) = (text::random_id(12), Image::media_type_of(image).unwrap_or_default());
            write_private(&gateway.agent().services.home.chat_file(&id)?, image)?;
            anyhow::Ok(Attachment::uploaded(id, kind.replace('/', ".")))
        };
        let files = self.images.iter().map(keep).collect::<Result<_>>()?;
        for request in Request::with_files(
            Incoming { text: self.words.clone(), brief: brief.map(Box::new), ..<_>::default() },
            files,
        ) {
            gateway.submit(&conversation, None, request).await?;
        }
        let closed = outflow.pieces.clone();
        let relayed = tokio::select! {
            relayed = relay(gateway, &conversation, &mut feed, outflow) => relayed,
            () = closed.closed() => {
                gateway.submit(&conversation, None, Request::Command(Command::Stop)).await?;
                Err(anyhow::anyhow!("the client has gone"))
            }
        };
        store.tx(|tx| gateway.pass_on_unseen(tx, &conversation))?;
        relayed?;
        let whole = outflow.finish();
        store.tx(|tx| {
            tx.put_api_chat(
                &digest(turns().chain([&*self.words, &*whole])),
                &conversation,
                &text::digest(&system),
            )?;
            let Spent { input, cached, output, .. } = tx.spent_in(&conversation, "")?;
            Ok(Spent {
                input: input - before.input,
                cached: cached - before.cached,
                output: output - before.output,
                ..<_>::default()
            })
        })
    }
}

/// Returns once the conversation is idle.
async fn relay(
    gateway: &Gateway,
    conversation: &str,
    feed: &mut Feed,
    outflow: &mut Outflow<'_>,
) -> Result<()> {
    let mut failure = None;
    // In this order: a run's last event is in the feed by the time that it is no longer busy.
    while !feed.is_empty() || gateway.is_busy(conversation)? || !feed.is_empty() {
        let delivery = feed.recv().await.context("Steward is stopping")?;
        match &delivery.event {
            Event::Progress(Progress::Text(text)) => outflow.draft(text),
            Event::Progress(Progress::Thinking) => outflow.begin_anew(),
            Event::Progress(Progress::Step(step)) => outflow.step(step),
            Event::Progress(Progress::Waiting) => outflow.step(WAITING),
            Event::Reply { kind: ReplyKind::Failure, text } => failure = Some(text.clone()),
            Event::Reply { kind: ReplyKind::Answer | ReplyKind::Interim, text } => {
                outflow.settle(text)
            }
            Event::Reply { text, .. } => outflow.add(text),
            Event::Receipt { text, .. } if failure.is_none() => outflow.add(text),
            // These are left in the outbox, and go on to the owner's chat.
            Event::Receipt { .. } => continue,
            Event::File { name, .. } => {
                outflow.add(&format!("({name} goes to your own chat.)"));
                continue;
            }
            _ => {}
        }
        gateway.delivered(&delivery)?;
    }
    if let Some(why) = failure {
        bail!(why);
    }
    Ok(())
}
