//! What keeps a namespace.

use crate::support::{at, bare, catalog, object, stack};
use serde_json::{Value, json};
use slipway_policy::kro;
use slipway_policy::kubernetes::catalog::ResourceScope;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::removal::occupancy::*;
use slipway_policy::stack::marks;

const GOING: &str = "Deployment/n/web";

fn with(id: &str, metadata: Value) -> Object {
    object(id, json!({"metadata": metadata}))
}

fn owned(id: &str, owners: &[&str]) -> Object {
    with(
        id,
        json!({"ownerReferences": owners.iter().map(|uid| json!({"uid": uid})).collect::<Value>()}),
    )
}

fn lease(name: &str, holder: &str, renewed: i64, duration: i64) -> Object {
    let spec = json!({"holderIdentity": holder, "renewTime": at(renewed), "leaseDurationSeconds": duration});
    object(&format!("Lease/n/{name}"), json!({"metadata": {"resourceVersion": "2"}, "spec": spec}))
}

fn token(account: &str) -> Object {
    let metadata = json!({"annotations": {"kubernetes.io/service-account.name": account}});
    let fields = json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"});
    object(&format!("Secret/n/{account}"), fields)
}

fn ignored(objects: &[Object]) -> IgnoredOccupants {
    let extra = json!([{"kind": "Secret", "name": "pull-*", "label": "injected=yes"}]);
    IgnoredOccupants::new(
        &serde_json::from_value::<Vec<Injected>>(extra).unwrap(),
        &catalog(objects),
    )
}

#[test]
fn each_object_is_an_occupant_or_departing_or_nobody() {
    let managed = || json!({"labels": {"endpoints.kubernetes.io/managed-by": "controller"}});
    let theirs = json!({"labels": {marks::STACK: "theirs", marks::RECORD_NAMESPACE: "records"}});
    let operator = |name: &str, labels: Value| {
        let metadata = json!({"name": name, "namespace": "n", "uid": name, "labels": labels});
        let (version, kind) = ("operators.coreos.com/v1alpha1", "ClusterServiceVersion");
        Object(json!({"apiVersion": version, "kind": kind, "metadata": metadata}))
    };
    let nobody = [
        bare(GOING),
        bare("ServiceAccount/n/default"),
        bare("Event/n/anything"),
        with("Secret/n/pull-1", json!({"labels": {"injected": "yes"}})),
        bare("ResourceQuota/n/gke-resource-quotas"),
        with("ConfigMap/n/bundle", json!({"labels": {"trust.cert-manager.io/bundle": "bundle"}})),
        operator("copy", json!({"olm.copiedFrom": "operators"})),
        token("default"),
        lease("lapsed", "pod", -16, 15),
        lease("released", "", 0, 15),
    ];
    let departing = [
        owned("Pod/n/web", &["ReplicaSet/n/web"]),
        owned("ReplicaSet/n/web", &[GOING]),
        owned("Pod/n/orphan", &["vanished"]),
        with("ConfigMap/n/child", json!({"labels": {kro::INSTANCE_ID: "vanished"}})),
        with("Pod/n/ending", json!({"deletionTimestamp": at(0)})),
        with("Endpoints/n/gone", managed()),
        token("gone"),
        lease("silent", "pod", -5, 15),
    ];
    let occupants = [
        bare("PersistentVolumeClaim/n/data"),
        bare("ServiceAccount/n/builder"),
        token("builder"),
        operator("installed", json!({})),
        bare("Secret/n/pull-2"),
        bare("Service/n/stays"),
        with("Endpoints/n/stays", managed()),
        bare("Endpoints/n/by-hand"),
        owned("ConfigMap/n/shared", &[GOING, "Service/n/stays"]),
        with("Widget/n/stuck", json!({"deletionTimestamp": at(0), "finalizers": ["x"]})),
        with("ConfigMap/n/kube-root-ca.crt", json!({"annotations": {marks::KEEP: "true"}})),
        with("ConfigMap/n/istio-ca-root-cert", theirs),
        lease("renewed", "pod", -5, 15),
        lease("long", "pod", 0, i64::MAX),
    ];
    let all = [&nobody[..], &departing, &occupants].concat();
    let whole = all.iter().filter(|object| needs_body(&Live::of(object)));
    let seen = [("Lease/n/silent", "2"), ("Lease/n/renewed", "1")];
    let census = OccupancyCheck {
        stack: &stack("ours"),
        ignored: &ignored(&all),
        going: &[GOING.to_owned()].into(),
        seen: &seen.map(|(uid, version)| (uid.to_owned(), version.to_owned())).into(),
        now: at(0),
    }
    .census(NamespaceContents {
        objects: all.iter().map(Live::of).collect(),
        bodies: whole.map(|object| (object.key(), object.clone())).collect(),
        vanished_owners: ["vanished".to_owned()].into(),
    });
    for (found, expected) in [(census.departing, &departing[..]), (census.occupants, &occupants)] {
        assert_eq!(
            found.iter().map(Live::uid).collect::<Vec<_>>(),
            expected.iter().map(Object::uid).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_kind_is_listed_unless_none_of_it_can_count() {
    let objects = ["ConfigMap/n/x", "Event/n/x", "Namespace/x", "Secret/n/x"].map(bare);
    let (catalog, ignored) = (catalog(&objects), ignored(&objects));
    let listed = catalog.resources().filter(|resource| {
        resource.scope == ResourceScope::Namespaced && ignored.must_list(resource)
    });
    assert_eq!(
        listed.map(|resource| &resource.plural).collect::<Vec<_>>(),
        ["configmaps", "secrets"]
    );
}
