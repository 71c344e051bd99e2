//! Speed comes from doing less. These count requests; the benchmark does the timing.

use super::*;
use slipway_tests::proxy::Verdict;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Our requests about ConfigMaps since the last call, by verb. A dry run is `dry`.
fn requests(t: &Case) -> Vec<String> {
    let ours = t
        .take_audit()
        .into_iter()
        .filter(|entry| entry.user == "admin" && entry.resource == "configmaps");
    let mut verbs: Vec<String> = ours
        .map(|entry| if entry.uri.contains("dryRun") { "dry".to_owned() } else { entry.verb })
        .collect();
    verbs.sort();
    verbs
}

#[test]
fn what_has_not_changed_costs_one_list_and_drift_is_still_noticed() {
    let t = case("frugal");
    let stack = config_maps(60, "a");
    t.deploy(&stack, &[]).succeeds();
    t.take_audit();
    t.deploy(&stack, &["--prune"]).succeeds().says("60 unchanged");
    assert_eq!(requests(&t), ["list"]);

    let edited = stack.replacen("{k: a}", "{k: b}", 1);
    t.deploy(&edited, &["--prune"]).succeeds().says("1 updated, 59 unchanged");
    assert_eq!(requests(&t), ["dry", "get", "list", "patch"]);

    t.delete("ConfigMap/c7");
    t.patch("ConfigMap/c8", json!({"data": {"k": null}}));
    t.deploy(&edited, &["--prune"]).succeeds().says("1 created, 1 updated, 58 unchanged");
    assert_eq!(requests(&t).iter().filter(|verb| *verb == "patch").count(), 2);
    assert!(
        ["c7", "c8"]
            .iter()
            .all(|name| t.get(&format!("ConfigMap/{name}")).text("/data/k") == Some("a"))
    );

    t.patch("ConfigMap/c9", json!({"data": {"k": "theirs"}}));
    t.deploy(&edited, &["--prune"]).exits(1).says("ConfigMap/$NS/c9: conflict with");
    assert!(!requests(&t).contains(&"patch".to_owned()));
}

#[test]
fn requests_are_bounded_across_stacks() {
    let t = case("bounded");
    let proxy = t.proxy();
    let (flying, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    proxy.on_request(move |request| {
        if request.path.contains("/configmaps") {
            seen.fetch_max(flying.fetch_add(1, SeqCst) + 1, SeqCst);
            // A slow server, at which requests would pile up.
            std::thread::sleep(std::time::Duration::from_millis(30));
            flying.fetch_sub(1, SeqCst);
        }
        Verdict::Pass
    });
    let _worker = t.worker_with(|worker| {
        worker.settings("[worker]\nrequests-per-cluster = 3").access(&proxy.access)
    });
    let deploy = |name: &str| {
        let file = t.file(
            &format!("{name}.yaml"),
            &config_maps(10, "a").replace("name: c", &format!("name: {name}")),
        );
        t.command(&["deploy", &format!("$STACK-{name}"), "-f", &file]).spawn()
    };
    for deploy in ["a", "b", "c"].map(deploy) {
        deploy.wait().succeeds();
    }
    assert!((2..=3).contains(&most.load(SeqCst)), "{most:?}");
}

#[test]
fn the_history_is_as_long_for_many_objects_as_for_one() {
    let t = case("history");
    let steps = |count| {
        let id =
            t.deploy(&config_maps(count, "a"), &["-o", "json"]).succeeds().json()["workflowId"]
                .clone();
        let history = t
            .temporal(&["workflow", "show", "-w", id.as_str().unwrap(), "-o", "json"])
            .succeeds()
            .json();
        history
            .items("/events")
            .iter()
            .filter(|event| event.text_or_empty("/eventType").contains("ACTIVITY"))
            .count()
    };
    assert_eq!((steps(1), steps(40)), (3, 3));
}
