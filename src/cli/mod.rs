//! The command line.

mod chat;
mod client;
mod consent;
mod mcp;
mod memory;
mod reports;
mod screen;
mod secret;
mod settings;
mod skills;
mod tasks;
mod transfer;

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use self::client::Remote;
use crate::app::{Core, Mode};
use crate::config::{Home, scrub};
use crate::net::page;
use crate::{folders, logging, text};

/// A personal AI agent that runs its code in throwaway containers and asks before it acts.
///
/// Its files are in $STEWARD_HOME, or ~/.steward.
#[derive(Parser)]
#[command(name = "steward", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service: Telegram, tasks, the console and the API
    Serve,
    /// Talk in this terminal
    Chat {
        /// Which stored conversation to continue
        #[arg(long, short, default_value = "main", value_parser = conversation_name, value_name = "NAME")]
        conversation: String,
        #[command(flatten)]
        remote: Remote,
    },
    /// Ask one thing and print the answer
    Ask {
        #[arg(required = true)]
        text: Vec<String>,
        /// Continue a stored conversation instead of starting a new one
        #[arg(long, short, value_parser = conversation_name, value_name = "NAME")]
        conversation: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Print a link that logs a browser in to the console, once
    Console,
    /// Try the model, the bot, Docker, the folders and each account; exit with 1 if one fails
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show how the running service is; exit with 1 if a part is failing
    Health {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the gate's latest decisions
    Audit {
        /// How many
        #[arg(long, short = 'n', default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Take back what the latest run changed in your folders; again, to reverse that
    Undo {
        /// Another run, by its number
        run: Option<u64>,
        /// List the runs that can be undone
        #[arg(long, conflicts_with = "run")]
        list: bool,
        /// Print the list as JSON
        #[arg(long, requires = "list")]
        json: bool,
    },
    /// List, pause, run or delete reminders and standing work
    Tasks(tasks::TasksCommand),
    /// Search what Steward knows
    #[command(subcommand)]
    Memory(memory::MemoryCommand),
    /// List, add, set up or remove skills and plugins
    Skills(skills::SkillsCommand),
    /// List MCP servers and their tools, accept tiers, or log in to one
    Mcp(mcp::McpCommand),
    /// Keys and logins that code can use without seeing them
    #[command(subcommand)]
    Secret(secret::SecretCommand),
    /// Check or show the settings
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Ask what the gate would decide
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    #[command(flatten)]
    Transfer(transfer::TransferCommand),
    #[command(name = page::SUBCOMMAND, hide = true)]
    PageToMarkdown { url: url::Url },
    #[command(name = crate::mail::body::SUBCOMMAND, hide = true)]
    MailToText,
}

#[derive(Subcommand)]
enum ConfigCommand {
    /// Check config.yaml, policy.yaml, the environment and the mapped folders
    Check,
    /// Print every setting in force, with secrets hidden
    Show {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Subcommand)]
enum PolicyCommand {
    /// Show the tier, the decision and the rule behind it
    Explain {
        /// Such as http.post or shell.run
        action: String,
        /// A URL, a host or a path
        target: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

fn conversation_name(name: &str) -> Result<String, &'static str> {
    let is_plain = (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    is_plain.then(|| name.into()).ok_or("use 1 to 64 letters, digits, - and _")
}

pub fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(code) => code,
        // As in `steward audit | head`.
        Err(error) if error.is::<StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(
                std::io::stderr(),
                "error: {}",
                text::safe_for_terminal(&scrub(&format!("{error:#}")))
            );
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<ExitCode> {
    match &command {
        Command::PageToMarkdown { url } => {
            return page::convert_stdin(url).map(|()| ExitCode::SUCCESS);
        }
        Command::MailToText => {
            return crate::apart::answer(crate::mail::body::convert).map(|()| ExitCode::SUCCESS);
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "steward", &mut script);
            return print(&String::from_utf8(script)?).map(|()| ExitCode::SUCCESS);
        }
        _ => {}
    }
    crate::allocator::keep_no_large_blocks();
    let home = Home::locate()?;
    folders::become_home_owner(&home)?;
    logging::start(if matches!(command, Command::Serve) {
        LevelFilter::INFO
    } else {
        LevelFilter::ERROR
    });
    match command {
        Command::Serve => match block_on(serve(&home))? {
            Afterwards::Exit => Ok(ExitCode::SUCCESS),
            Afterwards::StartAfresh => Err(start_afresh()).context("cannot start again"),
        },
        Command::Chat { conversation, remote } => block_on(chat::chat(&home, conversation, remote)),
        Command::Ask { text, conversation, remote } => {
            block_on(chat::ask(&home, text.join(" "), conversation, remote))
        }
        Command::Console => block_on(reports::console_link(&home)),
        Command::Doctor { json } => block_on(reports::doctor(&home, json)),
        Command::Health { json } => block_on(reports::health(&home, json)),
        Command::Audit { limit, json } => block_on(reports::audit(&home, limit, json)),
        Command::Undo { json: true, .. } => block_on(reports::undoable(&home)),
        Command::Undo { run, list, .. } => {
            let which = if list {
                "list".into()
            } else {
                run.map(|run| run.to_string()).unwrap_or_default()
            };
            block_on(chat::command(&home, format!("/undo {which}"), false))
        }
        Command::Tasks(command) => block_on(tasks::run(&home, command)),
        Command::Memory(command) => block_on(memory::run(&home, command)),
        Command::Skills(command) => block_on(skills::run(&home, command)),
        Command::Mcp(command) => block_on(mcp::run(&home, command)),
        Command::Secret(command) => block_on(secret::run(&home, command)),
        Command::Transfer(command) => block_on(transfer::run(&home, command)),
        Command::Config(ConfigCommand::Check) => settings::check(&home),
        Command::Config(ConfigCommand::Show { json }) => settings::show(&home, json),
        Command::Policy(PolicyCommand::Explain { action, target, json }) => {
            settings::explain(&home, &action, target.as_deref(), json)
        }
        Command::PageToMarkdown { .. } | Command::MailToText | Command::Completions { .. } => {
            unreachable!("handled before the home is touched")
        }
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread that waits for a line of input, or on a dead mount, must not hold up the exit.
    runtime.shutdown_background();
    result
}

enum Afterwards {
    Exit,
    StartAfresh,
}

/// As the same process, so that Docker and systemd see no stop, and nothing of the old settings is left.
#[expect(clippy::disallowed_types, reason = "it starts only Steward itself")]
fn start_afresh() -> std::io::Error {
    match crate::apart::own_program() {
        Ok(program) => std::process::Command::new(program).arg0("steward").arg("serve").exec(),
        Err(error) => error,
    }
}

async fn serve(home: &Home) -> Result<Afterwards> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut core = Core::start(home, Mode::Service).await?.with_context(|| {
        format!(
            "another Steward is using {}: a service, or a `steward chat` that is still open",
            home.root().display()
        )
    })?;
    let restart = core.restart.clone();
    let result = tokio::select! {
        _ = terminate.recv() => Ok(Afterwards::Exit),
        _ = interrupt.recv() => Ok(Afterwards::Exit),
        () = restart.cancelled() => Ok(Afterwards::StartAfresh),
        error = core.failure() => Err(error),
    };
    core.shut_down().await;
    tracing::info!("Stopped.");
    result
}

#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
struct StdoutClosed;

/// All output goes through here, so that no text from a model or a page can drive the terminal.
fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text::safe_for_terminal(text).as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Err(StdoutClosed.into()),
        written => Ok(written?),
    }
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    // JSON leaves these control characters as they are, and `print` would spell them Rust's way.
    let escape = |c: char| {
        if ('\u{7f}'..='\u{9f}').contains(&c) { format!("\\u{:04x}", c as u32) } else { c.into() }
    };
    print(&(serde_json::to_string_pretty(value)?.chars().map(escape).collect::<String>() + "\n"))
}
