//! The finalizers that Kubernetes itself sets, and what each waits for.

/// The controller that removes a finalizer.
#[derive(Clone, Copy, PartialEq)]
enum FinalizerController {
    ControlPlane,
    /// A program that a cluster's owner installs, and that may be down or gone.
    Addon,
}
use FinalizerController::{Addon, ControlPlane};

/// Each known finalizer, who removes it, and when. A name that ends in `/` is a prefix.
const KNOWN: [(&str, FinalizerController, &str); 13] = [
    (
        "foregroundDeletion",
        ControlPlane,
        "the garbage collector has deleted the object's dependents",
    ),
    (
        "orphan",
        ControlPlane,
        "the garbage collector has taken its owner reference off each dependent",
    ),
    ("batch.kubernetes.io/job-tracking", ControlPlane, "the Job controller has counted the pod"),
    (
        "customresourcecleanup.apiextensions.k8s.io",
        ControlPlane,
        "all objects of the kind are gone",
    ),
    ("kubernetes.io/pvc-protection", ControlPlane, "no pod on a node uses the claim"),
    ("kubernetes.io/pv-protection", ControlPlane, "the volume is bound to no claim"),
    (
        "kubernetes.io/pv-controller",
        ControlPlane,
        "kube-controller-manager has deleted the volume's storage",
    ),
    ("kubernetes.io/vac-protection", ControlPlane, "no volume and no claim uses the class"),
    (
        "networking.k8s.io/service-cidr-finalizer",
        ControlPlane,
        "every Service's address in the range is gone, or is in another range",
    ),
    (
        "resource.kubernetes.io/delete-protection",
        ControlPlane,
        "no pod has the claim reserved, and its devices are deallocated",
    ),
    (
        "service.kubernetes.io/load-balancer-cleanup",
        Addon,
        "the cloud's controller manager has deleted the load balancer",
    ),
    (
        "external-provisioner.volume.kubernetes.io/finalizer",
        Addon,
        "the volume's provisioner has deleted its storage",
    ),
    ("external-attacher/", Addon, "the volume's CSI driver has detached it from its node"),
];

/// A Namespace's own finalizer, which is in its spec.
pub const NAMESPACE_FINALIZER: &str = "kubernetes";

fn known(finalizer: &str) -> Option<(FinalizerController, &'static str)> {
    let fits =
        |name: &str| name == finalizer || (name.ends_with('/') && finalizer.starts_with(name));
    KNOWN.into_iter().find(|(name, ..)| fits(name)).map(|(_, remover, until)| (remover, until))
}

pub fn is_removed_by_control_plane(finalizer: &str) -> bool {
    known(finalizer).is_some_and(|(remover, _)| remover == ControlPlane)
}

pub fn explained(finalizer: &str) -> Option<String> {
    known(finalizer).map(|(_, until)| format!("{finalizer} stays until {until}"))
}
