//! `/agents`: lists the specialists, and has one answer in a conversation.

use anyhow::{Result, ensure};

use crate::specialists::Specialist;
use crate::store::Tx;
use crate::text;
use crate::tools::Services;

pub fn run(words: &str, tx: &Tx, conversation: &str, services: &Services) -> Result<String> {
    let name = match words.to_lowercase().as_str() {
        "" | "list" => return list(tx, conversation, services),
        "off" => None,
        name => Some(services.find_specialist(name)?.name),
    };
    let who = name.as_deref().unwrap_or("Steward");
    if tx.specialist_of(conversation)? == name {
        return Ok(format!("{who} answers here already."));
    }
    let is_at_rest =
        !tx.has_unanswered(conversation)? && tx.delegations_by(conversation)?.is_empty();
    ensure!(is_at_rest, "I am still working here. Let it finish, or /stop it.");
    // What was read with other rights must not pass to the one who comes.
    tx.bind(conversation, name.as_deref())?;
    tx.reset(conversation)?;
    Ok(format!("From now on {who} answers here, in a new conversation."))
}

fn list(tx: &Tx, conversation: &str, services: &Services) -> Result<String> {
    let line = |(name, found): (String, Result<Specialist>)| match found {
        Ok(Specialist { description, model, tools, folders, .. }) => {
            let or_none = |list: String| if list.is_empty() { "none".into() } else { list };
            let tools = tools.map_or("all".into(), |tools| or_none(tools.join(", ")));
            let folders = folders.map_or("all".into(), |folders| or_none(folders.to_string()));
            let model = model.map(|model| format!("; model: {model}")).unwrap_or_default();
            format!(
                "{name}: {} [tools: {tools}; folders: {folders}{model}]",
                text::shorten(&description, 100)
            )
        }
        Err(why) => format!("Not loaded: agents/{name}.md: {why:#}"),
    };
    let mut lines: Vec<_> = services.specialists().into_iter().map(line).collect();
    let at_work = tx.delegations_by(conversation)?.into_iter().filter(|job| job.answer.is_none());
    lines.extend(at_work.map(|job| format!("At work: {}, on \"{}\"", job.specialist, job.title)));
    lines.push(match tx.specialist_of(conversation)? {
        Some(name) => format!("\n{name} answers here; /agents off ends that."),
        None if lines.is_empty() => {
            "There are no specialists. /help agents says how to add one.".into()
        }
        None => "\n/agents NAME has one answer here, as in a topic of its own.".into(),
    });
    Ok(lines.join("\n"))
}
