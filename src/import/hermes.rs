//! A Hermes home: `~/.hermes`, or one of its profiles.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::jobs::{Job, Schedule, list_of, script_work};
use super::models::Wanted;
use super::source::{Source, hide_keys_in, items, keys_but, word, words};
use super::{Found, Left};
use crate::config::yaml::Document;
use crate::memory::{MEMORY, USER};
use crate::tasks::{SILENCE, Work};

const KNOWN_FILES: [&str; 6] = ["SOUL.md", "config.yaml", "cron", "memories", "scripts", "skills"];
const KNOWN_KEYS: [&str; 8] = [
    "_config_version",
    "custom_providers",
    "fallback_providers",
    "mcp_servers",
    "model",
    "providers",
    "skills",
    "timezone",
];

pub fn is_home(source: &Source) -> bool {
    let has_settings = source.has("config.yaml") && !source.has("policy.yaml");
    has_settings || source.has("memories") || source.has("cron/jobs.json")
}

pub fn read(source: &Source, left: &mut Left) -> Result<Found> {
    source.read_dotenv(left)?;
    let parse = |text| Document::parse("config.yaml".as_ref(), text)?.decode::<Value>();
    let config = source.text("config.yaml").and_then(parse).context("cannot read its settings")?;
    hide_keys_in("", &config);
    let mut found = Found {
        persona: source.text_or_note("SOUL.md", left),
        skill_folders: vec![(source.clone(), "skills")],
        skills_off: words(&config["skills"]["disabled"]),
        timezone: source.variable("HERMES_TIMEZONE").or(word(&config["timezone"])),
        bot_token: source.variable("TELEGRAM_BOT_TOKEN"),
        telegram_users: telegram_users(source, &config, left),
        servers: config["mcp_servers"].clone(),
        ..Found::default()
    };
    for file in [USER, MEMORY] {
        let text = source.text_or_note(&format!("memories/{file}"), left);
        let lines: Vec<_> = text.lines().collect();
        let entries = lines.split(|line| line.trim() == "§").map(|lines| lines.join("\n  "));
        let entries = entries.filter(|entry| !entry.trim().is_empty());
        let item = |entry: String| format!("- {}\n", entry.trim().trim_start_matches("- "));
        found.facts.push((file, entries.map(item).collect()));
    }
    // Those that come with Hermes are written for its tools.
    let bundled = source.text_or_note("skills/.bundled_manifest", left);
    found
        .skills_off
        .extend(bundled.lines().filter_map(|line| Some(line.split(':').next()?.into())));
    let models = [&config["model"]].into_iter().chain(items(&config["fallback_providers"]));
    found.models = models.filter_map(|model| wanted(model, &config, source)).collect();
    let jobs = source.json_or_note("cron/jobs.json", left);
    found.jobs = list_of(&jobs).iter().map(|job| job_of(job, source)).collect();
    left.note_all("Other settings", keys_but(&config, &KNOWN_KEYS));
    left.note_all("Other files", source.names_but(&KNOWN_FILES));
    Ok(found)
}

fn telegram_users(source: &Source, config: &Value, left: &mut Left) -> Vec<String> {
    let mut users = words(&source.variable("TELEGRAM_ALLOWED_USERS").into());
    users.extend(words(&config["telegram"]["allow_from"]));
    for folder in ["platforms/pairing", "pairing"] {
        let paired = source.json_or_note(&format!("{folder}/telegram-approved.json"), left);
        users.extend(keys_but(&paired, &[]));
    }
    // Reports go to the owner's chat.
    let home = source.variable("TELEGRAM_HOME_CHANNEL");
    users.sort_by_key(|user| Some(user) != home.as_ref());
    users
}

fn wanted(model: &Value, config: &Value, source: &Source) -> Option<Wanted> {
    let provider = word(&model["provider"]).filter(|provider| provider != "auto");
    let id = provider.as_deref().unwrap_or_default().trim_start_matches("custom:");
    let is_named = |entry: &&Value| {
        word(&entry["name"]).is_some_and(|name| name.replace(' ', "-").eq_ignore_ascii_case(id))
    };
    let own = items(&config["custom_providers"]).iter().find(is_named);
    let own = own.unwrap_or(&config["providers"][id]);
    let setting = |keys: &[&str]| {
        let mut all =
            [model, own].into_iter().flat_map(|from| keys.iter().map(move |key| &from[key]));
        all.find(|value| word(value).is_some()).cloned().unwrap_or_default()
    };
    let by_variable =
        word(&setting(&["key_env", "api_key_env"])).map(|name| format!("${{{name}}}"));
    let mut wanted = Wanted {
        name: word(model).or(word(&setting(&["default", "model", "default_model"])))?,
        provider: if own.is_null() { id } else { "custom" }.into(),
        url: setting(&["base_url", "url", "api"]),
        key: by_variable.map_or(setting(&["api_key"]), Value::from),
        api: word(&setting(&["api_mode", "transport"])).unwrap_or_default(),
    };
    if wanted.url.is_null() && ["", "custom"].contains(&id) {
        wanted.url = source.variable("OPENAI_BASE_URL").into();
        if wanted.url.is_string() && wanted.key.is_null() {
            wanted.key = source.variable("OPENAI_API_KEY").into();
        }
    }
    Some(wanted)
}

fn job_of(job: &Value, source: &Source) -> Job {
    let when = &job["schedule"];
    let next = word(&job["next_run_at"])
        .and_then(|time| Some(chrono::DateTime::parse_from_rfc3339(&time).ok()?.timestamp()));
    let schedule = match when["kind"].as_str() {
        Some("cron") => word(&when["expr"]).map(|line| Schedule::Cron { line, next }),
        Some("once") => word(&when["run_at"]).map(Schedule::At),
        Some("interval") => when["minutes"]
            .as_f64()
            .map(|minutes| Schedule::Every { seconds: (minutes * 60.0) as i64, anchor: next }),
        _ => None,
    };
    let is_elsewhere = |to: String| match &*to {
        "origin" => word(&job["origin"]["platform"]).is_some_and(|from| from != "telegram"),
        to => to != "telegram",
    };
    let work = work_of(job, source);
    let has_gate = matches!(&work, Ok(Work::Script(script)) if script.source.contains("wakeAgent"));
    let dropped = [
        ("its recipient", word(&job["deliver"]).is_some_and(is_elsewhere)),
        ("wakeAgent: have its script print nothing instead", has_gate),
        ("its own model", !job["model"].is_null()),
        ("its folder", !job["workdir"].is_null()),
        ("other jobs' output", !job["context_from"].is_null()),
        ("its limit on tools", !job["enabled_toolsets"].is_null()),
        ("its number of runs", when["kind"] != "once" && !job["repeat"]["times"].is_null()),
    ];
    Job::new(job, schedule, None, work, &dropped)
}

fn work_of(job: &Value, source: &Source) -> Result<Work> {
    let skills = words(job.get("skills").unwrap_or(&job["skill"]));
    let skills = (!skills.is_empty()).then(|| format!("Use these skills: {}.", skills.join(", ")));
    let prompt = word(&job["prompt"]).map(|prompt| prompt.replace("[SILENT]", SILENCE));
    let prompt = skills.into_iter().chain(prompt).reduce(|first, rest| first + "\n\n" + &rest);
    let Some(script) = word(&job["script"]) else {
        return prompt.map(Work::Prompt).context("it has no prompt");
    };
    let name = script.rsplit_once("/scripts/").map_or(&*script, |(_, name)| name);
    let Some(scripts) = source.folder("scripts")? else { bail!("its script is missing") };
    let code = scripts.text(name).context("its script")?;
    ensure!(!code.trim().is_empty(), "its script is missing");
    script_work(name, code, prompt.filter(|_| job["no_agent"] != true))
}
