//! The lists of skills that the model and the owner see.

use super::Skill;
use crate::text;

const PROMPT_BUDGET: usize = 1400;
/// Descriptions get shorter until all of them fit.
const DESCRIPTION_BYTES: [usize; 4] = [300, 180, 120, 70];
const SAVING: &str = "# Skills\nAfter a long job that worked and may recur, offer to keep it with the tool save_skill.";

pub fn for_prompt(skills: &[Skill]) -> String {
    if skills.is_empty() {
        return SAVING.into();
    }
    let fits = |lines: &mut dyn Iterator<Item = String>| {
        let mut size = 0;
        let is_within = |line: &String| {
            size += line.len();
            size <= PROMPT_BUDGET
        };
        lines.take_while(is_within).collect::<Vec<_>>()
    };
    let described = DESCRIPTION_BYTES.into_iter().map(|most| {
        let line = |skill: &Skill| {
            format!("\n- {}: {}", skill.name, text::shorten(&skill.description, most))
        };
        fits(&mut skills.iter().map(line))
    });
    let list = match described.into_iter().find(|lines| lines.len() == skills.len()) {
        Some(lines) => lines.concat(),
        None => {
            let names = fits(&mut skills.iter().map(|skill| format!(" {},", skill.name)));
            format!("{} and others that find_tools finds; {} in all.", names.concat(), skills.len())
        }
    };
    format!("{SAVING} Before a job that one of these covers, load it with read_skill:{list}")
}

pub fn for_owner(skills: &[Skill]) -> String {
    if skills.is_empty() {
        return "There are no skills yet. Describe a job and ask me to keep it as one, or put a folder with a SKILL.md in skills/.".into();
    }
    let (broken, loaded): (Vec<_>, Vec<_>) = skills.iter().partition(|skill| skill.fault.is_some());
    let line = |skill: &Skill| match &skill.fault {
        Some(fault) => format!("Not loaded: skills/{}: {fault}", skill.folder),
        None => format!("{}: {}", skill.name, text::shorten(&skill.description, 100)),
    };
    broken.into_iter().chain(loaded).map(line).collect::<Vec<_>>().join("\n")
}
