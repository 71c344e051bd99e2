//! Checks each Nexus endpoint: that requests reach it, and what its callers can then do.

use super::{CLUSTER_REMEDY, CheckLevel, DoctorCheck, TEMPORAL_REMEDY, one_line, record_rights};
use crate::app::App;
use crate::temporal::Temporal;
use slipway_activities::cluster::can_i;
use slipway_contract::failure::Failure;
use slipway_contract::settings::{NexusEndpoint, Settings};
use slipway_policy::text::{shell_quoted, short_list};
use std::collections::BTreeSet;
use temporalio_client::NamespacedClient;
use temporalio_common::protos::temporal::api::enums::v1::TaskQueueType;

const NAME: &str = "nexus";

/// Checks that Temporal has an endpoint for each task queue, and that a worker polls that queue.
pub async fn routes(temporal: &Temporal, settings: &Settings) -> Vec<DoctorCheck> {
    let mut checks = Vec::new();
    for NexusEndpoint { task_queue: queue, .. } in &settings.nexus {
        checks.push(match temporal.endpoints_for(queue).await {
            Ok(names) if names.is_empty() => DoctorCheck::failed(
                NAME,
                format!("no endpoint targets task queue {queue}"),
                &format!(
                    "temporal operator nexus endpoint create --name {0} --target-namespace {1} --target-task-queue {0}",
                    shell_quoted(queue),
                    shell_quoted(temporal.quiet.namespace())
                ),
            )
            .by_command(),
            Ok(names) => {
                DoctorCheck::ok(NAME, format!("the endpoint {} targets task queue {queue}", short_list(names)))
            }
            // Temporal Cloud has no operator API.
            Err(failure) => {
                DoctorCheck::warning(NAME, one_line(failure), &format!("check that one targets {queue}"))
            }
        });
        checks.push(match temporal.pollers(queue, TaskQueueType::Nexus).await {
            Ok(pollers) if pollers.is_empty() => DoctorCheck::failed(
                NAME,
                format!("no worker is polling task queue {queue} for Nexus requests"),
                "start a worker with these settings",
            ),
            Ok(pollers) => DoctorCheck::ok(
                NAME,
                format!("task queue {queue} is polled by {}", short_list(pollers)),
            ),
            Err(failure) => DoctorCheck::failed(NAME, one_line(failure), TEMPORAL_REMEDY),
        });
    }
    checks
}

/// Checks the Kubernetes permissions of each endpoint whose cluster this process should reach.
pub async fn rights(app: &App) -> Vec<DoctorCheck> {
    let settings = &app.engine.settings;
    let mut checks = Vec::new();
    let is_near = |it: &&NexusEndpoint| {
        !app.global.remote && settings.task_queue_for(it) == settings.task_queue
    };
    for endpoint in settings.nexus.iter().filter(is_near) {
        let check = rights_of(app, endpoint).await;
        let check =
            check.unwrap_or_else(|it| DoctorCheck::failed(NAME, one_line(it), CLUSTER_REMEDY));
        let detail = format!("callers of {}: {}", endpoint.task_queue, check.detail);
        checks.push(DoctorCheck { name: NAME, detail, ..check });
    }
    checks
}

/// Checks that an endpoint's context can write its own records, and cannot read those of others.
async fn rights_of(app: &App, endpoint: &NexusEndpoint) -> Result<DoctorCheck, Failure> {
    let settings = &app.engine.settings;
    let home = &endpoint.record_namespace;
    let cluster = app.engine.cluster(Some(&endpoint.context)).await?;
    let own = record_rights(&cluster, home.as_str()).await?;
    if own.level != CheckLevel::Ok {
        let remedy =
            format!("bind a role with that right to the user of context {}", endpoint.context);
        return Ok(DoctorCheck::failed(NAME, own.detail, &remedy));
    }
    let homes = settings.nexus.iter().map(|other| &other.record_namespace);
    let others: BTreeSet<_> = homes.chain([&settings.record_namespace]).collect();
    for other in others.into_iter().filter(|other| *other != home) {
        if can_i(&cluster, "get", ("", "secrets"), Some(other.as_str())).await? {
            return Ok(DoctorCheck::warning(
                NAME,
                format!("their charts could read the records in namespace {other}"),
                &format!(
                    "have context {} impersonate a user with only their rights",
                    endpoint.context
                ),
            ));
        }
    }
    Ok(DoctorCheck::ok(NAME, format!("{}, and no other records can", own.detail)))
}
