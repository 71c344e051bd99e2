//! Which hooks run, and in which order.

use super::*;
use crate::apply::steps::*;
use crate::engine::support::column;

#[test]
#[ignore = "takes over a minute"]
fn hooks_run_in_the_order_in_which_helm_runs_them() {
    let weighted =
        |name, events, weight| hook(name, events).annotated("helm.sh/hook-weight", weight);
    let hooks = [
        weighted("heavy", "pre-install,pre-upgrade", "10"),
        weighted("light", "pre-install", "-1"),
        weighted("b-odd", "Pre-Install", "many"),
        hook("a-plain", "pre-install"),
        hook("after", "post-install, post-upgrade"),
        hook("back", "pre-rollback,post-rollback"),
        hook("bye", "pre-delete"),
        hook("gone", "post-delete"),
        hook("probe", "test"),
    ];
    let life = |steps: [&[&str]; 4], program: &str| {
        let t = in_namespace("hook-order");
        t.file("c/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
        t.file("c/templates/hooks.yaml", &bundle(&hooks));
        let story = |(version, step): (u32, &[&str])| {
            t.file("c/templates/app.yaml", &bundle(&[app(version)]));
            let command = if program == "helm" { t.program("helm") } else { t.command(&[]) };
            command.args(step).run().succeeds();
            take_story(&t)
        };
        (1..).zip(steps).map(story).collect::<Vec<_>>()
    };
    let upgrade = ["upgrade", "--install", "$STACK", "c", "-n", "$NS"];
    let deploy = ["deploy", "$STACK", "--chart", "c", "-n", "$NS"];
    let (helms, ours) = std::thread::scope(|scope| {
        let (back, down) =
            (["rollback", "$STACK", "-n", "$NS"], ["uninstall", "$STACK", "-n", "$NS"]);
        let helms = scope.spawn(move || life([&upgrade, &upgrade, &back, &down], "helm"));
        let ours = life(
            [&deploy, &deploy, &["rollback", "$STACK"], &["teardown", "$STACK", "-y"]],
            "slipway",
        );
        (helms.join().expect("Helm went through"), ours)
    });
    assert_eq!(ours, helms);
    assert_eq!(ours[0], ["light", "a-plain", "b-odd", "heavy", "app", "after"]);
    assert_eq!(ours[2..], [["back", "app", "back"], ["bye", "app", "gone"]]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_plan_lists_the_hooks_and_an_unchanged_deploy_runs_none() {
    let t = Case::new("hook-once");
    let objects = |version| {
        [
            namespace("$NS"),
            app(version),
            hook("seed", "pre-install"),
            hook("migrate", "pre-upgrade"),
        ]
    };
    let plan = t.on("plan", &objects(1), &[]).succeeds();
    plan.says("hook        Job/$NS/seed: pre-install, due").never_says("migrate");
    t.on("deploy", &objects(1), &[]).succeeds().says("Job/$NS/seed: pre-install, succeeded");
    assert_eq!(take_story(&t), ["seed", "app"]);

    t.on("deploy", &objects(1), &["--prune"]).succeeds().never_says("hook ");
    assert_eq!(t.take_writes(), [""; 0]);
    t.on("plan", &objects(1), &["--prune", "--exit-code"]).succeeds();
    t.slipway(&["drift", "$STACK"]).succeeds();
    t.on("deploy", &objects(2), &["--no-hooks"]).succeeds();
    t.on("deploy", &objects(3), &[]).succeeds();
    t.slipway(&["rollback", "$STACK"]).succeeds();
    assert_eq!(take_story(&t), ["app", "migrate", "app", "app"]);
    t.slipway(&["show", "$STACK"]).succeeds().says("pre-upgrade");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn argo_cds_hooks_keep_to_their_phases_and_waves() {
    let t = in_namespace("argo");
    let wave = |object: Value, wave| object.annotated("argocd.argoproj.io/sync-wave", wave);
    let objects = [
        app(1),
        wave(argo("pre", "PreSync"), "5"),
        wave(argo("early", "Sync"), "-1"),
        argo("beside", "Sync"),
        wave(argo("late", "Sync"), "1"),
        wave(argo("post", "PostSync"), "-5"),
        argo("sorry", "SyncFail"),
        argo("skipped", "Skip"),
        argo("odd", "Sometimes"),
        argo("gone", "PostDelete"),
    ];
    let plan = t.on("plan", &objects, &["-ojson"]).succeeds().json();
    assert_eq!(column(&plan["hooks"], "name"), ["pre", "early", "beside", "late", "post", "sorry"]);
    t.on("deploy", &objects, &["--expect", plan.text_or_empty("/plan")]).succeeds();
    assert_eq!(take_story(&t), ["pre", "early", "app", "beside", "late", "post"]);
    t.on("plan", &objects, &["--exit-code"]).succeeds();
    t.teardown(&[]).succeeds();
    assert_eq!(take_story(&t), ["app", "gone"]);
    assert!(t.list("Job").is_empty());
}

#[test]
fn a_failed_hook_stops_the_rollout_and_a_retry_runs_only_that_one_again() {
    let t = in_namespace("hook-fails");
    let objects = [
        app(1),
        argo("a-check", "PreSync"),
        manual(argo("migrate", "PreSync")),
        argo("sorry", "SyncFail"),
    ];
    let deploy = t.with_manifest("deploy", &bundle(&objects), &["-n", "$NS", "-ojson"]).spawn();
    end_pod(&t, "migrate", "Failed");
    let failed = deploy.wait().exits(1).json();
    assert_eq!(failed["error"]["code"], "HookFailed", "{failed:#}");
    assert!(failed["error"].to_string().contains("BackoffLimitExceeded"), "{failed:#}");
    assert_eq!(take_story(&t), ["a-check", "migrate", "sorry"]);

    let retry = t.command(&["retry", "$STACK"]).spawn();
    end_pod(&t, "migrate", "Succeeded");
    retry.wait().succeeds().says("a-check: PreSync, succeeded earlier");
    assert_eq!(take_story(&t), ["migrate", "app"]);
}

#[test]
fn an_apply_on_its_own_runs_every_hook() {
    let t = in_namespace("hook-alone");
    let documents = [app(1), hook("before", "pre-install"), hook("after", "post-install")];
    let input = json!({"stack": "$STACK", "namespace": "$NS", "source": {"documents": documents}});
    crate::production::activities::execute(&t, "Apply", &input).succeeds();
    assert_eq!(take_story(&t), ["before", "app", "after"]);
}

#[test]
fn a_malformed_hook_is_refused_before_any_write_and_a_sound_one_may_bring_an_account() {
    let t = in_namespace("hook-check");
    let mistyped = [app(1), hook("after", "post-install").with("spec.backofLimit", 1)];
    for verb in ["plan", "deploy"] {
        t.on(verb, &mistyped, &[]).exits(2).says("backofLimit");
    }
    assert!(!t.exists("ConfigMap/app"));
    let account = object("v1", "ServiceAccount", "runner").annotated("helm.sh/hook", "pre-install");
    t.on("deploy", &[account, pod("p").with("spec.serviceAccountName", "runner")], &["--no-wait"])
        .succeeds();
}

#[test]
fn a_suspended_hook_has_not_succeeded() {
    let t = in_namespace("hook-held");
    let suspended = hook("migrate", "pre-install").with("spec.suspend", true);
    t.on("deploy", &[app(1), suspended], &["--timeout=2s"]).exits(1).says("it has not completed");
    assert!(!t.exists("ConfigMap/app"));
}
