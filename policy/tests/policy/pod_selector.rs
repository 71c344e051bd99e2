//! Tests how workloads share the label selectors that find their pods.

use crate::support::object;
use serde_json::{Value, json};
use slipway_policy::kubernetes::object::Object;
use slipway_policy::kubernetes::pod_selector::PodSelector;

fn selectors(workloads: impl IntoIterator<Item = (String, Value)>) -> Vec<String> {
    let workload = |(id, selector): (String, Value)| {
        object(&format!("Deployment/{id}"), json!({"spec": {"selector": selector}}))
    };
    let workloads: Vec<Object> = workloads.into_iter().map(workload).collect();
    let shared = PodSelector::for_workloads(&workloads.iter().collect::<Vec<_>>());
    workloads.iter().map(|it| shared[it.uid()].to_string()).collect()
}

#[test]
fn workloads_of_a_namespace_that_select_alike_share_a_selector() {
    let expression = |operator| json!({"matchExpressions": [{"key": "k", "operator": operator, "values": ["x", "y"]}]});
    let table = [
        ("n/a", json!({"matchLabels": {"app": "a"}}), "app in (a,b)"),
        ("n/b", json!({"matchLabels": {"app": "b", "blank": ""}}), "app in (a,b)"),
        ("other/c", json!({"matchLabels": {"app": "c"}}), "app in (c)"),
        ("n/d", json!({"matchLabels": {"app": "d", "tier": "t"}}), "app in (d),tier in (t)"),
        ("n/e", expression("In"), "k in (x,y)"),
        ("n/f", expression("NotIn"), ""),
    ];
    let workloads = table.iter().map(|(id, selector, _)| ((*id).to_owned(), selector.clone()));
    assert_eq!(selectors(workloads), table.each_ref().map(|row| row.2));
}

#[test]
fn too_many_selectors_give_way_to_the_whole_namespace() {
    let unlike =
        |number| (format!("n/{number}"), json!({"matchLabels": {format!("k{number}"): "v"}}));
    assert!(selectors((0..12).map(unlike)).iter().all(|it| !it.is_empty()));
    assert!(selectors((0..13).map(unlike)).iter().all(String::is_empty));
}
