//! Finding workflows in a shared namespace, and pausing them.

use crate::engine::support::*;
use slipway_tests::harness::*;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_stuck_teardown_can_be_searched_for_once_the_attributes_are_registered() {
    let t = Case::private("search");
    t.create_namespace();
    let searchable = || t.worker_with(|worker| worker.settings("search-attributes = true"));
    let early = searchable();
    let mut held = config_map("held", "1");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    let deploy =
        t.with_manifest("deploy", &manifest(&[held]), &["-o", "json"]).env("SLIPWAY_BY", "ci");
    let id = deploy.run().succeeds().json()["workflowId"].take();
    early.await_line("not all of SlipwayStack");
    let described = Workflow::named(&t, id.text_or_empty("")).call(&["describe"]).succeeds().json();
    let memo = |name: &str| described["workflowExecutionInfo"]["memo"]["fields"][name].clone();
    assert_eq!(
        ["stack", "operation", "caller"].map(memo),
        [t.names.stack.as_str(), "deploy", "ci"]
    );
    assert_eq!(memo("context"), shown(&t, "status")["context"]);

    early.signal(Signal::TERM);
    early.wait();
    for name in
        ["SlipwayStack", "SlipwayContext", "SlipwayOperation", "SlipwayCaller", "SlipwayOutcome"]
    {
        t.temporal(&["operator", "search-attribute", "create", "--type=Keyword", "--name", name])
            .succeeds();
    }
    eventually("they are in force", || {
        t.command(&["doctor"])
            .settings("search-attributes = true")
            .run()
            .stdout
            .contains("are registered\n")
    });
    let _worker = searchable();
    let blocked = t.teardown(&["--timeout=1s", "-o", "json"]).exits(1).json();
    let query =
        "SlipwayOperation = 'teardown' AND SlipwayOutcome = 'blocked' AND SlipwayStack = '$STACK'";
    eventually("it is found", || {
        t.temporal(&["workflow", "list", "--query", query])
            .stdout
            .contains(blocked.text_or_empty("/workflowId"))
    });
}

#[test]
fn a_paused_deploy_says_so_and_goes_on_when_it_is_unpaused() {
    let t = case("pause");
    let deploy = t.with_manifest("deploy", &manifest(&[held_pod("slow")]), &[]).spawn();
    deploy.await_line("Pod/$NS/slow: ");
    let line = deploy.await_line("workflow $STACK-");
    let id = line.split([' ', ',']).nth(1).unwrap_or_default();
    let pending =
        || Workflow::named(&t, id).call(&["describe"]).json()["pendingActivities"][0].take();
    let activity = pending()["activityId"].take();
    let order = |verb| {
        t.temporal(&[
            "activity",
            verb,
            "--workflow-id",
            id,
            "--activity-id",
            activity.text_or_empty(""),
        ])
        .succeeds()
    };
    order("pause");
    deploy.await_line("someone has paused this step");
    eventually("the worker has let go", || pending()["state"] == "PENDING_ACTIVITY_STATE_PAUSED");
    start_pod(&t, "slow");
    assert!(deploy.is_running());
    order("unpause");
    deploy.wait().succeeds();
}
