//! Whose the CRDs in a chart's `crds/` are.

use super::*;
use crate::apply::manifests::*;
use crate::apply::steps::*;

const CRD: &str = "CustomResourceDefinition/widgets.$GROUP";

fn fields(t: &Case) -> Vec<String> {
    let crd = t.get(CRD);
    let fields = crd.at("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties");
    fields.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect()
}

fn chart_with(t: &Case, fields: &[&str]) {
    write_chart(t, "c", "1.0.0");
    t.file("c/crds/widgets.yaml", &bundle(&[widget_crd(fields)]));
}

#[test]
fn anothers_crd_is_left_alone() {
    let t = in_namespace("their-crd");
    t.apply(&bundle(&[widget_crd(&["size", "weight"])]));
    chart_with(&t, &["size"]);
    deploy(&t, &["--chart", "c"]).run().succeeds().says("is left alone");
    t.teardown(&[]).succeeds();
    assert_eq!(fields(&t), ["size", "weight"]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn the_crd_of_the_release_is_upgraded_unless_crds_are_skipped() {
    let t = in_namespace("own-crd");
    chart_with(&t, &["size"]);
    t.helm(&["install", "$STACK", "c", "-n", "$NS"]).succeeds();
    chart_with(&t, &["size", "weight"]);
    deploy(&t, &["--chart", "c"]).run().succeeds();
    assert_eq!(fields(&t), ["size", "weight"]);

    chart_with(&t, &["colour", "size", "weight"]);
    deploy(&t, &["--chart", "c", "--skip-crds", "--prune"]).run().succeeds().says("2 unchanged");
    assert_eq!(fields(&t), ["size", "weight"]);
    deploy(&t, &["--chart", "c"]).run().succeeds();
    assert_eq!(fields(&t), ["colour", "size", "weight"]);
}
