//! A whole Kubernetes object, declared or live. Every accessor tolerates any JSON.

use crate::identity::{GroupKind, KnownKind, ObjectKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Object(pub Value);

/// Reads nested JSON by pointer (`/status/phase`). An absent or mistyped field reads as empty.
pub trait JsonFields {
    fn at(&self, pointer: &str) -> &Value;

    fn text(&self, pointer: &str) -> Option<&str> {
        self.at(pointer).as_str()
    }

    fn text_or_empty(&self, pointer: &str) -> &str {
        self.text(pointer).unwrap_or_default()
    }

    fn number(&self, pointer: &str) -> Option<i64> {
        self.at(pointer).as_i64()
    }

    fn is_true(&self, pointer: &str) -> bool {
        self.at(pointer).as_bool() == Some(true)
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    fn time(&self, pointer: &str) -> Option<Timestamp> {
        self.text(pointer)?.parse().ok()
    }
}

impl JsonFields for Value {
    fn at(&self, pointer: &str) -> &Value {
        self.pointer(pointer).unwrap_or(&Value::Null)
    }
}

/// Estimates a value's size in memory. A list of small maps takes a hundred times its text.
pub fn parsed_size(value: &Value) -> usize {
    const MAP_NODE: usize = 640;
    const KEYS_IN_NODE: usize = 6;
    const ALLOCATION: usize = 32;
    match value {
        Value::String(text) => ALLOCATION + text.len(),
        Value::Array(items) => items.iter().map(|it| size_of::<Value>() + parsed_size(it)).sum(),
        Value::Object(fields) => {
            let each = fields.iter().map(|(key, it)| ALLOCATION + key.len() + parsed_size(it));
            fields.len().div_ceil(KEYS_IN_NODE) * MAP_NODE + each.sum::<usize>()
        }
        _ => 0,
    }
}

impl JsonFields for Object {
    fn at(&self, pointer: &str) -> &Value {
        self.0.at(pointer)
    }
}

impl Object {
    pub fn api_version(&self) -> &str {
        self.0["apiVersion"].as_str().unwrap_or_default()
    }

    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn version(&self) -> &str {
        self.api_version().rsplit('/').next().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.0["kind"].as_str().unwrap_or_default()
    }

    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(self.group(), self.kind())
    }

    pub fn is(&self, (group, kind): KnownKind) -> bool {
        self.kind() == kind && self.group() == group
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.0["metadata"]["namespace"].as_str().filter(|name| !name.is_empty())
    }

    pub fn uid(&self) -> &str {
        self.0["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub fn key(&self) -> ObjectKey {
        self.group_kind().named(self.namespace(), self.name())
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.0["metadata"]["labels"][name].as_str()
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][name].as_str()
    }

    pub fn condition(&self, name: &str) -> Option<&Value> {
        self.items("/status/conditions").iter().find(|condition| condition["type"] == name)
    }

    /// Whether the object has this condition, with the status `True`.
    pub fn has_true_condition(&self, name: &str) -> bool {
        self.condition(name).is_some_and(|condition| condition["status"] == "True")
    }

    /// The pod spec of a Pod, or of the template in a built-in workload.
    pub fn pod_spec(&self) -> Option<&Value> {
        self.0.pointer(self.pod_template_pointer()?)?.get("spec")
    }

    /// Returns the JSON pointer to the map that has the pod's own `metadata` and `spec`.
    pub fn pod_template_pointer(&self) -> Option<&'static str> {
        match (self.group(), self.kind()) {
            ("", "Pod") => Some(""),
            ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template"),
            ("", "ReplicationController")
            | ("batch", "Job")
            | ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") => {
                Some("/spec/template")
            }
            _ => None,
        }
    }

    /// Sets a nested field, and creates the maps above it.
    pub fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        let mut place = &mut self.0;
        for step in path {
            if !place.is_object() {
                *place = Value::Object(Default::default());
            }
            place = &mut place[*step];
        }
        *place = value.into();
    }

    /// Takes `field` out of the map at `pointer`.
    pub fn remove(&mut self, pointer: &str, field: &str) -> Option<Value> {
        self.0.pointer_mut(pointer)?.as_object_mut()?.remove(field)
    }
}
