//! `steward secret`. It works on the files, and a running Steward sees a change at once.

use std::io::{BufRead, IsTerminal, Read, stdin};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand, ValueEnum};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use serde_json::json;
use url::Url;

use super::consent::Landing;
use super::{print, print_json};
use crate::config::Home;
use crate::net::{HostAndPort, Login, Net, is_plainly_private, web_url};
use crate::secrets::{Credential, Hidden, Oauth2, Secrets, Stored, parse_name, placeholder, ssh};

const MAX_INPUT_BYTES: u64 = 64 * 1024;
const CTRL_C: u8 = 3;
const CTRL_D: u8 = 4;
const BACKSPACE: u8 = 8;
const DELETE: u8 = 127;

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Add or replace one. Its value is read from a hidden prompt, or from a pipe
    Set(Box<Set>),
    /// List their names and hosts
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete one
    Remove {
        #[arg(value_parser = parse_name)]
        name: String,
    },
}

#[derive(Args)]
pub struct Set {
    /// Code finds a placeholder for it in the variable of this name
    #[arg(value_parser = parse_name)]
    name: String,
    /// HOST or HOST:PORT that it may be sent to; repeat for more
    #[arg(long = "host", required = true, value_name = "HOST", value_parser = |text: &str| HostAndPort::try_from(text.to_owned()))]
    hosts: Vec<HostAndPort>,
    #[arg(long = "type", value_name = "TYPE", default_value = "token")]
    kind: Kind,
    /// oauth2: the provider's consent page
    #[arg(long, value_parser = provider_url, required_if_eq("kind", "oauth2"), value_name = "URL")]
    auth_url: Option<Url>,
    /// oauth2: the provider's token endpoint
    #[arg(long, value_parser = provider_url, required_if_eq("kind", "oauth2"), value_name = "URL")]
    token_url: Option<Url>,
    /// oauth2: the id of your app there
    #[arg(long, required_if_eq("kind", "oauth2"), value_name = "ID")]
    client_id: Option<String>,
    /// oauth2: what to ask for; repeat for more
    #[arg(long)]
    scope: Vec<String>,
    /// oauth2: send the client secret as a Basic login, for a provider that wants it so
    #[arg(long)]
    basic_auth: bool,
    /// oauth2: the port of the redirect to http://127.0.0.1:PORT/; 0 takes a free one
    #[arg(long, default_value_t = 8765)]
    port: u16,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    /// A key or password for a header
    Token,
    /// A token that Steward obtains and renews; the value is the client secret, if there is one
    Oauth2,
    /// An Ed25519 key; Steward makes one unless a private key is piped in
    Ssh,
}

fn provider_url(text: &str) -> Result<Url> {
    let url = web_url(text)?;
    ensure!(url.scheme() == "https" || is_plainly_private(&url), "expected an https URL");
    Ok(url)
}

pub async fn run(home: &Home, command: SecretCommand) -> Result<ExitCode> {
    let secrets = Arc::new(Secrets::new(home));
    match command {
        SecretCommand::Set(options) => {
            home.create_missing()?;
            set(*options, secrets).await?
        }
        SecretCommand::List { json } => list(&secrets, json)?,
        SecretCommand::Remove { name } => {
            secrets.remove(&name)?;
            print(&format!("Removed {name}.\n"))?
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn set(options: Set, secrets: Arc<Secrets>) -> Result<()> {
    let has_oauth_options =
        options.auth_url.is_some() || options.token_url.is_some() || options.client_id.is_some();
    ensure!(options.kind == Kind::Oauth2 || !has_oauth_options, "those options need --type oauth2");
    let credential = match options.kind {
        Kind::Token if stdin().is_terminal() => {
            Credential::Token(Hidden::token(&read_hidden_line("Value")?)?)
        }
        Kind::Token => Credential::Token(Hidden::token(&read_pipe()?)?),
        Kind::Oauth2 => {
            Credential::Oauth2(obtain_consent(&options, &Net::new(secrets.clone())?).await?.into())
        }
        Kind::Ssh => {
            let file = if stdin().is_terminal() { String::new() } else { read_pipe()? };
            Credential::Ssh(if file.trim().is_empty() {
                eprintln!("No key was piped in, so this is a new one.");
                ssh::Key::generate()?
            } else {
                ssh::Key::import(&file)?
            })
        }
    };
    let (name, stored) = (options.name, Stored { hosts: options.hosts, credential });
    secrets.set(&name, &stored)?;
    let next = match public_key(&stored) {
        Some(key) => format!("Its public key, for the server:\n{key}"),
        None => format!("Code finds its placeholder in ${name}."),
    };
    print(&format!("Saved {name}, for {}. {next}\n", stored.host_list()))
}

fn public_key(stored: &Stored) -> Option<String> {
    if let Credential::Ssh(key) = &stored.credential { key.public_line() } else { None }
}

fn list(secrets: &Secrets, json: bool) -> Result<()> {
    let all = secrets.names().into_iter().map(|name| Ok((secrets.get(&name)?, name)));
    let all = all.collect::<Result<Vec<_>>>()?;
    if json {
        let entry = |(stored, name): &(Stored, String)| {
            let placeholder = stored.is_header().then(|| placeholder(name));
            json!({"name": name, "type": stored.kind(), "hosts": stored.hosts, "placeholder": placeholder, "public_key": public_key(stored)})
        };
        return print_json(&all.iter().map(entry).collect::<Vec<_>>());
    }
    if all.is_empty() {
        eprintln!("There are no secrets. Add one with `steward secret set NAME --host HOST`.");
    }
    all.iter().try_for_each(|(stored, name)| {
        let key = public_key(stored).map(|key| format!("  {key}")).unwrap_or_default();
        print(&format!("{name:20} {:7} {}{key}\n", stored.kind(), stored.host_list()))
    })
}

fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into()
}

fn read_pipe() -> Result<String> {
    let mut bytes = Vec::new();
    stdin().take(MAX_INPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(decode(&bytes))
}

fn read_line() -> Result<String> {
    let mut bytes = Vec::new();
    stdin().lock().take(MAX_INPUT_BYTES).read_until(b'\n', &mut bytes)?;
    Ok(decode(&bytes))
}

pub fn read_hidden_line(prompt: &str) -> Result<String> {
    let Ok(shown) = tcgetattr(stdin()) else { return read_line() };
    let mut hidden = shown.clone();
    // Key by key: a terminal cuts a long line short, and Ctrl-C must not leave it without echo.
    hidden.local_flags.remove(LocalFlags::ECHO | LocalFlags::ICANON | LocalFlags::ISIG);
    tcsetattr(stdin(), SetArg::TCSANOW, &hidden)?;
    eprint!("{prompt} (hidden): ");
    let (mut line, mut keys) = (Vec::new(), stdin().lock().take(MAX_INPUT_BYTES).bytes());
    let is_entered = loop {
        match keys.next() {
            Some(Ok(b'\n')) => break true,
            Some(Ok(BACKSPACE | DELETE)) => _ = line.pop(),
            Some(Ok(CTRL_C | CTRL_D) | Err(_)) | None => break false,
            Some(Ok(key)) => line.push(key),
        }
    };
    eprintln!();
    // The rest of a paste of several lines must not reach the shell.
    tcsetattr(stdin(), SetArg::TCSAFLUSH, &shown)?;
    ensure!(is_entered, "nothing was saved");
    Ok(decode(&line))
}

async fn obtain_consent(options: &Set, net: &Net) -> Result<Oauth2> {
    let given =
        options.auth_url.clone().zip(options.token_url.clone()).zip(options.client_id.as_ref());
    let ((page, token_url), client_id) =
        given.context("oauth2 needs --auth-url, --token-url and --client-id")?;
    let oauth = Oauth2 {
        client_secret: read_client_secret()?,
        uses_basic: options.basic_auth,
        ..Oauth2::new(token_url, client_id)
    };
    let login = Login { page, scope: options.scope.join(" "), oauth, issuer: None };
    let oauth = Landing::listen(options.port).await?.obtain_consent(login, net).await?;
    if oauth.refresh_token.is_none() && oauth.renew_at.is_some() {
        eprintln!(
            "The provider gave no refresh token, so this will expire. Ask for offline access: \
             often --scope offline_access, or ?access_type=offline in --auth-url."
        );
    }
    Ok(oauth)
}

pub fn read_client_secret() -> Result<Option<Hidden>> {
    let secret = read_hidden_line("Client secret, or Enter for none")?;
    Ok(Some(secret.trim()).filter(|secret| !secret.is_empty()).map(Hidden::new))
}
