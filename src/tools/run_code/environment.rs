//! The variables that lead a command's programs to the proxy, and stand for secrets.

use std::collections::BTreeMap;

use crate::stream::call::{AUTHORITY_FILE, PROXY_ADDRESS, SSH_AGENT_SOCKET};

use crate::secrets::placeholder;
use crate::tools::Context;

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const AUTHORITY_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
];

pub fn variables(context: &Context) -> BTreeMap<String, String> {
    let Context { services, origin, enclosure, .. } = context;
    // A server that the command starts is reached directly, unless the owner has listed one there.
    let policy = services.gate.policy.current().file;
    let is_unlisted = |name: &&str| policy.private_hosts.iter().all(|listed| listed.host != *name);
    let direct =
        ["localhost", "127.0.0.1"].into_iter().filter(is_unlisted).collect::<Vec<_>>().join(",");

    let proxy = format!("http://{PROXY_ADDRESS}");
    let own = (PROXY_VARIABLES.iter().map(|name| (*name, proxy.as_str())))
        .chain(AUTHORITY_VARIABLES.map(|name| (name, AUTHORITY_FILE)))
        .chain([
            ("no_proxy", &*direct),
            ("NO_PROXY", &direct),
            ("NODE_USE_ENV_PROXY", "1"),
            ("SSH_AUTH_SOCK", SSH_AGENT_SOCKET),
        ]);
    let secrets = services
        .net
        .secrets
        .names()
        .into_iter()
        .filter(|name| origin.run.guest.is_none() && context.is_given(name))
        .map(|name| (name.clone(), placeholder(&name)));
    let given = enclosure.iter().flat_map(|(own, _)| own.variables.clone());
    secrets.chain(given).chain(own.map(|(name, value)| (name.into(), value.into()))).collect()
}
