//! The latest deploy wins, and every report is true.

mod counts;
mod doubt;
mod order;
mod revisions;
mod verdicts;

use crate::engine::support::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::{FaultProxy, Request, Verdict};

/// `slipway deploy -o json` of ConfigMaps with these names, all with one value.
fn deploy<'a>(t: &'a Case, names: &[&str], value: &str) -> Invocation<'a> {
    t.with_manifest("deploy", &config_maps(names, value), &["-o", "json"])
}

fn sorted_names(list: &Value) -> Vec<&str> {
    let mut names = column(list, "name");
    names.sort_unstable();
    names
}

/// Kills the worker once it has given `app` this value, and before it can write `last`.
fn kill_between_writes<T>(
    t: &Case,
    proxy: &FaultProxy,
    worker: &Running,
    value: &str,
    begin: impl FnOnce() -> T,
) -> T {
    proxy.on_request(|request| {
        if request.is_write() && request.path.ends_with("/last") {
            Verdict::Hang
        } else {
            Verdict::Pass
        }
    });
    let begun = begin();
    t.await_object("ConfigMap/app", |app| app.text("/data/value") == Some(value));
    worker.kill();
    begun
}
