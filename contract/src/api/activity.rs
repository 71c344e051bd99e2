//! The public activities, for a workflow that orders the steps itself.

use super::{ApplyInput, PruneInput, RemovalInput, Report, WaitInput};
use crate::schema::Signature;
use temporalio_workflow::common::ActivityDefinition;

macro_rules! activities {
    ($($name:ident($input:ty);)+) => {
        $(
            #[doc = concat!("`slipway.", stringify!($name), "`")]
            #[derive(Clone, Copy, Debug)]
            pub struct $name;

            impl ActivityDefinition for $name {
                type Input = $input;
                type Output = Report;
                fn name(&self) -> &str {
                    concat!("slipway.", stringify!($name))
                }
            }
        )+

        pub(crate) const ALL: &[Signature] =
            &[$(Signature::of::<$input, Report>(concat!("slipway.", stringify!($name)))),+];
    };
}

activities! {
    Apply(ApplyInput);
    WaitForReady(WaitInput);
    Prune(PruneInput);
    TeardownNamespace(RemovalInput);
}
