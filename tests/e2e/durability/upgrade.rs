//! What an earlier release left running is finished by this version.

use super::QUICK_RETRIES;
use crate::apply::manifests::{Edit, deployment, namespace};
use crate::engine::support::*;
use crate::hooks::{end_pod, hook, manual, pending_pod, take_story};
use crate::teardown::support::{assert_gone, assert_standing, crd};
use slipway_policy::record::HEAD_FORMAT;
use slipway_tests::harness::*;
use slipway_tests::tools::{Release, released_slipway};

/// Each is the stack `$STACK-NAME`, which has a ConfigMap of that name.
const STACKS: [&str; 4] = ["gate", "waves", "teardown", "expiry"];

fn stack(name: &str) -> String {
    format!("$STACK-{name}")
}

fn format_of(t: &Case, name: &str) -> Value {
    head_in(&t.get(&format!("Secret/slipway-system/slipway.$STACK-{name}")))["format"].take()
}

fn set_finalizers(t: &Case, name: &str, finalizers: &[&str]) {
    t.patch(&format!("ConfigMap/{name}"), json!({"metadata": {"finalizers": finalizers}}));
}

/// What must stay the same of each revision. The outcome of the last may still change.
fn revisions(slipway: Invocation, name: &str) -> Vec<Value> {
    let history = slipway.args(&["history", &stack(name), "-o", "json"]).run().succeeds().json();
    assert_eq!(history["revisions"][0]["outcome"], "succeeded", "{history:#}");
    let lasting = |one: &Value| json!([one["number"], one["bundle"], one["by"], one["at"]]);
    history.items("/revisions").iter().map(lasting).collect()
}

#[test]
#[ignore = "builds release 0.1.0, unless SLIPWAY_TEST_RELEASED_BIN names it"]
fn operations_begun_on_the_last_release_end_on_this_one() {
    let (released, t) = (released_slipway(Release::Format1).or_fail(), case("upgrade"));
    let old_worker = t.worker_from(&released, |worker| worker.settings(QUICK_RETRIES));
    let old = || t.program(&released).env("SLIPWAY_TASK_QUEUE", t.task_queue());
    let old_deploy = |name: &str, objects: &[Value]| {
        let file = t.file(&format!("{name}.yaml"), &manifest(objects));
        old().args(&["deploy", &stack(name), "-f", &file])
    };
    for name in STACKS {
        let objects = [config_map(name, "1"), config_map(&format!("{name}-extra"), "1")];
        old_deploy(name, &objects).run().succeeds();
    }

    let gate =
        detached(&t, old_deploy("gate", &[config_map("gate", "2")]).args(&["--prune=gated"]));
    gate.await_gate();

    let mut second_wave = config_map("waves", "2");
    second_wave["metadata"]["annotations"] = json!({"slipway.dev/wave": "1"});
    let waves = detached(&t, old_deploy("waves", &[held_pod("first-wave"), second_wave]));
    waves.await_progress(|progress| progress["phase"] == "wait for readiness");

    set_finalizers(&t, "teardown", &["example.com/hold"]);
    let teardown = detached(&t, old().args(&["teardown", &stack("teardown"), "--yes"]));
    t.await_object("ConfigMap/teardown", |map| map.time("/metadata/deletionTimestamp").is_some());

    // The finalizer keeps the record there to be read, whenever the timer fires.
    set_finalizers(&t, "expiry", &["example.com/hold"]);
    let expiring = old_deploy("expiry", &[config_map("expiry", "2")]);
    let expiry = timer(&t, &expiring.args(&["--ttl=15s", "-ojson"]).run().succeeds().json());

    old_worker.signal(Signal::TERM);
    old_worker.wait().succeeds();
    let histories = STACKS.map(|name| revisions(old(), name));
    assert_eq!(histories.each_ref().map(Vec::len), [2, 2, 1, 2]);
    for (name, history) in STACKS.iter().zip(&histories) {
        assert_eq!(&revisions(t.command(&[]), name), history, "{name}");
        assert_eq!(format_of(&t, name), 1, "reading {name} migrates nothing");
    }
    assert_eq!(value_of(&t, "waves"), "1");

    let _worker = t.worker_with(|worker| worker.settings(QUICK_RETRIES));
    t.slipway(&["approve", &stack("gate")]).succeeds();
    assert_eq!(column(&gate.result()["deleted"], "name"), ["gate-extra"]);
    assert!(!t.exists("ConfigMap/gate-extra"));

    start_pod(&t, "first-wave");
    assert_eq!(waves.result()["outcome"], "succeeded");
    assert_eq!(value_of(&t, "waves"), "2");

    for (name, history) in STACKS.iter().zip(&histories) {
        eventually(&format!("the head of {name} is migrated"), || {
            format_of(&t, name) == HEAD_FORMAT
        });
        assert_eq!(&revisions(t.command(&[]), name), history, "{name}");
    }

    for (name, workflow) in [("teardown", teardown), ("expiry", expiry)] {
        set_finalizers(&t, name, &[]);
        assert_eq!(workflow.result()["outcome"], "succeeded", "{name}");
        assert!(
            !t.exists(&format!("ConfigMap/{name}"))
                && !t.exists(&format!("ConfigMap/{name}-extra"))
        );
        assert_eq!(record_of(&t, &stack(name)), []);
    }
    for name in ["gate", "waves"] {
        t.slipway(&["wait", &stack(name)]).succeeds();
        t.slipway(&["rollback", &stack(name), "1"]).succeeds();
        assert_eq!(value_of(&t, name), "1", "a bundle that the release stored is still good");
    }
}

/// What `status` says of a stack's life, less what the passing of time changes.
fn standing(slipway: Invocation, name: &str) -> Value {
    let status = slipway.args(&["status", &stack(name), "-ojson"]).run().succeeds().json();
    json!(["operation", "revision", "by", "expires", "protectedBy"].map(|field| &status[field]))
}

#[test]
#[ignore = "builds commit 62f213a, unless SLIPWAY_TEST_FORMAT_2_BIN names it"]
fn timers_holds_and_hooks_begun_in_format_2_carry_on() {
    const NAMES: [&str; 7] =
        ["kept", "protected", "restored", "mid-hook", "held", "next-try", "ttl"];
    let released = released_slipway(Release::Format2).or_fail();
    let t = case("upgrade-2").own_queue();
    let old = || t.program(&released).env("SLIPWAY_TASK_QUEUE", t.task_queue());
    let old_deploy = |name: &str, more: &[Value]| {
        let objects = [&[config_map(name, "1")], more].concat();
        let file = t.file(&format!("{name}.yaml"), &manifest(&objects));
        old().args(&["deploy", &stack(name), "-n", "$NS", "-f", &file, "-ojson"])
    };
    let old_teardown = |name: &str| old().args(&["teardown", &stack(name), "-ojson"]);
    let definition = |kind: &str| t.objects(&format!("---\n{}", crd("$GROUP", kind))).remove(0).0;
    let stop = |worker: Running| {
        worker.signal(Signal::TERM);
        worker.wait().succeeds();
    };

    let keeping = t.worker_from(&released, |worker| worker.settings("keep-records = '1h'"));
    old_deploy("kept", &[]).run().succeeds();
    old_teardown("kept").args(&["--yes"]).run().succeeds();
    stop(keeping);

    let old_worker = t.worker_from(&released, |worker| worker.settings(QUICK_RETRIES));
    old_deploy("protected", &[]).run().succeeds();
    old().args(&["protect", &stack("protected")]).run().succeeds();

    old_deploy("restored", &[deployment("web")]).run().succeeds();
    t.patch("Deployment/web", json!({"spec": {"replicas": 3}}));
    let long_hold = old_teardown("restored").args(&["--yes", "--hold=1h"]).run().succeeds();
    assert_eq!(t.get("Deployment/web").at("/spec/replicas"), 0);

    let backup = hook("backup", "pre-delete").annotated("helm.sh/hook-weight", "-1");
    old_deploy("mid-hook", &[backup, manual(hook("drain", "pre-delete"))]).run().succeeds();
    let mid_hook = old_teardown("mid-hook").args(&["--yes", "--detach"]).run().succeeds().json();
    pending_pod(&t, "drain");

    old_deploy("held", &[definition("Widget")]).run().succeeds();
    old_deploy("next-try", &[definition("Gadget"), namespace("$NS-late")]).run().succeeds();
    old_deploy("ttl", &[]).run().succeeds();
    // However soon a timer fires, the finalizers keep the old worker from finishing its teardown.
    for name in ["held", "next-try", "ttl"] {
        set_finalizers(&t, name, &["example.com/hold"]);
    }
    let keeping_crds = |name: &str| old_teardown(name).args(&["--keep-crds"]);
    let preview = keeping_crds("next-try").args(&["--preview"]).run().json();
    let bound = keeping_crds("next-try").args(&["--expect", preview.text_or_empty("/plan")]);
    let hold = keeping_crds("held").args(&["--yes", "--hold=20s"]).run().succeeds().json();
    let expiring = old_deploy("ttl", &[]).args(&["--ttl=20s"]).run().succeeds().json();
    let first_try = bound.args(&["--keep-trying=1h", "--timeout=1s"]).run().exits(1);
    assert!(first_try.json()["nextTry"].is_string(), "{first_try}");
    stop(old_worker);

    for name in NAMES {
        assert_eq!(standing(t.command(&[]), name), standing(old(), name), "{name}");
        assert_eq!(revisions(t.command(&[]), name), revisions(old(), name), "{name}");
        assert_eq!(format_of(&t, name), 2, "reading {name} migrates nothing");
    }
    assert_standing(&t, &["ConfigMap/mid-hook", "Namespace/$NS-late"]);
    for name in ["held", "next-try", "ttl"] {
        set_finalizers(&t, name, &[]);
    }
    let _worker = t.worker_with(|worker| worker.settings(QUICK_RETRIES));

    t.slipway(&["restore", &stack("kept")]).succeeds();
    assert_eq!(value_of(&t, "kept"), "1");

    t.slipway(&["restore", &stack("restored")]).succeeds();
    assert_eq!(t.get("Deployment/web").at("/spec/replicas"), 3);
    timer(&t, &long_hold.json()).call(&["result"]).says("CANCELED");

    let teardown = || t.slipway(&["teardown", &stack("protected"), "--yes", "-ojson"]);
    assert_eq!(teardown().exits(1).json()["error"]["code"], "Protected");
    assert_standing(&t, &["ConfigMap/protected"]);
    t.slipway(&["protect", &stack("protected"), "--off"]).succeeds();
    teardown().succeeds();

    end_pod(&t, "drain", "Succeeded");
    let mid_hook = Workflow::named(&t, mid_hook.text_or_empty("/workflowId"));
    assert_eq!(mid_hook.result()["outcome"], "succeeded");
    assert_eq!(take_story(&t), ["backup", "drain"], "each hook has run once");

    assert_eq!(timer(&t, &expiring).result()["outcome"], "succeeded");
    assert_eq!(
        column(&timer(&t, &hold).report()["retained"], "kind"),
        ["CustomResourceDefinition"]
    );
    eventually("a later try has deleted all but the CRD", || {
        let status = t.slipway(&["status", &stack("next-try"), "-ojson"]).succeeds().json();
        status["outcome"] == "retained" && !t.exists("Namespace/$NS-late")
    });
    assert_standing(&t, &["CRD/widgets.$GROUP", "CRD/gadgets.$GROUP", "ConfigMap/restored"]);
    for name in ["protected", "mid-hook", "held", "next-try", "ttl"] {
        assert_gone(&t, &[&format!("ConfigMap/{name}")]);
    }
    for name in ["protected", "mid-hook", "ttl"] {
        assert_eq!(record_of(&t, &stack(name)), [], "{name}");
    }
    for name in ["kept", "restored", "held", "next-try"] {
        assert_eq!(format_of(&t, name), HEAD_FORMAT, "{name}");
    }
}
