//! Checks each Nexus endpoint: that requests reach it, and what its callers can then do.

use super::{CLUSTER_REMEDY, Check, Level, TEMPORAL_REMEDY, one_line, record_rights};
use crate::app::App;
use crate::temporal::Temporal;
use slipway_activities::cluster::may;
use slipway_contract::failure::Failure;
use slipway_contract::settings::{Endpoint, Settings};
use slipway_policy::text::{quoted, some_of};
use std::collections::BTreeSet;
use temporalio_client::NamespacedClient;
use temporalio_common::protos::temporal::api::enums::v1::TaskQueueType;

const NAME: &str = "nexus";

/// Checks that Temporal has an endpoint for each task queue, and that a worker polls that queue.
pub async fn routes(temporal: &Temporal, settings: &Settings) -> Vec<Check> {
    let mut checks = Vec::new();
    for Endpoint { task_queue: queue, .. } in &settings.nexus {
        checks.push(match temporal.endpoints_for(queue).await {
            Ok(names) if names.is_empty() => Check::failed(
                NAME,
                format!("no endpoint targets task queue {queue}"),
                &format!(
                    "temporal operator nexus endpoint create --name {0} --target-namespace {1} --target-task-queue {0}",
                    quoted(queue),
                    quoted(temporal.quiet.namespace())
                ),
            )
            .by_command(),
            Ok(names) => {
                Check::ok(NAME, format!("the endpoint {} targets task queue {queue}", some_of(names)))
            }
            // Temporal Cloud has no operator API.
            Err(failure) => {
                Check::warning(NAME, one_line(failure), &format!("check that one targets {queue}"))
            }
        });
        checks.push(match temporal.pollers(queue, TaskQueueType::Nexus).await {
            Ok(pollers) if pollers.is_empty() => Check::failed(
                NAME,
                format!("no worker is polling task queue {queue} for Nexus requests"),
                "start a worker with these settings",
            ),
            Ok(pollers) => {
                Check::ok(NAME, format!("task queue {queue} is polled by {}", some_of(pollers)))
            }
            Err(failure) => Check::failed(NAME, one_line(failure), TEMPORAL_REMEDY),
        });
    }
    checks
}

/// Checks the Kubernetes permissions of each endpoint whose cluster this process should reach.
pub async fn rights(app: &App) -> Vec<Check> {
    let settings = &app.engine.settings;
    let mut checks = Vec::new();
    let is_near =
        |it: &&Endpoint| !app.global.remote && settings.task_queue_for(it) == settings.task_queue;
    for endpoint in settings.nexus.iter().filter(is_near) {
        let check = rights_of(app, endpoint).await;
        let check = check.unwrap_or_else(|it| Check::failed(NAME, one_line(it), CLUSTER_REMEDY));
        let detail = format!("callers of {}: {}", endpoint.task_queue, check.detail);
        checks.push(Check { name: NAME, detail, ..check });
    }
    checks
}

/// Checks that an endpoint's context can write its own records, and cannot read those of others.
async fn rights_of(app: &App, endpoint: &Endpoint) -> Result<Check, Failure> {
    let settings = &app.engine.settings;
    let home = &endpoint.record_namespace;
    let cluster = app.engine.cluster(Some(&endpoint.context)).await?;
    let own = record_rights(&cluster, home.as_str()).await?;
    if own.level != Level::Ok {
        let remedy =
            format!("bind a role with that right to the user of context {}", endpoint.context);
        return Ok(Check::failed(NAME, own.detail, &remedy));
    }
    let homes = settings.nexus.iter().map(|other| &other.record_namespace);
    let others: BTreeSet<_> = homes.chain([&settings.record_namespace]).collect();
    for other in others.into_iter().filter(|other| *other != home) {
        if may(&cluster, "get", ("", "secrets"), Some(other.as_str())).await? {
            return Ok(Check::warning(
                NAME,
                format!("their charts could read the records in namespace {other}"),
                &format!(
                    "have context {} impersonate a user with only their rights",
                    endpoint.context
                ),
            ));
        }
    }
    Ok(Check::ok(NAME, format!("{}, and no other records can", own.detail)))
}
