//! Hearing and speaking, through the servers of the settings.

mod mp3;
mod script;

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use self::mp3::Recording;
use crate::config::{Loaded, VoiceConfig, Zone};
use crate::gate::{ActionKind, Tier};
use crate::model::Endpoint;
use crate::store::Store;
use crate::text;

/// What hosted servers take.
pub const MAX_SOUND_BYTES: u64 = 25_000_000;
/// About two hours of speech.
const MAX_SPOKEN_CHARACTERS: usize = 120_000;
/// About three minutes. A longer answer is for reading.
const LONGEST_ANSWER: usize = 3000;
const ENDING_LENGTHS: RangeInclusive<usize> = 2..=4;
pub const TRANSCRIBE: ActionKind = ActionKind { name: "voice.transcribe", tier: Tier::ReadOnly };
pub const SPEAK: ActionKind = ActionKind { name: "voice.speak", tier: Tier::Reversible };
pub const DEAF: &str =
    "Listening is off. `voice.listen_model` in the settings turns it on; see /help voice.";

#[derive(Clone)]
pub struct Voice {
    listener: Option<Endpoint>,
    speaker: Option<Endpoint>,
    config: VoiceConfig,
    zone: Zone,
    store: Store,
    is_for_guest: bool,
}

impl Voice {
    pub fn new(Loaded { config, servers, .. }: &Loaded, store: Store) -> Result<Self> {
        Ok(Self {
            listener: config.voice.listener(servers).map(Endpoint::new).transpose()?,
            speaker: config.voice.speaker(servers).map(Endpoint::new).transpose()?,
            config: config.voice.clone(),
            zone: config.timezone,
            store,
            is_for_guest: false,
        })
    }

    pub fn for_guest(&self) -> Self {
        Self { is_for_guest: true, ..self.clone() }
    }

    /// Where a server is, and what it says of itself, is the owner's business.
    fn discreetly(&self, why: anyhow::Error) -> anyhow::Error {
        if !self.is_for_guest {
            return why;
        }
        tracing::warn!("a guest's audio failed: {why:#}");
        anyhow::anyhow!("my server for audio failed, and my log says why")
    }

    pub fn can_listen(&self) -> bool {
        self.listener.is_some()
    }

    pub fn can_speak(&self) -> bool {
        self.speaker.is_some()
    }

    /// Whether this answer to a voice message is spoken too.
    pub fn would_answer(&self, markdown: &str) -> bool {
        self.config.answers && (1..=LONGEST_ANSWER).contains(&script::of(markdown).chars().count())
    }

    pub async fn transcribe(&self, sound: Bytes, file_name: &str) -> Result<String> {
        let listener = self.listener.as_ref().context(DEAF)?;
        ensure!(!sound.is_empty(), "the file is empty");
        self.spend(TRANSCRIBE, 1)?;
        let heard = listener
            .transcribe(sound, &ending_of(file_name), self.config.language.as_deref())
            .await
            .map_err(|why| self.discreetly(why))?;
        let heard = text::one_line(&heard);
        // Whisper writes such as [BLANK_AUDIO] for a silence.
        let is_silence = heard.starts_with('[') && heard.find(']') == Some(heard.len() - 1);
        ensure!(!heard.is_empty() && !is_silence, "no words were heard in it");
        Ok(heard)
    }

    pub async fn speak(&self, markdown: &str) -> Result<Recording> {
        let speaker = self.speaker.as_ref().context("speaking is off; see /help voice")?;
        let script = script::of(markdown);
        let length = script.chars().count();
        ensure!(
            length > 0,
            "there is nothing to read aloud once code, addresses and markup are left out"
        );
        ensure!(
            length <= MAX_SPOKEN_CHARACTERS,
            "it has {length} characters to read, and the limit is {MAX_SPOKEN_CHARACTERS}; split it"
        );
        let (parts, mut recording) = (script::parts(&script), Recording::default());
        for (done, part) in parts.iter().enumerate() {
            self.spend(SPEAK, (parts.len() - done) as u32)?;
            let sound =
                speaker.speak(part, self.config.speak_voice.as_deref().unwrap_or_default()).await;
            let added =
                sound.and_then(|sound| recording.append(&sound).with_context(|| speaker.name()));
            added.map_err(|why| self.discreetly(why))?;
        }
        Ok(recording)
    }

    /// Has a word spoken, and a second of silence heard.
    pub async fn check(&self) -> Result<String> {
        const SILENCE: &[u8] = b"RIFF\x24\x7d\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x80\x3e\0\0\0\x7d\0\0\x02\0\x10\0data\0\x7d\0\0";
        let mut working = Vec::new();
        if let Some(listener) = &self.listener {
            listener.transcribe([SILENCE, &[0; 0x7d00]].concat().into(), "wav", None).await?;
            working.push(format!("{} hears", listener.service.model));
        }
        if let Some(speaker) = &self.speaker {
            self.speak("Hello").await?;
            working.push(format!("{} speaks", speaker.service.model));
        }
        Ok(working.join(", and "))
    }

    /// Counts one request, if all that are `needed` fit. Audio is paid for by length, which the budget of tokens does not see.
    fn spend(&self, kind: ActionKind, needed: u32) -> Result<()> {
        let (today, most) =
            (format!("{} ", self.zone.now().date_naive()), self.config.daily_requests);
        self.store.tx(|tx| {
            let noted = tx.meta(kind.name)?.unwrap_or_default();
            let spent =
                noted.strip_prefix(&today).and_then(|count| count.parse().ok()).unwrap_or(0);
            ensure!(
                spent + needed <= most,
                "that would pass today's limit of {most} requests for audio (voice.daily_requests)"
            );
            tx.set_meta(kind.name, &format!("{today}{}", spent + 1))
        })
    }
}

/// Of its letters and digits, in per cent. The targets of links are not counted.
pub fn share_left_out(markdown: &str) -> usize {
    let letters = |text: &str| text.chars().filter(|c| c.is_alphanumeric()).count();
    let texts = pulldown_cmark::Parser::new(markdown).map(|event| match event {
        pulldown_cmark::Event::Text(text) => letters(&text),
        _ => 0,
    });
    100usize.saturating_sub(letters(&script::of(markdown)) * 100 / texts.sum::<usize>().max(1))
}

/// The name that servers know its format by.
fn ending_of(file_name: &str) -> String {
    let ending = file_name.rsplit_once('.').unwrap_or_default().1.to_lowercase();
    match &*ending {
        "oga" | "opus" => "ogg".into(),
        "mov" | "m4v" | "m4b" => "mp4".into(),
        plain
            if ENDING_LENGTHS.contains(&plain.len())
                && plain.bytes().all(|byte| byte.is_ascii_alphanumeric()) =>
        {
            ending
        }
        _ => "mp3".into(),
    }
}
