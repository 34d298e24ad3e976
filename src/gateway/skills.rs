//! Those forms of `/skills` that are answered at once.

use anyhow::{Context, Result, bail};

use crate::tools::Services;

const USAGE: &str = "/skills NAME\n/skills add GIT-URL|FOLDER|NAME\n/skills set NAME KEY VALUE\n/skills on|off|update|approve|remove NAME";

pub fn run(words: &str, services: &Services) -> Result<String> {
    let skills = services.skills.as_deref().context("There are no skills here.")?;
    let (verb, rest) = words.split_once(' ').unwrap_or((words, ""));
    match (verb.to_lowercase().as_str(), &rest.splitn(3, ' ').collect::<Vec<_>>()[..]) {
        ("" | "list", [""]) => Ok(skills.for_owner()),
        ("set", [name, key, value @ ..]) => {
            let value = value.concat();
            services.memory.refuse_secrets(&value).ok().context(
                "That is a key. Store it with `steward secret set`, and delete the message.",
            )?;
            Ok(format!("Done. {}", skills.configure(name, key, &value, &services.folders)?))
        }
        ("add" | "update" | "approve" | "remove" | "on" | "off" | "show", [""]) | ("set", _) => {
            bail!("Write /skills to see them, or one of:\n{USAGE}")
        }
        (state @ ("on" | "off"), _) => {
            skills.switch(rest, state == "off").map(|()| format!("{rest} is {state}."))
        }
        (verb, _) => skills
            .details(if verb == "show" { rest } else { words })
            .map(|shown| services.net.secrets.masked(&shown)),
    }
}
