//! Diagnoses why an instance hangs on kro's finalizer, and what frees it.

use super::{FINALIZER, graph};
use crate::identity::{NAMESPACE, ObjectKey};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::stack::inventory::ObjectRef;

const NOT_FINISHED: &str = "kro has not finished with it; check that kro runs, and read its log";

#[derive(Debug, PartialEq)]
pub struct KroHang {
    pub cause: String,
    pub cure: KroFix,
}

#[derive(Debug, PartialEq)]
pub enum KroFix {
    /// Deploy the stack's manifests again, with a good RGD, and then tear down.
    RestoreRgd,
    MendSpec,
    ReleaseFinalizer,
}

/// Describes what kro is waiting for, on an instance that still has children.
pub fn waiting_for(children: &[Live]) -> String {
    let names = crate::text::short_list(children.iter().map(|child| &child.key));
    if children.iter().any(Live::is_terminating) {
        format!("kro waits for its children: {names}")
    } else {
        format!(
            "kro has not begun, since no child is terminating; check that kro runs. Its children: {names}"
        )
    }
}

/// Diagnoses a hung instance. `remaining` are its children that still exist. Returns `None` if one
/// of them is what holds it up.
pub fn diagnose(
    instance: &Object,
    rgd: Option<&Object>,
    remaining: &[ObjectRef],
) -> Option<KroHang> {
    let hang = |cause: String, cure| Some(KroHang { cause, cure });
    let messages = || {
        let conditions = instance.items("/status/conditions").iter();
        conditions.filter_map(|condition| condition.text("/message"))
    };
    if let Some(message) = messages().find(|it| it.contains("validate deletion inventory")) {
        let cause = format!(
            "kro refuses to delete its children ({message}); delete them yourself, and release {FINALIZER}"
        );
        return hang(cause, KroFix::ReleaseFinalizer);
    }
    let Some(rgd) = rgd else {
        return hang(
            "its RGD is gone, so kro no longer watches this kind; bring it back with `kubectl apply --server-side`".to_owned(),
            KroFix::RestoreRgd,
        );
    };
    if rgd.text("/status/state") == Some("Inactive") {
        let cause = format!(
            "its RGD {} is Inactive, and a restarted kro does not watch its kind; restore a good RGD with `kubectl apply --server-side`",
            rgd.name()
        );
        return hang(cause, KroFix::RestoreRgd);
    }
    let home = instance.namespace().map(|name| ObjectKey::of(NAMESPACE, None, name));
    if remaining.iter().any(|child| Some(&child.key) == home.as_ref()) {
        let cause = format!(
            "its graph holds its own Namespace, so each waits for the other; release {FINALIZER}"
        );
        return hang(cause, KroFix::ReleaseFinalizer);
    }
    if super::deletes_by_label(&Live::of(instance)) {
        // This kro does not evaluate the graph to delete, so no name or expression can be at fault.
        return remaining.is_empty().then(|| childless(NOT_FINISHED));
    }
    if let Some(message) = messages().find(|message| {
        message.contains("invalid resource name") || message.contains("name may not be empty")
    }) {
        return hang(
            format!("a child's name is invalid ({message}); mend the instance's spec"),
            KroFix::MendSpec,
        );
    }
    if let Some(name) = invalid_child_name(instance, rgd) {
        return hang(
            format!("a child's name, {name:?}, is invalid; mend the instance's spec"),
            KroFix::MendSpec,
        );
    }
    if !remaining.is_empty() {
        return None;
    }
    let is_sibling = |name: &str| graph::nodes(rgd).iter().any(|node| node["id"] == name);
    let refers_to_sibling = |node: &&serde_json::Value| {
        graph::references(&node["includeWhen"].to_string()).iter().any(|(root, _)| is_sibling(root))
    };
    let cause = match graph::nodes(rgd).iter().find(refers_to_sibling) {
        Some(node) => format!(
            "the includeWhen of node {} refers to a sibling that is gone, which kro cannot evaluate",
            node["id"]
        ),
        None => NOT_FINISHED.to_owned(),
    };
    Some(childless(&cause))
}

fn childless(cause: &str) -> KroHang {
    let cause = format!("{cause}; its children are gone, so {FINALIZER} can be released");
    KroHang { cause, cure: KroFix::ReleaseFinalizer }
}

/// A name, taken from the instance, that kro's client cannot even put in a request.
fn invalid_child_name(instance: &Object, rgd: &Object) -> Option<String> {
    let names = graph::nodes(rgd).iter().filter_map(|node| node.text("/template/metadata/name"));
    let value = |name: &str| {
        let fields = graph::references(name).into_iter().filter(|(root, _)| root == "schema");
        let whole = name.starts_with("${") && name.ends_with('}');
        let mut values =
            fields.filter_map(|(_, pointer)| instance.text(&pointer).map(str::to_owned));
        values.find(|value| value.contains(['/', '%']) || (whole && value.is_empty()))
    };
    names.filter_map(value).next()
}
