//! Manifests for these tests, and the means to play a kubelet or a controller by hand.

use slipway_tests::harness::*;
use slipway_tests::stand_in::kubelet::MANUAL;

pub fn manifest(objects: &[&Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

/// A case whose namespace is there already.
pub fn housed(t: Case) -> Case {
    t.create_namespace();
    t
}

pub fn start(t: &Case, objects: &[&Value], flags: &[&str]) -> Running {
    t.with_manifest("deploy", &manifest(objects), flags).spawn()
}

#[track_caller]
pub fn deploy(t: &Case, objects: &[&Value], flags: &[&str]) -> Run {
    start(t, objects, flags).wait()
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "$NS"});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

pub fn container(name: &str, script: &str) -> Value {
    let command = ["sh", "-c", script];
    json!({"name": name, "image": "$IMAGE", "imagePullPolicy": "IfNotPresent", "command": command})
}

/// A Job, or a kind of `apps`, whose container `app` runs the script.
pub fn workload(kind: &str, name: &str, script: &str) -> Value {
    let labels = json!({"app": name});
    let pod = json!({"terminationGracePeriodSeconds": 0, "containers": [container("app", script)]});
    let mut template = json!({"metadata": {"labels": labels}, "spec": pod});
    if kind == "Job" {
        template["spec"]["restartPolicy"] = "Never".into();
        return object("batch/v1", kind, name, json!({"backoffLimit": 0, "template": template}));
    }
    object(
        "apps/v1",
        kind,
        name,
        json!({"selector": {"matchLabels": labels}, "template": template}),
    )
}

pub fn pod_spec(workload: &mut Value) -> &mut Value {
    &mut workload["spec"]["template"]["spec"]
}

/// A workload whose pods' status the test writes.
pub fn manual(kind: &str, name: &str) -> Value {
    let mut workload = workload(kind, name, "true");
    workload["spec"]["template"]["metadata"]["annotations"] = json!({MANUAL: "true"});
    workload
}

pub fn pods_of(t: &Case, name: &str, count: usize) -> Vec<Object> {
    eventually("the pods are there", || {
        let mut pods = t.list("Pod");
        pods.retain(|pod| pod.label("app") == Some(name));
        (pods.len() == count).then_some(pods)
    })
}

pub fn report(t: &Case, pod: &Object, status: Value) {
    t.patch_status(&format!("Pod/{}", pod.name()), status);
}

fn pod_status(is_ready: bool, restarts: u32, state: Value) -> Value {
    let crash = json!({"terminated": {"exitCode": 3, "reason": "Error", "message": "no database"}});
    let app = json!({
        "name": "app", "image": "$IMAGE", "imageID": "", "ready": is_ready, "restartCount": restarts,
        "state": state, "lastState": if restarts > 0 { crash } else { json!({}) },
    });
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    json!({"phase": "Running", "conditions": [ready], "containerStatuses": [app]})
}

pub fn crashing(restarts: u32) -> Value {
    pod_status(false, restarts, json!({"waiting": {"reason": "CrashLoopBackOff"}}))
}

pub fn running(restarts: u32) -> Value {
    pod_status(true, restarts, json!({"running": {}}))
}

/// Gives the pod the last status, and the events, that a real kubelet reported in this case.
pub fn replay(t: &Case, pod: &Object, case: &str) {
    let file = format!("policy/tests/fixtures/kubelet/seen/{case}.jsonl");
    let lines = std::fs::read_to_string(slipway_tests::repository().join(file)).or_fail();
    let change = |line| serde_json::from_str::<Value>(line).or_fail()["object"].take();
    let recorded: Vec<Value> = lines.lines().map(change).collect();
    for event in recorded.iter().filter(|object| object["kind"] == "Event") {
        let mut event = event.clone();
        event["metadata"] = json!({"name": format!("{}.{}", pod.name(), event["reason"].as_str().unwrap_or("any").to_lowercase())});
        // With it, the server would ask for fields that the recording leaves out.
        event["eventTime"] = Value::Null;
        event["involvedObject"] = json!({
            "kind": "Pod", "namespace": "$NS", "name": pod.name(), "uid": pod.uid(),
            "fieldPath": event["involvedObject"]["fieldPath"],
        });
        t.apply(&manifest(&[&event]));
    }
    let last = recorded.iter().rfind(|object| object["kind"] == "Pod").expect("a pod was recorded");
    report(t, pod, last["status"].clone());
}

/// Serves a kind that has no controller. With `has_status`, its schema promises conditions.
pub fn serve(t: &Case, group: &str, kind: &str, has_status: bool) {
    let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut schema = json!({"type": "object", "properties": {"spec": free}});
    let mut version = json!({"name": "v1", "served": true, "storage": true});
    if has_status {
        schema["properties"]["status"] = free.clone();
        schema["properties"]["status"]["properties"] =
            json!({"conditions": {"type": "array", "items": free}});
        version["subresources"] = json!({"status": {}});
    }
    version["schema"] = json!({"openAPIV3Schema": schema});
    let plural = format!("{}s", kind.to_lowercase());
    let names = json!({"kind": kind, "plural": plural});
    t.apply(&manifest(&[&json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    })]));
    let collection = t.expand(&format!("/apis/{group}/v1"));
    eventually("the kind is served", || {
        t.find(&collection).is_some_and(|served| served.0.to_string().contains(&plural))
    });
}

pub fn widget(name: &str, size: u32) -> Value {
    object("$GROUP/v1", "Widget", name, json!({"size": size}))
}

/// Writes a `Ready` condition for that generation, once the object is there.
pub fn pronounce(t: &Case, reference: &str, generation: u32, status: &str, reason: &str) {
    t.await_object(reference, |object| *object.at("/metadata/generation") == generation);
    let ready = json!({
        "type": "Ready", "status": status, "reason": reason, "observedGeneration": generation,
        "message": format!("the controller says {reason}"),
    });
    t.patch_status(reference, json!({"conditions": [ready]}));
}
