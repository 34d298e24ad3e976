//! Finding a model on this machine, and seeing whether one will do.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use url::Url;

use super::route::Route;
use super::{Message, Meter, Prompt, ToolSpec};
use crate::config::ModelSpec;
use crate::folders::MountTable;
use crate::net::{HttpRequest, Net, Reach};

/// A local model may have to be loaded first.
const PATIENCE: Duration = Duration::from_mins(3);
const TOOL: &str = "report_number";
const OLLAMA_PORT: u16 = 11434;

/// It costs about a hundred tokens.
pub async fn run(model: ModelSpec) -> Result<()> {
    let parameters = json!({"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]});
    let tools = [ToolSpec { name: TOOL, description: "Report a number.", parameters }];
    let history = [Message::note(format!("Call {TOOL} with the number 42."))];
    let prompt = Prompt {
        system: "This is a test of tool calls.",
        tools: &tools,
        history: &history,
        images: "".as_ref(),
    };
    let (route, mut meter) = (Route::new(model)?, Meter::default());
    let answer = tokio::time::timeout(PATIENCE, route.complete(&prompt, &mut meter, &drop)).await;
    let calls = answer
        .with_context(|| format!("{} gave no answer in three minutes", route.model()))??
        .reply
        .calls;
    ensure!(
        calls.iter().any(|call| call.name == TOOL && serde_json::from_str::<Value>(&call.arguments).is_ok()),
        "{} answers, but did not call a tool when it was asked to. Choose a model that is made for tools; llama.cpp needs --jinja for that",
        route.model()
    );
    Ok(())
}

#[derive(Serialize)]
pub struct Ollama {
    url: String,
    models: Vec<String>,
}

/// At `OLLAMA_HOST`, or at its usual port on the machine that runs Steward.
pub async fn find_ollama(net: &Net) -> Option<Ollama> {
    let usual = if MountTable::read().own_container_id().is_some() {
        "host.docker.internal"
    } else {
        "127.0.0.1"
    };
    let host =
        std::env::var("OLLAMA_HOST").ok().filter(|host| !host.is_empty()).unwrap_or(usual.into());
    let mut server =
        Url::parse(&if host.contains("://") { host.clone() } else { format!("http://{host}") })
            .ok()?;
    if !host.contains(':') {
        server.set_port(Some(OLLAMA_PORT)).ok()?;
    }
    let request = HttpRequest::to_service("GET", server.join("/api/tags").ok()?, &[], None).ok()?;
    let (answer, _) =
        tokio::time::timeout(Duration::from_secs(2), net.ask_once(&request, Reach::Listed))
            .await
            .ok()?
            .ok()?;
    let listed: Value = serde_json::from_slice(&answer.body).ok()?;
    let names = listed["models"].as_array()?.iter().filter_map(|model| model["name"].as_str());
    Some(Ollama {
        url: server.join("/v1").ok()?.into(),
        models: names.filter(|name| !name.contains("embed")).map(String::from).collect(),
    })
}
