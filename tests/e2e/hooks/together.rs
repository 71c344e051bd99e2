//! Hooks that start nothing, such as ConfigMaps, are created together.

use super::*;
use crate::apply::steps::in_namespace;
use crate::engine::support::column;

fn settings(name: &str) -> Value {
    config(name, json!({"k": "v"})).annotated("helm.sh/hook", "pre-install,pre-upgrade")
}

fn stream(objects: impl IntoIterator<Item = Value>) -> String {
    crate::engine::support::manifest(&Vec::from_iter(objects))
}

#[test]
fn many_such_hooks_keep_their_order_and_cost_few_writes_of_the_record() {
    let t = in_namespace("hooks-many");
    let names: Vec<String> = (0..30).map(|number| format!("h{number:02}")).collect();
    let all = stream(names.iter().map(|name| settings(name)).chain([app(1)]));
    let report = t.deploy(&all, &["-n", "$NS", "-o", "json"]).succeeds().json();
    assert_eq!(column(&report["hooks"], "state"), ["succeeded"; 30]);

    let mut writes = t.take_audit();
    writes.retain(|entry| entry.user == "admin" && entry.is_write());
    let (record, objects): (Vec<_>, Vec<_>) =
        writes.into_iter().partition(|entry| entry.resource == "secrets");
    let written: Vec<String> = objects.into_iter().map(|entry| entry.name).collect();
    assert_eq!(written, [names, vec!["app".to_owned()]].concat());
    assert!(record.len() < 30, "{} writes of the record", record.len());
    t.teardown(&[]).succeeds();
    assert!(!t.exists("ConfigMap/h00") && !t.exists("ConfigMap/h29"));
}

#[test]
fn one_that_is_refused_is_named_and_those_after_it_are_not_created() {
    let t = in_namespace("hooks-refused");
    t.apply(&stream([config("b", json!({"k": "theirs"})).with("metadata.namespace", "$NS")]));
    let all = stream(["a", "b", "c"].map(settings).into_iter().chain([app(1)]));
    t.deploy(&all, &["-n", "$NS"]).exits(1).says("hook ConfigMap/$NS/b failed");
    assert!(t.exists("ConfigMap/a") && !t.exists("ConfigMap/c") && !t.exists("ConfigMap/app"));
    assert_eq!(t.get("ConfigMap/b").text("/data/k"), Some("theirs"));

    t.delete("ConfigMap/b");
    t.slipway(&["retry", "$STACK"]).succeeds();
    assert!(t.exists("ConfigMap/c") && t.exists("ConfigMap/app"));
}
