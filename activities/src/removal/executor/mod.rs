//! The two executors of a removal's steps: the real one, and the one that simulates for a preview.

mod real;
mod release;
mod simulated;

pub use real::ClusterExecutor;
pub use simulated::SimulatedExecutor;

use crate::cluster::Api;
use futures::future::BoxFuture;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::identity::GroupKind;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::record::Intent;
use slipway_policy::removal::{RemovalStep, StepOutcome};
use slipway_policy::stack::inventory::Inventory;

/// Whether a step runs alone or concurrently with others, whose next steps then wait for it too.
#[derive(Clone, Copy, PartialEq)]
pub enum StepConcurrency {
    Alone,
    WithOthers,
}

/// Carries out the steps that the removal planner returns.
pub trait Executor: Send + Sync {
    fn perform<'a>(
        &'a self,
        step: &'a RemovalStep,
        catalog: &'a Catalog,
        company: StepConcurrency,
    ) -> BoxFuture<'a, Result<StepOutcome, Failure>>;

    /// Records the intents of some steps, before those steps are performed.
    fn announce(&self, intents: Vec<Intent>) -> BoxFuture<'_, Result<(), Failure>>;

    fn save<'a>(&'a mut self, inventory: &'a Inventory) -> BoxFuture<'a, Result<(), Failure>>;

    /// Whether this is a simulation, whose steps make no fact stale and which goes on past
    /// blockers.
    fn only_simulates(&self) -> bool;
}

fn api(catalog: &Catalog, kind: &GroupKind) -> Result<Api, Failure> {
    Api::find(catalog, kind)
        .ok_or_else(|| Code::Unavailable.because(format!("the kind {kind} is no longer served")))
}
