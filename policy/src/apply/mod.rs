//! Decides what a server-side apply may do to one object, and what it must send.

pub mod admission;
pub mod arrival;
pub mod cause;
pub mod change;
pub mod claim;
pub mod diff;
pub mod edit;
pub mod excuse;
pub mod fields;
pub mod hand_edits;
pub mod handover;
pub mod jobs;
pub mod judge;
mod line_diff;
pub mod narrowing;
pub mod plan;
pub mod preflight;
pub mod replace;
pub mod stages;
pub mod steps;
pub mod update;
pub mod versions;
pub mod way_back;

use crate::bundle::Manifest;
use crate::helm;
use crate::identity::{Digest, JOB, NAMESPACE, ObjectKey, StackId};
use crate::kubernetes::live::{FieldsEntry, Live};
use crate::kubernetes::object::{JsonFields, Object};
use crate::kubernetes::refusal::FieldConflict;
use crate::stack::inventory::{Entry, EntryOrigin, Fingerprint};
use crate::stack::marks;
use crate::text::short_list;
use cause::RefusalCause;
use fields::IgnoreRule;
use std::collections::BTreeMap;

/// The stack and field manager that apply, with what the user has allowed them to do.
#[derive(Clone, Debug)]
pub struct Applier {
    pub stack: StackId,
    pub manager: String,
    pub force_conflicts: bool,
    pub take_over: TakeOver,
    /// Whether to undo what people have changed by hand, and remove what they have added.
    pub reverts_edits: bool,
    /// A Job that had failed by this time is deleted, and created again.
    pub reruns_jobs_failed_by: Option<jiff::Timestamp>,
    pub ignore_rules: Vec<IgnoreRule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TakeOver {
    Nothing,
    /// Takes over the objects of other stacks.
    Objects,
    /// Also takes over the fields of Argo CD and Flux.
    ObjectsAndFields,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ownership {
    Ours,
    /// The object belongs to no stack, or is a definition that this stack does not hold yet.
    Unclaimed,
    Foreign(StackId),
}

impl Applier {
    pub fn ownership(&self, live: &Live) -> Ownership {
        match marks::member_of(live) {
            _ if marks::belongs_to(live, &self.stack) => Ownership::Ours,
            Some(other) if !live.key.kind.is_definition() => Ownership::Foreign(other),
            _ => Ownership::Unclaimed,
        }
    }

    /// Hashes the manifest and the ignore rules that change its request.
    pub fn digest(&self, key: &ObjectKey, manifest: &Manifest) -> Digest {
        let rules: Vec<_> = self.ignore_rules.iter().filter(|rule| rule.covers(key)).collect();
        if rules.is_empty() {
            manifest.digest()
        } else {
            Digest::of(serde_json::json!([manifest.digest(), rules]).to_string().as_bytes())
        }
    }

    /// Whether metadata alone proves that there is nothing to write.
    pub fn is_unchanged(&self, entry: &Entry, manifest: &Digest, live: &Live) -> bool {
        let now = Fingerprint::of(manifest, live, &self.manager);
        entry.uid.as_deref() == Some(live.uid())
            && self.ownership(live) == Ownership::Ours
            && entry.applied.as_ref().is_some_and(|then| then.still_holds(&now))
            && !(self.reruns_jobs_failed_by.is_some() && live.key.is(JOB))
            && !(self.reverts_edits && hand_edits::may_have_hand_edits(self, live))
            && handover::inherited_managers(self, live).is_empty()
    }

    /// The manifest with the stack's marks. Without `live`, this is the request that creates it.
    pub fn marked(&self, manifest: &Object, live: Option<&Live>) -> Object {
        let mut body = manifest.clone();
        let mut label = |name: &str, value: &str| body.set(&["metadata", "labels", name], value);
        // Others set this label too, as kro does on its children. It is not worth a conflict.
        let claimed = live.and_then(|live| live.label(marks::MANAGED_BY));
        let from_helm = claimed == Some("Helm")
            && !manifest.is(NAMESPACE)
            && live.is_some_and(|live| {
                self.owns_label(live, marks::MANAGED_BY)
                    || !handover::inherited_managers(self, live).is_empty()
            });
        if manifest.label(marks::MANAGED_BY).is_none()
            && (from_helm || claimed.is_none_or(|by| by == "slipway"))
        {
            label(marks::MANAGED_BY, "slipway");
        }
        if !manifest.group_kind().is_definition() {
            label(marks::STACK, self.stack.name.as_str());
            label(marks::RECORD_NAMESPACE, self.stack.record_namespace.as_str());
            if self.manager != self.stack.manager() {
                body.set(&["metadata", "annotations", marks::FIELD_MANAGER], self.manager.as_str());
            }
            return body;
        }
        // A stack of our name under another record namespace shares our field manager, so whatever
        // we leave out of its marks would go.
        for (holder, contents) in live.into_iter().flat_map(marks::holders) {
            if live.is_some_and(|live| self.owns_label(live, &marks::holder_label(&holder))) {
                label(&marks::holder_label(&holder), contents);
            }
        }
        label(&marks::holder_label(&self.stack), &declared_contents(manifest));
        if let Some(creator) = live.map_or(Some(self.stack.clone()), marks::creator) {
            body.set(&["metadata", "annotations", marks::CREATED_BY], creator.to_string());
        }
        body
    }

    /// Builds an apply that only adds the stack's marks to an object. Marking one of Helm's release
    /// records hides it from Helm.
    pub fn marking_request(&self, live: &Live, api_version: &str, origin: &EntryOrigin) -> Object {
        let mut bare = Object(serde_json::json!({
            "apiVersion": api_version,
            "kind": live.key.kind.kind,
            "metadata": {"name": live.key.name, "resourceVersion": live.meta.resource_version},
        }));
        if let Some(namespace) = live.key.namespace() {
            bare.set(&["metadata", "namespace"], namespace);
        }
        let mut label = |name: &str, value: &str| bare.set(&["metadata", "labels", name], value);
        label(marks::ADOPTED, "true");
        if let Some(tool) = live.label(marks::MANAGED_BY) {
            label(marks::MANAGED_BY, tool);
        }
        if helm::is_record(live) {
            label(helm::OWNER, helm::OWNER_SLIPWAY);
        }
        let mut marked = self.update_request(&bare, live);
        if *origin == EntryOrigin::Created && live.key.kind.is_definition() {
            marked.set(&["metadata", "annotations", marks::CREATED_BY], self.stack.to_string());
        }
        marked
    }

    /// Returns the [`ownership`](Self::ownership) of an object's fields. One that has only been
    /// marked is not the stack's yet, since its fields still belong to the tool that it came from.
    pub fn field_ownership(&self, live: &Live) -> Ownership {
        match self.ownership(live) {
            Ownership::Ours if live.label(marks::ADOPTED).is_some() => Ownership::Unclaimed,
            other => other,
        }
    }

    fn owns_label(&self, live: &Live, label: &str) -> bool {
        let owns = |entry: &FieldsEntry| {
            entry.fields()["f:metadata"]["f:labels"].get(format!("f:{label}")).is_some()
        };
        live.applied_by(&self.manager).is_some_and(owns)
    }

    /// The stacks that hold this definition with other contents. The server would merge some
    /// differences silently, so they are compared here. Contents that any holder already
    /// declares pass, which lets the holders of an upgraded definition follow one by one.
    pub fn conflicting_holders(&self, manifest: &Object, live: &Live) -> Vec<StackId> {
        let ours = declared_contents(manifest);
        if self.force_conflicts || marks::holders(live).any(|(_, theirs)| theirs == ours) {
            return Vec::new();
        }
        marks::other_holders(live, &self.stack)
    }

    /// Whether these conflicts may be forced. `inherited` are the managers being taken over.
    pub fn may_force(&self, contested: &[FieldConflict], inherited: &[String]) -> bool {
        let retakeable = |one: &FieldConflict| {
            let own_mark = [".metadata.labels.", ".metadata.annotations."]
                .iter()
                .filter_map(|map| one.field.strip_prefix(map))
                .any(|name| {
                    name.starts_with("slipway.dev/") || name == marks::holder_label(&self.stack)
                });
            one.manager == self.manager
                || one.manager == self.stack.manager()
                || inherited.contains(&one.manager)
                || (self.reverts_edits && hand_edits::is_interactive_tool(&one.manager))
                || (own_mark && !one.manager.starts_with("slipway:"))
        };
        !contested.is_empty() && (self.force_conflicts || contested.iter().all(retakeable))
    }

    /// Why the stack may not write to an object that exists, if it may not.
    pub fn ownership_conflict(&self, manifest: &Object, live: &Live) -> Option<RefusalCause> {
        if let Ownership::Foreign(other) = self.ownership(live)
            && self.take_over == TakeOver::Nothing
        {
            return Some(RefusalCause::OtherStack(other));
        }
        if !live.key.kind.is_definition() {
            return None;
        }
        let holders = self.conflicting_holders(manifest, live);
        (!holders.is_empty()).then_some(RefusalCause::DissentingHolders(holders))
    }

    /// Builds a create-only apply: 201 if the object is absent, 409 if not, and one winner in a
    /// race.
    pub fn create_request(&self, manifest: &Object) -> Object {
        let mut body = self.marked(manifest, None);
        fields::blanks::remove_placeholders(&mut body);
        body.set(&["metadata", "resourceVersion"], "1");
        body
    }

    /// Builds an update-only apply, which is pinned to the object's UID.
    pub fn update_request(&self, manifest: &Object, live: &Live) -> Object {
        let mut body = self.marked(manifest, Some(live));
        body.set(&["metadata", "uid"], live.uid());
        body
    }

    /// Whether the object is still the one that was judged, with the same owners.
    pub fn is_as_seen(&self, seen: &Live, now: &Live) -> bool {
        let holders = |live| {
            marks::holders(live).filter(|(stack, _)| *stack != self.stack).collect::<Vec<_>>()
        };
        seen.uid() == now.uid()
            && !now.is_terminating()
            && self.ownership(seen) == self.ownership(now)
            && holders(seen) == holders(now)
    }

    /// Whether we have applied the object and no other stack has it, as after a handover or a write
    /// whose response was lost.
    pub fn is_ours_by_now(&self, seen: &Live, now: &Live) -> bool {
        let is_free = marks::member_of(now).is_none_or(|stack| stack == self.stack);
        seen.uid() == now.uid()
            && !now.is_terminating()
            && !now.key.kind.is_definition()
            && is_free
            && now.applied_by(&self.manager).is_some()
    }
}

/// Whether a caller may have the stack write under this field manager.
pub fn is_valid_manager(stack: &StackId, manager: &str) -> bool {
    let is_anothers = manager.starts_with("slipway:") && manager != stack.manager();
    (1..=128).contains(&manager.len()) && !manager.contains(char::is_control) && !is_anothers
}

/// Returns the value of a stack's holder label. Stacks share a Namespace field by field, so its
/// value is constant. They share a CRD or RGD only whole, so its value hashes the spec.
pub(crate) fn declared_contents(definition: &Object) -> String {
    if definition.is(NAMESPACE) {
        return "held".to_owned();
    }
    Digest::of(definition.at("/spec").to_string().as_bytes()).short(16).to_owned()
}

/// Names each manager with the fields that it contests.
fn describe_conflicts(contested: &[FieldConflict]) -> String {
    let mut fields: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for one in contested {
        fields.entry(&one.manager).or_default().push(&one.field);
    }
    let describe = |(manager, fields): (&str, Vec<&str>)| {
        let stack = manager
            .strip_prefix("slipway:")
            .map(|name| format!(" (stack {name})"))
            .unwrap_or_default();
        format!("conflict with {manager:?}{stack} over {}", short_list(fields))
    };
    fields.into_iter().map(describe).collect::<Vec<_>>().join("; ")
}
