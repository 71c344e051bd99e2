//! Re-exports the types that describe what happened, or would happen, to one object.

pub use slipway_policy::report::item::{Action, CauseKind, Finalizer, Item};
