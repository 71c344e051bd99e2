//! Ends an operation: writes its outcome to the record, and reports it to metrics and receivers.

use super::Activities;
use crate::journal::Journal;
use crate::metrics::{self, EndedOperation};
use crate::notify::Notifier;
use crate::session::finish::{self, FinishDetails};
use jiff::Timestamp;
use opentelemetry::KeyValue;
use serde_json::{Value, json};
use slipway_contract::activity::{FinishInput, UnfinishedStep};
use slipway_contract::failure::Failure;
use slipway_contract::input::Target;
use slipway_contract::notification::Notification;
use slipway_contract::{parse, span_attribute};
use slipway_policy::text::period::Period;
use temporalio_sdk::activities::ActivityContext;
use tracing_opentelemetry::OpenTelemetrySpanExt;

impl Activities {
    /// The work of `slipway.Finish`.
    pub(super) async fn end_operation(
        &self,
        ctx: &ActivityContext,
        journal: &Journal,
        input: FinishInput,
    ) -> Result<(), Failure> {
        let FinishInput { target, operation, mut report, has_record, unfinished, .. } = input;
        let closing = FinishDetails {
            timers: input.timers,
            next_try: input.next_try,
            setback: input.setback,
        };
        let record = async {
            if !has_record {
                return Ok(());
            }
            let task = self.engine.task(&target, journal.clone()).await?;
            if let Some(UnfinishedStep { step, changes }) = unfinished {
                report
                    .merge_step(finish::recount(&task, &operation, step).await.unwrap_or(changes));
            }
            finish::finish(&task, &operation, &report, &closing).await
        };
        let recorded = record.await;
        if let Err(failure) = &recorded
            && report.ok
        {
            // The workflow tries again, and fails the operation after its last attempt.
            if failure.code.is_retryable() && ctx.info().attempt < FinishInput::ATTEMPTS {
                return recorded;
            }
            report.conclude(Err(journal.mask(failure.clone()).into_inner()));
        }
        let took = input.asked_at.map(|at| Period::between(at, Timestamp::now()).0);
        let is_way_back = closing.setback.is_some();
        self.publish_end(
            ctx,
            EndedOperation { operation: &operation, report: &report, took, is_way_back },
        )
        .await;
        if has_record && recorded.is_ok() {
            self.send_state_alert(ctx, &json!(target)).await;
        }
        recorded
    }

    /// Reports an operation's end to the metrics, the current span and the notification receivers.
    pub(super) async fn publish_end(&self, ctx: &ActivityContext, ended: EndedOperation<'_>) {
        let EndedOperation { operation, report, .. } = ended;
        metrics::count_operation(ended);
        for KeyValue { key, value, .. } in span_attribute::result_attributes(report) {
            tracing::Span::current().set_attribute(key, value);
        }
        if let Some(notifier) = self.notifier(ctx).filter(|_| !report.preview) {
            let notification = Notification::of_end(operation, report, Timestamp::now());
            notifier.send_or_warn(notification).await;
        }
    }

    /// Sends the alert that the state of this target's stack calls for, if any.
    pub(super) async fn send_state_alert(&self, ctx: &ActivityContext, target: &Value) {
        if let Some((notifier, target)) = self.notifier(ctx).zip(parse::<Target>(target).ok()) {
            notifier.send_due_alert(&target).await;
        }
    }

    /// Returns the notifier, unless there are no receivers or the worker is embedded. An embedded
    /// server would exit before it had delivered anything.
    pub(super) fn notifier(&self, ctx: &ActivityContext) -> Option<Notifier> {
        Notifier::new(&self.engine, || ctx.client()).filter(|_| self.permit.is_none())
    }
}
