//! Finds the keys among an MCP server's settings, so that they can be hidden.

use url::Url;

use crate::secrets::names_in;

const NAME_ENDINGS: [&str; 10] = [
    "key",
    "token",
    "secret",
    "password",
    "passwd",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "bearer",
];
/// These count only as whole words.
const LAST_WORDS: [&str; 5] = ["pass", "pwd", "pat", "auth", "basic"];
/// Text that is this long, or has more than letters, is no ordinary word.
const KEY_LENGTH: usize = 20;

pub fn is_key(name: &str, value: &str) -> bool {
    let name = name.to_lowercase();
    let last = name.rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    (NAME_ENDINGS.iter().any(|ending| last.ends_with(ending)) || LAST_WORDS.contains(&last))
        && names_in(value).is_empty()
        && !value.starts_with(['/', '-'])
        && !value.contains("://")
}

/// The value itself if its name says so, and those in it, as in `{"Authorization": "Bearer KEY"}` or a URL.
pub fn within(name: &str, value: &str) -> Vec<String> {
    let words: Vec<_> = value
        .split(|c: char| c.is_whitespace() || "=:\"',;{}&?".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    let is_one_word =
        words.len() < 2 || !["bearer", "basic", "token"].contains(&&*words[0].to_lowercase());
    let pairs =
        words.windows(2).map(|pair| (pair[0], pair[1])).chain(is_one_word.then_some((name, value)));
    let mut keys: Vec<_> =
        pairs.filter(|(name, value)| is_key(name, value)).map(|(_, key)| key.to_owned()).collect();
    if let Ok(url) = Url::parse(value) {
        let parts = url.path().split('/').chain(url.query().unwrap_or_default().split(['&', '=']));
        let is_random = |part: &&str| {
            url.has_host()
                && part.len() >= KEY_LENGTH
                && part.contains(|c: char| c.is_ascii_digit())
        };
        keys.extend(parts.filter(is_random).chain(url.password()).map(String::from));
    }
    // Hiding an ordinary word would spoil every text that has it.
    keys.retain(|key| key.len() >= KEY_LENGTH || !key.chars().all(char::is_alphabetic));
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_found_and_ordinary_words_are_not() {
        for (name, value, expected) in [
            ("GITHUB_PAT", "abc123", Some("abc123")),
            ("apiKey", "a:b=c 1", Some("a:b=c 1")),
            ("Authorization", "Bearer abc123", Some("abc123")),
            ("HEADERS", r#"{"Authorization":"Bearer abc123","Version":"2022-06"}"#, Some("abc123")),
            ("", "--header=X-Api-Key:abc123", Some("abc123")),
            ("", "API_KEY=abc123", Some("abc123")),
            ("DATABASE", "pg://me:abc123@db/x", Some("abc123")),
            ("AUTH_MODE", "password", None),
            ("DB_PASSWORD", "postgres", None),
            ("GIT_AUTHOR_NAME", "Jane Robertson", None),
            ("BYPASS", "route-66", None),
            ("CREDENTIALS", "/folders/keys/a.json", None),
            ("TOKEN", "steward-secret-A", None),
        ] {
            assert_eq!(within(name, value), Vec::from_iter(expected), "{name} {value}");
        }
    }
}
