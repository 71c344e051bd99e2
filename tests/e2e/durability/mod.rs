//! Nothing can leave a stack wedged, orphaned or wrongly deleted, and no secret gets out.

mod access;
pub mod canary;
mod concurrency;
mod crowds;
mod economy;
mod formats;
mod handover;
mod late_query;
mod limits;
mod matrix;
mod outages;
mod throttling;
mod upgrade;

use slipway_tests::harness::*;
use slipway_tests::proxy::{FaultProxy, Request};

/// A killed worker is noticed within seconds.
pub const QUICK_RETRIES: &str = "[profiles.long-infra]\nheartbeat-timeout = '4s'\ninitial-interval = '500ms'\nbackoff = 1.0\nattempts = 30";

/// For a test in which only the killed worker may miss its heartbeats, however busy the machine is.
const PATIENT_RETRIES: &str =
    "[profiles.long-infra]\nheartbeat-timeout = '15s'\ninitial-interval = '500ms'";

/// Keeps a deploy waiting until [`let_through`].
const HELD: &str = "
    apiVersion: v1
    kind: Service
    metadata: {name: held, namespace: $NS}
    spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}
";
const IS_HELD: &str = "Service/$NS/held: ";

fn let_through(t: &Case) {
    t.patch_status(
        "Service/held",
        json!({"loadBalancer": {"ingress": [{"hostname": "held.test"}]}}),
    );
}

fn config_maps(count: usize, value: &str) -> String {
    let map = |index| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c{index}, namespace: $NS}}, data: {{k: {value}}}}}"
        )
    };
    (0..count).map(map).collect::<Vec<_>>().join("\n---\n")
}

fn worker_behind(t: &Case, proxy: &FaultProxy) -> Running {
    t.worker_with(|worker| worker.settings(QUICK_RETRIES).access(&proxy.access))
}

fn is_map_write(request: &Request) -> bool {
    request.is_write() && request.path.contains("/configmaps/")
}

/// A test in a namespace that exists already.
fn case(stem: &str) -> Case {
    let t = Case::new(stem);
    t.create_namespace();
    t
}
