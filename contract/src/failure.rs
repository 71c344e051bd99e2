//! Re-exports the types that say why an operation failed.

pub use slipway_policy::report::failure::{Code, Failure};
