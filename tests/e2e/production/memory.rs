//! A worker stays within the memory that the shipped manifests give it.

use crate::apply::manifests::widget_crd;
use crate::engine::support::{
    Workflow, case, config_maps, held_pod, manifest, start_pod, value_of,
};
use slipway_tests::harness::*;
use slipway_tests::process::memory_kib;

const LIMIT_KIB: u64 = 1 << 20;
const STACKS: [&str; 2] = ["$STACK-a", "$STACK-b"];

/// It is a megabyte of text, and nearly a hundred once it is parsed.
fn dense(name: &str, value: u8) -> String {
    let items = vec![format!(r#"{{"a":{value}}}"#); 132_000].join(",");
    let metadata = json!({"name": name, "namespace": "$NS"});
    let head = format!(r#""apiVersion":"$GROUP/v1","kind":"Widget","metadata":{metadata}"#);
    format!("---\n{{{head},\"spec\":{{\"items\":[{items}]}}}}\n")
}

#[test]
fn a_large_deploy_that_queues_writes_what_it_was_given() {
    let t = case("parked");
    let holder = t.with_manifest("deploy", &manifest(&[held_pod("held")]), &[]).spawn();
    t.await_object("Pod/held", |_| true);
    let value = "x".repeat(800_000);
    let large = config_maps(&["a", "b"], &value);
    let waiter = t.with_manifest("deploy", &large, &["-o", "json"]).spawn();
    waiter.await_line("waiting for the stack's lock");
    start_pod(&t, "held");
    holder.wait().succeeds();
    assert_eq!(waiter.wait().succeeds().json()["counts"]["create"], 2);
    assert!(value_of(&t, "a") == value && value_of(&t, "b") == value);
    t.plan(&large, &["--exit-code"]).succeeds();
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "takes minutes of both cores"]
fn dense_objects_of_several_operations_fit_in_a_gibibyte() {
    let t = case("dense");
    let mut crd = widget_crd(&[]);
    crd["spec"]["versions"] = json!([crd["spec"]["versions"][0]]);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    t.deploy(&manifest(&[crd]), &[]).succeeds();
    let roots = format!("[sources]\nroots = [{:?}]", t.folder());
    let worker = t.worker_with(|worker| worker.settings(&roots));
    let at_once = |workflow: &str, value: Option<u8>| {
        let started = STACKS.map(|stack| {
            let mut input = json!({"stack": stack});
            if let Some(value) = value {
                let text: String =
                    (0..3).map(|at| dense(&format!("{stack}-{at}"), value)).collect();
                input["source"] = json!({"path": t.file(&format!("{}.yaml", &stack[7..]), &text)});
            }
            Workflow::start(&t, workflow, &input)
        });
        for one in &started {
            while one.call(&["describe"]).stdout.contains("WORKFLOW_EXECUTION_STATUS_RUNNING") {
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
        }
        let results = started.map(|one| one.result());
        let peak = memory_kib(worker.id(), "VmHWM").or_fail();
        println!("after {workflow}, the worker's peak is {} MiB", peak >> 10);
        assert!(peak < LIMIT_KIB, "{workflow} took {peak} KiB");
        results
    };
    for (workflow, value, action) in [
        ("slipway.Plan", Some(1), "create"),
        ("slipway.Deploy", Some(1), "create"),
        ("slipway.Deploy", Some(2), "update"),
    ] {
        assert!(at_once(workflow, value).iter().all(|it| it["counts"][action] == 3));
    }
    t.slipway(&["status", STACKS[0], "--remote", "--exit-code"]).succeeds();
    assert!(at_once("slipway.Teardown", None).iter().all(|it| it["counts"]["delete"] == 3));
}
