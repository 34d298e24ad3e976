//! Which addresses are public, and which others the owner has listed.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

/// The special-purpose ranges of the IANA registries. IPv6 outside 2000::/3 is handled below.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
     192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 \
     224.0.0.0/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split_whitespace()
        .map(|range| range.parse().expect("a valid range"))
        .collect()
});

pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 leads to the IPv4 address in its last 32 bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                is_public(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
            }
            [0x2000..=0x3fff, ..] => {
                !NOT_PUBLIC.iter().any(|range| range.contains(&IpAddr::V6(v6)))
            }
            _ => false,
        },
        v4 => !NOT_PUBLIC.iter().any(|range| range.contains(&v4)),
    }
}

/// Whether the URL is not public on its face, with no name looked up.
pub fn is_plainly_private(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(v4)) => !is_public(v4.into()),
        Some(Host::Ipv6(v6)) => !is_public(v6.into()),
        _ => host_name(url).rsplit('.').next() == Some("localhost"),
    }
}

/// One spelling for each host: no dot at the end, and IPv4 as itself even when written as IPv6.
pub fn host_name(url: &Url) -> String {
    match url.host() {
        Some(Host::Ipv6(v6)) if v6.to_ipv4_mapped().is_some() => v6.to_canonical().to_string(),
        _ => url.host_str().unwrap_or_default().trim_end_matches('.').into(),
    }
}

/// The host, with its port unless that is one of the web's two.
pub fn site_name(url: &Url) -> String {
    let port = url.port().filter(|port| ![80, 443].contains(port));
    HostAndPort { host: host_name(url), port }.to_string()
}

/// `HOST` or `HOST:PORT`, as the owner writes one. Without a port it stands for every port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostAndPort {
    pub host: String,
    pub port: Option<u16>,
}

impl HostAndPort {
    pub fn covers(&self, url: &Url) -> bool {
        self.host == host_name(url) && self.covers_port(url)
    }

    pub fn covers_port(&self, url: &Url) -> bool {
        self.port.is_none() || self.port == url.port_or_known_default()
    }
}

impl fmt::Display for HostAndPort {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.host)?;
        self.port.iter().try_for_each(|port| write!(formatter, ":{port}"))
    }
}

impl From<HostAndPort> for String {
    fn from(host: HostAndPort) -> Self {
        host.to_string()
    }
}

impl TryFrom<String> for HostAndPort {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim();
        // A URL drops its scheme's own port, so the text is read under two schemes.
        let [http, https] =
            ["http", "https"].map(|scheme| Url::parse(&format!("{scheme}://{text}")));
        match (http, https) {
            (Ok(http), Ok(https)) if !text.contains(['/', '\\', '@', '?', '#', '*']) => {
                Ok(Self { host: host_name(&http), port: http.port().or(https.port()) })
            }
            _ => Err("expected HOST or HOST:PORT, such as 192.168.1.20:8123"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_are_known_in_every_spelling() {
        let private = "127.0.0.1 127.1 2130706433 0x7f.1 017700000001 0 10.1.2.3 172.31.0.1 192.168.0.1 \
            169.254.169.254 100.100.100.100 224.0.0.1 255.255.255.255 [::1] [::] [::ffff:10.0.0.1] \
            [::10.0.0.1] [64:ff9b::a00:1] [2002:a00:1::] [fd00::1] [fe80::1] [ff02::1] LOCALHOST. a.localhost";
        let public =
            "8.8.8.8 172.32.0.1 100.128.0.1 [2606:4700::1111] [64:ff9b::808:808] localhost.example";
        for (hosts, expected) in [(private, true), (public, false)] {
            for host in hosts.split_whitespace() {
                let url = format!("http://{host}/").parse().unwrap();
                assert_eq!(is_plainly_private(&url), expected, "{host}");
            }
        }
    }

    #[test]
    fn what_std_calls_special_is_never_public_however_it_is_wrapped() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..50_000 {
            let v4 = Ipv4Addr::from_bits(rng.u32(..));
            let special =
                v4.is_private() || v4.is_loopback() || v4.is_link_local() || v4.is_multicast();
            assert!(!(special && is_public(v4.into())), "{v4}");
            assert_eq!(is_public(v4.to_ipv6_mapped().into()), is_public(v4.into()), "{v4}");
        }
    }

    #[test]
    fn any_spelling_of_an_address_is_judged_and_named_as_that_address() {
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..10_000 {
            let first = rng.choice([0, 10, 100, 127, 169, 172, 192, 8, 93]).unwrap();
            let v4 = Ipv4Addr::new(
                first,
                rng.choice([0, 16, 64, 168, 254]).unwrap(),
                rng.u8(..),
                rng.u8(..),
            );
            let octets = v4.octets().map(|octet| match rng.u8(..3) {
                0 => format!("{octet}"),
                1 => format!("0{octet:o}"),
                _ => format!("0X{octet:x}"),
            });
            let escaped = v4.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect();
            let spellings = [
                octets.join("."),
                format!("{v4}."),
                v4.to_bits().to_string(),
                format!("[::ffff:{v4}]"),
                escaped,
            ];
            let url = format!("http://{}:81/", rng.choice(spellings).unwrap()).parse().unwrap();
            assert_eq!(is_plainly_private(&url), !is_public(v4.into()), "{url}");
            assert_eq!(site_name(&url), format!("{v4}:81"));
        }
    }

    #[test]
    fn a_listed_port_covers_no_other() {
        let covers = |listed: &str, url: &str| {
            HostAndPort::try_from(listed.to_owned()).unwrap().covers(&url.parse().unwrap())
        };
        assert!(
            covers("NAS.lan:80", "http://nas.lan./x") && covers("nas.lan", "https://nas.lan:5001")
        );
        assert!(
            !covers("nas.lan:80", "https://nas.lan") && !covers("nas.lan:443", "http://nas.lan")
        );
        assert!(!covers("nas.lan", "http://nas.lan.example"));
    }
}
