//! `/policy`: lists the rules, and changes those that were made in chat.

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::gate::{ChatPolicy, Decision, InForce, Rule, Tier, can_loosen, parse_target};
use crate::tools::{Services, added_kinds};

const USAGE: &str =
    "/policy allow|confirm|deny ACTION [TARGET]\n/policy remove NUMBER\n/policy read-only on|off";

pub fn run(words: &str, services: &Services) -> Result<String> {
    let policy = &services.gate.policy;
    let words = words.strip_prefix("add ").unwrap_or(words);
    let (verb, rest) = words.split_once(' ').unwrap_or((words, ""));
    let done = match verb.to_lowercase().as_str() {
        "" | "list" => return Ok(format!("{}\n\nTo change it:\n{USAGE}", list(&policy.current()))),
        "allow" => add(Decision::Allow, rest, services)?,
        "confirm" => add(Decision::Confirm, rest, services)?,
        "deny" => add(Decision::Deny, rest, services)?,
        "remove" => policy.change(|chat| remove(rest, chat))?,
        "read-only" | "readonly" | "read_only" => {
            let is_on = rest.eq_ignore_ascii_case("on");
            ensure!(
                is_on || rest.eq_ignore_ascii_case("off"),
                "Write /policy read-only on, or off."
            );
            policy.change(|chat| Ok(std::mem::replace(&mut chat.read_only, is_on)))?;
            "Done.".into()
        }
        _ => bail!("Write /policy to see it, or one of:\n{USAGE}"),
    };
    Ok(format!("{done}\n\n{}", list(&policy.current())))
}

fn add(decision: Decision, words: &str, services: &Services) -> Result<String> {
    let (policy, mut known) = (&services.gate.policy, services.gate.policy.known.clone());
    known.actions.extend(added_kinds(services.skills.as_deref(), &services.mcp));
    ensure!(
        !words.is_empty(),
        "Write /policy {decision} ACTION [TARGET], such as /policy {decision} http.read example.com"
    );
    let (action, target) =
        words.split_once(' ').map_or((words, None), |(action, target)| (action, Some(target)));
    let pattern = target
        .map(|target| target.to_owned().try_into())
        .transpose()
        .map_err(|why| anyhow!("Not added: {why}"))?;
    let rule = Rule { action: action.to_lowercase(), target: pattern, decision };
    ensure!(
        rule.action != Tier::AccountSecurity.to_string(),
        "Not added: no tool has the tier account_security, and it cannot be loosened from chat."
    );
    rule.check(&known).map_err(|(_, why)| anyhow!("Not added: {why}"))?;

    // A pattern is tried as one of the targets that it stands for.
    let (file, sample) = (policy.current().file, target.map(|target| target.replace('*', "x")));
    let named = known.actions.iter().filter(|kind| rule.names(kind.name, kind.tier));
    let rulings = named.filter_map(|kind| {
        let ruling =
            file.decide(kind.name, kind.tier, &parse_target(kind.name, sample.as_deref()).ok()?);
        Some((ruling.decision > decision && !can_loosen(&ruling, kind.tier)).then_some(ruling.rule))
    });
    let firm: Vec<_> = rulings.collect();
    let why = firm.iter().flatten().next();
    if let Some(why) = why.filter(|_| firm.iter().all(Option::is_some)) {
        bail!("Not added: {why} is stricter, and that cannot be loosened from chat.");
    }
    policy.change(|chat| {
        let same = chat.rules.iter().position(|old| old.to_string() == rule.to_string());
        let replaced =
            same.map(|same| format!(" in place of {}", with_decision(&chat.rules.remove(same))));
        chat.rules.push(rule);
        let but = why.map(|why| format!(", but {why} still holds"));
        Ok(format!("Added{}{}.", replaced.unwrap_or_default(), but.unwrap_or_default()))
    })
}

fn remove(number: &str, chat: &mut ChatPolicy) -> Result<String> {
    let index = number.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
    let index = index.filter(|index| *index < chat.rules.len() + chat.always.len());
    let index = index.context(
        "Give the number of an entry that /policy lists. policy.yaml is changed only by hand.",
    )?;
    Ok(match index.checked_sub(chat.rules.len()) {
        Some(index) => format!("Removed: always {}.", chat.always.remove(index)),
        None => format!("Removed: {}.", with_decision(&chat.rules.remove(index))),
    })
}

/// In the order of their numbers.
pub fn entries(chat: &ChatPolicy) -> Vec<String> {
    chat.rules
        .iter()
        .map(with_decision)
        .chain(chat.always.iter().map(|grant| format!("always {grant}")))
        .collect()
}

/// By its words, since its number may have changed since it was shown.
pub fn remove_entry(entry: &str, chat: &mut ChatPolicy) -> Result<String> {
    let index = entries(chat).iter().position(|own| own == entry).context("It is gone already.")?;
    remove(&(index + 1).to_string(), chat)
}

fn with_decision(rule: &Rule) -> String {
    format!("{} {rule}", rule.decision)
}

fn list(InForce { file, chat, error }: &InForce) -> String {
    let mode = match chat.read_only {
        true => "Read-only mode is on: I change no file, and send nothing but reads.",
        false => {
            "Unless a rule says otherwise, local work needs no yes, and all that is sent away does."
        }
    };
    let of_chat: String = entries(chat)
        .iter()
        .zip(1..)
        .map(|(entry, number)| format!("\n{number}. {entry}"))
        .collect();
    let of_file = (file.tiers.iter().map(|(tier, decision)| format!("{decision} the tier {tier}")))
        .chain(file.rules.iter().map(with_decision))
        .chain(file.private_hosts.iter().map(|host| format!("private host {host}")));
    let of_file: String = of_file.map(|entry| format!("\n• {entry}")).collect();
    let sections = [
        ("From chat:", of_chat),
        ("From policy.yaml:", of_file),
        ("Fault: ", error.clone().unwrap_or_default()),
    ];
    let sections = sections.iter().filter(|(_, entries)| !entries.is_empty());
    sections.fold(mode.into(), |text, (heading, entries)| format!("{text}\n\n{heading}{entries}"))
}
