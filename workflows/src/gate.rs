//! Approval gates, at which a workflow waits until a person approves or rejects.

use crate::labels::set_outcome;
use crate::operation::OperationWorkflow;
use crate::run::OperationRun;
use serde_json::{Value, json};
use slipway_contract::UpdateArgument;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ANONYMOUS_CALLER, DEFAULT_GATE_TIMEOUT, GateAnswer};
use slipway_contract::item::Action;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::{Approval, Report};
use slipway_contract::step::DeleteGate;
use slipway_policy::identity::Digest;
use slipway_policy::record::{OperationOutcome, Verb};
use slipway_policy::text::period::Period;
use slipway_policy::text::{counted, printable, shortened};
use temporalio_workflow::{CancellableFuture, TimerOptions, WorkflowContext, select};

#[derive(Clone, Default)]
pub enum GateState {
    #[default]
    Shut,
    Asking(Digest),
    Answered(Approval),
    Superseded,
}

impl GateState {
    pub fn validate(&self, answer: &UpdateArgument) -> Result<(), Failure> {
        match answer {
            UpdateArgument::Json(answer) => self.check(answer).map(drop),
            UpdateArgument::Unreadable(what) => Err(Code::InvalidInput.because(format!(
                "the answer cannot be read ({}): send one argument, as JSON. If it is encoded, set TEMPORAL_CODEC_ENDPOINT for the worker",
                shortened(&printable(what), 100)
            ))),
        }
    }

    fn check(&self, answer: &Value) -> Result<GateAnswer, Failure> {
        let answer = slipway_contract::parse::<Option<GateAnswer>>(answer)?.unwrap_or_default();
        match self {
            Self::Asking(gate) if answer.gate.as_ref().is_none_or(|named| named == gate) => {
                Ok(answer)
            }
            Self::Asking(_) => {
                Err(Code::InvalidInput.because("gate: that is not the list which awaits approval"))
            }
            _ => Err(Code::InvalidInput.because("the operation is not waiting at a gate")),
        }
    }

    pub fn answer(&mut self, answer: UpdateArgument, approved: bool) -> Value {
        // The validator refuses an unreadable answer, but older histories have some and must
        // replay.
        let answer = if let UpdateArgument::Json(answer) = answer { answer } else { Value::Null };
        let Ok(answer) = self.check(&answer) else { return Value::Null };
        let tidy = |text: &str| shortened(&printable(text), 500);
        let by = tidy(answer.by.as_deref().unwrap_or(ANONYMOUS_CALLER));
        let approval = Approval { approved, by, reason: tidy(&answer.reason.unwrap_or_default()) };
        *self = Self::Answered(approval.clone());
        json!(approval)
    }
}

/// The result of waiting at a gate: the answer, and a failure code unless it was a yes.
pub struct GateResult {
    pub approval: Option<Approval>,
    pub said: String,
    pub refusal: Option<Code>,
}

pub async fn await_answer<W: OperationWorkflow>(
    ctx: &WorkflowContext<W>,
    gate: &Digest,
    timeout: Option<Period>,
) -> GateResult {
    ctx.state_mut(|workflow| {
        let state = workflow.as_mut();
        state.progress.gate = Some(gate.clone());
        if matches!(state.gate, GateState::Shut) {
            state.gate = GateState::Asking(gate.clone());
        }
    });
    set_outcome(ctx, OperationOutcome::AwaitingApproval);
    let timeout = timeout.unwrap_or(DEFAULT_GATE_TIMEOUT);
    let mut timer = std::pin::pin!(
        ctx.timer(TimerOptions::builder(timeout.0).summary("gate".to_owned()).build())
    );
    select! {
        _ = ctx.wait_condition(|workflow| !matches!(workflow.as_ref().gate, GateState::Asking(_))) => timer.cancel(),
        _ = timer => {}
    }
    set_outcome(ctx, OperationOutcome::Running);
    let ended = ctx.state_mut(|workflow| {
        let state = workflow.as_mut();
        state.progress.gate = None;
        state.progress.plan = None;
        std::mem::take(&mut state.gate)
    });
    let unanswered = |code, said: String| GateResult { approval: None, said, refusal: Some(code) };
    match ended {
        _ if ctx.cancellation_token().is_cancelled() => {
            unanswered(Code::Cancelled, "cancelled at the gate".to_owned())
        }
        GateState::Answered(approval) => {
            let verdict = if approval.approved { "approved" } else { "rejected" };
            let colon = if approval.reason.is_empty() { "" } else { ": " };
            GateResult {
                said: format!("{verdict} by {}{colon}{}", approval.by, approval.reason),
                refusal: (!approval.approved).then_some(Code::GateRejected),
                approval: Some(approval),
            }
        }
        GateState::Superseded => unanswered(
            Code::Superseded,
            "a newer operation on the stack superseded the gate".to_owned(),
        ),
        GateState::Asking(_) | GateState::Shut => {
            unanswered(Code::GateExpired, format!("nobody answered the gate within {timeout}"))
        }
    }
}

impl<W: OperationWorkflow> OperationRun<'_, W> {
    /// Waits at the gate, if a step has stopped at one.
    pub async fn pass_gate(
        &mut self,
        held: Option<Report>,
        timeout: Option<Period>,
    ) -> Result<Option<DeleteGate>, Failure> {
        let Some((gate, preview)) = held.and_then(|it| Some((it.gate.clone()?, it))) else {
            return Ok(None);
        };
        let changes = || preview.items().filter(|item| item.action.changes_something());
        let (asking, lines, undone) = if preview.is_plan_of_deploy() {
            let lines = changes().map(|item| format!("{} {}", item.action, item.key));
            ("waiting for approval of the plan".to_owned(), lines.collect(), "changed")
        } else {
            let count = counted(preview.count(Action::Delete), "object");
            let lines = changes().map(|item| item.key.to_string());
            (format!("waiting for approval to delete {count}"), lines.collect(), "deleted")
        };
        self.note(&asking);
        self.show(&asking, lines);
        let plan = Box::new(Report { events: Vec::new(), ..preview });
        self.ctx.state_mut(|workflow| workflow.as_mut().progress.plan = Some(plan));
        let GateResult { approval, said, refusal } = await_answer(self.ctx, &gate, timeout).await;
        if approval.is_some() {
            self.note(&said);
            self.report.approval = approval;
        }
        match refusal {
            None => Ok(Some(DeleteGate::Approved(gate))),
            Some(code) => Err(code.because(format!("{said}; nothing was {undone}"))),
        }
    }

    /// Fails the operation if it had to keep objects that the approval did not cover.
    pub fn check_all_was_approved(&mut self, is_gated: bool) -> Result<(), Failure> {
        if self.unapproved == 0 {
            return Ok(());
        }
        // The remedy is a new approval, so drop any suggestion to let go of the objects.
        self.report.next.clear();
        self.can_retry &= is_gated;
        let asker = match (is_gated, self.report.operation) {
            (true, _) => "a retry",
            (false, Verb::Deploy) => "another plan",
            (false, _) => {
                self.report.offer(&Remedy::Teardown, &self.target);
                "another teardown"
            }
        };
        Err(Code::Blocked.because(format!(
            "{} stayed that the approval did not cover; a new approval is needed, and {asker} asks for it",
            counted(self.unapproved, "object")
        )))
    }
}
