//! The metadata of a live object, as a metadata-only read returns it.

use crate::identity::{GroupKind, ObjectKey};
use crate::kubernetes::object::Object;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct Live {
    pub key: ObjectKey,
    pub meta: Meta,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
    pub managed_fields: Vec<FieldsEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

impl OwnerReference {
    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(self.api_version.split_once('/').map_or("", |(group, _)| group), &self.kind)
    }
}

/// One entry of `managedFields`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldsEntry {
    pub manager: String,
    pub operation: String,
    pub api_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    pub fields_type: String,
    /// The field set, left as text. Parsed, these trees would be most of the worker's memory.
    pub fields_v1: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
}

impl FieldsEntry {
    pub fn fields(&self) -> Value {
        let parsed = self.fields_v1.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok());
        parsed.unwrap_or_default()
    }

    pub fn is_apply_by(&self, manager: &str) -> bool {
        self.manager == manager && self.operation == "Apply" && self.subresource.is_empty()
    }
}

impl Live {
    pub fn new(kind: &GroupKind, meta: Meta) -> Self {
        let namespace = meta.namespace.as_deref().filter(|name| !name.is_empty());
        Self { key: kind.named(namespace, &meta.name), meta }
    }

    /// Reads an object's metadata. If that is malformed, it has no UID or marks, and proves
    /// nothing.
    pub fn of(object: &Object) -> Self {
        let meta = Meta::deserialize(&object.0["metadata"]).unwrap_or_default();
        Self { key: object.key(), meta }
    }

    pub fn uid(&self) -> &str {
        &self.meta.uid
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.meta.labels.get(name).map(String::as_str)
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.meta.annotations.get(name).map(String::as_str)
    }

    pub fn is_terminating(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    pub fn applied_by(&self, manager: &str) -> Option<&FieldsEntry> {
        self.meta.managed_fields.iter().find(|entry| entry.is_apply_by(manager))
    }

    /// Whether a controller outside the control plane must act before the object can go.
    pub fn awaits_operator(&self) -> bool {
        self.meta.finalizers.iter().any(|name| self.is_operator_finalizer(name))
    }

    pub fn is_operator_finalizer(&self, finalizer: &str) -> bool {
        !crate::kubernetes::finalizers::is_removed_by_control_plane(finalizer)
    }

    /// Returns the field managers that set a finalizer.
    pub fn finalizer_managers(&self, finalizer: &str) -> Vec<String> {
        let field = format!("v:{}", Value::from(finalizer));
        let sets = |entry: &&FieldsEntry| {
            entry.fields()["f:metadata"]["f:finalizers"].get(&field).is_some()
        };
        self.meta.managed_fields.iter().filter(sets).map(|entry| entry.manager.clone()).collect()
    }
}
