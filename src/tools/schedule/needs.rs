//! The hosts, sends and secrets that a task asks for, as actions for the gate to judge.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use crate::gate::{Action, Grant, Holder, READ, Span, Target, is_read, outside, parse_target};
use crate::secrets::{self, Secrets};
use crate::tasks::Plan;
use crate::text;
use crate::tools::run_code::{CONNECT, host_url};
use crate::tools::{calendar, http};

const MAX_NEEDS: usize = 50;
const SEND_FORMS: &str = "`sends` takes \"POST https://example.com/path\", with any method, \"CONNECT HOST:PORT\", or \"MARK_FREE organiser@example.com\"";

fn need(action: &str, target: Target) -> Result<Action> {
    let action = if is_read(action) { http::GET.name } else { action };
    let kind = http::ACTIONS
        .iter()
        .chain([&CONNECT, &calendar::FREE])
        .find(|kind| kind.name == action && kind.name != http::OTHER.name);
    Ok(Action { target, span: Span::Task, ..Action::new(*kind.context(SEND_FORMS)?, "", "") })
}

fn send(written: &str) -> Result<Action> {
    let (method, target) = written.trim().split_once(' ').context(SEND_FORMS)?;
    let action = match method.to_lowercase().as_str() {
        "connect" => CONNECT.name.into(),
        "mark_free" => calendar::FREE.name.into(),
        method => format!("http.{method}"),
    };
    ensure!(!target.contains(['*', '{']), "a send names one exact URL, with no pattern");
    need(&action, parse_target(&action, Some(target.trim())).context(SEND_FORMS)?)
}

/// What a call asks for on behalf of one holder.
#[derive(Default)]
pub struct Wishes<'a> {
    pub hosts: Option<&'a [String]>,
    pub sends: Option<&'a [String]>,
    pub secrets: Option<&'a [String]>,
    pub prompt: Option<&'a str>,
}

impl Wishes<'_> {
    /// What the call leaves out stays as it is in `old`.
    pub fn needs(
        &self,
        old: Option<&Plan>,
        holder: Holder,
        secrets: &Secrets,
    ) -> Result<Vec<Action>> {
        let earlier = old.iter().flat_map(|plan| &plan.grants);
        let earlier =
            earlier.filter(|granted| granted.holder == holder && !granted.grant.target.is_empty());
        let is_kept = |grant: &&Grant| {
            if is_read(&grant.action) { self.hosts.is_none() } else { self.sends.is_none() }
        };
        let kept = earlier.clone().map(|granted| &granted.grant).filter(is_kept);
        let kept = kept
            .map(|Grant { action, target, .. }| need(action, parse_target(action, Some(target))?));
        let hosts =
            self.hosts.into_iter().flatten().map(|host| need(READ, Target::Url(host_url(host)?)));
        let sends = self.sends.into_iter().flatten().map(|written| send(written));
        let mut needs =
            kept.chain(hosts).chain(sends).take(10 * MAX_NEEDS).collect::<Result<Vec<_>>>()?;

        // A prompt supplies no URL, so the pages that it names need a grant too.
        for url in self.prompt.into_iter().flat_map(outside::urls_in) {
            if needs.iter().all(|need| need.target.url() != Some(&url)) {
                needs.push(need(READ, Target::Url(url))?);
            }
        }
        let mut seen = BTreeSet::new();
        needs.retain(|need| seen.insert(Grant::of(need).map(|grant| grant.to_string())));
        ensure!(needs.len() <= MAX_NEEDS, "a task can name {MAX_NEEDS} hosts and sends");

        let names: BTreeSet<String> = match self.secrets {
            Some(given) => given.iter().map(|name| secret_name(name)).collect(),
            None => earlier.flat_map(|granted| granted.grant.secrets.clone()).collect(),
        };
        let mut unused = names.clone();
        for need in &mut needs {
            let bound = match &need.target {
                Target::Socket(to) => secrets.keys_for(to),
                target => target.url().map(|url| secrets.names_for(url)).unwrap_or_default(),
            };
            need.secrets = bound.into_iter().filter(|name| names.contains(name)).collect();
            unused.retain(|name| !need.secrets.contains(name));
            need.title = Grant::of(need).context(SEND_FORMS)?.to_string();
        }
        match unused.first().filter(|_| self.secrets.is_some()) {
            Some(name) => bail!(
                "{:?} is no secret for any of the task's hosts or sends",
                text::shorten(name, 64)
            ),
            None => Ok(needs),
        }
    }
}

/// Also from its placeholder or its variable.
fn secret_name(written: &str) -> String {
    secrets::names_in(written)
        .pop()
        .unwrap_or_else(|| written.trim().trim_start_matches('$').to_uppercase())
}
