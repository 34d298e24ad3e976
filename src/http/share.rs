//! `GET /share/TOKEN/NAME`.

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderName, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};
use tower_http::services::ServeFile;

use super::Site;
use crate::share::{FEED, Share};

/// The model may have written the file. So it runs no script, and loads nothing that could carry the token away.
const GUARDS: [(HeaderName, &str); 5] = [
    (
        CONTENT_SECURITY_POLICY,
        "sandbox allow-same-origin; default-src 'none'; img-src 'self' data:; media-src 'self'; style-src 'self' 'unsafe-inline'",
    ),
    (REFERRER_POLICY, "no-referrer"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (CACHE_CONTROL, "private, no-cache"),
    (HeaderName::from_static("x-robots-tag"), "noindex"),
];

pub async fn get(
    State(site): State<Site>,
    Path((token, name)): Path<(String, String)>,
    request: Request,
) -> Response {
    let nothing = || (StatusCode::NOT_FOUND, "Nothing is shared here.\n").into_response();
    let share = site.gateway.agent().services.share.clone();
    let Some(share) = share.filter(|share| share.admits(&token)) else { return nothing() };
    if name == FEED {
        return match tokio::task::block_in_place(|| share.feed()) {
            Ok(feed) => (GUARDS, [(CONTENT_TYPE, "application/rss+xml; charset=utf-8")], feed)
                .into_response(),
            Err(why) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{why:#}\n")).into_response(),
        };
    }
    let path = share.folder.join(&name);
    // A link could lead anywhere.
    if !Share::is_name(&name) || !path.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return nothing();
    }
    let media_type = match mime_guess::from_path(&name).first_or_octet_stream() {
        // Browsers download other text, such as Markdown.
        kind if kind.type_() == mime::TEXT
            && ["plain", "markdown", "x-markdown"].contains(&kind.subtype().as_str()) =>
        {
            mime::TEXT_PLAIN_UTF_8
        }
        kind if kind == mime::TEXT_HTML => mime::TEXT_HTML_UTF_8,
        kind => kind,
    };
    let served = ServeFile::new_with_mime(path, &media_type).try_call(request).await;
    served.map_or_else(|_| nothing(), |file| (GUARDS, file).into_response())
}
