//! An operation and its workflow: repeats, cancellation, links, traces, a codec and a killed
//! worker.

use super::*;
use crate::engine::support::{QUICK_RETRIES, Workflow, held_pod, start_pod};
use crate::production::collector::Collector;
use crate::production::python::CODEC_KEY;

/// Posts to the endpoint over HTTP, as Temporal does for a workflow, and returns the status and the
/// body.
fn post(tenant: &Tenant, path: &str, headers: &[(&str, &str)], input: &Value) -> (u16, Value) {
    let t = tenant.t;
    let get = ["operator", "nexus", "endpoint", "get", "-ojson", "--name", &tenant.name];
    let id = t.temporal(&get).succeeds().json()["id"].take();
    let server = t.sandbox().temporal.http.as_ref().expect("the sandbox's own Temporal server");
    let url = format!("{server}/nexus/endpoints/{}/services/{path}", id.text_or_empty(""));
    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build();
    let mut request = client.or_fail().post(url).header("content-type", "application/json");
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let response = request.body(input.to_string()).send().or_fail();
    let status = response.status().as_u16();
    (status, serde_json::from_slice(&response.bytes().or_fail()).unwrap_or_default())
}

#[test]
fn a_repeated_request_starts_nothing_twice_and_only_its_own_endpoint_cancels_it() {
    let t = Case::new("nexus");
    let (own, other) = (Tenant::new(&t, "a"), Tenant::new(&t, "b"));
    let settings = own.settings() + &other.settings();
    let _worker = t.worker_with(|worker| serving(worker, &[&own, &other], &settings));
    let start = |id: &str, input: &Value| {
        let (status, body) = eventually("the endpoint is known", || {
            Some(post(&own, "slipway/Deploy", &[("nexus-request-id", id)], input))
                .filter(|it| it.0 != 404)
        });
        assert_eq!(status, 201, "{body}");
        body.text_or_empty("/token").to_owned()
    };
    let deploy = json!({"stack": "web", "source": config_map("web", "1")});
    let token = start("first", &deploy);
    assert_eq!(start("first", &deploy), token);
    let runs = || {
        Workflow::named(&t, &token).call(&["describe"]).json()["workflowExecutionInfo"]["execution"]
            .take()
    };
    assert_eq!(Workflow::named(&t, &token).result()["context"], own.name);
    let only_run = runs();
    assert_eq!(start("first", &deploy), token);
    assert_eq!(runs(), only_run);

    let gated =
        start("second", &json!({"stack": "web", "source": config_map("web", "2"), "gated": true}));
    let workflow = Workflow::named(&t, &gated);
    workflow.await_gate();
    let cancel = |tenant| {
        post(tenant, "slipway/Deploy/cancel", &[("nexus-operation-token", &gated)], &Value::Null).0
    };
    assert_eq!(cancel(&other), 404);
    workflow.await_gate();
    assert_eq!(cancel(&own), 202);
    workflow.call(&["result"]).says("CANCELED");

    assert_eq!(post(&own, "slipway/Expire", &[], &json!({})).0, 404);
    let (status, refusal) =
        post(&own, "slipway/Status", &[], &json!({"stack": "web", "context": other.name}));
    assert!(status == 424 && refusal.to_string().contains("NotAllowed"), "{status} {refusal}");
}

#[test]
#[ignore = "needs Temporal's Python SDK in .tools/python"]
fn an_operation_is_linked_and_traced_and_outlasts_its_worker_under_a_codec() {
    let (t, collector) = (Case::new("nexus-codec"), Collector::start());
    let tenant = Tenant::new(&t, "a");
    t.create_namespace();
    let codec = python(&t, "examples/python/codec.py").args(&["0"]).env("CODEC_KEY", CODEC_KEY);
    let codec = codec.env("TEMPORAL_CODEC_AUTH", "Bearer key").spawn();
    let url = codec.await_line("listening on").replace("listening on ", "");
    let coded = ["--codec-endpoint", &url, "--codec-auth", "Bearer key"];
    let settings = format!("{QUICK_RETRIES}\n{}", tenant.endpoint_settings());
    let start_worker = || {
        t.worker_with(|worker| {
            let worker = serving(collector.receiving("grpc", worker), &[&tenant], &settings);
            worker.env("TEMPORAL_CODEC_ENDPOINT", &url).env("TEMPORAL_CODEC_AUTH", "Bearer key")
        })
    };
    let outcome = |id: &str| {
        let ended = tenant.workflow("result", id).args(&coded).run().succeeds().json();
        serde_json::from_str::<Value>(ended.text_or_empty("/result")).or_fail()[0].take()
    };
    let deploy =
        |pod: &str| ("Deploy", json!({"stack": pod, "source": {"documents": [held_pod(pod)]}}));
    let _caller =
        collector.receiving("http/protobuf", tenant.caller()).env("CODEC_KEY", CODEC_KEY).spawn();

    let doomed = start_worker();
    let first = tenant.start(&[deploy("first")]);
    t.await_object("Pod/first", |_| true);
    doomed.kill();
    // This request finds no worker at all.
    let refused = tenant.start(&[("List", json!({"allContexts": true}))]);
    let _worker = start_worker();
    start_pod(&t, "first");
    let report = outcome(&first)["result"].take();
    assert_eq!(report["outcome"], "succeeded", "{report}");
    assert_eq!(outcome(&refused)["report"]["error"]["code"], "NotAllowed");

    let id = report.text_or_empty("/workflowId");
    let callers = tenant.workflow("show", &first).run().succeeds().json();
    let links = callers
        .items("/events")
        .iter()
        .filter_map(|it| it.text("/links/0/workflowEvent/workflowId"));
    assert!(Vec::from_iter(links).contains(&id), "{callers:#}");
    let own = Workflow::named(&t, id).call(&["show"]).succeeds().never_says("example.com/held");
    let started = own.json()["events"][0].to_string();
    assert!(started.contains(&first) && started.contains("workflowEvent"), "{started}");
    let spans = ["StartNexusOperation:slipway/Deploy", "WaitForReady"];
    collector.await_trace(report.text_or_empty("/traceId"), &spans);

    let second = tenant.start(&[deploy("second")]);
    t.await_object("Pod/second", |_| true);
    let cancel = ["workflow", "cancel", "--namespace", &tenant.name, "--workflow-id", &second];
    t.temporal(&cancel).succeeds();
    eventually("the deploy is cancelled", || {
        let status = tenant.start(&[("Status", json!({"stack": "second"}))]);
        outcome(&status)["result"]["outcome"] == "cancelled"
    });
}
