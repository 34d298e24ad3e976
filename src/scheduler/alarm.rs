//! Wakes the scheduler by the wall clock, which goes on while the machine sleeps.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;
use tokio_cron_scheduler::{Job, JobScheduler};

use super::now;

pub struct Alarm {
    jobs: JobScheduler,
    bell: Arc<Notify>,
    /// None is ever taken back, since a needless look is cheap.
    set_for: BTreeSet<i64>,
}

impl Alarm {
    pub async fn start() -> Result<Self> {
        let jobs = JobScheduler::new().await?;
        jobs.start().await?;
        Ok(Self { jobs, bell: <_>::default(), set_for: BTreeSet::new() })
    }

    /// Sees that it rings at `time` or before.
    pub async fn set(&mut self, time: i64) -> Result<()> {
        loop {
            let second = now();
            self.set_for.retain(|set| *set > second);
            if time <= second {
                self.bell.notify_one();
            }
            if time <= second || self.set_for.first().is_some_and(|set| *set <= time) {
                return Ok(());
            }
            let bell = self.bell.clone();
            let job =
                Job::new_one_shot(Duration::from_secs(time.abs_diff(second)), move |_, _| {
                    bell.notify_one()
                })?;
            // The crate counts from the current whole second.
            if now() == second {
                self.jobs.add(job).await?;
                self.set_for.insert(time);
                return Ok(());
            }
        }
    }

    pub async fn rings(&self) {
        self.bell.notified().await;
    }
}
