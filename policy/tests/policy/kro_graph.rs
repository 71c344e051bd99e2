//! Which edits make kro delete a Namespace.

use crate::support::object;
use serde_json::{Value, json};
use slipway_policy::kro::graph::{nodes_affected_by_graph, nodes_affected_by_instance};
use slipway_policy::kubernetes::object::Object;

fn node(id: &str, kind: &str, name: &str, fields: Value) -> Value {
    json!({"id": id, "template": object(&format!("{kind}/{name}"), fields)})
}

fn rgd(kind: &str, nodes: &[Value]) -> Object {
    let fields = json!({"team": "string | default=a", "size": "integer | default=1"});
    let spec = json!({"schema": {"kind": kind, "spec": fields}, "resources": nodes});
    object("ResourceGraphDefinition/x", json!({"spec": spec}))
}

/// One Namespace is named by the instance, and the other through a sibling.
fn app() -> Object {
    let mut home = node("home", "Namespace", "team-${schema.spec.team}", json!({}));
    home["includeWhen"] = json!(["${schema.spec.large &&\nschema.spec.isolated}"]);
    let data = json!({"data": {"zone": "${schema.spec.zone}", "size": "${schema.spec.size}"}});
    let annex = node("annex", "Namespace", "${config.data.zone}", json!({}));
    rgd("App", &[home, node("config", "ConfigMap", "c", data), annex])
}

#[test]
fn an_edit_to_a_graph_upsets_the_namespaces_that_it_may_drop_or_rename() {
    for (pointer, value, upset) in [
        ("/resources/0", json!(null), &["home"][..]),
        ("/resources/0/template/metadata/name", json!("other"), &["home"]),
        ("/resources/0/template/kind", json!("ConfigMap"), &["home"]),
        ("/resources/0/includeWhen", json!(["${false}"]), &["home"]),
        ("/schema/spec/team", json!("string | default=b"), &["home"]),
        ("/resources/1/template/data/zone", json!("${schema.spec.region}"), &["annex"]),
        ("/resources/1", json!(null), &["annex"]),
        ("/resources/0/id", json!("renamed"), &[]),
        ("/resources/1/template/data/size", json!("2"), &[]),
        ("/schema/spec/size", json!("integer | default=2"), &[]),
    ] {
        let mut edited = app();
        *edited.0["spec"].pointer_mut(pointer).unwrap() = value;
        assert_eq!(nodes_affected_by_graph(&app(), &edited, &[]), upset, "{pointer}");
    }
}

#[test]
fn an_edit_to_an_instance_upsets_the_namespaces_that_the_field_decides() {
    let passed = json!({"spec": {"team": "${schema.spec.owner}", "size": "${schema.spec.size}"}});
    let site = rgd("Site", &[node("app", "App", "a", passed)]);
    let rgds = [app(), site.clone()];
    for (rgd, field, upset) in [
        (&app(), "team", &["home"][..]),
        (&app(), "isolated", &["home"]),
        (&app(), "zone", &["annex"]),
        (&app(), "size", &[]),
        (&site, "owner", &["app"]),
        (&site, "size", &[]),
    ] {
        let [old, new] = [1, 2].map(|value| Object(json!({"spec": {field: value}})));
        assert_eq!(nodes_affected_by_instance(rgd, &old, &new, &rgds), upset, "{field}");
    }
}

#[test]
fn a_graph_that_nests_itself_is_read_to_an_end() {
    let circle = [rgd("App", &[node("again", "App", "${again.metadata.name}", json!({}))])];
    assert_eq!(nodes_affected_by_graph(&circle[0], &rgd("App", &[]), &circle), [""; 0]);
}
