//! The worker as a service: telemetry, packaging, access, and callers that have only Temporal.

pub mod activities;
mod clusters;
pub mod collector;
mod dashboard;
mod doctor;
pub mod endpoints;
pub mod fronts;
mod image;
mod install;
pub mod notify;
pub mod python;
mod temporal_access;
mod traces;

use slipway_tests::harness::*;

const CONFIG_MAP: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: $STACK, namespace: default}}";

/// Progressing until its status says otherwise, since the sandbox has no load balancers.
const BALANCER: &str =
    "{apiVersion: v1, kind: Service, metadata: {name: $STACK, namespace: default},
    spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}}";

fn assign_address(t: &Case) {
    let status = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}});
    t.patch_status("Service/default/$STACK", status);
}

pub fn in_repository(path: &str) -> String {
    slipway_tests::repository().join(path).display().to_string()
}
mod memory;
