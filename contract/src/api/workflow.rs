//! The public workflows. This one list also gives the schemas and the Nexus operations.

use super::{
    AdoptInput, AnswerInput, Answered, BatchInput, DeployInput, DriftInput, ExplainInput,
    ExtendInput, Extension, ListInput, ProtectInput, Reply, Report, RestoreInput, RetryInput,
    RollbackInput, ShowInput, StackInput, StatusInput, TeardownInput, view,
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
    List(ListInput) -> Reply<view::Listing>;
    Status(StatusInput) -> Reply<view::Status>;
    History(StackInput) -> Reply<view::History>;
    Show(ShowInput) -> Reply<view::Show>;
    Drift(DriftInput) -> Reply<view::DriftResult>;
    Logs(StackInput) -> Reply<view::Logs>;
    Explain(ExplainInput) -> Reply<view::Explanation>;
    Protect(ProtectInput) -> Reply<view::Protection>;
    Extend(ExtendInput) -> Reply<Extension>;
    Dismiss(StackInput) -> Reply<view::Dismissal>;
    Cancel(StackInput) -> Reply<view::Cancellation>;
    Approve(AnswerInput) -> Reply<Answered>;
    Reject(AnswerInput) -> Reply<Answered>;
}
