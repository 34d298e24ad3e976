//! Hands one message to an account's SMTP server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use lettre::Address;
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::AsyncSmtpConnection;
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{Extension, MailParameter};
use tokio::time::timeout;

use super::{Account, Login};
use crate::config::MailServer;
use crate::net::{Net, Unanswered};

const PATIENCE: Duration = Duration::from_mins(2);
const SENDING_TIME: Duration = Duration::from_mins(10);

impl Account {
    fn smtp_server(&self) -> Option<(&MailServer, u16)> {
        self.config.smtp.as_ref().map(|server| {
            (server, server.port.unwrap_or(if server.uses_starttls { 587 } else { 465 }))
        })
    }

    async fn log_in_to_send(
        &self,
        server: &MailServer,
        port: u16,
        net: &Net,
    ) -> Result<AsyncSmtpConnection> {
        let login = self.login_at(server, port, net).await?;
        let mut smtp = Net::dial_smtp(&server.host, port, server.uses_starttls).await?;
        let (ways, key) = match &login {
            Login::Password(key) => (&[Mechanism::Plain, Mechanism::Login][..], key),
            Login::Token(key) => (&[Mechanism::Xoauth2][..], key),
        };
        match smtp.auth(ways, &Credentials::new(self.user().into(), key.expose().into())).await {
            Ok(_) => {}
            Err(why) if why.is_permanent() => return Err(self.refused(&login, net).await),
            Err(why) if why.is_client() => bail!("it takes no login of this kind"),
            Err(_) => bail!("it takes no login just now"),
        }
        Ok(smtp)
    }

    /// Logs in to both servers, and sends nothing.
    pub async fn check(&self, net: &Net) -> Result<String> {
        self.open(net).await?.examine(super::INBOX).await?;
        let Some((server, port)) = self.smtp_server() else {
            return Ok("IMAP takes the login".into());
        };
        let smtp = timeout(PATIENCE, self.log_in_to_send(server, port, net))
            .await
            .context("it does not answer")
            .flatten();
        let _ = timeout(
            Duration::from_secs(2),
            smtp.with_context(|| format!("{}:{port}", server.host))?.quit(),
        )
        .await;
        Ok("IMAP and SMTP take the login".into())
    }

    /// To all of them or to none. Unless the error is [`Unanswered`], nothing was sent.
    pub async fn send(&self, net: &Net, to: &[Address], message: &[u8]) -> Result<()> {
        let (server, port) = self.smtp_server().context("the account has no `smtp` server")?;
        let prepare = async {
            let mut smtp = self.log_in_to_send(server, port, net).await?;
            let from: Address = self.config.address.parse()?;
            let is_ascii = to.iter().chain([&from]).all(|address| address.to_string().is_ascii());
            ensure!(
                is_ascii || smtp.server_info().supports_feature(Extension::SmtpUtfEight),
                "it takes only ASCII addresses"
            );
            smtp.command(Mail::new(
                Some(from),
                Vec::from_iter((!is_ascii).then_some(MailParameter::SmtpUtfEight)),
            ))
            .await?;
            for address in to {
                smtp.command(Rcpt::new(address.clone(), Vec::new()))
                    .await
                    .with_context(|| format!("it refuses {address}"))?;
            }
            smtp.command(Data).await?;
            Ok(smtp)
        };
        let prepared = timeout(PATIENCE, prepare).await.context("it does not answer").flatten();
        let mut smtp = prepared.with_context(|| format!("{}:{port}", server.host))?;
        match timeout(SENDING_TIME, smtp.message(message)).await {
            Ok(Ok(_)) => {
                let _ = timeout(Duration::from_secs(2), smtp.quit()).await;
                Ok(())
            }
            Ok(Err(why)) if why.status().is_some() => {
                Err(anyhow!("the server refuses the message: {why}"))
            }
            Ok(Err(why)) => Err(Unanswered(why.to_string()).into()),
            Err(_) => Err(Unanswered("it took too long".into()).into()),
        }
    }
}
