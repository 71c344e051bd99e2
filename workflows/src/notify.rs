//! Delivering a notification. It is a workflow of its own, so a receiver that is down delays
//! nothing.

use crate::run::{refuse, report_of};
use serde_json::{Value, json};
use slipway_contract::activity::{Announce, Post};
use slipway_contract::notification::Notification;
use slipway_contract::report::Report;
use slipway_policy::record::Verb;
use std::time::Duration;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_workflow::{
    ActivityOptions, LocalActivityOptions, RetryPolicy, WorkflowCancellationToken, WorkflowContext,
    WorkflowResult,
};

const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(60);
/// With the longest pause, this is three days of attempts.
const ATTEMPTS: u32 = 3 * 24 * 60;

#[workflow]
#[derive(Default)]
pub struct Notify;

#[workflow_methods]
impl Notify {
    #[run(name = "slipway.Notify")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, delivery: Value) -> WorkflowResult<Report> {
        let retries = RetryPolicy::builder()
            .initial_interval(Duration::from_secs(1))
            .maximum_interval(MAX_RETRY_INTERVAL)
            .maximum_attempts(ATTEMPTS);
        let options = ActivityOptions::with_start_to_close_timeout(Duration::from_secs(30))
            .retry_policy(retries.build())
            .summary("post the notification".to_owned());
        let posted = ctx.execute_activity(Post, delivery, options.build()).await;
        let report = posted.unwrap_or_else(report_of);
        match report.error.clone() {
            Some(failure) => refuse(ctx, Verb::default(), failure),
            None => Ok(report),
        }
    }
}

/// Starts the deliveries of a batch's notification. The batch goes on however that ends.
pub async fn announce<W>(ctx: &WorkflowContext<W>, notification: &Notification) {
    let options = LocalActivityOptions::builder()
        .start_to_close_timeout(Duration::from_secs(60))
        .retry_policy(RetryPolicy::builder().maximum_attempts(5).build())
        .cancellation_token(WorkflowCancellationToken::new())
        .summary(format!("notify: {}", notification.event));
    let _ = ctx.execute_local_activity(Announce, json!(notification), options.build()).await;
}
