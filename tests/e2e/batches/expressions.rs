//! Variables and outputs, on their way through the real Helm.

use super::{charted, small};
use crate::apply::manifests::Edit;
use crate::engine::batch::{batch, standings};
use crate::engine::support::*;
use slipway_tests::harness::*;

const AWKWARD: &str = "a,b=c \"d\" 'e' {f}\\\ng: h ${{ context }}";

fn with_output(stack: Value) -> Value {
    stack.with("outputs", json!({"host": {"object": "ConfigMap/$NS/db", "path": "data.value"}}))
}

#[test]
fn a_variable_and_an_output_stay_text() {
    let t = case("text");
    let both = |from: &str| json!([format!("set=${{{{ {from} }}}}")]);
    let user = |name: &str, from: &str| {
        charted(&t, name, "toJson .Values")
            .with("values", json!({"value": format!("${{{{ {from} }}}}")}))
            .with("setString", both(from))
            .with("dependsOn", json!(["$STACK-db"]))
    };
    let stacks = [
        with_output(small("db", AWKWARD)),
        user("by-var", "vars.it"),
        user("by-output", "outputs.$STACK-db.host"),
    ];
    batch(&t, &json!({"stacks": stacks}), &["--var", &format!("it={AWKWARD}")]).run().succeeds();
    for name in ["by-var", "by-output"] {
        let values: Value = serde_json::from_str(&value_of(&t, name)).or_fail();
        assert_eq!(values, json!({"set": AWKWARD, "value": AWKWARD}), "{name}");
    }
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_output_arrives_from_a_stack_that_is_not_selected_or_is_skipped_by_a_resume() {
    let t = case("outputs");
    let file = |suffix: &str| {
        let web = charted(&t, "web", ".Values.host")
            .with("values", json!({"host": format!("${{{{ outputs.$STACK-db.host }}}}{suffix}")}))
            .with("labels", json!({"tier": "app"}))
            .with("dependsOn", json!(["$STACK-db"]));
        json!({"stacks": [with_output(small("db", "address")), web]})
    };
    batch(&t, &file(""), &["-l", "tier=app"]).run().exits(2).says("$STACK-db.host");
    assert!(!t.exists("ConfigMap/web") && !t.exists("ConfigMap/db"));

    batch(&t, &file(""), &[]).run().succeeds();
    let selected = batch(&t, &file(":1"), &["-l", "tier=app", "-ojson"]).run().succeeds().json();
    assert_eq!(standings(&selected), ["succeeded"]);
    assert_eq!(value_of(&t, "web"), "address:1");
    batch(&t, &file(":2"), &["--resume"]).run().succeeds();
    assert_eq!(value_of(&t, "web"), "address:2");
    // The selector has not made it forget its dependency.
    t.slipway(&["teardown", "$STACK-db", "--preview"]).exits(1).says("$STACK-web");
}

#[test]
fn an_unknown_name_is_refused_before_any_write() {
    let t = case("unknown");
    for (expression, fault) in [
        ("vars.nonesuch", "nonesuch"),
        ("outputs.$STACK-db.host", "dependsOn"),
        ("env.HOME", "none of"),
    ] {
        let values = json!({"host": format!("${{{{ {expression} }}}}")});
        let web = charted(&t, "web", ".Values.host").with("values", values);
        let file = json!({"stacks": [with_output(small("db", "1")), web]});
        batch(&t, &file, &[]).run().exits(2).says(fault);
    }
    assert!(!t.exists("ConfigMap/db"));
}
