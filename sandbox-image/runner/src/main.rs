//! PID 1 of a sandbox.

#[cfg(target_os = "linux")]
mod init;
#[allow(dead_code, unused_imports, reason = "some of it is for Steward's end")]
#[path = "stream.rs"]
mod stream;

fn main() -> std::process::ExitCode {
    #[cfg(target_os = "linux")]
    match init::serve() {
        Ok(()) => return std::process::ExitCode::SUCCESS,
        Err(error) => eprintln!("steward-runner: {error}"),
    }
    std::process::ExitCode::FAILURE
}
