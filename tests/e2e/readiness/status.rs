//! The tree that `slipway status` shows.

use super::parts::*;
use slipway_tests::harness::*;

fn find<'a>(status: &'a Value, kind: &str, name: &str) -> &'a Value {
    let is_it = |object: &&Value| object["kind"] == kind && object["name"] == name;
    status.items("/objects").iter().find(is_it).unwrap_or_else(|| panic!("no {name} in {status}"))
}

#[test]
fn status_shows_each_word_the_missing_and_the_pods() {
    let t = housed(Case::new("tree"));
    let lost = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "lost", "namespace": "$NS"}});
    deploy(&t, &[&manual("Deployment", "web"), &lost], &["--no-wait"]).succeeds();
    let pod = pods_of(&t, "web", 1).remove(0);
    report(&t, &pod, crashing(4));
    t.delete("ConfigMap/lost");

    let status = t.slipway(&["status", "$STACK", "-o", "json"]).json();

    assert_eq!(find(&status, "ConfigMap", "lost")["word"], "MISSING");
    let web = find(&status, "Deployment", "web");
    assert_eq!(web["word"], "CrashLoopBackOff");
    assert_eq!(web.at("/children/0/children/0/name"), pod.name(), "{web}");
    t.slipway(&["status", "$STACK"]).says("└─ ReplicaSet").says("   └─ Pod/$NS/web-");
}

#[test]
fn children_go_by_owner_then_flux_then_the_one_argo_application_that_fits() {
    let t = housed(Case::new("attribution"));
    let (target, elsewhere) = (housed(t.sibling("target")), housed(t.sibling("elsewhere")));
    serve(&t, "helm.toolkit.fluxcd.io", "HelmRelease", true);
    serve(&t, "argoproj.io", "Application", true);
    let aim = &target.names.namespace;
    let release = object(
        "helm.toolkit.fluxcd.io/v1",
        "HelmRelease",
        "chart",
        json!({"targetNamespace": aim}),
    );
    let [shop, twin] = ["shop", "twin"].map(|name| {
        object("argoproj.io/v1", "Application", name, json!({"destination": {"namespace": aim}}))
    });
    let mut other_twin = twin.clone();
    other_twin["metadata"]["namespace"] = aim.as_str().into();
    deploy(&t, &[&release, &shop, &twin, &other_twin], &["--no-wait"]).succeeds();
    let of_flux = json!({
        "helm.toolkit.fluxcd.io/name": "chart",
        "helm.toolkit.fluxcd.io/namespace": t.names.namespace,
        "app.kubernetes.io/instance": "shop",
    });
    let uid = t.get("Application.argoproj.io/shop").uid().to_owned();
    let owner =
        json!({"apiVersion": "argoproj.io/v1", "kind": "Application", "name": "shop", "uid": uid});
    let tracking = json!({"argocd.argoproj.io/tracking-id": "shop:/ConfigMap:any/tracked"});
    for (place, metadata) in [
        (&t, json!({"name": "owned", "labels": of_flux, "ownerReferences": [owner]})),
        (&target, json!({"name": "released", "labels": of_flux})),
        (&target, json!({"name": "labelled", "labels": {"app.kubernetes.io/instance": "shop"}})),
        (&target, json!({"name": "tracked", "annotations": tracking})),
        (&target, json!({"name": "ambiguous", "labels": {"app.kubernetes.io/instance": "twin"}})),
        (&elsewhere, json!({"name": "afar", "labels": of_flux})),
    ] {
        place.apply(&manifest(&[
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}),
        ]));
    }
    let proxy = t.proxy();

    let run = t.command(&["status", "$STACK", "-o", "json"]).access(&proxy.access).run();

    let status = run.never_says("ambiguous").never_says("afar").json();
    let children = |kind, name| {
        let children = find(&status, kind, name).items("/children").iter();
        let mut names: Vec<_> = children.map(|child| child.text_or_empty("/name")).collect();
        names.sort_unstable();
        names
    };
    assert_eq!(children("HelmRelease", "chart"), ["released"]);
    assert_eq!(children("Application", "shop"), ["labelled", "owned", "tracked"]);
    assert!(!proxy.log().iter().any(|one| one.request.path == "/api/v1/configmaps"));
}
