//! Finds the Helm, Flux or Argo CD release that owns an object. That tool would fight over the
//! object, and delete it one day.

use crate::adoption::{APPLICATION, AdoptionSource};
use crate::bundle::Bundle;
use crate::helm::ReleaseId;
use crate::identity::{NAMESPACE, ObjectKey, StackId};
use crate::kubernetes::lineage::{argo_instance, flux_owners};
use crate::kubernetes::live::Live;
use std::fmt;

/// Another tool's claim on an object, read from its marks. A claim counts only while its release
/// exists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ToolClaim {
    Helm(ReleaseId),
    /// A Kustomization or a HelmRelease.
    Flux(ObjectKey),
    /// An Application, which may be in any namespace.
    Argo {
        name: String,
    },
}

impl ToolClaim {
    /// Returns the claims on an object. A Namespace has none, since many tools may declare one, and
    /// an adopted one is never deleted.
    pub fn on(live: &Live) -> Vec<Self> {
        if live.key.is(NAMESPACE) { Vec::new() } else { Self::on_any(live) }
    }

    /// Returns the claims on an object, even if it is a Namespace.
    pub fn on_any(live: &Live) -> Vec<Self> {
        let helm = ReleaseId::on(live).map(Self::Helm);
        let application = argo_application(live).and_then(|it| it.rsplit('_').next());
        let argo = application.map(|name| Self::Argo { name: name.to_owned() });
        flux_owners(live).map(Self::Flux).chain(argo).chain(helm).collect()
    }

    /// Whether this claim competes with the source being adopted. None competes with a namespace,
    /// which covers all that is in it. Flux's HelmRelease and its Helm release are the same owner.
    pub fn competes_with(&self, source: &AdoptionSource) -> bool {
        match (source, self) {
            (AdoptionSource::Namespace(_), _) => false,
            (AdoptionSource::Helm(own), Self::Helm(release)) => release != own,
            (AdoptionSource::Helm(_), Self::Flux(owner)) => owner.kind.kind != "HelmRelease",
            (AdoptionSource::GitOps(own), Self::Flux(owner)) => owner != own,
            (AdoptionSource::GitOps(own), Self::Argo { name }) => {
                !own.is(APPLICATION) || own.name != *name
            }
            _ => true,
        }
    }

    /// Whether this is the Helm release that the stack replaces. That is the one which its chart is
    /// rendered as, or else one of the stack's name, in a namespace that it deploys to.
    pub fn is_predecessor(
        &self,
        stack: &StackId,
        bundle: &Bundle,
        rendered_as: Option<&ReleaseId>,
    ) -> bool {
        let Self::Helm(release) = self else { return false };
        if let Some(own) = rendered_as {
            return release == own;
        }
        let mut homes = bundle.objects.keys().filter_map(ObjectKey::namespace).peekable();
        release.name == stack.name.as_str()
            && (homes.peek().is_none() || homes.any(|home| home == release.namespace))
    }
}

/// Returns the name of the Argo CD Application that tracks the object. Controllers copy annotations
/// to what they make, so a tracking id counts only on the object that it names. Before 3.0, Argo CD
/// tracked by a label that charts set too.
pub(crate) fn argo_application(live: &Live) -> Option<&str> {
    let kind = format!("/{}:", live.key.kind.kind);
    let name = format!("/{}", live.key.name);
    let tracking_id = live.annotation("argocd.argoproj.io/tracking-id");
    if tracking_id.is_some_and(|id| !id.contains(&kind) || !id.ends_with(&name)) {
        return None;
    }
    let is_argos = live.meta.managed_fields.iter().any(|it| it.manager.starts_with("argocd-"));
    argo_instance(live).or(live.label("app.kubernetes.io/instance").filter(|_| is_argos))
}

impl fmt::Display for ToolClaim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Helm(release) => release.fmt(f),
            Self::Flux(owner) => write!(f, "Flux's {owner}"),
            Self::Argo { name } => write!(f, "Argo CD's Application {name}"),
        }
    }
}
