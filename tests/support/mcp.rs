//! MCP servers: real ones, fetched by `scripts/counterparts`, and a double.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Site;
use super::site::Hit;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// A stdio server with no dependencies, for `python3 -c`.
pub const SHELL_SERVER: &str = include_str!("mcp/shell_server.py");

/// Over HTTP, on the official Python SDK.
pub struct SdkServer {
    pub port: u16,
    process: Child,
}

impl SdkServer {
    /// `sdk` is "new" or "old". Port 0 takes a free one.
    pub fn start(sdk: &str, port: u16, options: &[&str]) -> Self {
        let mut command = Command::new(format!("{ROOT}/target/counterparts/{sdk}/bin/python"));
        command
            .arg(format!("{ROOT}/tests/support/mcp/sdk_server.py"))
            .arg(port.to_string())
            .args(options);
        let mut process = command.stdout(Stdio::piped()).spawn().expect("run scripts/counterparts");
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { port: port.parse().unwrap(), process }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.port)
    }
}

impl Drop for SdkServer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Serves the real stdio servers' wheels, and returns the address for `PIP_FIND_LINKS`.
pub fn serve_wheels(site: &Site) -> String {
    let wheels = std::fs::read_dir(format!("{ROOT}/target/counterparts/wheels"))
        .expect("run scripts/counterparts");
    let link = |wheel: std::fs::DirEntry| {
        let name = wheel.file_name().into_string().unwrap();
        let url =
            site.page(&format!("/{name}"), "application/zip", std::fs::read(wheel.path()).unwrap());
        format!("<a href='{url}'>{name}</a>")
    };
    site.page("/wheels/", "text/html", wheels.flatten().map(link).collect::<String>())
}

/// Answers as a server with these tools. A call gets its own parameters back.
pub fn answer(hit: &Hit, tools: &Value) -> Response {
    let request: Value = serde_json::from_str(&hit.body).unwrap_or_default();
    let result = match request["method"].as_str().unwrap_or_default() {
        "initialize" => {
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "double", "version": "1"}})
        }
        "notifications/initialized" => return StatusCode::ACCEPTED.into_response(),
        "tools/list" => json!({"tools": tools}),
        "tools/call" => {
            let text =
                format!("{} {}", request["params"]["arguments"], hit.header("authorization"));
            json!({"content": [{"type": "text", "text": text}]})
        }
        _ => return (StatusCode::BAD_REQUEST, "no session").into_response(),
    };
    axum::Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).into_response()
}

/// Of tab-separated lines, each field.
pub fn rows(table: &str) -> Vec<Vec<&str>> {
    table.lines().map(|line| line.split('\t').collect()).collect()
}

/// Has `site` serve the catalogue's 200 tools, and returns the settings that name its servers.
pub fn serve_catalog(site: &Site) -> String {
    let mut servers = std::collections::BTreeMap::<String, Vec<Value>>::new();
    for row in rows(include_str!("../it/catalog/tools.tsv")) {
        let names = row[3].split(',').filter(|name| !name.is_empty());
        let properties: serde_json::Map<_, _> =
            names.map(|name| (name.into(), json!({"type": "string"}))).collect();
        let tool = json!({"name": row[1], "description": row[2], "inputSchema": {"type": "object", "properties": properties}});
        servers.entry(row[0].into()).or_default().push(tool);
    }
    let lines: String = servers
        .keys()
        .map(|name| format!("  {name}: {{url: '{}'}}\n", site.url(&format!("/{name}"))))
        .collect();
    site.answer_with(move |hit| answer(hit, &json!(servers[hit.line.rsplit('/').next().unwrap()])));
    format!("mcp:\n{lines}")
}
