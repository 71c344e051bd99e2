//! What a removal would leak, or would delete without having seen it.

use crate::case::*;
use crate::model::WORKLOAD;
use crate::objects::*;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::removal::{KeepReason, UnknownFact};
use slipway_policy::report::left_behind::{LeftBehind, summary};

const MADE: &str = "PersistentVolumeClaim/n/data-db-0";
const CONTROLLER: &str = "Deployment/n/controller";

fn controller(resource: (&str, &str), verbs: &[&str]) -> Vec<Object> {
    let workload = ours(CONTROLLER).using(&["ServiceAccount/n/controller"]);
    rights("n", "controller", resource, verbs).into_iter().chain([workload]).collect()
}

#[test]
fn a_volume_that_stays_blocks_each_retry_until_it_is_forgotten() {
    let mut stuck = case(with_volume(ours(CLAIM), "Delete"));
    stuck.cluster.is_operator_dead = true;
    for _ in 0..2 {
        assert_eq!(Vec::from_iter(stuck.run().blocked.into_keys()), ["PersistentVolume/data"]);
    }
    let mut forgotten = stuck.asking(|it| it.forget = true);
    assert_eq!(forgotten.run().left_behind, set(&["PersistentVolume/data"]));
    assert!(forgotten.record.is_empty());
}

#[test]
fn a_provisioner_outlives_the_volumes_of_its_own_namespace_and_of_anyone() {
    let provisioner = || {
        let class = ours("StorageClass/disks").with("provisioner", "example.com/disks");
        controller(("", "persistentvolumes"), &["delete"]).into_iter().chain([class])
    };
    let [claim, volume] = with_volume(ours(CLAIM), "Delete");
    let app = [ours(WEB).using(&[CLAIM]), claim, volume.annotated(WORKLOAD, CONTROLLER)];
    case(provisioner().chain(app)).deletes(&["PersistentVolume/data", CONTROLLER]);

    let theirs = |policy| with_volume(strangers("PersistentVolumeClaim/away/theirs"), policy);
    case(provisioner().chain(theirs("Delete"))).keeps(CONTROLLER, "must finalize it");
    case(provisioner().chain(theirs("Retain"))).deletes(&[CONTROLLER]);
    let only_a_class = [ours("StorageClass/disks"), ours(WEB).using(&[])];
    let [_, binding] = rights("n", "default", ("", "*"), &[]);
    let editor =
        [stateful_set(SET), binding.with("roleRef.name", "edit"), ours("StorageClass/disks")];
    case(editor.into_iter().chain(with_volume(strangers(MADE), "Delete"))).deletes(&[SET]);
    case(only_a_class.into_iter().chain(theirs("Delete"))).deletes(&[WEB]);
}

#[test]
fn a_controller_outlives_the_ingresses_and_load_balancers_that_it_must_finalize() {
    let ingress =
        |class| strangers("Ingress/away/x").with("spec.ingressClassName", class).finalized();
    let with_class = |other| {
        let rights = controller(("networking.k8s.io", "ingresses"), &["patch"]);
        case(rights.into_iter().chain([ours("IngressClass/edge"), other]))
    };
    with_class(ingress("edge")).keeps(CONTROLLER, "must finalize it");
    with_class(ingress("edge"))
        .declaring(ours(CONFIG))
        .keeps("IngressClass/edge", "must finalize it");
    with_class(ingress("other")).deletes(&[CONTROLLER]);

    let balanced = |verbs| {
        let service = strangers("Service/away/x").with("spec.type", "LoadBalancer").finalized();
        case(controller(("", "services"), verbs).into_iter().chain([service]))
    };
    balanced(&["list", "patch"]).keeps(CONTROLLER, "must finalize it");
    balanced(&["get", "list", "watch"]).deletes(&[CONTROLLER]);
    balanced(&["create", "patch"]).deletes(&[CONTROLLER]);
}

#[test]
fn a_stateful_sets_claims_are_named_and_go_only_if_asked() {
    let other = "PersistentVolumeClaim/n/data-db-copy";
    let database = |more: Vec<Object>| {
        let objects = [stateful_set(SET), strangers(other)].into_iter().chain(more);
        case(objects.chain(with_volume(strangers(MADE), "Delete")))
    };
    assert_eq!(database(vec![]).deletes(&[SET]).left_behind, set(&[MADE]));
    let taking = |case: Case| case.asking(|it| it.delete_leftovers = true);
    let report = taking(database(vec![])).deletes(&[MADE, "PersistentVolume/data-db-0"]);
    assert!(!report.deleted.contains(other));
    taking(database(vec![strangers("Pod/n/dump").using(&[MADE])])).keeps(MADE, "still needs it");
    taking(database(vec![])).approving(&[SET]).keeps(MADE, "approved");

    let mut inherited = database(vec![ours(HOME)]);
    inherited.run();
    inherited.cluster.put(stateful_set(SET).of_stack("theirs").with("metadata.uid", "heir"));
    taking(inherited).keeps(MADE, "not empty");

    let mut earlier = database(vec![ours(HOME)]);
    assert!(matches!(earlier.run().retained[HOME], KeepReason::Occupied(_)));
    taking(earlier).deletes(&[MADE, "PersistentVolume/data-db-0"]);
}

#[test]
fn a_dependent_that_cannot_be_listed_is_orphaned_while_the_checked_ones_go() {
    let (set_of_pods, pod) = ("ReplicaSet/n/web", "Pod/n/p");
    let app = |why| {
        let family = [strangers(set_of_pods).controlled_by(WEB), pod_of(set_of_pods, &[])];
        case(family.into_iter().chain([ours(WEB), strangers(WIDGET).owned_by(WEB)]))
            .unreadable(WIDGET, why)
    };
    for why in [UnknownFact::Forbidden, UnknownFact::Failed] {
        let mut orphaning = app(why);
        assert_eq!(orphaning.run().deleted, set(&[WEB]));
        assert_eq!(orphaning.cluster.destroyed, set(&[WEB, set_of_pods, pod]));
    }
    let without_rights = |why| {
        let mut case = app(why);
        case.cluster.undeletable.insert(key(set_of_pods).kind);
        case
    };
    without_rights(UnknownFact::Failed).keeps(WEB, "could not be checked");
    assert_eq!(without_rights(UnknownFact::Forbidden).deletes(&[WEB, pod]).unchecked, set(&[WEB]));
}

#[test]
fn what_stays_is_summed_up() {
    let volume = |size: &str| LeftBehind {
        size: Some(size.to_owned()),
        ..LeftBehind::named(key(CLAIM), "")
    };
    let balancer =
        LeftBehind { address: Some("a".to_owned()), ..LeftBehind::named(key("Service/n/x"), "") };
    for (all, omitted, text) in [
        (vec![volume("100Gi"), volume("51200Mi")], 0, "2 volumes (150Gi) stay"),
        (vec![volume("2G")], 0, "1 volume (1.9Gi) stays"),
        (vec![volume("1Ti"), LeftBehind::named(key(CLAIM), "")], 0, "2 volumes stay"),
        (vec![balancer], 2, "1 load balancer and 2 other objects stay"),
    ] {
        assert_eq!(summary(&all, omitted).unwrap(), text);
    }
    assert_eq!(summary(&[], 0), None);
}
