//! What a blocked teardown says, and the three escapes.

use super::support::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_blocker_is_named_and_only_the_named_finalizer_is_released() {
    let t = Case::new("blocked");
    t.deploy(&bundle(&[NAMESPACE, CONFIG, &crd("$GROUP", "Widget"), &widget("w")]), &[]).succeeds();
    t.patch("Widget/w", json!({"metadata": {"finalizers": [FINALIZER, "example.com/other"]}}));
    let release = |name: &str| format!("Widget.$GROUP/$NS/w={name}");

    let report = teardown(&t, &["--timeout", "1s"], 1);
    report
        .lists("deleted", &[])
        .explains("blocked", "Widget/w", "terminating for")
        .explains("blocked", "Widget/w", "example.com/hold (set by tester)")
        .has_line("next", &format!("--release-finalizer {}", release(FINALIZER)));
    let blocker = report.item("blocked", "Widget/w");
    assert_eq!(blocker["finalizers"][0], json!({"name": FINALIZER, "setBy": ["tester"]}));
    assert_eq!(blocker["terminatingSince"], *t.get("Widget/w").at("/metadata/deletionTimestamp"));
    assert_eq!((&report.json["ok"], &report.json["outcome"]), (&json!(false), &json!("blocked")));
    assert_standing(&t, &["ConfigMap/config", "Namespace/$NS", "CRD/widgets.$GROUP"]);

    let rest = ["ConfigMap/config", "Namespace/$NS", "CustomResourceDefinition/widgets.$GROUP"];
    preview(&t, &[]).lists("blocked", &["Widget/w"]).lists("deleted", &rest);
    let first = ["--release-finalizer", &release(FINALIZER), "--timeout", "2s"];
    preview(&t, &first).has_line("escapes", "released example.com/hold");
    assert_eq!(t.get("Widget/w").items("/metadata/finalizers").len(), 2);

    teardown(&t, &first, 1).has_line("escapes", "released example.com/hold");
    assert_eq!(t.get("Widget/w").items("/metadata/finalizers"), ["example.com/other"]);

    foretold_teardown(&t, &["--release-finalizer", &release("example.com/other")], 0);
    assert_gone(&t, &["Namespace/$NS", "CRD/widgets.$GROUP", RECORD]);
}

#[test]
fn a_released_finalizer_is_reported_although_the_next_release_fails() {
    let t = Case::new("half-released");
    t.create_namespace();
    let (proxy, _worker) = proxied_worker(&t);
    t.deploy(&bundle(&[CONFIG, &bare("v1", "ConfigMap", "later", "")]), &[]).succeeds();
    hold(&t, "ConfigMap/config");
    hold(&t, "ConfigMap/later");
    teardown(&t, &["--timeout", "1s"], 1);
    let later = t.path("ConfigMap/later");
    proxy.on_request(move |request| {
        let is_release = request.path == later && request.body["metadata"]["finalizers"].is_array();
        if is_release { Verdict::Refuse(403) } else { Verdict::Pass }
    });

    let first = ["--release-finalizer", "ConfigMap/$NS/config=example.com/hold"];
    let second = ["--release-finalizer", "ConfigMap/$NS/later=example.com/hold"];
    teardown(&t, &[first, second].concat(), 1)
        .has_line("escapes", "released example.com/hold on ConfigMap/$NS/config");
}

#[test]
fn a_release_is_previewed_before_anything_hangs_and_never_touches_a_bystander() {
    let t = Case::new("release");
    t.create_namespace();
    t.deploy(CONFIG, &[]).succeeds();
    t.apply(STRANGER);
    hold(&t, "ConfigMap/config");
    hold(&t, "Secret/theirs");
    let ours = ["--release-finalizer", "configmap/config=example.com/hold"];
    let theirs = ["--release-finalizer", "Secret/$NS/theirs=example.com/hold"];

    foretold_teardown(&t, &[ours, theirs].concat(), 0)
        .has_line("escapes", "released example.com/hold on ConfigMap/$NS/config")
        .has_line("warnings", "theirs=example.com/hold was not used");

    assert_eq!(t.get("Secret/theirs").items("/metadata/finalizers"), [FINALIZER]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn delete_occupants_takes_those_that_were_listed_and_a_retry_does_not_repeat_it() {
    let t = Case::new("occupants");
    let (proxy, _worker) = proxied_worker(&t);
    t.deploy(&bundle(&[NAMESPACE, CONFIG]), &[]).succeeds();
    t.apply(STRANGER);
    let escape = ["--delete-occupants", "$NS"];
    preview(&t, &escape).lists("deleted", &["ConfigMap/config", "Namespace/$NS", "Secret/theirs"]);
    assert_standing(&t, &["Secret/theirs"]);

    // It arrives after the confirmation, and has an owner that is not on the list either.
    let owner = t.get("Namespace/default").uid().to_owned();
    let owned = format!(
        "ownerReferences: [{{apiVersion: v1, kind: Namespace, name: default, uid: {owner}}}]"
    );
    let (rival, late) =
        (t.api().clone(), t.objects(&bare("v1", "Secret", "late", &owned)).remove(0));
    on_first_write(&proxy, t.path("ConfigMap/config"), move |_| {
        rival.install("rival", &late).or_fail();
        Verdict::Pass
    });
    teardown(&t, &escape, 3).explains("retained", "Namespace/$NS", "late (it was not on the list");
    t.slipway(&["retry", "$STACK"]).exits(3);
    assert_standing(&t, &["Secret/theirs", "Secret/late"]);

    foretold_teardown(&t, &escape, 0)
        .lists("deleted", &["Namespace/$NS", "Secret/theirs", "Secret/late"])
        .has_line("escapes", "--delete-occupants $NS");
    assert_gone(&t, &["Namespace/$NS", RECORD]);
}

#[test]
fn forget_lets_go_of_what_was_retained_for_good() {
    let t = Case::new("forget");
    let kept = bare("v1", "Secret", "kept", "labels: {slipway.dev/keep: generated}");
    t.deploy(&bundle(&[NAMESPACE, &kept]), &[]).succeeds();
    let both = ["Namespace/$NS", "Secret/kept"];
    teardown(&t, &[], 3).lists("retained", &both).has_line("next", "--forget");

    foretold_teardown(&t, &["--forget"], 0)
        .lists("retained", &both)
        .has_line("escapes", "let go of Namespace/$NS");

    assert_standing(&t, &both);
    assert_eq!(t.get("Secret/kept").label("slipway.dev/stack"), None);
    assert_eq!(t.get("Namespace/$NS").annotation(CREATED_BY), None);
    t.teardown(&[]).succeeds().says("nothing to tear down");
}

#[test]
fn a_denied_delete_blocks_before_the_namespace() {
    let t = Case::new("denied");
    let (proxy, _worker) = proxied_worker(&t);
    t.deploy(&bundle(&[DISPOSABLE, CONFIG]), &[]).succeeds();
    on_first_write(&proxy, t.path("ConfigMap/config"), |_| Verdict::Refuse(403));

    teardown(&t, &[], 1)
        .explains("blocked", "ConfigMap/config", "refused by the test's proxy")
        .has_line("next", "slipway retry $STACK");

    assert_standing(&t, &["Namespace/$NS", "ConfigMap/config"]);
}
