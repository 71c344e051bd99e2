//! Objects that were there before: nobody's, kubectl's, Helm's or another stack's.

use super::manifests::*;
use super::steps::*;
use slipway_tests::harness::*;

#[test]
fn an_object_of_no_stack_is_adopted_but_another_tools_values_are_not_overwritten() {
    let t = in_namespace("adopt");
    t.apply_as("other-tool", &bundle(&[plain("c")]));
    let uid = t.get("ConfigMap/c").uid().to_owned();
    t.on("deploy", &[config("c", json!({"a": "2"}))], &[]).exits(1).says("other-tool");
    assert_eq!(t.get("ConfigMap/c").label("slipway.dev/stack"), None);
    t.on("deploy", &[plain("c")], &[]).succeeds().says("adopted     ConfigMap/$NS/c");
    let live = t.get("ConfigMap/c");
    assert_eq!(
        (live.uid(), live.label("slipway.dev/stack")),
        (uid.as_str(), Some(t.names.stack.as_str()))
    );
}

/// The earlier tool's objects, and the same with a key and a variable dropped and a value changed.
fn before_and_after() -> ([Value; 2], [Value; 2]) {
    let web = |variables: &[&str]| {
        let variables = variables.iter().map(|name| json!({"name": name, "value": "x"})).collect();
        deployment("web").with(CONTAINERS, containers_with("env", variables))
    };
    let before = [
        config("c", json!({"a": "1", "dropped": "x"})),
        web(&["KEPT", "DROPPED"]).with("spec.replicas", 2),
    ];
    (before, [config("c", json!({"a": "2"})), web(&["KEPT"])])
}

#[track_caller]
fn assert_migrated(t: &Case, plan: &Value, earlier_manager: &str) {
    assert_eq!(actions(plan), ["adopt ConfigMap/c", "adopt Deployment/web"]);
    assert!(changed_paths(plan, "c").starts_with(&[".data.a", ".data.dropped"]), "{plan:#}");
    let spec: Vec<_> =
        changed_paths(plan, "web").into_iter().filter(|path| path.starts_with(".spec")).collect();
    assert!(spec.iter().all(|path| path.contains("env[DROPPED]")) && !spec.is_empty(), "{plan:#}");
    let (c, web) = (t.get("ConfigMap/c"), t.get("Deployment/web"));
    assert_eq!(c.at("/data"), &json!({"a": "2"}));
    assert_eq!(web.items("/spec/template/spec/containers/0/env").len(), 1);
    assert_eq!(web.at("/spec/replicas"), 2);
    assert!(!managers(&c).contains(&earlier_manager) && !managers(&web).contains(&earlier_manager));
}

#[test]
fn a_key_dropped_while_adopting_from_kubectl_really_goes() {
    let t = in_namespace("from-kubectl");
    let (before, after) = before_and_after();
    t.kubectl(&["apply", "-n", "$NS", "-f", &t.file("before.yaml", &bundle(&before))]).succeeds();
    let plan = t.deploy_as_planned(&after, &[]);
    assert_migrated(&t, &plan, "kubectl-client-side-apply");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_key_dropped_while_adopting_from_helm_really_goes() {
    for server_side in ["--server-side=true", "--server-side=false"] {
        let t = in_namespace("from-helm");
        let (before, after) = before_and_after();
        t.file("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");
        t.file("chart/templates/all.yaml", &bundle(&before));
        t.helm(&["install", "$STACK", "chart", "-n", "$NS", server_side]).succeeds();
        t.on("plan", &after, &[])
            .succeeds()
            .says("Helm release $STACK")
            .says("Helm then no longer sees");
        let plan = t.deploy_as_planned(&after, &[]);
        assert_migrated(&t, &plan, "helm");
        t.helm(&["uninstall", "$STACK", "-n", "$NS"]).exits(1).says("not found");
    }
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn another_stacks_object_moves_only_with_take_over_and_is_then_never_pruned_by_it() {
    let t = in_namespace("old-owner");
    let heir = t.sibling("new-owner");
    let moving =
        |data| config("moving", data).with("metadata.namespace", t.names.namespace.as_str());
    let first = [moving(json!({"a": "1", "dropped": "x"})), plain("staying")];
    t.on("deploy", &first, &[]).succeeds();
    let uid = t.get("ConfigMap/moving").uid().to_owned();

    let claimed = [moving(json!({"a": "2"}))];
    for flags in [&[][..], &["--force-conflicts"]] {
        heir.on("deploy", &claimed, flags).exits(1).says(&t.names.stack).says("--take-over");
    }
    let plan = heir.deploy_as_planned(&claimed, &["--take-over"]);
    assert_eq!(changed_paths(&plan, "moving"), [".data.a", ".data.dropped"]);

    t.on("deploy", &first, &[]).exits(1).says(&heir.names.stack);
    t.on("deploy", &first[1..], &["--prune"]).succeeds().says("now belongs to stack");
    t.teardown(&[]).succeeds();
    let live = t.get("ConfigMap/moving");
    assert_eq!((live.uid(), live.at("/data")), (uid.as_str(), &json!({"a": "2"})));
    assert_eq!(managers(&live), [heir.expand("slipway:$STACK")]);
}

#[test]
fn helm_is_known_by_any_name_but_fluxs_controller_is_another_tool() {
    let t = in_namespace("helm-names");
    let released = |name| {
        config(name, json!({"a": "1", "dropped": "x"}))
            .annotated("meta.helm.sh/release-name", "shop")
            .labelled("app.kubernetes.io/managed-by", "Helm")
    };
    t.apply_as("helm3.exe", &bundle(&[released("renamed")]));
    t.apply_as("helm-controller", &bundle(&[released("fluxs")]));
    let declared = ["renamed", "fluxs"].map(|name| config(name, json!({"a": "1"})));
    t.deploy_as_planned(&declared, &[]);
    assert_eq!(t.get("ConfigMap/renamed").at("/data"), &json!({"a": "1"}));
    assert_eq!(t.get("ConfigMap/fluxs").at("/data/dropped"), "x");
}

#[test]
fn dropping_an_immutable_field_while_adopting_is_refused_before_any_write() {
    let t = in_namespace("frozen");
    let frozen = |data| config("frozen", data).with("immutable", true);
    let before = bundle(&[frozen(json!({"a": "1", "dropped": "x"}))]);
    t.kubectl(&["apply", "-n", "$NS", "-f", &t.file("before.yaml", &before)]).succeeds();
    for verb in ["plan", "deploy"] {
        t.on(verb, &[plain("first"), frozen(json!({"a": "1"}))], &[]).exits(1).says("is immutable");
    }
    assert!(!t.exists("ConfigMap/first"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_key_that_kubectl_wrote_goes_when_the_manifest_drops_it() {
    for verb in [&["apply", "--server-side"][..], &["create"]] {
        let t = in_namespace("kubectl-key");
        let first = [config("c", json!({"a": "1", "debug": "on"}))];
        let file = t.file("first.yaml", &bundle(&first));
        t.kubectl(&[verb, &["-n", "$NS", "-f", &file]].concat()).succeeds();
        t.deploy_as_planned(&first, &[]);
        t.deploy_as_planned(&[plain("c")], &[]);
        assert_eq!(*t.get("ConfigMap/c").at("/data"), json!({"a": "1"}), "{verb:?}");
    }
}

#[test]
fn the_fields_of_argo_cd_and_flux_are_inherited_only_on_request() {
    for manager in ["argocd-controller", "kustomize-controller"] {
        let t = in_namespace("gitops");
        let theirs =
            config("c", json!({"a": "1", "debug": "on"})).with("metadata.namespace", "$NS");
        t.apply_as(manager, &bundle(&[theirs]));
        t.on("deploy", &[plain("c")], &[]).succeeds().says(manager).says("still holds .data.debug");
        assert_eq!(t.get("ConfigMap/c").at("/data/debug"), "on");
        t.deploy_as_planned(&[plain("c")], &["--take-over"]);
        assert_eq!(*t.get("ConfigMap/c").at("/data"), json!({"a": "1"}), "{manager}");
    }
}
