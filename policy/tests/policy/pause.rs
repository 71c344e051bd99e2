//! What a hold does to each kind of workload.

use crate::support::{object, stack};
use serde_json::{Value, json};
use slipway_policy::kubernetes::object::Object;
use slipway_policy::removal::Phase;
use slipway_policy::removal::pause::{
    Pause, SCALED_OBJECT, StopProgress, decide, decide_all, stopping,
};
use slipway_policy::stack::inventory::{Entry, EntryOrigin, Inventory};
use slipway_policy::stack::marks;
use std::collections::BTreeSet;

/// An object that the stack has created, with its entry.
fn owned(mut object: Object, phase: Phase) -> (Object, Entry) {
    object.set(&["metadata", "labels", marks::STACK], "web");
    object.set(&["metadata", "labels", marks::RECORD_NAMESPACE], "records");
    let applied = json!({"manager": stack("web").manager(), "operation": "Apply"});
    object.set(&["metadata", "managedFields"], json!([applied]));
    let uid = Some(object.uid().to_owned());
    let entry = Entry { uid, phase: Some(phase), ..Entry::new(object.key(), EntryOrigin::Created) };
    (object, entry)
}

fn workload(kind: &str, fields: Value) -> Object {
    let mut object = object(&format!("{kind}/shop/app"), fields);
    object.set(&["apiVersion"], if kind.ends_with("Job") { "batch/v1" } else { "apps/v1" });
    object
}

fn verdict(kind: &str, fields: Value, phase: Phase) -> Pause {
    let (object, entry) = owned(workload(kind, fields), phase);
    decide(&stack("web"), &entry, &object, &BTreeSet::new())
}

fn scaler() -> Object {
    let mut scaler =
        object("ScaledObject/shop/app", json!({"spec": {"scaleTargetRef": {"name": "app"}}}));
    scaler.set(&["apiVersion"], "keda.sh/v1alpha1");
    scaler
}

/// Decides on the stack's own objects, beside the autoscalers of `strangers`.
fn verdicts(own: Vec<(Object, Phase)>, strangers: &[Object]) -> Vec<Pause> {
    let mut inventory = Inventory::default();
    let mut runners = Vec::new();
    for (object, phase) in own {
        let (object, entry) = owned(object, phase);
        inventory.insert(entry.key.clone(), entry);
        runners.push(object);
    }
    let scalers = runners.iter().filter(|it| it.is(SCALED_OBJECT)).chain(strangers);
    let scalers = Vec::from_iter(scalers.cloned());
    let decided = decide_all(&stack("web"), &inventory, &runners, &BTreeSet::new(), &scalers);
    decided.into_iter().map(|(_, pause)| pause).collect()
}

fn pod(replica_set: &str, phase: &str) -> Object {
    let owner = json!({"name": format!("{replica_set}-5d8f"), "uid": "a replica set"});
    let metadata = json!({"labels": {"pod-template-hash": "5d8f"}, "ownerReferences": [owner]});
    object("Pod/shop/pod", json!({"metadata": metadata, "status": {"phase": phase}}))
}

#[test]
fn a_workload_is_stopped_by_a_patch_that_another_undoes() {
    let spec = |field: &str, value: Value| json!({"spec": {field: value}});
    for (kind, field, running, stopped) in [
        ("Deployment", "replicas", json!(3), json!(0)),
        ("StatefulSet", "replicas", json!(1), json!(0)),
        ("CronJob", "suspend", json!(false), json!(true)),
    ] {
        let (restart, stop) = (spec(field, running), spec(field, stopped));
        assert_eq!(verdict(kind, stop.clone(), Phase::Objects), Pause::Idle);
        assert_eq!(verdict(kind, restart.clone(), Phase::Objects), Pause::Stop { stop, restart });
    }
}

#[test]
fn what_would_lose_data_or_is_needed_or_kept_runs_on() {
    let policy = json!({"whenScaled": "Delete"});
    for (kind, fields, phase) in [
        (
            "StatefulSet",
            json!({"spec": {"persistentVolumeClaimRetentionPolicy": policy}}),
            Phase::Objects,
        ),
        (
            "Deployment",
            json!({"metadata": {"labels": {"slipway.dev/keep": "yes"}}}),
            Phase::Objects,
        ),
        ("Deployment", json!({}), Phase::Operators),
    ] {
        assert!(matches!(verdict(kind, fields, phase), Pause::Running(_)), "{kind} in {phase:?}");
    }
}

#[test]
fn a_workload_and_its_keda_autoscaler_stop_together_or_not_at_all() {
    let app = || workload("Deployment", json!({"spec": {"replicas": 2}}));
    let paused = |value: Value| json!({"metadata": {"annotations": {"autoscaling.keda.sh/paused-replicas": value}}});
    let both = verdicts(vec![(app(), Phase::Objects), (scaler(), Phase::Objects)], &[]);
    assert!(matches!(both[0], Pause::Stop { .. }), "{both:?}");
    assert_eq!(both[1], Pause::Stop { stop: paused("0".into()), restart: paused(Value::Null) });

    let needed = verdicts(vec![(app(), Phase::Operators), (scaler(), Phase::Objects)], &[]);
    assert!(matches!(needed[..], [Pause::Running(_), Pause::Running(_)]), "{needed:?}");

    let beside_a_strangers = verdicts(vec![(app(), Phase::Objects)], &[scaler()]);
    let why = format!("{} would start it again", scaler().key());
    assert_eq!(beside_a_strangers, [Pause::Running(why)]);
}

#[test]
fn a_workload_is_stopped_only_when_its_own_pods_are_gone() {
    let app = workload("Deployment", json!({"spec": {"replicas": 0}}));
    let waiting = StopProgress::Waiting("it still has 1 pod".to_owned());
    assert_eq!(stopping(&app, &[pod("app", "Running")]), waiting);
    assert_eq!(
        stopping(&app, &[pod("app", "Failed"), pod("app-2", "Running")]),
        StopProgress::Done
    );
}

#[test]
fn nobody_waits_for_a_workload_that_was_scaled_up_again_or_for_a_cron_jobs_job() {
    let scaled_up = workload("Deployment", json!({"spec": {"replicas": 1}}));
    let at_work = workload("CronJob", json!({"status": {"active": [{"name": "app-1"}]}}));
    for workload in [scaled_up, at_work] {
        assert!(matches!(stopping(&workload, &[]), StopProgress::Never(_)), "{}", workload.key());
    }
}

#[test]
fn a_job_whose_failed_condition_is_false_is_still_stopped() {
    let job = |status: &str| {
        let conditions = json!([{"type": "Failed", "status": status}]);
        verdict("Job", json!({"status": {"conditions": conditions}}), Phase::Objects)
    };
    assert_eq!(job("True"), Pause::Idle);
    assert!(matches!(job("False"), Pause::Stop { .. }));
}
