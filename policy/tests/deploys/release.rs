//! The releases that the stack is deployed from.

use serde_json::json;
use slipway_policy::bundle::Bundle;
use slipway_policy::hook::HookOperation;
use slipway_policy::identity::{Digest, ObjectKey};
use slipway_policy::kubernetes::object::Object;
use slipway_policy::record::encode_lines;
use std::sync::LazyLock;

/// The waves that every release has.
pub const WAVES: [i32; 2] = [0, 1];
/// The hook that makes the database's password, and so must never meet an installed stack.
pub const PASSWORD: &str = "password";

pub struct Release {
    pub name: &'static str,
    pub digest: Digest,
    pub bundle: Bundle,
    /// The hook that must run before the release's code does.
    pub migration: Option<&'static str>,
}

const MIGRATES: &str = "pre-install,pre-upgrade";

/// The four releases. Two share their migration's name, and the third's has a name of its own.
pub static RELEASES: LazyLock<[Release; 4]> = LazyLock::new(|| {
    let password = (PASSWORD, "pre-install");
    [
        Release::new("one", Some("migrate"), &[password, ("announce", "post-install")]),
        Release::new("two", Some("migrate"), &[password, ("undo", "pre-rollback")]),
        Release::new("three", Some("migrate-three"), &[("warm-up", "post-upgrade")]),
        Release::new("four", None, &[]),
    ]
});

impl Release {
    fn new(name: &'static str, migration: Option<&'static str>, more: &[(&str, &str)]) -> Self {
        let hooks = migration.map(|it| (it, MIGRATES)).into_iter().chain(more.iter().copied());
        let mut objects = Vec::from_iter(hooks.map(|(name, events)| {
            let annotations = json!({"helm.sh/hook": events});
            let metadata = json!({"name": name, "namespace": "shop", "annotations": annotations});
            Object(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}))
        }));
        objects.sort_by_key(Object::key);
        let bundle = Bundle::decode(&encode_lines(&objects)).unwrap();
        Self { name, digest: Digest::of(name.as_bytes()), bundle, migration }
    }

    pub fn of(digest: &Digest) -> &'static Self {
        RELEASES.iter().find(|release| release.digest == *digest).unwrap()
    }

    pub fn has_hook(&self, key: &ObjectKey) -> bool {
        self.bundle.hooks.iter().any(|hook| hook.key == *key)
    }
}

/// A release's name, and the occasion that selects which of its hooks run.
pub type Call = (&'static str, HookOperation);
