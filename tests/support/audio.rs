//! A server with OpenAI's two audio endpoints.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::Steward;

/// Each part of speech is this long.
pub const PART_SECONDS: f64 = 2.4;

/// With a tag and a summary before its hundred silent frames, as an encoder writes one.
pub fn mp3() -> Vec<u8> {
    let frame = |payload: &[u8]| {
        let mut frame = [&[0xff, 0xf3, 0x44, 0xc0][..], &[0; 9], payload].concat();
        frame.resize(96, 0);
        frame
    };
    [
        b"ID3\x04\0\0\0\0\0\x02\0\0".to_vec(),
        frame(b"Xing\0\0\0\x01\0\0\0\x64"),
        frame(b"").repeat(100),
    ]
    .concat()
}

impl Steward {
    /// It hears what follows `SAYS ` in a file.
    pub fn with_voice(self, more: &str) -> Self {
        self.site.answer_with(|hit| match (&*hit.line, hit.body.split_once("SAYS ")) {
            ("POST /v1/audio/speech", _) => mp3().into_response(),
            ("POST /v1/audio/transcriptions", Some((_, said))) => {
                json!({"text": said.split("\r\n").next()}).to_string().into_response()
            }
            _ => (StatusCode::BAD_REQUEST, "Invalid file format").into_response(),
        });
        let url = self.site.url("/v1");
        self.configured(&format!(
            "voice: {{listen_model: ear, listen_url: '{url}', listen_key: key-of-the-ear, \
             speak_model: mouth, speak_url: '{url}', speak_voice: alto, {more}}}\n"
        ))
    }

    /// The text of each request for speech.
    pub fn spoken(&self) -> Vec<String> {
        let requests = self.site.hits().into_iter().filter(|hit| hit.line.ends_with("/speech"));
        requests
            .map(|hit| {
                serde_json::from_str::<Value>(&hit.body).unwrap()["input"].as_str().unwrap().into()
            })
            .collect()
    }
}
