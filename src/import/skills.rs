//! Skills, copied with nothing approved.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use super::source::Source;
use super::{Found, Plan};
use crate::config::scrub;
use crate::skills::{Package, Skills, check_name};

const MAX_SKILLS: usize = 1000;

/// Its files are read again when it is made, so that a plan holds only one skill in memory.
pub struct Adoption {
    name: String,
    within: Source,
    folder: String,
    digest: String,
    is_off: bool,
}

fn package_in(within: &Source, folder: &str) -> Result<Package> {
    Package::read(within.folder(format!("./{folder}"))?.context("it has gone")?.dir())
}

impl Adoption {
    pub fn make(&self, skills: &Skills) -> Result<()> {
        let make = || {
            let package = package_in(&self.within, &self.folder)?;
            ensure!(package.digest() == self.digest, "it has changed since the plan; import again");
            skills.adopt(&self.name, &package, self.is_off)
        };
        make().with_context(|| format!("cannot add the skill {}", self.name))
    }
}

impl Plan {
    pub(super) fn add_skills(&mut self, found: &Found) -> Result<()> {
        let skills = Skills::new(&self.home);
        let mut names: HashSet<_> = skills.all().iter().map(|skill| skill.key()).collect();
        for (parent, name) in &found.skill_folders {
            let Some(within) = self.left.unless_ok(name, parent.folder(name)).flatten() else {
                continue;
            };
            for link in within.names_but(&[]) {
                if within.dir().symlink_metadata(&link).is_ok_and(|found| found.is_symlink()) {
                    self.left
                        .note(&format!("The skill {link}"), "it is a link, which is not followed");
                }
            }
            let folders =
                self.left.unless_ok(name, Package::find_in(within.dir())).unwrap_or_default();
            // Hidden folders hold what was retired, or has not been checked.
            for folder in
                folders.iter().filter(|path| !path.split('/').any(|it| it.starts_with('.')))
            {
                let Some(mark) = self.mark_if_new("skill", &format!("{name}/{folder}"))? else {
                    continue;
                };
                let adoption = self.adoption(&within, folder, found, &skills, &mut names);
                if let Some((adoption, shown)) =
                    self.left.unless_ok(&format!("The skill {folder}"), adoption)
                {
                    self.taken.push(shown);
                    self.skills.push(adoption);
                    self.marks.push(mark);
                }
            }
        }
        Ok(())
    }

    fn adoption(
        &self,
        within: &Source,
        folder: &str,
        found: &Found,
        skills: &Skills,
        names: &mut HashSet<String>,
    ) -> Result<(Adoption, String)> {
        ensure!(self.skills.len() < MAX_SKILLS, "an import takes {MAX_SKILLS} skills at most");
        let (package, last) =
            (package_in(within, folder)?, folder.rsplit('/').next().unwrap_or_default());
        package.description()?;
        for (path, text) in package.texts() {
            ensure!(scrub(text) == text, "its {path} holds one of your keys");
        }
        let name = package.own_name().unwrap_or(last.to_lowercase().replace(['_', ' ', '.'], "-"));
        check_name(&name).and_then(|()| {
            ensure!(names.insert(name.clone()), "Steward has a skill of this name");
            skills.check_room_for(&name)
        })?;
        let is_off = found.skills_off.iter().any(|off| *off == name || off == last);
        let remarks = [
            is_off.then(|| ", switched off".into()),
            package.plugin()?.map(|_| format!(", whose tools wait for `/skills approve {name}`")),
            (!package.left_out.is_empty())
                .then(|| format!(", without {}", Package::named(&package.left_out))),
        ];
        let shown =
            format!("The skill {name}{}", remarks.into_iter().flatten().collect::<String>());
        let (within, folder, digest) = (within.clone(), folder.into(), package.digest());
        Ok((Adoption { name, within, folder, digest, is_off }, shown))
    }
}
