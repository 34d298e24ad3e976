//! Steward as it is installed with no checkout.

use std::path::Path;
use std::process::Command;

use crate::support::*;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// From a folder that has nothing of Steward's, with a sandbox image that does not exist yet.
fn run_the_main_job(binary: &Path) {
    let image = Image(format!("steward-sandbox:test-{}", fastrand::u64(..)));
    let mut steward = Steward::new().with("STEWARD_SANDBOX__IMAGE", &image.0);
    for name in ["STEWARD_BASE_IMAGE", "STEWARD_RUST_IMAGE", "STEWARD_BUILD_NETWORK"] {
        steward.env.extend(std::env::var(name).map(|value| (name, value)));
    }
    steward
        .model
        .will([shell("tr a-z A-Z </folders/notes/todo.md >/folders/notes/loud.md"), say("done")]);
    let usual = steward.command(&[]);
    let mut installed = Command::new(binary);
    installed
        .env_clear()
        .envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .env_remove("RUST_LOG");
    let ran = installed
        .current_dir(steward.path("archive"))
        .args(["ask", "shout my list"])
        .output()
        .unwrap();
    assert_has(&String::from_utf8_lossy(&ran.stderr), "Building the image");
    assert_eq!(
        steward.read("notes/loud.md"),
        "BUY MILK\n",
        "{}",
        steward.model.latest().last("tool")
    );
}

#[test]
fn a_missing_sandbox_image_is_built() {
    run_the_main_job(env!("CARGO_BIN_EXE_steward").as_ref());
}

#[test]
fn each_shell_gets_completions() {
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&Steward::new().run(&["completions", shell]).out, "doctor");
    }
}

#[test]
#[ignore = "builds Steward twice"]
fn cargo_installs_it_from_a_git_url_and_from_a_packaged_crate() {
    let folder = tempfile::tempdir().unwrap();
    let (root, built) =
        (folder.path().display(), format!("{}/installs", env!("CARGO_TARGET_TMPDIR")));
    on_host(
        REPOSITORY.as_ref(),
        &format!(
            "git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -T - -c | tar -x --one-top-level={root}/repository"
        ),
    );
    on_host(folder.path(), &format!(
        "export CARGO_TARGET_DIR={built}; (cd repository && git init -q && git add . && git commit -qm All && cargo package --locked --no-verify)
         tar -xf {built}/package/steward-{}.crate --one-top-level=crate --strip-components=1
         cargo install --debug --locked --root from-git --git file://{root}/repository steward
         rm -r repository; cargo install --debug --locked --root from-crate --path crate; rm -r crate",
        env!("CARGO_PKG_VERSION")
    ));
    for way in ["from-git", "from-crate"] {
        run_the_main_job(&folder.path().join(way).join("bin/steward"));
    }
}
