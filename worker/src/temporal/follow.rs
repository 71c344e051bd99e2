//! Follows a running workflow: shows its progress and its gate, and cancels it on Ctrl-C.

use super::Temporal;
use super::gate::GatePrompt;
use super::launch::WorkflowSubject;
use crate::app::{App, caller_name};
use crate::output::{LiveOutput, OutputStream, StyledText, Tone, ask};
use slipway_activities::temporal::client::send_answer;
use slipway_activities::temporal::client::{
    NamedWorkflowHandle, RPC_TIMEOUT, WorkflowProgressState, activity, query, with_timeout,
};
use slipway_contract::answer::SendOptions;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::GateAnswer;
use slipway_contract::progress::Progress;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_policy::identity::Digest;
use slipway_workflows::TerminalAnswer;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use temporalio_common::protos::temporal::api::enums::v1::TaskQueueType;
use tokio::signal::unix::{SignalKind, signal};

const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// How long a task may wait in its queue before the user is told.
const QUEUE_WARNING_DELAY: Duration = Duration::from_secs(3);
/// How often the user is told again, and the longest pause between progress queries.
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
/// The activity id of an operation's first step. Activity 1 reads the worker's settings.
const FIRST_STEP: &str = "2";
const CANCEL_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Follower<'a> {
    pub app: &'a App,
    pub temporal: &'a Temporal,
    pub id: &'a str,
    pub queue: &'a str,
    pub subject: WorkflowSubject<'a>,
    /// Set for an embedded server, whose gates are answered on this command's terminal.
    pub terminal_answer: Option<&'a TerminalAnswer>,
    pub live: LiveOutput,
    /// The context in which the worker acts, once it is known to differ from this command's.
    pub other_context: Option<String>,
}

/// The reason why no worker has begun a workflow.
enum UnstartedReason {
    Unpolled,
    WorkersFail,
}

/// Waits for the next SIGINT or SIGTERM. From this call on, neither ends the process by itself.
pub fn stop_signal() -> impl Future<Output = ()> {
    let signals = signal(SignalKind::interrupt())
        .and_then(|interrupt| Ok((interrupt, signal(SignalKind::terminate())?)));
    async move {
        match signals {
            Ok((mut interrupt, mut terminate)) => {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            }
            Err(_) => std::future::pending().await,
        }
    }
}

/// Counts the active followers, each of which holds a clone. Once one has listened for signals,
/// they no longer end the process, so this exits on a signal if no follower is there to cancel a
/// workflow.
static FOLLOWING: LazyLock<Arc<()>> = LazyLock::new(|| {
    const INTERRUPTED: i32 = 130;
    tokio::spawn(async {
        loop {
            stop_signal().await;
            if Arc::strong_count(&FOLLOWING) == 1 {
                std::process::exit(INTERRUPTED);
            }
        }
    });
    Arc::default()
});

impl Follower<'_> {
    fn handle(&self) -> NamedWorkflowHandle {
        self.temporal.workflow(self.id)
    }

    /// Shows progress until `ending` completes, and cancels the workflow on a stop signal.
    pub async fn until<T>(
        &mut self,
        ending: impl Future<Output = Result<T, Box<Report>>>,
    ) -> Result<T, Box<Report>> {
        let mut ending = std::pin::pin!(ending);
        let _following = FOLLOWING.clone();
        tokio::select! {
            ended = &mut ending => return ended,
            // Withdraw once `ending` is no longer polled: it would report the termination, and not
            // its cause.
            why = self.watch() => return Err(Box::new(Report::failed(None, self.withdraw(why).await))),
            () = stop_signal() => {}
        }
        self.live.line("cancelling; Ctrl-C again leaves at once");
        let cancelled = async {
            let _ = self.handle().cancel(Default::default()).await;
            ending.await
        };
        tokio::select! {
            ended = tokio::time::timeout(CANCEL_TIMEOUT, cancelled) => ended.unwrap_or_else(|_| Err(self.abandoned())),
            () = stop_signal() => Err(self.abandoned()),
        }
    }

    /// Tells the user once if the worker acts in another context. A worker uses its own default,
    /// unless the command names one.
    pub fn report_context(&mut self, acting: Option<&str>) {
        let WorkflowSubject::Here(task) = self.subject else { return };
        let other =
            acting.filter(|it| *it != task.cluster.context() && self.other_context.is_none());
        if let Some(context) = other {
            self.live.line(Tone::Notable.paint(format!("the worker acts in context {context}")));
            self.other_context = Some(context.to_owned());
        }
    }

    fn abandoned(&self) -> Box<Report> {
        let state = "left before the cancellation was confirmed; the record holds all that was written, and the lock frees itself within 30s";
        let next = self
            .subject
            .target()
            .map(|target| Remedy::Status.command(target))
            .into_iter()
            .collect();
        Box::new(Report { next, ..Report::failed(None, Code::Cancelled.because(state)) })
    }

    /// Polls the workflow and shows its progress. Returns only if no worker ever takes it.
    async fn watch(&mut self) -> UnstartedReason {
        let mut step = String::new();
        let mut gate = None;
        let mut trouble = String::new();
        let began = Instant::now();
        let mut tell_queue_at = Instant::now() + QUEUE_WARNING_DELAY;
        let mut queried_at = 0;
        let mut next_query = began;
        let handle = self.handle();
        loop {
            tokio::time::sleep((began.elapsed() / 100).clamp(POLL_INTERVAL, 10 * POLL_INTERVAL))
                .await;
            let seen = activity(&handle).await;
            if !matches!(seen, Ok(WorkflowProgressState::Queued { .. })) {
                tell_queue_at = Instant::now() + QUEUE_WARNING_DELAY;
            }
            let news = match seen {
                Ok(WorkflowProgressState::Queued { is_unstarted, is_failing }) => {
                    if Instant::now() > tell_queue_at {
                        tell_queue_at = Instant::now() + REMINDER_INTERVAL;
                        self.report_queue_delay(is_unstarted, is_failing).await;
                    }
                    let is_late = began.elapsed() > self.app.engine.settings.queue_timeout.0;
                    if is_unstarted && is_late && (is_failing || self.is_unpolled().await) {
                        return if is_failing {
                            UnstartedReason::WorkersFail
                        } else {
                            UnstartedReason::Unpolled
                        };
                    }
                    continue;
                }
                Ok(WorkflowProgressState::Running { id, progress }) => {
                    // Only the workflow has the last events and log lines of the step before.
                    let is_first = step.is_empty() && id == FIRST_STEP;
                    if std::mem::replace(&mut step, id) != step && !is_first {
                        self.live.catch_up(&query(&handle).await.unwrap_or_default());
                    }
                    self.report_context(progress.context.as_deref());
                    self.live.show(&progress);
                    continue;
                }
                Ok(WorkflowProgressState::Deciding) => continue,
                // Temporal Cloud bills a query, and not a description or a wait for history.
                Ok(WorkflowProgressState::Between { history_length })
                    if history_length == queried_at =>
                {
                    self.temporal.wait_for_history_event(self.id, history_length).await;
                    continue;
                }
                Ok(WorkflowProgressState::Between { .. }) if Instant::now() < next_query => {
                    continue;
                }
                Ok(WorkflowProgressState::Between { history_length }) => {
                    next_query = Instant::now() + (began.elapsed() / 20).min(REMINDER_INTERVAL);
                    let Some(progress) = query(&handle).await else { continue };
                    queried_at = history_length;
                    self.live.show(&progress);
                    if let Some(new) =
                        progress.gate.as_ref().filter(|new| gate.as_ref() != Some(*new))
                    {
                        self.at_gate(gate.insert(new.clone()), &progress).await;
                    }
                    continue;
                }
                Ok(WorkflowProgressState::Paused { id }) => format!(
                    "someone has paused this step; `temporal activity unpause --workflow-id {} --activity-id {id}` lets it go on",
                    self.id
                ),
                Ok(WorkflowProgressState::Retrying { attempt, after }) => {
                    format!("waiting for attempt {attempt}, after: {}", after.replace('\n', "; "))
                }
                Err(failure) => format!(
                    "{} ({}); still following",
                    failure.message,
                    failure.evidence.join("; ")
                ),
            };
            if std::mem::replace(&mut trouble, news) != trouble {
                self.live.line(StyledText::from("  ").line(&trouble, OutputStream::Err));
            }
        }
    }

    pub async fn is_unpolled(&self) -> bool {
        self.temporal
            .pollers(self.queue, TaskQueueType::Activity)
            .await
            .is_ok_and(|pollers| pollers.is_empty())
    }

    async fn report_queue_delay(&mut self, is_unstarted: bool, is_failing: bool) {
        let queue = self.queue;
        let address = &self.temporal.address;
        let bound = if is_unstarted {
            format!("up to {}", self.app.engine.settings.queue_timeout)
        } else {
            "for it".to_owned()
        };
        let is_unpolled = self.is_unpolled().await;
        let news = if is_failing {
            format!(
                "the workers of task queue {queue} fail on this workflow, and their logs say why; their codec may refuse it, or their release be older. The operation waits {bound}"
            )
        } else if is_unpolled {
            format!(
                "no worker is polling task queue {queue} at {address}; start one with `slipway worker`. The operation waits {bound}"
            )
        } else {
            format!(
                "no worker has picked the work up from task queue {queue} at {address}; its workers are busy, or have just stopped"
            )
        };
        self.live.line(StyledText::default().line(&news, OutputStream::Err));
    }

    /// Terminates a workflow that no worker took. Left in its queue, it would run whenever a worker
    /// came, long after anyone expected it.
    async fn withdraw(&self, why: UnstartedReason) -> Failure {
        let queue = self.queue;
        let timeout = self.app.engine.settings.queue_timeout;
        let handle = self.handle();
        let state =
            match with_timeout(RPC_TIMEOUT, "withdraw it", handle.terminate(Default::default()))
                .await
            {
                Ok(()) => "so the workflow was withdrawn".to_owned(),
                Err(failure) => format!(
                    "and workflow {} could not be withdrawn: {}",
                    self.id,
                    failure.causes().join("; ")
                ),
            };
        let what = match why {
            UnstartedReason::WorkersFail => "could begin it on",
            UnstartedReason::Unpolled => "polled",
        };
        Code::Unavailable
            .because(format!("no worker {what} task queue {queue} within {timeout}, {state}"))
    }

    async fn at_gate(&mut self, digest: &Digest, progress: &Progress) {
        let gate = GatePrompt::of(self.subject, self.id, digest, progress).await;
        let Some(terminal_answer) = self.terminal_answer else {
            return self.live.line(
                gate.shown.clone() + gate.how_to_answer(|it| self.app.with_global_flags(it)),
            );
        };
        self.live.line(gate.shown);
        self.live.clear();
        let approved = ask(&gate.question).await;
        let reason = Some("on the terminal".to_owned());
        let answer = GateAnswer { by: Some(caller_name()), reason, gate: Some(digest.clone()) };
        let update =
            SendOptions { workflow_id: self.id.to_owned(), approved, answer, update_id: None };
        terminal_answer.set(Some(approved));
        let sent = send_answer(&self.temporal.quiet, update).await;
        terminal_answer.set(None);
        if let Err(failure) = sent {
            self.live.line(failure.to_string());
        }
    }
}
