//! A program that outlasts a call, in a sealed container of its own. It reaches the network and its
//! folders only during a call, and so on that call's account.

use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::time::timeout;

use super::errands::Desk;
use super::{environment, set_up};
use crate::sandbox::{Call, Channel, Server};
use crate::text;
use crate::tools::Context;

const LAST_WORDS_BYTES: usize = 2000;
/// For the stderr of one that has closed its stdout, and the other way round.
const LAST_BREATH: Duration = Duration::from_millis(300);

/// Dropping it removes the container.
pub struct Resident(Call);

pub struct Launch {
    /// The image's own, if there is none.
    pub program: Option<String>,
    pub arguments: Vec<String>,
}

pub struct Attended<T> {
    /// `None` if time ran out.
    pub result: Option<Result<T>>,
    /// `None` if it is gone.
    pub resident: Option<Resident>,
    /// Requests that did not go through, and after a failure the end of its stderr. Outside text.
    pub remarks: Vec<String>,
}

impl Resident {
    /// Has the server serve `work`, which gets its stdin and stdout if it has only now been started.
    /// After an error of `work`, the server is ended.
    pub async fn attend<T, F: Future<Output = Result<T>>>(
        kept: Option<Self>,
        launch: Launch,
        time: Duration,
        context: &Context,
        work: impl FnOnce(Option<Channel>) -> F,
    ) -> Result<Attended<T>> {
        let (had_one, mut kept) = (kept.is_some(), kept.map(|kept| kept.0));
        let (mut call, pace) = set_up(context, &mut kept).await?;
        let is_new = !had_one || kept.take().is_some();
        let stdio = match is_new {
            true => Some(start(&mut call, launch, context).await?),
            false => {
                call.drop_connections();
                pace.bring_back().await.map(|()| None)?
            }
        };
        let (desk, mut said) = (Desk::open(context, &pace), String::new());
        let result = {
            let on_output = |bytes: &[u8]| {
                said += &String::from_utf8_lossy(bytes);
                said = text::tail(&said, LAST_WORDS_BYTES).into();
            };
            let mut attending =
                Box::pin(call.attend(on_output, |service, channel| desk.serve(service, channel)));
            let mut work = Box::pin(work(stdio));
            tokio::select! {
                biased;
                result = &mut work => {
                    if result.is_err() {
                        let _ = timeout(LAST_BREATH, attending).await;
                    }
                    Some(result)
                }
                () = &mut attending => Some(timeout(LAST_BREATH, work).await.context("it has ended").flatten()),
                _ = pace.allow(time) => None,
            }
        };
        let (failures, has_worked) = (desk.close().await, matches!(result, Some(Ok(_))));
        let resident = match has_worked && pace.put_away().await {
            true => Some(Self(call)),
            false => {
                call.remove().await;
                None
            }
        };
        let ran = "the call ran, so do not repeat it, but its effects are not on record yet";
        pace.finish().await.context(ran)?;
        let mut remarks: Vec<_> =
            failures.context(ran)?.iter().map(|failure| format!("[Network: {failure}]")).collect();
        remarks.extend((!has_worked && !said.trim().is_empty()).then(|| said.trim().into()));
        Ok(Attended { result, resident, remarks })
    }
}

async fn start(
    call: &mut Call,
    Launch { program, arguments }: Launch,
    context: &Context,
) -> Result<Channel> {
    let words = match program {
        Some(program) => [vec![program], arguments].concat(),
        None => call.own_command(arguments).await?,
    };
    let (environment, authority) =
        (environment::variables(context), context.services.authority.pem.clone());
    call.start_server(Server { words, environment, authority })
}
