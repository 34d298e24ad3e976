//! SKILL.md. It is read as people write it, and written as agentskills.io specifies.

use anyhow::{Context, Result, ensure};

use crate::config::yaml::{self, Value};
use crate::text;

pub const FILE: &str = "SKILL.md";
const LONGEST_NAME: usize = 64;
const LONGEST_DESCRIPTION: usize = 1024;
const MAX_FRONT_MATTER_BYTES: usize = 16 * 1024;

pub struct Manifest<'a> {
    front_matter: &'a str,
    pub body: &'a str,
}

impl<'a> Manifest<'a> {
    pub fn of(text: &'a str) -> Result<Self> {
        let text = text.trim_start();
        let ends = text.split_inclusive('\n').scan(0, |end, line| {
            *end += line.len();
            Some((*end - line.len()..*end, line))
        });
        let mut rules = ends.filter(|(_, line)| line.trim_end() == "---").map(|(bytes, _)| bytes);
        let opening = rules.next().filter(|rule| rule.start == 0);
        let opening =
            opening.context("it does not start with front matter, after a line of ---")?;
        let closing = rules.next().context("its front matter does not end with a line of ---")?;
        ensure!(
            closing.start <= MAX_FRONT_MATTER_BYTES,
            "its front matter is over the limit of 16 KiB"
        );
        Ok(Self {
            front_matter: &text[opening.end..closing.start],
            body: text[closing.end..].trim(),
        })
    }

    /// Each key in small letters, with the text after its colon. They are read one by one, since
    /// much real front matter is not valid YAML as a whole.
    pub fn fields(&self) -> Vec<(String, String)> {
        let mut fields = Vec::<(String, String)>::new();
        for line in self.front_matter.lines().filter(|line| !line.starts_with('#')) {
            let goes_on =
                line.is_empty() || line.starts_with(char::is_whitespace) || line.starts_with("- ");
            match fields.last_mut() {
                Some((_, value)) if goes_on => *value += &format!("\n{line}"),
                None if line.trim().is_empty() => {}
                _ => {
                    let (key, value) = line.split_once(':').unwrap_or((line, ""));
                    fields
                        .push((key.trim().trim_matches(['"', '\'']).to_lowercase(), value.into()));
                }
            }
        }
        fields
    }

    pub fn field(&self, name: &str) -> Option<String> {
        self.fields().into_iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn description(&self) -> Result<String> {
        let value = self.field("description").unwrap_or_default();
        // Plain text is taken whole: YAML would refuse a colon in it, and cut it at a #.
        let decoded = Some(&value)
            .filter(|value| value.trim_start().starts_with(['"', '\'', '>', '|']))
            .and_then(|value| yaml::parse_inline(&format!("key: {value}\n")))
            .and_then(|entry| entry["key"].as_str().map(String::from));
        let description = text::one_line(&decoded.unwrap_or(value));
        ensure!(!description.is_empty(), "its front matter has no description");
        Ok(description.chars().take(LONGEST_DESCRIPTION).collect())
    }

    /// Whether other agents would load it too, from a folder with this name.
    pub fn check(&self, folder: &str) -> Result<()> {
        let fields = yaml::parse_inline(self.front_matter).filter(Value::is_mapping);
        let fields =
            fields.context("its front matter is not valid YAML; put the description in quotes")?;
        ensure!(
            fields["name"].as_str() == Some(folder),
            "its front matter needs `name: \"{folder}\"`"
        );
        let length = fields["description"].as_str().map_or(0, |text| text.trim().chars().count());
        ensure!(
            (1..=LONGEST_DESCRIPTION).contains(&length),
            "it needs a description of 1 to {LONGEST_DESCRIPTION} characters"
        );
        ensure!(!self.body.is_empty(), "it has no instructions after its front matter");
        self.description().map(drop)
    }
}

pub fn check_name(name: &str) -> Result<()> {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    ensure!(
        name.len() <= LONGEST_NAME && name.split('-').all(is_word),
        "a skill's name is 1 to {LONGEST_NAME} small letters, digits and single hyphens"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn description_in(text: &str) -> String {
        Manifest::of(text)
            .and_then(|found| found.description())
            .unwrap_or_else(|why| why.to_string())
    }

    #[test]
    fn a_description_is_read_however_it_is_written() {
        for (field, expected) in [
            ("description: Use when: asked", "Use when: asked"),
            ("description: >-\n  Two\n  lines\n\n  and more", "Two lines and more"),
            ("description: |\n  Kept\n  apart", "Kept apart"),
            ("description: Mends issue #12", "Mends issue #12"),
            ("Description:\n  Below\n  the key", "Below the key"),
            ("description: \"Say \\\"hi\\\"\" # a comment", "Say \"hi\""),
            ("description: 'It''s: so'", "It's: so"),
            ("description: \"Quick\" notes", "\"Quick\" notes"),
            ("metadata:\n  description: inner\nhint: [a] [b]\ndescription: outer", "outer"),
            ("description:", "its front matter has no description"),
            ("description: \"\"", "its front matter has no description"),
        ] {
            let text = format!("\n--- \nname: a\n{field}\nlicense: MIT\n---\nBody\n---\n");
            assert_eq!(description_in(&text), expected, "{field}");
        }
        assert!(description_in("# Title\n---\ndescription: a\n---").contains("does not start"));
        assert!(description_in("---\ndescription: a").contains("does not end"));
    }

    #[test]
    fn whatever_a_yaml_writer_makes_of_a_description_reads_back() {
        let mut rng = fastrand::Rng::with_seed(7);
        let pieces = [
            "a", "é", "天", " ", "\n", ": ", " #", "\"", "'", "\\", "---", ">", "|", "- ", "{", "7",
        ];
        for _ in 0..2000 {
            let wanted: String =
                (0..rng.usize(1..12)).map(|_| rng.choice(pieces).unwrap()).collect();
            let fields = serde_json::json!({"name": "a", "description": wanted});
            let text = format!("---\n{}---\nBody", yaml::to_text(&fields).unwrap());
            if !wanted.trim().is_empty() {
                assert_eq!(description_in(&text), text::one_line(&wanted), "{text}");
                Manifest::of(&text).unwrap().check("a").unwrap();
            }
        }
    }
}
