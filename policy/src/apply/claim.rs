//! Which other tool's release has an object. That tool would fight over it, and delete it one day.

use crate::bundle::Bundle;
use crate::identity::{NAMESPACE, ObjectKey, StackId};
use crate::lineage::{argo_instance, flux_owners};
use crate::live::Live;
use std::fmt;

/// What the marks on an object say. A claim counts only while its release exists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Helm {
        name: String,
        namespace: String,
    },
    /// A Kustomization or a HelmRelease.
    Flux(ObjectKey),
    /// An Application, which may be in any namespace.
    Argo {
        name: String,
    },
}

impl Claim {
    /// A namespace has none, since many tools may declare one, and an adopted one is never deleted.
    pub fn on(live: &Live) -> Vec<Self> {
        if live.key.is(NAMESPACE) {
            return Vec::new();
        }
        let annotation = |part| live.annotation(&format!("meta.helm.sh/release-{part}"));
        let helm = annotation("name").zip(annotation("namespace")).map(|(name, namespace)| {
            Self::Helm { name: name.to_owned(), namespace: namespace.to_owned() }
        });
        let application = argo_application(live).and_then(|it| it.rsplit('_').next());
        let argo = application.map(|name| Self::Argo { name: name.to_owned() });
        flux_owners(live).map(Self::Flux).chain(argo).chain(helm).collect()
    }

    /// Whether it is the Helm release that this stack takes the place of: one of its name, in a
    /// namespace that it deploys to.
    pub fn is_predecessor(&self, stack: &StackId, bundle: &Bundle) -> bool {
        let Self::Helm { name, namespace } = self else { return false };
        let mut homes = bundle.objects.keys().filter_map(ObjectKey::namespace).peekable();
        name == stack.name.as_str()
            && (homes.peek().is_none() || homes.any(|home| home == namespace))
    }
}

/// Controllers copy annotations to what they make, so a tracking id counts only on the object that it
/// names. Before 3.0, Argo CD tracked by a label that charts set too.
fn argo_application(live: &Live) -> Option<&str> {
    let (kind, name) = (format!("/{}:", live.key.kind.kind), format!("/{}", live.key.name));
    let tracking_id = live.annotation("argocd.argoproj.io/tracking-id");
    if tracking_id.is_some_and(|id| !id.contains(&kind) || !id.ends_with(&name)) {
        return None;
    }
    let is_argos = live.meta.managed_fields.iter().any(|it| it.manager.starts_with("argocd-"));
    argo_instance(live).or(live.label("app.kubernetes.io/instance").filter(|_| is_argos))
}

/// Helm keeps one record for each revision of a release, and the newest says whether it is there.
pub fn is_helm_release_installed(records: &[Live]) -> bool {
    let revision = |record: &&Live| record.label("version").and_then(|it| it.parse::<u64>().ok());
    let newest = records.iter().max_by_key(revision);
    newest.is_some_and(|record| record.label("status") != Some("uninstalled"))
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Helm { name, namespace } => {
                write!(f, "Helm release {name} in namespace {namespace}")
            }
            Self::Flux(owner) => write!(f, "Flux's {owner}"),
            Self::Argo { name } => write!(f, "Argo CD's Application {name}"),
        }
    }
}
