//! What a stack has written, or is about to.

use crate::identity::{
    Digest, GroupKind, ObjectKey, PERSISTENT_VOLUME, RGD, StackId, VOLUME_CLAIM,
};
use crate::live::Live;
use crate::marks;
use crate::period::Period;
use crate::removal::Phase;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const MANIFEST_DIGITS: usize = 24;

pub type Inventory = BTreeMap<ObjectKey, Entry>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub key: ObjectKey,
    /// Unknown from the intent to create until the write is recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    pub origin: Origin,
    pub listing: Listing,
    #[serde(default)]
    pub wave: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<Fingerprint>,
    /// The kind that a CRD or an RGD brings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defines: Option<GroupKind>,
    /// A kro instance's descendants, noted before it is deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ObjectRef>,
    /// What the garbage collector would delete with it, noted before it is deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependents: Vec<ObjectRef>,
    /// The delete orphans the dependents, so it is Slipway that deletes them afterwards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub orphans_dependents: bool,
    /// Dependents that such a delete orphans only because others could not be listed, and that their
    /// owner stands for in a report: pods, ReplicaSets and the like.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orphans: Vec<ObjectRef>,
    /// The volumes of the claims that go with it, noted before it is deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<BoundVolume>,
    /// The claims that its StatefulSets have made, and that do not go with them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub made_claims: Vec<ObjectRef>,
    /// Other people's objects that it is a backend of, as of the last layout.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<ServiceCaller>,
    /// It was dropped when the stack moved to this namespace, and nobody has allowed that yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<String>,
    /// A Namespace in which the stack has let go of something. It is no longer disposable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spares_occupants: bool,
    /// A Job's `ttlSecondsAfterFinished`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Period>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub success: Option<Success>,
    /// A hold has stopped it, and this merge patch starts it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<serde_json::Value>,
    /// A rollback could not return it to its manifest, and so does not wait for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_stayed: bool,
    /// Its place in the removal under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The operation will give the object the stack's marks before it deletes anything. This lets a plan
    /// foresee its prune, and is never stored, so that a real delete still needs the marks.
    #[serde(skip)]
    pub is_about_to_be_marked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Created,
    Adopted,
    /// A CRD that kro made for the RGD of this name.
    GeneratedBy(String),
}

/// That a Job has completed, in a deploy that began at this time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Success {
    Seen(Timestamp),
    /// Nobody saw it end.
    Assumed(Timestamp),
}

/// Whether the latest revision has the object. It saves readers from loading the bundle. A prune
/// works it out again from the bundle itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Listing {
    Declared,
    Dropped,
    /// A hook has made it. No prune takes it.
    Hook,
    /// A chart's test has made it. It stays until the next test, and no deploy waits for it.
    Test,
    /// A record of the Helm release that has moved in. It stays until the teardown.
    HelmRecord,
}

impl Listing {
    /// Whether the object is neither part of the application nor ever pruned.
    pub fn is_incidental(self) -> bool {
        matches!(self, Self::Hook | Self::Test | Self::HelmRecord)
    }
}

/// One particular object, not a later one of the same name.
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

/// A PersistentVolume, for as long as it names this claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundVolume {
    pub name: String,
    /// None if volumes may not be read.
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
    /// It is no CRD, and all of its backends are due to go, so it is of no use after the removal.
    pub is_leftover: bool,
}

/// Enough to tell from metadata alone that neither the manifest nor the object has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fingerprint {
    pub manifest: String,
    /// Of the set of fields that we own, which shrinks when someone edits or removes one.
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

    /// The same, for a write to the object that was `before`.
    pub fn following(self, before: Option<&Live>) -> Self {
        let is_same =
            |before: &Live| self.generation > Some(1) && before.meta.generation == self.generation;
        Self { kept_generation: before.is_some_and(is_same), ..self }
    }

    pub fn is_of(&self, manifest: &Digest) -> bool {
        self.manifest == manifest.short(MANIFEST_DIGITS)
    }

    /// A status update moves the resourceVersion but not the generation. A reordered list, or a
    /// write under our manager's name, moves the generation but not the set of fields.
    pub fn still_holds(&self, now: &Self) -> bool {
        let untouched = self.resource_version == now.resource_version
            || (self.generation.is_some() && self.generation == now.generation);
        untouched && self.manifest == now.manifest && self.fields == now.fields
    }
}

impl Entry {
    pub fn new(key: ObjectKey, origin: Origin) -> Self {
        Self {
            key,
            uid: None,
            origin,
            listing: Listing::Declared,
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

    /// An entry for an object found by its marks alone. Whether a volume claim was adopted
    /// cannot be told from it, so it counts as adopted and stays.
    pub fn recovered(live: &Live, stack: &StackId) -> Option<Self> {
        let created = if live.key.kind.is_definition() {
            marks::custodian(live).as_ref() == Some(stack)
        } else {
            !live.key.is(VOLUME_CLAIM)
        };
        let origin = if created { Origin::Created } else { Origin::Adopted };
        let listing =
            if crate::helm::is_record(live) { Listing::HelmRecord } else { Listing::Declared };
        let entry = Self {
            uid: Some(live.uid().to_owned()),
            listing,
            ..Self::new(live.key.clone(), origin)
        };
        marks::belongs_to(live, stack).then_some(entry)
    }

    /// The entry that must be in the record before a declared object is written. `live` is the
    /// object that will be written to, and none if one is to be created.
    pub fn intended(
        earlier: Option<&Self>,
        key: &ObjectKey,
        live: Option<&Live>,
        stack: &StackId,
    ) -> Self {
        let Some(live) = live else {
            // A kro instance's recorded children outlive it, as do a claim's volumes.
            let children = earlier.map(|entry| entry.children.clone()).unwrap_or_default();
            // So do an RGD's instances, which only the graph that they last had leaves as they are.
            let applied = earlier.and_then(|entry| entry.applied.clone()).filter(|_| key.is(RGD));
            let volumes = earlier.map(|entry| entry.volumes.clone()).unwrap_or_default();
            return Self { children, applied, volumes, ..Self::new(key.clone(), Origin::Created) };
        };
        let same = earlier
            .filter(|entry| entry.is_same_object(live) && marks::belongs_to(live, stack))
            .cloned();
        let entry = same
            .or_else(|| Self::recovered(live, stack))
            .unwrap_or_else(|| Self::new(key.clone(), Origin::Adopted));
        // What a refused delete would have taken along says nothing of a later one.
        let (dependents, orphans, orphans_dependents) = (Vec::new(), Vec::new(), false);
        Self { uid: Some(live.uid().to_owned()), dependents, orphans, orphans_dependents, ..entry }
    }

    pub fn is_same_object(&self, live: &Live) -> bool {
        self.uid.as_deref().is_none_or(|uid| uid == live.uid())
    }

    /// For a Namespace: whether the disposable mark counts.
    pub fn may_take_occupants(&self) -> bool {
        self.origin == Origin::Created && !self.spares_occupants
    }

    pub fn descendants(&self) -> impl Iterator<Item = &ObjectRef> {
        self.children.iter().chain(&self.dependents)
    }

    /// Whether a removal has anything to see to once the object itself is gone.
    pub fn has_remains(&self) -> bool {
        self.descendants().chain(&self.orphans).next().is_some()
            || !self.volumes.is_empty()
            || self.generated_kind().is_some()
    }

    pub fn generated_kind(&self) -> Option<&GroupKind> {
        self.defines.as_ref().filter(|_| self.key.is(RGD))
    }
}
