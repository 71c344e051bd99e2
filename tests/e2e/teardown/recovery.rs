//! `list`, `status`, `logs` and `retry`, also with the history or the record gone.

use super::support::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use slipway_tests::harness::*;

/// Leaves the stack blocked at `Widget/w`, which is terminating.
fn block(t: &Case, flags: &[&str]) {
    let stack = bundle(&[NAMESPACE, CONFIG, &crd("$GROUP", "Widget"), &widget("w")]);
    t.deploy(&stack, flags).succeeds();
    hold(t, "Widget/w");
    t.teardown(&[flags, &["--timeout", "1s"]].concat()).exits(1);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn list_status_and_logs_lead_to_a_retry_of_all() {
    let t = Case::new("day");
    let (retained, healthy) = (t.sibling("retained"), t.sibling("healthy"));
    let records = t.expand("$STACK-records");
    let here = ["--record-namespace", &records];
    let run = |arguments: &[&str]| t.command(arguments).args(&here).run();
    block(&t, &here);
    healthy.deploy(NAMESPACE, &here).succeeds();
    retained.deploy(NAMESPACE, &here).succeeds();
    retained.apply(STRANGER);
    retained.teardown(&here).exits(3);

    run(&["list"]).succeeds().says(&healthy.names.stack);
    let failed = run(&["list", "--failed", "-o", "json"]).succeeds().json();
    let outcomes: Vec<_> = failed.items("/stacks").iter().map(|row| &row["outcome"]).collect();
    assert_eq!(outcomes, ["blocked", "retained"]);
    assert_eq!(
        failed["next"][0],
        t.expand("slipway status $STACK --record-namespace $STACK-records")
    );
    run(&["list", "--failed"]).says(FINALIZER).says("theirs").never_says(&healthy.names.stack);
    run(&["status", "$STACK"])
        .says("Widget.$GROUP/$NS/w")
        .says(FINALIZER)
        .says("--release-finalizer");
    run(&["status", &retained.names.stack]).says(&retained.expand("Secret/$NS/theirs"));
    run(&["logs", "$STACK"]).succeeds().says("deploy succeeded").says("teardown blocked");

    finalize(&t, "Widget/w");
    retained.delete("Secret/theirs");
    run(&["retry", "--all"]).exits(2).says("ConfigMap/$NS/config").says("--yes");
    run(&["retry", "--all", "--only", "deploy", "--yes"]).succeeds().says("no stack needs a retry");
    assert_standing(&t, &["ConfigMap/config"]);
    run(&["retry", "--all", "--only", "teardown", "--yes", "--timeout", "3m"]).succeeds();

    assert_gone(&t, &["Namespace/$NS", "CRD/widgets.$GROUP"]);
    assert_gone(&retained, &["Namespace/$NS"]);
    assert_standing(&healthy, &["Namespace/$NS"]);
    run(&["list", "--failed"]).succeeds().says("no stack needs a person");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_retry_needs_neither_manifests_nor_the_custom_resource_nor_the_history() {
    let t = Case::new("no-history");
    block(&t, &[]);
    finalize(&t, "Widget/w");

    // Its folder is empty, and the Temporal server that it starts has never heard of the stack.
    let elsewhere = t.sibling("elsewhere").embedded();
    elsewhere.slipway(&["retry", &t.names.stack, "--timeout", "3m"]).succeeds();

    assert_gone(&t, &["Namespace/$NS", "CRD/widgets.$GROUP", RECORD]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn with_the_record_lost_a_retry_finds_a_half_deleted_stack_by_its_marks() {
    let t = Case::new("lost-record");
    block(&t, &[]);
    t.delete(RECORD);

    t.slipway(&["retry", "$STACK"])
        .exits(2)
        .says("found by their marks")
        .says("ConfigMap/$NS/config");
    let retry = t.command(&["retry", "$STACK", "--yes"]).spawn();
    retry.await_line("Widget.$GROUP/$NS/w to go");
    finalize(&t, "Widget/w");
    retry.wait().succeeds();

    assert_gone(&t, &["Namespace/$NS", "CRD/widgets.$GROUP", RECORD]);
    assert!(t.list("/api/v1/secrets?labelSelector=slipway.dev/record-of=$STACK").is_empty());
}

#[test]
fn with_the_record_malformed_whatever_is_in_doubt_stays() {
    let t = Case::new("malformed");
    t.create_namespace();
    let web = workload("Deployment", "web", "$NS", "default");
    t.deploy(&bundle(&[NAMESPACE, CONFIG, CLAIM, &web]), &["--no-wait"]).succeeds();
    let labels =
        "labels: {slipway.dev/stack: $STACK, slipway.dev/record-namespace: slipway-system}";
    t.apply(&bare("v1", "Secret", "copy", labels));
    t.patch(RECORD, json!({"data": {"head": BASE64_STANDARD.encode("{not json")}}));
    let row = t.slipway(&["list", "--failed"]).succeeds().stdout;
    assert!(
        row.lines().any(|row| row.contains(&t.names.stack) && row.contains("malformed")),
        "{row}"
    );

    // A pod on its way out is no sign that the last operation was a teardown.
    let pod = format!("Pod/{}", eventually("there is a pod", || t.list("Pod").pop()).name());
    hold(&t, &pod);
    t.delete(&pod);
    t.slipway(&["retry", "$STACK", "--yes"]).exits(1).says("slipway teardown $STACK");
    finalize(&t, &pod);
    assert_standing(&t, &["ConfigMap/config", "Deployment/web"]);

    foretold_teardown(&t, &[], 0)
        .lists("deleted", &["ConfigMap/config", "Deployment/web"])
        .lists("retained", &["Namespace/$NS", "PersistentVolumeClaim/data"])
        .has_line("warnings", "found by their marks");
    assert_standing(&t, &["Namespace/$NS", "PersistentVolumeClaim/data", "Secret/copy"]);
}

#[test]
fn a_lost_inventory_is_not_taken_for_an_empty_one() {
    let t = Case::new("lost-blobs");
    t.create_namespace();
    t.deploy(CONFIG, &[]).succeeds();
    let parts = t.list("/api/v1/secrets?labelSelector=slipway.dev/record-of=$STACK");
    for part in parts.iter().filter(|part| part.name() != t.expand("slipway.$STACK")) {
        t.delete(&format!("Secret/slipway-system/{}", part.name()));
    }

    foretold_teardown(&t, &[], 0).lists("deleted", &["ConfigMap/config"]);

    assert_gone(&t, &["ConfigMap/config", RECORD]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_retry_of_all_passes_over_a_stack_that_was_deployed_again_meanwhile() {
    let slow = Case::new("a-slow");
    let (revived, records) = (slow.sibling("z-revived"), slow.expand("$NS-records"));
    let place = ["--record-namespace", records.as_str()];
    for t in [&slow, &revived] {
        t.create_namespace();
        t.deploy(CONFIG, &place).succeeds();
        hold(t, "ConfigMap/config");
        t.command(&["teardown", "$STACK", "--yes", "--timeout=1s"]).args(&place).run().exits(1);
    }
    // Embedded, the stacks go one at a time.
    let retry = slow.command(&["retry", "--all", "--yes", "--timeout=3m"]).args(&place);
    let retry = retry.without_env("TEMPORAL_ADDRESS").spawn();
    retry.await_line("waiting for ConfigMap/$NS/config");
    finalize(&revived, "ConfigMap/config");
    revived.deploy(CONFIG, &place).succeeds();
    finalize(&slow, "ConfigMap/config");

    retry.wait().succeeds().says("so it was not retried");

    assert_gone(&slow, &["ConfigMap/config"]);
    assert_standing(&revived, &["ConfigMap/config"]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_lost_record_is_noticed_although_its_objects_are_all_of_uncommon_kinds() {
    let role = bare("rbac.authorization.k8s.io/v1", "Role", "old", "");
    let quota = bare("v1", "ResourceQuota", "new", "");
    for (next, flags) in [(CONFIG, &["--prune"][..]), (quota.as_str(), &[])] {
        let t = Case::new("lost-rare");
        t.create_namespace();
        t.deploy(&role, &[]).succeeds();
        for part in t.list("/api/v1/secrets?labelSelector=slipway.dev/record-of=$STACK") {
            t.delete(&format!("Secret/slipway-system/{}", part.name()));
        }

        t.deploy(next, flags).succeeds().says("found again by their marks");

        assert_eq!(t.exists("Role/old"), flags.is_empty());
        teardown(&t, &[], 0);
        assert_gone(&t, &["Role/old", RECORD]);
    }
}
