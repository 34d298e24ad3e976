//! Starts the command, and makes sure that nothing outlives it.

#![allow(clippy::disallowed_types, reason = "the one place where a command is started")]

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::stream::call::{self, Language, Report};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::net::unix::pipe;
use tokio::signal::unix::{self, SignalKind};

use super::RUN_DIR;

const EVERY_PROCESS: Pid = Pid::from_raw(-1);
const SCRIPT: &str = "command.sh";
const PYTHON_CODE: &str = "code.py";

struct Started {
    child: Child,
    /// Its stdout and stderr.
    printed: io::PipeReader,
}

pub struct Processes {
    child_ended: unix::Signal,
    /// Has started up, and waits for its variables on stdin before it opens its script.
    shell: io::Result<Started>,
    main: Option<Pid>,
    exit_code: Option<i32>,
}

impl Processes {
    pub fn prepare() -> io::Result<Self> {
        let child_ended = unix::signal(SignalKind::child())?;
        let mut bash = Command::new("bash");
        let shell =
            Started::spawn(bash.env("BASH_ENV", "/dev/stdin").stdin(Stdio::piped()), SCRIPT);
        Ok(Self { child_ended, shell, main: None, exit_code: None })
    }

    /// Python takes long to read in, so that is done only in a wait that lasts, and yields to a call.
    pub async fn warm_up_during<T>(&self, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        if let Ok(call) = tokio::time::timeout(Duration::from_millis(100), &mut wait).await {
            return call;
        }
        let python = read_in("python3", &["-I", "-c", "import csv, json, pathlib"]);
        let call = wait.await;
        if let Ok(mut python) = python {
            let _ = python.kill().and_then(|()| python.wait());
        }
        call
    }

    /// Returns the pipe that carries the command's stdout and stderr.
    pub fn start(&mut self, call: &call::Command, source: &[u8]) -> io::Result<pipe::Receiver> {
        let mut shell = self.take_shell()?;
        let Started { child, printed } = match call.language {
            Language::Bash => {
                std::fs::write(format!("{RUN_DIR}/{SCRIPT}"), source)?;
                let start_up = start_up(&call.environment);
                shell
                    .child
                    .stdin
                    .take()
                    .map(|mut stdin| stdin.write_all(start_up.as_bytes()))
                    .transpose()?;
                shell
            }
            Language::Python => {
                shell.child.kill().and_then(|()| shell.child.wait())?;
                std::fs::write(format!("{RUN_DIR}/{PYTHON_CODE}"), source)?;
                let mut python = Command::new("python3");
                Started::spawn(python.envs(&call.environment).stdin(Stdio::null()), PYTHON_CODE)?
            }
        };
        self.main = Some(Pid::from_raw(child.id() as i32));
        pipe::Receiver::from_owned_fd(printed.into())
    }

    /// Returns the server's stdin, stdout and stderr. Its image need have no shell.
    pub fn start_server(
        &mut self,
        server: &call::Server,
    ) -> io::Result<(pipe::Sender, pipe::Receiver, pipe::Receiver)> {
        if let Ok(mut shell) = self.take_shell() {
            shell.child.kill().and_then(|()| shell.child.wait())?;
        }
        let (program, arguments) = server.words.split_first().ok_or(io::ErrorKind::NotFound)?;
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let mut command = Command::new(program);
        command.args(arguments).envs(&server.environment);
        let child = spawn(command.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1))?;
        self.main = Some(Pid::from_raw(child.id() as i32));
        let read = |end: io::PipeReader| pipe::Receiver::from_owned_fd(end.into());
        Ok((pipe::Sender::from_owned_fd(stdin.1.into())?, read(stdout.0)?, read(stderr.0)?))
    }

    fn take_shell(&mut self) -> io::Result<Started> {
        std::mem::replace(&mut self.shell, Err(io::Error::other("a container serves one call")))
    }

    /// Waits for the command to end or for `stop`, then kills and reaps every process.
    pub async fn finish(mut self, stop: impl Future<Output = ()>) -> io::Result<Report> {
        let command_ended = async {
            while self.reap()? && self.exit_code.is_none() {
                self.child_ended.recv().await;
            }
            io::Result::Ok(true)
        };
        let ended_by_itself = tokio::select! {
            ended = command_ended => ended?,
            () = stop => false,
        };
        let killed_leftovers = ended_by_itself && self.reap()?;
        while self.reap()? {
            let _ = kill(EVERY_PROCESS, Signal::SIGKILL);
            self.child_ended.recv().await;
        }
        Ok(Report {
            exit_code: self.exit_code.unwrap_or(-1),
            out_of_memory: counted("oom_kill", ["memory.events", "memory/memory.oom_control"]),
            out_of_processes: counted("max", ["pids.events", "pids/pids.events"]),
            killed_leftovers,
        })
    }

    /// Reaps the dead, and tells whether any child is still alive.
    fn reap(&mut self) -> io::Result<bool> {
        loop {
            let (pid, code) = match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL))
            {
                Ok(WaitStatus::Exited(pid, code)) => (pid, code),
                Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, 128 + signal as i32),
                Ok(WaitStatus::StillAlive) => return Ok(true),
                Err(Errno::ECHILD) => return Ok(false),
                // nix has no name for a real-time signal. The child is reaped all the same.
                Err(Errno::EINVAL) => match self.main {
                    Some(main) if kill(main, None).is_err() => (main, 128),
                    _ => continue,
                },
                Ok(_) => continue,
                Err(error) => return Err(error.into()),
            };
            if self.main == Some(pid) {
                self.exit_code.get_or_insert(code);
            }
        }
    }
}

impl Started {
    fn spawn(command: &mut Command, file: &str) -> io::Result<Self> {
        let (printed, into_pipe) = io::pipe()?;
        command.arg(format!("{RUN_DIR}/{file}")).stdout(into_pipe.try_clone()?).stderr(into_pipe);
        Ok(Self { child: spawn(command)?, printed })
    }
}

fn spawn(command: &mut Command) -> io::Result<Child> {
    let child = command.spawn()?;
    // When memory runs out the command should die, not its reporter. It may be gone already.
    let _ = std::fs::write(format!("/proc/{}/oom_score_adj", child.id()), "1000");
    Ok(child)
}

/// Leaves the waiting shell as one that was started just now with these variables.
fn start_up(environment: &BTreeMap<String, String>) -> String {
    let quoted = |(name, value)| format!(" '{}'", format!("{name}={value}").replace('\'', r"'\''"));
    let variables: String = environment.iter().map(quoted).collect();
    // With no name at all, `export` would print every variable.
    format!(
        "unset BASH_ENV; SECONDS=0; exec </dev/null; export -- PATH{variables} 2>/dev/null; : bash"
    )
}

/// A new container's files are cold. Running a program once makes its next start quick.
fn read_in(program: &str, arguments: &[&str]) -> io::Result<Child> {
    Command::new(program).args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).spawn()
}

/// Whether a counter of this container's cgroup is above zero. `files` names it in v2 and in v1.
fn counted(counter: &str, files: [&str; 2]) -> bool {
    let read = |file: &&str| std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok();
    let events = files.iter().find_map(read).unwrap_or_default();
    events
        .lines()
        .filter_map(|line| line.split_once(' '))
        .any(|(name, n)| name == counter && n != "0")
}
