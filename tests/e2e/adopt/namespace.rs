//! A namespace that nobody remembers.

use super::*;
use crate::teardown::support::*;

const SOURCE: &str = "namespace:$NS";

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_namespace_goes_with_what_was_confirmed_and_with_nothing_later() {
    let t = Case::new("forgotten");
    let web = workload("Deployment", "web", "$NS", "default");
    t.apply(&bundle(&[DISPOSABLE, CONFIG, CLAIM, &web, &service("web")]));
    eventually("it has a pod", || t.list("Pod").pop());
    let taken = [
        "ConfigMap/config",
        "Deployment/web",
        "Namespace/$NS",
        "PersistentVolumeClaim/data",
        "Service/web",
    ];
    adopted(&t, SOURCE).lists("objects", &taken);
    t.slipway(&["list", "--failed"]).never_says("$STACK");

    t.apply(STRANGER);
    foretold_teardown(&t, &[], 3).explains("retained", "Namespace/$NS", "Secret/$NS/theirs");
    t.delete("Secret/theirs");
    teardown(&t, &[], 0).lists("deleted", &["Namespace/$NS"]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_terminating_namespace_is_finished() {
    let t = Case::new("terminating");
    t.apply(&bundle(&[NAMESPACE, CONFIG]));
    hold(&t, "ConfigMap/config");
    t.delete("Namespace/$NS");
    t.await_object("ConfigMap/config", is_terminating);
    t.slipway(&["explain", "Namespace/$NS"]).says("--from namespace:$NS");

    adopted(&t, SOURCE).lists("objects", &["ConfigMap/config", "Namespace/$NS"]);
    teardown(&t, &["--release-finalizer", &format!("ConfigMap/$NS/config={FINALIZER}")], 0);
    assert_gone(&t, &["Namespace/$NS", RECORD]);
}

#[test]
fn what_the_cluster_or_another_stack_needs_is_refused() {
    let t = Case::new("refused");
    t.create_namespace();
    let other = t.sibling("other");
    other.deploy(&t.expand(CONFIG), &[]).succeeds();
    adopt(&t, SOURCE, &["--yes"]).exits(2).says(&other.expand("stack $STACK"));
    for name in ["default", "kube-public", "slipway-system"] {
        adopt(&t, &format!("namespace:{name}"), &["--yes"]).exits(2).says("cannot be adopted");
    }
    adopt(&t, "helm:$NS/none", &["--yes"]).exits(2).says("there is no helm:$NS/none");
    adopt(&t, "helm:none", &["--yes"]).exits(2).says("helm:NAMESPACE/RELEASE");
    assert_gone(&t, &[RECORD]);
}
