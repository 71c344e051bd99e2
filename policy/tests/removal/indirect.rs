//! Objects that go or stay because of another: its dependents, its occupants, and what it needs.

use crate::case::*;
use crate::driver;
use crate::objects::*;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::removal::{Approved, KeepReason, UnknownFact};
use slipway_policy::stack::inventory::{Entry, EntryOrigin, ObjectRef};
use slipway_policy::stack::marks;

fn known(id: &str) -> ObjectRef {
    ObjectRef { key: key(id), uid: id.to_owned() }
}

fn taking_occupants(objects: impl IntoIterator<Item = Object>) -> Case {
    case(objects.into_iter().chain([ours(HOME)])).asking(|it| it.delete_occupants = set(&["n"]))
}

#[test]
fn a_recorded_dependent_without_its_reference_is_swept_only_if_our_delete_orphaned_it() {
    let after_the_owner = |claim: Object, was_orphaned| {
        case([claim]).recording(SET, |entry| {
            entry.dependents = vec![known(CLAIM)];
            entry.orphans_dependents = was_orphaned;
        })
    };
    let mut released = after_the_owner(strangers(CLAIM), false);
    assert_eq!(released.run().deleted, set(&[]));
    assert_eq!(released.cluster.destroyed, set(&[]));
    assert!(released.record.is_empty(), "{:?}", released.record);

    after_the_owner(strangers(CLAIM), true).deletes(&[CLAIM]);
    after_the_owner(strangers(CLAIM).owned_by(SET), false).deletes(&[CLAIM]);
}

#[test]
fn a_deploy_forgets_the_dependents_that_a_delete_recorded() {
    let (live, us) = (Live::of(&ours(SET)), stack("ours"));
    let deployed = Entry::recovered(&live, &us).unwrap();
    let earlier =
        Entry { dependents: vec![known(CLAIM)], orphans_dependents: true, ..deployed.clone() };
    assert_eq!(Entry::intended(Some(&earlier), &live.key, Some(&live), &us), deployed);
    let created_again = Entry::intended(Some(&earlier), &live.key, None, &us);
    assert_eq!(created_again, Entry::new(key(SET), EntryOrigin::Created));
}

#[test]
fn a_pruned_namespace_stays_for_a_declared_object_that_is_no_occupant() {
    let account = "ServiceAccount/n/default";
    let declared = "ServiceAccount/n/default (this stack still declares it)";
    for home in [ours(HOME), ours(HOME).labelled(marks::DISPOSABLE, "true")] {
        case([home.clone()]).declaring(ours(account)).keeps(account, declared);
        let elsewhere = ours("ServiceAccount/away/default");
        case([home, ours(account)]).declaring(elsewhere).deletes(&[HOME]);
    }
}

#[test]
fn a_namespace_does_not_take_along_the_conversion_webhook_of_a_crd_that_stays() {
    let (hook, needs) = ("Service/n/hook", "Service/n/hook (CustomResourceDefinition");
    let converted = || with_conversion(crd(), "n", "hook");
    let with = |more: &[Object]| {
        taking_occupants([&[service(hook, WEB), ours(WEB).using(&[])], more].concat())
    };
    for id in [HOME, hook, WEB] {
        with(&[converted().kept()]).keeps(id, needs);
        with(&[converted(), strangers("Widget/away/w")]).keeps(id, needs);
        with(&[converted()]).asking(|it| it.keep_crds = true).keeps(id, needs);
    }
    taking_occupants([converted().kept(), strangers(hook)]).keeps(hook, needs);
    with(&[converted()]).deletes(&[HOME, hook, WEB, WIDGETS]);
    // The namespace controller could not list this Widget once the webhook had gone.
    with(&[converted(), strangers(WIDGET)]).keeps(hook, needs);
}

/// An adopted Widget with a keep mark, whose pod mounts one of the stack's two ConfigMaps.
fn with_a_widget_to_let_go() -> Case {
    let made = [strangers(WEB).controlled_by(WIDGET), pod_of(WEB, &[CONFIG])];
    case([ours(WIDGET).kept(), ours(CONFIG), ours("ConfigMap/n/unused")].into_iter().chain(made))
        .recording(WIDGET, |entry| entry.origin = EntryOrigin::Adopted)
}

#[test]
fn the_pod_of_a_custom_resource_that_was_let_go_keeps_what_it_mounts_in_a_later_phase() {
    let after = with_a_widget_to_let_go().keeps(CONFIG, "pod p of Widget");
    assert_eq!(after.record.keys().collect::<Vec<_>>(), [&key(CONFIG)]);
    assert_eq!(after.cluster.destroyed, set(&["ConfigMap/n/unused"]));
}

#[test]
fn what_such_a_pod_may_mount_stays_if_pods_cannot_be_listed_when_its_owner_is_let_go() {
    let Case { mut cluster, mut record, request, .. } =
        with_a_widget_to_let_go().unreadable("Pod/n/p", UnknownFact::Failed);
    // To forget it is the next phase's first step, and from then on pods can be listed.
    let gone = key("Secret/n/gone");
    record.insert(gone.clone(), Entry::new(gone, EntryOrigin::Created));
    let report = driver::run(&mut cluster, &request, &mut record, |cluster| {
        let is_let_go = |live: &Live| live.uid() == WIDGET && live.label(marks::STACK).is_none();
        if cluster.all().any(is_let_go) {
            cluster.unreadable.clear();
        }
        true
    });
    assert!(!record.contains_key(&key(WIDGET)) && cluster.unreadable.is_empty());
    assert!(!cluster.destroyed.contains(CONFIG), "{report:#?}");
    assert!(matches!(report.retained[CONFIG], KeepReason::Doubt(_)), "{report:#?}");
}

#[test]
fn a_preview_lists_the_children_that_an_occupying_instance_has_elsewhere() {
    let (role, database) = ("ClusterRole/made", "StatefulSet/away/db");
    let claim = "PersistentVolumeClaim/away/data";
    let kinds = "ClusterRole.rbac.authorization.k8s.io,ConfigMap,StatefulSet.apps";
    let occupied = || {
        let children = [role, database, CONFIG].map(|id| strangers(id).child_of(APP));
        let others =
            [strangers(APP).reconciled(kinds, "away"), strangers(claim).owned_by(database)];
        taking_occupants(children.into_iter().chain(others))
    };
    let shown = occupied().preview().deleted;
    assert_eq!(shown, set(&[HOME, APP, CONFIG, role, database, claim]));

    let mut approved = occupied().asking(|it| it.approved = Approved::Only(shown.clone()));
    assert_eq!(approved.run().deleted, shown);
    assert_eq!(approved.cluster.destroyed, shown);
    assert!(approved.record.is_empty(), "{:?}", approved.record);

    occupied().approving(&[HOME, APP, CONFIG, database, claim]).keeps(role, "approved");
}

#[test]
fn a_claim_with_another_owner_that_stays_needs_no_approval() {
    for other in [strangers(WEB), ours(WEB).kept()] {
        let shared =
            || case([ours(SET), other.clone(), strangers(CLAIM).owned_by(SET).owned_by(WEB)]);
        assert_eq!(shared().preview().deleted, set(&[SET]));
        let mut approved = shared().approving(&[SET]);
        assert_eq!(approved.run().deleted, set(&[SET]));
        assert_eq!(approved.cluster.destroyed, set(&[SET]));
    }
}

#[test]
fn a_preview_follows_ownership_through_two_levels_to_the_objects_of_our_crd() {
    let tenant = "Tenant/t";
    let made = [strangers(WEB).controlled_by(tenant), strangers(WIDGET).controlled_by(WEB)];
    let mut nested = case([ours(tenant), crd()].into_iter().chain(made));
    let preview = nested.preview();
    assert_eq!(preview.deleted, set(&[tenant, WIDGETS]), "{preview:#?}");
    assert_eq!(nested.run(), preview);
    nested.and_deleted(&[tenant, WEB, WIDGET, WIDGETS]);
}
