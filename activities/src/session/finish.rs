//! The end of an operation.

use crate::metrics;
use crate::task::Task;
use slipway_contract::failure::Failure;
use slipway_contract::record::Head;
use slipway_contract::report::Report;
use slipway_policy::record::{Event, Expiry, Outcome, Timer, Verb, merge_events};

pub fn count(report: &Report) {
    metrics::OPERATIONS
        .with_label_values(&[&report.operation.to_string(), &report.outcome.to_string()])
        .inc();
    if (report.operation, report.outcome) == (Verb::Teardown, Outcome::Blocked) {
        metrics::BLOCKED_TEARDOWNS.inc();
    }
}

/// Writes the outcome, frees the lock, and deletes the blobs that are no longer needed.
/// It does nothing if another operation has taken the stack.
pub async fn finish(task: &Task, operation: &str, report: &Report) -> Result<(), Failure> {
    finish_for_now(task, operation, report, None).await
}

/// With the timer of the next try, if there is to be one.
pub async fn finish_for_now(
    task: &Task,
    operation: &str,
    report: &Report,
    next_try: Option<Expiry>,
) -> Result<(), Failure> {
    let store = task.store();
    loop {
        let Some(stored) = store.read().await?.filter(|stored| stored.head.is_open_for(operation))
        else {
            return Ok(());
        };
        let chunks = store.chunks(&stored).await.unwrap_or_default();
        let (mut head, now) = (stored.head.clone(), task.cluster.now());
        close(&mut head, report, now);
        let was_cancelled =
            (report.operation, report.outcome) == (Verb::Teardown, Outcome::Cancelled);
        head.expiry
            .take_if(|it| it.kind == Timer::NextTry || (it.kind == Timer::Hold && was_cancelled));
        head.expiry = next_try.clone().or(head.expiry);
        // A swap proves that these were listed while the stack was still ours.
        let mut garbage = store.garbage(&head, chunks);
        // A deploy in the queue may want one of these bundles, and stores it again once it has the
        // lock. So they go before the lock does.
        let stored = match head.discarded.is_empty() {
            true => stored,
            false => {
                let mut held = stored.head.clone();
                held.lock.renewed = Some(now);
                let Some(held) = store.swap(&stored, held).await? else { continue };
                let _ = store.delete_chunks(&std::mem::take(&mut garbage)).await;
                held
            }
        };
        head.discarded.clear();
        if store.swap(&stored, head).await?.is_some() {
            // What stays now goes after a later operation.
            let _ = store.delete_chunks(&garbage).await;
            return Ok(());
        }
    }
}

fn close(head: &mut Head, report: &Report, now: jiff::Timestamp) {
    let verdict =
        report.error.as_ref().map(|error| format!(": {}", error.message)).unwrap_or_default();
    // A deploy has a revision to say so.
    let teardown = head.last.as_ref().filter(|_| head.kept_until.is_some());
    let by = teardown.map(|last| format!(", by {}", last.by)).unwrap_or_default();
    let at = report.events.last().map_or(now, |last| last.at.max(now));
    merge_events(&mut head.events, &report.events);
    merge_events(
        &mut head.events,
        &[Event::new(at, format!("{} {}{by}{verdict}", report.operation, report.outcome))],
    );
    // After an automatic rollback, the open revision is the rollback's.
    let rolled_back = report.rollback.as_ref().filter(|rollback| rollback.revision.is_some());
    head.revisions.settle(rolled_back.map_or(report.outcome, |rollback| rollback.outcome));
    head.release(
        report.outcome,
        Report { events: Vec::new(), carry: None, ..report.without_logs() },
    );
}

/// All that an unfinished step has changed, which the task's report gets too. None if the record
/// or the cluster cannot tell: the lock must be freed all the same.
pub async fn recount(task: &Task, operation: &str, step: u32) -> Option<Report> {
    let stored = task.store().read().await.ok()?.filter(|it| it.head.is_open_for(operation))?;
    let ledger = Some(stored.head.ledger_of(step)).filter(|ledger| !ledger.is_empty())?;
    super::ledger::recount(task, task.store().intents(&ledger).await.ok()?).await.ok()?;
    task.journal.carry(|carry| carry.is_recounted = true);
    Some(task.journal.report(|report| Report {
        warnings: report.warnings.clone(),
        ..report.clone().take_changes()
    }))
}
