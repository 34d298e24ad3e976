//! Putting an action to the owner, and keeping what their answer covers beyond it.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::action::is_read;
use super::grant::ForRun;
use super::judge::Judgement;
use super::origin::Wait;
use super::{
    Action, Decision, Gate, Grant, Mandate, Origin, Program, Role, Span, question, suspicion_in,
};
use crate::config::scrub;
use crate::lock;
use crate::protocol::{Question, Verdict};
use crate::store::Outcome;
use crate::text::{random_id, reveal_invisible, shorten};

/// A program whose own timeout passed while it slept hangs up within this time of waking.
const WAKING: Duration = Duration::from_millis(100);
/// A longer one would not fit in a message, and nobody sends to such a URL twice.
const LONGEST_ALWAYS: usize = 400;

impl Gate {
    /// `None` if the action's turn came and it no longer needed a question, or may ask none.
    pub(super) async fn consult(
        &self,
        action: &Action,
        judged: &Judgement,
        origin: &Origin,
        nth: u32,
    ) -> Result<Option<Verdict>> {
        let Some(program) = &origin.program else {
            return self.ask(action, judged, origin, nth).await.map(Some);
        };
        if program.has_asked_too_often() {
            return Ok(None);
        }
        let verdict = self.ask_in_turn(action, origin, nth, program, program.begin_wait()).await?;
        let _ = program.is_asleep.subscribe().wait_for(|is_asleep| !is_asleep).await;
        sleep(WAKING).await;
        Ok(verdict)
    }

    async fn ask_in_turn(
        &self,
        action: &Action,
        origin: &Origin,
        nth: u32,
        program: &Program,
        wait: Wait<'_>,
    ) -> Result<Option<Verdict>> {
        let in_turn = async {
            let _asking = program.asking.lock().await;
            let judged = self.judge(action, origin);
            if judged.as_ref().is_ok_and(|judged| judged.ruling.decision == Decision::Confirm) {
                // From here on, a change in a folder is known not to be the program's.
                let _ = program.is_asleep.subscribe().wait_for(|is_asleep| *is_asleep).await;
            }
            (_asking, judged)
        };
        let Some((_asking, judged)) = origin.given_up.run_until_cancelled(in_turn).await else {
            return Ok(Some(Verdict::Withdrawn));
        };
        let judged = judged?;
        if judged.ruling.decision != Decision::Confirm || program.has_asked_too_often() {
            return Ok(None);
        }
        let mut asking = pin!(self.ask(action, &judged, origin, nth));
        let answered = origin.given_up.run_until_cancelled(&mut asking).await;
        drop(wait);
        let verdict = match answered {
            Some(verdict) => verdict?,
            // The answer will serve the program's next try.
            None if action.span != Span::Once => asking.await?,
            None => {
                self.store.tx(|tx| tx.note_given_up(&origin.step))?;
                Verdict::Withdrawn
            }
        };
        if !verdict.is_yes() {
            program.noes.fetch_add(1, Ordering::Relaxed);
        }
        Ok(Some(verdict))
    }

    async fn ask(
        &self,
        action: &Action,
        judged: &Judgement,
        origin: &Origin,
        nth: u32,
    ) -> Result<Verdict> {
        // The row is there while the question waits, and stays if the run is stopped meanwhile.
        self.store.tx(|tx| self.record(tx, action, judged, origin, "asked", Outcome::NotRun))?;
        let for_run = self.grants_for_run(action, origin);
        let always: Vec<_> = action.leaves().iter().filter_map(Grant::of).collect();
        let question = self.word(action, judged, origin, &for_run, &always)?;
        let verdict =
            question::ask(&self.store, origin, nth, question, action.picture.clone()).await?;

        if verdict == Verdict::Always {
            match origin.run.mandate.as_ref().filter(|mandate| mandate.role == Role::Draft) {
                Some(mandate) => self.keep_for_task(action, mandate)?,
                None => self.keep_for_good(always, origin)?,
            }
        }
        let mut grants = lock(&origin.run.grants);
        match (verdict, action.span) {
            (_, Span::Task) => {}
            (Verdict::Yes | Verdict::Always, Span::Once) => {
                action.parts.iter().for_each(|part| lock(&origin.tickets).add(part))
            }
            (Verdict::Yes | Verdict::Always, span) => {
                let until =
                    if let Span::Limited(time) = span { Some(Instant::now() + time) } else { None };
                for_run.into_iter().for_each(|granted| grants.grant(ForRun { until, ..granted }));
            }
            // A no to a list may be meant for only one of its hosts.
            (Verdict::No, _) if for_run.len() == 1 => {
                for_run.into_iter().for_each(|refused| grants.refuse(refused.grant))
            }
            _ => {}
        }
        Ok(verdict)
    }

    /// Reads come with the host's secrets, since programs such as git first try without them.
    fn grants_for_run(&self, action: &Action, origin: &Origin) -> Vec<ForRun> {
        let lasting =
            action.leaves().iter().filter(|_| !matches!(action.span, Span::Once | Span::Task));
        let (policy, mut grants) = (self.policy.current(), Vec::new());
        for (leaf, mut grant) in lasting.filter_map(|leaf| Some((leaf, Grant::of(leaf)?))) {
            if let Some(url) =
                leaf.target.url().filter(|_| is_read(leaf.kind.name) && origin.run.guest.is_none())
            {
                grant.secrets = self.secrets.names_for(url);
            }
            let rule =
                policy.decide(leaf.kind.name, leaf.kind.tier, &leaf.target, &leaf.secrets).rule;
            grants.push(ForRun { grant, until: None, rule });
        }
        grants
    }

    fn word(
        &self,
        action: &Action,
        judged: &Judgement,
        origin: &Origin,
        for_run: &[ForRun],
        always: &[Grant],
    ) -> Result<Question> {
        let for_run: Vec<_> = for_run.iter().map(|granted| granted.grant.to_string()).collect();
        let (listed, mut details) = (for_run.join("\n"), &action.preview);
        let covered = match action.span {
            Span::Once | Span::Task => None,
            // A long list goes where nothing is ever cut.
            Span::Run if !action.parts.is_empty() => {
                details = &listed;
                Some("Yes allows these for this run.".into())
            }
            Span::Run => Some(format!("Yes allows, for this run: {listed}.")),
            Span::Limited(time) => Some(format!(
                "Yes allows {listed} in this run, for {} minutes at most.",
                time.as_secs() / 60
            )),
        };
        let suspect = self.store.tx(|tx| suspicion_in(tx, &origin.conversation))?;
        let asker = origin.seal().map(|seal| format!("It is {} that asks.", seal.name));
        let remarks =
            [suspect, asker, covered, judged.remark.map(String::from), action.remark.clone()];
        let remark = remarks.into_iter().flatten().collect::<Vec<_>>().join("\n");
        let always = always.iter().map(Grant::to_string).collect::<Vec<_>>().join("; ");
        let always = Some(always).filter(|text| (1..=LONGEST_ALWAYS).contains(&text.len()));
        let is_draft = origin.run.role() == Some(Role::Draft);
        let always = always.map(|always| if is_draft { always + ", in this task" } else { always });
        Ok(Question {
            id: format!("{}{}", if is_draft { Question::OF_TASK } else { "" }, random_id(12)),
            title: format!("{}?", action.summary()),
            remark: (!remark.is_empty()).then(|| shorten(&reveal_invisible(&remark), 1500).into()),
            // A server that the settings give a key puts it in its requests.
            details: reveal_invisible(&scrub(details)),
            always: always.filter(|always| judged.can_be_always && scrub(always) == *always),
        })
    }

    fn keep_for_task(&self, action: &Action, mandate: &Mandate) -> Result<()> {
        let grants = self.task_grants(action.leaves(), mandate.holder, true);
        self.store.tx(|tx| {
            let Some(mut task) = tx.task(mandate.task)? else { return Ok(()) };
            task.extend_grant(grants);
            tx.save_task(&mut task)
        })
    }

    fn keep_for_good(&self, grants: Vec<Grant>, origin: &Origin) -> Result<()> {
        let kept = self.policy.change(|chat| {
            for grant in grants {
                if !chat.always.iter().any(|given| given.covers(&grant)) {
                    chat.always.push(grant);
                }
            }
            Ok(())
        });
        let Err(error) = kept else { return Ok(()) };
        let notice = format!("That counts for this once, since it could not be saved: {error:#}");
        self.store.tx(|tx| tx.notify(&origin.conversation, notice))
    }
}
