//! A rollback goes as far as it can.

use super::manifests::*;
use super::steps::*;
use crate::hooks::{app, manual};
use slipway_tests::harness::*;

/// A CRD that has stored objects at `v2` can no longer drop that version.
fn crd_storing(version: usize) -> Value {
    let mut crd = widget_crd(&["size"]);
    crd["spec"]["versions"][0]["storage"] = (version == 1).into();
    crd["spec"]["versions"][1]["storage"] = true.into();
    let versions = crd.items("/spec/versions")[..version].to_vec();
    crd.with("spec.versions", versions)
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_object_that_cannot_return_stays_and_the_rest_goes_back() {
    let t = in_namespace("back-partly");
    t.on("deploy", &[crd_storing(1), app(1)], &[]).succeeds();
    let version = || t.get("ConfigMap/app").at("/data/version").clone();

    let broken = [crd_storing(2), app(2), manual(deployment("web"))];
    let failed = t.on("deploy", &broken, &["--timeout=5s", "--rollback-on-failure"]);
    failed.exits(1).says("the rollback left CustomResourceDefinition/widgets.$GROUP");
    assert_eq!(version(), "1");

    t.on("deploy", &[crd_storing(2), app(3)], &["--prune"]).succeeds();
    let report = t.slipway(&["rollback", "$STACK", "1", "-ojson"]).exits(3).json();
    let stayed = item(&report, &t.expand("widgets.$GROUP"));
    assert!(stayed.text_or_empty("/reason").contains("storedVersions"), "{stayed:#}");
    assert_eq!((&report["outcome"], version()), (&json!("retained"), json!("1")));
}
