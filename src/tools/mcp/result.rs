//! A server's answer, as the model gets it. All of it is outside text.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{ContentBlock, ResourceContents};
use serde_json::Value;

use super::session::Answer;
use crate::config::scrub;
use crate::folders::SandboxPath;
use crate::model::Image;
use crate::text;
use crate::tools::{Context, Output};

const SOURCE: &str = "MCP server";
const MAX_FILES: usize = 20;

pub fn output_of(answer: Answer, server: &str, context: &Context) -> Output {
    let result = match answer {
        Ok(result) => result,
        Err(refusal) => {
            let why = scrub(&text::shorten(&refusal.message, 2000));
            return Output::failure("The server turned the call down.").with_outside(SOURCE, why);
        }
    };
    let (mut texts, mut files) = (Vec::new(), Vec::new());
    for block in result.content {
        match block {
            ContentBlock::Text(block) => texts.push(block.text),
            ContentBlock::Image(block) => files.push((block.data, block.mime_type)),
            ContentBlock::Audio(block) => files.push((block.data, block.mime_type)),
            ContentBlock::Resource(block) => match block.resource {
                ResourceContents::TextResourceContents { uri, text, .. } => {
                    texts.push(format!("{uri}\n{text}"))
                }
                ResourceContents::BlobResourceContents { blob, mime_type, .. } => {
                    files.push((blob, mime_type.unwrap_or_default()))
                }
                other => texts.extend(serde_json::to_string(&other)),
            },
            other => texts.extend(serde_json::to_string(&other)),
        }
    }
    // Most servers give the same as text, and some only a summary.
    let untold = result.structured_content.filter(|data| !is_told(data, &texts));
    texts.extend(untold.map(|data| data.to_string()));
    let (text, rest) = context.fit(&scrub(&texts.join("\n")));
    let (failed, mut notes, mut image) =
        (result.is_error == Some(true), Vec::from_iter(rest), None);
    for (encoded, media_type) in files.iter().take(MAX_FILES) {
        let saved = BASE64_STANDARD.decode(encoded).map_err(Into::into).and_then(|content| {
            image = image
                .take()
                .or_else(|| Image::keep(&content, &context.services.home.images()).ok());
            save(&content, media_type, server, context)
        });
        notes.push(saved.map_or_else(
            |why| format!("A file of the answer was not saved: {why:#}"),
            |path| format!("Saved {path}"),
        ));
    }
    notes.extend(
        (files.len() > MAX_FILES)
            .then(|| format!("Only the first {MAX_FILES} of its files are kept.")),
    );
    match failed {
        true => notes.push("The tool reports a failure.".into()),
        false => notes
            .extend((text.is_empty() && notes.is_empty()).then(|| "Done, with no output.".into())),
    }
    // A file can hold words as well as any text.
    let text = if text.is_empty() && !files.is_empty() { "(no text)".into() } else { text };
    Output { failed, image, ..Output::note(notes.join("\n")) }.with_outside(SOURCE, text)
}

/// Whether one of the texts is this data, or they all are the `result` that an SDK has wrapped.
fn is_told(data: &Value, texts: &[String]) -> bool {
    let same = |value: &Value, text: &String| {
        value.as_str() == Some(text)
            || serde_json::from_str::<Value>(text).is_ok_and(|own| own == *value)
    };
    let wrapped = data
        .as_object()
        .filter(|fields| fields.len() == 1)
        .and_then(|fields| fields.values().next());
    let is_each = |list: &Vec<Value>| {
        !texts.is_empty()
            && list.len() == texts.len()
            && list.iter().zip(texts).all(|(item, text)| same(item, text))
    };
    texts.iter().any(|text| same(data, text) || wrapped.is_some_and(|inner| same(inner, text)))
        || wrapped.and_then(Value::as_array).is_some_and(is_each)
}

fn save(content: &[u8], media_type: &str, server: &str, context: &Context) -> Result<SandboxPath> {
    let ending = media_type.rsplit('/').next().filter(|ending| {
        (1..=5).contains(&ending.len()) && ending.bytes().all(|c| c.is_ascii_alphanumeric())
    });
    context.receive(&format!("{server}.{}", ending.unwrap_or("bin")), content)
}
