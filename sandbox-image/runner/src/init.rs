//! Waits, runs one command or server, reports, and exits when Steward closes its stdin.

mod no_setuid;
mod processes;
mod relay;

use std::io;
use std::os::fd::AsFd;

use crate::stream::call::{AUTHORITY_FILE, PROTOCOL, Purpose, Server};
use crate::stream::mux::{Channel, Mux, Sender, Side};
use bytes::BytesMut;
use nix::fcntl::{FcntlArg, fcntl};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::unix::pipe;

use self::processes::Processes;
use self::relay::Relay;

/// A tmpfs. The image's `/etc/passwd` and `/etc/group` are links into it.
const RUN_DIR: &str = "/run/steward";

#[tokio::main(flavor = "current_thread")]
pub async fn serve() -> io::Result<()> {
    // Anywhere else, "kill every other process" would mean the owner's own.
    if std::process::id() != 1 {
        return Err(io::Error::other("this program runs only as PID 1 of a container"));
    }
    // Keeps commands, which run as the same user, away from this process's stream and memory.
    nix::sys::prctl::set_dumpable(false)?;
    no_setuid::enforce()?;
    name_the_user()?;

    // A roomier pipe lets a download pass with fewer wake-ups. The usual one works too.
    let _ = fcntl(io::stdin(), FcntlArg::F_SETPIPE_SZ(1 << 20));
    let stdin = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let stdout = pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?;
    let (mut mux, pump) = Mux::new(Side::Runner, stdin, stdout);
    tokio::select! {
        result = pump => result,
        Err(error) = run_one_call(&mut mux) => Err(error),
    }
}

/// git, ssh and Python look their user up, and the id is known only now.
fn name_the_user() -> io::Result<()> {
    let (uid, gid) = (nix::unistd::getuid(), nix::unistd::getgid());
    let own_lines = [
        ("passwd", format!("steward:x:{uid}:{gid}:Steward:/home/steward:/bin/bash\n")),
        ("group", format!("steward:x:{gid}:\n")),
    ];
    for (file, own_line) in own_lines {
        // An MCP server's image need not be one of Steward's.
        let others = std::fs::read_to_string(format!("/etc/{file}.image")).unwrap_or_default();
        std::fs::write(format!("{RUN_DIR}/{file}"), own_line + &others)?;
    }
    Ok(())
}

async fn run_one_call(mux: &mut Mux) -> io::Result<()> {
    let mut processes = Processes::prepare()?;
    let relay = Relay::listen().await?;
    let mut output = mux.open(Purpose::Output { protocol: PROTOCOL })?.sender;
    let (command, mut channel) = match processes.warm_up_during(mux.accept()).await {
        Some((Purpose::Command(command), channel)) => (command, channel),
        Some((Purpose::Server(server), channel)) => {
            return run_server(&server, channel, output, processes, serve_until_stop(relay, mux))
                .await;
        }
        _ => return Err(io::Error::other("expected a command")),
    };
    let source = channel.receiver.read_to_end(usize::MAX).await?;
    std::fs::write(AUTHORITY_FILE, &command.authority)?;
    let printed = processes.start(&command, &source)?;

    let forward_output = async move { forward(printed, &mut output).await };
    let (report, forwarded) =
        tokio::join!(processes.finish(serve_until_stop(relay, mux)), forward_output);
    forwarded?;
    channel.sender.send(serde_json::to_vec(&report?)?.into()).await
}

/// Its last words say how it ended.
async fn run_server(
    server: &Server,
    channel: Channel,
    mut output: Sender,
    mut processes: Processes,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    std::fs::write(AUTHORITY_FILE, &server.authority)?;
    let (stdin, stdout, stderr) = match processes.start_server(server) {
        Ok(pipes) => pipes,
        Err(error) => {
            let program = server.words.first().map_or("", String::as_str);
            return output.send(format!("cannot start {program}: {error}").into()).await;
        }
    };
    tokio::spawn(relay::both_ways(Box::new(tokio::io::join(stdout, stdin)), channel));
    let (report, forwarded) = tokio::join!(processes.finish(stop), forward(stderr, &mut output));
    let report = forwarded.and(report)?;
    let why = if report.out_of_memory { ", out of memory" } else { "" };
    output.send(format!("\nIt ended with code {}{why}.", report.exit_code).into()).await
}

async fn serve_until_stop(mut relay: Relay, mux: &mut Mux) {
    loop {
        tokio::select! {
            opened = mux.accept() => if matches!(opened, Some((Purpose::Stop, _)) | None) {
                break;
            },
            connection = relay.accept() => relay.carry(connection, mux),
        }
    }
}

async fn forward(mut from: impl AsyncRead + Unpin, to: &mut Sender) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(64 * 1024);
        if from.read_buf(&mut buffer).await? == 0 {
            return Ok(());
        }
        to.send(buffer.split().freeze()).await?;
    }
}
