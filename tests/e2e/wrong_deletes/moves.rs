//! The same stack under another `-n` is more likely a slip than a move.

use super::support::*;
use slipway_tests::harness::*;

const OLD: [&str; 2] = ["ConfigMap/settings", "PersistentVolumeClaim/data"];
const NEW: [&str; 2] = ["ConfigMap/$NS-new/settings", "PersistentVolumeClaim/$NS-new/data"];

fn deploy_in(t: &Case, namespace: &str, flags: &[&str]) -> Run {
    let manifest = bundle(&[plain("settings"), claim("data")]);
    let placed = ["-n", namespace, "--create-namespace", "--no-wait"];
    t.with_manifest("deploy", &manifest, &placed).args(flags).run()
}

#[test]
fn a_prune_under_another_namespace_is_refused_before_any_write_unless_it_is_allowed() {
    let t = Case::new("move");
    deploy_in(&t, "$NS", &["--prune"]).succeeds();
    t.take_writes();

    deploy_in(&t, "$NS-new", &["--prune"]).exits(2).says("--allow-move");
    assert_eq!(t.take_writes(), [""; 0]);

    deploy_in(&t, "$NS-new", &["--prune", "--allow-move"]).succeeds();
    assert_gone(&t, &OLD);
    assert_standing(&t, &NEW);
}

#[test]
fn a_move_that_was_rolled_back_refuses_only_a_prune() {
    let t = Case::new("move-back");
    deploy_in(&t, "$NS", &[]).succeeds();
    deploy_in(&t, "$NS-new", &["--allow-move"]).succeeds();
    t.slipway(&["rollback", "$STACK", "--no-wait"]).succeeds();

    deploy_in(&t, "$NS", &[]).succeeds();
    deploy_in(&t, "$NS", &["--prune"]).exits(2).says("--allow-move");
}

#[test]
fn a_move_is_refused_without_a_prune_too() {
    let t = Case::new("slow-move");
    deploy_in(&t, "$NS", &[]).succeeds();
    t.take_writes();

    deploy_in(&t, "$NS-new", &[]).exits(2).says("--allow-move");
    assert_eq!(t.take_writes(), [""; 0]);

    deploy_in(&t, "$NS-new", &["--allow-move"]).succeeds();
    assert_standing(&t, &OLD);
    assert_standing(&t, &["Namespace/$NS"]);

    deploy_in(&t, "$NS-new", &["--prune", "--allow-move"]).succeeds();
    assert_gone(&t, &OLD);
    assert_standing(&t, &NEW);
}
