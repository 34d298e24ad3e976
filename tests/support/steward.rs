//! One install of the real binary, in a folder of its own, wired to the doubles.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::model::{KEY, calls};
use super::telegram::TOKEN;
use super::{Model, OWNER, SANDBOX_IMAGE, Site, Telegram, docker, say, wait_for};

/// A value for `steward secret set`.
pub const SECRET: &str = "s3cr3t/T0ken+0123456789";
pub const APIS: [&str; 3] = ["chat", "responses", "anthropic"];
const LOOPBACK: &str = "127.0.0.1";

pub struct Steward {
    pub model: Model,
    pub telegram: Telegram,
    /// Listed in `private_hosts`.
    pub site: Site,
    pub env: BTreeMap<&'static str, String>,
    pub service: Option<Child>,
    was_killed: bool,
    folder: tempfile::TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// What came of a run in Telegram.
pub struct Talk {
    pub results: Vec<String>,
    pub questions: Vec<String>,
}

static FAKE_INTERNET: LazyLock<String> = LazyLock::new(|| {
    let library = format!("{}/libfake_internet.so", env!("CARGO_TARGET_TMPDIR"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/fake_internet.rs");
    let options = ["--edition=2024", "--crate-type=cdylib", "-Dwarnings", source, "-o", &library];
    super::stdout_of(Command::new("rustc").args(options));
    library
});

impl Steward {
    /// Maps `notes` read-write and `archive` read-only. Nothing runs yet.
    pub fn new() -> Self {
        let (model, telegram, site) =
            (Model::start(LOOPBACK), Telegram::start(LOOPBACK), Site::start(LOOPBACK));
        let folder = tempfile::tempdir().unwrap();
        let env = BTreeMap::from([
            ("STEWARD_HOME", folder.path().join("home").display().to_string()),
            ("OPENAI_API_KEY", KEY.into()),
            ("OPENAI_BASE_URL", model.url.clone()),
            ("TELEGRAM_BOT_TOKEN", TOKEN.into()),
            ("STEWARD_TELEGRAM__API_URL", telegram.url.clone()),
            ("STEWARD_TELEGRAM__OWNERS", OWNER.to_string()),
            ("STEWARD_HTTP__LISTEN", format!("{LOOPBACK}:0")),
            ("STEWARD_SANDBOX__IMAGE", SANDBOX_IMAGE.into()),
            ("STEWARD_SANDBOX__WARM", "0".into()),
            // Or a test that runs at night would have requests that it does not expect.
            ("STEWARD_MEMORY__REFLECTION", "false".into()),
            ("STEWARD_UNDO__MIN_FREE", "1MiB".into()),
            ("SSL_CERT_FILE", folder.path().join("authority.pem").display().to_string()),
            ("RUST_LOG", "trace".into()),
        ]);
        let steward = Self { model, telegram, site, env, service: None, was_killed: false, folder };
        steward.write(
            "home/config.yaml",
            "folders:\n  notes: {path: ../notes}\n  archive: {path: ../archive, access: ro}\n",
        );
        steward.policy("");
        steward.write("authority.pem", super::tls::AUTHORITY.pem());
        steward.write("notes/todo.md", "buy milk\n");
        steward.write("archive/old.md", "old\n");
        steward
    }

    pub fn with(mut self, variable: &'static str, value: &str) -> Self {
        self.env.insert(variable, value.into());
        self
    }

    pub fn speaking(self, api: &str) -> Self {
        let url = self.model.url.clone();
        self.with("STEWARD_MODEL__API", api).with("STEWARD_MODEL__BASE_URL", &url)
    }

    /// Adds to config.yaml.
    pub fn configured(self, more: &str) -> Self {
        self.write("home/config.yaml", self.read("home/config.yaml") + more);
        self
    }

    /// Names in `.test` become public hosts, and the file `lookups` lists each name looked up.
    pub fn online(self) -> Self {
        let lookups = self.path("lookups").display().to_string();
        self.with("LD_PRELOAD", &FAKE_INTERNET).with("LOOKUPS_FILE", &lookups)
    }

    pub fn serving(mut self) -> Self {
        self.serve();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn policy(&self, more: &str) {
        self.write("home/policy.yaml", format!("private_hosts: ['{}']\n{more}", self.site.address));
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_steward"));
        let finds_docker =
            |(name, _): &(String, String)| name == "HOME" || name.starts_with("DOCKER_");
        command
            .args(arguments)
            .env_clear()
            .envs(std::env::vars().filter(finds_docker))
            .envs(&self.env);
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        let mut command = self.command(arguments);
        command
            .env_remove("RUST_LOG")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    pub fn run_with_input(&self, arguments: &[&str], input: &str) -> Ran {
        let mut child = self.spawn(arguments);
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), out, err }
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.run_with_input(arguments, "")
    }

    /// Has the model make these calls in one step after `message`, and returns their results.
    #[track_caller]
    pub fn results_after(&self, message: &str, wanted: &[(&str, Value)]) -> Vec<String> {
        self.model.will([calls(wanted), say("done")]);
        let ran = self.run(&["ask", message]);
        assert_eq!(ran.out.lines().last(), Some("done"), "{ran:?}");
        self.model.latest().contents("tool")
    }

    /// The same in Telegram, where `answer` picks the button for each question.
    #[track_caller]
    pub fn talk(
        &self,
        message: &str,
        wanted: &[(&str, Value)],
        mut answer: impl FnMut(&str) -> &'static str,
    ) -> Talk {
        self.model.will([calls(wanted), say("done")]);
        self.telegram.write(message);
        let mut questions = Vec::new();
        loop {
            let sent = self.telegram.next();
            if !sent.buttons().is_empty() {
                self.telegram.press(OWNER, &sent, answer(&sent.text));
                questions.push(sent.text);
            } else if sent.text == "done" {
                let mut results = self.model.latest().contents("tool");
                return Talk {
                    results: results.split_off(results.len() - wanted.len()),
                    questions,
                };
            } else {
                assert!(
                    sent.request["file"].is_object() || sent.text.contains("/share/"),
                    "{}",
                    sent.text
                );
            }
        }
    }

    /// One call, with the same answer to every question.
    #[track_caller]
    pub fn answering(&self, button: &'static str, wanted: (&str, Value)) -> (String, Vec<String>) {
        let mut talk = self.talk("go", &[wanted], |_| button);
        (talk.results.remove(0), talk.questions)
    }

    #[track_caller]
    pub fn set_secret(&self, name: &str, host: &str, value: &str) {
        let ran = self.run_with_input(&["secret", "set", name, "--host", host], value);
        assert_eq!(ran.code, 0, "{ran:?}");
    }

    #[track_caller]
    pub fn result_of(&self, tool: &str, arguments: Value) -> String {
        self.results_after("go", &[(tool, arguments)]).remove(0)
    }

    #[track_caller]
    pub fn shell(&self, command: &str) -> String {
        self.result_of("run_shell", serde_json::json!({"command": command}))
    }

    pub fn serve(&mut self) {
        let log = fs::File::create(self.path("log")).unwrap();
        let mut child =
            self.command(&["serve"]).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        wait_for("the service", || {
            assert!(child.try_wait().unwrap().is_none(), "{}", self.log());
            self.log().contains("/health").then_some(())
        });
        self.service = Some(child);
    }

    pub fn signal(&mut self, signal: Signal) -> ExitStatus {
        self.was_killed |= signal == Signal::SIGKILL;
        let mut child = self.service.take().unwrap();
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        child.wait().unwrap()
    }

    pub fn crash_and_restart(&mut self) {
        self.signal(Signal::SIGKILL);
        self.serve();
    }

    /// At a moment when no message could be sent twice.
    pub fn crash_once_delivered(&mut self) {
        let is_delivered =
            |health: Value| health["store"]["detail"].as_str().unwrap().contains("; 0 waiting");
        wait_for("the outbox to empty", || is_delivered(self.health().1).then_some(()));
        self.crash_and_restart();
    }

    pub fn log(&self) -> String {
        self.read("log")
    }

    pub fn url(&self, path: &str) -> String {
        let log = self.log();
        log.split_whitespace().find_map(|word| word.strip_suffix("/health")).unwrap().to_owned()
            + path
    }

    pub fn health(&self) -> (u16, Value) {
        super::http_get(&self.url("/health"))
    }

    /// The first column of each row.
    pub fn query(&self, sql: &str) -> Vec<String> {
        let database = rusqlite::Connection::open(self.path("home/state/steward.db")).unwrap();
        let mut query = database.prepare(sql).unwrap();
        query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    /// Each hit as `PATH:LINE TEXT`.
    #[track_caller]
    pub fn search(&self, arguments: &[&str]) -> Vec<String> {
        let ran = self.run(&[&["memory", "search", "--json"], arguments].concat());
        let hits: Vec<Value> = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
        hits.iter()
            .map(|hit| {
                format!(
                    "{}:{} {}",
                    hit["path"].as_str().unwrap(),
                    hit["line"],
                    hit["text"].as_str().unwrap()
                )
            })
            .collect()
    }

    /// Each entry as `ACTION DECISION OUTCOME`.
    pub fn audit(&self) -> Vec<String> {
        let entries: Vec<Value> =
            serde_json::from_str(&self.run(&["audit", "--json"]).out).unwrap();
        entries
            .iter()
            .map(|entry| {
                ["action", "decision", "outcome"].map(|key| entry[key].as_str().unwrap()).join(" ")
            })
            .collect()
    }

    pub fn label(&self) -> String {
        let lock = fs::metadata(self.path("home/state/lock"))
            .map_or(0, |lock| std::os::unix::fs::MetadataExt::ino(&lock));
        format!("steward.install={}-{lock}", self.read("home/.install-id").trim())
    }

    /// The ids of this install's containers, in any state.
    pub fn containers(&self) -> Vec<String> {
        docker(&["ps", "-aq", "--filter", &format!("label={}", self.label())])
            .lines()
            .map(String::from)
            .collect()
    }

    /// Waits until this many containers are running.
    pub fn running(&self, count: usize) -> Vec<String> {
        wait_for("containers", || {
            let ids = docker(&["ps", "-q", "--filter", &format!("label={}", self.label())]);
            Some(ids.lines().map(String::from).collect::<Vec<_>>()).filter(|ids| ids.len() == count)
        })
    }
}

impl Drop for Steward {
    fn drop(&mut self) {
        if self.service.is_some() {
            self.signal(Signal::SIGTERM);
        }
        // A container that was paused at the kill waits for a next start, which may not have come.
        if self.was_killed {
            let _ = Command::new("docker").args(["rm", "--force"]).args(self.containers()).output();
        }
        let log = self.log();
        if std::thread::panicking() {
            return eprintln!("Steward's log:\n{log}");
        }
        // The log is at its most talkative, so every test checks this.
        let secrets = [KEY, SECRET, TOKEN.split_once(':').unwrap().1, "panicked"];
        assert!(!secrets.iter().any(|secret| log.contains(secret)), "{log}");
    }
}
