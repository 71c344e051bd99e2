//! The harness for end-to-end tests. Everything here blocks, and fails the test on an error.

mod case;
mod commands;
mod invocation;
mod leftovers;
mod names;
mod objects;
mod run;
mod schemas;
mod stage;

pub use crate::process::Signal;
pub use crate::tools::KroVersion;
pub use crate::wait::{OrFail, eventually};
pub use case::Case;
pub use invocation::{Invocation, Running};
pub use names::{IMAGE, Names};
pub use run::Run;
pub use schemas::{assert_fits_schema, assert_printed_result_fits, schema_faults};
pub use serde_json::{Value, json};
pub use slipway_policy::kubernetes::object::{JsonFields, Object};
