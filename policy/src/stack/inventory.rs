//! The inventory: the objects that a stack has written, or is about to write.

use crate::identity::{
    Digest, GroupKind, ObjectKey, PERSISTENT_VOLUME, RGD, StackId, VOLUME_CLAIM,
};
use crate::kubernetes::live::Live;
use crate::removal::Phase;
use crate::stack::marks;
use crate::text::period::Period;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const MANIFEST_DIGITS: usize = 24;

pub type Inventory = BTreeMap<ObjectKey, Entry>;

/// One object in a stack's inventory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub key: ObjectKey,
    /// The object's UID. It is unknown between the intent to create and the record of the write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    pub origin: EntryOrigin,
    pub listing: EntryRole,
    #[serde(default)]
    pub wave: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<Fingerprint>,
    /// The kind that a CRD or an RGD defines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defines: Option<GroupKind>,
    /// A kro instance's descendants, noted before it is deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ObjectRef>,
    /// The objects that the garbage collector would delete with this one, noted before its delete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependents: Vec<ObjectRef>,
    /// Whether the delete orphans the dependents, so that Slipway deletes them itself afterwards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub orphans_dependents: bool,
    /// Dependents that are orphaned only because others could not be listed, such as pods and
    /// ReplicaSets. A report shows their owner in their place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orphans: Vec<ObjectRef>,
    /// The volumes of the claims that are deleted with this object, noted before its delete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<BoundVolume>,
    /// The claims that this object's StatefulSets created, and that outlive them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub made_claims: Vec<ObjectRef>,
    /// Other people's objects that call this one as a backend, as of the removal's last layout.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<ServiceCaller>,
    /// The namespace that the stack moved to when it dropped this object, until someone allows
    /// that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<String>,
    /// Whether this Namespace holds something that the stack has let go of, and so is not
    /// disposable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spares_occupants: bool,
    /// A Job's `ttlSecondsAfterFinished`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Period>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub success: Option<JobSuccess>,
    /// The merge patch that starts the object again, after `--hold` has stopped it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<serde_json::Value>,
    /// Whether a rollback failed to restore the object's manifest, and so does not wait for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_stayed: bool,
    /// The object's phase in the removal under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// Whether the operation will put the stack's marks on the object before it deletes anything.
    /// This lets a plan foresee its prune, and is never stored, so that a real delete still needs
    /// the marks.
    #[serde(skip)]
    pub is_about_to_be_marked: bool,
}

/// How an object came to be in the stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EntryOrigin {
    Created,
    Adopted,
    /// A CRD that kro made for the RGD of this name.
    GeneratedBy(String),
}

/// The completion of a Job, with the time at which its deploy began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum JobSuccess {
    Seen(Timestamp),
    /// Nobody saw the Job end, but its revision was good.
    Assumed(Timestamp),
}

/// Why an object is in the inventory, such as that the latest revision declares it. It saves
/// readers from loading the bundle. A prune works it out again from the bundle itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EntryRole {
    Declared,
    Dropped,
    /// A hook created the object. It is never pruned.
    Hook,
    /// A chart's test created the object. It stays until the next test, and no deploy waits for it.
    Test,
    /// A Secret or ConfigMap of the Helm release that the stack took over. It stays until the
    /// teardown.
    HelmRecord,
}

impl EntryRole {
    /// Whether the object is neither part of the application nor ever pruned.
    pub fn is_incidental(self) -> bool {
        matches!(self, Self::Hook | Self::Test | Self::HelmRecord)
    }
}

/// A reference to one object by its UID, so that a later one of the same name does not match.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectRef {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub uid: String,
}

impl From<&Live> for ObjectRef {
    fn from(live: &Live) -> Self {
        Self { key: live.key.clone(), uid: live.uid().to_owned() }
    }
}

/// A PersistentVolume, together with the claim that it must still be bound to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundVolume {
    pub name: String,
    /// The volume's UID. `None` if reading volumes is forbidden.
    pub uid: Option<String>,
    pub claim: ObjectRef,
}

impl BoundVolume {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::of(PERSISTENT_VOLUME, None, &self.name)
    }
}

/// A webhook configuration, an APIService or a CRD with a conversion webhook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceCaller {
    #[serde(flatten)]
    pub object: ObjectRef,
    /// Whether the caller is useless after the removal: it is no CRD, and all its backends are to
    /// go.
    pub is_leftover: bool,
}

/// A summary of an apply, which shows from metadata alone whether the manifest or object changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fingerprint {
    pub manifest: String,
    /// A hash of the set of fields that we own, which shrinks when someone edits or removes one.
    pub fields: String,
    pub resource_version: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    /// The write changed only metadata, so the status from before it still holds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept_generation: bool,
}

impl Fingerprint {
    pub fn of(manifest: &Digest, live: &Live, manager: &str) -> Self {
        let fields = live.applied_by(manager).map(|entry| entry.fields().to_string());
        Self {
            manifest: manifest.short(MANIFEST_DIGITS).to_owned(),
            fields: Digest::of(fields.unwrap_or_default().as_bytes()).short(16).to_owned(),
            resource_version: live.meta.resource_version.clone(),
            generation: live.meta.generation,
            kept_generation: false,
        }
    }

    /// Sets `kept_generation`, by comparing with the object as it was `before` the write.
    pub fn following(self, before: Option<&Live>) -> Self {
        let is_same =
            |before: &Live| self.generation > Some(1) && before.meta.generation == self.generation;
        Self { kept_generation: before.is_some_and(is_same), ..self }
    }

    pub fn matches_manifest(&self, manifest: &Digest) -> bool {
        self.manifest == manifest.short(MANIFEST_DIGITS)
    }

    /// Whether neither the manifest nor the object has changed. A status update moves the
    /// resourceVersion but not the generation. A reordered list, or a write under our manager's
    /// name, moves the generation but not the set of fields.
    pub fn still_holds(&self, now: &Self) -> bool {
        let untouched = self.resource_version == now.resource_version
            || (self.generation.is_some() && self.generation == now.generation);
        untouched && self.manifest == now.manifest && self.fields == now.fields
    }
}

impl Entry {
    pub fn new(key: ObjectKey, origin: EntryOrigin) -> Self {
        Self {
            key,
            uid: None,
            origin,
            listing: EntryRole::Declared,
            wave: 0,
            applied: None,
            defines: None,
            children: Vec::new(),
            dependents: Vec::new(),
            orphans_dependents: false,
            orphans: Vec::new(),
            volumes: Vec::new(),
            made_claims: Vec::new(),
            callers: Vec::new(),
            moved_to: None,
            spares_occupants: false,
            ttl: None,
            success: None,
            restart: None,
            has_stayed: false,
            phase: None,
            is_about_to_be_marked: false,
        }
    }

    /// Rebuilds an entry from an object's marks alone. They do not show whether a volume claim was
    /// adopted, so a claim counts as adopted and is kept.
    pub fn recovered(live: &Live, stack: &StackId) -> Option<Self> {
        let created = if live.key.kind.is_definition() {
            marks::owning_stack(live).as_ref() == Some(stack)
        } else {
            !live.key.is(VOLUME_CLAIM)
        };
        let origin = if created { EntryOrigin::Created } else { EntryOrigin::Adopted };
        let listing =
            if crate::helm::is_record(live) { EntryRole::HelmRecord } else { EntryRole::Declared };
        let entry = Self {
            uid: Some(live.uid().to_owned()),
            listing,
            ..Self::new(live.key.clone(), origin)
        };
        marks::belongs_to(live, stack).then_some(entry)
    }

    /// Returns the entry to record before a declared object is written. `live` is the object that
    /// will be updated, or `None` for a create.
    pub fn intended(
        earlier: Option<&Self>,
        key: &ObjectKey,
        live: Option<&Live>,
        stack: &StackId,
    ) -> Self {
        let Some(live) = live else {
            // A kro instance's recorded children outlive it, as do a claim's volumes.
            let children = earlier.map(|entry| entry.children.clone()).unwrap_or_default();
            // An RGD's instances outlive it too, and only the same graph leaves them unchanged.
            let applied = earlier.and_then(|entry| entry.applied.clone()).filter(|_| key.is(RGD));
            let volumes = earlier.map(|entry| entry.volumes.clone()).unwrap_or_default();
            return Self {
                children,
                applied,
                volumes,
                ..Self::new(key.clone(), EntryOrigin::Created)
            };
        };
        let same = earlier
            .filter(|entry| entry.is_same_object(live) && marks::belongs_to(live, stack))
            .cloned();
        let entry = same
            .or_else(|| Self::recovered(live, stack))
            .unwrap_or_else(|| Self::new(key.clone(), EntryOrigin::Adopted));
        // The dependents noted for a refused delete say nothing about a later one.
        Self {
            uid: Some(live.uid().to_owned()),
            dependents: Vec::new(),
            orphans: Vec::new(),
            orphans_dependents: false,
            ..entry
        }
    }

    pub fn is_same_object(&self, live: &Live) -> bool {
        self.uid.as_deref().is_none_or(|uid| uid == live.uid())
    }

    /// Whether the disposable mark counts on this Namespace, so that its contents may go with it.
    pub fn may_delete_contents(&self) -> bool {
        self.origin == EntryOrigin::Created && !self.spares_occupants
    }

    pub fn descendants(&self) -> impl Iterator<Item = &ObjectRef> {
        self.children.iter().chain(&self.dependents)
    }

    /// Whether a removal still has work to do once the object itself is gone.
    pub fn needs_cleanup(&self) -> bool {
        self.descendants().chain(&self.orphans).next().is_some()
            || !self.volumes.is_empty()
            || self.generated_kind().is_some()
    }

    pub fn generated_kind(&self) -> Option<&GroupKind> {
        self.defines.as_ref().filter(|_| self.key.is(RGD))
    }
}
