//! Builds the settings in force from the file and the environment, and checks them.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;

use super::environment::Environment;
use super::yaml::{self, Document};
use super::{
    Config, Given, Home, ModelConfig, ModelSpec, Provider, Servers, Short, UndoConfig, Zone,
};

const MAX_FALLBACKS: usize = 8;
const MAX_MEMBERS: usize = 100;
const SANE_TIME: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(24);

#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    /// The model, and then its fallbacks.
    pub models: Vec<ModelSpec>,
    pub servers: Servers,
    /// The keys that could be given in the console, and are set elsewhere.
    pub fixed: Vec<&'static str>,
    /// Lets later checks point at a line.
    pub source: Document,
}

impl Loaded {
    pub fn from_home(home: &Home) -> Result<Self> {
        Self::with_given(home, &Given::read(home)?)
    }

    pub fn with_given(home: &Home, given: &Given) -> Result<Self> {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self::new(Document::read(&home.config_file())?, variables, given)
    }

    fn new(
        mut source: Document,
        variables: impl IntoIterator<Item = (String, String)>,
        given: &Given,
    ) -> Result<Self> {
        let environment = Environment::new(variables, yaml::to_value(&Config::default())?);
        environment.expand_references(&mut source)?;
        environment.apply_overrides(&mut source);
        environment.fill(&mut source, "telegram.token", "TELEGRAM_BOT_TOKEN");
        // `TZ=:/etc/localtime` means the system's zone.
        if environment.get("TZ").is_some_and(|zone| !zone.trim_start_matches(':').starts_with('/'))
        {
            environment.fill(&mut source, "timezone", "TZ");
        }
        let fixed = given.fill(&mut source);

        let mut config: Config = source.decode()?;
        if source.get(&["timezone".into()]).is_none() {
            let system = iana_time_zone::get_timezone().ok();
            config.timezone = system.and_then(|name| Zone::try_from(name).ok()).unwrap_or_default();
        }
        if let Some((key, rule)) =
            out_of_range(&config).or(config.voice.fault()).or(config.backup.fault())
        {
            return Err(source.error_at(&key.split('.').collect::<Vec<_>>(), rule));
        }
        super::accounts::check(&config, &source)?;
        super::mcp::settle(&mut config.mcp, &source)?;
        let servers = servers(&environment)?;
        let models = models(&config.model, &servers, &source)?;
        Ok(Self { config, models, servers, fixed, source })
    }
}

/// A provider's key goes to the server that its sibling variable names, or to the provider.
fn servers(environment: &Environment) -> Result<Servers> {
    let mut servers = Servers {
        openai: environment.parse(&["OPENAI_BASE_URL", "OPENAI_API_BASE"])?,
        anthropic: environment.parse(&["ANTHROPIC_BASE_URL"])?,
        local: environment.parse(&["STEWARD_LOCAL_MODEL_URL"])?,
        // To llama.cpp, 0 means as much as the model can take.
        local_window: environment
            .get("STEWARD_LOCAL_CONTEXT")
            .and_then(|size| size.parse().ok())
            .filter(|size| *size > 0),
        keys: Vec::new(),
    };
    for (provider, variable) in
        [(Provider::OpenAi, "OPENAI_API_KEY"), (Provider::Anthropic, "ANTHROPIC_API_KEY")]
    {
        let url = servers.url_of(provider);
        servers.keys.extend(environment.parse(&[variable])?.map(|key| (url, key)));
    }
    Ok(servers)
}

fn models(first: &ModelConfig, servers: &Servers, source: &Document) -> Result<Vec<ModelSpec>> {
    let mut models = Vec::new();
    for config in [first].into_iter().chain(first.fallbacks.iter().map(|Short(config)| config)) {
        let mut path = vec!["model".to_owned()];
        if let Some(number) = models.len().checked_sub(1) {
            path.extend(["fallbacks".into(), number.to_string()]);
        }
        if let Some((key, rule)) = fault_of(config, !models.is_empty()) {
            return Err(source.error_at(&[path, vec![key.into()]].concat(), rule));
        }
        let resolved = servers.resolve(config, models.first());
        models.push(resolved.map_err(|why| source.error_at(&path, why))?);
    }
    Ok(models)
}

fn fault_of(model: &ModelConfig, is_fallback: bool) -> Option<(&'static str, &'static str)> {
    let mut prices = model
        .price
        .iter()
        .flat_map(|price| [price.input, price.output, price.cached.unwrap_or(0.0)]);
    let rules = [
        (
            model.name.as_ref().is_none_or(|name| !name.trim().is_empty()),
            "name",
            "must not be empty",
        ),
        (SANE_TIME.contains(&model.timeout), "timeout", "must be from 1s to 24h"),
        (
            (4096..=10_000_000).contains(&model.window),
            "window",
            "must be from 4096 to 10000000 tokens",
        ),
        (prices.all(|price| (0.0..=1e4).contains(&price)), "price", "must be from 0 to 10000"),
        (model.fallbacks.len() <= MAX_FALLBACKS, "fallbacks", "can name 8 models at most"),
        (!is_fallback || model.fallbacks.is_empty(), "fallbacks", "a fallback has none of its own"),
    ];
    rules.into_iter().find(|(holds, ..)| !holds).map(|(_, key, rule)| (key, rule))
}

fn out_of_range(config: &Config) -> Option<(&'static str, &'static str)> {
    let Config { sandbox, budget, telegram, undo, http, heartbeat, memory, .. } = config;
    let members: Vec<_> = telegram.members.iter().map(|Short(member)| member.id).collect();
    let is_listed_twice =
        |id| members.iter().chain(&telegram.owners).filter(|other| *other == id).count() > 1;
    let has_login = |remote: &str| {
        url::Url::parse(remote).is_ok_and(|url| {
            url.password().is_some()
                || (url.scheme().starts_with("http") && !url.username().is_empty())
        })
    };
    let is_bot_token =
        |token: &str| token.split_once(':').is_some_and(|(id, _)| id.parse::<u64>().is_ok());
    let rules = [
        (members.len() <= MAX_MEMBERS, "telegram.members", "can name 100 people at most"),
        (
            members.len() > MAX_MEMBERS || !members.iter().any(is_listed_twice),
            "telegram.members",
            "names someone twice, or an owner",
        ),
        (
            telegram.groups.iter().all(|id| *id < 0),
            "telegram.groups",
            "a group's id starts with a minus; /start in the group shows it",
        ),
        (
            http.token.as_ref().is_none_or(|token| token.expose().len() >= 16),
            "http.token",
            "must be at least 16 characters long",
        ),
        (
            telegram.token.as_ref().is_none_or(|token| is_bot_token(token.expose())),
            "telegram.token",
            "expected the whole token from BotFather, which looks like 123456:ABC-DEF",
        ),
        (!sandbox.image.trim().is_empty(), "sandbox.image", "must not be empty"),
        (sandbox.warm <= 16, "sandbox.warm", "must be from 0 to 16"),
        (SANE_TIME.contains(&sandbox.timeout), "sandbox.timeout", "must be from 1s to 24h"),
        (SANE_TIME.contains(&sandbox.max_timeout), "sandbox.max_timeout", "must be from 1s to 24h"),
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
        (SANE_TIME.contains(&heartbeat.every), "heartbeat.every", "must be from 1s to 24h"),
        (SANE_TIME.contains(&config.browser.idle), "browser.idle", "must be from 1s to 24h"),
        (heartbeat.daily_tokens > 0, "heartbeat.daily_tokens", "must be above 0"),
        (
            (ByteSize::kib(1)..=ByteSize::mib(1)).contains(&memory.budget),
            "memory.budget",
            "must be from 1KiB to 1MiB, with its unit",
        ),
        (
            memory.embedding_url.is_none() || memory.embedding_model.is_some(),
            "memory.embedding_url",
            "needs memory.embedding_model beside it",
        ),
        (
            memory.remote.as_ref().is_none_or(|remote| {
                !remote.starts_with('-') && !remote.contains("::") && !has_login(remote)
            }),
            "memory.remote",
            "expected a git URL or path with no password in it; a token goes in memory.remote_token",
        ),
        (budget.run_tokens > 0, "budget.run_tokens", "must be above 0"),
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

    fn load(text: &str, variables: &[(&str, &str)]) -> Result<Loaded> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        Loaded::new(
            Document::parse("config.yaml".as_ref(), text.into())?,
            variables,
            &Given::default(),
        )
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
            (
                "model:\n  fallbacks:\n  - a\n  - {nmae: b}",
                ":4: model.fallbacks.1.nmae: unknown key; did you mean `name`?",
            ),
            (
                "model:\n  fallbacks:\n  - window: 8",
                ":3: model.fallbacks.0.window: must be from 4096",
            ),
            (
                "telegram:\n  members: ['@sam']",
                ":2: telegram.members.0: expected a numeric user id",
            ),
            (
                "telegram:\n  owners: [1]\n  members: [{id: 1}]",
                ":3: telegram.members: names someone twice",
            ),
            ("heartbeat:\n  hours: 8-22", ":2: heartbeat.hours: expected hours such as"),
            ("telegram: {groups: [100]}", "starts with a minus"),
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
            ("STEWARD_MODEL__VISION", "false"),
            ("STEWARD_MODEL__PRICE", "{input: 1, output: 2.5}"),
            ("STEWARD_MODEL__FALLBACKS", "a,qwen3:8b"),
            ("STEWARD_TELEGRAM__MEMBERS", "3"),
            ("STEPS", "7"),
            ("TZ", "asia/tokyo"),
        ];
        let config = load("model: {name: other}\nsandbox:\nbudget:\n  steps: ${STEPS}", &variables)
            .unwrap()
            .config;
        assert_eq!(config.model.name.unwrap(), "4.10");
        assert!(!config.model.vision && config.model.price.unwrap().output == 2.5);
        assert_eq!(config.model.fallbacks[1].0.name.as_deref(), Some("qwen3:8b"));
        assert_eq!(config.telegram.members[0].0.id, 3);
        assert_eq!(config.telegram.owners, [1, 2]);
        let shared = load("model: {window: 9000, fallbacks: [b]}", &[]).unwrap().models.remove(1);
        assert_eq!(shared.settings.window, 9000);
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
        let sent = |text, variables: &[_]| load(text, variables).unwrap().models[0].key.is_some();
        assert!(sent("", &[key]));
        assert!(sent("", &[key, paired]));
        assert!(sent(other, &[key, paired]));
        assert!(!sent(other, &[key]));
        assert!(!sent("model: {base_url: 'https://api.openai.com/v1'}", &[key, paired]));
    }

    #[test]
    fn the_keys_that_are_set_choose_the_server_the_api_and_the_model() {
        let (openai, anthropic) = (("OPENAI_API_KEY", "o"), ("ANTHROPIC_API_KEY", "a"));
        let (own, local) =
            (("OPENAI_BASE_URL", "http://own"), ("STEWARD_LOCAL_MODEL_URL", "http://local"));
        for (text, variables, expected) in [
            ("", &[openai, local][..], "Responses gpt-6.2-sol api.openai.com o"),
            ("", &[anthropic], "Anthropic claude-sonnet-5-5 api.anthropic.com a"),
            ("", &[openai, anthropic], "Responses gpt-6.2-sol api.openai.com o"),
            ("", &[local], "Chat local local -"),
            ("", &[own, anthropic], "Chat gpt-5.4 own -"),
            ("name: claude-x", &[openai, anthropic], "Anthropic claude-x api.anthropic.com a"),
            ("name: claude-x", &[own, anthropic], "Chat claude-x own -"),
            ("api_key: sk-ant-1", &[own], "Chat gpt-5.4 own sk-ant-1"),
            (
                "fallbacks: [{name: gpt-x, api_key: sk-proj-1}]",
                &[own, openai],
                "not plain which server",
            ),
            ("fallbacks: [{name: llama, api_key: gsk_1}]", &[], "not plain which server"),
            ("api: chat", &[openai], "Chat gpt-5.4 api.openai.com o"),
            ("api: anthropic", &[own, openai], "Anthropic claude-sonnet-5-5 api.anthropic.com -"),
            ("api_key: sk-ant-1", &[], "Anthropic claude-sonnet-5-5 api.anthropic.com sk-ant-1"),
            (
                "api: anthropic, base_url: 'http://x'",
                &[anthropic],
                "Anthropic claude-sonnet-5-5 x -",
            ),
            (
                "fallbacks: [claude-x]",
                &[openai, anthropic],
                "Anthropic claude-x api.anthropic.com a",
            ),
            ("fallbacks: [gpt-x]", &[anthropic], "Responses gpt-x api.openai.com -"),
            ("fallbacks: [claude-x]", &[own, openai], "Chat claude-x own o"),
            ("fallbacks: [{name: b, base_url: 'http://x'}]", &[openai], "Chat b x -"),
            (
                "fallbacks: [{name: a/b, api_key: sk-or-1}]",
                &[openai],
                "Chat a/b openrouter.ai sk-or-1",
            ),
            (
                "fallbacks: [{name: deepseek-x, api_key: k}]",
                &[openai],
                "Chat deepseek-x api.deepseek.com k",
            ),
            ("fallbacks: [{name: deepseek-x, api_key: k}]", &[own], "not plain which server"),
            ("fallbacks: [{name: mistral, api_key: k}]", &[openai], "not plain which server"),
        ] {
            let found = load(&format!("model: {{{text}}}"), variables).map_or_else(
                |error| error.to_string(),
                |loaded| {
                    let ModelSpec { api, name, url, key, .. } = loaded.models.last().unwrap();
                    let key = key.as_ref().map_or("-", |key| key.expose());
                    format!("{api:?} {name} {} {key}", url.url().host_str().unwrap())
                },
            );
            assert!(found.contains(expected), "{text} with {variables:?} gave {found}");
        }
    }
}
