//! Runs a task's script sealed: with storage of its own, and only the folders that it was given.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::sealed::{INSTALL_TIME, pip_install};
use super::{RunPython, RunShell, run};
use crate::config::Access;
use crate::folders::PACKAGES;
use crate::gate::{Action, Describe, Origin};
use crate::sandbox::Language;
use crate::tasks::Script;
use crate::tools::{Context, Output, Services, Tool};

pub struct Ran {
    /// Its standard output. After a failure, the end of its standard error follows.
    pub printed: String,
    /// The same with Steward's remarks.
    pub output: Output,
    pub is_out_of_time: bool,
}

impl Describe for &Script {
    fn describe(&self) -> Action {
        let kind = if self.language == Language::Bash {
            RunShell::ACTIONS[0]
        } else {
            RunPython::ACTIONS[0]
        };
        Action::new(kind, "Run the task's script", &self.source)
    }
}

impl Script {
    /// `input` is its standard input.
    pub async fn run(&self, input: &str, owners: &Services, origin: Origin) -> Result<Ran> {
        let context = Context::new(owners.sealed_for(self)?.into(), origin);
        let script = context.authorize(self).await?.spend();
        let program = if script.language == Language::Bash { "bash" } else { "python3" };
        let packages = format!(
            "export PYTHONUSERBASE={PACKAGES}/.python PATH=${{PATH%:/workspace/*}}:{PACKAGES}/.python/bin"
        );
        let wrapper = format!("{packages}\n{}", wrapped(program, &script.source, input));
        run_sealed(wrapper, script.timeout, &context).await
    }

    /// Fetches them anew, since any call can have changed those in /workspace.
    pub async fn install_packages(
        &self,
        into: &str,
        owners: &Services,
        origin: Origin,
    ) -> Result<Ran> {
        let bare = Self {
            storage: into.into(),
            package_storage: None,
            folders: <_>::default(),
            ..self.clone()
        };
        let context = Context::new(owners.sealed_for(&bare)?.into(), origin);
        let command = pip_install(&self.packages);
        let action = Action::new(RunShell::ACTIONS[0], "Install the task's packages", command);
        let command = context.authorize(action).await?.spend().preview;
        run_sealed(command, Some(INSTALL_TIME.as_secs()), &context).await
    }

    /// The same script with other storage, and no folder that it could change.
    pub fn for_trial(&self, storage: &str, seconds: u64) -> Self {
        let folders = self.folders.keys().map(|name| (name.clone(), Access::Ro)).collect();
        Self { storage: storage.into(), folders, timeout: Some(seconds), ..self.clone() }
    }
}

/// A command that runs `source` with `input`, and prints its standard error only after a failure.
pub(super) fn wrapped(program: &str, source: &str, input: &str) -> String {
    let [source, input] = [source, input].map(|text| STANDARD.encode(text));
    format!(
        "base64 -d >/run/steward/task <<<'{source}' && base64 -d >/run/steward/input <<<'{input}' || exit\n\
         {program} /run/steward/task </run/steward/input 2>/tmp/.errors && exit\n\
         code=$?; tail -c 2000 /tmp/.errors; exit $code"
    )
}

async fn run_sealed(command: String, seconds: Option<u64>, context: &Context) -> Result<Ran> {
    let seconds =
        seconds.map(|seconds| seconds.min(context.services.sandbox.config().max_timeout.as_secs()));
    let ran = run(Language::Bash, command, seconds, context).await;
    context
        .record(ran.as_ref().map_or(crate::store::Outcome::Failed, |ran| ran.output.outcome()))
        .await?;
    ran
}
