//! Taking down what other tools have deployed.

mod gitops;
mod helm;
mod namespace;

use crate::teardown::support::Report;
use slipway_tests::harness::*;

fn adopt(t: &Case, source: &str, flags: &[&str]) -> Run {
    t.command(&["adopt", "$STACK", "--from", source]).args(flags).run()
}

#[track_caller]
fn adopted(t: &Case, source: &str) -> Report {
    Report::of(t, &adopt(t, source, &["--yes", "-ojson"]).succeeds())
}
