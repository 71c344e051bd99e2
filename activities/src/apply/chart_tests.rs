//! The `slipway.RunTests` activity. A chart's tests run like hooks, so any worker can resume them.

use super::HookRunner;
use super::pinned::LoadedBundle;
use crate::session::{LockClaim, Session, read_existing_record};
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::ApplyFlags;
use slipway_contract::record::StackHead;
use slipway_policy::hook::{Hook, HookOperation, HookPhase, HookPoint, HookSchedule};
use slipway_policy::record::{Revision, Verb};

pub fn not_a_chart_failure() -> Failure {
    Code::InvalidInput.because("only a chart has tests")
}

/// Fails if the stack has no tests that can run. This is checked before the lock is taken, so that
/// a refusal does not replace the stack's last operation.
fn check_has_tests(task: &StackTask, head: &StackHead) -> Result<(), Failure> {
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
        _ => Err(not_a_chart_failure()),
    }
}

pub async fn run_tests(task: &StackTask, claim: &LockClaim) -> Result<(), Failure> {
    let stored = read_existing_record(task).await?;
    if claim.step.verb == Verb::Test && !stored.head.is_open_for(&claim.step.operation) {
        check_has_tests(task, &stored.head)?;
    }
    let session = Session::open(task, claim, stored).await?;
    let task = &session.task;
    let head = session.head().await;
    let revision = head.revisions().live().filter(|it| it.chart_release.is_some());
    let revision = revision.ok_or_else(not_a_chart_failure)?;
    let pinned = LoadedBundle::from_record_with_chart(
        task,
        &revision.bundle,
        revision.chart_release.clone(),
    )
    .await?;
    let mut inventory = session.inventory().await?.ok_or_else(|| {
        Code::StaleBundle.because("the record's inventory is lost, so no test is run; deploy again")
    })?;
    pinned.register_with_journal(task);
    task.journal.report(|report| report.revision = Some(revision.number));

    let all: Vec<Hook> = pinned.bundle.hooks.iter().chain(&pinned.bundle.tests).cloned().collect();
    if !all.iter().any(|hook| hook.runs_on(HookOperation::Test)) {
        task.journal.warn("the chart has no tests");
    }
    let field_manager = revision.options.field_manager.clone();
    let hooks = HookRunner {
        session: &session,
        bundle: &pinned.bundle,
        digest: &pinned.digest,
        applying: &ApplyFlags { field_manager, ..ApplyFlags::default() },
        wait_options: &revision.options.wait_options,
        schedule: HookSchedule::new(&all, HookOperation::Test),
    };
    hooks.delete_earlier_tests(&mut inventory).await?;
    Box::pin(hooks.run(HookPoint::end_of(HookPhase::After), &mut inventory)).await
}
