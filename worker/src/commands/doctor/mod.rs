//! `slipway doctor`: checks that Temporal, the cluster, the rights and the programs are in order.

mod endpoints;

use super::CommandResult;
use crate::app::App;
use crate::output::{CommandOutput, ExitKind, OutputStream, StyledText, Tone};
use crate::temporal::{Temporal, TemporalAddress, program};
use serde::Serialize;
use serde_json::json;
use slipway_activities::cluster::Cluster;
use slipway_activities::cluster::can_i;
use slipway_activities::concurrently;
use slipway_activities::explain::StuckDiagnoser;
use slipway_activities::journal::Journal;
use slipway_activities::source;
use slipway_activities::temporal::check_search_attributes;
use slipway_contract::failure::Failure;
use slipway_policy::source::program::Program;
use slipway_policy::text::{shell_quoted, short_list};
use std::collections::BTreeSet;
use temporalio_common::protos::temporal::api::enums::v1::TaskQueueType;

const TEMPORAL_REMEDY: &str = "check that the server runs, and TEMPORAL_ADDRESS, \
    TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and TEMPORAL_TLS_*";
const CLUSTER_REMEDY: &str =
    "check --kubeconfig or KUBECONFIG, --context, and the credentials in it";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum CheckLevel {
    Ok,
    /// Some features will work, and others will not.
    Warning,
    Failed,
}
slipway_policy::display_as_serialized!(CheckLevel);

/// The result of one check, with a remedy if it did not pass.
#[derive(Serialize)]
struct DoctorCheck {
    name: &'static str,
    level: CheckLevel,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
    /// Whether the remedy is a command to run.
    #[serde(skip)]
    is_command: bool,
}

impl DoctorCheck {
    fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, level: CheckLevel::Ok, detail: detail.into(), remedy: None, is_command: false }
    }

    fn warning(name: &'static str, detail: String, remedy: &str) -> Self {
        Self {
            name,
            level: CheckLevel::Warning,
            detail,
            remedy: Some(remedy.to_owned()),
            is_command: false,
        }
    }

    fn failed(name: &'static str, detail: String, remedy: &str) -> Self {
        Self { level: CheckLevel::Failed, ..Self::warning(name, detail, remedy) }
    }

    fn by_command(self) -> Self {
        Self { is_command: true, ..self }
    }

    fn lines(&self) -> StyledText {
        let tone = match self.level {
            CheckLevel::Ok => Tone::Good,
            CheckLevel::Warning => Tone::Notable,
            CheckLevel::Failed => Tone::Bad,
        };
        let start =
            tone.paint(format!("{:8}", self.level.to_string())) + format!(" {:9} ", self.name);
        let mut text = start.line(&self.detail, OutputStream::Out);
        text.extend(
            self.remedy.iter().map(|it| {
                StyledText::from(format!("{:19}to mend: ", "")).line(it, OutputStream::Out)
            }),
        );
        text
    }
}

fn one_line(failure: Failure) -> String {
    [vec![failure.message], failure.evidence].concat().join(": ")
}

/// Runs every check. The command fails if a check does, but not for a warning.
pub async fn run(app: &App) -> CommandResult {
    let (temporal, cluster) = tokio::join!(temporal(app), cluster(app));
    let temporal = temporal.unwrap_or_else(|fault| {
        vec![DoctorCheck::failed("temporal", one_line(fault), TEMPORAL_REMEDY)]
    });
    let cluster = cluster.unwrap_or_else(|fault| {
        vec![DoctorCheck::failed("cluster", one_line(fault), CLUSTER_REMEDY)]
    });
    let tenants = endpoints::rights(app).await;
    let checks: Vec<DoctorCheck> =
        temporal.into_iter().chain(cluster).chain(tenants).chain(programs()).collect();
    let has_failed = checks.iter().any(|check| check.level == CheckLevel::Failed);
    let commands = checks.iter().filter(|check| check.is_command);
    let next = commands.filter_map(|check| check.remedy.clone()).collect();
    let text: StyledText = checks.iter().map(DoctorCheck::lines).collect();
    let shown = CommandOutput::new(json!({"checks": checks}), text, next);
    Ok(shown.with_exit(if has_failed { ExitKind::Failed } else { ExitKind::Done }))
}

/// Checks the Temporal server, its workers and Nexus endpoints, the codec and search attributes.
async fn temporal(app: &App) -> Result<Vec<DoctorCheck>, Failure> {
    let Some(address) = TemporalAddress::configured()? else { return Ok(vec![embedded()]) };
    let temporal = address.connect(&app.connector()).await?;
    let settings = &app.engine.settings;
    temporal.check().await?;
    let mut checks = vec![DoctorCheck::ok("temporal", format!("{} answers", temporal.address))];
    let queues: BTreeSet<&str> = match &app.global.context {
        Some(context) => [app.task_queue(Some(context))].into(),
        None => settings
            .contexts
            .keys()
            .map(|it| app.task_queue(Some(it)))
            .chain([app.task_queue(None)])
            .collect(),
    };
    for queue in queues {
        checks.push(worker(&temporal, queue).await);
    }
    checks.extend(endpoints::routes(&temporal, settings).await);
    if let Some(codec) = &temporal.codec {
        let remedy = "check the codec server, TEMPORAL_CODEC_ENDPOINT and TEMPORAL_CODEC_AUTH";
        checks.push(match codec.round_trip().await {
            Ok(Some(encoding)) => DoctorCheck::ok(
                "codec",
                format!("{} encodes as {encoding}, and decodes that again", codec.address),
            ),
            Ok(None) => DoctorCheck::warning(
                "codec",
                format!("{} leaves a payload plain", codec.address),
                remedy,
            ),
            Err(failure) => DoctorCheck::failed("codec", one_line(failure), remedy),
        });
    }
    if settings.search_attributes {
        let remedy = "register each with `temporal operator search-attribute create --type Keyword --name NAME`";
        checks.push(match check_search_attributes(&temporal.quiet).await {
            Ok(()) => DoctorCheck::ok("search", "the search attributes are registered"),
            Err(why) => DoctorCheck::warning("search", why, remedy),
        });
    }
    Ok(checks)
}

/// Checks that the `temporal` program is installed, which embedded mode needs.
fn embedded() -> DoctorCheck {
    match program() {
        Ok(path) => DoctorCheck::ok(
            "temporal",
            format!("no address is set, so commands run embedded, with {}", path.display()),
        ),
        Err(_) => {
            let remedy = Program::Temporal.how_to_install() + ", or set TEMPORAL_ADDRESS";
            DoctorCheck::failed("temporal", Program::Temporal.absence(), &remedy)
        }
    }
}

/// Checks the programs that sources need. A missing one only warns, since it may never be used.
fn programs() -> [DoctorCheck; 4] {
    Program::FOR_SOURCES.map(|program| match source::locate(program) {
        Some(path) => DoctorCheck::ok(
            program.name(),
            format!("{} uses {}", program.needed_by(), path.display()),
        ),
        None => DoctorCheck::warning(program.name(), program.absence(), &program.how_to_install()),
    })
}

async fn worker(temporal: &Temporal, queue: &str) -> DoctorCheck {
    match temporal.pollers(queue, TaskQueueType::Activity).await {
        Ok(pollers) if pollers.is_empty() => DoctorCheck::failed(
            "worker",
            format!("no worker is polling task queue {queue}"),
            &format!("slipway worker --task-queue {}", shell_quoted(queue)),
        )
        .by_command(),
        Ok(pollers) => DoctorCheck::ok(
            "worker",
            format!("task queue {queue} is polled by {}", short_list(pollers)),
        ),
        Err(failure) => DoctorCheck::failed("worker", one_line(failure), TEMPORAL_REMEDY),
    }
}

/// Checks the API server, discovery, webhooks and permissions. The permissions are those of this
/// command's own identity, so run it in the worker's pod to check the worker's.
async fn cluster(app: &App) -> Result<Vec<DoctorCheck>, Failure> {
    if app.global.remote {
        return Ok(Vec::new());
    }
    let cluster = app.engine.cluster(app.global.context.as_deref()).await?;
    let catalog = cluster.catalog().await?;
    let answers = format!("context {} ({}) answers", cluster.context(), cluster.server());
    let mut checks = vec![DoctorCheck::ok("cluster", answers)];
    if !catalog.stale_groups.is_empty() {
        let groups = short_list(&catalog.stale_groups);
        checks.push(DoctorCheck::warning(
            "discovery",
            format!("no answer from API group {groups}, so no namespace can be proved empty"),
            "mend or delete its APIService; `kubectl get apiservices` shows which",
        ));
    }
    let site = app
        .engine
        .site(&app.place().target(()), Journal::new(Default::default(), Default::default()))
        .await?;
    for line in StuckDiagnoser::new(&site, &catalog).dead_webhooks().await.lines {
        checks.push(DoctorCheck::warning(
            "webhook",
            line,
            "start its backend, or delete what calls it",
        ));
    }
    checks.push(record_rights(&cluster, app.engine.settings.record_namespace.as_str()).await?);
    checks.push(object_rights(&cluster).await?);
    Ok(checks)
}

async fn record_rights(cluster: &Cluster, namespace: &str) -> Result<DoctorCheck, Failure> {
    let verbs = ["get", "list", "create", "update", "delete"];
    let secrets = format!("Secrets in namespace {namespace}");
    Ok(match denied_verbs(cluster, &verbs, ("", "secrets"), Some(namespace)).await? {
        None => DoctorCheck::ok("record", format!("{secrets} can be read and written")),
        Some(verbs) => DoctorCheck::failed(
            "record",
            format!("no right to {verbs} {secrets}"),
            "grant that with a RoleBinding, or give --record-namespace with a namespace of your own",
        ),
    })
}

async fn object_rights(cluster: &Cluster) -> Result<DoctorCheck, Failure> {
    let verbs = ["get", "list", "watch", "create", "patch", "delete"];
    Ok(match denied_verbs(cluster, &verbs, ("*", "*"), None).await? {
        None => DoctorCheck::ok("rights", "objects of every kind can be read and written"),
        Some(verbs) => DoctorCheck::warning(
            "rights",
            format!(
                "no right to {verbs} every kind everywhere: a stack can hold only what may be \
                 written, and a namespace is kept unless all of it can be listed"
            ),
            "for more, bind a wider role, such as the one in config/cluster-wide",
        ),
    })
}

/// Returns the verbs that are denied, joined by commas, or `None` if all are allowed.
async fn denied_verbs(
    cluster: &Cluster,
    verbs: &[&str],
    resource: (&str, &str),
    namespace: Option<&str>,
) -> Result<Option<String>, Failure> {
    let answers = concurrently(verbs.iter().map(|verb| can_i(cluster, verb, resource, namespace)));
    let mut denied = Vec::new();
    for (verb, is_allowed) in verbs.iter().zip(answers.await) {
        if !is_allowed? {
            denied.push(*verb);
        }
    }
    Ok((!denied.is_empty()).then(|| denied.join(", ")))
}
