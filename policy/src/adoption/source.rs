//! Parses the source that `adopt --from` names.

use super::gitops::{APPLICATION, KUSTOMIZATION};
use crate::helm::ReleaseId;
use crate::identity::{Label, ObjectKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// A source to adopt: `helm:NAMESPACE/RELEASE`, `argo:NAMESPACE/APPLICATION`,
/// `flux:NAMESPACE/KUSTOMIZATION` or `namespace:NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub enum AdoptionSource {
    Helm(ReleaseId),
    /// An Application or a Kustomization.
    GitOps(ObjectKey),
    Namespace(String),
}
crate::serde_as_text!(AdoptionSource, |source| source.to_string());

impl AdoptionSource {
    /// Suggests a name for the stack that this source would become.
    pub fn stack_name(&self) -> Option<Label> {
        let (Self::Helm(ReleaseId { name, .. })
        | Self::GitOps(ObjectKey { name, .. })
        | Self::Namespace(name)) = self;
        name.replace('.', "-").parse().ok()
    }
}

impl FromStr for AdoptionSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_label = |name: &str| name.parse::<Label>().is_ok();
        let (tool, place) = text.split_once(':').unwrap_or_default();
        let named = place
            .split_once('/')
            .filter(|(home, name)| is_label(home) && name.split('.').all(is_label));
        match (tool, named) {
            ("helm", Some((namespace, name))) => {
                Ok(Self::Helm(ReleaseId { name: name.to_owned(), namespace: namespace.to_owned() }))
            }
            ("argo", Some((home, name))) => {
                Ok(Self::GitOps(ObjectKey::of(APPLICATION, Some(home), name)))
            }
            ("flux", Some((home, name))) => {
                Ok(Self::GitOps(ObjectKey::of(KUSTOMIZATION, Some(home), name)))
            }
            ("namespace", _) if is_label(place) => Ok(Self::Namespace(place.to_owned())),
            _ => Err("give helm:NAMESPACE/RELEASE, argo:NAMESPACE/APPLICATION, \
                      flux:NAMESPACE/KUSTOMIZATION or namespace:NAME"
                .to_owned()),
        }
    }
}

impl fmt::Display for AdoptionSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Helm(release) => write!(f, "helm:{}/{}", release.namespace, release.name),
            Self::GitOps(key) => {
                let tool = if key.is(APPLICATION) { "argo" } else { "flux" };
                write!(f, "{tool}:{}/{}", key.namespace().unwrap_or_default(), key.name)
            }
            Self::Namespace(name) => write!(f, "namespace:{name}"),
        }
    }
}
