//! Reading and writing objects behind the product's back.
//!
//! A reference is `Kind/name`, which is in `$NS` if the kind is namespaced, or
//! `Kind/namespace/name`, or a path that begins with `/`. A kind is a built-in one, kro's or of
//! `$GROUP`, unless it is written `Kind.group`.

use super::{Case, eventually};
use crate::api::{Resource, objects_in};
use crate::wait::OrFail;
use anyhow::Context;
use serde_json::{Value, json};
use slipway_policy::kubernetes::object::Object;

impl Case {
    /// Reads an object. Returns `None` if it is absent, or if its kind is not served.
    #[track_caller]
    pub fn find(&self, reference: &str) -> Option<Object> {
        self.api().get(&self.path_if_served(reference)?).or_fail()
    }

    #[track_caller]
    pub fn get(&self, reference: &str) -> Object {
        self.find(reference)
            .with_context(|| format!("{} is not there", self.expand(reference)))
            .or_fail()
    }

    #[track_caller]
    pub fn exists(&self, reference: &str) -> bool {
        self.find(reference).is_some()
    }

    /// Lists a collection, given as `Kind` for the objects in `$NS`, as `Kind/namespace`, or as a
    /// path.
    #[track_caller]
    pub fn list(&self, collection: &str) -> Vec<Object> {
        let collection = self.expand(collection);
        let path = match collection.split_once('/').unwrap_or((&collection, &self.names.namespace))
        {
            ("", _) => Some(collection.clone()),
            (kind, namespace) => self.resource(kind).map(|kind| kind.collection(Some(namespace))),
        };
        let Some(path) = path else { return Vec::new() };
        self.api().list(&path).or_fail()
    }

    /// Waits until the object is there and passes the check.
    #[track_caller]
    pub fn await_object(&self, reference: &str, check: impl Fn(&Object) -> bool) -> Object {
        let what = format!("{} is as expected", self.expand(reference));
        eventually(&what, || self.find(reference).filter(&check))
    }

    #[track_caller]
    pub fn await_gone(&self, reference: &str) {
        eventually(&format!("{} is gone", self.expand(reference)), || !self.exists(reference));
    }

    /// Makes `$NS`, as someone other than the product.
    #[track_caller]
    pub fn create_namespace(&self) {
        self.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NS}}");
        // Pods are refused until it is there.
        self.await_object("ServiceAccount/default", |_| true);
    }

    /// Calls [`apply_as`](Self::apply_as) with the field manager `tester`.
    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        self.apply_as("tester", yaml);
    }

    /// Applies each object in turn, with force, and in `$NS` if it needs a namespace and has none.
    #[track_caller]
    pub fn apply_as(&self, manager: &str, yaml: &str) {
        for mut object in self.objects(yaml) {
            let served = || self.api().resource_of(&object).or_fail();
            let resource = eventually(&format!("{} is served", object.kind()), served);
            if resource.is_namespaced && object.namespace().is_none() {
                object.set(&["metadata", "namespace"], self.names.namespace.as_str());
            }
            self.api().install(&self.expand(manager), &object).or_fail();
        }
    }

    /// Sends a merge patch, or a JSON patch if it is an array, as the field manager `tester`.
    #[track_caller]
    pub fn patch(&self, reference: &str, patch: Value) -> Object {
        let patch = serde_json::from_str(&self.expand(&patch.to_string())).or_fail();
        self.api().patch(&self.path(reference), &patch).or_fail()
    }

    /// Merges these fields into the object's status.
    #[track_caller]
    pub fn patch_status(&self, reference: &str, status: Value) -> Object {
        self.patch(&format!("{}/status", self.path(reference)), json!({"status": status}))
    }

    /// Asks for a background deletion, and does not wait for it.
    #[track_caller]
    pub fn delete(&self, reference: &str) {
        let options = json!({"propagationPolicy": "Background"});
        let was_there = self.api().delete(&self.path(reference), &options).or_fail();
        assert!(was_there, "{} is not there", self.expand(reference));
    }

    /// Parses a manifest.
    #[track_caller]
    pub fn objects(&self, yaml: &str) -> Vec<Object> {
        objects_in(&self.names.expand_block(yaml)).or_fail()
    }

    #[track_caller]
    pub fn path(&self, reference: &str) -> String {
        self.path_if_served(reference)
            .with_context(|| format!("the kind of {reference} is not served"))
            .or_fail()
    }

    #[track_caller]
    fn path_if_served(&self, reference: &str) -> Option<String> {
        let reference = self.expand(reference);
        let (kind, namespace, name) = match reference.split('/').collect::<Vec<_>>()[..] {
            ["", ..] => return Some(reference),
            [kind, name] => (kind, self.names.namespace.as_str(), name),
            [kind, namespace, name] => (kind, namespace, name),
            _ => panic!("{reference:?} is neither Kind/name nor Kind/namespace/name"),
        };
        Some(self.resource(kind)?.path(Some(namespace), name))
    }

    #[track_caller]
    fn resource(&self, kind: &str) -> Option<Resource> {
        let (kind, group) = match kind {
            "CRD" => ("CustomResourceDefinition", None),
            "RGD" => ("ResourceGraphDefinition", None),
            _ => kind.split_once('.').map_or((kind, None), |(kind, group)| (kind, Some(group))),
        };
        let wanted = |Resource { kind: served, .. }: &Resource| {
            let is_implied = served.is_built_in()
                || served.group.ends_with("kro.run")
                || served.group == self.names.group;
            served.kind.eq_ignore_ascii_case(kind)
                && group.map_or(is_implied, |group| group == served.group)
        };
        self.api().resource(wanted).or_fail()
    }
}
