//! Payloads through a remote codec.

use super::remote;
use crate::durability::canary::{database, forms};
use crate::engine::support::*;
use axum::extract::{Path, State};
use axum::{Router, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, StatusCode};
use slipway_tests::harness::*;
use slipway_tests::proxy::LoopbackServer;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const AUTH: &str = "Bearer codec-key";

/// A team's codec server. It only scrambles, which is enough to hide a text from a search.
struct Codec {
    server: LoopbackServer,
    is_down: Arc<AtomicBool>,
}

async fn convert(
    State(is_down): State<Arc<AtomicBool>>,
    Path(verb): Path<String>,
    headers: HeaderMap,
    body: String,
) -> Result<String, StatusCode> {
    if is_down.load(Ordering::Relaxed) {
        return Err(StatusCode::SERVICE_UNAVAILABLE);
    }
    if headers.get("authorization").is_none_or(|it| it != AUTH)
        || headers["x-namespace"] != "default"
    {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let (marker, scrambled) = (BASE64_STANDARD.encode("binary/scrambled"), |bytes: &[u8]| {
        Vec::from_iter(bytes.iter().map(|it| it ^ 0xa5))
    });
    let one = |payload: &Value| match verb.as_str() {
        "encode" => {
            json!({"metadata": {"encoding": marker}, "data": BASE64_STANDARD.encode(scrambled(payload.to_string().as_bytes()))})
        }
        _ if payload["metadata"]["encoding"] != marker => payload.clone(),
        _ => serde_json::from_slice(&scrambled(
            &BASE64_STANDARD.decode(payload.text_or_empty("/data")).or_fail(),
        ))
        .or_fail(),
    };
    let body: Value = serde_json::from_str(&body).or_fail();
    Ok(json!({"payloads": body.items("/payloads").iter().map(one).collect::<Vec<_>>()}).to_string())
}

impl Codec {
    fn start() -> Self {
        let is_down = Arc::<AtomicBool>::default();
        let routes = Router::new().route("/{verb}", post(convert)).with_state(is_down.clone());
        Self {
            server: LoopbackServer::start(|it| axum::serve(it, routes).into_future()).or_fail(),
            is_down,
        }
    }

    fn used_by<'a>(&self, command: Invocation<'a>) -> Invocation<'a> {
        command
            .env("TEMPORAL_CODEC_ENDPOINT", format!("http://{}", self.server.address))
            .env("TEMPORAL_CODEC_AUTH", AUTH)
    }
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn with_a_codec_no_name_or_value_is_in_temporals_database() {
    const CANARIES: [&str; 5] = [
        "canary-name-41d0",
        "canary-value-77be",
        "canary-pod-90aa",
        "canary-log-c3f1",
        "canary-reason-5e2b",
    ];
    let [name, value, pod, log, reason] = CANARIES;
    let (t, codec) = (Case::private("codec"), Codec::start());
    t.create_namespace();
    let worker = t.worker_with(|worker| codec.used_by(worker));
    let command = |words: &[&str]| codec.used_by(remote(t.command(words)));
    t.file("first.yaml", &manifest(&[config_map(name, value), held_pod(pod)]));
    command(&["plan", "$STACK", "-f", "first.yaml"]).run().succeeds().says(value);

    let deploy = command(&["deploy", "$STACK", "-f", "first.yaml", "--gated"]).spawn();
    deploy.await_line("slipway approve $STACK");
    let other = "0".repeat(64);
    command(&["approve", "$STACK", "--gate", &other]).run().exits(1).says("that is not the list");
    command(&["approve", "$STACK", "--reason", reason]).run().succeeds();
    deploy.await_line(&format!("Pod/$NS/{pod}: "));
    t.patch_status(
        &format!("Pod/{pod}"),
        json!({"phase": "Failed", "reason": "Evicted", "message": log}),
    );
    deploy.wait().exits(1).says(log).says(reason);
    command(&["status", "$STACK"]).run().succeeds().says(name);
    command(&["doctor"]).run().succeeds().says("encodes as binary/scrambled");
    command(&["doctor"]).env("TEMPORAL_CODEC_AUTH", "wrong").run().exits(1).says("401");
    remote(t.command(&["status", "$STACK"])).run().exits(1).says("set TEMPORAL_CODEC_ENDPOINT");

    codec.is_down.store(true, Ordering::Relaxed);
    let teardown = command(&["teardown", "$STACK", "--yes"]).spawn();
    teardown.await_line("waiting for it");
    assert!(t.exists(&format!("ConfigMap/{name}")));
    codec.is_down.store(false, Ordering::Relaxed);
    teardown.wait().succeeds().says(name);

    drop(worker);
    let database = database(&t);
    assert!(database.contains("binary/scrambled") && database.contains(&t.names.stack));
    for form in CANARIES.into_iter().flat_map(forms) {
        assert!(!database.contains(&form), "{form} is in Temporal's database");
    }
}

#[test]
fn a_run_that_began_in_plain_goes_on_with_a_codec_and_a_worker_without_one_says_so() {
    let (t, codec) = (case("plain"), Codec::start());
    let plain = t.worker();
    let refused = codec.used_by(remote(t.command(&["list"]))).run();
    refused.exits(2).says("encoded as binary/scrambled").says("TEMPORAL_CODEC_ENDPOINT");
    let deploy = detached(&t, t.with_manifest("deploy", &config_maps(&["a"], "1"), &["--gated"]));
    deploy.await_gate();
    plain.signal(Signal::TERM);
    plain.wait();
    let worker = t.worker_with(|worker| codec.used_by(worker));
    eventually("it takes the answer", || {
        codec.used_by(t.command(&["approve", "$STACK"])).run().status.success()
    });
    t.await_object("ConfigMap/a", |_| true);

    codec.is_down.store(true, Ordering::Relaxed);
    let _waiting = Workflow::start(&t, "slipway.List", &json!({}));
    worker.await_line("waiting for it");
}
