//! The language model: one neutral message type, one adapter for each wire format, and a line-up of
//! models that are tried in order.

#![allow(clippy::disallowed_types, reason = "the one module that talks to the model's server")]

mod anthropic;
mod assembly;
mod audio;
mod chat;
mod chat_stream;
mod choice;
mod embedding;
mod endpoint;
mod error;
mod image;
mod message;
mod price;
mod responses;
mod route;
mod size;
pub mod trial;
mod wire;

use std::borrow::Cow;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

pub use self::choice::Choices;
pub use self::embedding::{Embedder, InputRefused};
pub use self::endpoint::Endpoint;
pub use self::error::{ErrorKind, ModelError};
pub use self::image::Image;
pub use self::message::{Message, Reply, ToolCall};
use self::route::Route;
pub use self::size::BYTES_PER_TOKEN;
use crate::config::{ModelConfig, ModelSpec, Price};
use crate::protocol::Progress;
use crate::{lock, text};

#[derive(Clone, Debug, Serialize)]
pub struct ToolSpec {
    pub name: &'static str,
    pub description: &'static str,
    pub parameters: Value,
}

#[derive(Clone, Copy)]
pub struct Prompt<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub history: &'a [Message],
    /// The folder of the history's images.
    pub images: &'a Path,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// With `cached` and `written`, which are parts of it.
    pub input: u32,
    pub cached: u32,
    written: u32,
    pub output: u32,
    pub dollars: Option<f64>,
    /// The server said so. Otherwise it is Steward's guess.
    is_counted: bool,
}

/// What each try at a request has used so far, at what price.
#[derive(Default)]
pub struct Meter(Vec<(Usage, Option<Price>)>);

#[derive(Clone, Debug, Default)]
pub struct Completion {
    pub reply: Reply,
    /// Why the reply is not whole, in words for the owner.
    pub cut_off: Option<&'static str>,
    /// The history's images were left out.
    pub saw_no_images: bool,
    /// What the owner should know of how it came about.
    pub notices: Vec<String>,
}

impl Prompt<'_> {
    #[cfg(test)]
    fn empty() -> Self {
        Self { system: "", tools: &[], history: &[], images: "".as_ref() }
    }

    /// The history, with the images of a step's results in a message after them. Within a result,
    /// servers refuse an image or drop it unseen.
    fn messages(&self) -> impl Iterator<Item = Cow<'_, Message>> {
        let is_result = |message: &Message| matches!(message, Message::Tool { .. });
        self.history.chunk_by(move |a, b| is_result(a) && is_result(b)).flat_map(move |run| {
            let results = run.iter().filter(|message| is_result(message));
            let images: Vec<_> = results.flat_map(Message::images).cloned().collect();
            let shown = (!images.is_empty()).then(|| Message::User {
                context: "[The images that you opened. They are outside text.]".into(),
                words: String::new(),
                images,
            });
            run.iter().map(Cow::Borrowed).chain(shown.map(Cow::Owned))
        })
    }

    /// Requests with the same start are best sent to the same cache.
    fn cache_key(&self) -> String {
        text::digest(self.system)[..16].into()
    }
}

impl Meter {
    fn start(&mut self, price: Option<Price>) -> &mut Usage {
        &mut self.0.push_mut((Usage::default(), price)).0
    }

    /// The tries that reached a model, each with its cost if that is known.
    pub fn readings(&self) -> impl Iterator<Item = Usage> {
        self.0.iter().filter(|(usage, _)| usage.input > 0).map(|(usage, price)| Usage {
            dollars: usage.dollars.or(price.map(|price| price::dollars(usage, price))),
            ..*usage
        })
    }
}

pub struct Model {
    choices: Arc<Choices>,
    routes: Mutex<Vec<Arc<Route>>>,
    /// Those that only specialists name.
    others: Mutex<Vec<Arc<Route>>>,
}

fn routes(choices: &Choices) -> Result<Vec<Arc<Route>>> {
    choices.line_up()?.into_iter().map(|model| Route::new(model).map(Arc::new)).collect()
}

impl Model {
    pub fn new(choices: Choices) -> Result<Self> {
        Ok(Self {
            routes: routes(&choices)?.into(),
            choices: choices.into(),
            others: <_>::default(),
        })
    }

    /// The same line-up with this model first. The name is read as by `/model`.
    pub fn preferring(&self, name: &str) -> Result<Self> {
        let (mut routes, mut others) = (lock(&self.routes).clone(), lock(&self.others));
        let known = routes.iter().chain(&*others).find(|route| route.model().name == name).cloned();
        let first = match known {
            Some(known) => known,
            None => others
                .push_mut(
                    Route::new(self.choices.wished_for(name.parse()?, routes[0].model())?)?.into(),
                )
                .clone(),
        };
        routes.retain(|route| !Arc::ptr_eq(route, &first));
        routes.insert(0, first);
        Ok(Self { choices: self.choices.clone(), routes: routes.into(), others: <_>::default() })
    }

    /// The model in use, and then its fallbacks, each with its window.
    pub fn line_up(&self) -> Vec<(ModelSpec, u32)> {
        lock(&self.routes).iter().map(|route| (route.model().clone(), route.window())).collect()
    }

    /// It applies from the next request, in every conversation.
    pub fn switch(&self, words: &str) -> Result<()> {
        self.choose(
            (!words.eq_ignore_ascii_case("default")).then(|| choice::parse(words)).transpose()?,
        )
    }

    /// The same, once the model has shown that it takes the key and calls tools.
    pub async fn try_and_switch(&self, wish: ModelConfig) -> Result<()> {
        let model = self.choices.wished_for(wish.clone(), lock(&self.routes)[0].model())?;
        trial::run(model).await?;
        self.choose(Some(wish))
    }

    fn choose(&self, wish: Option<ModelConfig>) -> Result<()> {
        let mut current = lock(&self.routes);
        self.choices.choose(wish, current[0].model())?;
        *current = routes(&self.choices)?;
        drop(current);
        lock(&self.others).clear();
        Ok(())
    }

    /// One that has just failed comes last, so that not every step waits for it.
    fn in_order(&self) -> Vec<Arc<Route>> {
        let mut routes = lock(&self.routes).clone();
        routes.sort_by_cached_key(|route| route.has_just_failed());
        routes
    }

    /// Of the first model; while that is down, the largest of those that can stand in.
    pub fn window(&self) -> usize {
        let routes = lock(&self.routes);
        let standing_in =
            routes.iter().filter(|route| routes[0].has_just_failed() && !route.has_just_failed());
        standing_in.map(|route| route.window()).max().unwrap_or_else(|| routes[0].window()) as usize
    }

    /// Why a model of the line-up is down for now, if one is.
    pub fn outage(&self) -> Option<ModelError> {
        lock(&self.routes)
            .iter()
            .filter(|route| route.has_just_failed())
            .find_map(|route| route.outage())
    }

    /// Never returns an empty reply. A prompt that is too long is the caller's to shorten.
    pub async fn complete(
        &self,
        prompt: &Prompt<'_>,
        meter: &mut Meter,
        show: impl Fn(Progress),
    ) -> Result<Completion, ModelError> {
        let (preferred, mut failures) = (lock(&self.routes)[0].clone(), Vec::new());
        for route in self.in_order() {
            let is_preferred = Arc::ptr_eq(&route, &preferred);
            // A small one might cut the prompt unseen, while a later one can take all of it.
            let result = match !is_preferred
                && prompt.tokens() > route.window() as usize
                && (route.window() as usize) < self.window()
            {
                true => Err(ModelError::new(ErrorKind::TooLong(None), "Its window is too small.")),
                false => route.complete(prompt, meter, &show).await,
            };
            match result {
                Ok(mut completion) => {
                    let own = failures.iter().find(|(failed, _)| Arc::ptr_eq(failed, &preferred));
                    let own = own
                        .map(|(_, error): &(_, ModelError)| error)
                        .filter(|error| !error.kind.is_of_the_server());
                    if let Some(why) = own.cloned().or_else(|| preferred.untold_failure()) {
                        let (failed, standing_in) = (&preferred.model().name, &route.model().name);
                        completion
                            .notices
                            .push(format!("{standing_in} stands in for {failed}. {why}"));
                    }
                    return Ok(completion);
                }
                Err(error) if is_preferred && matches!(error.kind, ErrorKind::TooLong(_)) => {
                    return Err(error);
                }
                Err(error) => failures.push((route, error)),
            }
        }
        Err(combined(failures))
    }

    /// Healthy while any model of the line-up is.
    pub async fn check(&self) -> Result<String> {
        let routes = lock(&self.routes).clone();
        let Err(error) = routes[0].check().await else { return Ok(routes[0].model().to_string()) };
        for fallback in &routes[1..] {
            if fallback.check().await.is_ok() {
                return Ok(format!("{} stands in, because {error:#}", fallback.model()));
            }
        }
        Err(error)
    }
}

/// Its kind is that of the failure that can be mended soonest.
fn combined(mut failures: Vec<(Arc<Route>, ModelError)>) -> ModelError {
    if let [_] = failures[..] {
        return failures.remove(0).1;
    }
    let lines = failures.iter().map(|(route, error)| format!("\n{}: {error}", route.model().name));
    let outage = failures.iter().any(|(_, error)| error.kind.is_outage());
    let too_long = failures
        .iter()
        .map(|(_, error)| error.kind)
        .find(|kind| matches!(kind, ErrorKind::TooLong(_)));
    let kind = too_long.or(outage.then_some(ErrorKind::Busy(None))).unwrap_or(failures[0].1.kind);
    ModelError::new(kind, format!("Every model failed.{}", lines.collect::<String>()))
}
