//! Implements each [`Call`], both for the CLI's own process and for the `slipway.Serve` activity.

mod answer;
mod batches;
mod cancel;
pub(crate) mod choose;
mod drift;
mod extend;
mod list;
mod prepare;
mod retries;
mod soak;
mod stack;
mod status;

use crate::journal::Journal;
use crate::task::{Engine, StackTask};
use crate::temporal::client::{NamedWorkflowHandle, RPC_TIMEOUT, with_timeout};
use futures::future::{BoxFuture, FutureExt, TryFutureExt};
use serde_json::{Value, json};
use slipway_contract::activity::ServeInput;
use slipway_contract::call::{self, Call, PageRequest};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Target;
use slipway_contract::report::Report;
use slipway_contract::{Input, extension, parse, preparation, stage};
use slipway_policy::masking::Masked;
use temporalio_client::Client;

/// The size limit of a result. Temporal refuses a payload of 2 MiB, and a codec adds some bytes.
const MAX_RESULT_BYTES: usize = 1792 * 1024;

/// The engine, the journal and the Temporal client that a call runs with.
pub struct CallContext {
    pub engine: Engine,
    pub journal: Journal,
    /// Connects to Temporal on demand. Gives `None` if no server is configured or reachable.
    pub temporal: Box<dyn Fn() -> BoxFuture<'static, Option<Client>> + Send + Sync>,
}

impl CallContext {
    async fn task(&self, target: &Target) -> Result<StackTask, Failure> {
        self.engine.task(target, self.journal.clone()).await
    }

    /// Cancels timer workflows, as far as possible. One that is missed finds, when it fires, that
    /// it is no longer the stack's.
    async fn cancel_timers(&self, task: &StackTask, mut workflows: Vec<String>) {
        workflows.retain(|id| task.target.may_cancel_timer(id));
        if !workflows.is_empty()
            && let Some(temporal) = (self.temporal)().await
        {
            for id in workflows {
                let timer: NamedWorkflowHandle = temporal.get_workflow_handle(id);
                let _ =
                    with_timeout(RPC_TIMEOUT, "cancel a timer", timer.cancel(Default::default()))
                        .await;
            }
        }
    }
}

/// A [`Call`] that has an implementation here. Its output is masked.
pub trait ServedCall: Call {
    fn serve(
        context: &CallContext,
        input: Self::Input,
    ) -> BoxFuture<'_, Result<Masked<Self::Output>, Failure>>;
}

macro_rules! served {
    ($($call:ty => $work:path,)+) => {
        $(impl ServedCall for $call {
            fn serve(
                context: &CallContext,
                input: Self::Input,
            ) -> BoxFuture<'_, Result<Masked<Self::Output>, Failure>> {
                $work(context, input).map_ok(|output| context.journal.mask(output)).boxed()
            }
        })+

        async fn by_name(context: &CallContext, name: &str, input: &Value) -> Result<Value, Failure> {
            match name {
                $(<$call>::NAME => Ok(json!(*<$call>::serve(context, Input::parse(input)?).await?)),)+
                _ => Err(Code::InvalidInput.because(format!("this worker has no {name}"))),
            }
        }
    };
}

served! {
    call::List => list::list,
    call::Status => status::status,
    call::History => stack::history,
    call::Drift => drift::drift,
    call::Logs => stack::logs,
    call::Show => stack::show,
    call::Explain => list::explain,
    call::Wait => stack::wait,
    call::Protect => stack::protect,
    call::Dismiss => stack::dismiss,
    call::Cancel => cancel::cancel,
    call::ChooseRetry => choose::retry,
    call::ChooseRollback => choose::rollback,
    call::ChooseRestore => choose::restore,
    slipway_contract::answer::FindGate => answer::find,
    slipway_contract::answer::SendAnswer => answer::send,
    extension::PrepareExtension => extend::prepare,
    extension::CommitExtension => extend::commit,
    preparation::PrepareBatch => prepare::prepare,
    slipway_contract::batch::SurveyStacks => prepare::survey,
    call::FindRetries => retries::find,
    stage::Soak => soak::soak,
    stage::PassStage => soak::record_stage_passed,
    stage::CompleteRelease => soak::record_release_complete,
}

/// Runs a call for the `slipway.Serve` activity, and returns one page of its result.
pub(crate) async fn serve(context: &CallContext, input: &ServeInput) -> Result<Value, Failure> {
    let mut output = by_name(context, &input.call, &input.input).await?;
    if call::PAGED_CALLS.contains(&input.call.as_str()) {
        parse::<PageRequest>(&input.input)?.apply_to(&mut output);
    }
    let fits = |output: &Value| output.to_string().len() <= MAX_RESULT_BYTES;
    if fits(&output) {
        return Ok(output);
    }
    // A gate's diff is not paged, so truncate it. A gate that cannot be shown cannot be answered.
    if input.call == call::Status::NAME {
        let mut last: Option<Report> = parse(&output["last"])?;
        if let Some(report) = &mut last {
            report.cap();
        }
        output["last"] = json!(last);
    }
    Some(output).filter(fits).ok_or_else(|| {
        Code::Rejected.because(
            "even one page of the result is too large for a payload; run the command with a kubeconfig",
        )
    })
}
