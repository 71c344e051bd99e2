//! Tests `slipway wait` and `slipway status --exit-code`.

use super::parts::*;
use slipway_tests::harness::*;

const SETTINGS: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: $NS}}\n";

fn wait<'a>(t: &'a Case, flags: &[&str]) -> Invocation<'a> {
    t.command(&["wait", "$STACK"]).args(flags).without_env("TEMPORAL_ADDRESS")
}

#[test]
fn only_a_stack_whose_objects_are_all_there_and_ready_passes() {
    let t = housed(Case::new("wait"));
    let status = |flags| t.command(&["status", "$STACK"]).args(flags).run();
    wait(&t, &[]).run().exits(1).says("there is no stack $STACK");
    serve(&t, "$GROUP", "Widget", true);
    t.deploy(&format!("{SETTINGS}{}", manifest(&[&widget("w", 1)])), &["--no-wait"]).succeeds();
    pronounce(&t, "Widget/w", 1, "False", "Starting");
    status(&[]).succeeds();
    status(&["--exit-code"]).exits(3);
    wait(&t, &["--timeout", "1s"]).run().exits(1).says("was not ready within 1s");

    let waiting = wait(&t, &["-o", "json"]).spawn();
    waiting.await_line("Starting");
    pronounce(&t, "Widget/w", 1, "True", "Fine");
    let report = waiting.wait().succeeds().json();
    assert_eq!((&report["operation"], &report["revision"]), (&json!("wait"), &json!(1)));
    status(&["--exit-code"]).succeeds();

    t.delete("ConfigMap/c");
    wait(&t, &[]).run().exits(1).says("ConfigMap/$NS/c: MISSING");
    status(&["--exit-code"]).exits(3);
}

#[test]
fn it_waits_out_a_running_operation_and_judges_what_that_left() {
    let t = housed(Case::new("wait-out"));
    serve(&t, "$GROUP", "Widget", true);
    let mut later = widget("later", 1);
    later["metadata"]["annotations"] = json!({"slipway.dev/wave": "1"});
    let deploy = start(&t, &[&widget("first", 1), &later], &[]);
    pronounce(&t, "Widget/first", 1, "False", "Starting");
    wait(&t, &["--timeout", "1s"]).run().exits(1).says("did not end within 1s");

    let waiting = wait(&t, &[]).spawn();
    waiting.await_line("waiting for a deploy");
    pronounce(&t, "Widget/first", 1, "True", "Fine");
    pronounce(&t, "Widget/later", 1, "True", "Fine");

    deploy.wait().succeeds();
    waiting.wait().succeeds();
}
