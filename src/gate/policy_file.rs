//! The owner's changes to policy.yaml from the console. Each is checked before it is written.

use std::path::Path;

use anyhow::{Result, ensure};

use super::{Policy, Vocabulary};
use crate::config::yaml::Document;
use crate::memory::rewrite;
use crate::net::HostAndPort;

const HOSTS_KEY: &str = "private_hosts:";

pub fn change(
    file: &Path,
    known: &Vocabulary,
    edit: impl Fn(&str) -> Result<String>,
) -> Result<()> {
    rewrite(file, |now| {
        let new = edit(now)?;
        ensure!(!new.is_empty(), "it would be empty; write {{}} for the defaults");
        parse(&new, known).map(|_| new)
    })
}

fn parse(text: &str, known: &Vocabulary) -> Result<Policy> {
    Policy::new(&Document::parse("policy.yaml".as_ref(), text.into())?, known)
}

/// The list becomes one line, and all else stays as it was written.
pub fn with_private_host(
    text: &str,
    known: &Vocabulary,
    host: &HostAndPort,
    is_listed: bool,
) -> Result<String> {
    let mut hosts = parse(text, known)?.private_hosts;
    hosts.retain(|listed| listed != host);
    hosts.extend(is_listed.then(|| host.clone()));
    let (mut kept, mut is_in_list) = (String::new(), false);
    for line in text.lines().filter(|line| line.trim() != "{}") {
        let is_comment = line.trim_start().starts_with('#');
        is_in_list = line.starts_with(HOSTS_KEY)
            || (is_in_list && (line.is_empty() || is_comment || line.starts_with([' ', '-', ']'])));
        if !is_in_list || line.trim().is_empty() || is_comment {
            kept.extend([line, "\n"]);
        } else if let Some((_, comment)) = line.split_once(" #") {
            kept.extend(["# ", line[..line.len() - comment.len() - 2].trim(), " #", comment, "\n"]);
        }
    }
    let new = format!("{kept}{HOSTS_KEY} {}\n", serde_json::to_string(&hosts)?);
    ensure!(
        parse(&new, known).is_ok_and(|policy| policy.private_hosts == hosts),
        "it is written in a way that only the editor can change"
    );
    Ok(new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_added_to_a_list_of_any_style_and_comments_stay() {
        let known = Vocabulary { actions: Vec::new(), folders: Vec::new() };
        let host = HostAndPort::try_from("b:1".to_owned()).unwrap();
        for (text, expected) in [
            ("{}", "private_hosts: [\"b:1\"]\n"),
            ("# private_hosts: [a]", "# private_hosts: [a]\nprivate_hosts: [\"b:1\"]\n"),
            (
                "private_hosts:\n  - a # NAS\n# Rules\nrules: []",
                "# - a # NAS\n# Rules\nrules: []\nprivate_hosts: [\"a\",\"b:1\"]\n",
            ),
            (
                "private_hosts: [\n  a,\n]\ntiers:\n  destructive: deny",
                "tiers:\n  destructive: deny\nprivate_hosts: [\"a\",\"b:1\"]\n",
            ),
        ] {
            assert_eq!(with_private_host(text, &known, &host, true).unwrap(), expected);
        }
        assert!(with_private_host("{private_hosts: [a], rules: []}", &known, &host, true).is_err());
    }
}
