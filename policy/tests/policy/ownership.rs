//! The gate that every delete passes.

use crate::support::{live, seeded, stack};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use slipway_policy::kro;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::removal::{KeepReason, may_delete};
use slipway_policy::stack::inventory::{Entry, EntryOrigin};
use slipway_policy::stack::marks;

const KEEP_MARKS: [(&str, &str); 5] = [
    (marks::KEEP, "true"),
    ("helm.sh/resource-policy", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("argocd.argoproj.io/sync-options", "Validate=false, Prune=false"),
    ("argocd.argoproj.io/sync-options", "Delete=false"),
];

/// The metadata of an object that a stack has applied.
fn member(name: &str) -> Value {
    json!({
        "labels": {marks::STACK: name, marks::RECORD_NAMESPACE: "records"},
        "managedFields": [{"manager": stack(name).manager(), "operation": "Apply"}],
    })
}

fn entry(live: &Live, origin: EntryOrigin, uid: Option<&str>) -> Entry {
    Entry { uid: uid.map(str::to_owned), ..Entry::new(live.key.clone(), origin) }
}

fn verdict(live: &Live, origin: EntryOrigin) -> Result<(), KeepReason> {
    may_delete(&stack("ours"), &entry(live, origin, Some(live.uid())), live)
}

/// Mostly the first, so that whole proofs and near misses are both common.
fn mostly<T: Clone + std::fmt::Debug + 'static>(all: &[T]) -> impl Strategy<Value = T> + use<T> {
    prop_oneof![3 => Just(all[0].clone()), 1 => select(all[1..].to_vec())]
}

fn keep_mark() -> impl Strategy<Value = Option<(&'static str, (&'static str, &'static str))>> {
    prop::option::weighted(0.25, (select(&["labels", "annotations"]), select(&KEEP_MARKS)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]

    #[test]
    fn a_member_goes_only_with_record_mark_and_field_manager(
        id in select(&["ConfigMap/n/x", "Deployment/n/x", "Widget/n/x", "ClusterRole/x"]),
        origin in select(vec![EntryOrigin::Created, EntryOrigin::Adopted]),
        uid in mostly(&["same", "unknown", "other"]),
        name in mostly(&["ours", "theirs", ""]),
        records in mostly(&["records", "elsewhere", ""]),
        manager in mostly(&["slipway:ours", "slipway:theirs", "kubectl"]),
        write in mostly(&[("Apply", ""), ("Update", ""), ("Apply", "status")]),
        keep in keep_mark(),
    ) {
        let mut metadata = json!({
            "labels": {marks::STACK: name, marks::RECORD_NAMESPACE: records},
            "managedFields": [{"manager": manager, "operation": write.0, "subresource": write.1}],
        });
        if let Some((map, (mark, value))) = keep {
            metadata[map][mark] = value.into();
        }
        let live = live(id, metadata);
        let recorded = (uid != "unknown").then_some(if uid == "same" { id } else { uid });
        let is_proven = uid != "other"
            && (name, records, manager, write) == ("ours", "records", "slipway:ours", ("Apply", ""));
        let verdict = may_delete(&stack("ours"), &entry(&live, origin, recorded), &live);
        prop_assert_eq!(verdict.is_ok(), is_proven && keep.is_none(), "{:?}", verdict);
    }

    #[test]
    fn a_definition_goes_only_with_its_custodian_and_last_holder(
        id in select(&["Namespace/x", "CustomResourceDefinition/x", "ResourceGraphDefinition/x"]),
        is_same in mostly(&[true, false]),
        holders in mostly(&[&["ours"][..], &[], &["theirs"], &["ours", "theirs"]]),
        creator in mostly(&[Some("ours"), Some("theirs"), None]),
        heir in mostly(&[None, Some("ours"), Some("theirs")]),
        keep in keep_mark(),
    ) {
        let mut metadata = json!({"managedFields": member("ours")["managedFields"]});
        for holder in holders {
            metadata["labels"][marks::holder_label(&stack(holder))] = "contents".into();
        }
        for (mark, name) in [(marks::CREATED_BY, creator), (marks::INHERITED_BY, heir)] {
            if let Some(name) = name {
                metadata["annotations"][mark] = stack(name).to_string().into();
            }
        }
        if let Some((map, (mark, value))) = keep {
            metadata[map][mark] = value.into();
        }
        let live = live(id, metadata);
        let entry = entry(&live, EntryOrigin::Created, Some(if is_same { id } else { "other" }));
        let is_custodian = creator.is_some() && heir.or(creator) == Some("ours");
        let may_go = is_same && holders == ["ours"] && is_custodian && keep.is_none();
        prop_assert_eq!(may_delete(&stack("ours"), &entry, &live).is_ok(), may_go);
    }
}

#[test]
fn each_hold_has_its_reason() {
    let claim = live("PersistentVolumeClaim/n/x", member("ours"));
    assert_eq!(verdict(&claim, EntryOrigin::Created), Ok(()));
    assert_eq!(verdict(&claim, EntryOrigin::Adopted), Err(KeepReason::AdoptedClaim));

    let moved = live("ConfigMap/n/x", member("theirs"));
    assert_eq!(verdict(&moved, EntryOrigin::Created), Err(KeepReason::TakenOver(stack("theirs"))));

    let unmarked = live("ConfigMap/n/x", json!({}));
    let stripped = verdict(&unmarked, EntryOrigin::Created).unwrap_err();
    assert!(matches!(stripped, KeepReason::Unproven(_)) && !stripped.ends_ownership());
    for uid in [None, Some("earlier")] {
        let entry = entry(&unmarked, EntryOrigin::Created, uid);
        assert_eq!(may_delete(&stack("ours"), &entry, &unmarked), Err(KeepReason::Recreated));
    }
}

#[test]
fn a_generated_crd_goes_only_with_the_graph_that_it_names() {
    for (labels, may_go) in [
        (json!({kro::RGD_NAME: "app"}), true),
        (json!({kro::RGD_NAME: "other"}), false),
        (json!({kro::RGD_NAME: "app", marks::holder_label(&stack("theirs")): "x"}), false),
        (json!({kro::RGD_NAME: "app", marks::KEEP: "true"}), false),
        (json!({}), false),
    ] {
        let crd = live("CustomResourceDefinition/apps.kro.run", json!({"labels": labels}));
        assert_eq!(
            verdict(&crd, EntryOrigin::GeneratedBy("app".to_owned())).is_ok(),
            may_go,
            "{labels}"
        );
    }
}

#[test]
fn the_only_recreated_object_that_goes_is_an_instance_that_kro_made() {
    let write = |manager, field: &str| json!({"manager": manager, "fieldsV1": {field: {}}});
    for (writes, may_go) in [
        (json!([write("kro.run/labeller", "f:metadata")]), true),
        (json!([write("kro.run/labeller", "f:spec")]), false),
        (json!([write("kro.run/labeller", "f:metadata"), write("kubectl", "f:metadata")]), false),
        (json!([]), false),
    ] {
        let instance = live("App/n/x", json!({"managedFields": writes}));
        let entry = entry(&instance, EntryOrigin::Created, Some("earlier"));
        assert_eq!(may_delete(&stack("ours"), &entry, &instance).is_ok(), may_go, "{writes}");
    }
}
