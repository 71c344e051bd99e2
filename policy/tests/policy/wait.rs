//! When a wait ends, and what an outage does to it.

use crate::support::{at, bare, catalog, object};
use serde_json::{Value, json};
use slipway_policy::diagnosis::DiagnosisTimeouts;
use slipway_policy::health::{ReadinessRules, StatusSchema};
use slipway_policy::kubernetes::object::Object;
use slipway_policy::text::period::Period;
use slipway_policy::wait::*;
use std::collections::BTreeSet;
use std::sync::Arc;

const GRACE: i64 = 20;
const TIMEOUT: i64 = 300;

/// Plays the cluster and the loop of a wait, a second at a time.
struct Bench {
    waiter: Waiter,
    second: i64,
    objects: Vec<Object>,
    watches: BTreeSet<Watch>,
    /// Whether watches deliver, and so also tell of a fault.
    watches_work: bool,
    /// What the server says to a request for objects of this kind, or with "" of any kind.
    fault: Option<(&'static str, WatchFault)>,
    list_takes: Period,
    notes: Vec<String>,
}

impl Bench {
    fn waiting_for(objects: Vec<Object>) -> Self {
        let goal = WaitGoal::new(objects.iter().map(Object::key).collect(), WaitGoalKind::Members);
        Self::with_goal(goal, objects)
    }

    fn with_goal(goal: WaitGoal, objects: Vec<Object>) -> Self {
        let mut kinds = vec![bare("Pod/n/p"), bare("Event/n/e"), bare("Widget/n/w")];
        kinds.extend(objects.iter().cloned());
        let answers = LookupCache::new(Arc::new(catalog(&kinds)));
        let limits =
            DiagnosisTimeouts { grace: Period::seconds(GRACE as u64), start: None, run: None };
        Self {
            waiter: Waiter::new(goal, ReadinessRules::with(Vec::new()), limits, answers, at(0)),
            second: 0,
            objects,
            watches: BTreeSet::new(),
            watches_work: true,
            fault: None,
            list_takes: Period::seconds(0),
            notes: Vec::new(),
        }
    }

    fn cut_off(&mut self, kind: &'static str) {
        self.fault = Some((kind, WatchFault::Unavailable("connection refused".to_owned())));
    }

    fn list(&mut self, watch: &Watch, took: Period) {
        let change = match &self.fault {
            Some((kind, fault)) if kind.is_empty() || *kind == watch.kind.kind => {
                WatchEvent::Failed(fault.clone())
            }
            _ => {
                let of_kind = self.objects.iter().filter(|one| one.group_kind() == watch.kind);
                WatchEvent::Listed { objects: of_kind.cloned().collect(), took }
            }
        };
        self.waiter.record(watch, change, at(self.second));
    }

    /// The ending, if it comes by that second.
    fn run_until(&mut self, last: i64) -> Option<WaitOutcome> {
        while self.second <= last {
            if self.watches_work {
                for watch in self.watches.clone() {
                    self.list(&watch, Period::seconds(0));
                }
            }
            if let Some(ending) = self.look() {
                return Some(ending);
            }
            self.second += 1;
        }
        None
    }

    fn look(&mut self) -> Option<WaitOutcome> {
        loop {
            let look = self.waiter.look(at(self.second), self.second >= TIMEOUT);
            self.notes.extend(look.notes);
            let is_settled = look.watches.is_empty() && look.questions.is_empty();
            for question in look.questions {
                let answer = match question {
                    WaitLookup::Promise(_) => LookupAnswer::Promise(StatusSchema::Status),
                    _ => LookupAnswer::Unavailable("no answer".to_owned()),
                };
                self.waiter.answers.record(question, answer, at(self.second));
            }
            for watch in look.watches {
                self.list(&watch, Period::seconds(0));
                self.watches.insert(watch);
            }
            match look.next {
                WaitAction::End(ending) => return Some(ending),
                WaitAction::Watch if is_settled => return None,
                WaitAction::Watch => {}
                WaitAction::Refresh(watches) => {
                    for watch in watches {
                        self.list(&watch, self.list_takes);
                    }
                }
            }
        }
    }

    fn end(&mut self) -> (WaitOutcome, i64) {
        (self.run_until(2 * TIMEOUT).unwrap(), self.second)
    }

    fn failure(&mut self) -> (String, i64) {
        let (ending, second) = self.end();
        let WaitOutcome::Failed(failed) = ending else { panic!("{ending:?} at {second}") };
        (failed[0].word.clone(), second)
    }
}

/// It has one container, with no probe.
fn pod(is_ready: bool, restarts: u32, state: Value) -> Object {
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    let container = json!({
        "name": "app", "containerID": "c", "ready": is_ready, "restartCount": restarts, "state": state,
    });
    let status =
        json!({"phase": "Running", "conditions": [ready], "containerStatuses": [container]});
    let spec = json!({"restartPolicy": "Always", "containers": [{"name": "app"}]});
    object("Pod/n/p", json!({"spec": spec, "status": status}))
}

fn running() -> Object {
    pod(true, 0, json!({"running": {"startedAt": at(0)}}))
}

fn stuck(reason: &str) -> Object {
    pod(false, 0, json!({"waiting": {"reason": reason, "message": "secret \"db\" not found"}}))
}

fn crashing() -> Object {
    let mut pod = pod(false, 3, json!({"waiting": {"reason": "CrashLoopBackOff"}}));
    pod.0["status"]["containerStatuses"][0]["lastState"] = json!({"terminated": {"exitCode": 1}});
    pod
}

fn widget(status: &str) -> Object {
    let ready = json!({"type": "Ready", "status": status, "reason": "Working"});
    object("Widget/n/w", json!({"status": {"conditions": [ready]}}))
}

#[test]
fn with_no_outage_each_ending_comes_on_time() {
    assert_eq!(Bench::waiting_for(Vec::new()).end(), (WaitOutcome::Ready, 0));
    assert_eq!(Bench::waiting_for(vec![widget("True")]).end(), (WaitOutcome::Ready, 0));
    assert_eq!(Bench::waiting_for(vec![running()]).end(), (WaitOutcome::Ready, 4));
    assert_eq!(Bench::waiting_for(vec![widget("False")]).end(), (WaitOutcome::TimedOut, TIMEOUT));
    let failure = Bench::waiting_for(vec![stuck("ErrImageNeverPull")]).failure();
    assert_eq!(failure, ("ErrImageNeverPull".to_owned(), GRACE));
}

#[test]
fn a_pod_that_crashes_during_an_outage_is_never_ready() {
    for watches_work in [true, false] {
        let mut bench = Bench::waiting_for(vec![running(), widget("False")]);
        assert_eq!(bench.run_until(1), None);
        bench.watches_work = watches_work;
        bench.cut_off("");
        assert_eq!(bench.run_until(45), None);

        // The kubelet was cut off too, and takes a while to report the crash.
        bench.fault = None;
        bench.watches_work = true;
        bench.objects = vec![running(), widget("True")];
        assert_eq!(bench.run_until(56), None);
        bench.objects = vec![crashing(), widget("True")];

        assert_eq!(bench.failure().0, "CrashLoopBackOff");
        assert!(!bench.notes.iter().any(|note| note.contains("/p: READY")), "{:?}", bench.notes);
    }
}

#[test]
fn a_list_that_was_held_up_is_an_outage_but_a_slow_server_still_gets_a_verdict() {
    let mut bench = Bench::waiting_for(vec![running()]);
    assert_eq!(bench.run_until(1), None);
    bench.watches_work = false;
    bench.list_takes = Period::seconds(20);
    // The probation, and then a recovery for the first slow list of each of the two watches.
    assert_eq!(bench.end(), (WaitOutcome::Ready, 4 + 15 + 15));
}

#[test]
fn a_grace_period_starts_again_after_an_outage() {
    for is_deleted in [false, true] {
        let mut bench = Bench::waiting_for(vec![stuck("ErrImageNeverPull")]);
        if is_deleted {
            bench.objects.clear();
        }
        assert_eq!(bench.run_until(5), None);
        bench.watches_work = false;
        bench.cut_off("");
        assert_eq!(bench.run_until(99), None);

        bench.fault = None;
        bench.watches_work = true;
        assert_eq!(bench.failure().1, 100 + GRACE);
    }
}

#[test]
fn a_cause_that_was_mended_behind_a_dead_watch_fails_nothing() {
    let mut bench = Bench::waiting_for(vec![stuck("ErrImageNeverPull")]);
    assert_eq!(bench.run_until(5), None);
    bench.watches_work = false;
    bench.objects = vec![running()];
    assert_eq!(bench.end(), (WaitOutcome::Ready, GRACE + 4));
}

#[test]
fn a_secret_that_could_not_be_looked_up_is_not_missing() {
    let mut bench = Bench::waiting_for(vec![stuck("CreateContainerConfigError")]);
    assert_eq!(bench.end(), (WaitOutcome::TimedOut, TIMEOUT));
}

#[test]
fn a_timeout_looks_afresh_first() {
    let mut bench = Bench::waiting_for(vec![widget("False")]);
    assert_eq!(bench.run_until(5), None);
    bench.watches_work = false;
    bench.objects = vec![widget("True")];
    assert_eq!(bench.end(), (WaitOutcome::Ready, TIMEOUT));
}

#[test]
fn a_timeout_that_cannot_look_afresh_is_the_outage() {
    for watches_work in [true, false] {
        let mut bench = Bench::waiting_for(vec![widget("False"), stuck("ContainerCreating")]);
        assert_eq!(bench.run_until(5), None);
        bench.watches_work = watches_work;
        bench.cut_off("");
        assert_eq!(bench.end(), (WaitOutcome::Unavailable, TIMEOUT));
    }
}

#[test]
fn an_outage_that_ends_at_the_timeout_leaves_time_for_a_verdict() {
    for (after, ending) in [
        (running(), (WaitOutcome::Ready, TIMEOUT + 15)),
        (stuck("ContainerCreating"), (WaitOutcome::TimedOut, TIMEOUT + 30)),
    ] {
        let mut bench = Bench::waiting_for(vec![stuck("ContainerCreating")]);
        bench.cut_off("");
        assert_eq!(bench.run_until(TIMEOUT - 1), None);
        bench.fault = None;
        bench.objects = vec![after];
        assert_eq!(bench.end(), ending);
    }
}

#[test]
fn one_outage_after_another_cannot_put_the_timeout_off_for_ever() {
    let mut bench = Bench::waiting_for(vec![running()]);
    let ending = (0..2 * TIMEOUT).find_map(|second| {
        bench.fault = None;
        if second % 4 == 0 {
            bench.cut_off("");
        }
        bench.run_until(second)
    });
    assert_eq!(ending, Some(WaitOutcome::Unavailable));
    assert!(bench.second <= TIMEOUT + 30);
}

#[test]
fn one_unreadable_kind_hides_no_other_objects_timeout_or_failure() {
    let mut bench = Bench::waiting_for(vec![widget("False"), running()]);
    bench.cut_off("Pod");
    assert_eq!(bench.end(), (WaitOutcome::TimedOut, TIMEOUT));

    for kind in ["Widget", "Event"] {
        let mut bench = Bench::waiting_for(vec![widget("True"), stuck("ErrImageNeverPull")]);
        bench.cut_off(kind);
        assert_eq!(bench.failure().1, GRACE);
    }
}

#[test]
fn an_object_that_may_not_be_read_fails_at_once() {
    let mut bench = Bench::waiting_for(vec![widget("True")]);
    bench.fault = Some(("Widget", WatchFault::Forbidden("no".to_owned())));
    let Some(WaitOutcome::Failed(failed)) = bench.run_until(0) else { panic!("it did not fail") };
    assert_eq!(failed[0].readiness, Readiness::Failed(FailureCause::Forbidden));
}

#[test]
fn each_word_is_told_once() {
    let mut bench = Bench::waiting_for(vec![running(), widget("True")]);
    bench.end();
    let words: Vec<_> = bench.notes.iter().filter_map(|note| note.split(": ").nth(1)).collect();
    assert_eq!(words, ["SETTLING", "READY"]);
}

/// Its spec was applied at second 0, and its status was last written at `reported`.
fn edited(mut object: Object, reported: i64, version: &str) -> Object {
    let writes = json!([
        {"operation": "Apply", "time": at(0)},
        {"operation": "Update", "subresource": "status", "time": at(reported)},
    ]);
    object.set(&["metadata", "managedFields"], writes);
    object.set(&["metadata", "generation"], 2);
    object.set(&["metadata", "resourceVersion"], version);
    object
}

/// Waits for the first of these, which was applied at version 1.
fn after_edit(objects: Vec<Object>, adjust: impl FnOnce(&mut WaitGoal)) -> Bench {
    let mut goal = WaitGoal::new(vec![objects[0].key()], WaitGoalKind::Members);
    goal.applied_at.insert(objects[0].key(), "1".to_owned());
    adjust(&mut goal);
    Bench::with_goal(goal, objects)
}

fn custom(api_version: &str, kind: &str, fields: Value) -> Object {
    let mut object = object("Widget/n/w", fields);
    object.set(&["apiVersion"], api_version);
    object.set(&["kind"], kind);
    object.set(&["metadata", "uid"], kind);
    object
}

#[test]
fn a_status_from_before_a_change_counts_once_it_is_rewritten_or_the_controller_stays_silent() {
    let ready = |reported, version| edited(widget("True"), reported, version);
    for (object, second) in [
        (ready(-60, "1"), GRACE),
        (ready(-60, "2"), GRACE),
        (ready(0, "1"), GRACE),
        (ready(0, "2"), 0),
        (ready(1, "2"), 0),
    ] {
        assert_eq!(after_edit(vec![object], |_| {}).end(), (WaitOutcome::Ready, second));
    }
    let only_labels = |goal: &mut WaitGoal| goal.same_spec.extend(goal.keys.clone());
    assert_eq!(after_edit(vec![ready(-60, "1")], only_labels).end(), (WaitOutcome::Ready, 0));
    let mut observed = ready(-60, "1");
    observed.set(&["status", "observedGeneration"], 2);
    assert_eq!(after_edit(vec![observed], |_| {}).end(), (WaitOutcome::Ready, 0));

    let mut bench = after_edit(vec![ready(-60, "1")], |_| {});
    assert_eq!(bench.run_until(5), None);
    bench.objects = vec![edited(widget("False"), 5, "2")];
    assert_eq!(bench.end(), (WaitOutcome::TimedOut, TIMEOUT));
}

#[test]
fn a_failure_from_before_a_change_does_not_fail_the_deploy_that_mends_it() {
    let backup = |phase: &str, reported| {
        let backup = custom("velero.io/v1", "Backup", json!({"status": {"phase": phase}}));
        edited(backup, reported, "1")
    };
    let mut bench = after_edit(vec![backup("Failed", -60)], |_| {});
    assert_eq!(bench.run_until(5), None);
    bench.objects = vec![backup("Completed", 5)];
    assert_eq!(bench.end().0, WaitOutcome::Ready);
}

#[test]
fn a_canary_is_believed_only_once_flagger_has_had_its_look_at_the_changed_target() {
    let polled_every = |interval: &str, phase: &str, reported| {
        let target = json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": "w"});
        let spec = json!({"targetRef": target, "analysis": {"interval": interval}});
        let fields = json!({"spec": spec, "status": {"phase": phase}});
        let mut canary = edited(custom("flagger.app/v1beta1", "Canary", fields), reported, "1");
        canary.set(&["metadata", "generation"], 1);
        canary
    };
    let canary = |phase, reported| polled_every("30s", phase, reported);
    let target = edited(widget("True"), 1, "2");
    let mut slow = after_edit(vec![polled_every("1h", "Succeeded", -600), target.clone()], |_| {});
    assert_eq!(slow.end(), (WaitOutcome::Ready, TIMEOUT + 30));
    let begun = || after_edit(vec![canary("Succeeded", -600), target.clone()], |_| {});
    assert_eq!(begun().end(), (WaitOutcome::Ready, 30 + GRACE));
    let mut bench = begun();
    assert_eq!(bench.run_until(29), None);
    bench.objects[0] = canary("Progressing", 30);
    assert_eq!(bench.run_until(99), None);
    bench.objects[0] = canary("Succeeded", 100);
    assert_eq!(bench.end(), (WaitOutcome::Ready, 100));
}

#[test]
fn a_subscription_is_ready_only_when_its_operator_runs() {
    let of_olm = |kind, status: Value| {
        custom("operators.coreos.com/v1alpha1", kind, json!({"status": status}))
    };
    let installed = json!({"state": "AtLatestKnown", "installedCSV": "w", "currentCSV": "w"});
    let version = |phase: &str| of_olm("ClusterServiceVersion", json!({"phase": phase}));
    let mut bench =
        after_edit(vec![of_olm("Subscription", installed), version("Installing")], |_| {});
    assert_eq!(bench.run_until(60), None);
    bench.objects[1] = version("Succeeded");
    assert_eq!(bench.end().0, WaitOutcome::Ready);
}
