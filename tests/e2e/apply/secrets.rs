//! A Secret's values: stored as declared, and shown nowhere.

use super::manifests::*;
use super::steps::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[test]
fn string_data_wins_over_data_and_a_dropped_key_goes() {
    let t = in_namespace("string-data");
    let both = secret("s", json!({"a": "new", "dropped": "x"}))
        .with("data", json!({"a": "b2xk", "b": "b2xk"}));
    t.deploy_as_planned(&[both], &[]);
    assert_eq!(
        t.get("Secret/s").at("/data"),
        &json!({"a": "bmV3", "b": "b2xk", "dropped": "eA=="})
    );
    t.deploy_as_planned(&[secret("s", json!({"a": "new"}))], &[]);
    assert_eq!(t.get("Secret/s").at("/data"), &json!({"a": "bmV3"}));
}

#[test]
fn a_diff_shows_the_key_and_never_a_value() {
    let t = in_namespace("masked");
    let old = secret("s", json!({"password": "old-hunter2", "gone": "lost-hunter2"}));
    t.kubectl(&["apply", "-n", "$NS", "-f", &t.file("old.yaml", &bundle(&[old]))]).succeeds();
    assert!(t.get("Secret/s").annotation(LAST_APPLIED).is_some());
    let new = [secret("s", json!({"password": "new-hunter2"}))];
    for (verb, form) in [("plan", "text"), ("plan", "json"), ("deploy", "json")] {
        let run =
            t.on(verb, &new, &["-o", form]).succeeds().says(".data.password").says(".data.gone");
        run.never_says("hunter2").never_says("bmV3LWh1bnRlcjI").never_says("b2xkLWh1bnRlcjI");
    }
    let live = t.get("Secret/s");
    assert_eq!(live.annotation(LAST_APPLIED), None);
    assert_eq!(live.at("/data"), &json!({"password": "bmV3LWh1bnRlcjI="}));

    let malformed = secret("s", json!({"pin": 73519046})).with("data.token", "hunter2!");
    let refused =
        t.on("deploy", &[malformed], &[]).exits(2).says("stringData.pin").says("data.token");
    refused.never_says("73519046").never_says("hunter2");
}

#[test]
fn a_value_that_another_object_quotes_is_hidden_when_it_is_rotated() {
    let t = in_namespace("rotated");
    // At this length, the part of the text that is shown would end within the password.
    let sharing = |password: &str, lead: &str| {
        let long = format!("{}{password}{}", lead.repeat(390), "x".repeat(100));
        let data = json!({"dsn": format!("postgres://app:{password}@db"), "long": long});
        // As kustomize does, each value gets a Secret of a new name.
        [secret(lead, json!({"password": password})), config("c", data)]
    };
    t.on("deploy", &sharing("outgoing-hunter2", "a"), &[]).succeeds();
    for verb in ["plan", "deploy"] {
        let run = t.on(verb, &sharing("incoming-hunter2", "b"), &["-o", "json"]).succeeds();
        run.says(".data.dsn").never_says("outgoing").never_says("incoming");
    }
}

#[test]
fn a_last_applied_annotation_is_removed_or_costs_one_warning() {
    let t = in_namespace("scrub");
    let declared = [secret("s", json!({"password": "hunter2!"}))];
    let annotate =
        || t.patch("Secret/s", json!({"metadata": {"annotations": {LAST_APPLIED: "hunter2!"}}}));
    t.on("deploy", &declared, &[]).succeeds();
    annotate();
    t.deploy_as_planned(&declared, &[]);
    assert_eq!(t.get("Secret/s").annotation(LAST_APPLIED), None);

    annotate();
    let proxy = t.proxy();
    proxy.on_request(|request| match request.body["metadata"]["annotations"].get(LAST_APPLIED) {
        Some(Value::Null) => Verdict::Refuse(403),
        _ => Verdict::Pass,
    });
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    let report = t.on("deploy", &declared, &["-o", "json"]).succeeds().never_says("hunter2").json();
    assert_eq!(report.items("/warnings").len(), 1, "{report:#}");
    assert!(report.text_or_empty("/warnings/0").contains("could not be removed"));
}
