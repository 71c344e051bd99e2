//! What becomes of a hook's object.

use super::*;
use crate::apply::steps::*;

fn lasting(name: &str) -> Value {
    plain(name).annotated("helm.sh/hook", "pre-install,pre-upgrade")
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn delete_policies_are_honoured_but_never_take_what_must_stay() {
    let t = in_namespace("hook-policy");
    let brief = |object: Value| object.annotated(POLICY, "before-hook-creation,hook-succeeded");
    let hooks = [
        brief(hook("brief", "pre-install,pre-upgrade")),
        brief(lasting("settings")),
        brief(lasting("kept")).labelled("slipway.dev/keep", "true"),
        brief(claim("data").annotated("helm.sh/hook", "pre-install,pre-upgrade")),
        brief(lasting("shared")),
        config("shared", json!({"a": "ordinary"})),
        lasting("fresh"),
    ];
    let deploy =
        |version| t.on("deploy", &[&hooks[..], &[app(version)]].concat(), &["--prune"]).succeeds();
    let uids = || {
        ["ConfigMap/kept", "PersistentVolumeClaim/data", "ConfigMap/shared", "ConfigMap/fresh"]
            .map(|it| t.get(it).uid().to_owned())
    };
    deploy(1).says("the hook ConfigMap/$NS/kept was not deleted");
    assert!(!t.exists("Job/brief") && !t.exists("ConfigMap/settings"));
    let before = uids();
    deploy(2);
    let after = uids();
    assert!(before[..3] == after[..3] && before[3] != after[3]);
    assert_eq!(t.get("ConfigMap/shared").at("/data/a"), "ordinary");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_prune_takes_a_dropped_hooks_job_and_leaves_what_else_hooks_have_made() {
    let t = in_namespace("hook-prune");
    t.on("deploy", &[app(1), lasting("key"), hook("migrate-1", "pre-install")], &[]).succeeds();
    t.on("deploy", &[app(2), hook("migrate-2", "pre-upgrade")], &["--prune"]).succeeds();
    let exists = || ["ConfigMap/key", "Job/migrate-1", "Job/migrate-2"].map(|it| t.exists(it));
    assert_eq!(exists(), [true, false, true]);
    t.slipway(&["status", "$STACK", "--exit-code"]).succeeds();
    t.teardown(&[]).succeeds();
    assert_eq!(exists(), [false; 3]);
}

#[test]
fn a_generated_name_is_new_for_each_run_and_the_last_run_goes() {
    let t = in_namespace("hook-names");
    let mut generated = argo("", "PreSync").with("metadata.generateName", "migrate-");
    generated["metadata"].as_object_mut().map(|metadata| metadata.remove("name"));
    let names = [1, 2].map(|version| {
        t.on("deploy", &[app(version), generated.clone()], &[]).succeeds();
        t.list("Job").iter().map(|job| job.name().to_owned()).collect::<Vec<_>>()
    });
    assert!(
        names[0] != names[1]
            && names.iter().all(|it| it.len() == 1 && it[0].starts_with("migrate-")),
        "{names:?}"
    );
}

#[test]
fn a_strangers_object_is_never_replaced_by_a_hook_of_its_name() {
    let t = in_namespace("hook-clash");
    t.apply(&bundle(&[config("key", json!({"a": "theirs"}))]));
    t.on("deploy", &[app(1), lasting("key")], &[]).exits(1).says("exists, and is no hook");
    t.patch("ConfigMap/key", json!({"metadata": {"annotations": {"helm.sh/hook": "pre-install"}}}));
    t.on("deploy", &[app(1), lasting("key")], &[]).exits(1).says("--take-over");
    t.teardown(&[]).succeeds();
    assert_eq!(t.get("ConfigMap/key").at("/data/a"), "theirs");
}
