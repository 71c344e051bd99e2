//! Slipway's own metrics. Every label takes its values from a fixed set, or from the kubeconfig.

use crate::concurrently::locked;
use prometheus::{
    HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, register_histogram_vec,
    register_int_counter, register_int_counter_vec, register_int_gauge_vec,
};
use slipway_contract::report::Report;
use slipway_contract::span_attribute::pipeline_result;
use slipway_policy::record::{OperationOutcome, Verb};
use std::collections::VecDeque;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

const UNIQUE: &str = "each metric is registered once, under a valid name";

fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register_int_counter_vec!(name, help, labels).expect(UNIQUE)
}

static OPERATIONS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("slipway_operations_total", "Operations that ended.", &["operation", "outcome"])
});

pub(crate) static OBJECTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("slipway_objects_total", "Objects, by what was done to them.", &["action"])
});

pub(crate) static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "slipway_api_requests_total",
        "Requests to API servers. Code 0: no answer.",
        &["method", "code"],
    )
});

pub(crate) static RETRIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("slipway_api_retries_total", "Requests that were tried again.", &["cause"])
});

static BLOCKED_TEARDOWNS: LazyLock<IntCounter> = LazyLock::new(|| {
    register_int_counter!("slipway_blocked_teardowns_total", "Teardowns that ended blocked.")
        .expect(UNIQUE)
});

pub(crate) static NEEDING_A_PERSON: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Stacks that need a person, as their records say.";
    register_int_gauge_vec!("slipway_stacks_needing_a_person", help, &["context", "outcome"])
        .expect(UNIQUE)
});

pub(crate) static RECORDS_READABLE: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Whether the last look at a context's records succeeded.";
    register_int_gauge_vec!("slipway_records_readable", help, &["context"]).expect(UNIQUE)
});

pub(crate) static PHASE_SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let buckets = vec![0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 1200.0];
    register_histogram_vec!(
        "slipway_phase_duration_seconds",
        "How long an attempt at a phase took.",
        &["phase"],
        buckets
    )
    .expect(UNIQUE)
});

static ROLLBACKS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Rollbacks that a failure caused, by how they ended.";
    counter("slipway_rollbacks_total", help, &["context", "deployment_environment_name", "outcome"])
});

/// OpenTelemetry's `cicd.pipeline.run.duration`, as Prometheus spells it.
static RUN_SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let buckets = vec![1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 14400.0];
    let labels = [
        "cicd_pipeline_name",
        "cicd_pipeline_run_state",
        "cicd_pipeline_result",
        "error_type",
        "context",
        "deployment_environment_name",
    ];
    let help = "How long an operation took, from its request to its end.";
    register_histogram_vec!("cicd_pipeline_run_duration_seconds", help, &labels, buckets)
        .expect(UNIQUE)
});

/// OpenTelemetry's `cicd.pipeline.run.active`.
pub(crate) static RUNS_ACTIVE: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Operations that are executing, or pending at a gate, as their records say.";
    let labels = ["cicd_pipeline_name", "cicd_pipeline_run_state", "context"];
    register_int_gauge_vec!("cicd_pipeline_run_active", help, &labels).expect(UNIQUE)
});

pub(crate) static NOTIFICATIONS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("slipway_notifications_total", "Attempts to post a notification.", &["result"])
});

/// An operation that has ended.
pub(crate) struct EndedOperation<'a> {
    pub operation: &'a str,
    pub report: &'a Report,
    pub took: Option<Duration>,
    /// Whether the operation is a rollback that a failure has caused.
    pub is_way_back: bool,
}

/// The ids of the operations that were counted last. Their last step may run more than once.
static COUNTED: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

fn is_first_end(operation: &str) -> bool {
    const REMEMBERED: usize = 2000;
    let mut counted = locked(&COUNTED);
    let is_first = counted.iter().all(|id| id != operation);
    if is_first {
        counted.push_front(operation.to_owned());
        counted.truncate(REMEMBERED);
    }
    is_first
}

pub(crate) fn count_operation(
    EndedOperation { operation, report, took, is_way_back }: EndedOperation<'_>,
) {
    // A teardown's preview ends as that teardown would, which is then counted itself.
    if (report.preview && report.operation != Verb::Plan) || !is_first_end(operation) {
        return;
    }
    let verb = report.operation.to_string();
    let outcome = report.outcome.to_string();
    OPERATIONS.with_label_values(&[&verb, &outcome]).inc();
    if (report.operation, report.outcome) == (Verb::Teardown, OperationOutcome::Blocked) {
        BLOCKED_TEARDOWNS.inc();
    }
    let context = report.context.as_deref().unwrap_or_default();
    let environment = report.environment.as_deref().unwrap_or_default();
    if let Some(rollback) = report.rollback.as_deref().or(is_way_back.then_some(report)) {
        ROLLBACKS.with_label_values(&[context, environment, &rollback.outcome.to_string()]).inc();
    }
    if let Some(took) = took {
        let code = report.error.as_ref().map(|it| it.code.to_string()).unwrap_or_default();
        let labels = [&verb, "executing", pipeline_result(report), &code, context, environment];
        RUN_SECONDS.with_label_values(&labels).observe(took.as_secs_f64());
    }
}

/// Creates a context's usual series at zero, since `increase` misses the first step of a new one.
pub(crate) fn init_series(context: &str, environment: &str) {
    ROLLBACKS.with_label_values(&[context, environment, "succeeded"]);
    let endings = [
        ("success", ""),
        ("failure", "NotReady"),
        ("failure", "HookFailed"),
        ("timeout", "Timeout"),
    ];
    for (result, code) in endings {
        for verb in ["deploy", "wait"] {
            RUN_SECONDS.with_label_values(&[verb, "executing", result, code, context, environment]);
        }
    }
}

/// Renders all metrics in Prometheus's text format.
pub fn render() -> String {
    // An alert on an increase misses the first step of a series that did not exist before.
    LazyLock::force(&BLOCKED_TEARDOWNS);
    for operation in ["deploy", "teardown"] {
        OPERATIONS.with_label_values(&[operation, "failed"]);
    }
    for cause in ["throttled", "server", "connection"] {
        RETRIES.with_label_values(&[cause]);
    }
    prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default()
}
