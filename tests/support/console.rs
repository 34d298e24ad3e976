//! The console, by its requests or in real Chromium.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::{BROWSER_IMAGE, CLIENT, RUNTIME, Steward, exchange, wait_for};

pub struct Console {
    url: String,
    pub login: String,
}

impl Steward {
    #[track_caller]
    pub fn console(&self) -> Console {
        Console::logged_in(&self.url(""), &self.run(&["console"]).out)
    }
}

impl Console {
    /// With the first link in `printed`.
    #[track_caller]
    pub fn logged_in(origin: &str, printed: &str) -> Self {
        let mut console = Self { url: format!("{origin}/console/api"), login: String::new() };
        let code = printed.split_once("#login=").unwrap().1.split_whitespace().next();
        console.login = console.post("login", json!({"secret": code})).as_str().unwrap().into();
        console
    }

    /// With no body, a GET.
    pub fn ask(&self, path: &str, body: Option<&Value>, headers: &[(&str, &str)]) -> (u16, String) {
        let url = format!("{}/{path}", self.url);
        let request = body.map_or(CLIENT.get(&url), |body| {
            CLIENT.post(&url).header("content-type", "application/json").body(body.to_string())
        });
        exchange(headers.iter().fold(request.bearer_auth(&self.login), |request, (name, value)| {
            request.header(*name, *value)
        }))
    }

    #[track_caller]
    fn json(&self, path: &str, body: Option<&Value>) -> Value {
        let (status, text) = self.ask(path, body, &[]);
        assert_eq!(status, 200, "{path}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.json(path, None)
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.json(path, Some(&body))
    }

    #[track_caller]
    pub fn refusal(&self, path: &str, body: Value) -> String {
        let (status, text) = self.ask(path, Some(&body), &[]);
        assert_eq!(status, 400, "{path}: {text}");
        text
    }

    /// The first news of a page that has just been opened: all lines, and the open questions.
    pub fn state(&self) -> Value {
        RUNTIME.block_on(async {
            let mut response = CLIENT
                .get(format!("{}/events?after=0", self.url))
                .bearer_auth(&self.login)
                .send()
                .await
                .unwrap();
            let mut read = Vec::new();
            loop {
                read.extend(response.chunk().await.unwrap().unwrap());
                let mut whole = read
                    .split_inclusive(|byte| *byte == b'\n')
                    .filter(|line| line.ends_with(b"\n"));
                if let Some(state) = whole.find(|line| !line.starts_with(b"{\"progress")) {
                    return serde_json::from_slice(state).unwrap();
                }
            }
        })
    }

    #[track_caller]
    pub fn question(&self) -> Value {
        wait_for("a question", || self.state()["questions"].get(0).cloned())
    }

    #[track_caller]
    pub fn line_with(&self, part: &str) -> Value {
        wait_for(part, || {
            self.state()["lines"]
                .as_array()?
                .iter()
                .find(|line| line["role"] != "owner" && line.to_string().contains(part))
                .cloned()
        })
    }
}

/// Steward's own driver, on this machine's network, so that a page is found by what a screen reader is told.
pub struct Visitor {
    driver: Child,
    answers: Lines<BufReader<ChildStdout>>,
    origin: String,
}

impl Visitor {
    pub fn at(url: &str) -> Self {
        let options =
            "run --rm -i --network host --tmpfs /workspace -e http_proxy=direct://".split(' ');
        let mut driver = Command::new("docker")
            .args(options)
            .arg(BROWSER_IMAGE)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let answers = BufReader::new(driver.stdout.take().unwrap()).lines();
        let mut visitor = Self { driver, answers, origin: url.split("/#").next().unwrap().into() };
        visitor.open(url);
        visitor
    }

    #[track_caller]
    fn ask(&mut self, mut command: Value) -> String {
        (command["tab"], command["origin"]) = ("own".into(), self.origin.clone().into());
        writeln!(self.driver.stdin.as_ref().unwrap(), "{command}").unwrap();
        let answer: Value = serde_json::from_str(&self.answers.next().unwrap().unwrap()).unwrap();
        assert!(answer["error"].is_null(), "{command}: {answer}");
        answer["outline"].as_str().unwrap_or_default().into()
    }

    pub fn open(&mut self, url: &str) {
        self.ask(json!({"do": "open", "url": url, "is_held": false, "link": null}));
    }

    /// Returns the page's outline once it has `part`.
    #[track_caller]
    pub fn sees(&mut self, part: &str) -> String {
        let mut outline = String::new();
        for _ in 0..200 {
            outline = self.ask(json!({"do": "read", "wait": 0, "scroll": 0}));
            if outline.contains(part) {
                break;
            }
        }
        super::assert_has(&outline, part);
        outline
    }

    #[track_caller]
    fn find(&mut self, label: &str) -> u32 {
        self.sees(label)
            .rsplit_once(label)
            .unwrap()
            .0
            .rsplit('[')
            .next()
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub fn clicks(&mut self, label: &str) {
        let found = self.find(label);
        self.ask(json!({"do": "click", "refs": [found]}));
    }

    #[track_caller]
    pub fn types(&mut self, label: &str, text: &str, enter: bool) {
        let found = self.find(label);
        self.ask(json!({"do": "type", "refs": [found], "texts": [text], "enter": enter}));
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.driver.wait();
    }
}
