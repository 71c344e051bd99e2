//! Slipway's workflows: the deterministic ordering of activities.
//!
//! Recorded histories must go on replaying. A change to the order of commands needs `ctx.patched`.

mod adopt;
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
mod teardown;
mod test;

pub use call::{Cancel, Dismiss, Drift, Explain, History, List, Logs, Protect, Show, Status, Wait};
pub use expire::Expire;
pub use extend::Extend;
pub use notify::Notify;
pub use operation::{Adopt, Batch, Deploy, Plan, Restore, Retry, Rollback, Teardown, Test};

/// Registers every workflow with the options of a worker or of a replayer, whose types differ.
#[macro_export]
macro_rules! register {
    ($options:expr, $profile:expr) => {
        $crate::register!(
            $options, $profile;
            Deploy, Plan, Teardown, Batch, Retry, Rollback, Restore, Test, Adopt,
            List, Status, History, Drift, Logs, Show, Explain, Wait, Protect, Dismiss, Cancel,
            Extend
        )
    };
    ($options:expr, $profile:expr; $($workflow:ident),+) => {{
        let profile = $profile;
        $options.register_workflow::<$crate::Expire>()
            .and_then(|it| it.register_workflow::<$crate::Notify>())
            $(.and_then(|it| it.register_workflow_with_factory(move || $crate::$workflow::new(profile))))+
    }};
}
