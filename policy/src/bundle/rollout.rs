//! Implements `slipway.dev/roll-on-config`, which rolls a workload when its configuration changes.

use super::{Manifest, ManifestMap};
use crate::identity::{CONFIG_MAP, Digest, KnownKind, ObjectKey, SECRET};
use crate::kubernetes::object::JsonFields;
use crate::stack::marks;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Puts a digest of its ConfigMaps and Secrets on the pod template of each workload that asks for
/// it.
pub fn stamp_config_digests(objects: &mut ManifestMap) {
    let mut stamps = Vec::new();
    for (key, manifest) in
        objects.iter().filter(|(_, it)| it.json().contains(marks::ROLL_ON_CONFIG))
    {
        let object = manifest.parse();
        if object.annotation(marks::ROLL_ON_CONFIG) != Some("true") {
            continue;
        }
        let (Some(spec), Some(template)) = (object.pod_spec(), object.pod_template_pointer())
        else {
            continue;
        };
        let mut used = BTreeSet::new();
        collect_references(spec, &mut used);
        let declared = used
            .iter()
            .filter_map(|(kind, name)| objects.get(&ObjectKey::of(*kind, key.namespace(), name)));
        let contents: Vec<Value> = declared
            .map(|config| json!([config.key(), config.at("/data"), config.at("/binaryData")]))
            .collect();
        stamps.push((key.clone(), template, Digest::of(json!(contents).to_string().as_bytes())));
    }
    for (key, template, digest) in stamps {
        let path: Vec<&str> = template
            .split('/')
            .skip(1)
            .chain(["metadata", "annotations", marks::CONFIG_DIGEST])
            .collect();
        objects.entry(key).and_modify(|manifest| {
            let mut object = manifest.parse();
            object.set(&path, digest.short(16));
            *manifest = Manifest::of(&object);
        });
    }
}

fn collect_references<'a>(value: &'a Value, used: &mut BTreeSet<(KnownKind, &'a str)>) {
    match value {
        Value::Array(items) => {
            for item in items {
                collect_references(item, used);
            }
        }
        Value::Object(map) => {
            for (field, inner) in map {
                let kind = match field.as_str() {
                    "configMap" | "configMapRef" | "configMapKeyRef" => Some(CONFIG_MAP),
                    "secret" | "secretRef" | "secretKeyRef" => Some(SECRET),
                    _ => None,
                };
                used.extend(kind.zip(inner.text("/name").or(inner.text("/secretName"))));
                collect_references(inner, used);
            }
        }
        _ => {}
    }
}
