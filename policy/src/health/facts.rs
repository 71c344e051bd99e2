//! Holds what a verdict needs to know beyond the object itself.

use super::conventions;
use crate::kubernetes::object::{JsonFields, Object};
use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HealthFacts {
    pub promise: StatusSchema,
    pub binding: VolumeBinding,
}

/// The sort of status that a kind's schema says its controller will report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StatusSchema {
    /// The schema was not seen.
    #[default]
    Unknown,
    /// No status, or one that names no field that tells readiness. Many of those are never written.
    NoStatus,
    /// A status with a field such as `phase` or `ready`, but no conditions.
    Status,
    Conditions,
}

/// The `volumeBindingMode` of a claim's storage class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VolumeBinding {
    #[default]
    Unknown,
    Immediate,
    WaitForFirstConsumer,
}

impl StatusSchema {
    /// Reads a kind's OpenAPI v3 schema, from a CRD version or from `/openapi/v3`.
    pub fn of_schema(schema: &Value) -> Self {
        let schema = schema.get("openAPIV3Schema").unwrap_or(schema);
        let status = schema.at("/properties/status");
        let is_reference =
            status.get("$ref").is_some() || status.pointer("/allOf/0/$ref").is_some();
        match status.at("/properties").as_object() {
            _ if !schema.is_object() || is_reference => Self::Unknown,
            Some(fields) if fields.contains_key("conditions") => Self::Conditions,
            Some(fields) if fields.keys().any(|name| conventions::tells_readiness(name)) => {
                Self::Status
            }
            _ => Self::NoStatus,
        }
    }

    pub fn of_crd(crd: &Object, version: &str) -> Self {
        let served = crd.items("/spec/versions").iter().find(|entry| entry["name"] == version);
        served.map_or(Self::Unknown, |entry| Self::of_schema(entry.at("/schema/openAPIV3Schema")))
    }
}
