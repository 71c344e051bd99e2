//! Fields that people have added with the real kubectl.

use crate::engine::support::{case, column, suggested};
use slipway_tests::harness::*;

const WEB: &str = r#"
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: web
      namespace: $NS
      annotations: {slipway.dev/ignore-fields: "metadata.labels.tuned, spec.template.spec.containers[*].env[name=TUNED]"}
    spec:
      replicas: 0
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec:
          containers: [{name: main, image: $IMAGE, env: [{name: OWN, value: "1"}]}]"#;

fn kubectl(t: &Case, command: &str) {
    t.kubectl(&command.split(' ').chain(["-n", "$NS"]).collect::<Vec<_>>()).succeeds();
}

fn variables(t: &Case) -> Vec<String> {
    let web = t.get("Deployment/web");
    let names = column(web.at("/spec/template/spec/containers/0/env"), "name");
    names.into_iter().map(str::to_owned).collect()
}

#[test]
fn drift_lists_what_people_have_added_and_its_repair_removes_only_that() {
    let t = case("hand-edits");
    t.deploy(WEB, &[]).succeeds();
    kubectl(&t, "rollout restart deployment/web");
    kubectl(&t, "label deployment/web tuned=yes");
    kubectl(&t, "set env deployment/web TUNED=1");
    t.apply_as(
        "mesh-controller",
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: $NS, labels: {mesh: 'on'}}}",
    );
    t.slipway(&["drift", "$STACK"]).succeeds();

    kubectl(&t, "set env deployment/web DEBUG=1 OWN=2");
    let drift = t.slipway(&["drift", "$STACK", "-ojson"]).exits(3).json();
    let added = column(&drift["added"], "path");
    assert!(matches!(added[..], [path] if path.contains("DEBUG")), "{added:?}");
    t.plan(WEB, &["--revert-edits"]).succeeds().says("DEBUG");
    assert_eq!(variables(&t), ["OWN", "TUNED", "DEBUG"]);

    suggested(&t, &drift, "--revert-edits").run().succeeds();
    assert_eq!(variables(&t), ["OWN", "TUNED"]);
    let web = t.get("Deployment/web");
    assert_eq!(web.text("/spec/template/spec/containers/0/env/0/value"), Some("1"));
    assert_eq!(["mesh", "tuned"].map(|it| web.at("/metadata/labels")[it].is_string()), [true; 2]);
    assert!(web.at("/spec/template/metadata/annotations").to_string().contains("restartedAt"));
    t.slipway(&["drift", "$STACK", "--remote"]).succeeds();
}

#[test]
fn an_edit_is_reverted_only_when_asked_and_only_as_the_plan_showed() {
    let t = case("hand-edits-plan");
    t.deploy(WEB, &[]).succeeds();
    kubectl(&t, "set env deployment/web DEBUG=1");
    t.deploy(WEB, &[]).succeeds();
    let plan = t.plan(WEB, &["--revert-edits", "-ojson"]).succeeds().json();
    kubectl(&t, "set env deployment/web UNSEEN=1");
    t.deploy(WEB, &["--revert-edits", "--expect", plan.text_or_empty("/plan")]).exits(1);
    assert_eq!(variables(&t), ["OWN", "DEBUG", "UNSEEN"]);
    t.deploy(WEB, &["--revert-edits", "--remote"]).succeeds();
    assert_eq!(variables(&t), ["OWN"]);
}

#[test]
fn a_value_that_someone_has_added_to_a_secret_is_not_shown() {
    let t = case("hand-edits-secret");
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: $NS}, stringData: {own: ours}}";
    t.deploy(secret, &[]).succeeds();
    kubectl(&t, r#"patch secret s -p {"stringData":{"extra":"hunter2-hunter2"}}"#);
    let drift = t.slipway(&["drift", "$STACK", "-ojson"]).exits(3);
    let plan = t.plan(secret, &["--revert-edits", "-ojson"]).succeeds();
    for shown in [drift, plan] {
        shown.says("extra").never_says("hunter2").never_says("aHVudGVy");
    }
    t.deploy(secret, &["--revert-edits"]).succeeds();
    assert_eq!(t.get("Secret/s").at("/data"), &json!({"own": "b3Vycw=="}));
}
