//! `install_packages`.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::registry::register;
use super::{Context, Output, Tool};
use crate::gate::{Action, ActionKind, Describe, Permit, Tier};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InstallPackages {
    /// Debian's names
    #[serde(default)]
    packages: Vec<Name>,
    /// Ones that were added before
    #[serde(default)]
    remove: Vec<Name>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Name(String);

impl TryFrom<String> for Name {
    type Error = anyhow::Error;

    /// apt reads anything else as an option, a pattern, a file or a removal.
    fn try_from(name: String) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        ensure!(
            (2..=100).contains(&name.len())
                && name.starts_with(is_plain)
                && !name.ends_with('-')
                && name.chars().all(|c| is_plain(c) || "+-.".contains(c)),
            "expected the name of a Debian package, such as ffmpeg"
        );
        Ok(Self(name))
    }
}

register!(InstallPackages);

impl InstallPackages {
    fn lists(&self) -> [Vec<String>; 2] {
        [&self.packages, &self.remove]
            .map(|names| names.iter().map(|name| name.0.clone()).collect())
    }
}

impl Describe for InstallPackages {
    fn describe(&self) -> Action {
        let lists = ["Install", "Remove"]
            .into_iter()
            .zip(self.lists())
            .filter(|(_, names)| !names.is_empty());
        let lines: Vec<_> =
            lists.map(|(verb, names)| format!("{verb} {}", names.join(", "))).collect();
        let remark = "They come from Debian's servers, and go into the sandbox's image, not onto your machine.";
        let preview = if lines.is_empty() {
            "Install the added packages again".into()
        } else {
            lines.join("\n")
        };
        Action {
            remark: Some(remark.into()),
            ..Action::new(Self::ACTIONS[0], "Change the sandbox's system packages", preview)
        }
    }
}

impl Tool for InstallPackages {
    const NAME: &str = "install_packages";
    const DESCRIPTION: &str = "Install system programs such as ffmpeg, nodejs or hugo for all later \
        calls, with apt. For Python packages, just use pip.";
    const ACTIONS: &[ActionKind] =
        &[ActionKind { name: "sandbox.install", tier: Tier::ExternallyVisible }];
    const IS_FOR_CODE: bool = false;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let [add, remove] = permit.spend().lists();
        Ok(match context.services.sandbox.change_packages(&add, &remove).await {
            // Another conversation, or outside text in it, can have chosen a name.
            Ok(all) => Output::note("Done. These are the added packages.")
                .with_outside("packages", Vec::from_iter(all).join(" ")),
            Err(error) => Output::failure("Nothing was changed.")
                .with_outside("installer", format!("{error:#}")),
        })
    }
}
