//! A status that has no `observedGeneration`. The test stands in for the controller.

use crate::apply::manifests::widget_crd;
use crate::engine::support::{case, manifest};
use slipway_tests::harness::*;

fn stack(size: u32, label: &str) -> String {
    let mut crd = widget_crd(&[]);
    crd["spec"]["versions"] = json!([crd["spec"]["versions"][0]]);
    let version = &mut crd["spec"]["versions"][0];
    version["subresources"] = json!({"status": {}});
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let status = json!({"type": "object", "properties": {"phase": {"type": "string"}}});
    version["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": open, "status": status}});
    let metadata = json!({"name": "w", "namespace": "$NS", "labels": {"release": label}});
    let widget = json!({"apiVersion": "$GROUP/v1", "kind": "Widget", "metadata": metadata, "spec": {"size": size}});
    manifest(&[crd, widget])
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn it_is_believed_once_it_is_rewritten_or_the_change_is_ignored() {
    let t = case("old-status");
    let report = |phase: &str| t.patch_status("Widget.$GROUP/w", json!({"phase": phase}));
    t.deploy(&stack(1, "a"), &["--no-wait"]).succeeds();
    report("Ready");

    let changing = t.with_manifest("deploy", &stack(3, "a"), &["--grace", "1h"]).spawn();
    changing.await_line("from before its spec changed");
    report("Error");
    changing.await_line("Error");
    report("Ready");
    changing.wait().succeeds().never_says("earlier one was believed");

    t.deploy(&stack(3, "b"), &["--grace", "1h"]).succeeds();
    t.deploy(&stack(4, "b"), &["--grace", "1s"]).succeeds().says("earlier one was believed");
}
