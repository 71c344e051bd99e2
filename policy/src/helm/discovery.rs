//! Predicts the API server's discovery responses once some CRDs exist.

use crate::kubernetes::object::{JsonFields, Object};
use serde_json::{Value, json};

fn served_versions(crd: &Object) -> impl Iterator<Item = &str> {
    let served = crd.items("/spec/versions").iter().filter(|version| version.is_true("/served"));
    served.filter_map(|version| version.text("/name"))
}

/// Returns the response for `/apis` or `/apis/GROUP/VERSION`, with the kinds of these CRDs added to
/// the server's own. `None` for any other path.
pub fn with_kinds_of(crds: &[Object], path: &str, real: Option<&Value>) -> Option<Value> {
    match path.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
        ["apis"] => Some(with_groups(crds, real?)),
        ["apis", group, version] => with_resources(crds, group, version, real),
        _ => None,
    }
}

fn with_groups(crds: &[Object], real: &Value) -> Value {
    let mut groups = real.items("/groups").to_vec();
    for crd in crds {
        let name = crd.text_or_empty("/spec/group");
        for version in served_versions(crd) {
            let added = json!({"groupVersion": format!("{name}/{version}"), "version": version});
            match groups.iter_mut().find(|group| group["name"] == name) {
                Some(group) if group.items("/versions").contains(&added) => {}
                Some(group) => {
                    group["versions"] = [group.items("/versions"), &[added]].concat().into()
                }
                None => groups
                    .push(json!({"name": name, "versions": [added], "preferredVersion": added})),
            }
        }
    }
    json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": groups})
}

fn with_resources(
    crds: &[Object],
    group: &str,
    version: &str,
    real: Option<&Value>,
) -> Option<Value> {
    let is_served = |crd: &&Object| {
        crd.at("/spec/group") == group && served_versions(crd).any(|served| served == version)
    };
    let resource = |crd: &Object| {
        json!({
            "name": crd.at("/spec/names/plural"),
            "singularName": crd.text_or_empty("/spec/names/singular"),
            "kind": crd.at("/spec/names/kind"),
            "namespaced": crd.at("/spec/scope") == "Namespaced",
            "verbs": ["get", "list"],
        })
    };
    let added: Vec<Value> = crds.iter().filter(is_served).map(resource).collect();
    let resources = [real.map_or(&[][..], |real| real.items("/resources")), &added].concat();
    (!added.is_empty()).then(|| {
        json!({
            "apiVersion": "v1",
            "kind": "APIResourceList",
            "groupVersion": format!("{group}/{version}"),
            "resources": resources,
        })
    })
}
