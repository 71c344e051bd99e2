//! The gates of a CRD, and definitions that several stacks share.

use super::support::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;
use std::sync::{Arc, Barrier};

const CRD: &str = "CRD/widgets.$GROUP";
const LISTED_CRD: &str = "CustomResourceDefinition/widgets.$GROUP";

#[test]
fn only_a_crd_that_the_stack_created_goes_and_keep_crds_spares_that_too() {
    let t = Case::new("crd-gates");
    t.create_namespace();
    t.apply(&crd("$GROUP", "Gadget"));
    let stack = bundle(&[&crd("$GROUP", "Gadget"), &crd("$GROUP", "Widget"), &widget("w")]);
    t.deploy(&stack, &[]).succeeds();

    foretold_teardown(&t, &["--keep-crds"], 3)
        .lists("deleted", &["Widget/w"])
        .explains("retained", "CustomResourceDefinition/gadgets.$GROUP", "adopted")
        .explains("retained", LISTED_CRD, "--keep-crds");
    t.slipway(&["retry", "$STACK"]).exits(3).says("--keep-crds");
    assert_standing(&t, &[CRD]);

    foretold_teardown(&t, &[], 0).lists("deleted", &[LISTED_CRD]);
    assert_gone(&t, &[CRD, RECORD]);
    assert_standing(&t, &["CRD/gadgets.$GROUP"]);
}

#[test]
fn a_crd_that_hides_its_objects_stays() {
    let t = Case::new("unserved");
    t.create_namespace();
    t.deploy(&crd("$GROUP", "Widget"), &[]).succeeds();
    t.apply(&widget("theirs"));
    t.patch(CRD, json!([{"op": "replace", "path": "/spec/versions/0/served", "value": false}]));
    eventually("the kind is not served", || {
        t.api().get(&t.expand("/apis/$GROUP/v1")).or_fail().is_none()
    });

    teardown(&t, &[], 3).explains("retained", LISTED_CRD, "could not be checked");

    assert_standing(&t, &[CRD]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn the_wait_for_a_crd_is_best_effort_and_a_deploy_waits_out_what_is_terminating() {
    let t = Case::new("terminating");
    let stack = bundle(&[NAMESPACE, &crd("$GROUP", "Widget"), &widget("w")]);
    t.deploy(&crd("$GROUP", "Widget"), &[]).succeeds();
    hold(&t, CRD);

    teardown(&t, &["--timeout", "1s"], 3)
        .lists("blocked", &[])
        .explains("retained", LISTED_CRD, FINALIZER);

    t.create_namespace();
    hold(&t, "Namespace/$NS");
    t.delete("Namespace/$NS");
    let old = [t.get(CRD), t.get("Namespace/$NS")];
    let deploy = t.with_manifest("deploy", &stack, &[]).spawn();
    deploy.await_line("terminating");
    finalize(&t, CRD);
    finalize(&t, "Namespace/$NS");
    deploy.wait().succeeds();

    assert_standing(&t, &[CRD, "Namespace/$NS", "Widget/w"]);
    assert_ne!(t.get(CRD).uid(), old[0].uid());
    assert_ne!(t.get("Namespace/$NS").uid(), old[1].uid());
}

/// Two stacks that declare the same documents. The first has created them.
pub fn sharing(stem: &str, documents: &[&str]) -> (Case, Case) {
    let creator = Case::new(stem);
    let joiner = creator.sibling("joiner");
    let stack = creator.expand(&bundle(documents));
    creator.deploy(&stack, &[]).succeeds();
    joiner.deploy(&stack, &[]).succeeds();
    (creator, joiner)
}

/// Both judge the definition to be shared, and only then does either leave it: `first`, first.
pub fn leave_at_once(first: &Case, second: &Case, path: &str) {
    let ((early, _one), (late, _other)) = (proxied_worker(first), proxied_worker(second));
    let (judged, left) = (Arc::new(Barrier::new(2)), Arc::new(Barrier::new(2)));
    let (also_judged, has_left) = (judged.clone(), left.clone());
    on_first_write(&early, path.to_owned(), move |_| {
        judged.wait();
        Verdict::Pass
    });
    on_first_write(&late, path.to_owned(), move |_| {
        also_judged.wait();
        has_left.wait();
        Verdict::Pass
    });
    let last = second.command(&["teardown", "$STACK", "--yes"]).spawn();
    first.teardown(&[]).succeeds().says("still held by stack");
    left.wait();
    last.wait().succeeds();
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn the_last_to_leave_removes_what_another_stack_created() {
    let (t, joiner) = sharing("shared", &[NAMESPACE, &crd("$GROUP", "Widget")]);

    foretold_teardown(&t, &[], 0).explains("retained", LISTED_CRD, &joiner.names.stack).explains(
        "retained",
        "Namespace/$NS",
        &joiner.names.stack,
    );
    assert_standing(&t, &[CRD, "Namespace/$NS"]);
    assert_gone(&t, &[RECORD]);

    foretold_teardown(&joiner, &[], 0);
    assert_gone(&t, &[CRD, "Namespace/$NS"]);
}

#[test]
fn of_two_that_leave_at_once_one_removes_it() {
    let (t, joiner) = sharing("at-once", &[&crd("$GROUP", "Widget")]);

    leave_at_once(&joiner, &t, &t.path(CRD));

    assert_gone(&t, &[CRD]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn differing_contents_conflict_until_one_stack_forces_the_upgrade() {
    let (t, joiner) = sharing("upgrade", &[&crd("$GROUP", "Widget")]);
    let newer = t.expand(&crd("$GROUP", "Widget").replace("first", "second"));
    let description = || t.get(CRD).0["spec"]["versions"][0]["schema"].to_string();

    joiner.deploy(&newer, &[]).exits(1).says(&t.expand("stack $STACK")).says("--force-conflicts");
    assert!(description().contains("first"));

    joiner.deploy(&newer, &["--force-conflicts"]).succeeds();
    t.deploy(&crd("$GROUP", "Widget"), &[]).exits(1).says(&joiner.names.stack);
    t.deploy(&newer, &[]).succeeds();
    assert!(description().contains("second"));

    teardown(&joiner, &[], 0).lists("deleted", &[]);
    teardown(&t, &[], 0).lists("deleted", &[LISTED_CRD]);
}
