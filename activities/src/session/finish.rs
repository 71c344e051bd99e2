//! Ends an operation: writes its outcome, frees the lock, and deletes unused blobs.

use crate::task::StackTask;
use jiff::Timestamp;
use slipway_contract::failure::Failure;
use slipway_contract::item::Action;
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_contract::report::Report;
use slipway_policy::record::{LogEvent, OperationEnding, RevisionFailure, Timer};

/// The facts about an operation that only its workflow knows.
#[derive(Default)]
pub struct FinishDetails {
    /// The workflow IDs of all the timers that the operation has started.
    pub timers: Vec<String>,
    pub next_try: Option<Timer>,
    /// The failure that caused the operation, if it is a rollback with `undo`.
    pub setback: Option<RevisionFailure>,
}

/// Writes the outcome, frees the lock, and deletes the blobs that are no longer needed. It writes
/// nothing if another operation has taken the stack.
///
/// The journal learns which timers are spent and, after a failure, which still run.
pub async fn finish(
    task: &StackTask,
    operation: &str,
    report: &Report,
    closing: &FinishDetails,
) -> Result<(), Failure> {
    let Some(head) = close(task, operation, report, closing).await? else { return Ok(()) };
    let is_named = |id: &&String| head.timers().any(|timer| timer.workflow_id() == *id);
    let unnamed = closing.timers.iter().filter(|id| !is_named(id)).cloned();
    task.journal.carry(|carry| carry.spent_timers.extend(unnamed));
    if !report.ok {
        for countdown in head.countdowns() {
            let timer = countdown.timer;
            let is_told = [report.expires, report.next_try].contains(&Some(timer.at))
                || report.workflow_id.as_deref() == Some(timer.workflow_id());
            if !is_told && head.protected_by().is_none() {
                task.journal.warn(countdown);
            }
        }
    }
    Ok(())
}

/// Closes the operation in the head, if it is still open there. Returns the resulting head, or
/// `None` if there is no record.
async fn close(
    task: &StackTask,
    operation: &str,
    report: &Report,
    closing: &FinishDetails,
) -> Result<Option<StackHead>, Failure> {
    let store = task.store();
    loop {
        let Some(mut stored) = store.read().await? else { return Ok(None) };
        if !stored.head.is_open_for(operation) {
            return Ok(Some(stored.head));
        }
        let chunks = store.chunks(&stored).await.unwrap_or_default();
        let mut head = stored.head.clone();
        let now = task.cluster.now();
        head.transition(StackHeadEvent::Logged(closing_events(&head, report, now)), now)?;
        if let Some((revision, setback)) = report.revision.zip(closing.setback.clone()) {
            head.transition(StackHeadEvent::RolledBack { revision, setback }, now)?;
        }
        let ending = ending(&head, report, closing);
        let effects = head.transition(StackHeadEvent::Finished(Box::new(ending)), now)?;
        // A successful swap below proves that the chunks were listed while the stack was ours.
        let mut garbage = store.garbage(&head, chunks);
        // A deploy in the queue may want one of these bundles, and stores it again once it has the
        // lock. So delete them before freeing the lock.
        if !head.discarded().is_empty() {
            let mut held = stored.head.clone();
            held.transition(StackHeadEvent::LockedForCleanup, now)?;
            let Some(held) = store.compare_and_swap(&stored, held).await? else { continue };
            let _ = store.delete_chunks(&std::mem::take(&mut garbage)).await;
            stored = held;
        }
        head.transition(StackHeadEvent::DiscardsDeleted, now)?;
        if let Some(closed) = store.compare_and_swap(&stored, head).await? {
            task.journal.record_effects(effects);
            // If this delete fails, a later operation cleans up.
            let _ = store.delete_chunks(&garbage).await;
            return Ok(Some(closed.head));
        }
    }
}

fn closing_events(head: &StackHead, report: &Report, now: Timestamp) -> Vec<LogEvent> {
    let verdict =
        report.error.as_ref().map(|error| format!(": {}", error.message)).unwrap_or_default();
    // Name the caller only for a teardown. A deploy's revision already says who ran it.
    let teardown = head.last().filter(|_| head.life().kept_until().is_some());
    let by = teardown.map(|last| format!(", by {}", last.by)).unwrap_or_default();
    let at = report.events.last().map_or(now, |last| last.at.max(now));
    let last = LogEvent::new(at, format!("{} {}{by}{verdict}", report.operation, report.outcome));
    report.events.iter().cloned().chain([last]).collect()
}

fn ending(head: &StackHead, report: &Report, closing: &FinishDetails) -> OperationEnding<Report> {
    let rollback = report.rollback.as_ref().filter(|rollback| rollback.revision.is_some());
    let mut kept = Report { events: Vec::new(), carry: None, ..report.without_logs() };
    kept.next_try.take_if(|_| head.check_may_delete("another try").is_err());
    OperationEnding {
        outcome: report.outcome,
        rollback_outcome: rollback.map(|rollback| rollback.outcome),
        has_deleted: report.count(Action::Delete) > 0,
        next_try: closing.next_try.clone(),
        report: kept,
    }
}

/// Returns all that an unfinished step has changed, and adds it to the task's report. Returns
/// `None`, and no error, if the record or the cluster cannot tell: the lock must still be freed.
pub async fn recount(task: &StackTask, operation: &str, step: u32) -> Option<Report> {
    let stored = task.store().read().await.ok()?.filter(|it| it.head.is_open_for(operation))?;
    let ledger = Some(stored.head.ledger_of(step)).filter(|ledger| !ledger.is_empty())?;
    super::ledger::recount(task, task.store().intents(&ledger).await.ok()?).await.ok()?;
    task.journal.carry(|carry| carry.is_recounted = true);
    Some(task.journal.report(|report| Report {
        warnings: report.warnings.clone(),
        ..report.clone().take_changes()
    }))
}
