//! What has left the manifests.

use super::manifests::*;
use super::steps::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;

const PRUNE: &[&str] = &["--prune"];

#[test]
fn a_kind_and_a_namespace_that_left_entirely_are_found_and_go_only_on_request() {
    let t = in_namespace("prune");
    t.apply(&bundle(&[namespace("$NS-other")]));
    let elsewhere = plain("far").with("metadata.namespace", "$NS-other");
    let all = [plain("stays"), secret("s", json!({})), elsewhere, rbac("ClusterRole", "$STACK")];
    t.on("deploy", &all, &[]).succeeds();
    let dropped = ["Secret/s", "ConfigMap/$NS-other/far", "ClusterRole/$STACK"];

    t.on("deploy", &all[..1], &[]).succeeds().says("Secret/$NS/s").says("--prune would delete it");
    assert_eq!(t.deploy_as_planned(&all[..1], &[])["counts"]["wouldPrune"], 3);
    assert!(dropped.iter().all(|reference| t.exists(reference)));

    assert_eq!(
        t.deploy_as_planned(&all[..1], PRUNE)["counts"],
        json!({"unchanged": 1, "delete": 3})
    );
    assert!(!dropped.iter().any(|reference| t.exists(reference)) && t.exists("ConfigMap/stays"));
}

#[test]
fn what_a_failed_deploy_left_behind_is_pruned_and_a_failed_deploy_prunes_nothing() {
    let t = in_namespace("leftover");
    t.on("deploy", &[plain("old")], &[]).succeeds();
    let failing = [
        plain("leftover"),
        widget_crd(&["size"]),
        widget("invalid", json!({"size": "large"})),
        plain("never").annotated("slipway.dev/wave", "1"),
    ];
    t.on("deploy", &failing, PRUNE).exits(1);
    assert!(t.exists("ConfigMap/leftover") && t.exists("ConfigMap/old"));
    // Someone else's, under a name that the failed deploy only meant to use.
    t.apply(&bundle(&[plain("never")]));
    t.deploy_as_planned(&[plain("old")], PRUNE);
    assert!(!t.exists("ConfigMap/leftover") && !t.exists("CRD/widgets.$GROUP"));
    assert!(t.exists("ConfigMap/never"));
}

#[test]
fn a_new_api_version_is_the_same_object() {
    let t = in_namespace("version");
    let scaler = |version: &str| {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        object(version, "HorizontalPodAutoscaler", "h")
            .with("spec", json!({"scaleTargetRef": target, "maxReplicas": 2}))
    };
    let at = |own: &str, autoscaling| {
        [
            widget_crd(&["size"]),
            widget("w", json!({"size": 1})).with("apiVersion", own),
            scaler(autoscaling),
        ]
    };
    let uids = || ["Widget/w", "HorizontalPodAutoscaler/h"].map(|it| t.get(it).uid().to_owned());
    t.on("deploy", &at("$GROUP/v1", "autoscaling/v1"), &["--no-wait"]).succeeds();
    let before = uids();
    let plan = t.deploy_as_planned(&at("$GROUP/v2", "autoscaling/v2"), &["--prune", "--no-wait"]);
    assert_eq!(plan["deleted"], json!([]));
    assert_eq!(uids(), before);
}

#[test]
fn copied_labels_are_not_ownership() {
    let t = in_namespace("copied");
    let all = [service("web").with("spec.selector.app", "web"), plain("dropped")];
    t.on("deploy", &all, &["--no-wait"]).succeeds();
    t.await_object("Endpoints/web", |endpoints| endpoints.label("slipway.dev/stack").is_some());
    let labels = t.get("Service/web").at("/metadata/labels").clone();
    let copies =
        [plain("child"), claim("data")].map(|copy| copy.with("metadata.labels", labels.clone()));
    t.apply_as("an-operator", &bundle(&copies));
    let plan = t.deploy_as_planned(&all[..1], &["--prune", "--no-wait"]);
    assert_eq!(actions(&plan), ["delete ConfigMap/dropped"]);
    assert!(
        ["Endpoints/web", "ConfigMap/child", "PersistentVolumeClaim/data"]
            .iter()
            .all(|it| t.exists(it))
    );
}

#[test]
fn an_empty_bundle_is_refused_unless_it_is_allowed() {
    let t = in_namespace("empty");
    t.on("deploy", &[plain("c")], &[]).succeeds();
    for nothing in ["", "---\n# comment\n---\n", "{apiVersion: v1, kind: List, items: []}"] {
        t.deploy(nothing, &["--prune", "-n", "$NS", "--create-namespace"])
            .exits(2)
            .says("--allow-empty");
    }
    assert!(t.exists("ConfigMap/c"));
    t.deploy_as_planned(&[], &["--prune", "--allow-empty"]);
    assert!(!t.exists("ConfigMap/c"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_dropped_definition_passes_the_guards_of_a_teardown() {
    let t = in_namespace("guards");
    let all = [plain("stays"), widget_crd(&["size"]), namespace("$NS-own"), namespace("$NS")];
    t.on("deploy", &all, &[]).succeeds();
    t.apply(&bundle(&[
        widget("user", json!({})),
        plain("lodger").with("metadata.namespace", "$NS-own"),
    ]));
    let says = |plan: &Value, name, why| {
        item(plan, &t.expand(name)).text_or_empty("/reason").contains(why)
    };
    let plan = t.deploy_as_planned(&all[..1], PRUNE);
    assert_eq!(plan["counts"], json!({"unchanged": 1, "retained": 3}), "{plan:#}");
    assert!(says(&plan, "$NS-own", "lodger") && says(&plan, "$NS", "adopted"), "{plan:#}");
    t.delete("ConfigMap/$NS-own/lodger");
    let plan = t.deploy_as_planned(&all[..1], PRUNE);
    assert!(says(&plan, "widgets.$GROUP", "/user") && t.exists("Widget/user"), "{plan:#}");
    t.delete("Widget/user");
    t.on("deploy", &all[..1], PRUNE).succeeds();
    assert!(
        !t.exists("CRD/widgets.$GROUP")
            && !t.exists("Namespace/$NS-own")
            && t.exists("Namespace/$NS")
    );
}

#[test]
fn each_keep_mark_retains_its_object_and_says_so() {
    let t = in_namespace("keep");
    let marks = [
        ("helm", "helm.sh/resource-policy", "keep"),
        ("flux", "kustomize.toolkit.fluxcd.io/prune", "disabled"),
        ("argo", "argocd.argoproj.io/sync-options", "Validate=false,Prune=false"),
    ];
    let mut all =
        vec![plain("stays"), plain("later"), plain("ours").labelled("slipway.dev/keep", "receipt")];
    all.extend(marks.map(|(name, mark, value)| plain(name).annotated(mark, value)));
    t.on("deploy", &all, &[]).succeeds();
    t.patch("ConfigMap/later", json!({"metadata": {"labels": {"slipway.dev/keep": "by-hand"}}}));
    let plan = t.deploy_as_planned(&all[..1], PRUNE);
    let ours = ["ours", "later"].map(|name| (name, "slipway.dev/keep", ""));
    for (name, mark, _) in marks.into_iter().chain(ours) {
        assert_eq!(item(&plan, name)["action"], "retained");
        assert!(item(&plan, name).text_or_empty("/reason").contains(mark));
        assert!(t.exists(&format!("ConfigMap/{name}")));
    }
}

#[test]
fn a_denied_delete_is_reported_and_stays_in_the_record() {
    let t = in_namespace("denied");
    let proxy = t.proxy();
    proxy.on_request(|request| {
        if request.method == "DELETE" && request.path.ends_with("/guarded") {
            Verdict::Refuse(403)
        } else {
            Verdict::Pass
        }
    });
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    let all = ["stays", "guarded", "free"].map(plain);
    t.on("deploy", &all, &[]).succeeds();
    t.on("deploy", &all[..1], PRUNE).exits(1).says("ConfigMap/$NS/guarded");
    assert!(t.exists("ConfigMap/guarded") && !t.exists("ConfigMap/free"));
    proxy.on_request(|_| Verdict::Pass);
    assert_eq!(actions(&t.deploy_as_planned(&all[..1], PRUNE)), ["delete ConfigMap/guarded"]);
    assert!(!t.exists("ConfigMap/guarded"));
}

#[test]
fn the_admin_of_one_namespace_can_plan_deploy_and_prune() {
    let t = in_namespace("tenant");
    let user = t.control_plane().new_user().or_fail();
    let to_admins = rbac("ClusterRole", "$STACK")
        .labelled("rbac.authorization.k8s.io/aggregate-to-admin", "true")
        .with(
            "rules",
            json!([{"apiGroups": ["$GROUP"], "resources": ["widgets"], "verbs": ["*"]}]),
        );
    t.apply(&bundle(&[
        widget_crd(&["replicas"]),
        to_admins,
        binding("admin", "ClusterRole", "admin", &user.name),
    ]));
    await_admin(&t, &user.access);
    t.await_object("ClusterRole/admin", |role| role.0.to_string().contains(&t.names.group));
    let _worker = t.worker_with(|worker| worker.access(&user.access));
    let run = |verb, objects: &[Value], flags: &[&str]| {
        let command = t.with_manifest(verb, &bundle(objects), &["-n", "$NS", "--prune"]);
        command.args(flags).access(&user.access).run()
    };
    let all = [
        plain("stays"),
        deployment("web"),
        secret("s", json!({})),
        widget("w", json!({"replicas": 1})),
    ];
    run("deploy", &all, &[]).exits(1).says("--record-namespace");
    let here = ["--record-namespace", "$NS"];
    run("deploy", &all, &[&here[..], &["--create-namespace"]].concat()).succeeds();
    run("plan", &all[..1], &here).succeeds().says("3 to delete");
    run("deploy", &all[..1], &here).succeeds().says("3 deleted");
    assert!(t.exists("ConfigMap/stays") && !t.exists("Deployment/web") && !t.exists("Widget/w"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_unrelated_api_service_that_is_down_is_no_obstacle() {
    let t = Case::private("api-down");
    t.create_namespace();
    let spec = json!({
        "group": "$GROUP",
        "version": "v1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": {"namespace": "$NS", "name": "missing"},
    });
    t.apply(&bundle(&[
        object("apiregistration.k8s.io/v1", "APIService", "v1.$GROUP").with("spec", spec)
    ]));
    eventually("the group is out of service", || {
        t.kubectl(&["get", "--raw", "/apis/$GROUP/v1"]).stderr.contains("ServiceUnavailable")
    });
    let all = [plain("stays"), deployment("web"), rbac("ClusterRole", "$STACK")];
    t.deploy_as_planned(&all, PRUNE);
    assert_eq!(t.deploy_as_planned(&all[..1], PRUNE)["counts"]["delete"], 2);
    assert!(!t.exists("Deployment/web") && !t.exists("ClusterRole/$STACK"));
}
