//! The skills that come with Steward.

use super::Package;

macro_rules! bundle {
    ($name:literal: $($file:literal),+) => {
        ($name, &[$(($file, include_str!(concat!("../../skills/", $name, "/", $file)))),+])
    };
}

const BUNDLED: [(&str, &[(&str, &str)]); 6] = [
    bundle!("home-assistant": "SKILL.md", "plugin.yaml", "home_assistant.py"),
    bundle!("morning-briefing": "SKILL.md"),
    bundle!("read-it-later": "SKILL.md"),
    bundle!("verified-script": "SKILL.md"),
    bundle!("video": "SKILL.md", "plugin.yaml", "video.py"),
    bundle!("weather": "SKILL.md", "plugin.yaml", "weather.py"),
];

impl Package {
    pub fn bundled_names() -> impl Iterator<Item = &'static str> {
        BUNDLED.into_iter().map(|(name, _)| name)
    }

    pub fn bundled(name: &str) -> Option<Self> {
        let (_, files) =
            BUNDLED.into_iter().find(|(own, _)| own.eq_ignore_ascii_case(name.trim()))?;
        let mut package = Self::default();
        package.files.extend(
            files.iter().map(|(path, text)| (path.to_string(), (text.as_bytes().into(), false))),
        );
        Some(package)
    }
}
