//! `send_mail`.

use anyhow::{Context as _, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{READ, failure};
use crate::folders::SandboxPath;
use crate::gate::{Action, ActionKind, Describe, Permit, Role, Target, Tier};
use crate::mail::{Account, Draft, Enclosed, Filter, INBOX, MailId, Session, parse_people};
use crate::net::{Net, Unanswered};
use crate::store::Outcome;
use crate::text;
use crate::tools::registry::register;
use crate::tools::{Context, Output, Services, Tool, unless_blank};

const SEND: ActionKind = ActionKind { name: "mail.send", tier: Tier::ExternallyVisible };
const KEEP_DRAFT: ActionKind = ActionKind { name: "mail.draft", tier: Tier::Reversible };
const MAX_ATTACHMENTS: usize = 20;
const MAX_ATTACHMENT_BYTES: u64 = 25 << 20;
/// How far back a message counts as waiting for its answer.
const WAITING_DAYS: u64 = 30;
/// A message and one nudge.
const MOST_UNANSWERED: usize = 2;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendMail {
    /// For a reply, its sender by default
    to: Option<Vec<String>>,
    cc: Option<Vec<String>>,
    bcc: Option<Vec<String>>,
    #[serde(default, deserialize_with = "unless_blank")]
    subject: Option<String>,
    /// Plain text
    body: String,
    /// The id of the message that it answers
    #[serde(default, deserialize_with = "unless_blank")]
    reply_to: Option<String>,
    /// Paths of files
    attachments: Option<Vec<SandboxPath>>,
    /// Whose address it is from, if there are several
    #[serde(default, deserialize_with = "unless_blank")]
    account: Option<String>,
    /// Only put it in the Drafts folder
    draft: Option<bool>,
}

register!(SendMail);

/// Harmless in itself: the message goes through the gate once it is whole.
impl Describe for SendMail {
    fn describe(&self) -> Action {
        Action::new(READ, "Prepare a mail", "")
    }
}

impl Tool for SendMail {
    const NAME: &str = "send_mail";
    const DESCRIPTION: &str = "Write and send an email or a reply, or save it as a draft. The owner sees it first; if they ask for \
        changes, call again with those. Do not nudge someone twice unless the owner asks.";
    const ACTIONS: &[ActionKind] = &[SEND, KEEP_DRAFT];

    fn is_offered(services: &Services) -> bool {
        !services.mail.all().is_empty()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (call, Services { mail, net, gate, .. }) = (permit.spend(), &*context.services);
        let answered: Option<MailId> =
            call.reply_to.as_deref().map(str::parse).transpose().context("Not run")?;
        let account = mail
            .find(call.account.as_deref().or(answered.as_ref().map(|id| &*id.account)))
            .context("Not run")?;
        let is_draft = call.draft == Some(true);
        ensure!(
            is_draft || account.config.smtp.is_some(),
            "Not run: {} has no `smtp` server, so it can only keep drafts",
            account.name
        );
        let (draft, recipients) = match call.compose(account, answered, context).await {
            Ok(composed) => composed,
            Err(why) => return Ok(failure("Nothing was sent.", why)),
        };
        context.record(Outcome::Done).await?;
        let id = format!(
            "{}@{}",
            text::random_id(16),
            account.config.address.rsplit('@').next().unwrap_or_default()
        );
        let (preview, own_copy) = (draft.preview(account), draft.written(account, &id, true)?);
        if is_draft {
            context.authorize(Action::new(KEEP_DRAFT, "Save a draft", preview)).await?.spend();
            let kept = async {
                account.open(net).await?.append("drafts", "(\\Draft \\Seen)", &own_copy).await
            }
            .await;
            return Ok(kept.map_or_else(
                |why| failure("It was not saved.", why),
                |()| Output::note("It is in Drafts, and was not sent."),
            ));
        }

        let target = Target::people(recipients.iter().map(AsRef::as_ref));
        let mut action = Action {
            target: target.clone(),
            ..Action::new(SEND, format!("Send a mail to {target}"), preview)
        };
        let is_alone = context.origin.run.role() == Some(Role::Unattended);
        if is_alone || !gate.allows(&action, &context.origin) {
            let waiting = unanswered(account, &draft, net).await;
            match waiting.into_iter().max() {
                Some((count, _)) if count >= MOST_UNANSWERED && is_alone => {
                    bail!(
                        "Not run: they have not answered {count} messages, and only the owner can ask for another. Tell the owner."
                    )
                }
                Some((count @ 1.., address)) => {
                    action.remark = Some(format!(
                        "{address} has not answered the last {}.",
                        text::count(count, "message")
                    ))
                }
                _ => {}
            }
        }
        context.authorize(action).await?.spend();
        if let Err(why) = account.send(net, &recipients, &draft.written(account, &id, false)?).await
        {
            let is_unknown = why.is::<Unanswered>();
            context.record(if is_unknown { Outcome::Unknown } else { Outcome::Failed }).await?;
            return Ok(failure(
                if is_unknown {
                    "It may have been sent. Do not repeat it; tell the owner."
                } else {
                    "Nothing was sent."
                },
                why,
            ));
        }
        context.record(Outcome::Done).await?;
        Ok(match keep_copy(account, &id, &own_copy, net).await {
            Ok(()) => Output::note("Sent."),
            Err(why) => {
                Output { failed: false, ..failure("Sent, but no copy is in the Sent folder.", why) }
            }
        })
    }
}

impl SendMail {
    async fn compose(
        self,
        account: &Account,
        answered: Option<MailId>,
        context: &Context,
    ) -> Result<(Draft, Vec<lettre::Address>)> {
        let [to, cc, bcc] =
            [self.to, self.cc, self.bcc].map(|people| parse_people(&people.unwrap_or_default()));
        let mut draft = Draft {
            to: to?,
            cc: cc?,
            bcc: bcc?,
            subject: self.subject.unwrap_or_default(),
            body: self.body,
            ..<_>::default()
        };
        if let Some(id) = answered {
            let mut session =
                context.services.mail.find(Some(&id.account))?.open(&context.services.net).await?;
            draft.answer(&context.letter_at(&mut session, &id).await?.0, account)?;
        }
        let paths = self.attachments.unwrap_or_default();
        ensure!(paths.len() <= MAX_ATTACHMENTS, "a message can have {MAX_ATTACHMENTS} attachments");
        let mut room = MAX_ATTACHMENT_BYTES;
        for path in paths {
            let content = context.read_file(&path, room).await?;
            room -= content.len() as u64;
            draft.attachments.push(Enclosed { path: path.to_string(), content });
        }
        let recipients = draft.finish(account)?;
        Ok((draft, recipients))
    }
}

/// For each in To, how many messages they have been sent since they last wrote. A folder that cannot be read tells nothing.
async fn unanswered(account: &Account, draft: &Draft, net: &Net) -> Vec<(usize, String)> {
    let since = chrono::Utc::now().date_naive().checked_sub_days(chrono::Days::new(WAITING_DAYS));
    let dates = async |session: &mut Session, folder, field, address: &str| {
        session.examine(folder).await?;
        let found = session
            .search(&Filter { terms: vec![(field, address)], since, ..<_>::default() })
            .await?;
        let letters = session.headers(&found[found.len().saturating_sub(20)..]).await?;
        anyhow::Ok(
            letters
                .iter()
                .filter(|letter| folder == "sent" || !letter.is_automatic)
                .filter_map(|letter| letter.date)
                .collect::<Vec<_>>(),
        )
    };
    let (Ok(mut session), mut counts) = (account.open(net).await, Vec::new()) else {
        return Vec::new();
    };
    for (_, address) in draft
        .to
        .iter()
        .take(10)
        .filter(|(_, address)| !address.eq_ignore_ascii_case(&account.config.address))
    {
        let sent = dates(&mut session, "sent", "TO", address).await.unwrap_or_default();
        let mut latest = None;
        for folder in [INBOX, "archive"].into_iter().filter(|_| !sent.is_empty()) {
            latest = latest.max(
                dates(&mut session, folder, "FROM", address)
                    .await
                    .unwrap_or_default()
                    .into_iter()
                    .max(),
            );
        }
        counts.push((sent.iter().filter(|date| Some(**date) > latest).count(), address.clone()));
    }
    counts
}

/// Some providers keep one by themselves.
async fn keep_copy(account: &Account, id: &str, message: &[u8], net: &Net) -> Result<()> {
    let mut session = account.open(net).await?;
    session.examine("sent").await?;
    if session
        .search(&Filter { terms: vec![("HEADER Message-ID", id)], ..<_>::default() })
        .await?
        .is_empty()
    {
        session.append("sent", "(\\Seen)", message).await?;
    }
    Ok(())
}
