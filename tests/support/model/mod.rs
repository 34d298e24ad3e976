//! A model server that plays a script on Chat Completions, Responses and Anthropic's Messages, and
//! refuses what a strict provider would.

mod anthropic;
mod chat;
mod listener;
mod reply;
mod request;
mod responses;
mod rules;
mod server;
mod turn;

use std::sync::{Arc, MutexGuard};

use self::listener::Listener;
pub use self::request::Request;
use self::server::{Server, State};
pub use self::turn::{Turn, bash, call, calls, python, say, shell, thinking, using};
use super::wait_for;

pub const KEY: &str = "sk-test-0123456789abcdef";

pub struct Model {
    pub url: String,
    server: Arc<Server>,
    listener: Listener,
}

impl Model {
    pub fn start(host: &str) -> Self {
        let server = Arc::<Server>::default();
        let listener = Listener::start(host, server.clone());
        Self { url: format!("http://{}/v1", listener.address()), server, listener }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.server.state()
    }

    pub fn will(&self, turns: impl IntoIterator<Item = Turn>) {
        self.state().script.extend(turns);
    }

    /// For requests without tools, which otherwise get "SUMMARY 1", "SUMMARY 2" and so on.
    pub fn will_summarize(&self, turns: impl IntoIterator<Item = Turn>) {
        self.state().summaries.extend(turns);
    }

    /// For when the script is empty.
    pub fn answer_with(&self, answer: impl Fn(&Request) -> Turn + Send + Sync + 'static) {
        self.state().answer = Some(Arc::new(answer));
    }

    /// A request of more [`Request::tokens`] is too long, which is no complaint.
    pub fn set_window(&self, tokens: usize) {
        self.state().window = Some(tokens);
    }

    /// A request with an image gets a 400, which is no complaint.
    pub fn set_text_only(&self) {
        self.state().is_text_only = true;
    }

    /// Cuts open connections and refuses new ones.
    pub fn go_offline(&self) {
        self.listener.close();
    }

    pub fn go_online(&self) {
        self.listener.open();
    }

    pub fn release(&self) {
        self.server.released.notify_one();
    }

    /// Summaries and refused requests count too.
    pub fn count(&self) -> usize {
        self.state().requests.len()
    }

    /// Waits for the request with this number, from 0.
    #[track_caller]
    pub fn request(&self, number: usize) -> Request {
        wait_for("a request to the model", || self.state().requests.get(number).cloned()).parsed()
    }

    pub fn latest(&self) -> Request {
        self.request(self.count().saturating_sub(1))
    }

    /// The complaints so far, which then no longer fail the test.
    pub fn take_complaints(&self) -> Vec<String> {
        std::mem::take(&mut self.state().complaints)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let complaints = self.take_complaints();
        assert!(
            complaints.is_empty() || std::thread::panicking(),
            "the model refused: {complaints:?}"
        );
    }
}
