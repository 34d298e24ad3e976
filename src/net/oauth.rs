//! OAuth 2's authorization code grant with PKCE, and the renewal of its tokens.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use super::body::Body;
use super::{HttpRequest, Method, Net, Reach};
use crate::secrets::{Credential, Hidden, Oauth2};
use crate::text::{random_id, shorten};

/// A token is renewed this long before it expires.
const MARGIN_SECONDS: i64 = 60;

/// One visit of the owner to a provider's consent page.
pub struct Consent {
    pub page: Url,
    redirect: String,
    state: String,
    verifier: String,
}

impl Consent {
    pub fn new(mut page: Url, oauth: &Oauth2, scope: &str, redirect: String) -> Self {
        let (state, verifier) = (random_id(16), random_id(32));
        let challenge = URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier));
        let fields = [
            ("response_type", "code"),
            ("client_id", &oauth.client_id),
            ("resource", oauth.resource.as_deref().unwrap_or_default()),
            ("redirect_uri", &redirect),
            ("scope", scope),
            ("state", &state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        page.query_pairs_mut().extend_pairs(fields.iter().filter(|(_, value)| !value.is_empty()));
        Self { page, redirect, state, verifier }
    }

    pub fn is_answered_by(&self, landing: &Url) -> bool {
        field(landing, "state").as_ref() == Some(&self.state)
    }

    /// Trades the code in the address that the browser landed on for tokens.
    pub async fn finish(self, landing: &Url, oauth: &mut Oauth2, net: &Net) -> Result<()> {
        ensure!(self.is_answered_by(landing), "that address is not from this consent");
        let Some(code) = field(landing, "code") else {
            bail!("the provider gave no consent: {}", field(landing, "error").unwrap_or_default());
        };
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("redirect_uri", &self.redirect),
            ("code_verifier", &self.verifier),
        ];
        net.fetch_tokens(oauth, &grant).await
    }
}

fn field(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
}

impl Net {
    /// The access token, renewed first if it is due.
    pub async fn access_token(&self, name: &str) -> Result<Hidden> {
        let (net, name) = (self.clone(), name.to_owned());
        // In a task of its own: a provider may void the old refresh token as it gives the new one.
        tokio::spawn(async move {
            let _one_at_a_time = net.renewing.lock().await;
            let mut stored = net.secrets.get(&name)?;
            let Credential::Oauth2(oauth) = &mut stored.credential else {
                bail!("{name} has changed")
            };
            if oauth.renew_at.is_none_or(|due| chrono::Utc::now().timestamp() < due) {
                return Ok(oauth.access_token.clone());
            }
            let again = match oauth.resource {
                Some(_) => "the owner may need to run `steward mcp login` again".into(),
                None => format!("the owner may need to run `steward secret set {name}` again"),
            };
            let refresh = oauth
                .refresh_token
                .clone()
                .with_context(|| format!("{name} has expired; {again}"))?;
            let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh.expose())];
            let before = oauth.access_token.clone();
            net.fetch_tokens(oauth, &grant)
                .await
                .with_context(|| format!("{name} cannot be renewed; {again}"))?;
            let token = oauth.access_token.clone();
            net.replace_oauth(&name, &before, |stored| *stored = Oauth2::clone(oauth))?;
            Ok(token)
        })
        .await?
    }

    /// For a token that its server has turned down: the next request renews it.
    pub async fn expire_token(&self, name: &str, token: &Hidden) -> Result<()> {
        let _one_at_a_time = self.renewing.lock().await;
        self.replace_oauth(name, token, |oauth| {
            oauth.renew_at = oauth.refresh_token.as_ref().map_or(oauth.renew_at, |_| Some(0));
        })
    }

    /// Leaves alone a secret that the owner has removed or set anew since it had `token`.
    fn replace_oauth(
        &self,
        name: &str,
        token: &Hidden,
        change: impl FnOnce(&mut Oauth2),
    ) -> Result<()> {
        let mut stored = self.secrets.get(name)?;
        match &mut stored.credential {
            Credential::Oauth2(oauth) if oauth.access_token.expose() == token.expose() => {
                change(oauth)
            }
            _ => return Ok(()),
        }
        self.secrets.set(name, &stored)
    }

    async fn fetch_tokens(&self, oauth: &mut Oauth2, grant: &[(&str, &str)]) -> Result<()> {
        let (id, secret) = (&oauth.client_id, oauth.client_secret.as_ref().map(Hidden::expose));
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(grant)
            .append_pair("client_id", id)
            .extend_pairs(oauth.resource.as_ref().map(|resource| ("resource", resource)))
            .extend_pairs(
                secret.filter(|_| !oauth.uses_basic).map(|secret| ("client_secret", secret)),
            )
            .finish();
        let login = [id, secret.unwrap_or_default()]
            .map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
        let basic = format!("Basic {}", STANDARD.encode(login.join(":")));
        let headers =
            [("content-type", "application/x-www-form-urlencoded"), ("accept", "application/json")];
        let headers =
            headers.into_iter().chain(oauth.uses_basic.then_some(("authorization", &*basic)));
        let headers = headers.map(|(name, value)| Ok((name.parse()?, value.parse()?)));
        let request = HttpRequest {
            method: Method::POST,
            url: oauth.token_url.clone(),
            headers: headers.collect::<Result<_>>()?,
            body: Some(Body::InMemory(form.into())),
        };
        // The owner gave this address, so it may be a private one.
        let response = self.exchange(&request, Reach::Listed, super::Reading::Whole).await;
        // Not `Unanswered`: the request that needs the token has not been sent.
        let response = response.map_err(|error| anyhow!("{error:#}"))?.collect(&request.url).await;
        let answer: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let Some(token) = answer["access_token"].as_str() else {
            let error = answer["error"].as_str().unwrap_or("no token");
            bail!("the token server answered {}: {}", response.status, shorten(error, 60));
        };
        oauth.access_token =
            Hidden::token(token).context("the token server's token is of no use")?;
        if let Some(refresh) = answer["refresh_token"].as_str() {
            oauth.refresh_token = Some(Hidden::new(refresh));
        }
        let lifetime =
            answer["expires_in"].as_i64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        oauth.renew_at = lifetime.map(|seconds| {
            chrono::Utc::now().timestamp().saturating_add(seconds - MARGIN_SECONDS.min(seconds / 2))
        });
        Ok(())
    }
}
