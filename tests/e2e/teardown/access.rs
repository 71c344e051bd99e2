//! The access that a teardown itself needs goes last.

use super::support::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;

const ACCESS: [&str; 3] = ["ClusterRoleBinding/$STACK", "ClusterRole/$STACK", "Namespace/$NS"];

fn deploy_own_access(t: &Case) {
    let rights = account_with_rights("deployer", "$NS", "*");
    let (definition, widget) = (crd("$GROUP", "Widget"), widget("w"));
    t.deploy(&bundle(&[NAMESPACE, &rights, CONFIG, &definition, &widget]), &[]).succeeds();
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_worker_removes_the_rights_that_it_runs_with() {
    let t = Case::new("own-access");
    deploy_own_access(&t);
    let account = t.access_as("ServiceAccount/deployer");
    let _worker = t.worker_with(|worker| worker.access(&account));

    let run = t.command(&["teardown", "$STACK", "--yes", "-o", "json"]).access(&account).run();

    Report::of(&t, &run.succeeds()).explains("deleted", "ClusterRoleBinding/$STACK", "goes last");
    assert_gone(&t, &["ConfigMap/config", "CRD/widgets.$GROUP", RECORD]);
    for reference in ACCESS {
        t.await_gone(reference);
    }
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn access_stays_while_there_is_work_left_for_it() {
    let t = Case::new("kept-access");
    deploy_own_access(&t);
    t.apply(STRANGER);
    let account = t.access_as("ServiceAccount/deployer");
    let _worker = t.worker_with(|worker| worker.access(&account));

    teardown(&t, &[], 3).explains("retained", "Namespace/$NS", "Secret/$NS/theirs");
    assert_standing(&t, &ACCESS);
    assert_standing(&t, &["Secret/theirs", "ServiceAccount/deployer"]);

    t.delete("Secret/theirs");
    t.slipway(&["retry", "$STACK"]).succeeds();
    for reference in ACCESS {
        t.await_gone(reference);
    }
}

/// The last step leaves the namespace to the garbage collector, which knows nothing of the gates.
#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_last_step_that_was_cut_short_leaves_no_way_round_the_gates() {
    let t = Case::new("cut-access");
    deploy_own_access(&t);
    let proxy = t.proxy();
    let account = proxy.access.with_token(&t.access_as("ServiceAccount/deployer").token);
    on_first_write(&proxy, t.path("ClusterRoleBinding/$STACK"), |_| Verdict::Refuse(403));
    let worker = t.worker_with(|worker| worker.access(&account));
    t.teardown(&[]).exits(1).says("ClusterRoleBinding");
    assert_standing(&t, &ACCESS);
    worker.kill();
    t.apply(STRANGER);

    let embedded = t.embedded();
    teardown(&embedded, &[], 3).lists("retained", &["Namespace/$NS"]);

    assert_gone(&embedded, &ACCESS[..2]);
    assert!(embedded.get("Namespace/$NS").items("/metadata/ownerReferences").is_empty());
    assert_standing(&embedded, &["Namespace/$NS", "Secret/theirs"]);
}
