//! Slipway's workflows: the deterministic ordering of activities.
//!
//! Recorded histories must go on replaying. A change to the order of commands needs `ctx.patched`.

mod adopt;
mod answer;
mod answerer;
mod batch;
mod call;
mod deploy;
mod expire;
mod extend;
mod gate;
mod labels;
mod notify;
mod operation;
mod queue;
mod repeat;
mod reset;
mod run;
mod selection;
mod teardown;
mod test;

pub use answerer::{Answerer, TerminalAnswer};
pub use call::{
    Approve, Cancel, Dismiss, Drift, Explain, Extend, FindRetries, History, List, Logs, Protect,
    Reject, Show, Status, SurveyStacks, Wait,
};
pub use expire::Expire;
pub use notify::Notify;
pub use operation::{Adopt, Batch, Deploy, Plan, Restore, Retry, Rollback, Teardown, Test};

/// Registers every workflow with the options of a worker or of a replayer, whose types differ.
#[macro_export]
macro_rules! register {
    ($options:expr, $profile:expr, $answerer:expr) => {
        $crate::register!(
            $options, $profile, $answerer;
            operations: Deploy, Plan, Teardown, Batch, Retry, Rollback, Restore, Test, Adopt;
            calls: List, Status, History, Drift, Logs, Show, Explain, Wait, Protect, Dismiss,
                Cancel, Extend, Approve, Reject, SurveyStacks, FindRetries
        )
    };
    (
        $options:expr, $profile:expr, $answerer:expr;
        operations: $($operation:ident),+; calls: $($call:ident),+
    ) => {{
        let profile = $profile;
        let answerer: $crate::Answerer = $answerer;
        $options.register_workflow::<$crate::Expire>()
            .and_then(|it| it.register_workflow::<$crate::Notify>())
            $(.and_then(|it| {
                let answerer = answerer.clone();
                it.register_workflow_with_factory(move || {
                    $crate::$operation::new(profile, answerer.clone())
                })
            }))+
            $(.and_then(|it| it.register_workflow_with_factory(move || $crate::$call::new(profile))))+
    }};
}
