//! The inputs of an adoption.

use super::{ParentStep, Target};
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
    AdoptObjectsInput { target: Target, options: AdoptOptions, within: ParentStep }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdoptOptions {
    /// The Helm release, Argo CD Application, Flux Kustomization or namespace to adopt.
    pub from: AdoptionSource,
    /// Returns what the adoption would take, and writes nothing.
    #[serde(default)]
    pub preview: bool,
    /// The digest of a preview, from its `plan` field. It is required unless `preview` is set.
    #[serde(default)]
    pub expect: Option<Digest>,
}
