//! Tests where holds, timers, gates, protection and delete hooks meet. Each rule of
//! `docs/lifecycle.md` has a test of its wiring here; `policy/tests/life` tries the rules against
//! each other.

mod extend;
mod holds;
mod mandates;
mod timers;

use crate::apply::manifests::*;
use crate::apply::steps::*;
use crate::engine::support::{detached, shown, timer};
use crate::hooks::{app, end_pod, hook, manual, pending_pod, take_story};
use crate::ops::support::listed;
use crate::teardown::support::RECORD;
use slipway_tests::harness::*;

/// A pre-delete hook that ends when the test says so.
fn backup() -> Value {
    manual(hook("backup", "pre-delete"))
}

/// Holds the stack, and returns the report.
#[track_caller]
fn hold_for(t: &Case, period: &str) -> Value {
    t.teardown(&["--hold", period, "-ojson"]).succeeds().json()
}

/// The API server refuses this one, so a deploy of it writes nothing.
fn invalid() -> Value {
    config("app", json!({"not a key": "1"}))
}
