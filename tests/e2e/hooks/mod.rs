//! Hooks, by Helm's annotations and by Argo CD's.

mod durable;
mod events;
mod live;
mod objects;
mod running;
mod teardown;
mod together;

use crate::apply::manifests::*;
use slipway_tests::harness::*;
use slipway_tests::stand_in::kubelet::MANUAL;

const POLICY: &str = "helm.sh/hook-delete-policy";

pub fn hook(name: &str, events: &str) -> Value {
    job(name, "done").with("spec.backoffLimit", 0).annotated("helm.sh/hook", events)
}

fn argo(name: &str, events: &str) -> Value {
    job(name, "done").with("spec.backoffLimit", 0).annotated("argocd.argoproj.io/hook", events)
}

/// The test says how its pod ends.
pub fn manual(job: Value) -> Value {
    job.with("spec.template.metadata.annotations", json!({MANUAL: "true"}))
}

pub fn app(version: u32) -> Value {
    config("app", json!({"version": version.to_string()}))
}

pub fn pending_pod(t: &Case, job: &str) -> Object {
    let is_it =
        |pod: &Object| pod.label("job-name") == Some(job) && pod.at("/status/phase") == "Pending";
    eventually("the hook has a pod", || t.list("Pod").into_iter().find(is_it))
}

pub fn end_pod(t: &Case, job: &str, phase: &str) {
    t.patch_status(&format!("Pod/{}", pending_pod(t, job).name()), json!({"phase": phase}));
}

/// The Jobs that were created and the writes to the ConfigMap `app`, in order, since the last look.
pub fn take_story(t: &Case) -> Vec<String> {
    let mut audit = t.take_audit();
    audit.retain(|it| it.user == "admin" && it.is_write() && it.namespace == t.expand("$NS"));
    let told = audit.into_iter().filter(|it| match it.resource.as_str() {
        "jobs" => it.status == 201,
        _ => it.name == "app" && it.status < 300,
    });
    told.map(|it| it.name).collect()
}
