//! Tests how a deploy's waves and hooks are grouped into steps.

use crate::support::object;
use serde_json::json;
use slipway_policy::apply::steps::{DeployStep, DeploySteps, ResumePoint, waves};
use slipway_policy::bundle::Bundle;
use slipway_policy::health::ReadinessRules;
use slipway_policy::hook::{HookLog, HookOperation, HookSchedule};

/// Five waves, of which only the third has anything to wait for.
fn bundle_with(hooks: &[(&str, &str, i32)]) -> Bundle {
    let ids = ["ConfigMap/n/a", "ConfigMap/n/b", "Pod/n/c", "ConfigMap/n/d", "ConfigMap/n/e"];
    let in_wave = |(wave, id): (usize, &&str)| {
        object(id, json!({"metadata": {"annotations": {"slipway.dev/wave": wave.to_string()}}}))
    };
    let hook = |(id, event, wave): &(&str, &str, i32)| {
        let annotations = json!({"argocd.argoproj.io/hook": event, "argocd.argoproj.io/sync-wave": wave.to_string()});
        object(id, json!({"metadata": {"annotations": annotations}}))
    };
    let objects = ids.iter().enumerate().map(in_wave).chain(hooks.iter().map(hook));
    crate::ordering::bundle(&objects.collect::<Vec<_>>())
}

#[test]
fn waves_with_no_wait_and_no_hook_between_them_are_one_step() {
    let (bundle, rules) = (bundle_with(&[]), ReadinessRules::with(Vec::new()));
    let schedule = HookSchedule::new(&[], HookOperation::Install);
    let steps =
        |rules| DeploySteps::new(&waves(&bundle, &bundle.places(), rules), &schedule, false);

    assert_eq!(steps(None).from(ResumePoint::Start), [DeployStep::Write(0..=4)]);
    let waiting = steps(Some(&rules));
    assert_eq!(
        waiting.from(ResumePoint::Start),
        [DeployStep::Write(0..=2), DeployStep::Await(2), DeployStep::Write(3..=4)]
    );
    assert_eq!(waiting.from(ResumePoint::Wave(3)), [DeployStep::Write(3..=4)]);
    assert_eq!(waiting.from(ResumePoint::PostHooks), []);
}

#[test]
fn a_plan_lists_each_hook_at_its_place() {
    let hooks =
        [("Job/n/pre", "PreSync", 9), ("Job/n/mid", "Sync", 0), ("Job/n/post", "PostSync", 0)];
    let (bundle, rules) = (bundle_with(&hooks), ReadinessRules::with(Vec::new()));
    let schedule = HookSchedule::new(&bundle.hooks, HookOperation::Upgrade);
    let steps = DeploySteps::new(&waves(&bundle, &bundle.places(), Some(&rules)), &schedule, true);
    let planned = steps.planned(&schedule, &HookLog::default());
    let expected = [
        "run Job/n/pre",
        "write wave 0",
        "run Job/n/mid",
        "write waves 1 to 2",
        "wait for wave 2",
        "write waves 3 to 4",
        "run Job/n/post",
        "prune",
    ];
    assert_eq!(planned.iter().map(ToString::to_string).collect::<Vec<_>>(), expected);
}
