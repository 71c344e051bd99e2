//! A removal that holds at a gate, and then deletes only what was approved.

use super::Removal;
use crate::session::{Claim, Session};
use crate::store::Contents;
use crate::task::Task;
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::step::Gating;
use slipway_policy::identity::ObjectKey;
use slipway_policy::inventory::Known;
use slipway_policy::record::Outcome;
use std::collections::BTreeSet;

/// A preview that finds blockers has done its job.
pub(super) fn tolerate_blockers(result: Result<(), Failure>) -> Result<(), Failure> {
    result.or_else(|failure| if failure.code == Code::Blocked { Ok(()) } else { Err(failure) })
}

pub(super) async fn approved(
    task: &Task,
    claim: &Claim,
) -> Result<Option<BTreeSet<String>>, Failure> {
    Ok(match &claim.step.gate {
        None => None,
        Some(Gating::Approved(digest)) => {
            Some(task.store().gate(digest).await?.into_iter().map(|known| known.uid).collect())
        }
        Some(Gating::Ask | Gating::NothingToApprove) => Some(BTreeSet::new()),
    })
}

impl Removal<'_> {
    /// Previews. If anything would go, stores that list, gives up the lock, and returns true.
    pub(super) async fn ask(
        &self,
        session: &Session,
        leaving: &BTreeSet<ObjectKey>,
    ) -> Result<bool, Failure> {
        let journal = &self.task.journal;
        let preview =
            Removal::new(self.task, None, self.verb, self.escapes, self.inventory.clone()).await?;
        tolerate_blockers(Removal { keep_crds: self.keep_crds, ..preview }.run_all(leaving).await)?;
        let mut report = journal.conclude(Ok(()));
        if report.deleted.is_empty() {
            journal.report(|report| {
                report.clear_items();
                (report.next, report.escapes) = (Vec::new(), Vec::new());
            });
            return Ok(false);
        }
        let listed = report
            .deleted
            .iter()
            .filter_map(|item| Some(Known { key: item.key.clone(), uid: item.uid.clone()? }));
        let gate = session.put(Contents::Gate, listed.collect::<Vec<_>>()).await?;
        report.next = ["approve", "reject"].map(|verb| self.task.target.command(verb, &[])).into();
        (report.gate, report.outcome, report.preview) =
            (Some(gate.clone()), Outcome::AwaitingApproval, true);
        (report.events, report.carry) = (Vec::new(), None);
        report.cap();
        session.update(|head| head.hold_at_gate(gate.clone(), json!(report))).await?;
        journal.report(|report| report.gate = Some(gate));
        Ok(true)
    }
}
