//! `/v1/audio/transcriptions` and `/v1/audio/speech`.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use reqwest::multipart::{Form, Part};
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::endpoint::{Endpoint, Failure};

/// A small machine hears an hour of speech within this.
const LISTENING_TIME: Duration = Duration::from_mins(20);
const SPEAKING_TIME: Duration = Duration::from_mins(3);
/// In seconds. Someone waits for a transcript, while a failed part of speech loses all before it.
const LISTENING_PAUSES: &[u64] = &[1, 4];
const SPEAKING_PAUSES: &[u64] = &[1, 4, 15, 45];
/// A request that failed after longer than this is not tried again.
const QUICK: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Transcription {
    text: String,
}

impl Endpoint {
    /// Servers tell the format by the file's `ending`.
    pub async fn transcribe(
        &self,
        sound: Bytes,
        ending: &str,
        language: Option<&str>,
    ) -> Result<String> {
        // That model ignores the usual field.
        let language_field = if self.service.model.starts_with("gpt-transcribe") {
            "languages[]"
        } else {
            "language"
        };
        let request = || {
            let file = Part::stream_with_length(sound.clone(), sound.len() as u64);
            let form = Form::new()
                .text("model", self.service.model.clone())
                .text("response_format", "json");
            let form = language
                .iter()
                .fold(form, |form, code| form.text(language_field, code.to_lowercase()));
            let form = form.part("file", file.file_name(format!("sound.{ending}")));
            self.post("audio/transcriptions", LISTENING_TIME).multipart(form)
        };
        let answer = serde_json::from_slice(&self.insist(LISTENING_PAUSES, request).await?).ok();
        let Transcription { text } =
            answer.with_context(|| format!("{} sent no transcript", self.name()))?;
        Ok(text)
    }

    /// As MP3, which every server makes, and which Telegram and podcast apps play.
    pub async fn speak(&self, words: &str, voice: &str) -> Result<Vec<u8>> {
        let body = json!({"model": self.service.model, "input": words, "voice": voice, "response_format": "mp3"});
        self.insist(SPEAKING_PAUSES, || self.post_json("audio/speech", &body, SPEAKING_TIME)).await
    }

    async fn insist(
        &self,
        pauses: &[u64],
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Vec<u8>> {
        let mut pauses = pauses.iter().copied().map(Duration::from_secs);
        loop {
            let (began, answer) = (Instant::now(), self.answer_to(request()).await);
            let failure = answer.as_ref().err().and_then(|error| error.downcast_ref::<Failure>());
            let passes = |status: StatusCode| {
                status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
            };
            match pauses.next() {
                Some(pause)
                    if failure.is_some_and(|failure| failure.status.is_none_or(passes))
                        && began.elapsed() < QUICK =>
                {
                    sleep(pause).await
                }
                _ => return answer,
            }
        }
    }
}
