//! The Secrets or ConfigMaps in which Helm stores a release, one for each revision.

use super::ReleaseId;
use crate::identity::{CONFIG_MAP, ObjectKey, SECRET};
use crate::kubernetes::catalog::{Catalog, ResourceScope};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::Object;
use crate::manifest::{Document, ManifestFault, Reader};
use crate::stack::inventory::EntryRole;
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;

pub(super) const PREFIX: &str = "sh.helm.release.v1.";
/// The label by which Helm finds its records.
pub const OWNER: &str = "owner";
pub const OWNER_HELM: &str = "helm";
/// The `owner` of a record that a stack has taken over, which hides it from Helm.
pub const OWNER_SLIPWAY: &str = "slipway";

/// Whether the object is the record of a revision, whoever its owner is now.
pub fn is_record(live: &Live) -> bool {
    (live.key.is(SECRET) || live.key.is(CONFIG_MAP))
        && live.key.name.starts_with(PREFIX)
        && live.label(OWNER).is_some_and(|owner| [OWNER_HELM, OWNER_SLIPWAY].contains(&owner))
}

pub fn version_of(record: &Live) -> u32 {
    record.label("version").and_then(|it| it.parse().ok()).unwrap_or(0)
}

/// Whether a release is installed. Its newest record decides, however its last operation ended.
pub fn is_installed(records: &[Live]) -> bool {
    let newest = records.iter().max_by_key(|record| version_of(record));
    newest.is_some_and(|record| record.label("status") != Some("uninstalled"))
}

/// The contents of one record. Go writes an empty list or map as null.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct RecordedRevision {
    info: RecordedInfo,
    chart: RecordedChart,
    config: Option<Map<String, Value>>,
    manifest: String,
    hooks: Option<Vec<RecordedHook>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct RecordedInfo {
    first_deployed: String,
    status: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct RecordedChart {
    files: Option<Vec<RecordedFile>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct RecordedFile {
    name: String,
    data: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct RecordedHook {
    manifest: String,
}

impl RecordedRevision {
    fn hook_manifests(&self) -> impl Iterator<Item = &str> {
        self.hooks.iter().flatten().map(|hook| hook.manifest.as_str())
    }
}

/// A Helm release, read from all of its records.
#[derive(Debug)]
pub struct RecordedRelease {
    pub id: ReleaseId,
    /// The metadata of the records, oldest first.
    pub records: Vec<Live>,
    /// The contents of the records, newest first.
    pub revisions: Vec<RecordedRevision>,
    /// Whether to count what an uninstall may have left. Helm ends a release even if its wait times
    /// out.
    pub counts_remnants: bool,
}

impl RecordedRelease {
    pub fn is_installed(&self) -> bool {
        is_installed(&self.records)
    }

    pub fn version(&self) -> u32 {
        self.records.last().map_or(0, version_of)
    }

    /// The revisions whose objects may be in the cluster: the newest, back to the last that was
    /// deployed in full.
    fn live_revisions(&self) -> &[RecordedRevision] {
        if !self.is_installed() {
            return self.revisions.get(..usize::from(self.counts_remnants)).unwrap_or_default();
        }
        let is_base =
            |it: &RecordedRevision| ["deployed", "uninstalling"].contains(&it.info.status.as_str());
        let deployed = self.revisions.iter().position(is_base);
        deployed.map_or(&self.revisions, |last| &self.revisions[..=last])
    }

    /// The revision that `helm upgrade` would build on.
    fn current(&self) -> Option<&RecordedRevision> {
        let standing = self.live_revisions();
        standing.iter().find(|it| it.info.status == "deployed").or(standing.first())
    }

    /// Returns the values that the user gave the release.
    pub fn values(&self) -> Map<String, Value> {
        self.current().and_then(|revision| revision.config.clone()).unwrap_or_default()
    }

    /// Returns the objects and hooks of the newest revision.
    pub fn documents(&self) -> (Vec<Document>, Vec<ManifestFault>) {
        let newest = self.live_revisions().first().into_iter();
        self.read(newest.flat_map(|it| it.hook_manifests().chain([it.manifest.as_str()])))
    }

    fn read<'t>(
        &self,
        texts: impl Iterator<Item = &'t str>,
    ) -> (Vec<Document>, Vec<ManifestFault>) {
        let mut reader = Reader::default();
        for text in texts {
            reader.read(&format!("the record of {}", self.id), text.as_bytes());
        }
        reader.finish()
    }

    /// Returns every object that the release may have created, and the faults in its manifests. A
    /// chart may render a hook only for its install, so the hooks of all revisions count.
    pub fn objects(
        &self,
        catalog: &Catalog,
    ) -> (BTreeMap<ObjectKey, EntryRole>, Vec<ManifestFault>) {
        let mut objects = BTreeMap::new();
        let mut all_faults = Vec::new();
        let mut add = |(documents, mut faults): (Vec<Document>, Vec<ManifestFault>), listing| {
            let keys = documents.iter().filter_map(|it| self.key_of(&it.object.parse(), catalog));
            objects.extend(keys.map(|key| (key, listing)));
            all_faults.append(&mut faults);
        };
        for revision in
            self.revisions.iter().filter(|_| self.is_installed() || self.counts_remnants)
        {
            add(self.read(revision.hook_manifests()), EntryRole::Hook);
        }
        for revision in self.live_revisions() {
            add(self.read([revision.manifest.as_str()].into_iter()), EntryRole::Declared);
        }
        (objects, all_faults)
    }

    fn key_of(&self, object: &Object, catalog: &Catalog) -> Option<ObjectKey> {
        let kind = object.group_kind();
        let namespace = match catalog.get(&kind).map(|resource| resource.scope) {
            Some(ResourceScope::Cluster) => None,
            _ => object.namespace().or(Some(&self.id.namespace)),
        };
        (!object.name().is_empty()).then(|| kind.named(namespace, object.name()))
    }

    pub fn first_deployed(&self) -> Option<Timestamp> {
        self.current()?.info.first_deployed.parse().ok()
    }

    /// Returns the CRDs in the `crds/` of the release's charts. A record does not have those of a
    /// subchart.
    pub fn crds(&self) -> Vec<Object> {
        let files = self.revisions.iter().flat_map(|it| it.chart.files.iter().flatten());
        let mut reader = Reader::default();
        for file in files.filter(|file| file.name.starts_with("crds/")) {
            let bytes = BASE64_STANDARD.decode(file.data.as_deref().unwrap_or_default());
            reader.read(&file.name, &bytes.unwrap_or_default());
        }
        reader.finish().0.iter().map(|document| document.object.parse()).collect()
    }
}
