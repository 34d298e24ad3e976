//! `/model`: shows the line-up, and switches its first model.

use anyhow::{Result, anyhow};

use crate::config::Api;
use crate::model::Model;
use crate::protocol::key_among;
use crate::text::grouped;

const USAGE: &str = "/model NAME switches, and /model default goes back. /help model has examples.";

pub fn run(words: &str, model: &Model) -> Result<String> {
    let mut lines = Vec::new();
    if !words.is_empty() {
        model.switch(words).map_err(|why| anyhow!("Not switched: {why:#}.\n{USAGE}"))?;
        let key = key_among(words).map(|_| " The key is stored, and goes only to that server.");
        lines.push(format!("Switched.{}", key.unwrap_or_default()));
    }
    for (number, (model, window)) in model.line_up().iter().enumerate() {
        let (api, _) = Api::NAMES[model.api as usize];
        let role = if number == 0 { "Model".into() } else { format!("Fallback {number}") };
        lines.push(match model.missing() {
            Some(missing) if number == 0 => missing.into(),
            Some(_) => format!("{role}: {model}, which has no key"),
            None => format!(
                "{role}: {model} ({api} API, {} tokens of context)",
                grouped((*window).into())
            ),
        });
    }
    lines.extend(words.is_empty().then(|| format!("\n{USAGE}")));
    Ok(lines.join("\n"))
}
