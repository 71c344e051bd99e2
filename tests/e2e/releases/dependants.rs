//! Dependencies that outlive the batch file.

use crate::apply::manifests::Edit;
use crate::engine::batch::batch;
use crate::engine::support::*;
use slipway_tests::harness::*;
use std::collections::BTreeSet;

/// With the test's own namespace as the record namespace.
fn afar(t: &Case, arguments: &[&str]) -> Run {
    t.command(arguments).args(&["--record-namespace", "$NS", "-ojson"]).run()
}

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

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_dependant_in_another_record_namespace_blocks_the_very_stack_that_it_names() {
    let t = case("needed-afar");
    for name in ["db", "web", "namesake"] {
        t.file(&format!("fleet/{name}.yaml"), &config_maps(&[name], "1"));
    }
    let web = json!({"name": "$STACK-web", "files": ["web.yaml"], "dependsOn": ["$STACK"], "recordNamespace": "$NS"});
    let file = json!({"stacks": [{"name": "$STACK", "files": ["db.yaml"]}, web]});
    batch(&t, &file, &[]).run().succeeds();
    let needed = afar(&t, &["status", "$STACK-web"]).succeeds().json()["dependsOn"].take();
    assert_eq!(needed, json!([t.expand("slipway-system/$STACK")]));

    let blocked = t.teardown(&["-o", "json"]).exits(1).json();
    assert_eq!(blocked["error"]["code"], "Blocked");
    t.teardown(&["--ignore-dependant", "$STACK-web"]).exits(1);
    assert!(t.exists("ConfigMap/db"));
    suggested(&t, &blocked, "--preview").run().succeeds().says("ConfigMap/$NS/web");
    batch(&t, &file, &["--teardown", "--plan"]).run().succeeds();

    afar(&t, &["deploy", "$STACK", "-f", "fleet/namesake.yaml"]).succeeds();
    afar(&t, &["teardown", "$STACK", "--yes"]).succeeds();
    t.teardown(&["--ignore-dependant", "$NS/$STACK-web"]).succeeds();
    assert!(!t.exists("ConfigMap/db") && t.exists("ConfigMap/web"));
}

#[test]
fn a_resumed_batch_still_knows_the_record_namespace_of_what_it_skips() {
    let t = case("needed-resumed");
    let stack = |name: &str| json!({"name": format!("$STACK-{name}"), "source": {"documents": [config_map(name, "1")]}});
    let (db, cache) = (stack("db").with("recordNamespace", "$NS"), stack("cache"));
    let done = Workflow::start(&t, "slipway.Batch", &json!({"stacks": [db, cache]})).result();
    let web = stack("web").with("dependsOn", json!(["$STACK-db", "$STACK-cache"]));
    let job =
        stack("job").with("dependsOn", json!(["$STACK-cache"])).with("recordNamespace", "$NS");
    let input = json!({"stacks": [db, cache, web, job], "resume": done["stacks"]});
    Workflow::start(&t, "slipway.Batch", &input).result();

    let preview = t.slipway(&["teardown", "$STACK-cache", "--preview"]).exits(1);
    preview.says("--preview --record-namespace $NS").says("$NS/$STACK-job");
    let blocked = afar(&t, &["teardown", "$STACK-db", "--yes"]).exits(1).json();
    let theirs = suggested(&t, &blocked, "--preview").args(&["-ojson"]).run().succeeds().json();
    assert_eq!(column(&theirs["deleted"], "name"), ["web"]);
}

#[test]
fn a_batch_that_names_a_revision_adds_dependencies_and_stores_them_resolved_for_a_retry() {
    let t = case("needed-added");
    let needed = || afar(&t, &["status", "$STACK"]).succeeds().json()["dependsOn"].take();
    t.file("web.yaml", &config_maps(&["web"], "1"));
    afar(&t, &["deploy", "$STACK", "-f", "web.yaml", "--depends-on", "beyond"]).succeeds();

    let db = json!({"name": "$STACK-db", "source": {"documents": [config_map("db", "1")]}});
    let web = json!({"name": "$STACK", "recordNamespace": "$NS", "source": {"revision": 1}, "dependsOn": ["$STACK-db"]});
    Workflow::start(&t, "slipway.Batch", &json!({"stacks": [db, web]})).result();
    let both = json!([t.expand("slipway-system/$STACK-db"), "beyond"]);
    let sorted =
        |list: &Value| list.items("").iter().map(Value::to_string).collect::<BTreeSet<_>>();
    assert_eq!(sorted(&needed()), sorted(&both));

    let head = t.get("Secret/slipway.$STACK");
    let request = head_in(&head)["last"]["request"].to_string();
    assert!(request.contains(&t.expand("slipway-system/$STACK-db")), "{request}");
}
