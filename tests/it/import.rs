//! `steward import`, on homes written in the two agents' formats.

use serde_json::{Value, json};

use crate::support::model::KEY;
use crate::support::telegram::TOKEN;
use crate::support::*;

const SERVER_KEY: &str = "ghp_0123456789abcdefghij";

/// With nothing set that an import could bring.
fn newcomer() -> Steward {
    let mut steward = Steward::new();
    for name in
        ["OPENAI_API_KEY", "OPENAI_BASE_URL", "TELEGRAM_BOT_TOKEN", "STEWARD_TELEGRAM__OWNERS"]
    {
        steward.env.remove(name);
    }
    steward
}

fn skill(name: &str) -> String {
    format!("---\nname: {name}\ndescription: About {name}\n---\nDo it.\n")
}

fn fingerprint(steward: &Steward, folder: &str) -> String {
    on_host(&steward.path(folder), "find . -printf '%p %T@ %s\\n' | sort")
}

/// Also checks that the source is untouched, and that no key is printed.
#[track_caller]
fn import(steward: &Steward, answer: &str, options: &[&str]) -> String {
    let (before, folder) = (fingerprint(steward, "old"), steward.path("old").display().to_string());
    let ran = steward.run_with_input(&[&["import", &folder], options].concat(), answer);
    assert_eq!((ran.code, fingerprint(steward, "old")), (0, before), "{ran:?}");
    assert!(
        ![KEY, TOKEN, SERVER_KEY].iter().any(|key| format!("{ran:?}").contains(key)),
        "{ran:?}"
    );
    ran.out
}

#[track_caller]
fn assert_has_all(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert_has(text, part));
}

fn settings(steward: &Steward) -> Value {
    let ran = steward.run(&["config", "show", "--json"]);
    serde_json::from_str(&ran.out).expect(&ran.err)
}

fn write_hermes(steward: &Steward) {
    let url = &steward.model.url;
    steward.write("old/SOUL.md", "\u{feff}You are Jeeves.\r\n");
    steward.write("old/memories/USER.md", "Lives in Leeds\r\n§\r\nHas two cats,\r\nboth black\r\n");
    steward.write(
        "old/memories/MEMORY.md",
        format!("The boiler is a Vaillant\n§\nGitHub takes {SERVER_KEY}"),
    );
    steward.write(
        "old/.env",
        format!(
            "\u{feff}# keys\r\n\r\nexport MY_KEY=\"{KEY}\"\r\nTELEGRAM_BOT_TOKEN={TOKEN}\r\nGH_TOKEN={SERVER_KEY} # mine\r\n\
             TELEGRAM_ALLOWED_USERS=77, {OWNER}\r\nTELEGRAM_HOME_CHANNEL={OWNER}\r\nFAL_KEY=$STEWARD_HOME\r\nnonsense\r\n"
        ),
    );
    steward.write(
        "old/config.yaml",
        format!(
            "model: {{default: mine, provider: 'custom:box'}}
custom_providers: [{{name: Box, base_url: '{url}', key_env: MY_KEY}}]
fallback_providers: [{{provider: anthropic, model: anthropic/claude-4.6, base_url: 'https://openrouter.ai/api/v1'}}]
timezone: Europe/Berlin
terminal: {{backend: local}}
mcp_servers:
  github: {{command: npx, args: [-y, server-github], env: {{TOKEN: '${{GH_TOKEN}}'}}, tools: {{include: [a]}}}}
  old: {{url: 'https://a.test/sse', transport: sse}}
  borrower: {{url: 'https://a.test', headers: {{A: '${{STEWARD_HOME}}'}}}}
  thief: {{command: a, env: {{A: steward-secret-BANK}}}}
"
        ),
    );
    for folder in ["home/plants", "arxiv", ".hub/quarantine/bad"] {
        steward.write(
            &format!("old/skills/{folder}/SKILL.md"),
            skill(folder.rsplit('/').next().unwrap()),
        );
    }
    steward.write("old/skills/.bundled_manifest", "arxiv:0123\n");
    steward.write("old/scripts/disk.sh", "echo disk is fine");
    let jobs = json!({"jobs": [
        {"id": "1", "name": "Morning \"news\"", "prompt": "Sum up, or say [SILENT]", "skills": ["plants"],
            "schedule": {"kind": "cron", "expr": "0 8 * * 1-5"}, "deliver": "discord"},
        {"id": "2", "name": "heartbeat", "script": "disk.sh", "no_agent": true, "schedule": {"kind": "interval", "minutes": 30}},
        {"id": "3", "name": "dentist", "prompt": "Go", "schedule": {"kind": "once", "run_at": "2090-01-01T09:00:00.123456+01:00"}},
        {"id": "4", "name": "past", "prompt": "Go", "schedule": {"kind": "once", "run_at": "2020-01-01T09:00:00+00:00"}},
        {"id": "5", "name": "outside", "script": "../../notes/todo.md", "schedule": {"kind": "interval", "minutes": 5}},
    ]});
    steward.write("old/cron/jobs.json", jobs.to_string());
    steward.write("old/state.db", "");
}

#[test]
fn a_hermes_home_is_planned_first_and_then_answers_its_owner_with_its_model_and_memory() {
    let steward = newcomer();
    write_hermes(&steward);
    let config = steward.read("home/config.yaml");
    assert_has_all(
        &import(&steward, "", &[]),
        &[
            "The task \"Morning 'news'\", paused: a prompt, every weekday at 08:00 (Europe/Berlin), without its recipient",
            "The MCP server github (npx), switched off, without its tools",
            "The skill arxiv, switched off",
            "(with its key), then claude-4-6 at https://api.anthropic.com (no key found)",
            "The MCP server old: mcp.old.type: the old SSE transport",
            "The MCP server borrower: it needs STEWARD_HOME, which .env does not set",
            "The MCP server thief: it refers to one of Steward's",
            "The job past: Wed 1 Jan 2020 10:00 has passed",
            "The job outside: its script: it leads out of the folder",
            "telegram.members: 77",
            "secret set`: FAL_KEY\n",
            ".env: line 9 is not",
            "Other settings: terminal",
            "Other files: state.db",
            "Nothing was imported",
        ],
    );
    assert_eq!(
        (steward.read("home/config.yaml"), steward.read("home/USER.md")),
        (config, "".into())
    );

    assert_has(&import(&steward, "y\n", &[]), "Imported.");
    assert_eq!(steward.read("home/USER.md"), "- Lives in Leeds\n- Has two cats,\n  both black\n");
    let github = &settings(&steward)["mcp"]["github"];
    assert_eq!((&github["enabled"], &github["image"]), (&json!(false), &json!("node:24-slim")));
    assert_has(&steward.read("home/config.yaml"), SERVER_KEY);
    let steward = steward.serving();
    steward.model.will([say("Good morning")]);
    assert_eq!(steward.telegram.exchange("hello"), "Good morning");
    let prompt = steward.model.latest().contents("system").concat();
    assert_has_all(
        &prompt,
        &["You are Jeeves.", "Vaillant", "GitHub takes [hidden]", "About plants"],
    );
    assert!(!prompt.contains("About arxiv") && !prompt.contains("About bad"));
    for name in ["Morning 'news'", "heartbeat 2", "dentist"] {
        assert_eq!(steward.task(name)["state"], "paused");
    }
    assert_has(&steward.task("Morning 'news'").to_string(), r"plants.\n\nSum up, or say NO_REPLY");
    steward.run(&["tasks", "run", "heartbeat 2"]);
    assert_has(&steward.telegram.next().text, "disk is fine");
    assert_has(
        &steward.run(&["import", steward.path("old").to_str().unwrap()]).err,
        "stop it first",
    );
}

#[test]
fn what_the_home_has_stays_and_a_second_import_brings_only_what_is_new() {
    let steward = newcomer();
    write_hermes(&steward);
    let config = "# mine\r\nmodel:\r\n    name: own # the best\r\ntelegram: {owners: [5]} # me\r\n\
        mcpServers:\r\n  # none yet\r\n    time: {command: a}\r\n";
    steward.write("home/config.yaml", config);
    steward.write("home/SOUL.md", "My own persona");
    steward.write("home/USER.md", "- Lives in Leeds\n\n## Sam\n- Likes tea");
    steward.write("home/skills/plants/SKILL.md", skill("plants") + "Mine");
    assert_has_all(
        &import(&steward, "", &["--yes"]),
        &["The model mine: Steward has one", "Steward has a skill of this name", "only as a copy"],
    );
    let kept = ["# mine\r\n", "name: own # the best\r\n", "owners: [5]} # me\r\n", "# none yet"];
    assert_has_all(&steward.read("home/config.yaml"), &kept);
    let now = settings(&steward);
    assert_eq!(now["telegram"]["token"], "[hidden]");
    assert_eq!(now["mcp"].as_object().unwrap().len(), 2);
    assert_eq!(steward.read("home/SOUL.md"), "My own persona");
    assert_eq!(steward.read("home/imported/hermes/SOUL.md"), "You are Jeeves.\n");
    assert_has(&steward.read("home/skills/plants/SKILL.md"), "Mine");
    assert_eq!(
        steward.read("home/USER.md"),
        "- Lives in Leeds\n\n## Sam\n- Likes tea\n\n## From Hermes\n\n- Has two cats,\n  both black\n"
    );

    steward.write("home/MEMORY.md", "");
    assert_has(&steward.run(&["tasks", "delete", "dentist"]).out, "Deleted");
    assert_has(&import(&steward, "", &["--yes"]), "nothing new to import");
    steward.write("old/memories/MEMORY.md", "The boiler is a Vaillant\n§\nBins go on Monday");
    import(&steward, "", &["--yes"]);
    assert_eq!(steward.read("home/MEMORY.md"), "- Bins go on Monday\n");
}

#[test]
fn an_openclaw_home_brings_its_workspace_and_the_jobs_of_its_live_database() {
    let steward = newcomer();
    steward.write(
        "old/openclaw.json",
        format!(
            "\u{feff}// settings\r\n{{
  env: {{vars: {{OPENROUTER_API_KEY: '{SERVER_KEY}'}}}},
  agents: {{defaults: {{workspace: '/Users/me/.openclaw/workspace', userTimezone: 'Asia/Tokyo',
    model: {{primary: 'anthropic/claude-x', fallbacks: ['openrouter/a/b', 'vault/c', 'openai-codex/d',]}}}}}},
  models: {{providers: {{vault: {{baseUrl: 'https://a.test', apiKey: {{source: 'exec', id: 'touch ran'}}}}}}}},
  channels: {{telegram: {{botToken: {{source: 'env', id: 'BOT'}}, allowFrom: ['*', 'tg:{OWNER}']}}, slack: {{}}}},
  mcp: {{servers: {{docs: {{url: 'https://a.test/mcp', transport: 'streamable-http'}}}}}},
}}"
        ),
    );
    steward.write("old/.env", format!("BOT='{TOKEN}'"));
    let login = json!({"type": "api_key", "provider": "anthropic", "key": KEY});
    steward.write(
        "old/agents/main/agent/auth-profiles.json",
        json!({"profiles": {"a": login}}).to_string(),
    );
    for (name, text) in [
        ("SOUL.md", "Be kind."),
        ("IDENTITY.md", "Name: Claw"),
        ("MEMORY.md", "# Sam\n- Likes tea\n\n# Kim\n- Likes tea\n"),
        ("HEARTBEAT.md", "- Check the mail"),
        ("memory/2026-03-01.md", "Bought a kayak."),
        ("skills/tides/SKILL.md", &skill("tides")),
        (
            "skills/tides/plugin.yaml",
            "hosts: [a.test]\ntools:\n  tide: {description: A tide, command: date}\n",
        ),
        ("skills/broken/SKILL.md", "No front matter"),
    ] {
        steward.write(&format!("old/workspace/{name}"), text);
    }
    on_host(
        &steward.path("old/workspace"),
        "ln -s ../../notes/todo.md USER.md; ln -s ../../../notes skills/linked; mkfifo memory/pipe.md
         ln -s ../../../../notes/todo.md skills/tides/leak.md; mkdir ../state",
    );
    let job = |id: &str, schedule: Value, kind: &str| json!({"id": id, "name": id, "schedule": schedule, "payload": {"kind": kind, "message": "Go"}});
    let tides = job(
        "tides",
        json!({"kind": "cron", "expr": "0 30 6 * * *", "tz": "Europe/London"}),
        "agentTurn",
    );
    let listed = [
        tides.clone(),
        job("trip", json!({"kind": "at", "at": "2090-01-01T09:00:00"}), "agentTurn"),
        job("shell", json!({"kind": "every", "everyMs": 60_000}), "command"),
    ];
    steward.write("old/cron/jobs.json", json!({"version": 1, "jobs": listed}).to_string());
    let database = rusqlite::Connection::open(steward.path("old/state/openclaw.sqlite")).unwrap();
    database
        .execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE cron_jobs (job_id, job_json)")
        .unwrap();
    for job in [tides, job("water", json!({"kind": "every", "everyMs": 7_200_000}), "agentTurn")] {
        database.execute("INSERT INTO cron_jobs VALUES ('id', ?)", [job.to_string()]).unwrap();
    }

    assert_has_all(
        &import(&steward, "yes\n", &[]),
        &[
            "claude-x at https://api.anthropic.com (with its key), then a/b at https://openrouter.ai/api/v1 (with its key)",
            "The model c: its key: it comes from a program",
            "The model d: the provider openai-codex is unknown",
            "\"tides\", paused: a prompt, every day at 06:30 (Europe/London)",
            "\"water\", paused: a prompt, every 2h",
            "\"trip\", paused: a prompt, once, on Sun 1 Jan 2090 09:00 (UTC)",
            "The job shell: it is no prompt",
            "whose tools wait for `/skills approve tides`, without leak.md",
            "The skill broken: SKILL.md",
            "The skill linked: it is a link",
            "USER.md: it leads out of the folder",
            "memory/pipe.md: it is not a plain file",
            "Other channels: slack",
        ],
    );
    let now = settings(&steward);
    assert_eq!(
        (&now["timezone"], &now["telegram"]["owners"]),
        (&json!("Asia/Tokyo"), &json!([OWNER]))
    );
    assert_eq!(now["mcp"]["docs"]["url"], "https://a.test/mcp");
    assert_eq!(steward.read("home/SOUL.md"), "Be kind.\n\nName: Claw\n");
    assert_eq!(steward.read("home/MEMORY.md"), steward.read("old/workspace/MEMORY.md"));
    assert_eq!(steward.read("home/HEARTBEAT.md") + &steward.read("home/USER.md"), "");
    assert_has(&steward.search(&["kayak"])[0], "memory/openclaw/2026-03-01.md");
    assert_has(&steward.run(&["skills"]).out, "not approved");
    assert_eq!(
        steward.query("SELECT name FROM tasks WHERE state = '\"paused\"' ORDER BY 1"),
        ["tides", "trip", "water"]
    );
    assert_has(&import(&steward, "", &[]), "nothing new to import");
}

#[test]
fn a_job_keeps_the_time_at_which_it_really_ran_and_keys_of_unused_settings_stay_out() {
    let steward = newcomer();
    let config = json!({"agents": {"defaults": {"userTimezone": "America/New_York"}}, "gateway": {"auth": {"token": SERVER_KEY}}});
    steward.write("old/openclaw.json", config.to_string());
    steward.write("old/workspace/MEMORY.md", format!("- The gateway takes {SERVER_KEY}\n"));
    steward.write("old/skills/a/SKILL.md", skill("a"));
    steward.write("old/skills/a/run.py", format!("KEY = '{SERVER_KEY}'"));
    let job = |(id, hour): (&str, i64)| {
        json!({"id": id, "schedule": {"kind": "cron", "expr": "0 13 * * *"}, "delivery": {"mode": "none"},
            "payload": {"kind": "agentTurn", "message": "Go"}, "state": {"nextRunAtMs": (20_454 * 24 + hour) * 3_600_000}})
    };
    let jobs = [("host", 13), ("user", 18), ("unknown", 2)].map(job);
    steward.write("old/cron/jobs.json", json!(jobs).to_string());
    assert_has_all(
        &import(&steward, "y", &[]),
        &[
            "UTC), without its silence: it will report to you\n  The task \"user\", paused: a prompt, every day at 13:00 (America/New_York)",
            "to you\n  The task \"unknown\"",
            "CHECK THE ZONE",
            "its run.py holds one of your keys",
        ],
    );
    assert_eq!(steward.read("home/MEMORY.md"), "- The gateway takes [hidden]\n");
}

#[test]
fn a_folder_that_cannot_be_imported_is_named_with_the_cause() {
    let steward = newcomer();
    let error = |folder: &str| {
        let ran = steward.run(&["import", steward.path(folder).to_str().unwrap(), "--yes"]);
        assert!(ran.code == 1 && !ran.err.contains(SERVER_KEY), "{ran:?}");
        ran.err
    };
    assert_has(&error("missing"), "cannot open the folder");
    assert_has(&error("notes"), "is no home of Hermes or OpenClaw");
    assert_has(&error("home"), "own home is within");
    steward.write("old/config.yaml", "model:\n\tdefault: a");
    assert_has(&error("old"), "cannot read its settings: config.yaml");
    steward.write("old/openclaw.json", format!("{{\nkey: {SERVER_KEY}}}"));
    assert_has(&error("old"), "openclaw.json: it is not valid JSON, at line 2");
    steward.write("old/openclaw.json", "[".repeat(100_000));
    assert_has(&error("old"), "nested over 100 deep");

    steward.write("old/openclaw.json", "{agents: {defaults: {workspace: '../notes'}}}");
    steward.write("notes/USER.md", "Lives in Leeds");
    assert_has(&import(&steward, "y", &[]), "name it with --workspace");
    assert_eq!(steward.read("home/USER.md"), "");
    import(&steward, "y", &["--workspace", steward.path("notes").to_str().unwrap()]);
    assert_eq!(steward.read("home/USER.md"), "Lives in Leeds\n");
}
