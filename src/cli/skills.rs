//! `steward skills`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};

use super::{chat, print, print_json};
use crate::config::Home;
use crate::skills::{Package, Skills};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct SkillsCommand {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Show this one: where it is from, what it asks for, and its instructions
    name: Option<String>,
    /// Print the list as JSON
    #[arg(long, conflicts_with = "name")]
    json: bool,
}

#[derive(Args)]
struct Agreed {
    /// Show the question, and answer it with yes
    #[arg(long, short)]
    yes: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// List them, with the reason for any that cannot be loaded; this is the default
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show one
    Show { name: String },
    /// Install one, once you have seen what it asks for
    Add {
        /// A git URL (URL#TAG for a version), a folder, or a bundled skill's name
        source: String,
        /// Which one, if a repository has several
        name: Option<String>,
        #[command(flatten)]
        agreed: Agreed,
    },
    /// Fetch one again from where it came, and show what changes
    Update {
        name: String,
        #[command(flatten)]
        agreed: Agreed,
    },
    /// Let the tools of a plugin that was copied in or edited run
    Approve {
        name: String,
        #[command(flatten)]
        agreed: Agreed,
    },
    /// Delete one, with its settings and storage
    Remove {
        name: String,
        #[command(flatten)]
        agreed: Agreed,
    },
    /// Give a plugin a setting, or `folders`; with no value, its default
    Set {
        name: String,
        key: String,
        #[arg(allow_hyphen_values = true)]
        value: Option<String>,
    },
    /// Keep one from being used
    Off { name: String },
    /// Let it be used again
    On { name: String },
}

pub async fn run(
    home: &Home,
    SkillsCommand { verb, name, json }: SkillsCommand,
) -> Result<ExitCode> {
    let skills = Skills::new(home);
    let show = |text: String| print(&format!("{text}\n")).map(|()| ExitCode::SUCCESS);
    let (words, has_agreed) =
        match verb.or(name.map(|name| Verb::Show { name })).unwrap_or(Verb::List { json }) {
            Verb::List { json: true } => {
                return print_json(&skills.as_json()).map(|()| ExitCode::SUCCESS);
            }
            Verb::List { .. } => return show(skills.for_owner()),
            Verb::Show { name } => return show(skills.details(&name)?),
            Verb::Add { source, name, agreed } => {
                (format!("add {}", whole_source(source, name)?), agreed.yes)
            }
            Verb::Update { name, agreed } => (format!("update {name}"), agreed.yes),
            Verb::Approve { name, agreed } => (format!("approve {name}"), agreed.yes),
            Verb::Remove { name, agreed } => (format!("remove {name}"), agreed.yes),
            Verb::Set { name, key, value } => {
                (format!("set {name} {key} {}", value.unwrap_or_default()), false)
            }
            Verb::Off { name } => (format!("off {name}"), false),
            Verb::On { name } => (format!("on {name}"), false),
        };
    chat::command(home, format!("/skills {words}"), has_agreed).await
}

/// The core has another working folder than this command.
fn whole_source(source: String, name: Option<String>) -> Result<String> {
    let is_path = source.starts_with('.')
        || (Package::bundled(&source).is_none() && std::path::Path::new(&source).exists());
    if !is_path && !source.starts_with('/') {
        return Ok(format!("{source} {}", name.unwrap_or_default()));
    }
    ensure!(name.is_none(), "for a folder, give the path of the one skill");
    Ok(std::fs::canonicalize(&source)
        .or_else(|_| std::path::absolute(&source))?
        .display()
        .to_string())
}
