//! The `target` of a rule.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

use super::{BROWSER_ACT, BROWSER_UPLOAD, Decision, MARK_FREE, Target};
use crate::folders::normalize;
use crate::net::{HostAndPort, host_name};

/// `*` stands for any text; no other character is special.
pub type Glob = WildMatchPattern<'*', '\0'>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TargetPattern {
    pub written: String,
    scope: Scope,
}

#[derive(Clone, Debug)]
enum Scope {
    Anything,
    Files(String),
    People(String),
    Web { scheme: Option<String>, subdomains: bool, host: HostAndPort, path: String },
}

impl TryFrom<String> for TargetPattern {
    type Error = &'static str;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        const EXPECTED: &str = "expected a target such as example.com, *.example.com, \
                                example.com:8443/api or /folders/notes, with no query";
        let text = written.trim();
        let scope = if text == "*" {
            Scope::Anything
        } else if text.starts_with('/') {
            Scope::Files(normalize(text))
        } else if text.contains('@') && !text.contains(['/', ' ', ',']) {
            Scope::People(text.to_lowercase())
        } else {
            let (scheme, rest) = text
                .split_once("://")
                .map_or((None, text), |(scheme, rest)| (Some(scheme.to_lowercase()), rest));
            if text.contains(['?', '#'])
                || scheme.as_deref().is_some_and(|scheme| !matches!(scheme, "http" | "https"))
            {
                return Err(EXPECTED);
            }
            let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
            let parent = host.strip_prefix("*.");
            let host =
                HostAndPort::try_from(parent.unwrap_or(host).to_owned()).map_err(|_| EXPECTED)?;
            Scope::Web {
                scheme,
                subdomains: parent.is_some(),
                host,
                path: normalize(&decode(path)),
            }
        };
        Ok(Self { written, scope })
    }
}

impl From<TargetPattern> for String {
    fn from(pattern: TargetPattern) -> Self {
        pattern.written
    }
}

impl TargetPattern {
    /// Where servers could read a URL in several ways, a rule that allows must match them all,
    /// and any other rule needs to match only one.
    pub fn matches(&self, target: &Target, decision: Decision) -> bool {
        let allows = decision == Decision::Allow;
        match (&self.scope, target) {
            (Scope::Anything, _) => true,
            (Scope::People(pattern), Target::People(addresses)) => {
                let mut fits = addresses.iter().map(|address| Glob::new(pattern).matches(address));
                if allows { fits.all(|fits| fits) } else { fits.any(|fits| fits) }
            }
            (Scope::Files(pattern), Target::Path(path)) => covers(pattern, path.as_str(), allows),
            (
                Scope::Web { scheme, subdomains, host, path },
                Target::Url(url) | Target::Socket(url),
            ) => {
                let name = host_name(url);
                let host_matches = if *subdomains {
                    name.ends_with(&format!(".{}", host.host))
                } else {
                    name == host.host
                };
                let mut readings = readings(url.path()).into_iter();
                let path_matches = if allows {
                    // Servers differ on where a hidden `..` leads, so it is never taken to stay inside.
                    let stays_inside = |reading: &str| !reading.split('/').any(|name| name == "..");
                    path == "/"
                        || readings
                            .all(|reading| stays_inside(&reading) && covers(path, &reading, true))
                } else {
                    readings.any(|reading| {
                        covers(path, &reading, false) || covers(path, &normalize(&reading), false)
                    })
                };
                host_matches
                    && host.covers_port(url)
                    && (!allows || scheme.as_deref().is_none_or(|scheme| scheme == url.scheme()))
                    && path_matches
            }
            _ => false,
        }
    }

    /// One that stands for a host, and not for files or for anything at all.
    pub fn of_host(written: &str) -> Result<Self, &'static str> {
        let pattern = Self::try_from(written.to_owned()).ok();
        pattern
            .filter(|pattern| matches!(pattern.scope, Scope::Web { .. }))
            .ok_or("expected a host such as example.com, *.example.com or example.com:8443/api")
    }

    /// Whether it could ever match an action of this name.
    pub fn suits(&self, action: &str, folders: &[String]) -> bool {
        match &self.scope {
            Scope::Anything => true,
            Scope::People(_) => takes_people(action),
            Scope::Files(pattern) => {
                let fixed = pattern.split('*').next().unwrap_or_default();
                let meets = |folder: &String| {
                    covers(pattern, folder, true)
                        || covers(folder, fixed, true)
                        || (fixed != pattern && folder.starts_with(fixed))
                };
                takes_path(action) && folders.iter().any(meets)
            }
            Scope::Web { path, .. } => {
                let takes_site =
                    action.starts_with("tcp.") || [BROWSER_ACT, BROWSER_UPLOAD].contains(&action);
                takes_url(action) && (!takes_site || path == "/")
            }
        }
    }
}

pub fn takes_url(action: &str) -> bool {
    ["http.", "tcp.", "browser."].iter().any(|family| action.starts_with(family))
        && action != "browser.read"
}

pub fn takes_path(action: &str) -> bool {
    action.starts_with("file.") || ["folder.write", "share.publish"].contains(&action)
}

pub fn takes_people(action: &str) -> bool {
    ["mail.send", MARK_FREE].contains(&action)
}

fn decode(path: &str) -> String {
    percent_decode_str(path).decode_utf8_lossy().into()
}

/// The path as most servers read it, and as those do that decode twice, take a backslash for a
/// slash, or drop `;parameters`.
fn readings(path: &str) -> [String; 2] {
    let once = decode(path);
    let twice = decode(&once).replace('\\', "/");
    let bare: Vec<_> =
        twice.split('/').map(|name| name.split(';').next().unwrap_or_default()).collect();
    [once, bare.join("/")]
}

/// A path covers itself and all beneath it.
fn covers(pattern: &str, path: &str, exact_case: bool) -> bool {
    let glob = if exact_case { Glob::new } else { Glob::new_case_insensitive };
    glob(&format!("{}/*", pattern.trim_end_matches('/'))).matches(&format!("{path}/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, url: &str, decision: Decision) -> bool {
        let pattern = TargetPattern::try_from(pattern.to_owned()).unwrap();
        pattern.matches(&Target::Url(url.parse().unwrap()), decision)
    }

    #[test]
    fn allowing_is_narrow_and_denying_is_wide() {
        for (pattern, url, allowed, denied) in [
            ("Example.com", "https://example.com.:8443/a?b", true, true),
            ("example.com", "https://example.com.evil.test/", false, false),
            ("example.com", "https://evil.test/example.com", false, false),
            ("example.com", "https://www.example.com/", false, false),
            ("*.example.com", "https://a.b.example.com/", true, true),
            ("*.example.com", "https://notexample.com/", false, false),
            ("example.com:8123", "http://example.com/", false, false),
            ("https://example.com", "http://example.com/", false, true),
            ("bücher.example/é", "https://xn--bcher-kva.example/%C3%A9", true, true),
            ("h.test/lights", "http://h.test/lights/on", true, true),
            ("h.test/lights", "http://h.test/lightship", false, false),
            ("h.test/lights", "http://h.test/LIGHTS", false, true),
            ("h.test/lights", "http://h.test/lights/%2e%2e/locks", false, false),
            ("h.test/lights", "http://h.test/lights/..%2flocks", false, true),
            ("h.test/lights", "http://h.test/lights/..;/locks", false, true),
            ("h.test/lights", "http://h.test/locks/..%2flights", false, true),
            ("h.test/*/on", "http://h.test/lights/on", true, true),
        ] {
            assert_eq!(matches(pattern, url, Decision::Allow), allowed, "allow {pattern} on {url}");
            assert_eq!(matches(pattern, url, Decision::Deny), denied, "deny {pattern} on {url}");
        }
    }

    #[test]
    fn whatever_a_pattern_allows_it_would_also_deny_and_lies_beneath_it() {
        let mut rng = fastrand::Rng::with_seed(11);
        let mut allowed = 0;
        for _ in 0..5000 {
            let pieces = ["/", "/api", "..", "%2e", "%2f", "%252f", ";", "x", "%5c"];
            let path: String = (0..rng.usize(..7)).map(|_| rng.choice(pieces).unwrap()).collect();
            let url = format!("http://h.test/api/{path}");
            if matches("h.test/api", &url, Decision::Allow) {
                allowed += 1;
                assert!(matches("h.test/api", &url, Decision::Deny), "{url}");
                let sent: url::Url = url.parse().unwrap();
                let decoded: url::Url = decode(sent.as_str()).parse().unwrap();
                assert!(decoded.path().starts_with("/api"), "{url}");
            }
        }
        assert!(allowed > 1000);
    }
}
