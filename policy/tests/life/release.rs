//! The releases that the stack is deployed from.

use serde_json::{Value, json};
use slipway_policy::bundle::Bundle;
use slipway_policy::identity::{Digest, ObjectKey};
use slipway_policy::kubernetes::object::Object;
use slipway_policy::record::encode_lines;
use std::sync::LazyLock;

/// One of the objects that every release has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Definition,
    Volume,
    /// The account that the backup runs as.
    Account,
    Database,
}

impl Part {
    pub const IN_ORDER_OF_WRITES: [Self; 4] =
        [Self::Definition, Self::Volume, Self::Account, Self::Database];
    pub const IN_ORDER_OF_DELETES: [Self; 4] =
        [Self::Database, Self::Volume, Self::Definition, Self::Account];

    pub fn manifest(self) -> Object {
        match self {
            Self::Definition => Object(json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": "widgets.example.com"},
                "spec": {
                    "group": "example.com", "names": {"kind": "Widget"},
                    "versions": [{"name": "v1"}], "scope": "Namespaced",
                },
            })),
            Self::Volume => in_shop("v1", "PersistentVolumeClaim", "data", json!({})),
            Self::Account => in_shop("v1", "ServiceAccount", "backup", json!({})),
            Self::Database => in_shop("apps/v1", "Deployment", "database", json!({})),
        }
    }

    pub fn key(self) -> &'static ObjectKey {
        static KEYS: LazyLock<[ObjectKey; 4]> =
            LazyLock::new(|| Part::IN_ORDER_OF_WRITES.map(|part| part.manifest().key()));
        &KEYS[self as usize]
    }
}

pub struct Release {
    pub digest: Digest,
    pub bundle: Bundle,
    /// Whether the release has a pre-delete hook, which backs the database up.
    pub has_backup: bool,
}

pub static RELEASES: LazyLock<[Release; 3]> = LazyLock::new(|| {
    [Release::new("one", true), Release::new("two", true), Release::new("three", false)]
});

impl Release {
    fn new(name: &str, has_backup: bool) -> Self {
        let mut objects = Vec::from(Part::IN_ORDER_OF_WRITES.map(Part::manifest));
        if has_backup {
            let spec = json!({"template": {"spec": {"serviceAccountName": "backup"}}});
            let mut job = in_shop("batch/v1", "Job", "backup", spec);
            job.set(&["metadata", "annotations", "helm.sh/hook"], "pre-delete");
            objects.push(job);
        }
        objects.sort_by_key(Object::key);
        let bundle = Bundle::decode(&encode_lines(&objects)).unwrap();
        Self { digest: Digest::of(name.as_bytes()), bundle, has_backup }
    }

    pub fn of(digest: &Digest) -> &'static Self {
        RELEASES.iter().find(|release| release.digest == *digest).unwrap()
    }
}

fn in_shop(api_version: &str, kind: &str, name: &str, spec: Value) -> Object {
    let metadata = json!({"name": name, "namespace": "shop"});
    Object(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}))
}
