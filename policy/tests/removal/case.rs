//! One removal, written as a row of a table. It is run against the model, and previewed too.

use crate::driver::{self, Report};
use crate::model::{Cluster, RENEWED};
use crate::objects::*;
use slipway_policy::bundle::{Manifest, ManifestMap};
use slipway_policy::kubernetes::object::Object;
use slipway_policy::removal::{Approved, Phase, RemovalPurpose, RemovalRequest, UnknownFact};
use slipway_policy::stack::inventory::{Entry, EntryOrigin, Inventory};
use std::collections::{BTreeMap, BTreeSet};

pub const CONFIG: &str = "ConfigMap/n/config";
pub const CLAIM: &str = "PersistentVolumeClaim/n/data";
pub const WEB: &str = "Deployment/n/web";
pub const SET: &str = "StatefulSet/n/db";
pub const HOME: &str = "Namespace/n";
pub const WIDGET: &str = "Widget/n/w";
pub const APP: &str = "App/n/one";

/// A removal to test: a teardown of all that has our marks or, once something is declared, a prune.
pub struct Case {
    pub cluster: Cluster,
    pub record: Inventory,
    declared: ManifestMap,
    pub request: RemovalRequest<'static>,
}

pub fn case(objects: impl IntoIterator<Item = Object>) -> Case {
    let (cluster, us) = (Cluster::of(objects), stack("ours"));
    let request = RemovalRequest::new(us.clone(), RemovalPurpose::Teardown);
    Case { record: cluster.inventory(&us), cluster, declared: BTreeMap::new(), request }
}

impl Case {
    pub fn declaring(mut self, manifest: Object) -> Self {
        self.request.purpose = RemovalPurpose::Prune;
        self.record.extend(Cluster::of([manifest.clone()]).inventory(&stack("ours")));
        self.declared.insert(manifest.key(), Manifest::of(&manifest));
        self.cluster.put(manifest);
        self
    }

    pub fn asking(mut self, change: impl FnOnce(&mut RemovalRequest)) -> Self {
        change(&mut self.request);
        self
    }

    pub fn approving(self, ids: &[&str]) -> Self {
        self.asking(|request| request.approved = Approved::Only(set(ids)))
    }

    pub fn replacing(self, id: &str) -> Self {
        let case = self.asking(|request| request.purpose = RemovalPurpose::Replace);
        case.recording(id, |entry| entry.phase = Some(Phase::Objects))
    }

    pub fn recording(mut self, id: &str, change: impl FnOnce(&mut Entry)) -> Self {
        let new =
            || Entry { uid: Some(id.to_owned()), ..Entry::new(key(id), EntryOrigin::Created) };
        change(self.record.entry(key(id)).or_insert_with(new));
        self
    }

    pub fn unreadable(mut self, id: &str, why: fn(String) -> UnknownFact) -> Self {
        self.cluster.unreadable.insert(key(id).kind, why("no".to_owned()));
        self
    }

    pub fn preview(&self) -> Report {
        let request = RemovalRequest { declared: &self.declared, ..self.request.clone() };
        driver::preview(&self.cluster, &request, &self.record)
    }

    pub fn run(&mut self) -> Report {
        let preview = self.preview();
        let request = RemovalRequest { declared: &self.declared, ..self.request.clone() };
        let can_foresee = self.cluster.all().all(|live| live.label(RENEWED).is_none());
        let report = driver::run(&mut self.cluster, &request, &mut self.record, |_| true);
        if can_foresee && report.blocked.is_empty() {
            assert_eq!(preview, report);
        }
        report
    }

    #[track_caller]
    pub fn deletes(mut self, ids: &[&str]) -> Report {
        let report = self.run();
        assert!(set(ids).is_subset(&self.cluster.destroyed), "{ids:?} in {report:#?}");
        report
    }

    /// Runs the removal, and asserts that the object survives and that some reason has these words.
    #[track_caller]
    pub fn keeps(mut self, id: &str, words: &str) -> Self {
        let report = self.run();
        assert!(!self.cluster.destroyed.contains(id), "{id} was deleted: {report:#?}");
        let mut keep_reasons = report.retained.values().chain(report.blocked.values().flatten());
        assert!(
            keep_reasons.any(|keep_reason| keep_reason.to_string().contains(words)),
            "{words:?} in {report:#?}"
        );
        self
    }

    #[track_caller]
    pub fn and_deleted(self, ids: &[&str]) {
        assert!(set(ids).is_subset(&self.cluster.destroyed), "{:?}", self.cluster.destroyed);
    }
}

pub fn set(ids: &[&str]) -> BTreeSet<String> {
    ids.iter().map(ToString::to_string).collect()
}

pub fn pod_of(workload: &str, using: &[&str]) -> Object {
    strangers("Pod/n/p").controlled_by(workload).using(using)
}
