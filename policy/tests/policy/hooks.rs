//! Tests when hooks run and are repeated, and that they leave a bundle's digest unchanged.

use crate::ordering::bundle;
use crate::support::{bare, object};
use serde_json::json;
use slipway_policy::bundle::Bundle;
use slipway_policy::hook::*;
use slipway_policy::identity::Digest;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::record::encode_lines;

const HELM: &str = "helm.sh/hook";
const ARGO: &str = "argocd.argoproj.io/hook";

fn hook(id: &str, annotations: serde_json::Value) -> Object {
    object(id, json!({"metadata": {"annotations": annotations}}))
}

#[test]
fn each_event_has_only_its_own_occasions() {
    use HookOperation::*;
    for (annotations, expected) in [
        (json!({HELM: " Pre-Install , post-rollback"}), &[Install, Rollback][..]),
        (json!({HELM: "test,pre-upgrade"}), &[Upgrade]),
        (json!({HELM: "crd-install"}), &[]),
        (json!({HELM: "PreSync"}), &[]),
        (json!({ARGO: "PreSync"}), &[Install, Upgrade]),
        (json!({ARGO: "pre-install"}), &[]),
        (json!({ARGO: "PostDelete"}), &[Delete]),
        (json!({ARGO: "Skip", HELM: "pre-install"}), &[]),
    ] {
        let hook = Hook::of(&hook("Job/n/j", annotations.clone())).unwrap();
        let all = [Install, Upgrade, Rollback, Delete, Redeploy].into_iter();
        assert_eq!(Vec::from_iter(all.filter(|it| hook.runs_on(*it))), expected, "{annotations}");
    }
    assert!(Hook::of(&hook("Namespace/n", json!({HELM: "pre-install"}))).is_none());
}

#[test]
fn a_bundle_that_had_hooks_as_ordinary_objects_keeps_its_digest() {
    let mut objects = [
        bare("ConfigMap/n/a"),
        hook("Job/n/j", json!({HELM: "pre-install"})),
        bare("Secret/n/s"),
        bare("Deployment/n/d"),
    ];
    for object in &mut objects {
        object.remove("/metadata", "uid");
    }
    objects.sort_by_key(Object::key);
    let stored = encode_lines(&objects);
    let decoded = Bundle::decode(&stored).unwrap();
    assert_eq!((decoded.objects.len(), decoded.hooks.len()), (3, 1));
    assert!(decoded.encode() == stored && bundle(&objects).encode() == stored);

    // Release 0.1.0 would apply this at once, so it must not be able to read it.
    let with_delete_hook = bundle(&[hook("Job/n/j", json!({HELM: "pre-delete"}))]).encode();
    assert!(with_delete_hook.starts_with(br#"{"format":2}"#));
    assert!(Bundle::decode(&with_delete_hook).unwrap().encode() == with_delete_hook);
}

#[test]
fn a_run_is_repeated_only_if_it_failed_in_another_operation() {
    let hooks = [Hook::of(&hook("Job/n/j", json!({ARGO: "PreSync,SyncFail"}))).unwrap()];
    let (schedule, digest) =
        (HookSchedule::new(&hooks, HookOperation::Upgrade), Digest::of(b"one"));
    let next = |moment, state: RunState, operation: &str, occasion| {
        let due = schedule.until(HookPoint::end_of(moment)).next().unwrap();
        let mut log = HookLog::default().about(&digest, HookOperation::Upgrade);
        log.put(HookRun {
            index: due.index,
            object: due.hook.key.clone(),
            operation: "first".into(),
            state,
        });
        match log.about(&digest, occasion).next(due, operation) {
            Next::Attach(_) => "Attach".to_owned(),
            other => format!("{other:?}"),
        }
    };
    for (moment, state, expected) in [
        (HookPhase::Before, RunState::Intended, ["Attach", "Attach"]),
        (HookPhase::Before, RunState::Succeeded, ["Skip", "Skip"]),
        (HookPhase::Before, RunState::Failed { uid: None }, ["GiveUp", "Start"]),
        (HookPhase::OnFailure, RunState::Succeeded, ["Skip", "Start"]),
    ] {
        assert_eq!(
            ["first", "second"].map(|it| next(moment, state.clone(), it, HookOperation::Upgrade)),
            expected
        );
        assert_eq!(next(moment, state, "first", HookOperation::Install), "Start");
    }
}
