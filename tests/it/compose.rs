//! The main job as an owner sets it up: Compose, `.env` and an override file.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// A copy of the checkout, and a network that leads only to this machine, where the doubles listen.
struct Stack {
    folder: tempfile::TempDir,
    name: String,
    gateway: String,
}

impl Stack {
    fn new() -> Self {
        let name = format!("steward-test-{}", fastrand::u32(..));
        docker(&["network", "create", &name]);
        let gateway = docker(&[
            "network",
            "inspect",
            "--format",
            "{{(index .IPAM.Config 0).Gateway}}",
            &name,
        ]);
        let stack = Self { folder: tempfile::tempdir().unwrap(), name, gateway };
        for folder in ["checkout/data", "My Notes", "archive"] {
            fs::create_dir_all(stack.path(folder)).unwrap();
        }
        let files = [
            "docker-compose.yml",
            "Dockerfile",
            ".dockerignore",
            "Cargo.toml",
            "Cargo.lock",
            "SOUL.md",
            "build.rs",
            "skills",
            "src",
            "sandbox-image",
            "browser-image",
        ];
        stdout_of(
            Command::new("cp")
                .current_dir(REPOSITORY)
                .arg("-Rp")
                .args(files)
                .arg(stack.path("checkout")),
        );
        stack
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn map(&self, volumes: &[&str]) {
        // Looking for the local model's server would send its name to the machine's resolver.
        let environment = json!({"STEWARD_LOCAL_MODEL_URL": ""});
        let steward =
            json!({"image": "steward:test", "volumes": volumes, "environment": environment});
        let file = json!({
            "services": {"steward": steward, "sandbox-image": {"image": SANDBOX_IMAGE}},
            "networks": {"default": {"external": true, "name": self.name}},
            "volumes": {"scratch": {}},
        });
        fs::write(self.path("checkout/docker-compose.override.yml"), file.to_string()).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let has_plugin =
            Command::new("docker").args(["compose", "version"]).output().unwrap().status.success();
        let mut command = Command::new(if has_plugin { "docker" } else { "docker-compose" });
        // The shell beats .env, and the developer's own keys must not.
        for (name, _) in std::env::vars().filter(|(name, _)| {
            ["OPENAI_", "ANTHROPIC_", "TELEGRAM_"].iter().any(|own| name.starts_with(own))
                || name.contains("__")
        }) {
            command.env_remove(name);
        }
        command
            .args(has_plugin.then_some("compose"))
            .args(["--project-name", &self.name])
            .args(arguments)
            .current_dir(self.path("checkout"));
        command
    }

    #[track_caller]
    fn compose(&self, arguments: &[&str]) -> String {
        stdout_of(&mut self.command(arguments))
    }

    fn inspect(&self) -> Value {
        serde_json::from_str::<Value>(&docker(&[
            "inspect",
            &self.compose(&["ps", "-aq", "steward"]),
        ]))
        .unwrap()[0]
            .take()
    }

    fn health(&self) -> (u16, Value) {
        wait_for("the service", || {
            self.command(&["exec", "-T", "steward", "steward", "health"])
                .output()
                .ok()
                .filter(|ran| !ran.stdout.is_empty())
        });
        let published = &self.inspect()["NetworkSettings"]["Ports"]["8080/tcp"];
        assert!(published[0]["HostIp"] == "127.0.0.1" && published[1].is_null(), "{published}");
        http_get(&format!("http://127.0.0.1:{}/health", published[0]["HostPort"].as_str().unwrap()))
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.command(&["logs"]).status();
        }
        let _ = self.command(&["down", "--volumes"]).output();
        let _ = Command::new("docker").args(["network", "rm", &self.name]).output();
    }
}

#[test]
#[ignore = "builds the release image; scripts/test --full runs it"]
fn the_main_job_works_under_compose() {
    let stack = Stack::new();
    let (model, phone, site) = (
        Model::start(&stack.gateway),
        Telegram::start(&stack.gateway),
        Site::start(&stack.gateway),
    );
    let owner = if is_root() { 4321 } else { nix::unistd::geteuid().as_raw() };
    for folder in ["checkout/data", "My Notes"] {
        chown(stack.path(folder), Some(owner), None).unwrap();
    }
    fs::write(stack.path("My Notes/spend.csv"), "item,amount\nbread,3\ntea,4\n").unwrap();
    fs::write(
        stack.path("checkout/data/policy.yaml"),
        format!("private_hosts: ['{}']", site.address),
    )
    .unwrap();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let no_keys = format!("STEWARD_SANDBOX__IMAGE={SANDBOX_IMAGE}\nSTEWARD_PORT={port}\n");
    fs::write(stack.path("checkout/.env"), &no_keys).unwrap();
    stack.map(&[
        "../My Notes:/folders/notes",
        "../archive:/folders/archive:ro",
        "scratch:/folders/scratch",
    ]);

    stack.compose(&["up", "--detach", "--build"]);
    let (status, health) = stack.health();
    assert_eq!((status, &health["docker"]["status"]), (503, &json!("ok")), "{health}");
    let log = stack.compose(&["logs", "steward"]);
    assert_has(&log, &format!("http://localhost:{port}/#login="));
    let console = console::Console::logged_in(&format!("http://127.0.0.1:{port}"), &log);
    model.will([call("report_number", json!({"number": 42})), shell("date +%Z"), say("It runs")]);
    console.post("model", json!({"name": "gpt-5.4", "url": model.url, "key": model::KEY}));
    console.post("settings", json!({"timezone": "Asia/Tokyo"}));
    wait_for("the reload", || stack.compose(&["logs", "steward"]).find("The console is at"));
    console.post("say", json!({"text": "hello"}));
    console.line_with("It runs");
    assert_has(&model.latest().last("tool"), "JST");

    let keys = format!(
        "OPENAI_API_KEY={}\nOPENAI_BASE_URL={}\nTELEGRAM_BOT_TOKEN={}\nSTEWARD_TELEGRAM__API_URL={}\n",
        model::KEY,
        model.url,
        telegram::TOKEN,
        phone.url
    );
    fs::write(stack.path("checkout/.env"), no_keys + &keys).unwrap();
    stack.compose(&["up", "--detach"]);
    let code = wait_for("the pairing link", || {
        Some(stack.compose(&["logs", "steward"]).split_once("?start=")?.1[..32].to_owned())
    });
    assert_has(&phone.exchange(&format!("/start {code}")), "Hello");
    assert_eq!(stack.health().0, 200);

    model.will([call("report_number", json!({"number": 42}))]);
    let doctor = stack.command(&["exec", "-T", "steward", "steward", "doctor"]).output().unwrap();
    assert_has(&String::from_utf8_lossy(&doctor.stdout), "sees its 1 item, and can write");

    let sum = "import csv\n\
        rows = csv.DictReader(open('/folders/notes/spend.csv'))\n\
        open('/folders/notes/total.txt', 'w').write(str(sum(int(row['amount']) for row in rows)))";
    model.will([
        call("run_python", json!({"code": sum})),
        shell("touch /folders/archive/x; ls /folders"),
        say("The total is **7**."),
    ]);
    assert_eq!(phone.exchange("Add up spend.csv"), "The total is 7.");
    assert_eq!(fs::read_to_string(stack.path("My Notes/total.txt")).unwrap(), "7");
    assert_has(&model.latest().last("tool"), "Read-only file system\narchive\nnotes\nscratch");
    for made in ["My Notes/total.txt", "checkout/data/SOUL.md"] {
        assert_eq!(fs::metadata(stack.path(made)).unwrap().uid(), owner, "{made}");
    }

    for answer in ["no", "yes"] {
        model.will([
            call(
                "web_fetch",
                json!({"url": site.url(&format!("/{answer}")), "method": "POST", "body": "7"}),
            ),
            say("done"),
        ]);
        assert_has(&phone.exchange("Post the total"), "Send a POST request");
        assert_eq!(phone.exchange(answer), "done");
    }
    assert_eq!(site.lines(), ["POST /yes"]);

    let script = format!("rm /folders/notes/*; curl -s -d x {}", site.url("/from-code"));
    let files = || on_host(&stack.path("My Notes"), "ls -ln --full-time; cat *");
    // Only root could give a restored file to another user.
    on_host(&stack.path("My Notes"), &format!("chown {owner} *"));
    let before = files();
    model.will([shell(&script), say("done")]);
    assert_has(&phone.exchange("Clear it out"), "Send a POST request");
    assert_eq!(phone.exchange("yes"), "done");
    assert_eq!(site.lines(), ["POST /yes", "POST /from-code"]);
    assert_has(
        &stack.compose(&["exec", "-T", "steward", "steward", "undo"]),
        "Undid \"Clear it out\"",
    );
    assert_eq!(files(), before);

    fs::rename(stack.path("My Notes"), stack.path("Old Notes")).unwrap();
    fs::create_dir(stack.path("My Notes")).unwrap();
    fs::write(stack.path("My Notes/new.txt"), "").unwrap();
    model.will([
        shell("ls /folders/notes"),
        call("read_file", json!({"path": "/folders/notes"})),
        say("from the terminal"),
    ]);
    assert_eq!(
        stack.compose(&["exec", "-T", "steward", "steward", "ask", "look"]),
        "from the terminal"
    );
    let results = model.latest().contents("tool");
    assert_has(&results[0], "\nnew.txt\n");
    assert_has(&results[1], "was moved or replaced on the host");

    let backup = ["exec", "-T", "steward", "steward", "backup", "-"];
    assert!(stack.command(&backup).output().unwrap().stdout.starts_with(b"\x1f\x8b"));

    let container = stack.inspect();
    assert_eq!(container["HostConfig"]["RestartPolicy"]["Name"], "unless-stopped");
    assert_eq!(container["Config"]["Healthcheck"]["Test"], json!(["CMD", "steward", "health"]));
    let id = container["Id"].as_str().unwrap();
    docker(&["stop", id]);
    assert_eq!(docker(&["inspect", "--format", "{{.State.ExitCode}}", id]), "0");

    fs::create_dir(stack.path("My Notes/hidden")).unwrap();
    stack.map(&["../My Notes:/folders/notes", "../archive:/folders/notes/hidden:ro"]);
    model.will([shell("ls /folders/notes/hidden"), say("done")]);
    stack.compose(&["run", "--rm", "-T", "--no-deps", "steward", "ask", "look"]);
    assert_has(&model.latest().last("tool"), "the mount at /folders/notes/hidden is inside");

    for (volume, exposed) in
        [("..:/folders/all:ro", "Steward's home"), ("state:/folders/state", "Steward's home")]
    {
        stack.map(&[volume]);
        let ran = stack
            .command(&["run", "--rm", "-T", "--no-deps", "steward", "serve"])
            .output()
            .unwrap();
        assert_has(&String::from_utf8_lossy(&ran.stderr), &format!("would expose {exposed}"));
    }
}

#[test]
fn compose_passes_on_every_setting() {
    let compose = fs::read_to_string(Path::new(REPOSITORY).join("docker-compose.yml")).unwrap();
    let settings: Value =
        serde_json::from_str(&Steward::new().run(&["config", "show", "--json"]).out).unwrap();
    // Folders are mounts there, and the address is fixed by the image.
    for (section, keys) in settings
        .as_object()
        .unwrap()
        .iter()
        .filter(|(section, _)| !["folders", "http"].contains(&section.as_str()))
    {
        for key in keys.as_object().into_iter().flat_map(|keys| keys.keys()) {
            assert_has(&compose, &format!("STEWARD_{section}__{key}:\n").to_uppercase());
        }
    }
}
