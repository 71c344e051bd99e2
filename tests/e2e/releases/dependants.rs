//! Dependencies that outlive the batch file.

use crate::engine::batch::batch;
use crate::engine::support::*;
use slipway_tests::harness::*;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_stack_is_not_torn_down_from_under_one_that_depends_on_it() {
    let t = case("needed");
    t.file("fleet/db.yaml", &config_maps(&["db"], "1"));
    t.file("fleet/web.yaml", &config_maps(&["web"], "1"));
    let web = json!({"name": "$STACK-web", "files": ["web.yaml"], "dependsOn": ["$STACK"]});
    let file = json!({"stacks": [{"name": "$STACK", "files": ["db.yaml"]}, web]});
    batch(&t, &file, &[]).run().succeeds();
    // A deploy by hand keeps the dependency, and so does a batch that has only the dependant.
    batch(&t, &json!({"stacks": [{"name": "$STACK-web", "files": ["web.yaml"]}]}), &[])
        .run()
        .succeeds();
    t.slipway(&["deploy", "$STACK-web", "-f", "fleet/web.yaml"]).succeeds();

    t.slipway(&["teardown", "$STACK", "--preview"]).exits(1).says("$STACK-web");
    assert_eq!(
        t.teardown(&["-o", "json"]).exits(1).says("$STACK-web").json()["outcome"],
        "blocked"
    );
    t.slipway(&["deploy", "$STACK", "-f", "fleet/db.yaml", "--ttl=1s"]).succeeds();
    eventually("the expiry is blocked", || shown(&t, "status")["outcome"] == "blocked");
    assert!(t.exists("ConfigMap/db"));
    t.slipway(&["deploy", "$STACK", "-f", "fleet/db.yaml"]).succeeds();

    batch(&t, &file, &["--teardown", "--plan"]).run().succeeds();
    t.teardown(&["--ignore-dependant", "$STACK-web"]).succeeds().says("escape");
    assert!(!t.exists("ConfigMap/db") && t.exists("ConfigMap/web"));
}
