//! The `slipway.RunTests` activity. A chart's tests run like hooks, so any worker can resume them.

use super::Hooks;
use super::pinned::Pinned;
use crate::session::{Claim, Session, existing};
use crate::task::Task;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Applying;
use slipway_contract::record::Head;
use slipway_policy::hook::{Hook, Moment, Occasion, Point, Schedule};
use slipway_policy::record::{Revision, Verb};

pub fn no_chart() -> Failure {
    Code::InvalidInput.because("only a chart has tests")
}

/// Fails if the stack has no tests that can run. This is checked before the lock is taken, so that
/// a refusal does not replace the stack's last operation.
fn check_has_tests(task: &Task, head: &Head) -> Result<(), Failure> {
    if head.is_locked(task.cluster.now()) {
        return Ok(());
    }
    match head.testable(task.cluster.now())? {
        Revision { chart_release: Some(_), .. } => Ok(()),
        Revision { source: Some(source), number, .. } if source.is_chart() => {
            Err(Code::InvalidInput.because(format!(
                "the tests of revision {number} were not stored; deploy the chart once more"
            )))
        }
        _ => Err(no_chart()),
    }
}

pub async fn run_tests(task: &Task, claim: &Claim) -> Result<(), Failure> {
    let stored = existing(task).await?;
    if claim.step.verb == Verb::Test && !stored.head.is_open_for(&claim.step.operation) {
        check_has_tests(task, &stored.head)?;
    }
    let session = Session::open(task, claim, stored).await?;
    let task = &session.task;
    let head = session.head().await;
    let revision = head.revisions().live().filter(|it| it.chart_release.is_some());
    let revision = revision.ok_or_else(no_chart)?;
    let pinned =
        Pinned::stored_with(task, &revision.bundle, revision.chart_release.clone()).await?;
    let mut inventory = session.inventory().await?.ok_or_else(|| {
        Code::StaleBundle.because("the record's inventory is lost, so no test is run; deploy again")
    })?;
    pinned.introduce(task);
    task.journal.report(|report| report.revision = Some(revision.number));

    let all: Vec<Hook> = pinned.bundle.hooks.iter().chain(&pinned.bundle.tests).cloned().collect();
    if !all.iter().any(|hook| hook.runs_on(Occasion::Test)) {
        task.journal.warn("the chart has no tests");
    }
    let field_manager = revision.options.field_manager.clone();
    let hooks = Hooks {
        session: &session,
        bundle: &pinned.bundle,
        digest: &pinned.digest,
        applying: &Applying { field_manager, ..Applying::default() },
        patience: &revision.options.patience,
        schedule: Schedule::new(&all, Occasion::Test),
    };
    hooks.delete_earlier_tests(&mut inventory).await?;
    Box::pin(hooks.run(Point::end_of(Moment::After), &mut inventory)).await
}
