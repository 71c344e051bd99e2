//! Delete hooks.

use super::*;
use crate::apply::steps::*;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn delete_hooks_run_while_their_namespace_and_account_exist() {
    let t = Case::new("hook-down");
    let as_cleaner = |job: Value| job.with("spec.template.spec.serviceAccountName", "cleaner");
    let subject = json!([{"kind": "ServiceAccount", "name": "cleaner", "namespace": "$NS"}]);
    let objects = [
        namespace("$NS"),
        app(1),
        object("v1", "ServiceAccount", "cleaner"),
        rbac("Role", "cleaner"),
        binding("cleaner", "Role", "cleaner", "").with("subjects", subject),
        as_cleaner(hook("drain", "pre-delete")),
        as_cleaner(manual(hook("sweep", "post-delete"))),
    ];
    t.on("deploy", &objects, &[]).succeeds();
    let preview = t.teardown(&["--preview", "-ojson"]).succeeds().json();
    assert_eq!(preview.items("/hooks").len(), 2, "{preview:#}");
    assert!(t.list("Job").is_empty());

    let teardown =
        t.command(&["teardown", "$STACK", "--expect", preview.text_or_empty("/plan")]).spawn();
    pending_pod(&t, "sweep");
    let exists = ["ConfigMap/app", "ServiceAccount/cleaner", "Role/cleaner", "RoleBinding/cleaner"]
        .map(|it| t.exists(it));
    assert_eq!(exists, [false, true, true, true]);
    end_pod(&t, "sweep", "Succeeded");
    teardown.wait().succeeds();
    assert!(!t.exists("Namespace/$NS"));
}

#[test]
fn a_failed_delete_hook_blocks_until_it_is_passed_over() {
    let t = in_namespace("hook-block");
    t.on(
        "deploy",
        &[app(1), hook("a-first", "pre-delete"), manual(hook("drain", "pre-delete"))],
        &[],
    )
    .succeeds();
    take_story(&t);
    for command in [&["teardown", "$STACK", "--yes"][..], &["retry", "$STACK", "--yes"]] {
        let running = t.command(command).spawn();
        end_pod(&t, "drain", "Failed");
        running.wait().exits(1).says("was blocked").says("slipway teardown $STACK --no-hooks");
    }
    assert_eq!(take_story(&t), ["a-first", "drain", "drain"]);
    t.teardown(&["--no-hooks"]).succeeds();
    assert!(t.list("Job").is_empty() && !t.exists("ConfigMap/app"));
}

#[test]
fn an_expiry_runs_them_too() {
    let t = in_namespace("hook-ttl");
    t.on("deploy", &[app(1), hook("drain", "pre-delete")], &["--ttl=2s"]).succeeds();
    t.await_gone("Secret/slipway-system/slipway.$STACK");
    assert_eq!(take_story(&t), ["app", "drain", "app"]);
}

#[test]
fn a_deploy_after_a_teardown_that_kept_something_is_an_install() {
    let t = in_namespace("hook-again");
    let objects =
        [app(1), plain("kept").labelled("slipway.dev/keep", "true"), hook("seed", "pre-install")];
    t.on("deploy", &objects, &[]).succeeds();
    t.teardown(&[]).exits(3);
    take_story(&t);
    t.on("deploy", &objects, &[]).succeeds();
    assert_eq!(take_story(&t), ["seed", "app"]);
}
