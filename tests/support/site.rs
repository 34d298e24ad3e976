//! The outside world: a server that records all that reaches it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};

#[derive(Clone, Debug)]
pub struct Hit {
    /// Such as `POST /path?query`.
    pub line: String,
    pub headers: HeaderMap,
    pub body: String,
    pub bytes: Bytes,
}

type Page = (u16, [(&'static str, String); 1], Vec<u8>);

type Handler = Arc<dyn Fn(&Hit) -> Response + Send + Sync>;

#[derive(Default)]
struct Shared {
    handler: Mutex<Option<Handler>>,
    pages: Mutex<HashMap<String, Page>>,
    hits: Mutex<Vec<Hit>>,
}

pub struct Site {
    /// `HOST:PORT`
    pub address: String,
    scheme: &'static str,
    shared: Arc<Shared>,
}

impl Site {
    /// `/hang` never answers. Any path without a page answers "received".
    pub fn start(host: &str) -> Self {
        let shared = Arc::<Shared>::default();
        Self { address: super::serve(host, router(&shared)), scheme: "http", shared }
    }

    /// Over HTTPS. A name in `.test` is a public host to a Steward that is `online`.
    pub fn named(name: &str) -> Self {
        Self::with_certificate(name, super::tls::acceptor(name, true))
    }

    pub fn with_certificate(name: &str, acceptor: tokio_rustls::TlsAcceptor) -> Self {
        let shared = Arc::<Shared>::default();
        let listener =
            super::RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = format!("{name}:{}", listener.local_addr().unwrap().port());
        super::RUNTIME.spawn(
            axum::serve(super::tls::TlsListener(listener, acceptor), router(&shared)).into_future(),
        );
        Self { address, scheme: "https", shared }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme, self.address)
    }

    /// For every path that has no page.
    pub fn answer_with<R: IntoResponse>(
        &self,
        handler: impl Fn(&Hit) -> R + Send + Sync + 'static,
    ) {
        *self.shared.handler.lock().unwrap() =
            Some(Arc::new(move |hit| handler(hit).into_response()));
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

impl Hit {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

fn router(shared: &Arc<Shared>) -> axum::Router {
    let router = axum::Router::new().fallback(answer).with_state(shared.clone());
    router.layer(axum::extract::DefaultBodyLimit::disable())
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    let body = String::from_utf8_lossy(&bytes).into();
    let hit = Hit { line: format!("{method} {uri}"), headers, body, bytes };
    shared.hits.lock().unwrap().push(hit.clone());
    if uri.path() == "/hang" {
        std::future::pending::<()>().await;
    }
    let page = shared.pages.lock().unwrap().get(uri.path()).cloned();
    let handler = shared.handler.lock().unwrap().clone();
    match page {
        Some((status, headers, body)) => {
            (StatusCode::from_u16(status).unwrap(), headers, body).into_response()
        }
        None => handler.map_or_else(|| "received".into_response(), |handler| handler(&hit)),
    }
}
