//! What kro does to an instance's children, and which of them it must not be let at.

pub mod graph;
pub mod hang;
mod waivers;

pub use waivers::Waivers;

use crate::identity::{GroupKind, KnownKind, ObjectKey, RGD, StackId};
use crate::inventory::{Entry, Origin};
use crate::live::{FieldsEntry, Live};
use crate::marks;
use crate::object::{Fields, Object};
use serde_json::Value;
use std::collections::BTreeSet;

pub const FINALIZER: &str = "kro.run/finalizer";
pub const INSTANCE_ID: &str = "kro.run/instance-id";
pub const NODE_ID: &str = "kro.run/node-id";
pub const RGD_NAME: &str = "kro.run/resource-graph-definition-name";
pub const GRAPH_REVISION: KnownKind = ("internal.kro.run", "GraphRevision");
const CHILD_KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const CHILD_NAMESPACES: &str = "applyset.kubernetes.io/additional-namespaces";

pub fn has_finalizer(live: &Live) -> bool {
    live.meta.finalizers.iter().any(|name| name == FINALIZER)
}

/// Whether kro has taken the object up as an instance.
pub fn is_instance(live: &Live) -> bool {
    let kind = &live.key.kind;
    !kind.is_built_in()
        && !kind.is(RGD)
        && !kind.is(GRAPH_REVISION)
        && (has_finalizer(live) || live.label(RGD_NAME).is_some())
}

fn is_kro_manager(entry: &FieldsEntry) -> bool {
    entry.manager.starts_with("kro.run/") || entry.manager == "kro"
}

/// An instance that kro made again, out of its own patch, after it had been deleted.
pub fn is_ghost(live: &Live) -> bool {
    let mut writers =
        live.meta.managed_fields.iter().filter(|entry| entry.subresource.is_empty()).peekable();
    !live.key.kind.is_built_in()
        && writers.peek().is_some()
        && writers.all(|entry| is_kro_manager(entry) && entry.fields().get("f:spec").is_none())
        && live.label(INSTANCE_ID).is_none()
}

/// The kinds and the namespaces in which an instance's children are to be found.
pub fn whereabouts(instance: &Live) -> (BTreeSet<GroupKind>, BTreeSet<String>) {
    let listed = |name| {
        instance
            .annotation(name)
            .unwrap_or_default()
            .split(',')
            .map(str::trim)
            .filter(|one| !one.is_empty())
    };
    let kind = |text: &str| {
        text.split_once('.')
            .map_or(GroupKind::new("", text), |(kind, group)| GroupKind::new(group, kind))
    };
    (
        listed(CHILD_KINDS).map(kind).collect(),
        listed(CHILD_NAMESPACES).chain(instance.key.namespace()).map(str::to_owned).collect(),
    )
}

/// Why the child must outlive its instance, whoever made it.
pub fn marked_against_deletion(child: &Live, stack: &StackId) -> Option<String> {
    let kept = marks::keep_mark(child).map(|mark| format!("it has the keep mark {mark}"));
    kept.or_else(|| {
        Some(format!("it belongs to stack {}", marks::other_claimant(child, stack)?.name))
    })
}

/// Why kro must not delete this child. A Namespace's occupants are a further reason.
/// `entry` is the child's own entry in the stack's record, if it has one.
pub fn protection(
    child: &Live,
    instance: &Live,
    stack: &StackId,
    entry: Option<&Entry>,
) -> Option<String> {
    let created_by_stack = if child.key.kind.is_definition() {
        marks::custodian(child).as_ref() == Some(stack)
    } else {
        entry.is_some_and(|entry| entry.origin == Origin::Created && entry.is_same_object(child))
    };
    let adopted = is_older(child, instance) && !created_by_stack;
    marked_against_deletion(child, stack)
        .or_else(|| adopted.then(|| "kro adopted it: it is older than the instance".to_owned()))
}

/// Creation times are whole seconds. Within one second, another's write tells who was first.
fn is_older(child: &Live, instance: &Live) -> bool {
    let born = instance.meta.creation_timestamp;
    let wrote_first = |entry: &FieldsEntry| {
        !is_kro_manager(entry)
            && entry.subresource.is_empty()
            && entry.manager != "kube-controller-manager"
            && entry.time <= born
            && !only_finalizes(entry)
    };
    let created = child.meta.creation_timestamp;
    created < born || (created == born && child.meta.managed_fields.iter().any(wrote_first))
}

/// A controller puts its finalizer on a new object within moments, and did not make it.
fn only_finalizes(entry: &FieldsEntry) -> bool {
    let has_only = |fields: &Value, name| {
        fields.as_object().is_some_and(|all| all.len() == 1 && all.contains_key(name))
    };
    let fields = entry.fields();
    has_only(&fields, "f:metadata") && has_only(&fields["f:metadata"], "f:finalizers")
}

/// The children that kro refuses to write for this instance because they are another's.
/// kro says so only in prose: `… different ApplySet: ns/name (GVK) belongs to ApplySet "…"`.
pub fn contested_children(instance: &Object) -> BTreeSet<ObjectKey> {
    let messages = instance
        .items("/status/conditions")
        .iter()
        .filter_map(|condition| condition.text("/message"));
    let key =
        |mention: &str| {
            let (name, rest) = mention.split_once(" (")?;
            let (version, kind) = rest.split_once(')')?.0.split_once(", Kind=")?;
            let kind = GroupKind::new(version.split_once('/').map_or("", |(group, _)| group), kind);
            Some(name.split_once('/').map_or(kind.named(None, name), |(namespace, name)| {
                kind.named(Some(namespace), name)
            }))
        };
    messages
        .flat_map(|message| message.split("different ApplySet: ").skip(1))
        .filter_map(key)
        .collect()
}

/// The instance that a child's labels name, in words.
pub fn owner_in_words(child: &Live) -> String {
    let parts =
        ["kind", "namespace", "name"].map(|part| child.label(&format!("kro.run/instance-{part}")));
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
}
