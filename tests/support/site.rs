//! The outside world: a server that records all that reaches it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};

#[derive(Clone, Debug)]
pub struct Hit {
    /// Such as `POST /path?query`.
    pub line: String,
    pub headers: HeaderMap,
    pub body: String,
}

type Page = (u16, [(&'static str, String); 1], Vec<u8>);

#[derive(Default)]
struct Shared {
    pages: Mutex<HashMap<String, Page>>,
    hits: Mutex<Vec<Hit>>,
}

pub struct Site {
    /// `HOST:PORT`
    pub address: String,
    shared: Arc<Shared>,
}

impl Site {
    /// `/hang` never answers. Any path without a page answers "received".
    pub fn start(host: &str) -> Self {
        let shared = Arc::<Shared>::default();
        Self {
            address: super::serve(
                host,
                axum::Router::new().fallback(answer).with_state(shared.clone()),
            ),
            shared,
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn page(&self, path: &str, content_type: &str, body: impl Into<Vec<u8>>) -> String {
        self.set(path, (200, [("content-type", content_type.into())], body.into()))
    }

    pub fn redirect(&self, path: &str, status: u16, to: &str) -> String {
        self.set(path, (status, [("location", to.into())], Vec::new()))
    }

    fn set(&self, path: &str, page: Page) -> String {
        self.shared.pages.lock().unwrap().insert(path.into(), page);
        self.url(path)
    }

    pub fn hits(&self) -> Vec<Hit> {
        self.shared.hits.lock().unwrap().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.hits().into_iter().map(|hit| hit.line).collect()
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    shared.hits.lock().unwrap().push(Hit { line: format!("{method} {uri}"), headers, body });
    if uri.path() == "/hang" {
        std::future::pending::<()>().await;
    }
    match shared.pages.lock().unwrap().get(uri.path()).cloned() {
        Some((status, headers, body)) => {
            (StatusCode::from_u16(status).unwrap(), headers, body).into_response()
        }
        None => "received".into_response(),
    }
}
