//! An OpenClaw home: `~/.openclaw`, and the workspace of its default agent.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::jobs::{Job, MAX_JOBS, Schedule, list_of};
use super::models::Wanted;
use super::source::{Source, hide_keys_in, items, keys_but, word, words};
use super::{Found, Left};
use crate::backup::Temporary;
use crate::memory::{MEMORY, USER};
use crate::tasks::Work;

/// The second is from before the project was renamed.
const SETTINGS: [&str; 2] = ["openclaw.json", "clawdbot.json"];
const DATABASE: &str = "state/openclaw.sqlite";
const MAX_DATABASE_BYTES: u64 = 4 << 30;
const MAX_NOTE_DEPTH: usize = 5;
const ITS_TOOLS: &str = "it is written for OpenClaw's tools; move what still holds to SOUL.md";
const UNUSED: [(&str, &str); 3] = [
    ("AGENTS.md", ITS_TOOLS),
    ("TOOLS.md", ITS_TOOLS),
    ("HEARTBEAT.md", "it would start running; copy it into Steward's HEARTBEAT.md for that"),
];

pub fn is_home(source: &Source) -> bool {
    SETTINGS.iter().any(|name| source.has(name))
}

/// `scratch` is where its database may be copied.
pub fn read(
    source: &Source,
    given: Option<Source>,
    scratch: &Path,
    left: &mut Left,
) -> Result<Found> {
    let file = SETTINGS.into_iter().find(|name| source.has(name)).unwrap_or_default();
    let config = source.json(file).with_context(|| format!("cannot read {file}"))?;
    for variables in [&config["env"], &config["env"]["vars"]].into_iter().flat_map(Value::as_object)
    {
        for (name, value) in variables {
            if let Some(value) = word(value) {
                source.define(name.clone(), value)?;
            }
        }
    }
    source.read_dotenv(left)?;
    let (defaults, agents) = (&config["agents"]["defaults"], items(&config["agents"]["list"]));
    let agent = agents.iter().find(|agent| agent["default"] == true).or(agents.first());
    let agent = agent.unwrap_or(&config["agents"]["entries"]["main"]);
    let id = word(&agent["id"]).unwrap_or("main".into());
    let setting = |key: &str| agent.get(key).unwrap_or(&defaults[key]);
    let skills = config["skills"]["entries"].as_object().into_iter().flatten();
    let mut found = Found {
        timezone: word(&defaults["userTimezone"]),
        servers: config["mcp"]["servers"].clone(),
        skills_off: skills
            .filter(|(_, it)| it["enabled"] == false)
            .map(|(name, _)| name.clone())
            .collect(),
        jobs: jobs(source, &id, scratch, left),
        ..Found::default()
    };
    let workspace = given.map_or_else(|| workspace_in(source, word(setting("workspace"))), Ok);
    if let Some(workspace) = left.unless_ok("The workspace", workspace) {
        read_workspace(&workspace, &mut found, left);
    }
    found.skill_folders.push((source.clone(), "skills"));
    read_telegram(source, &config["channels"]["telegram"], &mut found, left);

    let logins = source.json_or_note(&format!("agents/{id}/agent/auth-profiles.json"), left);
    [&config, &logins].into_iter().for_each(|settings| hide_keys_in("", settings));
    let model = setting("model");
    let names =
        word(model).or(word(&model["primary"])).into_iter().chain(words(&model["fallbacks"]));
    found.models = names.map(|name| wanted(&name, &config, &logins)).collect();

    let others = agents.iter().filter_map(|other| word(&other["id"])).filter(|other| *other != id);
    left.note_all("Other agents", others.chain(keys_but(&config["agents"]["entries"], &[&id])));
    left.note_all("Other channels", keys_but(&config["channels"], &["telegram"]));
    let known = ["agents", "channels", "env", "mcp", "meta", "models", "skills", "wizard"];
    left.note_all("Other settings", keys_but(&config, &known));
    left.note_all("Other files", source.names_but(&[file, "cron", "skills", "workspace"]));
    Ok(found)
}

/// The home may have been copied from another machine, whose paths its settings still have.
fn workspace_in(source: &Source, set: Option<String>) -> Result<Source> {
    let set = set.unwrap_or("workspace".into());
    let within = Path::new(&set).strip_prefix(&source.path).ok();
    let within = within.or(set.split_once("/.openclaw/").map(|(_, rest)| Path::new(rest)));
    let found = source.folder(within.unwrap_or(Path::new(&set))).ok().flatten();
    found.with_context(|| format!("{set} is not within the folder; name it with --workspace"))
}

fn read_workspace(workspace: &Source, found: &mut Found, left: &mut Left) {
    let persona = ["SOUL.md", "IDENTITY.md"].map(|name| workspace.text_or_note(name, left));
    found.persona = persona.each_ref().map(|text| text.trim()).join("\n\n");
    found.facts = [USER, MEMORY].map(|file| (file, workspace.text_or_note(file, left))).into();
    found.unused = UNUSED.map(|(name, why)| (name, workspace.text_or_note(name, left), why)).into();
    found.skill_folders = ["skills", ".agents/skills"].map(|name| (workspace.clone(), name)).into();
    let mut pending = vec!["memory".to_owned()];
    while let Some(path) = pending.pop() {
        let names = workspace.folder(&path).and_then(|it| it.map(|it| it.names()).transpose());
        for name in left.unless_ok(&path, names).flatten().unwrap_or_default() {
            let path = format!("{path}/{name}");
            let is_folder = workspace.dir().symlink_metadata(&path).is_ok_and(|it| it.is_dir());
            if is_folder && path.matches('/').count() <= MAX_NOTE_DEPTH {
                pending.push(path);
            } else if name.ends_with(".md") {
                let text = workspace.text_or_note(&path, left);
                found.notes.push((path.replacen("memory/", "", 1), text));
            } else {
                left.note(&path, "only Markdown, up to 5 folders deep, is memory");
            }
        }
    }
    let known = ["SOUL.md", "IDENTITY.md", USER, MEMORY, "memory", "skills"];
    let known = [&known[..], &UNUSED.map(|(name, _)| name)].concat();
    left.note_all("Other files of the workspace", workspace.names_but(&known));
}

fn read_telegram(source: &Source, telegram: &Value, found: &mut Found, left: &mut Left) {
    let account = &telegram["accounts"]["default"];
    let setting = |key: &str| account.get(key).unwrap_or(&telegram[key]);
    let token = left.unless_ok("The bot's token", source.resolve(setting("botToken"))).flatten();
    found.bot_token = token.or(source.variable("TELEGRAM_BOT_TOKEN"));
    if found.bot_token.is_none() && !setting("tokenFile").is_null() {
        left.note("The bot's token", "it is in a tokenFile, which is not read");
    }
    let mut users = words(setting("allowFrom"));
    for file in ["telegram-default-allowFrom.json", "telegram-allowFrom.json"] {
        users
            .extend(words(&source.json_or_note(&format!("credentials/{file}"), left)["allowFrom"]));
    }
    let id = |user: &String| user.trim_start_matches("telegram:").trim_start_matches("tg:").into();
    found.telegram_users = users.iter().map(id).collect();
    left.note_all("Other bots", keys_but(&telegram["accounts"], &["default"]));
    left.note_all("Telegram groups", keys_but(setting("groups"), &["*"]));
}

fn wanted(name: &str, config: &Value, logins: &Value) -> Wanted {
    let mut aliased = config["agents"]["defaults"]["models"].as_object().into_iter().flatten();
    let name = aliased.find(|(_, it)| it["alias"] == name).map_or(name, |(name, _)| name);
    let (provider, name) = name.split_once('/').unwrap_or(("", name));
    let own = &config["models"]["providers"][provider];
    let mut logins = logins["profiles"].as_object().into_iter().flat_map(|all| all.values());
    let login = logins.find(|login| login["provider"] == provider && login["type"] == "api_key");
    let key =
        own.get("apiKey").or(login.and_then(|login| login.get("key").or(login.get("keyRef"))));
    Wanted {
        name: name.into(),
        provider: if own["baseUrl"].is_null() { provider } else { "custom" }.into(),
        url: own["baseUrl"].clone(),
        key: key.cloned().unwrap_or_default(),
        api: word(&own["api"]).unwrap_or_default(),
    }
}

fn jobs(source: &Source, agent: &str, scratch: &Path, left: &mut Left) -> Vec<Job> {
    let stored = left.unless_ok(DATABASE, stored_jobs(source, scratch)).unwrap_or_default();
    let listed = source.json_or_note("cron/jobs.json", left);
    stored.iter().chain(list_of(&listed)).map(|job| job_of(job, agent)).collect()
}

/// From a copy, since SQLite writes beside a database even to read it.
fn stored_jobs(source: &Source, scratch: &Path) -> Result<Vec<Value>> {
    let scratch = Temporary::within(scratch)?;
    for ending in ["", "-wal"] {
        let Some(file) = source.file(&format!("{DATABASE}{ending}"))? else { break };
        ensure!(file.metadata()?.len() <= MAX_DATABASE_BYTES, "it is over the limit of 4 GiB");
        let mut copy = std::fs::File::create(scratch.0.join(format!("copy{ending}")))?;
        std::io::copy(&mut file.take(MAX_DATABASE_BYTES), &mut copy)?;
    }
    let database = rusqlite::Connection::open(scratch.0.join("copy"))?;
    if !database.table_exists(None, "cron_jobs")? {
        return Ok(Vec::new());
    }
    let mut query =
        database.prepare("SELECT job_id, substr(job_json, 1, 100000) FROM cron_jobs")?;
    let rows = query.query_map([], |row| {
        let (id, json): (String, String) = row.try_into()?;
        let job = serde_json::from_str::<Value>(&json).ok().filter(|job| job["id"].is_string());
        Ok(job.unwrap_or(serde_json::json!({"id": id})))
    })?;
    Ok(rows.take(MAX_JOBS + 1).collect::<Result<_, _>>()?)
}

fn job_of(job: &Value, agent: &str) -> Job {
    let (when, payload) = (&job["schedule"], &job["payload"]);
    let in_seconds =
        |time: &Value| time.as_f64().map(|milliseconds| (milliseconds / 1000.0) as i64);
    let (seconds, next) =
        (|key: &str| in_seconds(&when[key]), in_seconds(&job["state"]["nextRunAtMs"]));
    let schedule = match when["kind"].as_str() {
        // With six fields, the first is the second.
        Some("cron") => word(&when["expr"]).map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let line =
                if let ["0", _, _, _, _, _] = fields[..] { fields[1..].join(" ") } else { line };
            Schedule::Cron { line, next }
        }),
        Some("at") => {
            let older = seconds("atMs").and_then(|time| chrono::DateTime::from_timestamp(time, 0));
            word(&when["at"]).or(older.map(|time| time.to_rfc3339())).map(Schedule::At)
        }
        Some("every") => {
            let anchor = seconds("anchorMs").or(next).or(in_seconds(&job["createdAtMs"]));
            seconds("everyMs").map(|seconds| Schedule::Every { seconds, anchor })
        }
        _ => None,
    };
    let work = match payload["kind"].as_str() {
        _ if !job["trigger"].is_null() => {
            Err(anyhow!("a script of OpenClaw's decides when it runs"))
        }
        Some("systemEvent" | "agentTurn") => {
            let prompt = word(&payload["text"]).or(word(&payload["message"]));
            prompt.map(Work::Prompt).context("it has no prompt")
        }
        _ => Err(anyhow!("it is no prompt, but work for OpenClaw itself")),
    };
    let dropped = [
        ("its recipient", !job["delivery"]["to"].is_null() || !payload["to"].is_null()),
        ("its silence: it will report to you", job["delivery"]["mode"] == "none"),
        ("its own agent", word(&job["agentId"]).is_some_and(|own| own != agent)),
        ("its own model", !payload["model"].is_null()),
        ("its limit on tools", !payload["toolsAllow"].is_null()),
    ];
    // To OpenClaw, a single time with no offset is in UTC.
    let zone = word(&when["tz"]).or((when["kind"] == "at").then(|| "UTC".into()));
    Job::new(job, schedule, zone, work, &dropped)
}
