//! Puts secrets into a request on its way out, and takes them out of what comes back.

use std::collections::HashMap;

use anyhow::{Result, bail};
use futures_util::{StreamExt, stream};
use reqwest::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, HeaderMap, HeaderName, HeaderValue, RANGE,
};

use super::{HttpRequest, Incoming, Net, Reach, Reading, StatusCode, Unanswered};
use crate::secrets::{self, Credential, Scrubber};

impl Net {
    pub(super) async fn exchange_with_secrets(
        &self,
        request: &HttpRequest,
        reach: Reach,
        reading: Reading,
    ) -> Result<Incoming> {
        let mut scrubber = self.secrets.scrubber_for(&request.url);
        let names = request.secrets();
        if scrubber.is_empty() && names.is_empty() {
            return self.exchange(request, reach, reading).await;
        }
        let mut values = HashMap::new();
        for name in names {
            let value = match self.secrets.for_use(&name, &request.url, reach)?.credential {
                Credential::Token(value) => value,
                _ => self.access_token(&name).await?,
            };
            scrubber.add(value.expose());
            values.insert(name, value);
        }
        let mut request = request.clone();
        for header in request.headers.values_mut() {
            let text = String::from_utf8_lossy(header.as_bytes());
            if !secrets::names_in(&text).is_empty() {
                let real = |name: &str| {
                    values.get(name).map(|value| value.expose().into()).unwrap_or_default()
                };
                *header = secrets::fill(&text, &mut { real }).try_into()?;
                header.set_sensitive(true);
            }
        }
        // Neither a compressed nor a partial body could be searched for the secret.
        request.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        request.headers.remove(RANGE);
        let reading = if reading == Reading::AsSent { Reading::Decoded } else { reading };
        let response = self.exchange(&request, reach, reading).await?;
        if response.status == StatusCode::UNAUTHORIZED {
            for (name, value) in &values {
                let _ = self.expire_token(name, value).await;
            }
        }
        scrubbed(response, scrubber)
    }
}

fn scrubbed(
    Incoming { status, headers, body }: Incoming,
    mut scrubber: Scrubber,
) -> Result<Incoming> {
    if headers.get_all(CONTENT_ENCODING).iter().any(|encoding| encoding != "identity") {
        bail!(Unanswered(format!(
            "{status} came, in an encoding that cannot be searched for secrets"
        )));
    }
    let mut mask = |bytes: &[u8]| scrubber.whole(bytes);
    let headers: HeaderMap = headers
        .iter()
        .filter_map(|(name, value)| {
            let name = HeaderName::from_bytes(&mask(name.as_ref())).ok()?;
            Some((name, HeaderValue::from_bytes(&mask(value.as_bytes())).ok()?))
        })
        .collect();
    let ends = body.map(Some).chain(stream::iter([None]));
    let body = ends.map(move |chunk| match chunk {
        Some(chunk) => chunk.map(|bytes| scrubber.push(&bytes)),
        None => Ok(scrubber.finish()),
    });
    Ok(Incoming { status, headers, body: body.boxed() })
}
