//! `steward backup`, `restore` and `import`.

use std::fs::File;
use std::io::{BufRead, IsTerminal, Read, stdin, stdout};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;

use super::print;
use super::secret::read_hidden_line;
use crate::config::{BackupConfig, Home, Loaded};
use crate::import::Plan;
use crate::{backup, text};

const PASSPHRASE_VARIABLE: &str = "STEWARD_BACKUP__PASSPHRASE";

#[derive(Subcommand)]
pub enum TransferCommand {
    /// Write the home to one archive; keys and logins only under a passphrase
    Backup {
        /// A new file, or - for standard output
        file: PathBuf,
        /// Ask for a passphrase, in place of backup.passphrase
        #[arg(long)]
        passphrase: bool,
    },
    /// Check an archive, and make it the home
    Restore {
        /// The archive, or - for standard input
        file: PathBuf,
        /// Move what the home holds aside
        #[arg(long)]
        replace: bool,
        /// Ask for the passphrase, in place of backup.passphrase
        #[arg(long)]
        passphrase: bool,
    },
    /// Bring over a Hermes or OpenClaw home, after showing the plan
    Import {
        /// Such as ~/.hermes or ~/.openclaw; it is only read
        dir: PathBuf,
        /// OpenClaw's workspace, if it lies outside DIR
        #[arg(long, value_name = "DIR")]
        workspace: Option<PathBuf>,
        /// Carry out the plan without asking
        #[arg(long, short)]
        yes: bool,
    },
}

pub async fn run(home: &Home, command: TransferCommand) -> Result<ExitCode> {
    match command {
        TransferCommand::Backup { file, passphrase } => back_up(home, &file, passphrase),
        TransferCommand::Restore { file, replace, passphrase } => {
            restore(home, &file, replace, passphrase)
        }
        TransferCommand::Import { dir, workspace, yes } => {
            import(Plan::new(home, &dir, workspace.as_deref())?, yes)
        }
    }
    .map(|()| ExitCode::SUCCESS)
}

fn configured_passphrase(home: &Home) -> Result<Option<String>> {
    Ok(Loaded::from_home(home)?.config.backup.passphrase.map(|set| set.0.expose().into()))
}

fn new_passphrase() -> Result<String> {
    let passphrase = read_hidden_line("Passphrase")?;
    if let Some(rule) = BackupConfig::fault_of_passphrase(&passphrase) {
        bail!("the passphrase {rule}");
    }
    let is_confirmed = !stdin().is_terminal() || read_hidden_line("Once more")? == passphrase;
    ensure!(is_confirmed, "the two passphrases differ");
    Ok(passphrase)
}

fn back_up(home: &Home, file: &Path, asks: bool) -> Result<()> {
    let unread = "mend the settings first, or give --passphrase, which does not read them";
    let passphrase =
        if asks { Some(new_passphrase()?) } else { configured_passphrase(home).context(unread)? };
    let packed = if file == "-" {
        ensure!(!stdout().is_terminal(), "standard output is a terminal; send it to a file");
        let mut output = stdout().as_fd().try_clone_to_owned()?.into();
        backup::to_stream(home, &mut output, passphrase.as_deref())?
    } else {
        backup::to_file(home, file, passphrase.as_deref())?
    };
    let sealed = if passphrase.is_some() { ", encrypted, with keys and logins" } else { "" };
    let told = format!("Backed up {}{sealed}.\n{}", packed.size(), packed.left_out());
    // Standard output may be the archive.
    eprint!("{}", text::safe_for_terminal(&told));
    Ok(())
}

fn restore(home: &Home, file: &Path, may_replace: bool, asks: bool) -> Result<()> {
    let file = Some(file).filter(|file| *file != "-");
    let input = match file {
        Some(file) => {
            File::open(file).with_context(|| format!("cannot read {}", file.display()))?
        }
        None if stdin().is_terminal() => bail!("standard input is a terminal; send it the archive"),
        None => stdin().as_fd().try_clone_to_owned()?.into(),
    };
    let passphrase = || {
        // The settings of a home that needs restoring may be past reading.
        let set = configured_passphrase(home).unwrap_or(std::env::var(PASSPHRASE_VARIABLE).ok());
        let given = match set.filter(|set| !asks && !set.trim().is_empty()) {
            None if file.is_some() => read_hidden_line("Passphrase")?,
            set => set.unwrap_or_default(),
        };
        ensure!(
            !given.trim().is_empty(),
            "the archive is encrypted; give its passphrase in {PASSPHRASE_VARIABLE}"
        );
        Ok(given)
    };
    print(&backup::restore(home, input, file, may_replace, passphrase)?)
}

fn import(plan: Plan, is_agreed: bool) -> Result<()> {
    print(&plan.shown())?;
    if plan.is_empty() {
        return print("There is nothing new to import.\n");
    }
    if !is_agreed {
        eprint!("Import this? [y/N] ");
        let mut answer = String::new();
        stdin().lock().take(100).read_line(&mut answer)?;
        if !["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
            return print("Nothing was imported.\n");
        }
    }
    plan.carry_out()?;
    print(
        "Imported. Read a task with `steward tasks show NAME` before you resume it, and a server's \
         settings in config.yaml before you enable it.\n",
    )
}
