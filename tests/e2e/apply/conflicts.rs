//! Fields that someone else has touched.

use super::manifests::*;
use super::steps::*;
use slipway_tests::harness::*;

#[test]
fn an_edited_field_is_a_conflict_until_it_is_forced() {
    let t = in_namespace("edited");
    t.on("deploy", &[plain("c")], &[]).succeeds();
    t.patch("ConfigMap/c", json!({"data": {"a": "edited", "theirs": "x"}}));
    let objects = [plain("c"), plain("new")];
    t.on("plan", &objects, &[]).exits(1).says("refused").says(".data.a");
    let refused = t
        .on("deploy", &objects, &["-o", "json"])
        .exits(1)
        .says(r#"\"tester\" over .data.a"#)
        .json();
    assert_eq!(refused.at("/error/code"), "Conflict");
    let offers_force =
        |next: &Value| next.as_str().is_some_and(|next| next.ends_with("--force-conflicts"));
    assert!(refused.items("/next").iter().any(offers_force), "{refused:#}");
    assert_eq!(t.get("ConfigMap/c").at("/data/a"), "edited");
    assert!(!t.exists("ConfigMap/new"));

    t.deploy_as_planned(&objects, &["--force-conflicts"]);
    assert_eq!(t.get("ConfigMap/c").at("/data"), &json!({"a": "1", "theirs": "x"}));
}

#[test]
fn what_someone_removed_is_restored() {
    let t = in_namespace("removed");
    let objects = [config("field", json!({"a": "1", "b": "2"})), plain("whole"), plain("added")];
    t.on("deploy", &objects, &[]).succeeds();
    t.patch("ConfigMap/field", json!({"data": {"b": null}}));
    t.delete("ConfigMap/whole");
    t.patch("ConfigMap/added", json!({"data": {"theirs": "x"}}));
    let plan = t.deploy_as_planned(&objects, &[]);
    assert_eq!(actions(&plan), ["create ConfigMap/whole", "update ConfigMap/field"]);
    assert_eq!(t.get("ConfigMap/field").at("/data/b"), "2");
    assert!(t.exists("ConfigMap/whole"));
}

#[test]
fn our_own_labels_and_our_own_earlier_manager_are_retaken() {
    let t = in_namespace("retaken");
    let objects = [plain("label"), plain("manager"), plain("both")];
    t.on("deploy", &objects, &[]).succeeds();
    let relabel = json!({"metadata": {"labels": {"slipway.dev/stack": "meddled"}}});
    t.patch("ConfigMap/label", relabel.clone());
    let edit = ["patch", "-n", "$NS", "configmap/manager", "--field-manager=slipway:$STACK"];
    t.kubectl(&[&edit[..], &["-p", r#"{"data": {"a": "old"}}"#]].concat()).succeeds();
    t.deploy_as_planned(&objects, &[]);
    assert_eq!(t.get("ConfigMap/label").label("slipway.dev/stack"), Some(t.names.stack.as_str()));
    assert_eq!(t.get("ConfigMap/manager").at("/data/a"), "1");

    // A retake never carries another field along.
    t.patch("ConfigMap/both", relabel.with("data.a", "edited"));
    t.on("deploy", &objects, &[]).exits(1).says(".data.a");
    assert_eq!(t.get("ConfigMap/both").at("/data/a"), "edited");
}
