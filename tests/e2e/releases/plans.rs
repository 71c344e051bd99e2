//! A deploy that is bound to its plan.

use crate::engine::support::*;
use slipway_tests::harness::*;

fn digest(plan: Run) -> String {
    plan.succeeds().json().text_or_empty("/plan").to_owned()
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_expected_plan_does_not_delete_a_hotfix_and_outlasts_what_is_not_its_business() {
    let t = case("expect");
    t.deploy(&config_maps(&["app"], "1"), &[]).succeeds();
    let release = config_maps(&["app"], "2");
    let plan = || digest(t.plan(&release, &["--prune", "-o", "json"]));
    let approved = plan();
    t.deploy(&config_maps(&["app", "hotfix"], "1"), &[]).succeeds();

    t.take_audit();
    let stale = t.deploy(&release, &["--prune", "--expect", &approved, "-o", "json"]).exits(1);
    assert_eq!(
        stale.says("delete ConfigMap/$NS/hotfix").says("revision 2").json()["error"]["code"],
        "StalePlan"
    );
    let input = json!({"stack": "$STACK", "source": {"documents": [config_map("app", "2")]}, "prune": "owned-only", "expect": approved});
    Workflow::start(&t, "slipway.Deploy", &input).failure("StalePlan");
    assert!(!t.take_audit().iter().any(|entry| entry.is_write()));

    let approved = plan();
    t.patch(
        "ConfigMap/app",
        json!({"metadata": {"labels": {"theirs": "yes"}}, "data": {"theirs": "yes"}}),
    );
    t.deploy(&config_maps(&["app"], "3"), &["--prune", "--expect", &approved])
        .exits(1)
        .says("the manifests differ");
    t.deploy(&release, &["--prune", "--expect", &approved]).succeeds();
    assert!(value_of(&t, "app") == "2" && !t.exists("ConfigMap/hotfix"));
}

#[test]
fn a_chart_that_renders_differently_each_time_is_named_as_the_cause() {
    let t = case("random");
    t.file("chart/Chart.yaml", "{apiVersion: v2, name: random, version: 1.0.0}");
    t.file("chart/templates/c.yaml", &config_maps(&["token"], "{{ randAlpha 12 }}"));
    let chart = |verb, flags: &[&str]| {
        t.command(&[verb, "$STACK", "--chart", "./chart", "-n", "$NS"]).args(flags).run()
    };
    let plan = digest(chart("plan", &["-o", "json"]));
    chart("deploy", &["--expect", &plan])
        .exits(1)
        .says("renders differently each time, in ConfigMap/$NS/token");
    assert!(!t.exists("ConfigMap/token"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_gated_deploy_writes_nothing_until_its_whole_plan_is_approved() {
    let t = case("gated");
    t.deploy(&config_maps(&["app", "old"], "1"), &[]).succeeds();
    let gated = |value| {
        detached(
            &t,
            t.with_manifest(
                "deploy",
                &config_maps(&["app", "new"], value),
                &["--gated", "--prune"],
            ),
        )
    };
    let rejected = gated("rejected");
    let plan = rejected.await_gate()["plan"].take();
    assert_eq!(
        [&plan["objects"][0]["changes"][0]["to"], &plan["deleted"][0]["name"]],
        ["rejected", "old"]
    );
    t.slipway(&["status", "$STACK"])
        .succeeds()
        .says(r#""1" -> "rejected""#)
        .says("ConfigMap/$NS/old");
    t.slipway(&["reject", "$STACK"]).succeeds();
    rejected.failure("GateRejected");

    let overtaken = gated("overtaken");
    overtaken.await_gate();
    t.delete("ConfigMap/app");
    t.slipway(&["approve", "$STACK"]).succeeds();
    overtaken.failure("StalePlan");
    assert!(!t.exists("ConfigMap/app") && !t.exists("ConfigMap/new") && t.exists("ConfigMap/old"));

    let approved = gated("approved");
    approved.await_gate();
    t.slipway(&["approve", "$STACK"]).succeeds().says("approved the plan for 3 objects");
    assert_eq!(approved.result()["revision"], 2);
    assert!(value_of(&t, "new") == "approved" && !t.exists("ConfigMap/old"));
}

#[test]
fn a_plan_can_be_reviewed_even_with_read_only_rights() {
    let t = case("review");
    t.deploy(&config_maps(&["same", "app"], "1"), &[]).succeeds();
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding",
        "metadata": {"name": "wide", "namespace": "$NS"}, "subjects": [{"kind": "Group", "name": "everyone"}],
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}});
    let release = manifest(&[config_map("same", "1"), config_map("app", "2"), binding]);
    t.plan(&release, &[])
        .succeeds()
        .says("cluster-admin")
        .says("1 unchanged")
        .never_says("ConfigMap/$NS/same");
    t.plan(&release, &["--all"]).succeeds().says("ConfigMap/$NS/same");
    let comment = t.plan(&release, &["-o", "markdown"]).succeeds();
    assert!(
        comment.stdout.contains("```diff\n")
            && comment.stdout.contains("+ .roleRef.name: \"cluster-admin\""),
        "{comment}"
    );
    t.deploy(&release, &["-o", "markdown"]).exits(2);

    t.apply(
        "{apiVersion: v1, kind: ServiceAccount, metadata: {name: reader, namespace: $NS}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $STACK}, rules: [{apiGroups: ['*'], resources: ['*'], verbs: [get, list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $STACK}, subjects: [{kind: ServiceAccount, name: reader, namespace: $NS}], roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $STACK}}",
    );
    let reader = t.access_as("ServiceAccount/reader");
    let seen = eventually("the reader has its rights", || {
        Some(t.with_manifest("plan", &release, &["-o", "json"]).access(&reader).run())
            .filter(|run| run.status.success())
    });
    let seen = seen.json();
    let app =
        seen.items("/objects").iter().find(|item| item["name"] == "app").expect("it is listed");
    assert_eq!(
        [&app["unverified"], &app["changes"][0]["to"]],
        [&json!(true), &json!("2")],
        "{seen:#}"
    );
    t.deploy(&release, &["--expect", seen.text_or_empty("/plan")]).succeeds();
}

#[test]
fn a_retry_of_an_expected_deploy_is_held_to_the_deletes_of_its_plan() {
    let t = case("bound");
    t.deploy(&config_maps(&["shown", "later"], "1"), &[]).succeeds();
    let release = manifest(&[held_pod("slow")]);
    let plan = digest(t.plan(&release, &["--prune", "-o", "json"]));
    t.deploy(&release, &["--prune", "--expect", &plan, "--timeout=1s"]).exits(1);
    let record =
        record_of(&t, "$STACK").iter().map(head_in).find(Value::is_object).expect("a head");
    assert!(record.text("/last/warrant/own/terms/scope/listed").is_some(), "{record:#}");
    start_pod(&t, "slow");
    t.slipway(&["retry", "$STACK", "--timeout=1m"]).succeeds();
    assert!(!t.exists("ConfigMap/shown") && !t.exists("ConfigMap/later"));
}
