//! The fields that people have added to a stack's object by hand.
//!
//! Kubernetes keeps only the name of each field's manager. So a field counts if a person's tool
//! manages it, and nothing else does.

use super::fields::IgnoredFields;
use super::fields::set::{FieldLocation, FieldSet};
use super::{Applier, Ownership};
use crate::identity::{NAMESPACE, ObjectKey, SECRET};
use crate::kubernetes::live::{FieldsEntry, Live};
use crate::kubernetes::object::Object;
use crate::masking::{MASK, OutsideText};
use crate::stack::marks;
use crate::text::clean_json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The field managers of terminals and consoles, besides kubectl. A browser's is named after
/// Mozilla.
const CONSOLES: [&str; 6] = ["k9s", "oc", "mozilla", "dashboard", "headlamp", "openshift-console"];

/// Fields that never count as hand edits. Nobody declares them, and removing one could lose
/// something.
const EXEMPT_FIELDS: [&[&str]; 6] = [
    &["status"],
    &["metadata", "finalizers"],
    &["metadata", "ownerReferences"],
    &["spec", "replicas"],
    &["spec", "storageClassName"],
    &["spec", "volumeName"],
];

/// Marks that never count as hand edits: kubectl's own, such as that of `rollout restart`, and
/// every deployer's keep marks.
const EXEMPT_MARKS: [&str; 7] = [
    "kubectl.kubernetes.io/restartedAt",
    marks::LAST_APPLIED,
    "kubernetes.io/change-cause",
    "slipway.dev/",
    marks::HELM_POLICY,
    "kustomize.toolkit.fluxcd.io/",
    "argocd.argoproj.io/",
];

/// A field that someone has added by hand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AddedField {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub path: String,
    pub value: Value,
    pub managers: Vec<String>,
}

impl OutsideText for AddedField {
    fn clean_texts(&mut self, clean: &impl Fn(&str) -> String) {
        clean_json(&mut self.value, clean);
        self.path = clean(&self.path);
    }
}

/// Whether a manager is a person's tool, whose changes to declared fields may be undone.
pub fn is_interactive_tool(manager: &str) -> bool {
    let manager = manager.to_lowercase();
    manager == "kubectl" || manager.starts_with("kubectl-") || CONSOLES.contains(&manager.as_str())
}

/// Whether a person's tool wrote this entry of `managedFields`, to the object itself.
fn is_by_hand(entry: &FieldsEntry) -> bool {
    entry.subresource.is_empty() && is_interactive_tool(&entry.manager)
}

/// Whether the object may have fields added by hand. Its metadata is enough to tell.
pub fn may_have_hand_edits(applier: &Applier, live: &Live) -> bool {
    // A namespace that the stack only uses has its owner's labels.
    let is_borrowed =
        live.key.is(NAMESPACE) && marks::creator(live).as_ref() != Some(&applier.stack);
    applier.field_ownership(live) == Ownership::Ours
        && !is_borrowed
        && live.meta.managed_fields.iter().any(is_by_hand)
}

/// Finds the fields that the manifest lacks, and that only people's tools manage.
pub fn find(applier: &Applier, manifest: &Object, current: &Object) -> Vec<FieldLocation> {
    let live = Live::of(current);
    let IgnoredFields::Fields(ignored) = IgnoredFields::of(manifest, &applier.ignore_rules) else {
        return Vec::new();
    };
    if !may_have_hand_edits(applier, &live) {
        return Vec::new();
    }
    let mut unignored = current.0.clone();
    for path in &ignored {
        path.remove(&mut unignored);
    }
    let (by_hand, others): (Vec<_>, Vec<_>) =
        live.meta.managed_fields.iter().partition(|it| is_by_hand(it));
    let by_hand = FieldSet::of(by_hand);
    let others = FieldSet::of(others);
    let mut to_visit = by_hand.absent_from(&manifest.0);
    let mut found = Vec::new();
    while let Some(at) = to_visit.pop() {
        if is_never_an_edit(&at) || at.find(&unignored).is_none() {
            continue;
        }
        let holds_more =
            contains_exempt_field(&by_hand, &at) || at.find(&unignored) != at.find(&current.0);
        if !others.touches(&at) && !holds_more && !is_map_of_keys(&at) {
            found.push(at);
        } else if !at.is_item() {
            to_visit.extend(by_hand.beneath(&at));
        }
    }
    found.sort_by_key(ToString::to_string);
    found
}

fn is_never_an_edit(at: &FieldLocation) -> bool {
    let names: Vec<&str> = at.names().collect();
    let is_mark = matches!(names[..], [.., "labels" | "annotations", name]
        if EXEMPT_MARKS.iter().any(|mark| name.starts_with(mark)));
    is_mark || EXEMPT_FIELDS.iter().any(|path| names.starts_with(path))
}

fn contains_exempt_field(set: &FieldSet, at: &FieldLocation) -> bool {
    set.beneath(at).iter().any(|inner| is_never_an_edit(inner) || contains_exempt_field(set, inner))
}

/// Whether this is `labels`, `annotations` or `env`, whose entries are judged and shown one by one.
fn is_map_of_keys(at: &FieldLocation) -> bool {
    !at.is_item()
        && at.names().last().is_some_and(|name| ["labels", "annotations", "env"].contains(&name))
}

/// Describes the fields added by hand. A Secret's values are left out.
pub fn describe(applier: &Applier, manifest: &Object, current: &Object) -> Vec<AddedField> {
    let live = Live::of(current);
    let one = |at: FieldLocation| {
        let owners =
            live.meta.managed_fields.iter().filter(|entry| FieldSet::of([*entry]).touches(&at));
        let is_hidden = current.is(SECRET) && !at.names().take(2).eq(["metadata", "labels"]);
        AddedField {
            key: live.key.clone(),
            path: at.to_string(),
            value: if is_hidden {
                MASK.into()
            } else {
                at.find(&current.0).cloned().unwrap_or_default()
            },
            managers: owners.map(|entry| entry.manager.clone()).collect(),
        }
    };
    find(applier, manifest, current).into_iter().map(one).collect()
}
