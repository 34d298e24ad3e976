//! Finds out where an MCP server's users log in, and registers Steward there.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use reqwest::header::WWW_AUTHENTICATE;
use serde_json::{Value, json};
use url::Url;

use super::mcp::{Carrier, parameter};
use super::{HttpRequest, Method, Reach, is_plainly_private, web_url};
use crate::secrets::{Hidden, Oauth2};
use crate::text::shorten;

pub struct Login {
    pub page: Url,
    pub scope: String,
    /// With no tokens yet.
    pub oauth: Oauth2,
    /// Who must have sent the owner back, and whether they have promised to say so.
    pub issuer: Option<(String, bool)>,
}

/// The address of a document about `url`, as RFC 8414 and RFC 9728 form it.
fn well_known(url: &Url, document: &str) -> String {
    let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
    format!("{origin}/.well-known/{document}{path}")
}

impl Carrier {
    /// Without a `client_id`, Steward registers itself for this `redirect`.
    pub async fn prepare_login(&self, client_id: Option<String>, redirect: &str) -> Result<Login> {
        let server = &self.request.url;
        let ping = json!({"jsonrpc": "2.0", "id": 0, "method": "ping"}).to_string();
        let answer = self.send(Method::POST, None, <_>::default(), Some(ping.into())).await?;
        let challenge = answer.header(WWW_AUTHENTICATE).unwrap_or_default().to_owned();

        let root = server.join("/")?;
        let named = parameter(&challenge, "resource_metadata").map(String::from);
        let usual = [server, &root].map(|url| well_known(url, "oauth-protected-resource"));
        let about = self.first_with("authorization_servers", named.into_iter().chain(usual)).await;
        let resource = about["resource"].as_str().unwrap_or(server.as_str());
        // Or a server could have the owner fetch it a token for another.
        ensure!(
            resource.parse().is_ok_and(|resource: Url| resource.origin() == server.origin()),
            "it asks for a token for another server, {}",
            shorten(resource, 100)
        );

        let issuer =
            self.checked(about["authorization_servers"][0].as_str().unwrap_or(root.as_str()))?;
        let bare = |url: &str| url.trim_end_matches('/').to_owned();
        let usual = ["oauth-authorization-server", "openid-configuration"]
            .map(|name| well_known(&issuer, name));
        let appended = format!("{}/.well-known/openid-configuration", bare(issuer.as_str()));
        let provider = self.first_with("token_endpoint", usual.into_iter().chain([appended])).await;
        ensure!(
            provider.is_object(),
            "it names no place to log in. If it takes a token, put that in `headers`"
        );
        ensure!(
            provider["issuer"].as_str().map(bare) == Some(bare(issuer.as_str())),
            "its login provider describes itself as another"
        );
        let methods = provider["code_challenge_methods_supported"].as_array();
        ensure!(
            methods.is_some_and(|all| all.contains(&"S256".into())),
            "its login provider does not offer PKCE"
        );
        let names_itself = provider["authorization_response_iss_parameter_supported"] == true;
        let issuer = provider["issuer"].as_str().map(|issuer| (issuer.into(), names_itself));
        let endpoint = |name: &str| self.checked(provider[name].as_str().unwrap_or_default());

        let scopes =
            about["scopes_supported"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let scope = parameter(&challenge, "scope")
            .map_or(scopes.collect::<Vec<_>>().join(" "), String::from);
        let client = match client_id {
            Some(id) => json!({"client_id": id}),
            None => {
                let registry = endpoint("registration_endpoint");
                let registry = registry.context(
                    "its provider registers no apps; make one there, and give --client-id",
                )?;
                self.register(registry, redirect).await?
            }
        };
        let oauth = Oauth2 {
            client_secret: client["client_secret"].as_str().map(Hidden::new),
            uses_basic: client["token_endpoint_auth_method"] == "client_secret_basic",
            resource: Some(resource.into()),
            ..Oauth2::new(
                endpoint("token_endpoint")?,
                client["client_id"].as_str().unwrap_or_default(),
            )
        };
        Ok(Login { page: endpoint("authorization_endpoint")?, scope, oauth, issuer })
    }

    /// A public server cannot send Steward to the owner's own network, or have it talk in the clear.
    fn checked(&self, url: &str) -> Result<Url> {
        let url = web_url(url)?;
        let is_safe = (url.scheme() == "https" && !is_plainly_private(&url))
            || self.reach_of(&url) == Reach::Listed;
        ensure!(
            is_safe,
            "its login leads to {}, which is not a public https address",
            url.authority()
        );
        Ok(url)
    }

    fn reach_of(&self, url: &Url) -> Reach {
        let server = &self.request.url;
        let is_beside = url.origin() == server.origin()
            || (is_plainly_private(server) && is_plainly_private(url));
        if is_beside { Reach::Listed } else { Reach::Public }
    }

    async fn json_from(&self, method: &str, url: &str, body: Option<Value>) -> Result<Value> {
        let url = self.checked(url)?;
        let request = HttpRequest::new(
            method,
            url.as_str(),
            BTreeMap::new(),
            body.map(|body| body.to_string()),
        )?;
        Ok(serde_json::from_slice(&self.net.send(&request, self.reach_of(&url)).await?.body)?)
    }

    /// The first of these documents that has the key, or null.
    async fn first_with(&self, key: &str, urls: impl Iterator<Item = String>) -> Value {
        for url in urls {
            match self.json_from("GET", &url, None).await {
                Ok(document) if document.get(key).is_some() => return document,
                _ => {}
            }
        }
        Value::Null
    }

    async fn register(&self, registry: Url, redirect: &str) -> Result<Value> {
        let app = json!({
            "client_name": "Steward",
            "application_type": "native",
            "redirect_uris": [redirect],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        });
        let client = self.json_from("POST", registry.as_str(), Some(app)).await;
        let client = client.context("its provider did not register Steward")?;
        ensure!(
            client["client_id"].is_string(),
            "its provider did not register Steward: {}",
            shorten(&client.to_string(), 200)
        );
        Ok(client)
    }
}
