//! Removes the bundles that were stored for the stacks which a batch then skipped.

use super::BatchRun;
use crate::queue::FIRST_PROBE_TIMEOUT;
use crate::run::report_of;
use serde_json::json;
use slipway_contract::activity::{Discard, StagedBundle};
use slipway_contract::batch::{BatchStack, StackResult};
use slipway_contract::source::Source;
use slipway_policy::batch::StackProgress;
use std::collections::BTreeMap;
use std::time::Duration;
use temporalio_workflow::{
    ActivityOptions, LocalActivityOptions, RetryPolicy, WorkflowCancellationToken,
};

const STACKS_AT_ONCE: usize = 100;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(120);
const SUMMARY: &str = "remove the bundles of skipped stacks";

impl BatchRun<'_> {
    /// Removes the skipped stacks' bundles. Returns a warning for each task queue where some
    /// remain.
    pub(super) async fn discard_skipped(&self, results: &[StackResult]) -> Vec<String> {
        let mut by_queue: BTreeMap<Option<&str>, Vec<StagedBundle>> = BTreeMap::new();
        let is_unstarted = |at: usize| {
            let has_failed_to_render = !self.batch.stacks[at].state.rendering.is_final()
                && results[at].standing == StackProgress::Failed
                && results[at].workflow_id.is_none();
            results[at].standing == StackProgress::Skipped || has_failed_to_render
        };
        for at in (0..results.len()).filter(|at| is_unstarted(*at)) {
            if let Some(staged) = staged(&self.batch.stacks[at]) {
                by_queue.entry(self.queue_of(at)).or_default().push(staged);
            }
        }
        if by_queue.is_empty()
            || self.batch.plan
            || self.batch.teardown
            || !self.ctx.patched("discard-skipped")
        {
            return Vec::new();
        }
        let mut warnings = Vec::new();
        for (queue, staged) in by_queue {
            for some in staged.chunks(STACKS_AT_ONCE) {
                if let Some(failure) = self.discard(queue, some).await.error {
                    warnings.push(format!(
                        "skipped stacks still have their stored bundles: {}",
                        failure.message
                    ));
                    break;
                }
            }
        }
        warnings
    }

    async fn discard(
        &self,
        queue: Option<&str>,
        staged: &[StagedBundle],
    ) -> slipway_contract::report::Report {
        let once = RetryPolicy::builder().maximum_attempts(1).build();
        let result = match queue {
            None => {
                let options = LocalActivityOptions::builder()
                    .start_to_close_timeout(DISCARD_TIMEOUT)
                    .retry_policy(once)
                    .cancellation_token(WorkflowCancellationToken::new())
                    .summary(SUMMARY.to_owned());
                self.ctx.execute_local_activity(Discard, json!(staged), options.build()).await
            }
            Some(queue) => {
                let options = ActivityOptions::with_start_to_close_timeout(DISCARD_TIMEOUT)
                    .task_queue(queue.to_owned())
                    .schedule_to_start_timeout(FIRST_PROBE_TIMEOUT.0)
                    .retry_policy(once)
                    .cancellation_token(WorkflowCancellationToken::new())
                    .summary(SUMMARY.to_owned());
                self.ctx.execute_activity(Discard, json!(staged), options.build()).await
            }
        };
        result.unwrap_or_else(report_of)
    }
}

/// Returns the bundle that was stored for this batch. Only a stack that is pinned to its record has
/// one.
fn staged(stack: &BatchStack) -> Option<StagedBundle> {
    let target = Some(stack.deploy.target.clone()).filter(|it| it.record_uid.is_some())?;
    let bundle = match (&stack.deploy.manifests.source, &stack.state.snapshot) {
        (_, Some(snapshot)) if !stack.state.rendering.is_final() => snapshot,
        (Source::Bundle(bundle), _) => bundle,
        _ => return None,
    };
    Some(StagedBundle { target, bundle: bundle.clone() })
}
