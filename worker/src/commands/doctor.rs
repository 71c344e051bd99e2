//! `slipway doctor`

use super::Ending;
use crate::app::App;
use crate::output::{Exit, Shown};
use crate::temporal::{Address, program};
use serde::Serialize;
use serde_json::json;
use slipway_activities::cluster::Cluster;
use slipway_activities::concurrently;
use slipway_activities::inspect::may;
use slipway_contract::failure::Failure;
use slipway_policy::text::{quoted, some_of};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// Some things will work.
    Warning,
    Failed,
}
slipway_policy::display_as_serialized!(Level);

#[derive(Serialize)]
struct Check {
    name: &'static str,
    level: Level,
    detail: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    remedy: String,
}

fn check(
    name: &'static str,
    level: Level,
    detail: impl Into<String>,
    remedy: impl Into<String>,
) -> Check {
    Check { name, level, detail: detail.into(), remedy: remedy.into() }
}

fn failed(name: &'static str, failure: &Failure, remedy: &str) -> Check {
    check(
        name,
        Level::Failed,
        std::iter::once(&failure.message)
            .chain(&failure.evidence)
            .cloned()
            .collect::<Vec<_>>()
            .join(": "),
        remedy,
    )
}

pub async fn run(app: &App) -> Ending {
    let (temporal, cluster) = tokio::join!(temporal(app), cluster(app));
    let checks: Vec<Check> = temporal.into_iter().chain(cluster).collect();
    let lines = |check: &Check| {
        let remedy = if check.remedy.is_empty() {
            String::new()
        } else {
            format!("{:19}to mend: {}\n", "", check.remedy)
        };
        format!("{:8} {:9} {}\n{remedy}", check.level, check.name, check.detail)
    };
    let exit = if checks.iter().any(|check| check.level == Level::Failed) {
        Exit::Failed
    } else {
        Exit::Done
    };
    let next = checks
        .iter()
        .filter(|check| {
            check.remedy.starts_with("slipway ") || check.remedy.starts_with("kubectl ")
        })
        .map(|check| check.remedy.clone())
        .collect();
    Ok(Shown {
        complaint: String::new(),
        ..Shown::new(json!({"checks": checks}), checks.iter().map(lines).collect(), next)
            .exiting(exit)
    })
}

async fn temporal(app: &App) -> Vec<Check> {
    const SETTINGS: &str = "check that the server runs, and TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and TEMPORAL_TLS_*";
    let reached = async {
        let Some(address) = Address::configured()? else { return Ok(None) };
        let temporal = address.connect(app).await?;
        temporal.check().await.map(|()| Some(temporal))
    };
    let temporal = match reached.await {
        Ok(Some(temporal)) => temporal,
        Err(failure) => return vec![failed("temporal", &failure, SETTINGS)],
        Ok(None) => {
            return vec![match program() {
                Ok(path) => check(
                    "temporal",
                    Level::Ok,
                    format!("no address is set, so commands run embedded, with {}", path.display()),
                    "",
                ),
                Err(failure) => check(
                    "temporal",
                    Level::Failed,
                    "no address is set, and there is no `temporal` program",
                    failure.message,
                ),
            }];
        }
    };
    let queue = &app.engine.settings.task_queue;
    let worker = match temporal.pollers(queue).await {
        Ok(pollers) if pollers.is_empty() => check(
            "worker",
            Level::Failed,
            format!("no worker is polling task queue {queue}"),
            format!("slipway worker --task-queue {}", quoted(queue)),
        ),
        Ok(pollers) => check(
            "worker",
            Level::Ok,
            format!("task queue {queue} is polled by {}", some_of(pollers)),
            "",
        ),
        Err(failure) => failed("worker", &failure, SETTINGS),
    };
    vec![check("temporal", Level::Ok, format!("{} answers", temporal.address), ""), worker]
}

async fn cluster(app: &App) -> Vec<Check> {
    let reached = async {
        let cluster = app.engine.cluster(app.global.context.as_deref()).await?;
        Ok::<_, Failure>((cluster.catalog().await?, rights(app, &cluster).await?, cluster))
    };
    let (catalog, rights, cluster) = match reached.await {
        Ok(reached) => reached,
        Err(failure) => {
            return vec![failed(
                "cluster",
                &failure,
                "check --kubeconfig or KUBECONFIG, --context, and the credentials in it",
            )];
        }
    };
    let mut checks = vec![check(
        "cluster",
        Level::Ok,
        format!("context {} ({}) answers", cluster.context(), cluster.server()),
        "",
    )];
    if !catalog.stale_groups.is_empty() {
        let detail = format!(
            "no answer from API group {}, so no namespace can be proved empty",
            some_of(&catalog.stale_groups)
        );
        checks.push(check(
            "discovery",
            Level::Warning,
            detail,
            "mend or delete its APIService; `kubectl get apiservices` shows which",
        ));
    }
    checks.extend(rights);
    checks
}

/// Of this command's own identity. Run it in the worker's pod to check the worker's.
async fn rights(app: &App, cluster: &Cluster) -> Result<Vec<Check>, Failure> {
    let lacking = async |verbs: &[&'static str], resource, namespace| {
        let answers =
            concurrently(verbs.iter().map(|verb| may(cluster, verb, resource, namespace)))
                .await
                .into_iter()
                .collect::<Result<Vec<_>, _>>()?;
        Ok::<_, Failure>(
            verbs
                .iter()
                .zip(answers)
                .filter(|(_, may)| !may)
                .map(|(verb, _)| *verb)
                .collect::<Vec<_>>()
                .join(", "),
        )
    };
    let records = app.engine.settings.record_namespace.as_str();
    let record = match lacking(
        &["get", "list", "create", "update", "delete"],
        ("", "secrets"),
        Some(records),
    )
    .await?
    .as_str()
    {
        "" => check(
            "record",
            Level::Ok,
            format!("Secrets in namespace {records} can be read and written"),
            "",
        ),
        verbs => check(
            "record",
            Level::Failed,
            format!("no right to {verbs} Secrets in namespace {records}"),
            "grant that with a RoleBinding, or give --record-namespace with a namespace of your own",
        ),
    };
    let objects = match lacking(
        &["get", "list", "watch", "create", "patch", "delete"],
        ("*", "*"),
        None,
    )
    .await?
    .as_str()
    {
        "" => check("rights", Level::Ok, "objects of every kind can be read and written", ""),
        verbs => check(
            "rights",
            Level::Warning,
            format!(
                "no right to {verbs} every kind everywhere: a stack can hold only what may be written, and a namespace is kept unless all of it can be listed"
            ),
            "for more, bind a wider role, such as the one in config/cluster-wide",
        ),
    };
    Ok(vec![record, objects])
}
