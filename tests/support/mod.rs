//! The real binary, and loopback doubles for the services around it. Shared by tests and benchmarks.

#![allow(dead_code, unused_imports, reason = "each user takes only a part")]

pub mod accounts;
pub mod audio;
pub mod console;
pub mod mcp;
pub mod model;
pub mod site;
pub mod steward;
mod tasks;
pub mod telegram;
pub mod tls;

use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use axum::serve::ListenerExt;

pub use self::model::{Model, Turn, bash, call, python, say, shell, using};
pub use self::site::Site;
pub use self::steward::{APIS, Steward};
pub use self::telegram::{OWNER, Telegram};

/// Built by `scripts/test`, under a tag that leaves an installed Steward's image alone.
pub const SANDBOX_IMAGE: &str = "steward-sandbox:test";
pub const BROWSER_IMAGE: &str = "steward-browser:test";

static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let client = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
    client.tls_backend_preconfigured(::steward::net::tls().unwrap()).build().unwrap()
});

/// Serves on a free port of `host` until the process ends, and returns `HOST:PORT`.
fn serve(host: &str, router: axum::Router) -> String {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind((host, 0))).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let router = router.layer(axum::extract::DefaultBodyLimit::disable());
    RUNTIME.spawn(async { axum::serve(listener, router).await });
    address
}

pub fn free_address() -> String {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// The limit is only there to end a test that has failed.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(
        text.contains(part),
        "expected {part:?} in:\n{}",
        &text[..text.floor_char_boundary(3000)]
    );
}

#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

#[track_caller]
pub fn docker(arguments: &[&str]) -> String {
    stdout_of(Command::new("docker").args(arguments))
}

pub fn http_get(url: &str) -> (u16, serde_json::Value) {
    let (status, text) = http_get_text(url, "");
    (status, serde_json::from_str(&text).unwrap())
}

pub fn http_get_text(url: &str, token: &str) -> (u16, String) {
    exchange(CLIENT.get(url).bearer_auth(token))
}

pub fn http_post(url: &str, token: &str, body: impl Into<reqwest::Body>) -> (u16, String) {
    exchange(CLIENT.post(url).bearer_auth(token).body(body))
}

fn exchange(request: reqwest::RequestBuilder) -> (u16, String) {
    RUNTIME.block_on(async {
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    })
}

/// The start of a PNG file, which is all that Steward reads of one. `mark` tells them apart.
pub fn png(side: u32, mark: u8) -> Vec<u8> {
    [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", &side.to_be_bytes()[..], &side.to_be_bytes(), &[mark; 20]]
        .concat()
}

/// Hands each connection to a loopback port to `serve`, and returns the port.
pub fn serve_tcp(serve: impl Fn(std::net::TcpStream) + Send + 'static) -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().flatten().for_each(serve));
    port
}

/// Runs a script on this machine, in a folder of the test's.
#[track_caller]
pub fn on_host(folder: &std::path::Path, script: &str) -> String {
    let git = "git() { command git -c safe.directory='*' -c user.name=Owner -c user.email=o@localhost \"$@\"; }";
    stdout_of(Command::new("bash").current_dir(folder).args(["-ec", &format!("{git}\n{script}")]))
}

/// An image of this test's own, on top of the sandbox image.
pub struct Image(pub String);

impl Image {
    pub fn new() -> Self {
        let image = Self(format!("steward-sandbox:test-{}", fastrand::u64(..)));
        docker(&["tag", SANDBOX_IMAGE, &image.0]);
        image
    }

    pub fn change(&self, instruction: &str) {
        let container = docker(&["create", &self.0]);
        docker(&["commit", "--change", instruction, &container, &self.0]);
        docker(&["rm", &container]);
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rmi", "--force", &self.0]).output();
    }
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}
