//! Tests `--patch`, which changes objects and hooks before they are deployed.

use super::*;
use crate::apply::manifests::*;
use crate::apply::steps::*;
use crate::hooks::hook;

const PATCHES: &str = r#"
- patch: |
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: app, namespace: $NS}
    data: {word: patched, mode: "0644"}
- target: {kind: Job}
  patch: '[{"op": "add", "path": "/metadata/labels", "value": {"team": "a"}}]'
- target: {name: "unwanted.*"}
  patch: {$patch: delete, apiVersion: v1, kind: ConfigMap, metadata: {name: any}}
"#;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn patches_change_objects_and_hooks_and_must_match() {
    let t = in_namespace("patch");
    write_chart(&t, "c", "1.0.0");
    let mut nameless = hook("x", "pre-install").with("metadata.generateName", "once-");
    nameless["metadata"]["name"].take();
    let others = [
        hook("twice", "pre-install"),
        hook("twice", "post-install"),
        nameless,
        plain("unwanted-1"),
    ];
    t.file("c/templates/others.yaml", &bundle(&others));
    t.file("patches.yaml", PATCHES);
    t.file("astray.yaml", "[{target: {kind: Deployment}, patch: '[]'}]");
    let up = |patch: &str| deploy(&t, &["--chart", "c", "--patch", patch]).run();

    up("astray.yaml").exits(2).says("astray.yaml, patch 1: it matches no object");
    up("c/values.yaml").exits(2).says("must be a list of patches");
    assert!(!t.exists("ConfigMap/app"));
    up("patches.yaml").succeeds();
    assert_eq!(
        [app_says(&t, "word"), app_says(&t, "mode"), app_says(&t, "version")],
        ["patched", "0644", "1.0.0"]
    );
    let jobs = t.list("Job");
    assert!(jobs.len() == 2 && jobs.iter().all(|job| job.label("team") == Some("a")));
    assert!(
        jobs.iter().any(|job| job.name().starts_with("once-")) && !t.exists("ConfigMap/unwanted-1")
    );
}

#[test]
fn patches_apply_in_a_batch_and_on_a_worker() {
    let t = in_namespace("patch-far");
    t.file("b/app.yaml", &manifest_saying("plain"));
    let patch = |word: &str| json!([{"patch": manifest_saying(word)}]).to_string();
    t.file("b/patch.yaml", &patch("batch"));
    let stack = json!({"name": "$STACK", "namespace": "$NS", "files": ["app.yaml"], "patch": ["patch.yaml"]});
    t.slipway(&["batch", &t.file("b/all.json", &json!({"stacks": [stack]}).to_string())])
        .succeeds();
    assert_eq!(app_says(&t, "word"), "batch");

    t.file("remote.yaml", &patch("remote"));
    deploy(&t, &["-f", "b/app.yaml", "--patch", "remote.yaml", "--remote"]).run().succeeds();
    assert_eq!(app_says(&t, "word"), "remote");
    t.file("secret.yaml", &json!([{"patch": secret("s", json!({"a": "b"}))}]).to_string());
    deploy(&t, &["-f", "b/app.yaml", "--patch", "secret.yaml", "--remote"])
        .run()
        .exits(2)
        .says("--allow-inline-secrets");
}
