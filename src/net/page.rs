//! Turns a web page into Markdown.
//!
//! A page can be built to exhaust a parser's stack, memory or time, and a thread can be stopped for
//! none of these. So the parsing runs in a short-lived copy of Steward with no environment.

use std::io::{Read, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dom_smoothie::Readability;
use htmd::HtmlToMarkdown;
use htmd::element_handler::{Element, HandlerResult, Handlers};
use htmd::options::{BulletListMarker, Options};
use nix::sys::resource::{Resource, setrlimit};
use tokio::io::AsyncWriteExt;
use url::Url;

use crate::text;

pub const SUBCOMMAND: &str = "page-to-markdown";
const TIME_LIMIT: Duration = Duration::from_secs(15);
const MEMORY_LIMIT: u64 = 1 << 30;
const NOT_CONTENT: &str =
    "script, style, noscript, template, svg, iframe, select, img[src^='data:']";

pub async fn to_markdown(html: &str, url: &Url) -> Result<String> {
    // This name keeps working after an upgrade has replaced the file.
    let program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = tokio::process::Command::new(program);
    command.args([SUBCOMMAND, url.as_str()]).env_clear().kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let convert = async {
        child.stdin.take().context("no pipe")?.write_all(html.as_bytes()).await?;
        anyhow::Ok(child.wait_with_output().await?)
    };
    let output =
        tokio::time::timeout(TIME_LIMIT, convert).await.context("it took too long to parse")??;
    ensure!(output.status.success(), "it is too deeply nested or too complex to parse");
    Ok(String::from_utf8(output.stdout)?)
}

/// The other side of [`to_markdown`].
pub fn convert_stdin(url: &Url) -> Result<()> {
    let seconds = TIME_LIMIT.as_secs();
    for (resource, limit) in [
        (Resource::RLIMIT_DATA, MEMORY_LIMIT),
        (Resource::RLIMIT_CPU, seconds),
        (Resource::RLIMIT_CORE, 0),
    ] {
        // A limit that is already lower, or that this system lacks, is no reason to stop.
        let _ = setrlimit(resource, limit, limit);
    }
    let mut html = String::new();
    std::io::stdin().read_to_string(&mut html)?;
    let markdown = convert(&html, url)?;
    Ok(std::io::stdout().write_all(text::head(&markdown, super::MAX_RESPONSE_BYTES).as_bytes())?)
}

fn convert(html: &str, url: &Url) -> Result<String> {
    let mut page = Readability::new(html, Some(url.as_str()), None)?;
    let title = text::one_line(&page.get_article_title());
    let base =
        page.doc.base_uri().and_then(|base| url.join(&base).ok()).unwrap_or_else(|| url.clone());
    for (selector, attribute) in [("a[href]", "href"), ("img[src]", "src")] {
        for element in page.doc.select(selector).nodes() {
            if let Some(whole) = element.attr(attribute).and_then(|link| base.join(&link).ok()) {
                element.set_attr(attribute, whole.as_str());
            }
        }
    }

    // An index or a short page has no article to pick out, and picking would drop its links.
    let whole = page.doc.clone();
    let article = page.is_probably_readable().then(|| page.parse().ok()).flatten();
    let content = article.map(|article| article.content).unwrap_or_else(|| {
        whole.select(NOT_CONTENT).remove();
        whole.select("body").html()
    });
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        ..<_>::default()
    };
    let body = HtmlToMarkdown::builder()
        .options(options)
        .skip_tags(vec!["script", "style", "svg"])
        .add_handler(vec!["a", "img"], link)
        .build()
        .convert(&*content)?;
    let has_title =
        title.is_empty() || body.lines().next().is_some_and(|line| line.ends_with(&title));
    Ok(if has_title { body } else { format!("# {title}\n\n{body}") })
}

/// Leaves the URL unescaped, because the model must copy it exactly to follow it without asking.
fn link(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let attribute =
        |name| element.node.attr(name).map(|value| value.to_string()).unwrap_or_default();
    let (mark, label, target) = match element.tag {
        "img" => ("!", attribute("alt").replace(['[', ']'], ""), attribute("src")),
        _ => ("", handlers.walk_children_content(element.node, element.context), attribute("href")),
    };
    let words = text::one_line(&label);
    if words.is_empty()
        || !["http:", "https:", "mailto:", "tel:"].iter().any(|scheme| target.starts_with(scheme))
    {
        return Some(label.into());
    }
    let target = if target.contains(['(', ')', ' ']) { format!("<{target}>") } else { target };
    let [before, after] =
        [label.starts_with(' '), label.ends_with(' ')].map(|space| if space { " " } else { "" });
    Some(format!("{before}{mark}[{words}]({target}){after}").into())
}
