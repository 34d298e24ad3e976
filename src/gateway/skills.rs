//! `/skills`.

use super::commands::Said;
use crate::skills::{Skills, for_owner};

pub fn run(name: &str, skills: &Skills) -> Said {
    if name.is_empty() {
        return Said::Notice(for_owner(&skills.all()));
    }
    skills
        .instructions(name, "")
        .map_or_else(|error| Said::Refusal(format!("{error:#}")), Said::Notice)
}
