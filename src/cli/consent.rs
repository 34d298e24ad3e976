//! The owner's visit to an OAuth consent page. A browser on this machine comes back by itself. From
//! any other, the owner pastes the address.

use std::io::stdin;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::net::{Consent, Login, Net};
use crate::secrets::Oauth2;

pub struct Landing {
    listener: TcpListener,
    pub redirect: String,
}

impl Landing {
    pub async fn listen(port: u16) -> Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", port)).await;
        let listener = listener
            .with_context(|| format!("cannot listen on port {port}; give another --port"))?;
        Ok(Self { redirect: format!("http://{}/", listener.local_addr()?), listener })
    }

    pub async fn obtain_consent(self, login: Login, net: &Net) -> Result<Oauth2> {
        let (Self { listener, redirect }, Login { page, scope, mut oauth, issuer }) = (self, login);
        let consent = Consent::new(page, &oauth, &scope, redirect.clone());
        eprintln!(
            "Open this page and agree:\n  {}\nIf the browser then cannot reach {redirect}, paste the address that it ended at here.",
            consent.page
        );

        let (landed, mut landings) = mpsc::unbounded_channel();
        let pasted = landed.clone();
        std::thread::spawn(move || {
            stdin().lines().map_while(Result::ok).try_for_each(|line| pasted.send((line, true)))
        });
        let visit = move |uri: axum::http::Uri| async move {
            let _ = landed.send((format!("http://127.0.0.1{uri}"), false));
            "You can close this page, and go back to the terminal."
        };
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/", axum::routing::get(visit)))
                .into_future(),
        );
        let landing = loop {
            let (text, was_pasted) = landings.recv().await.context("no consent came")?;
            match text.trim().parse().ok().filter(|url| consent.is_answered_by(url)) {
                Some(landing) => break landing,
                None if was_pasted => {
                    eprintln!("That is not the address that this consent ended at.")
                }
                None => {}
            }
        };
        if let Some((issuer, must_say)) = issuer {
            let said = landing.query_pairs().find(|(key, _)| key == "iss");
            ensure!(
                said.map_or(!must_say, |(_, said)| said == issuer),
                "the consent came from another provider than {issuer}"
            );
        }
        consent.finish(&landing, &mut oauth, net).await.map(|()| oauth)
    }
}
