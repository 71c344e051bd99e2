//! A stand-in for the scheduler and the kubelet. It runs nothing: it only says that pods run.

use super::controller::{Controller, is_terminating, now};
use crate::api::Api;
use anyhow::Result;
use serde_json::{Value, json};
use slipway_policy::kubernetes::object::{JsonFields, Object};

pub const NODE: &str = "stand-in";

/// The annotation that makes the stand-in leave a pod alone, so that a test can write its status.
/// If the pod also has `nodeName: stand-in`, it stays terminating until it is deleted with no grace
/// period.
pub const MANUAL: &str = "test.slipway.dev/manual";

pub fn start(api: &Api) -> Result<Controller> {
    register_node(api)?;
    let client = api.clone();
    Ok(Controller::start(api, "/api/v1/pods".to_owned(), move |pod| reconcile(&client, pod)))
}

fn register_node(api: &Api) -> Result<()> {
    let labels = json!({"kubernetes.io/hostname": NODE, "kubernetes.io/os": "linux"});
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let node = json!({"metadata": {"name": NODE, "labels": labels}, "status": status});
    api.post("/api/v1/nodes", &node)?;
    // Admission taints every new node as not ready.
    api.patch(&format!("/api/v1/nodes/{NODE}"), &json!({"spec": {"taints": null}}))?;
    Ok(())
}

/// Takes a pod one step on; the change that this makes brings the pod back for the next.
fn reconcile(api: &Api, pod: &Object) -> Result<()> {
    if pod.annotation(MANUAL).is_some() {
        return Ok(());
    }
    let path = api.path_of(pod)?;
    let same_pod = json!({"name": pod.name(), "uid": pod.uid()});
    if is_terminating(pod) {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid()}});
        api.delete(&path, &options)?;
    } else if pod.text("/spec/nodeName").is_none() {
        let binding = json!({"metadata": same_pod, "target": {"name": NODE}});
        api.post(&format!("{path}/binding"), &binding)?;
    } else if pod.at("/status/phase") == "Pending" {
        api.patch(
            &format!("{path}/status"),
            &json!({"metadata": same_pod, "status": status(pod)}),
        )?;
    }
    Ok(())
}

/// Builds a pod's status: succeeded if the pod is meant to end, and otherwise running and ready.
fn status(pod: &Object) -> Value {
    let runs = pod.at("/spec/restartPolicy") == "Always";
    let condition = |name, holds| {
        let status = if holds { "True" } else { "False" };
        json!({"type": name, "status": status, "lastTransitionTime": now()})
    };
    let main = pod.items("/spec/containers").iter().map(|one| container_status(one, runs));
    let init = pod.items("/spec/initContainers").iter();
    let init = init.map(|one| container_status(one, runs && one["restartPolicy"] == "Always"));
    json!({
        "phase": if runs { "Running" } else { "Succeeded" },
        "observedGeneration": pod.at("/metadata/generation"),
        "startTime": now(),
        "conditions": [
            condition("PodScheduled", true),
            condition("Initialized", true),
            condition("ContainersReady", runs),
            condition("Ready", runs),
        ],
        "containerStatuses": main.collect::<Value>(),
        "initContainerStatuses": init.collect::<Value>(),
    })
}

fn container_status(container: &Value, runs: bool) -> Value {
    let ended =
        json!({"exitCode": 0, "reason": "Completed", "startedAt": now(), "finishedAt": now()});
    json!({
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": runs,
        "started": runs,
        "restartCount": 0,
        "state": if runs { json!({"running": {"startedAt": now()}}) } else { json!({"terminated": ended}) },
    })
}
