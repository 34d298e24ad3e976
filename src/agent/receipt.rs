//! Steward's own line on what a run changed. It is made from the records, never by the model.

use std::collections::HashMap;

use anyhow::Result;
use url::Url;

use super::budget::offers_of;
use crate::gate::{BROWSER_ACT, BROWSER_UPLOAD, MCP, is_send};
use crate::net::site_name;
use crate::protocol::Event;
use crate::store::{Deed, List, Outcome, RunId, Tx};
use crate::text::{self, count, reveal_invisible};
use crate::tools::{EDIT_INSTRUCTIONS, FORGET, INSTALL_SKILL, PUBLISH, SAVE_SKILL, SEARCH};

const MOST_LISTED: usize = 5;

/// Ends the conversation's run, with a receipt if it changed or sent anything.
pub fn end_run(tx: &Tx, conversation: &str) -> Result<()> {
    let Some(run) = tx.current_run(conversation)? else { return Ok(()) };
    tx.end_run(run)?;
    tx.withdraw_questions(&offers_of(run))?;
    tx.stop_delegations(conversation, false)?;
    let (files, deeds) = (files_changed(tx, run)?, tx.deeds_of(run)?);
    tx.move_changes(run, List::Withheld, Some(List::Declined))?;
    let mut others = tally(deeds.iter().filter_map(other_change));
    for (list, verb) in [(List::Declined, "took back"), (List::Stuck, "COULD NOT take back")] {
        others.extend(named(tx, run, list)?.map(|files| (format!("{verb} {files}"), 1)));
    }
    let sent = tally(deeds.iter().filter_map(sent));
    let searched = tally(
        deeds
            .iter()
            .filter(|deed| deed.action == SEARCH)
            .filter_map(|deed| Some(deed.summary.split_once(" for ")?.1.to_owned())),
    );
    // Every query is shown, since each has left the machine with no question.
    let searched: Vec<_> = searched.into_iter().map(|(query, _)| query).collect();
    others.extend(
        (!searched.is_empty()).then(|| (format!("searched for {}", searched.join(", ")), 1)),
    );
    if files.is_none() && others.is_empty() && sent.is_empty() {
        return Ok(());
    }
    let hosts: Vec<_> =
        tally(deeds.iter().filter_map(host)).into_iter().map(|(host, _)| host).collect();
    let times =
        |(what, times): (String, usize)| if times > 1 { format!("{what} ×{times}") } else { what };
    let sent: Vec<_> = sent.into_iter().map(times).collect();
    let lists =
        [("contacted", hosts), ("sent", sent)].into_iter().filter(|(_, items)| !items.is_empty());
    let clauses =
        (files.clone().into_iter().chain(others.into_iter().map(|(what, count)| {
            if what.starts_with("used ") { times((what, count)) } else { what }
        })))
        .chain(
            lists.map(|(verb, items)| format!("{verb} {}", text::list(&items, MOST_LISTED, ", "))),
        );
    let text = reveal_invisible(&format!("Receipt: {}.", clauses.collect::<Vec<_>>().join("; ")));
    tx.enqueue(conversation, Event::Receipt { text, undo: files.map(|_| run) }).map(drop)
}

/// Such as "2 files added, 1 deleted". Folders are counted only if no file changed.
pub fn files_changed(tx: &Tx, run: RunId) -> Result<Option<String>> {
    for (noun, of_dirs) in [("file", false), ("folder", true)] {
        let counts =
            tx.count_changes(run, of_dirs)?.into_iter().zip(["added", "changed", "deleted"]);
        let parts: Vec<_> = (counts.filter(|(number, _)| *number > 0).enumerate())
            .map(|(at, (number, verb))| {
                format!("{} {verb}", if at == 0 { count(number, noun) } else { number.to_string() })
            })
            .collect();
        if !parts.is_empty() {
            return Ok(Some(parts.join(", ")));
        }
    }
    Ok(None)
}

/// The first few files of a list, if it has any.
pub fn named(tx: &Tx, run: RunId, list: List) -> Result<Option<String>> {
    let mut files = tx.changed_files(run, list)?;
    // Git's own files say little to the owner.
    files.sort_by_key(|file| file.contains(".git/"));
    files
        .iter_mut()
        .take(MOST_LISTED)
        .for_each(|file| *file = reveal_invisible(&text::shorten(file, 100)).replace('\n', "\\n"));
    Ok((!files.is_empty()).then(|| text::list(&files, MOST_LISTED, ", ")))
}

/// Each item once, in order, with how often it came.
fn tally(items: impl Iterator<Item = String>) -> Vec<(String, usize)> {
    let (mut places, mut tally) = (HashMap::new(), Vec::new());
    for item in items {
        let place = *places.entry(item.clone()).or_insert_with(|| {
            tally.push((item, 0));
            tally.len() - 1
        });
        tally[place].1 += 1;
    }
    tally
}

fn host(deed: &Deed) -> Option<String> {
    match deed.action.split('.').next()? {
        "http" => Some(site_name(&deed.target.parse().ok()?)),
        "tcp" => Some(deed.target.clone()),
        _ => None,
    }
}

fn sent(deed: &Deed) -> Option<String> {
    let (host, action) =
        (host(deed).filter(|_| deed.is_outward && is_send(&deed.action))?, &deed.action);
    let path = deed.target.parse::<Url>().map(|url| text::shorten(url.path(), 60).into_owned());
    let what = match action.strip_prefix("http.") {
        Some("other") => format!("a request to {host}{}", path.ok()?),
        Some(method) => format!("{} {host}{}", method.to_uppercase(), path.ok()?),
        None => format!("unseen data to {host}"),
    };
    Some(if deed.outcome == Outcome::Done.as_str() {
        what
    } else {
        format!("{what} ({})", deed.outcome)
    })
}

fn other_change(deed: &Deed) -> Option<String> {
    match (deed.action.as_str(), deed.outcome == Outcome::Done.as_str()) {
        ("folder.write", _) => Some(format!("{} opened for writing with no undo", deed.target)),
        ("sandbox.install", true) => Some("system packages changed".into()),
        (EDIT_INSTRUCTIONS, true) => Some("my instructions changed".into()),
        (SAVE_SKILL, true) => Some(format!("saved the {}", deed.summary.split_once(" the ")?.1)),
        (INSTALL_SKILL, true) => {
            Some(format!("installed the {}", deed.summary.split_once(" the ")?.1))
        }
        (action, is_done) if action.starts_with(MCP) && deed.is_outward => Some(if is_done {
            format!("used {action}")
        } else {
            format!("used {action} ({})", deed.outcome)
        }),
        ("mail.send", true) => Some(format!("mailed {}", deed.target)),
        ("mail.send", false) => Some(format!("mail to {} ({})", deed.target, deed.outcome)),
        (action, true) if action == PUBLISH.name => Some(format!("published {}", deed.target)),
        ("share.delete", true) => Some(format!("done: {}", deed.summary)),
        (action @ (BROWSER_ACT | BROWSER_UPLOAD), _) => {
            let (site, is_upload) =
                (site_name(&deed.target.parse().ok()?), action == BROWSER_UPLOAD);
            Some(format!(
                "{} {site}",
                if is_upload { "uploaded to" } else { "typed or clicked on" }
            ))
        }
        ("mail.draft", true) => Some("saved a draft".into()),
        (action, is_done) if action.starts_with("calendar.") && deed.is_outward => {
            Some(format!("{}: {}", if is_done { "done" } else { &deed.outcome }, deed.summary))
        }
        (FORGET, true) => Some(
            "forgot something, which the stored conversation and any git history of it still have"
                .into(),
        ),
        ("task.change" | "task.hook", true) => {
            let (verb, rest) = deed.summary.split_once(" the ")?;
            let done = match verb {
                "Set up" => "set up".into(),
                "Run" => "started".into(),
                verb => format!("{}d", verb.to_lowercase()),
            };
            Some(format!("{done} the {rest}"))
        }
        _ => None,
    }
}
