//! Rules that the APIs share.

use base64::prelude::*;
use serde_json::Value;

use super::request::{list, string};

pub type Checked = Result<(), &'static str>;

pub fn require(holds: bool, complaint: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(complaint) }
}

pub fn has_text(value: &Value) -> bool {
    !string(value).trim().is_empty()
}

pub fn is_name(name: &Value) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    (1..=64).contains(&string(name).len()) && string(name).chars().all(is_plain)
}

pub fn basics(body: &Value) -> Checked {
    require(body["stream"] == true && body["model"].is_string(), "no stream or model")?;
    match body.get("tools") {
        Some(tools) => require(!list(tools).is_empty(), "an empty list of tools"),
        None => require(body.get("tool_choice").is_none(), "tool_choice without tools"),
    }
}

pub fn tool(name: &Value, schema: &Value) -> Checked {
    require(is_name(name) && schema["type"] == "object", "a malformed tool")?;
    let mut properties = schema["properties"].as_object().ok_or("no properties")?.values();
    require(properties.all(|property| property["type"].is_string()), "a property without one type")
}

/// A call whose arguments are JSON in a string.
pub fn call(call: &Value) -> Checked {
    let arguments = serde_json::from_str::<Value>(string(&call["arguments"])).unwrap_or_default();
    require(arguments.is_object() && is_name(&call["name"]), "a malformed call")
}

pub fn image(media_type: &str, data: &str) -> Checked {
    let is_known = matches!(media_type, "image/png" | "image/jpeg" | "image/gif" | "image/webp");
    require(is_known, "an unsupported type of image")?;
    require(!data.is_empty() && BASE64_STANDARD.decode(data).is_ok(), "an image not in base64")
}

pub fn image_url(url: &Value) -> Checked {
    let parts = string(url).strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let (media_type, data) = parts.ok_or("an image that is no data URL")?;
    image(media_type, data)
}
