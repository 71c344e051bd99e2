//! Starts a workflow, and follows it to its end.

use super::embedded::{EmbeddedServer, program};
use super::follow::Follower;
use super::{Temporal, TemporalAddress};
use crate::app::{App, announce_reported};
use crate::output::{LiveOutput, Tone, has_terminal, say};
use serde_json::Value;
use slipway_activities::StackTask;
use slipway_activities::temporal::PermittedWorkflow;
use slipway_activities::temporal::client::{
    RPC_TIMEOUT, id_prefix, list, remote_id_prefix, result, type_in_id, with_timeout,
};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Target;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::{Input, JsonWorkflow, workflow};
use slipway_policy::record::Verb;
use std::path::PathBuf;
use temporalio_client::WorkflowStartOptions;
use tokio::sync::OnceCell;

/// The stack that a workflow acts on, if it acts on exactly one.
#[derive(Clone, Copy)]
pub enum WorkflowSubject<'a> {
    /// A stack in a cluster that this process reaches.
    Here(&'a StackTask),
    Remote(&'a Target),
    NoOneStack,
}

impl<'a> WorkflowSubject<'a> {
    pub fn target(self) -> Option<&'a Target> {
        match self {
            Self::Here(task) => Some(&task.target),
            Self::Remote(target) => Some(target),
            Self::NoOneStack => None,
        }
    }
}

/// A workflow to start, with its input.
pub struct Launch<'a> {
    workflow: &'static str,
    verb: Verb,
    input: Value,
    subject: WorkflowSubject<'a>,
}

impl<'a> Launch<'a> {
    pub fn here(verb: Verb, input: Value, task: &'a StackTask) -> Self {
        let workflow = match verb {
            Verb::Teardown => workflow::TEARDOWN,
            Verb::Test => workflow::TEST,
            Verb::Adopt => workflow::ADOPT,
            _ => workflow::DEPLOY,
        };
        Self { workflow, verb, input, subject: WorkflowSubject::Here(task) }
    }

    /// Prepares a launch for `--remote`. Fails if the input is too large for a payload.
    pub fn remote<I: Input>(
        workflow: &'static str,
        input: &I,
        target: &'a Target,
    ) -> Result<Self, Failure> {
        let verb = match workflow {
            workflow::PLAN => Verb::Plan,
            workflow::TEARDOWN => Verb::Teardown,
            workflow::TEST => Verb::Test,
            workflow::ADOPT => Verb::Adopt,
            _ => Verb::Deploy,
        };
        let input = input.to_json();
        I::parse(&input).map(|_| Self {
            workflow,
            verb,
            input,
            subject: WorkflowSubject::Remote(target),
        })
    }

    pub fn batch(input: Value) -> Self {
        Self {
            workflow: workflow::BATCH,
            verb: Verb::Batch,
            input,
            subject: WorkflowSubject::NoOneStack,
        }
    }
}

enum Mode {
    Client(Box<TemporalAddress>),
    Embedded(PathBuf),
}

/// Starts workflows on the configured Temporal server, or on an embedded one.
pub struct Launcher<'a> {
    app: &'a App,
    mode: Mode,
    detach: bool,
    /// A task queue that overrides the one from the settings.
    queue: Option<String>,
    remote: OnceCell<Temporal>,
    embedded: OnceCell<EmbeddedServer>,
}

fn random_hex(digits: usize) -> String {
    uuid::Uuid::new_v4().simple().to_string()[..digits].to_owned()
}

/// Returns a new workflow id, such as `web-status-1f2e3d4c5b6a`.
fn id_of(workflow: &str, input: &Value) -> String {
    let stack = input["stack"].as_str().map(|stack| format!("{stack}-")).unwrap_or_default();
    format!("{stack}{}-{}", type_in_id(workflow), random_hex(12))
}

impl<'a> Launcher<'a> {
    /// Creates a launcher. It starts nothing yet, but fails now if nothing could be started.
    pub fn new(app: &'a App, detach: bool) -> Result<Self, Failure> {
        let address = match (app.global.remote, detach) {
            (true, _) => Some(TemporalAddress::required("--remote")?),
            (_, true) => Some(TemporalAddress::required("--detach")?),
            _ => TemporalAddress::configured()?,
        };
        let mode = address
            .map_or_else(|| program().map(Mode::Embedded), |it| Ok(Mode::Client(Box::new(it))))?;
        Ok(Self {
            app,
            mode,
            detach,
            queue: None,
            remote: OnceCell::new(),
            embedded: OnceCell::new(),
        })
    }

    pub fn on_queue(self, queue: Option<String>) -> Self {
        Self { queue, ..self }
    }

    /// Refuses, in embedded mode, the options that need a server that outlives the command.
    pub fn check(&self, input: &Value) -> Result<(), Failure> {
        if matches!(self.mode, Mode::Client(_)) {
            return Ok(());
        }
        for (field, flag) in [
            ("ttl", "--ttl"),
            ("hold", "--hold"),
            ("keepTrying", "--keep-trying"),
            ("verify", "a stage's verify"),
        ] {
            if !input[field].is_null() {
                TemporalAddress::required(flag)?;
            }
        }
        if (input["gated"] == true || input["prune"] == "gated") && !has_terminal() {
            return Err(Code::InvalidInput.because("embedded, a gate asks on the terminal, and there is none; to answer from elsewhere, set TEMPORAL_ADDRESS"));
        }
        Ok(())
    }

    pub fn is_embedded(&self) -> bool {
        matches!(self.mode, Mode::Embedded(_))
    }

    /// Connects to a configured server, so that an outage is noticed before the record is written.
    pub async fn connect_early(&self) -> Result<(), Failure> {
        if self.is_embedded() { Ok(()) } else { self.temporal().await.map(drop) }
    }

    /// Returns the start time of the latest workflow whose id has this prefix, if there is one.
    pub async fn latest_start(&self, prefix: &str) -> Option<jiff::Timestamp> {
        let workflows =
            list(&self.remote.get()?.quiet, format!("WorkflowId STARTS_WITH '{prefix}'")).await;
        workflows.iter().filter_map(|workflow| workflow.start_time()?.try_into().ok()).max()
    }

    async fn temporal(&self) -> Result<&Temporal, Failure> {
        match &self.mode {
            Mode::Client(address) => {
                let connect = async || {
                    let temporal = address.connect(&self.app.connector()).await?;
                    temporal.await_codec().await.map(|()| temporal)
                };
                self.remote.get_or_try_init(connect).await
            }
            Mode::Embedded(program) => Ok(&self
                .embedded
                .get_or_try_init(|| EmbeddedServer::start(self.app, program))
                .await?
                .temporal),
        }
    }

    async fn start<'b>(
        &'b self,
        workflow: &str,
        (id, summary): (&'b str, String),
        input: Value,
        subject: WorkflowSubject<'b>,
    ) -> Result<Follower<'b>, Failure> {
        let temporal = self.temporal().await?;
        let context = match subject {
            _ if self.is_embedded() => None,
            WorkflowSubject::Here(task) => Some(task.cluster.context()),
            _ => input["context"].as_str(),
        };
        let queue = self.queue.as_deref().unwrap_or(self.app.task_queue(context));
        let permit = self.embedded.get().map(|embedded| &embedded.permit);
        permit.inspect(|permit| drop(permit.send_replace(None)));
        // The SDK would not pass the summary through the codec.
        let summary = Some(summary).filter(|_| temporal.codec.is_none());
        let options = WorkflowStartOptions::new(queue, id).maybe_static_summary(summary).build();
        let starting =
            temporal.client.start_workflow(JsonWorkflow(workflow.to_owned()), input, options);
        let started = with_timeout(3 * RPC_TIMEOUT, "start the workflow", starting).await?;
        let run_id = started.run_id().unwrap_or_default().to_owned();
        permit.inspect(|permit| {
            drop(
                permit.send_replace(Some(PermittedWorkflow { workflow_id: id.to_owned(), run_id })),
            )
        });
        Ok(Follower {
            app: self.app,
            temporal,
            id,
            queue,
            subject,
            terminal_answer: self.embedded.get().map(|embedded| &embedded.answer),
            live: LiveOutput::new(),
            other_context: None,
        })
    }

    /// Runs the workflow of a call.
    pub async fn call(&self, workflow: &str, input: Value) -> Result<Value, Box<Report>> {
        let id = id_of(workflow, &input);
        let started = self
            .start(workflow, (&id, workflow.to_owned()), input, WorkflowSubject::NoOneStack)
            .await;
        let mut follower = started.map_err(|failure| Report::failed(None, failure))?;
        let handle = follower.temporal.quiet.get_workflow_handle::<JsonWorkflow>(&id);
        follower.until(result(&handle)).await.map(|output| output.0)
    }

    pub async fn run(
        &self,
        Launch { workflow, verb, input, subject }: Launch<'_>,
    ) -> Result<Report, Failure> {
        self.check(&input)?;
        let (id, summary, begun) = match subject {
            WorkflowSubject::Here(task) => {
                let stack = task.stack.name.as_str();
                let pin = input["recordUid"].as_str().unwrap_or_default();
                let summary = format!("{verb} {stack} in {}", task.cluster.context());
                (
                    id_prefix(stack, verb, pin) + &random_hex(8),
                    summary,
                    task.journal.report(|report| report.clone()),
                )
            }
            WorkflowSubject::Remote(target @ Target { stack, .. }) => {
                let id = remote_id_prefix(workflow, target) + &random_hex(8);
                (id, format!("{verb} {stack}"), Report::new(verb, Some(stack)))
            }
            WorkflowSubject::NoOneStack => {
                let summary =
                    format!("batch of {} stacks", input["stacks"].as_array().map_or(0, Vec::len));
                (id_of(workflow, &input), summary, Report::new(verb, None))
            }
        };
        let mut follower = self.start(workflow, (&id, summary), input, subject).await?;
        let trace_id = self.app.telemetry.trace_id();
        let trace = trace_id.as_ref().map(|trace| format!(", trace {trace}")).unwrap_or_default();
        say(Tone::Quiet.paint(format!("workflow {id}{trace}")));
        let mut report =
            Report { ok: true, workflow_id: Some(id.clone()), trace_id, operation: verb, ..begun };
        if self.detach {
            if let WorkflowSubject::Here(task) = subject
                && task.target.context.is_none()
            {
                say(Tone::Quiet.paint("with no --context, the worker acts in its own default one"));
            }
            if follower.is_unpolled().await {
                let queue = follower.queue;
                report.warnings.push(format!("no worker is polling task queue {queue}; the workflow runs whenever one comes, unless it is cancelled"));
            }
            for target in subject.target().iter() {
                report.offer(&Remedy::Status, target);
                report.offer(&Remedy::FollowLogs, target);
            }
            return Ok(report);
        }
        let handle = follower.temporal.workflow(&id);
        let ended = follower.until(result(&handle)).await.unwrap_or_else(|report| *report);
        follower.live.conclude(&ended);
        follower.report_context(ended.context.as_deref());
        follower.live.clear();
        if let (Some(acting), WorkflowSubject::Here(task)) = (&follower.other_context, subject) {
            report.warnings.push(format!(
                "the worker acted in its own default context {acting}, with that context's rights, and \
                 not in this command's {}; to choose one, give --context",
                task.cluster.context()
            ));
        }
        let is_untold =
            matches!(subject, WorkflowSubject::Remote(_)) || follower.other_context.is_some();
        announce_reported(ended.results.iter().chain(is_untold.then_some(&ended)));
        Ok(Report {
            warnings: report.warnings.into_iter().chain(ended.warnings).collect(),
            trace_id: report.trace_id.or(ended.trace_id),
            context: ended.context.or(report.context),
            server: ended.server.or(report.server),
            stack: report.stack,
            workflow_id: report.workflow_id,
            // Only the record knows what a retry repeats.
            operation: if workflow == workflow::RETRY { ended.operation } else { verb },
            ..ended
        })
    }
}
