//! `/help`, and `/help TOPIC`.

use crate::agent::Agent;
use crate::protocol::{Command, Guest};
use crate::text::nearest;

/// Each topic starts with a line of `# `, its name, and other words that lead to it.
const TOPICS: &str = include_str!("help.txt");
const OWNERS_COMMANDS: [&str; 6] = ["policy", "model", "usage", "skills", "mcp", "agents"];

fn topics() -> impl Iterator<Item = (Vec<&'static str>, &'static str)> {
    let sections = TOPICS.trim_start_matches("# ").split("\n# ");
    sections
        .filter_map(|section| section.split_once('\n'))
        .map(|(names, text)| (names.split(' ').collect(), text.trim()))
}

/// For a group that is not enabled.
pub fn group_note(guest: Option<&Guest>) -> String {
    let note = |Guest { id, .. }: &Guest| {
        format!(
            "\n\nOthers read this group, so I use none of your memory or folders here. To change that, \
             add {id} to telegram.groups in config.yaml and restart me."
        )
    };
    guest.filter(|guest| guest.name.is_none()).map(note).unwrap_or_default()
}

pub fn text(topic: &str, guest: Option<&Guest>, agent: &Agent) -> String {
    let names = topics().map(|(names, _)| names[0]).collect::<Vec<_>>().join(", ");
    if !topic.is_empty() {
        let meant = nearest(topic.trim_start_matches('/'), topics().flat_map(|(names, _)| names));
        return match topics().find(|(names, _)| meant.is_some_and(|meant| names.contains(&meant))) {
            Some((names, text)) if names[0] == "groups" => text.to_owned() + &group_note(guest),
            Some((_, text)) => text.into(),
            None => format!("I have no help on that. Try /help and one of: {names}."),
        };
    }
    let usable = Command::MENU
        .into_iter()
        .filter(|(name, ..)| guest.is_none() || !OWNERS_COMMANDS.contains(name));
    let commands: Vec<_> =
        usable.map(|(name, _, purpose)| format!("/{name} – {purpose}")).collect();
    let folders = agent
        .services_for(guest)
        .map_or_else(|error| format!("{error:#}"), |services| services.folders.names().join(", "));
    let asking = match guest.map(|guest| &guest.name) {
        Some(Some(_)) => "I ask my owner",
        Some(None) => "I ask: answer with the buttons",
        None => "I ask: answer with the buttons, or yes or no",
    };
    format!(
        "I work with your files and photos, run code in a throwaway container, read web pages, remember \
         what you tell me and work on a schedule. Before anything leaves this machine {asking}. What I change in your folders can be \
         undone.\n\nFolders: {folders}\n\n{}\n\n/help TOPIC says more, on: {names}.{}",
        commands.join("\n"),
        group_note(guest),
    )
}
