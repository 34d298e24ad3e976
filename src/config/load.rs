//! Builds the settings in force from the file and the environment, and checks them.

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;

use super::environment::Environment;
use super::yaml::{self, Document};
use super::{Config, Home, ServiceUrl, UndoConfig, Zone};

const BASE_URL_VARIABLES: [&str; 2] = ["OPENAI_BASE_URL", "OPENAI_API_BASE"];

#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    /// Lets later checks point at a line.
    pub source: Document,
}

impl Loaded {
    pub fn from_home(home: &Home) -> Result<Self> {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self::new(Document::read(&home.config_file())?, variables)
    }

    fn new(
        mut source: Document,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self> {
        let environment = Environment::new(variables, yaml::to_value(&Config::default())?);
        environment.expand_references(&mut source)?;
        environment.apply_overrides(&mut source);
        environment.fill(&mut source, "telegram.token", "TELEGRAM_BOT_TOKEN");
        for variable in BASE_URL_VARIABLES {
            environment.fill(&mut source, "model.base_url", variable);
        }
        // `TZ=:/etc/localtime` means the system's zone.
        if environment.get("TZ").is_some_and(|zone| !zone.trim_start_matches(':').starts_with('/'))
        {
            environment.fill(&mut source, "timezone", "TZ");
        }
        if openai_key_belongs_at(&source.decode::<Config>()?.model.base_url, &environment) {
            environment.fill(&mut source, "model.api_key", "OPENAI_API_KEY");
        }

        let mut config: Config = source.decode()?;
        if source.get(&["timezone".into()]).is_none() {
            let system = iana_time_zone::get_timezone().ok();
            config.timezone = system.and_then(|name| Zone::try_from(name).ok()).unwrap_or_default();
        }
        match out_of_range(&config) {
            Some((key, rule)) => Err(source.error_at(&key.split('.').collect::<Vec<_>>(), rule)),
            None => Ok(Self { config, source }),
        }
    }
}

/// `OPENAI_API_KEY` goes to the server that its sibling variable names, or to OpenAI; nowhere else.
fn openai_key_belongs_at(url: &ServiceUrl, environment: &Environment) -> bool {
    match BASE_URL_VARIABLES.iter().find_map(|variable| environment.get(variable)) {
        Some(named) => ServiceUrl::try_from(named.to_owned()).is_ok_and(|named| named == *url),
        None => url.is_openai(),
    }
}

fn out_of_range(config: &Config) -> Option<(&'static str, &'static str)> {
    let Config { model, sandbox, budget, telegram, undo, .. } = config;
    let sane_time = Duration::from_secs(1)..=Duration::from_hours(24);
    let is_bot_token =
        |token: &str| token.split_once(':').is_some_and(|(id, _)| id.parse::<u64>().is_ok());
    let rules = [
        (!model.name.trim().is_empty(), "model.name", "must not be empty"),
        (sane_time.contains(&model.timeout), "model.timeout", "must be from 1s to 24h"),
        (
            telegram.token.as_ref().is_none_or(|token| is_bot_token(token.expose())),
            "telegram.token",
            "expected the whole token from BotFather, which looks like 123456:ABC-DEF",
        ),
        (!sandbox.image.trim().is_empty(), "sandbox.image", "must not be empty"),
        (sandbox.warm <= 16, "sandbox.warm", "must be from 0 to 16"),
        (sane_time.contains(&sandbox.timeout), "sandbox.timeout", "must be from 1s to 24h"),
        (sane_time.contains(&sandbox.max_timeout), "sandbox.max_timeout", "must be from 1s to 24h"),
        (sandbox.timeout <= sandbox.max_timeout, "sandbox.timeout", "is above sandbox.max_timeout"),
        (
            (ByteSize::mib(32)..=ByteSize::tib(1)).contains(&sandbox.memory),
            "sandbox.memory",
            "must be from 32MiB to 1TiB, with its unit",
        ),
        ((0.1..=1024.0).contains(&sandbox.cpus), "sandbox.cpus", "must be from 0.1 to 1024"),
        (
            (16..=100_000).contains(&sandbox.processes),
            "sandbox.processes",
            "must be from 16 to 100000",
        ),
        ((1..=1000).contains(&budget.steps), "budget.steps", "must be from 1 to 1000"),
        (budget.daily_tokens > 0, "budget.daily_tokens", "must be above 0"),
        (budget.outward_writes <= 100_000, "budget.outward_writes", "must be from 0 to 100000"),
        (
            (UndoConfig::LEAST_KEEP..=Duration::from_hours(3650 * 24)).contains(&undo.keep),
            "undo.keep",
            "must be from 7d to 3650d",
        ),
    ];
    rules.into_iter().find(|(holds, ..)| !holds).map(|(_, key, rule)| (key, rule))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str, variables: &[(&str, &str)]) -> Result<Config> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        Ok(Loaded::new(Document::parse("config.yaml".as_ref(), text.into())?, variables)?.config)
    }

    #[test]
    fn errors_name_the_line_and_the_cure() {
        for (text, expected) in [
            ("\nmodle:\n  name: x", "config.yaml:2: modle: unknown key; did you mean `model`?"),
            (
                "sandbox:\n  warm: 1\n  Timeout: 1m",
                ":3: sandbox.Timeout: unknown key; did you mean `timeout`?",
            ),
            ("sandbox:\n  timeout: 90", ":2: sandbox.timeout: expected a duration with its unit"),
            ("sandbox:\n  warm: 99", ":2: sandbox.warm: must be from 0 to 16"),
            (
                "telegram:\n  owners:\n    - 1\n    - '@me'",
                ":4: telegram.owners.1: expected a whole number",
            ),
            (
                "folders:\n  a: {path: x, access: RW}",
                ":2: folders.a.access: unknown value; did you mean `rw`?",
            ),
            ("folders:\n  a: ~/Notes", ":2: folders.a: expected a folder such as"),
            ("timezone: UTC\ntimezone: UTC", "duplicate entry"),
            ("model:\n  name: x\n base_url: y", "config.yaml:3: not valid YAML"),
            (
                "model:\n  api_key: ${NOPE}",
                ":2: model.api_key: the environment variable NOPE is not set",
            ),
            ("model:\n\tname: x", "line 2 is indented with a tab"),
            ("timezone:\u{a0}UTC\nmodel: {}", "line 1 has a non-breaking space"),
            ("timezone: Mars/Olympus", ":1: timezone: expected a time zone"),
            ("model: {base_url: 'localhost:11434'}", "expected a URL that starts with http"),
        ] {
            let error = load(text, &[]).unwrap_err().to_string();
            assert!(error.contains(expected), "{text:?} gave {error}");
        }
    }

    #[test]
    fn a_misplaced_secret_is_not_echoed() {
        for text in [
            "telegram: sk-hunter2",
            "telegram: {owners: sk-hunter2}",
            "model: {api: sk-hunter2}",
            "model: {api_key:sk-hunter2}",
            "model: {api_key: '${sk-hunter2}'}",
            "model: {api_key: !!int sk-hunter2}",
        ] {
            let error = load(text, &[]).unwrap_err().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn the_environment_beats_the_file_and_keeps_each_keys_type() {
        let variables = [
            ("STEWARD_MODEL__NAME", "4.10"),
            ("STEWARD_TELEGRAM__OWNERS", "1, 2"),
            ("STEWARD_SANDBOX__IMAGE", ""),
            ("STEPS", "7"),
            ("TZ", "asia/tokyo"),
        ];
        let config =
            load("model: {name: other}\nsandbox:\nbudget:\n  steps: ${STEPS}", &variables).unwrap();
        assert_eq!(config.model.name, "4.10");
        assert_eq!(config.telegram.owners, [1, 2]);
        assert_eq!(config.sandbox.image, "steward-sandbox");
        assert_eq!(config.budget.steps, 7);
        assert_eq!(config.timezone.0, chrono_tz::Asia::Tokyo);

        let error = load("", &[("STEWARD_MODEL__NAEM", "x")]).unwrap_err().to_string();
        assert!(error.starts_with("environment variable STEWARD_MODEL__NAEM"), "{error}");
    }

    #[test]
    fn the_openai_key_never_goes_to_another_provider() {
        let key = ("OPENAI_API_KEY", "sk-1\n");
        let paired = ("OPENAI_BASE_URL", "https://other.example/v1/");
        let other = "model: {base_url: 'https://other.example/v1'}";
        let sent = |text, variables: &[_]| load(text, variables).unwrap().model.api_key.is_some();
        assert!(sent("", &[key]));
        assert!(sent("", &[key, paired]));
        assert!(sent(other, &[key, paired]));
        assert!(!sent(other, &[key]));
        assert!(!sent("model: {base_url: 'https://api.openai.com/v1'}", &[key, paired]));
    }
}
