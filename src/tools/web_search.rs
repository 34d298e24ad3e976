//! `web_search`, through the provider of the settings.

use anyhow::{Context as _, Result, bail, ensure};
use dom_query::Document;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::registry::register;
use super::{Context, Output, Services, Tool};
use crate::config::{SearchConfig, SearchProvider};
use crate::gate::{Action, ActionKind, Describe, Permit, Tier, outside};
use crate::net::{HttpRequest, Reach, web_url};
use crate::store::Tx;
use crate::text;

pub const SEARCH: &str = "web.search";
/// Short enough for the receipt to show all of it.
const LONGEST_QUERY: usize = 250;
const MAX_PER_RUN: usize = 20;
const MAX_RESULTS: usize = 8;
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebSearch {
    query: String,
}

register!(WebSearch);

struct Found {
    title: String,
    url: Url,
    snippet: String,
}

impl Describe for WebSearch {
    fn describe(&self) -> Action {
        Action::new(Self::ACTIONS[0], format!("Search the web for \"{}\"", self.query), &self.query)
    }
}

impl Tool for WebSearch {
    const NAME: &str = "web_search";
    const DESCRIPTION: &str = "Search the web.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: SEARCH, tier: Tier::ReadOnly }];
    const IS_CORE: bool = true;

    async fn ask_ahead(&self, context: &Context) -> Result<()> {
        ensure!(
            (1..=LONGEST_QUERY).contains(&text::one_line(&self.query).len()),
            "Not run: a query is 1 to {LONGEST_QUERY} bytes long"
        );
        let deeds = context.services.store.tx(|tx| tx.deeds_of(context.origin.run.id))?;
        let made = deeds.iter().filter(|deed| deed.action == SEARCH).count();
        ensure!(
            made < MAX_PER_RUN,
            "Not run: a run can make {MAX_PER_RUN} searches. Answer with what you have."
        );
        Ok(())
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (query, services) = (text::one_line(&permit.spend().query), &context.services);
        let found = match search(&query, services).await {
            Ok(found) => found,
            Err(why) => {
                return Ok(Output::failure("The search failed.")
                    .with_outside("web search", format!("{why:#}")));
            }
        };
        let note = |tx: &Tx| {
            outside::note_search(
                tx,
                &context.origin.conversation,
                &query,
                found.iter().map(|one| one.url.clone()),
            )
        };
        services.store.insist(note).await?;
        let shown = |Found { title, url, snippet }: &Found| {
            format!("{}\n{url}\n{}", text::shorten(title, 200), text::shorten(snippet, 500))
        };
        let note = if found.is_empty() { "Nothing was found." } else { "" };
        Ok(Output::note(note)
            .with_outside("web search", found.iter().map(shown).collect::<Vec<_>>().join("\n\n")))
    }
}

async fn search(query: &str, services: &Services) -> Result<Vec<Found>> {
    // A redirect would take the query elsewhere, as for one that starts with a "!".
    let (answer, _) =
        services.net.ask_once(&request(&services.search, query)?, Reach::Listed).await?;
    ensure!(answer.body.len() <= MAX_ANSWER_BYTES, "its answer is over 1 MiB");
    read(services.search.provider, answer.status.as_u16(), &answer.body)
}

pub async fn check_search(services: &Services) -> Result<String> {
    Ok(format!("a search gave {}", text::count(search("weather", services).await?.len(), "result")))
}

fn request(
    SearchConfig { provider, api_key, url }: &SearchConfig,
    query: &str,
) -> Result<HttpRequest> {
    let key = api_key.as_ref().map_or("", |key| key.expose());
    let at = |server: &str, path: &str, fields: &[(&str, &str)]| {
        let url = format!("{}{path}", url.as_ref().map_or(server, |url| url.as_str()));
        if fields.is_empty() { Url::parse(&url) } else { Url::parse_with_params(&url, fields) }
    };
    let (json, asked) = ("application/json", ("q", query));
    match provider {
        SearchProvider::Duckduckgo => HttpRequest::to_service(
            "GET",
            at("https://html.duckduckgo.com", "/html/", &[asked])?,
            &[],
            None,
        ),
        SearchProvider::Searxng => HttpRequest::to_service(
            "GET",
            at("", "/search", &[asked, ("format", "json")])?,
            &[],
            None,
        ),
        SearchProvider::Brave => {
            let url = at("https://api.search.brave.com", "/res/v1/web/search", &[asked])?;
            HttpRequest::to_service(
                "GET",
                url,
                &[("accept", json), ("x-subscription-token", key)],
                None,
            )
        }
        SearchProvider::Tavily => {
            let (headers, body) = (
                [("content-type", json), ("authorization", &format!("Bearer {key}"))],
                json!({"query": query, "max_results": MAX_RESULTS}),
            );
            HttpRequest::to_service(
                "POST",
                at("https://api.tavily.com", "/search", &[])?,
                &headers,
                Some(body.to_string()),
            )
        }
    }
}

fn read(provider: SearchProvider, status: u16, body: &[u8]) -> Result<Vec<Found>> {
    match (provider, status) {
        (_, 200) => {}
        (SearchProvider::Duckduckgo, 202 | 403 | 429) => bail!(
            "DuckDuckGo takes Steward for a bot just now. The owner can set another search.provider"
        ),
        (SearchProvider::Searxng, 403) => {
            bail!("SearXNG refuses JSON; add json to search.formats in its settings")
        }
        (_, 401 | 403 | 422) => bail!("the provider answered {status}; check search.api_key"),
        _ => bail!("the provider answered {status}"),
    }
    let found = |title: &str, url: &str, snippet: &str| {
        Some(Found {
            title: text::one_line(title),
            url: web_url(url).ok()?,
            snippet: text::one_line(snippet),
        })
    };
    if provider == SearchProvider::Duckduckgo {
        let page = Document::from(&*String::from_utf8_lossy(body));
        ensure!(
            page.select(".result, .no-results").exists(),
            "DuckDuckGo's page has no results and does not say so. The owner can set another search.provider"
        );
        let results = page.select(".result:not(.result--ad)");
        let results = results.iter().filter_map(|result| {
            let link = result.select("a.result__a");
            let href =
                Url::parse("https://duckduckgo.com/").ok()?.join(&link.attr("href")?).ok()?;
            let target = href
                .query_pairs()
                .find(|(key, _)| key == "uddg")
                .map_or(href.to_string(), |(_, url)| url.into());
            found(&link.text(), &target, &result.select(".result__snippet").text())
        });
        return Ok(results.take(MAX_RESULTS).collect());
    }
    let answer: Value = serde_json::from_slice(body).context("its answer is not JSON")?;
    let (results, about) = if provider == SearchProvider::Brave {
        (&answer["web"]["results"], "description")
    } else {
        (&answer["results"], "content")
    };
    let results = results.as_array().into_iter().flatten().filter_map(|result| {
        let field = |name: &str| result[name].as_str().unwrap_or_default();
        // Only Brave's are HTML.
        let plain = |name| {
            if provider == SearchProvider::Brave {
                Document::fragment(field(name)).text().into()
            } else {
                field(name).to_owned()
            }
        };
        found(&plain("title"), field("url"), &plain(about))
    });
    Ok(results.take(MAX_RESULTS).collect())
}
