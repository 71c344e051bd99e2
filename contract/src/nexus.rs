//! The Nexus service: its operations, and which of their fields an endpoint's callers may give.

use crate::failure::Failure;
use crate::settings::{NexusEndpoint, Settings};
use crate::{api, workflow};
use serde_json::{Value, json};
use slipway_policy::temporal::tenancy::FieldRule::{
    Both, Closed, Context, Each, Escape, EscapeUnlessPreview, Object, Open, RecordNamespace, Stack,
    TaskQueue,
};
use slipway_policy::temporal::tenancy::{FieldRule, FieldRules, Tenancy, check_no_escape};

pub const SERVICE: &str = "slipway";

const INTERNAL: FieldRule = Closed("only Slipway itself sets it");
const WHOLE_CLUSTER: FieldRule = Closed("it reads beyond one record namespace");

const TARGET: FieldRules = &[
    ("stack", Open),
    ("context", Context),
    ("recordNamespace", RecordNamespace),
    ("recordUid", Open),
    ("by", Open),
    ("timeout", Open),
];

/// The rules for a source. Each path and URL is checked against the endpoint's `sources` on
/// reading.
const SOURCE: FieldRules = &[
    ("documents", Open),
    ("path", Open),
    ("kustomize", Open),
    ("url", Open),
    ("sha256", Open),
    ("chart", CHART),
    ("oci", Open),
    ("git", GIT),
    ("bundle", Open),
    ("revision", Open),
];
const CHART: FieldRule = Object(&[&[("ref", Open), ("version", Open)], CHART_VALUES]);
const CHART_VALUES: FieldRules =
    &[("values", Open), ("set", Open), ("setString", Open), ("setFile", Open), ("setJson", Open)];
const GIT: FieldRule = Object(&[&[("url", Open), ("ref", Open)]]);

const DEPLOY: FieldRules = &[
    ("source", Object(&[SOURCE])),
    ("namespace", Open),
    ("createNamespace", Open),
    ("disposable", Open),
    ("image", Open),
    ("recursive", Open),
    ("allowEmpty", Open),
    ("allowInlineSecrets", Open),
    ("patch", Open),
    ("releaseName", Open),
    ("reuseValues", Open),
    ("resetValues", Open),
    ("skipCrds", Open),
    ("ignoreFields", Open),
    ("rerunFailedJobs", Open),
    ("allowMove", Open),
    ("rules", Open),
    ("grace", Open),
    ("startTimeout", Open),
    ("runTimeout", Open),
    ("prune", Open),
    ("noWait", Open),
    ("ttl", Open),
    ("rollbackOnFailure", Open),
    ("test", Open),
    ("message", Open),
    ("commit", Open),
    ("repository", Open),
    ("outputs", Open),
    ("expect", Open),
    ("gated", Open),
    ("gateTimeout", Open),
    ("dependsOn", Each(&Stack)),
    ("label", Open),
    ("labels", Open),
];

const ESCAPES: FieldRules = &[
    ("force", Escape),
    ("forceConflicts", Escape),
    ("revertEdits", Escape),
    ("takeOver", Escape),
    // Under another manager's name, an apply takes that manager's fields without a conflict.
    ("fieldManager", Escape),
    ("noHooks", Escape),
    ("letKroDelete", Escape),
    ("releaseFinalizer", Escape),
    ("deleteOccupants", Escape),
    ("listedOccupants", Escape),
    ("deleteLeftovers", Escape),
    ("forget", Escape),
    ("ignoreDependant", Both(&Escape, &Each(&Stack))),
];

/// The fields of the workflows other than a deploy and a batch.
const OTHER_WORKFLOWS: FieldRules = &[
    ("preview", Open),
    ("keepCrds", Open),
    ("keepTrying", Open),
    ("hold", Open),
    ("disown", Open),
    ("from", EscapeUnlessPreview),
    ("only", Open),
    ("yes", Open),
    ("revision", Open),
    ("undo", Open),
    ("against", Open),
    ("failed", Open),
    ("all", Open),
    ("selector", Open),
    ("allContexts", WHOLE_CLUSTER),
    ("allKinds", Open),
    ("object", Open),
    ("stuck", WHOLE_CLUSTER),
    ("off", Open),
    ("duration", Open),
    ("pageSize", Open),
    ("pageToken", Open),
    ("workflowId", Open),
    ("reason", Open),
    ("gate", Open),
];

/// The fields that only Slipway may set. Any unlisted field is refused, but these get a reason.
const INTERNAL_FIELDS: FieldRules = &[
    ("$askedAt", INTERNAL),
    ("alsoDependsOn", INTERNAL),
    ("approved", INTERNAL),
    ("batchRelease", INTERNAL),
    ("census", INTERNAL),
    ("continued", INTERNAL),
    ("continuedAfter", INTERNAL),
    ("continuedLeftBehind", INTERNAL),
    ("continuedStages", INTERNAL),
    ("continuedWarnings", INTERNAL),
    ("dependsOnInDefaultNamespace", INTERNAL),
    ("endpoint", INTERNAL),
    ("expiryTimer", INTERNAL),
    ("isExpanded", INTERNAL),
    ("keepsDependencies", INTERNAL),
    ("linkedSpan", INTERNAL),
    ("mandate", INTERNAL),
    ("membership", INTERNAL),
    ("provenance", INTERNAL),
    ("pruning", INTERNAL),
    ("recordNamespaceUid", INTERNAL),
    ("redeployed", INTERNAL),
    ("requested", INTERNAL),
    ("resumes", INTERNAL),
    ("seen", INTERNAL),
    ("setback", INTERNAL),
    ("state", INTERNAL),
    ("step", INTERNAL),
    ("tries", INTERNAL),
    ("unselected", INTERNAL),
];

const ONE_STACK: &[FieldRules] = &[TARGET, DEPLOY, ESCAPES, OTHER_WORKFLOWS, INTERNAL_FIELDS];

const BATCH_STACK: FieldRule = Object(&[
    &[
        ("name", Open),
        ("contexts", Each(&Context)),
        ("taskQueue", TaskQueue),
        ("stage", Open),
        ("keepCrds", Open),
        ("files", Open),
        ("kustomize", Open),
        ("chart", CHART),
        ("chartVersion", Open),
        ("oci", Open),
        ("git", GIT),
        ("ref", Open),
    ],
    CHART_VALUES,
    TARGET,
    DEPLOY,
    ESCAPES,
    INTERNAL_FIELDS,
]);

const STAGE: FieldRule = Object(&[&[
    ("name", Open),
    ("gated", Open),
    ("gateTimeout", Open),
    ("soak", Open),
    ("verify", Closed("it would start any workflow in Slipway's Temporal namespace")),
]]);

/// The rules for a stack of an earlier result, which only says which of the batch's stacks to skip.
const EARLIER_RESULT: FieldRule = Object(&[&[
    ("name", Open),
    ("context", Context),
    ("taskQueue", TaskQueue),
    ("stage", Open),
    ("standing", Open),
    ("passed", Open),
    ("pass", Open),
    ("release", Open),
    ("unreachable", Open),
    ("bundle", Open),
    ("revision", Open),
    ("outputs", Open),
    ("rollback", Open),
    ("rollbackReason", Open),
    ("workflowId", Open),
    ("counts", Open),
    ("keptSomething", Open),
    ("reason", Open),
    ("error", Open),
]]);

const BATCH: &[FieldRules] = &[
    &[
        ("name", Open),
        ("vars", Open),
        ("defaults", BATCH_STACK),
        ("selector", Open),
        ("expect", Open),
        ("pruneStacks", Open),
        ("concurrency", Open),
        ("maxFailures", Open),
        ("stacks", Each(&BATCH_STACK)),
        ("stages", Each(&STAGE)),
        ("onFailure", Open),
        ("queueTimeout", Open),
        ("by", Open),
        ("teardown", Open),
        ("plan", Open),
        ("resume", Each(&EARLIER_RESULT)),
        ("skipDeployed", Open),
    ],
    INTERNAL_FIELDS,
];

/// Returns the workflow behind an operation: `slipway.Deploy` for `Deploy`.
pub fn workflow_of(operation: &str) -> Option<&'static str> {
    let mut names = api::workflow::ALL.iter().map(|workflow| workflow.name);
    names.find(|name| name.strip_prefix("slipway.") == Some(operation))
}

/// Checks a tenant's input, and aims it at the endpoint's context and record namespace.
pub fn bind(
    workflow: &str,
    mut input: Value,
    endpoint: &NexusEndpoint,
    settings: &Settings,
) -> Result<Value, Failure> {
    crate::argument::check_decoded(&input)?;
    if input.is_null() {
        input = json!({});
    }
    let tenancy = Tenancy {
        context: &endpoint.context,
        record_namespace: &endpoint.record_namespace,
        task_queue: settings.task_queue_for(endpoint),
        allows_escapes: endpoint.escapes,
    };
    let is_batch = workflow == workflow::BATCH;
    tenancy.check(&input, if is_batch { BATCH } else { ONE_STACK })?;
    if input["by"].is_null() {
        input["by"] = json!(format!("a caller of the endpoint {}", endpoint.task_queue));
    }
    if is_batch {
        let stacks = input.get_mut("stacks").and_then(Value::as_array_mut);
        for stack in stacks.into_iter().flatten().filter(|stack| stack.is_object()) {
            set_endpoint_target(stack, endpoint);
        }
    } else {
        set_endpoint_target(&mut input, endpoint);
    }
    Ok(input)
}

fn set_endpoint_target(target: &mut Value, endpoint: &NexusEndpoint) {
    if target["contexts"].as_array().is_none_or(Vec::is_empty) {
        target["context"] = json!(endpoint.context);
    }
    target["recordNamespace"] = json!(endpoint.record_namespace);
    target["endpoint"] = json!(endpoint.task_queue);
}

/// Refuses to repeat an operation that had an escape, unless the endpoint allows those.
pub fn check_repeat(input: &Value, endpoint: Option<&NexusEndpoint>) -> Result<(), Failure> {
    if endpoint.is_some_and(|endpoint| endpoint.escapes) {
        return Ok(());
    }
    check_no_escape(input, ONE_STACK).map_err(|failure| failure.about("the last operation"))
}

#[cfg(test)]
mod tests;
