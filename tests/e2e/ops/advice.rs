//! Previews, escapes and printed commands do what they say.

use super::support::*;
use crate::teardown::support::*;
use slipway_tests::harness::*;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn the_stacks_own_dead_webhook_does_not_block_its_custom_resources() {
    let t = Case::new("own-dead-hook");
    let (definition, guard) = (crd("$GROUP", "Widget"), delete_webhook("$GROUP", "widgets"));
    t.deploy(&bundle(&[NAMESPACE, &definition, &widget("w"), &service("guard"), &guard]), &[])
        .succeeds();
    await_refusal_of_delete(&t, "widgets.$GROUP/w");

    foretold_teardown(&t, &[], 0)
        .lists("blocked", &[])
        .has_line("warnings", "goes ahead of its turn");

    assert_gone(&t, &["ValidatingWebhookConfiguration/$STACK", "CRD/widgets.$GROUP", RECORD]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn many_stuck_objects_get_one_command_which_reaches_no_stranger() {
    let t = Case::new("twelve");
    t.create_namespace();
    let held = "finalizers: [example.com/hold]";
    let ours: Vec<String> =
        (0..12).map(|it| bare("v1", "ConfigMap", &format!("c{it}"), held)).collect();
    t.deploy(&ours.join("\n---\n"), &[]).succeeds();
    t.apply(&bare("v1", "ConfigMap", "theirs", held));
    t.delete("ConfigMap/theirs");

    let report = teardown(&t, &["--timeout=1s"], 1);
    let releases =
        Vec::from_iter(next(&report.json).into_iter().filter(|it| it.contains("--release")));
    assert!(matches!(releases[..], [one] if one.contains("/*=example.com/hold")), "{releases:?}");

    // Without the others' finalizers being waited out again, for the default ten minutes.
    teardown(&t, &["--release-finalizer=ConfigMap/$NS/c1*=example.com/hold"], 1);
    assert_gone(&t, &["ConfigMap/c1", "ConfigMap/c10", "ConfigMap/c11"]);
    assert!(t.exists("ConfigMap/c2"));

    paste(&t, &format!("{} --yes", releases[0])).succeeds();
    assert_gone(&t, &["ConfigMap/c2", RECORD]);
    assert_eq!(t.get("ConfigMap/theirs").items("/metadata/finalizers"), [FINALIZER]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn occupants_go_as_previewed_where_a_strangers_pod_mounts_the_claim() {
    let t = Case::new("mounted-occupant");
    t.deploy(&bundle(&[NAMESPACE, CLAIM]), &["--no-wait"]).succeeds();
    t.apply(MOUNTS_CLAIM);
    await_mounting_pod(&t);

    let report = foretold_teardown(&t, &["--delete-occupants", "$NS"], 0);

    assert!(!report.json["warnings"].to_string().contains("matched nothing"));
    assert_gone(&t, &["Namespace/$NS", RECORD]);
}

#[test]
fn an_escape_that_was_tried_in_vain_is_not_said_to_have_matched_nothing() {
    let t = Case::new("vain-escape");
    t.deploy(NAMESPACE, &[]).succeeds();
    t.apply(&bare("v1", "Secret", "kept", "labels: {slipway.dev/keep: 'yes'}"));

    teardown(&t, &["--delete-occupants", "$NS"], 3)
        .has_line("warnings", "the namespace is retained all the same");
}

#[test]
fn a_worker_that_uninstalls_itself_keeps_its_settings_for_as_long_as_itself() {
    let t = Case::new("uninstall");
    let own = workload("Deployment", "worker", "$NS", "deployer")
        .replace("name: main,", "name: main, envFrom: [{configMapRef: {name: config}}],");
    t.deploy(
        &bundle(&[NAMESPACE, &account_with_rights("deployer", "$NS", "*"), CONFIG, &own]),
        &[],
    )
    .succeeds();
    t.apply(STRANGER);
    let account = t.access_as("ServiceAccount/deployer");
    let _worker = t.worker_with(|worker| worker.access(&account));

    teardown(&t, &[], 3);
    assert_standing(&t, &["Deployment/worker", "ConfigMap/config"]);

    t.delete("Secret/theirs");
    t.slipway(&["retry", "$STACK"]).succeeds();
    t.await_gone("Namespace/$NS");
}

/// The shell has neither the task queue nor the record namespace, and another stack has the same
/// name.
#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn every_suggested_command_works_as_pasted_and_the_escapes_come_last() {
    let t = Case::new("pasted");
    t.create_namespace();
    let _worker = t.worker();
    t.deploy(&bare("v1", "ConfigMap", "namesake", ""), &[]).succeeds();
    let aim = ["--task-queue", "$STACK", "--record-namespace", "$NS", "-ojson"];
    let aimed = |words: &[&str]| t.command(words).args(&aim).run().json();
    let kept = bare("v1", "Secret", "kept", "labels: {slipway.dev/keep: 'yes'}");
    t.deploy(&bundle(&[CONFIG, &kept]), &aim).succeeds();
    hold(&t, "ConfigMap/config");

    let blocked = aimed(&["teardown", "$STACK", "--yes", "--timeout=1s"]);
    let (list, status) = (aimed(&["list", "--failed"]), aimed(&["status", "$STACK"]));
    let commands = [next(&list), next(&status), next(&blocked)].concat();
    for command in commands.iter().filter(|it| it.starts_with("slipway ")) {
        let is_aimed = ["--task-queue $STACK", "--record-namespace $NS"]
            .map(|it| command.contains(&t.expand(it)));
        assert_eq!(is_aimed, [true; 2], "{command}");
    }
    assert!(
        next(&blocked).is_sorted_by_key(|it| it.starts_with("slipway teardown")),
        "{blocked:#}"
    );
    let (escapes, others): (Vec<&str>, Vec<&str>) =
        commands.iter().partition(|it| it.starts_with("slipway teardown"));
    for command in others {
        let exit = i32::from(command.starts_with("slipway retry"));
        paste(&t, command).exits(exit).never_says("namesake");
    }
    let release = escapes.iter().find(|it| it.contains("--release-finalizer")).expect("a release");
    paste(&t, release).exits(2).says("--yes");
    let retained = paste(&t, &format!("{release} --yes -ojson")).exits(3).json();
    for command in next(&retained) {
        let forgets = command.contains("--forget");
        let run = paste(&t, &format!("{command}{}", if forgets { " --yes" } else { "" }));
        run.exits(if command.starts_with("slipway retry") { 3 } else { 0 }).never_says("namesake");
    }

    assert_eq!(listed(&t, &OWN_RECORDS), None);
    assert_standing(&t, &["ConfigMap/namesake", "Secret/kept"]);
}
