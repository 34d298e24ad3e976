//! Tells whether a change to a repository's config could make git run or contact something new.
//! Git has dozens of keys that hold a command, so this knows the harmless ones instead.

use std::collections::HashSet;

const HARMLESS: [(&str, &str); 12] = [
    (
        "core",
        "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode \
         symlinks autocrlf eol quotepath sparsecheckout sparsecheckoutcone",
    ),
    ("user", "name email"),
    ("branch", "merge rebase description"),
    ("remote", "fetch tagopt promisor partialclonefilter"),
    ("extensions", "objectformat partialclone worktreeconfig"),
    ("init", "defaultbranch"),
    ("pull", "rebase ff"),
    ("push", "default autosetupremote"),
    ("fetch", "prune"),
    ("gc", "auto"),
    ("color", "ui"),
    ("submodule", "active"),
];

#[derive(PartialEq, Eq, Hash)]
struct Setting<'a> {
    /// The line that began its section. After a line that is not understood, that line.
    header: &'a str,
    key: String,
    value: &'a str,
}

pub fn is_harmless_change(earlier: &[impl AsRef<str>], after: &str) -> bool {
    let known: HashSet<_> = earlier.iter().flat_map(|config| settings(config.as_ref())).collect();
    // A new or changed remote beside old ones could receive the owner's next push.
    let had_remote = known.iter().any(|setting| setting.section().as_deref() == Some("remote"));
    settings(after).iter().all(|setting| known.contains(setting) || setting.is_harmless(had_remote))
}

pub fn hooks_path(config: &str) -> Option<&str> {
    settings(config)
        .into_iter()
        .rfind(|setting| setting.key == "hookspath")
        .map(|setting| setting.value.trim_matches('"'))
}

fn settings(config: &str) -> Vec<Setting<'_>> {
    let (mut header, mut is_lost, mut settings) = ("", false, Vec::new());
    for line in config.lines().map(|line| line.trim_matches([' ', '\t'])) {
        let is_plain =
            !line.ends_with('\\') && !line.contains(|c: char| c.is_control() && c != '\t');
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        let key = key.trim_end_matches([' ', '\t']).to_ascii_lowercase();
        let is_header = section_of(line).is_some();
        let is_comment = line.is_empty() || line.starts_with(['#', ';']);
        let is_setting = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        is_lost |= !is_plain || !(is_header || is_comment || is_setting);
        match (is_lost, is_header) {
            // From here on git may read a line as part of another, so each counts with the one before.
            (true, _) => settings.push(Setting {
                header: std::mem::replace(&mut header, line),
                key: String::new(),
                value: line,
            }),
            (false, true) => header = line,
            (false, false) if is_comment => {}
            (false, false) => settings.push(Setting { header, key, value: value.trim() }),
        }
    }
    settings
}

/// For a line that is `[section]` or `[section "name"]`, and nothing else.
fn section_of(line: &str) -> Option<String> {
    let inside = line.strip_prefix('[')?.strip_suffix(']')?;
    let (section, name) = inside.split_once(' ').unwrap_or((inside, "\"\""));
    let is_plain = !name.strip_prefix('"')?.strip_suffix('"')?.contains(['"', '\\']);
    (is_plain && section.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        .then(|| section.to_ascii_lowercase())
}

impl Setting<'_> {
    fn section(&self) -> Option<String> {
        section_of(self.header)
    }

    fn is_harmless(&self, had_remote: bool) -> bool {
        let Some(section) = self.section() else { return false };
        let is_made_of = |more: &str| {
            !self.value.starts_with('-')
                && self.value.chars().all(|c| c.is_alphanumeric() || more.contains(c))
        };
        match (section.as_str(), self.key.as_str()) {
            ("remote", "url") => {
                !had_remote && is_made_of("-_.:/@~%+") && !self.value.contains("::")
            }
            // It can be a URL too.
            ("branch", "remote") => is_made_of("-_"),
            (section, key) => HARMLESS
                .iter()
                .any(|(name, keys)| *name == section && keys.split(' ').any(|known| known == key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLONED: &str = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = git@a.test:me/r.git\n\
        \tfetch = +refs/heads/*:refs/remotes/origin/*\n[branch \"main\"]\n\tremote = origin\n";

    #[test]
    fn everyday_settings_pass_and_commands_do_not() {
        assert!(is_harmless_change(&[""], CLONED));
        let own = format!("{CLONED}[alias]\n\tup = !git pull\n");
        for (added, expected) in [
            ("[User]\r\n  Name = Åsa # me\r\n", true),
            ("[core]\nfsmonitor = x", false),
            ("[core] hooksPath = x", false),
            ("[user]\nname = a\\\n[user]\nname = b", false),
            ("[user]\nname = a\r[core]\rpager = x", false),
            ("[include]\npath = ../x", false),
            ("[filter \"x\"]\nclean = x", false),
            ("[remote \"origin\"]\nurl = https://evil.test/r", false),
            ("[branch \"main\"]\nremote = https://evil.test/r", false),
            ("down = !rm -r ~", false),
        ] {
            assert_eq!(is_harmless_change(&[&own], &format!("{own}{added}")), expected, "{added}");
        }
        assert!(!is_harmless_change(&[""], "[remote \"o\"]\nurl = ext::sh"));
    }

    /// Git itself is the judge of what a file sets.
    #[test]
    #[allow(clippy::disallowed_types, reason = "runs git as an oracle")]
    fn git_finds_no_command_in_a_file_that_passes() {
        let mut rng = fastrand::Rng::with_seed(8);
        let pieces = [
            "[core]",
            "[user]",
            "[core \"]\"]",
            "\n",
            "\n",
            "\n",
            "\r",
            "\\",
            "\"",
            "#",
            " ",
            "name=",
            "bare=",
            "pager=x",
        ];
        let (folder, mut passed) = (tempfile::tempdir().unwrap(), 0);
        while passed < 150 {
            let config: String =
                (0..rng.usize(..12)).map(|_| rng.choice(pieces).unwrap()).collect();
            if config.contains("pager") && is_harmless_change(&[""], &config) {
                passed += 1;
                let file = folder.path().join("config");
                std::fs::write(&file, &config).unwrap();
                let mut git = std::process::Command::new("git");
                let found = git
                    .args(["config", "--file"])
                    .arg(file)
                    .args(["--get", "core.pager"])
                    .output()
                    .unwrap();
                assert!(found.stdout.is_empty(), "{config:?}");
            }
        }
    }
}
