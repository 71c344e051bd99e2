//! Decides every delete that Slipway makes: in a prune, a teardown or a replacement.
//!
//! # Flow
//!
//! 1. [`Removal::plan`] reads [`RemovalFacts`] and returns the next [`RemovalStep`]s. If it needs a fact that has
//!    not been read, it returns the [`Queries`] instead, and the caller reads them and asks again.
//! 2. An executor carries the steps out, or simulates them for a preview.
//! 3. [`Removal::advance`] takes each step's [`StepOutcome`], and returns the [`RemovalEvent`]s to report.
//!
//! # Guarantees
//!
//! - A delete needs a [`Proof`], and only an object that has passed all of [`RULES`] gets one.
//! - A fact that could not be read keeps the object, but for the caveats below.
//! - Nothing here knows whether it runs for a preview, so a preview cannot be judged differently.
//!
//! # Caveats
//!
//! A proof binds the object's own UID and resourceVersion. Kubernetes has no precondition on other
//! objects, so an occupant, a dependent or a pod that arrives after the last read is not seen.
//!
//! Where a kind cannot be listed, a delete orphans its dependents, and the checked ones are deleted
//! afterwards. If even that cannot be done, the garbage collector may take a dependent unjudged,
//! and the report says so. See `rules::dependents::way_past_gaps`.

mod access;
mod callers;
mod controllers;
mod facts;
mod keep_reason;
mod layout;
mod lookahead;
pub mod moves;
pub mod needs;
pub mod occupancy;
mod order;
mod planner;
mod proof;
pub mod rbac;
mod remains;
mod request;
pub(crate) mod rules;
mod state;
mod step;
mod sweep;
mod view;
mod volumes;

pub use access::AccessRemoval;
pub use facts::{Fact, ListQuery, ListingPlace, PlaceListing, Queries, RemovalFacts, UnknownFact};
pub use keep_reason::{KeepReason, Occupant};
pub use order::{Phase, RemovalLayout, hides_objects, is_structural};
pub use proof::{Proof, ProofBasis, Propagation};
pub use rbac::Caller;
pub use request::{Approved, RemovalPurpose, RemovalRequest};
pub use rules::{DeleteRule, RULES, may_delete};
pub use state::Removal;
pub use step::{
    KeptObject, PlannedDelete, RemovalEvent, RemovalStep, RemovalWait, StepOutcome, Unlisted,
    WaitLimit, Waiver,
};
pub(crate) use view::{RemovalView, collect_facts};

pub use needs::references;
pub(crate) use rbac::{is_binding, role_of};

pub use volumes::provisioner_of;

pub mod pause;
pub use needs::called_services;
