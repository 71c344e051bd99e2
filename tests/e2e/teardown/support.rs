//! Manifests and assertions that the teardown tests share.

use jiff::Timestamp;
use slipway_tests::harness::*;
use slipway_tests::proxy::{FaultProxy, Request, Verdict};
use std::sync::atomic::{AtomicBool, Ordering};

pub const CREATED_BY: &str = "slipway.dev/created-by";
pub const FINALIZER: &str = "example.com/hold";
pub const NAMESPACE: &str = "{apiVersion: v1, kind: Namespace, metadata: {name: $NS}}";
pub const DISPOSABLE: &str = "{apiVersion: v1, kind: Namespace,
  metadata: {name: $NS, labels: {slipway.dev/disposable: 'true'}}}";
pub const CONFIG: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: config, namespace: $NS}}";
/// Another team's.
pub const STRANGER: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: theirs, namespace: $NS}}";
pub const CLAIM: &str = "{apiVersion: v1, kind: PersistentVolumeClaim,
  metadata: {name: data, namespace: $NS},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";

pub fn bundle(documents: &[&str]) -> String {
    documents.iter().map(|document| format!("---\n{document}\n")).collect()
}

/// An object with nothing but metadata, in `$NS`. `more` is further metadata.
pub fn bare(api_version: &str, kind: &str, name: &str, more: &str) -> String {
    let metadata = format!("name: '{name}', namespace: $NS, {more}");
    format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{{metadata}}}}}")
}

pub fn widget(name: &str) -> String {
    bare("$GROUP/v1", "Widget", name, "")
}

pub fn crd(group: &str, kind: &str) -> String {
    let plural = kind.to_lowercase() + "s";
    format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {{name: {plural}.{group}, annotations: {{api-approved.kubernetes.io: unapproved}}}},
  spec: {{group: {group}, scope: Namespaced, names: {{kind: {kind}, plural: {plural}}},
    versions: [{{name: v1, served: true, storage: true, schema: {{openAPIV3Schema:
      {{type: object, description: first, x-kubernetes-preserve-unknown-fields: true}}}}}}]}}}}"
    )
}

pub fn workload(kind: &str, name: &str, namespace: &str, account: &str) -> String {
    format!(
        "{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: {name}, namespace: {namespace}}},
  spec: {{selector: {{matchLabels: {{app: {name}}}}}, template: {{metadata: {{labels: {{app: {name}}}}},
    spec: {{serviceAccountName: {account}, containers: [{{name: main, image: '$IMAGE'}}]}}}}}}}}"
    )
}

pub fn service(name: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: {name}, namespace: $NS}},
  spec: {{selector: {{app: {name}}}, ports: [{{port: 443}}]}}}}"
    )
}

/// A ServiceAccount, with a ClusterRole and its binding that are both called `$STACK`.
pub fn account_with_rights(name: &str, namespace: &str, group: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {name}, namespace: {namespace}}}}}
---
{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: $STACK}},
  rules: [{{apiGroups: ['{group}'], resources: ['*'], verbs: ['*']}}]}}
---
{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {{name: $STACK}},
  roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $STACK}},
  subjects: [{{kind: ServiceAccount, name: {name}, namespace: {namespace}}}]}}"
    )
}

/// Puts a finalizer on the object, under the field manager `tester`. The test stands in for the
/// controller that would take it off.
pub fn hold(t: &Case, reference: &str) {
    t.patch(reference, json!({"metadata": {"finalizers": [FINALIZER]}}));
}

pub fn finalize(t: &Case, reference: &str) {
    t.patch(reference, json!({"metadata": {"finalizers": null}}));
}

pub fn renew_lease(t: &Case, name: &str, renewed: Timestamp, seconds: u32) {
    t.apply(&format!(
        "{{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {{name: {name}}}, spec:
          {{holderIdentity: pod, leaseDurationSeconds: {seconds}, renewTime: '{renewed:.6}'}}}}"
    ));
}

pub fn is_terminating(object: &Object) -> bool {
    !object.at("/metadata/deletionTimestamp").is_null()
}

#[track_caller]
pub fn assert_standing(t: &Case, references: &[&str]) {
    for reference in references {
        assert!(!is_terminating(&t.get(reference)), "{reference} is being deleted");
    }
}

#[track_caller]
pub fn assert_gone(t: &Case, references: &[&str]) {
    for reference in references {
        assert!(!t.exists(reference), "{reference} is still there");
    }
}

pub const RECORD: &str = "Secret/slipway-system/slipway.$STACK";

/// A teardown's JSON report.
pub struct Report {
    pub json: Value,
    names: Names,
}

impl Report {
    #[track_caller]
    pub fn of(t: &Case, run: &Run) -> Self {
        Self { json: run.json(), names: t.names.clone() }
    }

    /// `Kind/name` of each item in the list, sorted.
    pub fn names(&self, list: &str) -> Vec<String> {
        let mut names: Vec<_> = self.json.items(&format!("/{list}")).iter().map(name_of).collect();
        names.sort();
        names
    }

    #[track_caller]
    pub fn lists(&self, list: &str, expected: &[&str]) -> &Self {
        let mut expected: Vec<_> = expected.iter().map(|name| self.names.expand(name)).collect();
        expected.sort();
        assert_eq!(self.names(list), expected, "{list} in {:#}", self.json);
        self
    }

    #[track_caller]
    pub fn item(&self, list: &str, name: &str) -> &Value {
        let (items, name) = (self.json.items(&format!("/{list}")), self.names.expand(name));
        let found = items.iter().find(|item| name_of(item) == name);
        found.unwrap_or_else(|| panic!("{name} is not {list} in {:#}", self.json))
    }

    #[track_caller]
    pub fn explains(&self, list: &str, name: &str, words: &str) -> &Self {
        let reason = self.item(list, name).text_or_empty("/reason");
        assert!(reason.contains(&self.names.expand(words)), "{words:?} is not in {reason:?}");
        self
    }

    /// Some line of `next`, `escapes` or `warnings` has these words.
    #[track_caller]
    pub fn has_line(&self, list: &str, words: &str) -> &Self {
        let (lines, words) = (self.json[list].to_string(), self.names.expand(words));
        assert!(lines.contains(&words), "{words:?} is not in {list} of {:#}", self.json);
        self
    }
}

fn name_of(item: &Value) -> String {
    format!("{}/{}", item.text_or_empty("/kind"), item.text_or_empty("/name"))
}

#[track_caller]
pub fn preview(t: &Case, flags: &[&str]) -> Report {
    Report::of(t, &t.command(&["teardown", "$STACK", "-o", "json"]).args(flags).run().exits(2))
}

#[track_caller]
pub fn teardown(t: &Case, flags: &[&str], exit: i32) -> Report {
    Report::of(t, &t.teardown(&[flags, &["-o", "json"]].concat()).exits(exit))
}

/// Tears down, and checks that the preview foretold the result.
#[track_caller]
pub fn foretold_teardown(t: &Case, flags: &[&str], exit: i32) -> Report {
    let (before, after) = (preview(t, flags), teardown(t, flags, exit));
    for list in ["deleted", "retained", "blocked", "leftBehind"] {
        let both = format!("{:#}\n{:#}", before.json, after.json);
        assert_eq!(before.names(list), after.names(list), "{list} differs in\n{both}");
    }
    assert_eq!(before.json["escapes"], after.json["escapes"]);
    after
}

/// Each group's deletes, given as `plural/name`, were all asked for before any of the next group's.
#[track_caller]
pub fn assert_deleted_in_order(t: &Case, groups: &[&[&str]]) {
    let deletes: Vec<String> = t
        .take_audit()
        .iter()
        .filter(|entry| entry.user == "admin" && entry.verb == "delete" && entry.is_write())
        .map(|entry| format!("{}/{}", entry.resource, entry.name))
        .collect();
    let place = |name: &&str| {
        let place = deletes.iter().position(|delete| *delete == t.expand(name));
        place.unwrap_or_else(|| panic!("{name} is not among {deletes:#?}"))
    };
    for pair in groups.windows(2) {
        let (last, next) = (pair[0].iter().map(place).max(), pair[1].iter().map(place).min());
        assert!(last < next, "{:?} must go before {:?} in {deletes:#?}", pair[0], pair[1]);
    }
}

/// A worker of the test's own, whose requests pass through a proxy.
pub fn proxied_worker(t: &Case) -> (FaultProxy, Running) {
    let proxy = t.proxy();
    let worker = t.worker_with(|worker| worker.access(&proxy.access));
    (proxy, worker)
}

/// Lets `act` decide on the first write to this path.
pub fn on_first_write(
    proxy: &FaultProxy,
    path: String,
    act: impl Fn(&Request) -> Verdict + Send + Sync + 'static,
) {
    let is_spent = AtomicBool::new(false);
    proxy.on_request(move |request| {
        let is_it = request.is_write() && request.path == path;
        if is_it && !is_spent.swap(true, Ordering::SeqCst) { act(request) } else { Verdict::Pass }
    });
}
