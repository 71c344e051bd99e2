//! Tests the `[[notify]]` setting, which tells a receiver of gates and stages.

use crate::engine::batch::batch;
use crate::engine::support::*;
use crate::ops::support::{OWN_RECORDS, paste};
use crate::releases::stages::staged;
use axum::{Router, body::Bytes, routing::post};
use http::{HeaderMap, StatusCode};
use slipway_tests::harness::*;
use slipway_tests::proxy::LoopbackServer;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Takes notifications, or answers 503 while it is down.
pub struct Receiver {
    server: LoopbackServer,
    posts: Arc<Mutex<Vec<(HeaderMap, Value, StatusCode)>>>,
    is_down: Arc<AtomicBool>,
}

impl Receiver {
    pub fn start() -> Self {
        let (posts, is_down) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<AtomicBool>::default());
        let (seen, down) = (posts.clone(), is_down.clone());
        let take = post(async move |headers: HeaderMap, body: Bytes| {
            let status =
                if down.load(Relaxed) { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
            seen.lock().expect("no handler has panicked").push((
                headers,
                serde_json::from_slice(&body).or_fail(),
                status,
            ));
            status
        });
        let routes = Router::new().route("/{token}", take);
        let server = LoopbackServer::start(|listener| axum::serve(listener, routes).into_future());
        Self { server: server.or_fail(), posts, is_down }
    }

    pub fn url(&self, token: &str) -> String {
        format!("http://{}/{token}", self.server.address)
    }

    fn posts(&self) -> Vec<(HeaderMap, Value, StatusCode)> {
        self.posts.lock().expect("no handler has panicked").clone()
    }

    /// The bodies that it has accepted, in order.
    pub fn accepted(&self) -> Vec<Value> {
        self.posts().into_iter().filter(|it| it.2.is_success()).map(|it| it.1).collect()
    }

    /// Waits until it has accepted this many of an event, and returns them.
    #[track_caller]
    fn await_events(&self, event: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} of {event} have come"), || {
            let mut all = self.accepted();
            all.retain(|body| body["event"] == event);
            Some(all).filter(|all| all.len() >= count)
        })
    }
}

fn notifying(t: &Case, receiver: &Receiver, events: &str) -> Running {
    let settings = format!("[[notify]]\nurl-env = 'HOOK'\n{events}");
    t.worker_with(|it| it.settings(&settings).env("HOOK", receiver.url("token")).args(&OWN_RECORDS))
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_trouble_is_told_once_and_outlasts_its_receiver_and_its_worker() {
    let (t, receiver) = (case("notify"), Receiver::start());
    let events = "events = ['needs-a-person', 'finished']";
    let first = notifying(&t, &receiver, events);
    let run = |words: &[&str]| t.command(words).args(&OWN_RECORDS).run();
    let broken = manifest(&[held_pod("never")]);
    let fail = || t.with_manifest("deploy", &broken, &["--timeout=1s"]).args(&OWN_RECORDS).run();
    receiver.is_down.store(true, Relaxed);

    fail().exits(1);
    let (headers, refused, _) = eventually("it has been tried", || {
        receiver.posts().into_iter().find(|it| it.1["event"] == "needs-a-person")
    });
    first.kill();
    receiver.is_down.store(false, Relaxed);
    let _second = notifying(&t, &receiver, events);

    let told = receiver.await_events("needs-a-person", 1).remove(0);
    assert_eq!(told, refused);
    assert_eq!(headers["ce-id"], told.text_or_empty("/id"));
    assert_eq!(headers["ce-specversion"], "1.0");
    assert_eq!(headers["ce-type"], "dev.slipway.needs-a-person");
    assert_eq!(
        [&told["stack"], &told["context"], &told["outcome"]],
        [&t.names.stack, "sandbox", "failed"]
    );
    assert!(told["workflowId"].is_string() && told["traceId"].is_string(), "{told:#}");
    assert!(told.text_or_empty("/text").contains(&t.expand("Pod/$NS/never")), "{told:#}");
    paste(&t, told.text_or_empty("/next/0")).succeeds().says("deploy failed");

    run(&["retry", "$STACK", "--timeout=1s"]).exits(1);
    t.deploy(&config_maps(&["page"], "1"), &OWN_RECORDS).succeeds();
    fail().exits(1);

    receiver.await_events("finished", 4);
    let troubles = receiver.await_events("needs-a-person", 2);
    assert_eq!(troubles.len(), 2, "the retry was told too: {troubles:#?}");
    assert_ne!(troubles[0]["id"], troubles[1]["id"]);
    assert_eq!(
        troubles[1]["workflowId"],
        run(&["status", "$STACK", "-ojson"]).json()["workflowId"]
    );
}

#[test]
fn a_gate_and_a_stage_are_told_with_the_command_that_answers_them() {
    let (t, receiver) = (case("notify-gate"), Receiver::start());
    let _worker = notifying(&t, &receiver, "");
    let approve = |told: &Value| suggested(&t, told, "approve").run().succeeds();

    let gated = t.with_manifest("deploy", &config_maps(&["page"], "1"), &["--gated"]);
    let deploy = gated.args(&OWN_RECORDS).spawn();
    let gate = receiver.await_events("awaiting-approval", 1).remove(0);
    assert!(gate.text_or_empty("/text").contains("create 1 object"), "{gate:#}");
    approve(&gate);
    deploy.wait().succeeds();

    let stacks = [staged("web", "prod", &[config_map("web", "1")])];
    let file = json!({"stages": [{"name": "prod", "gated": true}], "stacks": stacks});
    let release = detached(&t, batch(&t, &file, &OWN_RECORDS));
    release.await_gate();
    approve(&receiver.await_events("awaiting-approval", 2)[1]);
    assert_eq!(release.result()["outcome"], "succeeded");
    assert_eq!(receiver.accepted().len(), 2, "`finished` was not asked for");
}

#[test]
fn a_worker_refuses_to_start_without_its_receivers_variable() {
    let t = Case::new("notify-unset");
    t.command(&["worker"]).settings("[[notify]]\nurl-env = 'HOOK'").run().exits(2).says("HOOK");
}
