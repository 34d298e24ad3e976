//! `steward skills`.

use std::process::ExitCode;

use anyhow::Result;

use super::{print, print_json};
use crate::config::Home;
use crate::skills::{self, Skills};

pub fn run(home: &Home, name: Option<&str>, json: bool) -> Result<ExitCode> {
    let skills = Skills::new(home);
    match name {
        Some(name) => print(&format!("{}\n", skills.instructions(name, "")?)),
        None if json => print_json(&skills.all()),
        None => print(&format!("{}\n", skills::for_owner(&skills.all()))),
    }
    .map(|()| ExitCode::SUCCESS)
}
