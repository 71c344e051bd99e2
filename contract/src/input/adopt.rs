//! The inputs of an adoption.

use super::{Target, Within};
use crate::compose::compose;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::adoption::AdoptionSource;
use slipway_policy::identity::Digest;

compose! {
    /// The input of `slipway.Adopt`.
    AdoptInput { target: Target, options: AdoptOptions }
}
compose! {
    /// The input of `slipway.AdoptObjects`.
    AdoptObjectsInput { target: Target, options: AdoptOptions, within: Within }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdoptOptions {
    pub from: AdoptionSource,
    /// Returns what the adoption would take, and writes nothing.
    #[serde(default)]
    pub preview: bool,
    /// The `plan` of a preview. Without `preview`, it is required.
    #[serde(default)]
    pub expect: Option<Digest>,
}
