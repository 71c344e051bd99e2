//! The JSON Schemas are a promise to other programs, so every change to one shows in a snapshot.
//!
//! To accept a change, run this test with `INSTA_UPDATE=always`, and read the diff for lost fields.

use slipway_tests::harness::*;
use slipway_tests::product;
use std::process::Command;

#[test]
fn the_schemas_are_as_recorded() {
    let mut schema = Command::new(product::binary().or_fail());
    let printed = schema.arg("schema").env_clear().output().or_fail();
    let printed: Value = serde_json::from_slice(&printed.stdout).or_fail();
    let schemas = printed["schemas"].as_object().expect("the schemas, by name");
    let mut settings = insta::Settings::clone_current();
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| {
        let names: Vec<&str> = schemas.keys().map(String::as_str).collect();
        insta::assert_snapshot!("schema-names", names.join("\n"));
        for (name, schema) in schemas {
            insta::assert_snapshot!(format!("schema-{name}"), format!("{schema:#}"));
        }
    });
}

#[test]
fn the_schemas_refuse_what_slipway_does_and_take_every_form_of_a_source() {
    let source = json!({"documents": []});
    let stack = |fields: Value| {
        let mut stack = fields;
        stack["name"] = json!("web");
        json!({"stacks": [stack]})
    };
    let rule =
        json!({"kind": "Service", "ready": [{"path": "spec.type", "value": "LoadBalancer"}]});
    for (name, document) in [
        (
            "batch",
            stack(json!({"files": ["web.yaml"], "dependsOn": ["db"], "prune": "owned-only"})),
        ),
        (
            "batch",
            stack(json!({"chart": "a/b", "chartVersion": "1", "values": ["a.yaml", {"b": 1}]})),
        ),
        ("batch", stack(json!({"git": "https://example.com/a", "ref": "main", "kustomize": "a"}))),
        (
            "batch",
            stack(json!({"oci": "oci://example.com/a:1", "force": true, "patch": ["a.yaml"]})),
        ),
        (
            "slipway.Deploy",
            json!({"stack": "a", "source": source, "rules": [rule], "context": null}),
        ),
        (
            "slipway.Apply",
            json!({"stack": "a", "source": {"path": "a"}, "dryRun": true, "force": true}),
        ),
        ("slipway.WaitForReady", json!({"objects": ["Job/a", {"kind": "Job", "name": "b"}]})),
        ("slipway.Prune", json!({"stack": "a", "bundle": "0".repeat(64)})),
        ("slipway.TeardownNamespace", json!({"stack": "a", "namespace": "b"})),
    ] {
        assert_fits_schema(name, &document);
    }
    for (name, document) in [
        ("slipway.Deploy", json!({"stack": "a"})),
        ("slipway.Deploy", json!({"stack": "a", "source": source, "prnue": "never"})),
        ("slipway.Deploy", json!({"stack": "a", "source": source, "prune": "all"})),
        ("slipway.Deploy", json!({"stack": "Not a label", "source": source})),
        ("slipway.Prune", json!({"stack": "a"})),
        ("slipway.TeardownNamespace", json!({"stack": "a"})),
        ("batch", stack(json!({"prune": "all"}))),
        ("batch", stack(json!({"dependsOnn": []}))),
        ("settings", json!({"task-qeue": "a"})),
        ("result", json!({})),
    ] {
        assert!(!schema_faults(name, &document).is_empty(), "{name} takes {document}");
    }
}
