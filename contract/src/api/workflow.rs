//! The public workflows. This one list also gives the schemas and the Nexus operations.

use super::{
    AdoptInput, AnswerInput, Answered, BatchInput, CallReply, DeployInput, DriftInput,
    ExplainInput, ExtendInput, Extension, ListInput, ProtectInput, Report, RestoreInput,
    RetryInput, RollbackInput, ShowInput, StackInput, StatusInput, TeardownInput, view,
};
use crate::schema::Signature;
use temporalio_workflow::common::{HasWorkflowDefinition, WorkflowDefinition};

macro_rules! workflows {
    ($($name:ident($input:ty) -> $output:ty;)+) => {
        $(
            #[doc = concat!("`slipway.", stringify!($name), "`")]
            #[derive(Clone, Copy, Debug)]
            pub struct $name;

            impl WorkflowDefinition for $name {
                type Input = $input;
                type Output = $output;
                fn name(&self) -> &str {
                    concat!("slipway.", stringify!($name))
                }
            }

            impl HasWorkflowDefinition for $name {
                type Run = Self;
            }
        )+

        pub(crate) const ALL: &[Signature] =
            &[$(Signature::of::<$input, $output>(concat!("slipway.", stringify!($name)))),+];
    };
}

workflows! {
    Deploy(DeployInput) -> Report;
    Plan(DeployInput) -> Report;
    Rollback(RollbackInput) -> Report;
    Teardown(TeardownInput) -> Report;
    Retry(RetryInput) -> Report;
    Adopt(AdoptInput) -> Report;
    Test(StackInput) -> Report;
    Restore(RestoreInput) -> Report;
    Batch(BatchInput) -> Report;
    Wait(StackInput) -> Report;
    List(ListInput) -> CallReply<view::StackListing>;
    Status(StatusInput) -> CallReply<view::Status>;
    History(StackInput) -> CallReply<view::StackHistory>;
    Show(ShowInput) -> CallReply<view::Show>;
    Drift(DriftInput) -> CallReply<view::DriftResult>;
    Logs(StackInput) -> CallReply<view::StackLogs>;
    Explain(ExplainInput) -> CallReply<view::Explanation>;
    Protect(ProtectInput) -> CallReply<view::Protection>;
    Extend(ExtendInput) -> CallReply<Extension>;
    Dismiss(StackInput) -> CallReply<view::Dismissal>;
    Cancel(StackInput) -> CallReply<view::Cancellation>;
    Approve(AnswerInput) -> CallReply<Answered>;
    Reject(AnswerInput) -> CallReply<Answered>;
}
