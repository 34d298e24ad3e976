//! `web_batch`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::registry::register;
use super::web_fetch::WebFetch;
use super::{Context, Output, Tool, http};
use crate::gate::{Action, ActionKind, Describe, Permit, Tier};
use crate::net::site_name;
use crate::text;

const MAX_REQUESTS: usize = 5000;
const MAX_TOTAL_BYTES: usize = 8 << 20;
const BODY_BYTES_KEPT: usize = 2000;

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Arguments")]
#[schemars(with = "Arguments")]
pub struct WebBatch(Vec<WebFetch>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// Each with the arguments of web_fetch
    requests: Vec<WebFetch>,
}

register!(WebBatch);

impl TryFrom<Arguments> for WebBatch {
    type Error = anyhow::Error;

    fn try_from(Arguments { requests }: Arguments) -> Result<Self> {
        ensure!(
            (1..=MAX_REQUESTS).contains(&requests.len()),
            "a batch has 1 to {MAX_REQUESTS} requests"
        );
        let bytes: usize = requests.iter().map(|one| one.0.preview().0.len()).sum();
        ensure!(bytes <= MAX_TOTAL_BYTES, "a batch is at most 8 MiB in all");
        Ok(Self(requests))
    }
}

impl Describe for WebBatch {
    fn describe(&self) -> Action {
        let parts: Vec<_> = self.0.iter().map(Describe::describe).collect();
        let kinds: BTreeSet<_> = self
            .0
            .iter()
            .map(|one| format!("{} to {}", one.0.method, site_name(&one.0.url)))
            .collect();
        let (count, kinds) = (text::count(parts.len(), "request"), Vec::from_iter(kinds));
        let each =
            parts.iter().zip(1..).map(|(part, number)| format!("── {number} ──\n{}", part.preview));
        let preview = format!("{}\n{}", kinds.join("\n"), each.collect::<Vec<_>>().join("\n"));
        let title = format!("Send {count}: {}", text::list(&kinds, 3, ", "));
        Action { parts, ..Action::new(Self::ACTIONS[0], title, preview) }
    }
}

impl Tool for WebBatch {
    const NAME: &str = "web_batch";
    const DESCRIPTION: &str = "Send many HTTP requests, such as a POST for each item, after one \
        question to the owner, as one outward write. Returns a line of JSON for each. Follows no redirect.";
    const ACTIONS: &[ActionKind] =
        &[ActionKind { name: "http.batch", tier: Tier::ExternallyVisible }];

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (mut lines, mut good) = (String::new(), 0);
        let requests = permit.spend().0;
        let total = requests.len();
        for request in requests {
            let (part, url) = (context.with(context.origin.next_part()), request.0.url.to_string());
            let sent =
                async { WebFetch::send_once(part.authorize(request).await?, &part).await }.await;
            part.record(http::outcome_of(sent.as_ref().map(|response| response.status))).await?;
            let line = match sent {
                Ok(response) => {
                    good += usize::from(response.status.is_success());
                    let body = String::from_utf8_lossy(&response.body);
                    json!({"url": url, "status": response.status.as_u16(), "body": text::shorten(&body, BODY_BYTES_KEPT)})
                }
                Err(error) => json!({"url": url, "error": format!("{error:#}")}),
            };
            lines += &format!("{line}\n");
        }
        let (shown, rest) = context.fit(&lines);
        let note = format!("{good} of {total} succeeded.\n{}", rest.unwrap_or_default());
        Ok(Output { failed: good == 0, ..Output::note(note) }.with_outside("web", shown))
    }
}
