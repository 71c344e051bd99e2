//! The cluster against the current revision.

use super::support::*;
use base64::{Engine, engine::general_purpose::STANDARD};
use slipway_tests::harness::*;

#[test]
fn drift_names_who_changed_what_and_shows_no_secret() {
    let t = case("drift");
    let secret = |value: &str| {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login", "namespace": "$NS"},
               "data": {"password": STANDARD.encode(value)}})
    };
    t.slipway(&["drift", "$STACK"]).exits(1).says("$STACK");
    let maps = config_maps(&["edited", "emptied", "deleted", "annotated"], "declared");
    t.deploy(&(maps + &manifest(&[secret("first-password")])), &[]).succeeds();
    t.patch("ConfigMap/annotated", json!({"metadata": {"annotations": {"note": "not declared"}}}));
    t.slipway(&["drift", "$STACK"]).succeeds().says("no drift from revision 1");

    t.apply_as(
        "night-shift",
        &manifest(&[config_map("edited", "by hand"), secret("other-password")]),
    );
    t.patch("ConfigMap/emptied", json!({"data": {"value": null}}));
    t.delete("ConfigMap/deleted");
    t.take_audit();
    let text = t.slipway(&["drift", "$STACK"]).exits(3);
    let text = text
        .says("ConfigMap/$NS/edited: changed by night-shift")
        .says(r#"data.value: "declared" -> "by hand""#)
        .says(r#"- .data.value: "declared""#)
        .says("ConfigMap/$NS/deleted: it is missing")
        .says("Secret/$NS/login: changed by night-shift")
        .says("4 objects drifted")
        .never_says("annotated");
    let in_json = t.slipway(&["drift", "$STACK", "-o", "json"]).exits(3);
    let report = in_json.json();
    for run in [text, in_json] {
        let values = ["first-password", "other-password", "Zmlyc3QtcGFz", "b3RoZXItcGFz"];
        values.into_iter().fold(run, Run::never_says);
    }
    let edited = report.items("/objects").iter().find(|item| item["name"] == "edited");
    assert_eq!(edited.map(|item| &item["managers"]), Some(&json!(["night-shift"])));
    assert!(!t.take_audit().iter().any(|entry| entry.is_write()), "drift only looks");

    suggested(&t, &report, "rollback").run().succeeds();
    t.slipway(&["drift", "$STACK"]).succeeds();
    assert_eq!(value_of(&t, "edited"), "declared");
}

#[test]
fn a_temporal_client_sees_drift_as_a_plan_of_the_revision() {
    let t = case("drift-plan");
    t.deploy(&config_maps(&["edited"], "declared"), &[]).succeeds();
    t.apply_as("night-shift", &config_maps(&["edited"], "by hand"));
    let input = json!({"stack": "$STACK", "source": {"revision": 1}, "forceConflicts": true});
    let plan = Workflow::start(&t, "slipway.Plan", &input).result();
    assert_eq!(plan["objects"][0]["managers"], json!(["night-shift"]));
    assert_eq!(value_of(&t, "edited"), "by hand");
}
