//! Making tasks, and looking at them.

use serde_json::Value;

use super::{Steward, wait_for};

impl Steward {
    /// In Telegram, with a yes to any question. Returns the tool's result and the questions.
    #[track_caller]
    pub fn schedule(&self, arguments: Value) -> (String, Vec<String>) {
        self.answering("Yes", ("schedule", arguments))
    }

    #[track_caller]
    pub fn task(&self, name: &str) -> Value {
        let ran = self.run(&["tasks", "show", name, "--json"]);
        serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    /// Waits until the task's latest run has this result, and returns that run.
    #[track_caller]
    pub fn run_ending(&self, name: &str, result: &str) -> Value {
        wait_for(result, || {
            Some(self.task(name)["runs"][0].take()).filter(|run| run["result"] == result)
        })
    }

    /// For a change that only the passing of time would make.
    pub fn execute(&self, sql: &str) {
        rusqlite::Connection::open(self.path("home/state/steward.db"))
            .unwrap()
            .execute_batch(sql)
            .unwrap();
    }

    /// Brings the task's next slot forward to now.
    pub fn make_due(&self, name: &str) {
        let jobs = || {
            self.query(&format!("SELECT '' || max(jobs.id) FROM jobs JOIN tasks ON task = tasks.id AND name = '{name}' GROUP BY task"))
        };
        let before = jobs();
        self.execute(&format!(
            "UPDATE tasks SET due_at = unixepoch() WHERE name = '{name}' AND due_at"
        ));
        // Any order has the scheduler look.
        self.run(&["tasks", "revoke", "heartbeat"]);
        wait_for("the task to be set off", || (jobs() != before).then_some(()));
    }
}
