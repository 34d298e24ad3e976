//! PID 1 of a sandbox. On other systems than Linux, only this crate's library is of use.

#[cfg(target_os = "linux")]
mod init;

fn main() -> std::process::ExitCode {
    #[cfg(target_os = "linux")]
    match init::serve() {
        Ok(()) => return std::process::ExitCode::SUCCESS,
        Err(error) => eprintln!("steward-runner: {error}"),
    }
    std::process::ExitCode::FAILURE
}
