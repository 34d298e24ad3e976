//! Scheduled jobs, as paused tasks with no grant.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::source::{items, word};
use super::{Found, Plan};
use crate::config::{Zone, scrub};
use crate::sandbox::Language;
use crate::tasks::{
    self, HEARTBEAT, MAX_SCRIPT_BYTES, MAX_TEXT_BYTES, OWNER, Reflection, Script, State, Storage,
    Task, Timing, Work,
};
use crate::text;

pub const MAX_JOBS: usize = 1000;
/// OpenClaw spreads hourly jobs over this many seconds.
const LONGEST_STAGGER: i64 = 300;

pub enum Schedule {
    At(String),
    Every {
        seconds: i64,
        anchor: Option<i64>,
    },
    /// `next` is when the other agent would have run it.
    Cron {
        line: String,
        next: Option<i64>,
    },
}

pub struct Job {
    id: String,
    name: String,
    schedule: Option<Schedule>,
    zone: Option<String>,
    work: Result<Work>,
    remarks: String,
}

/// `{"jobs": […]}`, or the bare list.
pub fn list_of(file: &Value) -> &[Value] {
    items(file.get("jobs").unwrap_or(file))
}

pub fn script_work(file: &str, source: String, prompt: Option<String>) -> Result<Work> {
    ensure!(source.len() <= MAX_SCRIPT_BYTES, "its script is over the limit of 64 KiB");
    let is_shell = file.ends_with(".sh") || file.ends_with(".bash");
    let language = if is_shell { Language::Bash } else { Language::Python };
    let (timeout, folders, packages, was_shown, package_storage) = <_>::default();
    let storage = Storage::new().key.clone();
    Ok(Work::Script(Script {
        language,
        source,
        prompt,
        timeout,
        folders,
        packages,
        was_shown,
        storage,
        package_storage,
    }))
}

impl Job {
    /// `dropped` names what a task cannot have, each with whether the job has it.
    pub fn new(
        job: &Value,
        schedule: Option<Schedule>,
        zone: Option<String>,
        work: Result<Work>,
        dropped: &[(&str, bool)],
    ) -> Self {
        let name = word(&job["name"]).or(word(&job["id"])).unwrap_or("job".into());
        let id = word(&job["id"]).unwrap_or_else(|| format!("{name} {}", job["schedule"]));
        let dropped =
            dropped.iter().filter(|(_, has)| *has).map(|(what, _)| format!(", without {what}"));
        let was_off = (job["enabled"] == false).then(|| " (it was off there too)".into());
        Self { id, name, schedule, zone, work, remarks: dropped.chain(was_off).collect() }
    }

    /// With no zone of its own it ran by its machine's clock, which only its next time tells of.
    fn fits(&self, zone: Zone) -> bool {
        let (None, Some(Schedule::Cron { line, next: Some(next) })) = (&self.zone, &self.schedule)
        else {
            return true;
        };
        let next = (*next).clamp(0, u32::MAX.into());
        let timing = Timing::Cron { expression: line.clone(), from: 0 };
        timing.next_after(next - LONGEST_STAGGER - 1, zone).is_some_and(|slot| slot <= next)
    }

    fn plan(&self, usual_zone: Zone) -> Result<tasks::Plan> {
        let zone =
            self.zone.clone().map_or(Ok(usual_zone), Zone::try_from).map_err(anyhow::Error::msg)?;
        let now = chrono::Utc::now().timestamp();
        let read = |words| Timing::from_speech(words, now, zone)?.context("it has no time");
        let schedule =
            self.schedule.as_ref().context("its schedule is of a kind that Steward lacks")?;
        let timing = match schedule {
            Schedule::At(time) => read([Some(time), None, None])?,
            Schedule::Cron { line, .. } => read([None, None, Some(line)])?,
            &Schedule::Every { seconds, anchor } => {
                ensure!(
                    (1..=3650 * 86_400).contains(&seconds),
                    "its interval must be from 1s to 10 years"
                );
                let first = anchor.filter(|time| (0..=now + 3650 * 86_400).contains(time));
                Timing::Every { seconds, first: first.unwrap_or(now + seconds) }
            }
        };
        let work = self.work.as_ref().map_err(|why| anyhow!("{why:#}"))?.clone();
        let is_long = matches!(&work, Work::Prompt(prompt) if prompt.len() > MAX_TEXT_BYTES);
        ensure!(!is_long, "its prompt is over the limit of 16 KiB");
        ensure!(scrub(&work.in_full()) == work.in_full(), "it holds one of your keys");
        // The owner has not been shown its words.
        Ok(tasks::Plan { is_marked: true, ..tasks::Plan::new(timing, zone, work) })
    }

    /// One that the `schedule` tool would take, and that is not among `taken`.
    fn free_name(&self, taken: &mut HashSet<String>) -> String {
        let name = text::reveal_invisible(&text::one_line(&scrub(&self.name)));
        let name: String = name.replace(['"', '“', '”'], "'").chars().take(58).collect();
        let numbered = (2..).map(|number| format!("{} {number}", name.trim_end()));
        let mut names = [name.trim_end().to_owned()].into_iter().chain(numbered);
        names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default()
    }
}

impl Plan {
    pub(super) fn add_jobs(&mut self, found: &Found, own_zone: Zone) -> Result<()> {
        let zone = found.timezone.clone().and_then(|name| name.try_into().ok()).unwrap_or(own_zone);
        let built_in = Reflection::ALL.iter().map(|(name, ..)| *name).chain([HEARTBEAT]);
        let mut names: HashSet<_> = built_in.map(String::from).collect();
        names.extend(self.store.tx(|tx| tx.task_names(OWNER))?);
        let mut seen = HashSet::new();
        for job in found.jobs.iter().filter(|job| seen.insert(&job.id)) {
            let Some(mark) = self.mark_if_new("job", &job.id)? else { continue };
            if self.tasks.len() == MAX_JOBS {
                self.left.note("The remaining jobs", format!("an import takes {MAX_JOBS} at most"));
                break;
            }
            let fitting =
                [zone, own_zone, Zone(chrono_tz::UTC)].into_iter().find(|zone| job.fits(*zone));
            let doubt = if fitting.is_some() {
                ""
            } else {
                ". CHECK THE ZONE: there it was due at another time"
            };
            let plan = job.plan(fitting.unwrap_or(zone));
            let Some(plan) = self.left.unless_ok(&format!("The job {}", job.name), plan) else {
                continue;
            };
            let name = job.free_name(&mut names);
            let (kind, when) = (plan.work.kind(), plan.timing.describe(&name, plan.zone));
            self.taken.push(format!(
                "The task \"{name}\", paused: a {kind}, {when}{}{doubt}",
                job.remarks
            ));
            // With no chat of its own, it reports to the owner's.
            self.tasks.push(Task { state: State::Paused, ..Task::new(OWNER, &name, "", plan) });
            self.marks.push(mark);
        }
        Ok(())
    }
}
