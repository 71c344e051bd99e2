//! Recognises kro's instances and their children, and guards the children that kro must not delete.

pub mod dropped;
pub mod graph;
pub(crate) mod guard;
pub mod hang;
pub mod write;

use crate::identity::{GroupKind, KnownKind, ObjectKey, RGD};
use crate::kubernetes::catalog::{Catalog, ResourceScope};
use crate::kubernetes::live::{FieldsEntry, Live};
use crate::kubernetes::object::{JsonFields, Object};
use crate::removal::ListQuery;
use crate::stack::inventory::Entry;
use crate::text::period::Period;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;

/// The kro versions whose marks and deletes the guards are tested against.
pub const SUPPORTED: &str = "0.9.3 and 0.9.4";

pub const FINALIZER: &str = "kro.run/finalizer";
pub const INSTANCE_ID: &str = "kro.run/instance-id";
pub const NODE_ID: &str = "kro.run/node-id";
pub const RGD_NAME: &str = "kro.run/resource-graph-definition-name";
pub const GRAPH_REVISION: KnownKind = ("internal.kro.run", "GraphRevision");
pub const PART_OF: &str = "applyset.kubernetes.io/part-of";
const VERSION: &str = "kro.run/kro-version";
const CHILD_KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const CHILD_NAMESPACES: &str = "applyset.kubernetes.io/additional-namespaces";

pub fn has_finalizer(live: &Live) -> bool {
    live.meta.finalizers.iter().any(|name| name == FINALIZER)
}

/// Whether the object is an instance of an RGD. Outside kro's own API group, that shows only once
/// kro has marked it.
pub fn is_instance(live: &Live) -> bool {
    let kind = &live.key.kind;
    if kind.is_built_in() || kind.is(RGD) || kind.group == GRAPH_REVISION.0 {
        return false;
    }
    kind.group == RGD.0
        || has_finalizer(live)
        || (live.label(RGD_NAME).is_some() && !is_child(live))
}

pub fn is_child(live: &Live) -> bool {
    live.label(INSTANCE_ID).is_some()
        || (live.label(PART_OF).is_some() && live.meta.managed_fields.iter().any(is_kro_manager))
}

/// Whether kro may simply not have got to the instance yet.
pub fn is_new(instance: &Live, now: Timestamp) -> bool {
    instance
        .meta
        .creation_timestamp
        .is_some_and(|born| Period::between(born, now) < Period::seconds(60))
}

/// The value of `part-of` on an instance's children. It comes from the name, and not from the UID.
pub fn apply_set_id(instance: &ObjectKey) -> String {
    let GroupKind { group, kind } = &instance.kind;
    let name =
        format!("{}.{}.{kind}.{group}", instance.name, instance.namespace().unwrap_or_default());
    format!("applyset-{}-v1", BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(name)))
}

fn has_apply_set(instance: &Live) -> bool {
    [CHILD_KINDS, CHILD_NAMESPACES].iter().all(|name| instance.annotation(name).is_some())
}

/// Whether this instance's kro deletes children by label. From 0.9.4, kro deletes what has the
/// ApplySet's label. Before, it deleted what its graph names.
pub fn deletes_by_label(instance: &Live) -> bool {
    let version = instance.label(VERSION).unwrap_or_default().trim_start_matches('v');
    let numbers = version.split(['.', '-']).take(3).map(str::parse::<u32>);
    numbers.collect::<Result<Vec<_>, _>>().is_ok_and(|version| version[..] >= [0, 9, 4][..])
}

/// The instance that a child's labels name.
pub fn instance_of(child: &Live) -> Option<ObjectKey> {
    let label = |part: &str| child.label(&format!("kro.run/instance-{part}"));
    let namespace = label("namespace").filter(|name| !name.is_empty());
    Some(GroupKind::new(label("group")?, label("kind")?).named(namespace, label("name")?))
}

/// Whether a child's labels still name the entry's instance, or one that was nested in it.
pub fn is_child_of_entry(child: &Live, entry: &Entry) -> bool {
    let nested = entry.children.iter().map(|known| (&known.key, Some(known.uid.as_str())));
    let mut parents = nested.chain([(&entry.key, entry.uid.as_deref())]);
    parents.any(|(key, uid)| match child.label(INSTANCE_ID) {
        Some(label) => Some(label) == uid,
        None => child.label(PART_OF) == Some(&apply_set_id(key)),
    })
}

fn is_kro_manager(entry: &FieldsEntry) -> bool {
    entry.manager.starts_with("kro.run/") || entry.manager == "kro"
}

/// Whether kro recreated this instance, by its own patch, after it had been deleted.
pub fn is_recreated_by_kro(live: &Live) -> bool {
    let mut writers =
        live.meta.managed_fields.iter().filter(|entry| entry.subresource.is_empty()).peekable();
    !live.key.kind.is_built_in()
        && writers.peek().is_some()
        && writers.all(|entry| is_kro_manager(entry) && entry.fields().get("f:spec").is_none())
        && live.label(INSTANCE_ID).is_none()
}

/// Returns the selectors that list an instance's children, one for each kind and namespace.
pub fn child_selectors(catalog: &Catalog, instance: &Live) -> Vec<ListQuery> {
    let (kinds, namespaces) = child_kinds_and_namespaces(instance);
    let mut places = Vec::new();
    for kind in kinds {
        match catalog.get(&kind).map(|resource| resource.scope) {
            Some(ResourceScope::Namespaced) => {
                places.extend(namespaces.iter().map(|name| ListQuery::of(kind.clone(), Some(name))))
            }
            _ => places.push(ListQuery::of(kind, None)),
        }
    }
    places
}

/// The kinds and the namespaces in which an instance's children are to be found.
pub fn child_kinds_and_namespaces(instance: &Live) -> (BTreeSet<GroupKind>, BTreeSet<String>) {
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

/// Whether the child existed before the instance. Creation times are whole seconds, so within one
/// second, a write by another manager decides.
pub fn is_older(child: &Live, instance: &Live) -> bool {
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

/// Whether the entry owns only finalizers. A controller adds one to a new object within moments,
/// which does not show that it created the object.
fn only_finalizes(entry: &FieldsEntry) -> bool {
    let has_only = |fields: &Value, name| {
        fields.as_object().is_some_and(|all| all.len() == 1 && all.contains_key(name))
    };
    let fields = entry.fields();
    has_only(&fields, "f:metadata") && has_only(&fields["f:metadata"], "f:finalizers")
}

/// The children that kro refuses to write for this instance because they are another's.
/// kro says so only in prose: `… different ApplySet: ns/name (GVK) belongs to ApplySet "…"`.
fn contested_children(instance: &Object) -> BTreeSet<ObjectKey> {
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
pub fn describe_owner(child: &Live) -> String {
    let parts =
        ["kind", "namespace", "name"].map(|part| child.label(&format!("kro.run/instance-{part}")));
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
}
