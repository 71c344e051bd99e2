//! Server-side apply of a bundle: dry-run every object, record the intent, and only then write.
//!
//! Each module uses only those above it:
//!
//! | Module | Its job |
//! |---|---|
//! | `pinned` | The bundle, from its source or from the record |
//! | `preflight` | Checking each object with dry runs |
//! | `write` | Writing one wave |
//! | `hooks`, `chart_tests` | Running hooks, and a chart's tests |
//! | `moving_in` | Taking over a Helm release |
//! | `intent`, `outline` | What the record must say first, and which steps the deploy has |
//! | `plan` | Reporting those steps without running them |
//! | `staging`, `consent`, `turn` | Storing the bundle, checking its plan, and taking the lock |
//! | `resume` | Ending the hold of an adopted stack |
//! | `executor` | Running the steps. **To follow a deploy, read this one.** |

mod chart_tests;
mod consent;
mod executor;
mod hooks;
mod intent;
mod moving_in;
mod outline;
mod parking;
mod pinned;
mod plan;
mod preflight;
mod read_ahead;
mod resume;
mod staging;
mod turn;
mod write;

pub(crate) use chart_tests::run_tests;
pub use consent::{check_expected_plan, explain_unstable_rendering};
pub(crate) use executor::activity;
pub(crate) use hooks::HookRunner;
pub use pinned::{LoadedBundle, revision, revision_bundle};
pub use plan::{DeployPlanOptions, plan, plan_drift};
pub(crate) use preflight::applier;
pub use turn::torn_down_failure;
