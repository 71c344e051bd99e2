//! `slipway.TeardownNamespace`, called on its own.

use super::support::*;
use slipway_tests::harness::*;

fn call(t: &Case, input: &Value) -> Run {
    let (id, input) = (format!("$STACK-{}", fastrand::u32(..)), input.to_string());
    let execute = ["activity", "execute", "--output=json", "--type=slipway.TeardownNamespace"];
    let how = ["--activity-id", &id, "--task-queue", t.task_queue(), "--start-to-close-timeout=3m"];
    let mut first = Some(t.temporal(&[&execute[..], &how, &["--input", &input]].concat()));
    // A loaded server may turn the poll for the result away, and the CLI does not ask again.
    eventually("Temporal gives the result", || {
        let again = || t.temporal(&["activity", "result", "--output=json", "--activity-id", &id]);
        Some(first.take().unwrap_or_else(again)).filter(|run| !run.stderr.contains("is busy"))
    })
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn both_gates_apply_and_nothing_else_of_the_stack_is_touched() {
    let t = Case::new("activity");
    let named = |name: &str| NAMESPACE.replace("$NS", name);
    t.apply(&bundle(&[&named("$STACK-adopted"), &named("$STACK-unrelated")]));
    let config = CONFIG.replace("$NS", "$STACK-adopted");
    t.deploy(&bundle(&[NAMESPACE, &named("$STACK-adopted"), &config]), &[]).succeeds();
    t.apply(STRANGER);
    let tear_down =
        |name: &str| call(&t, &json!({"stack": "$STACK", "namespace": name})).succeeds();

    call(&t, &json!({"stack": "$STACK"})).says("missing field `namespace`");
    tear_down("$STACK-unrelated").says("did not create it");
    tear_down("$STACK-adopted").says("did not create it");
    tear_down("$NS").says("Secret/$NS/theirs");
    assert_standing(
        &t,
        &["Namespace/$STACK-unrelated", "Namespace/$STACK-adopted", "Secret/theirs"],
    );

    // The last operation was about one namespace, so a retry must not take down the whole stack.
    t.slipway(&["retry", "$STACK", "--only", "teardown", "--yes"]).exits(1);

    t.delete("Secret/theirs");
    tear_down("$NS");
    assert_gone(&t, &["Namespace/$NS"]);
    assert_standing(&t, &["ConfigMap/$STACK-adopted/config", RECORD]);
}
