//! Argo CD's and Flux's real CRDs. The test stands in for their controllers, and writes the
//! statuses.

use super::*;
use crate::teardown::support::*;
use slipway_tests::tools;

fn with_crds(stem: &str) -> Case {
    let (t, crds) = (Case::private(stem), tools::gitops_crds().or_fail());
    t.kubectl(&["apply", "--server-side", "-f", &crds.display().to_string()]).succeeds();
    t.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).succeeds();
    t.create_namespace();
    t
}

/// Runs the first command that the refusal offers.
fn suspend_as_told(t: &Case, source: &str) {
    let refusal =
        adopt(t, source, &["--yes", "-ojson"]).exits(1).says("would put the objects back").json();
    let words = refusal.text_or_empty("/next/0").split(' ').skip(1);
    t.kubectl(&Vec::from_iter(words.map(|word| word.trim_matches('\'')))).succeeds();
}

#[test]
#[ignore = "needs Go, to fetch the CRDs"]
fn an_application_and_a_kustomization_give_up_what_their_statuses_list() {
    let t = with_crds("gitops");
    let application = |name: &str, more: &str| {
        format!(
            "{{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {{name: {name}, namespace: $NS, {more}}},
  spec: {{project: default, destination: {{server: 'https://kubernetes.default.svc'}}, syncPolicy: {{automated: {{}}}}}}}}"
        )
    };
    let tracked = |by: &str, kind: &str, name: &str| {
        format!("annotations: {{argocd.argoproj.io/tracking-id: '{by}:{kind}:$NS/{name}'}}")
    };
    t.apply(&bundle(&[
        &application("web", "finalizers: [resources-finalizer.argocd.argoproj.io]"),
        &application("child", &tracked("web", "argoproj.io/Application", "child")),
        &bare("v1", "ConfigMap", "own", &tracked("web", "/ConfigMap", "own")),
        &bare("v1", "ConfigMap", "moved", &tracked("child", "/ConfigMap", "moved")),
        STRANGER,
    ]));
    let listed = [
        ("", "ConfigMap", "own"),
        ("", "ConfigMap", "moved"),
        ("", "Secret", "theirs"),
        ("argoproj.io", "Application", "child"),
    ];
    let resources = listed.map(|(group, kind, name)| {
        json!({"group": group, "version": "v1", "kind": kind, "namespace": t.expand("$NS"), "name": name, "status": "Synced"})
    });
    t.patch("Application.argoproj.io/web", json!({"status": {"resources": resources}}));
    t.slipway(&["explain", "ConfigMap/$NS/own"])
        .says("Application web")
        .says("--from argo:$NS/web");
    suspend_as_told(&t, "argo:$NS/web");
    adopted(&t, "argo:$NS/web")
        .lists("objects", &["ConfigMap/own"])
        .lists("retained", &["Application/child", "ConfigMap/moved", "Secret/theirs"])
        .has_line("warnings", "resources-finalizer.argocd.argoproj.io");
    teardown(&t, &[], 0).lists("deleted", &["ConfigMap/own"]);

    let labels = "labels: {kustomize.toolkit.fluxcd.io/name: shop, kustomize.toolkit.fluxcd.io/namespace: $NS}";
    t.apply(&bundle(&[
        "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: shop, namespace: $NS},
  spec: {interval: 1m, prune: true, sourceRef: {kind: GitRepository, name: shop}}}",
        &bare("v1", "ConfigMap", "own", labels),
        &format!("{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: 'shop:read', {labels}}}}}"),
        &format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: default, {labels}}}}}"),
    ]));
    let ids = [
        "$NS_own__ConfigMap",
        "_shop__read_rbac.authorization.k8s.io_ClusterRole",
        "_default__Namespace",
        "$NS_theirs__Secret",
    ];
    let entries = ids.map(|id| json!({"id": id.replace("$NS", &t.expand("$NS")), "v": "v1"}));
    t.patch_status(
        "Kustomization.kustomize.toolkit.fluxcd.io/shop",
        json!({"inventory": {"entries": entries}}),
    );
    suspend_as_told(&t, "flux:$NS/shop");
    adopted(&t, "flux:$NS/shop").lists("retained", &["Namespace/default", "Secret/theirs"]);
    teardown(&t, &[], 0).lists("deleted", &["ClusterRole/shop:read", "ConfigMap/own"]);
    assert_standing(
        &t,
        &[
            "Secret/theirs",
            "Kustomization.kustomize.toolkit.fluxcd.io/shop",
            "Application.argoproj.io/web",
        ],
    );
}
