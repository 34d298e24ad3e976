//! Turns HTML into Markdown. The parsing runs [apart](crate::apart).

use anyhow::Result;
use dom_smoothie::Readability;
use htmd::HtmlToMarkdown;
use htmd::element_handler::{Element, HandlerResult, Handlers};
use htmd::options::{BulletListMarker, Options};
use url::Url;

use crate::{apart, text};

pub const SUBCOMMAND: &str = "page-to-markdown";
const NOT_CONTENT: &str =
    "script, style, noscript, template, svg, iframe, select, img[src^='data:']";

pub async fn to_markdown(html: &str, url: &Url) -> Result<String> {
    Ok(String::from_utf8(apart::ask(&[SUBCOMMAND, url.as_str()], html.as_bytes()).await?)?)
}

/// The other side of [`to_markdown`].
pub fn convert_stdin(url: &Url) -> Result<()> {
    apart::answer(|html| {
        Ok(text::head(&convert(str::from_utf8(html)?, url)?, super::MAX_RESPONSE_BYTES).into())
    })
}

/// All that its reader would see. Its tables are mostly for layout, so a row becomes a line.
pub fn mail_to_markdown(html: &str) -> Result<String> {
    let page = dom_query::Document::from(html);
    page.select(NOT_CONTENT).remove();
    page.select("[hidden], [style*='display:none' i], [style*='display: none' i]").remove();
    page.select("td:not(:last-child), th:not(:last-child)").append_html(" ");
    page.select("td, th").rename("span");
    page.select("table, thead, tbody, tfoot, tr").rename("div");
    markdown(&page.select("body").html())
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
    // Only `code` within it makes a `pre` a fenced block. One with links is mostly prose.
    let content = dom_query::Document::from(content);
    for bare in content.select("pre:not(:has(code, a[href]))").nodes() {
        bare.set_html(format!("<code>{}</code>", bare.inner_html()));
    }
    let body = markdown(&content.select("body").html())?;
    let has_title =
        title.is_empty() || body.lines().next().is_some_and(|line| line.ends_with(&title));
    Ok(if has_title { body } else { format!("# {title}\n\n{body}") })
}

fn markdown(html: &str) -> Result<String> {
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        ..<_>::default()
    };
    Ok(HtmlToMarkdown::builder()
        .options(options)
        .skip_tags(vec!["script", "style", "svg"])
        .add_handler(vec!["a", "img"], link)
        .build()
        .convert(html)?)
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
