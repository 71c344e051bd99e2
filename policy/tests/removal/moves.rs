//! Telling a deploy to another namespace from an ordinary prune.

use crate::case::case;
use crate::model::Cluster;
use crate::objects::{key, ours, stack};
use slipway_policy::bundle::Manifest;
use slipway_policy::removal::moves;
use slipway_policy::stack::inventory::{Entry, EntryOrigin, EntryRole, Inventory};

#[test]
fn a_stack_moves_when_most_of_a_namespace_or_its_data_turns_up_in_another() {
    let (web, config) = ("Deployment/prod/web", "ConfigMap/prod/config");
    let (claim, home) = ("PersistentVolumeClaim/prod/data", "Namespace/prod");
    let rows: [(&[&str], &[&str], &[&str]); 6] = [
        (&[web, config, home], &["Deployment/staging/web"], &[home, config, web]),
        (&[web, claim], &[web, "PersistentVolumeClaim/staging/data"], &[claim]),
        (&[web, config], &[web, "ConfigMap/staging/config"], &[]),
        (&[web, config], &["Deployment/staging/other"], &[]),
        // One of several tenants is removed.
        (&[web, "Deployment/staging/web"], &["Deployment/staging/web"], &[]),
        (&[web, config], &[web, config, "Deployment/staging/web"], &[]),
    ];
    for (recorded, declared, moved) in rows {
        let mut record = Cluster::of(recorded.iter().map(|id| ours(id))).inventory(&stack("ours"));
        moves::note(
            &mut record,
            &declared.iter().map(|id| (key(id), Manifest::of(&ours(id)))).collect(),
        );
        let noted = record.values().filter(|entry| entry.moved_to.as_deref() == Some("staging"));
        let mut noted: Vec<_> = noted.filter_map(|entry| entry.uid.as_deref()).collect();
        let mut moved = moved.to_vec();
        noted.sort();
        moved.sort();
        assert_eq!(noted, moved, "{recorded:?} to {declared:?}");

        moves::note(
            &mut record,
            &recorded.iter().map(|id| (key(id), Manifest::of(&ours(id)))).collect(),
        );
        assert!(record.values().all(|entry| entry.moved_to.is_none()), "it has moved back");
    }
}

#[test]
fn a_deploy_back_to_a_namespace_that_was_never_pruned_is_a_move() {
    let (staging, prod) = ("Deployment/staging/web", "Deployment/prod/web");
    let mut record = Inventory::new();
    for (id, left) in [(staging, None), (prod, Some(staging)), (staging, Some(prod))] {
        moves::note(&mut record, &[(key(id), Manifest::of(&ours(id)))].into());
        record.entry(key(id)).or_insert_with(|| Entry::new(key(id), EntryOrigin::Created));
        for (recorded, entry) in &mut record {
            entry.listing =
                if *recorded == key(id) { EntryRole::Declared } else { EntryRole::Dropped };
        }
        let noted = record.values().filter_map(|it| Some((it.key.clone(), it.moved_to.clone()?)));
        let moved = left.map(key).zip(key(id).namespace);
        assert_eq!(noted.collect::<Vec<_>>(), Vec::from_iter(moved), "after a deploy of {id}");
    }

    let mut prune = case([ours(prod)]).declaring(ours(staging));
    prune.record = record;
    prune.keeps(prod, "the stack has moved to namespace staging");
}
