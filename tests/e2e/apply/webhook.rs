//! Admission webhooks, against a stand-in for a third party's backend.

use super::manifests::*;
use super::steps::*;
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::PrivatePkcs8KeyDer;
use slipway_tests::harness::*;
use slipway_tests::proxy::LoopbackServer;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

/// Admits everything but Secrets, whose values it quotes in its denial, and a ConfigMap named
/// `follower` for as long as it has not been shown one named `leader`.
struct StandInBackend {
    server: LoopbackServer,
    certificate: String,
}

impl StandInBackend {
    fn start() -> Result<Self> {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        #[expect(deprecated, reason = "ring is the workspace's one TLS provider")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = rustls::ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
        let acceptor = TlsAcceptor::from(Arc::new(tls));
        let has_leader = Arc::new(AtomicBool::new(false));
        let server = LoopbackServer::start(async move |listener| {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(review(acceptor.clone(), socket, has_leader.clone()));
            }
        })?;
        Ok(Self { server, certificate: identity.cert.pem() })
    }

    /// By URL, since no Service may have an endpoint on loopback.
    fn client_config(&self) -> Value {
        json!({"url": format!("https://{}", self.server.address), "caBundle": BASE64_STANDARD.encode(&self.certificate)})
    }
}

/// A Service that never has an endpoint.
fn unready_backend() -> Value {
    json!({"service": {"namespace": "$NS", "name": "backend", "port": 80}})
}

/// Takes every ConfigMap, Secret and Deployment of `$NS`, and fails closed.
fn configuration(client_config: Value) -> Value {
    let hook = json!({
        "name": "check.$GROUP",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "clientConfig": client_config,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "$NS"}},
        "rules": [{
            "apiGroups": ["", "apps"],
            "apiVersions": ["v1"],
            "operations": ["CREATE", "UPDATE"],
            "resources": ["configmaps", "secrets", "deployments"],
        }],
    });
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "$STACK")
        .with("webhooks", json!([hook]))
}

async fn review(
    acceptor: TlsAcceptor,
    socket: TcpStream,
    has_leader: Arc<AtomicBool>,
) -> Result<()> {
    let mut stream = BufReader::new(acceptor.accept(socket).await?);
    let mut head = String::new();
    while stream.read_line(&mut head).await? > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
    let mut body = vec![0; length.context("a review has a length")?.parse()?];
    stream.read_exact(&mut body).await?;
    let asked: Value = serde_json::from_slice(&body)?;
    let encoded = asked.text_or_empty("/request/object/data/password");
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded)?)?;
    let name = asked.at("/request/name");
    has_leader.fetch_or(name == "leader" && !asked.is_true("/request/dryRun"), Relaxed);
    let denial = match asked.text_or_empty("/request/object/kind") {
        "Secret" => Some(format!("the password {decoded:?} ({encoded}) is too weak")),
        _ => (name == "follower" && !has_leader.load(Relaxed)).then(|| "too soon".to_owned()),
    };
    let response = json!({
        "uid": asked.at("/request/uid"), "allowed": denial.is_none(), "status": {"message": denial},
    });
    let answer = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    let reply = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n{answer}"
    );
    stream.write_all(reply.as_bytes()).await?;
    Ok(stream.shutdown().await?)
}

#[track_caller]
fn await_secrets_refused(t: &Case, words: &str) {
    let probe = ["create", "secret", "generic", "probe", "-n", "$NS", "--dry-run=server"];
    eventually("the webhook is in force", || t.kubectl(&probe).stderr.contains(words));
}

#[test]
fn a_webhook_of_the_bundle_does_not_lock_out_the_rest_of_it() {
    let t = in_namespace("own-hook");
    let hook = configuration(unready_backend());
    t.deploy_as_planned(&[hook.clone(), service("backend"), plain("c")], &[]);
    await_secrets_refused(&t, "failed calling webhook");

    // The next bundle changes the backend, and something that only the backend can admit.
    let next = [hook, service("backend").labelled("version", "2"), config("c", json!({"a": "2"}))];
    let plan = t.on("plan", &next, &["-o", "json"]).succeeds().json();
    assert!(item(&plan, "c").is_true("/unverified"), "{plan:#}");
    let deploy = t.with_manifest("deploy", &bundle(&next), &["-n", "$NS"]).spawn();
    t.await_object("Service/backend", |service| service.label("version").is_some());
    let backend = StandInBackend::start().or_fail();
    let comes_up = json!([{"op": "replace", "path": "/webhooks/0/clientConfig", "value": backend.client_config()}]);
    t.patch("ValidatingWebhookConfiguration/$STACK", comes_up);
    deploy.wait().succeeds();
    assert_eq!(t.get("ConfigMap/c").at("/data/a"), "2");
}

#[test]
fn a_webhook_does_not_lock_out_its_backend_in_a_later_wave() {
    let t = in_namespace("early-hook");
    let objects = [
        configuration(unready_backend()),
        service("backend").with("spec.selector.app", "web").annotated("slipway.dev/wave", "1"),
        deployment("web").with("spec.replicas", 0).annotated("slipway.dev/wave", "2"),
    ];
    t.on("deploy", &objects, &["--no-wait"]).succeeds();
    assert!(t.exists("Deployment/web") && t.exists("ValidatingWebhookConfiguration/$STACK"));
}

#[test]
fn a_secrets_value_is_cut_out_of_the_servers_error() {
    let t = in_namespace("echo");
    let backend = StandInBackend::start().or_fail();
    t.apply(&bundle(&[configuration(backend.client_config())]));
    await_secrets_refused(&t, "too weak");
    for verb in ["plan", "deploy"] {
        let refused = t.on(verb, &[secret("s", json!({"password": "hunter2"}))], &[]).exits(1);
        refused.says("is too weak").never_says("hunter2").never_says("aHVudGVyMg");
    }
    t.slipway(&["logs", "$STACK"]).succeeds().never_says("hunter2");
}

#[test]
fn a_denial_of_a_later_wave_stands_only_once_the_earlier_ones_are_there() {
    let t = in_namespace("later-wave");
    let backend = StandInBackend::start().or_fail();
    t.apply(&bundle(&[configuration(backend.client_config())]));
    await_secrets_refused(&t, "too weak");
    t.on("deploy", &[plain("follower")], &[]).exits(1).says("too soon");
    let later = plain("follower").annotated("slipway.dev/wave", "1");
    let plan = t.deploy_as_planned(&[plain("leader"), later], &[]);
    assert!(item(&plan, "follower").is_true("/unverified"), "{plan:#}");
}

#[test]
fn a_webhook_on_pods_follows_a_ready_backend() {
    let t = in_namespace("pod-hook");
    let mut hook = configuration(unready_backend());
    hook["webhooks"][0]["rules"][0]["resources"] = json!(["pods"]);
    t.on(
        "deploy",
        &[hook, service("backend").with("spec.selector.app", "web"), deployment("web")],
        &[],
    )
    .succeeds();
    let version = |object: Object| object.text_or_empty("/metadata/resourceVersion").parse::<u64>();
    let pod = t.list("Pod").pop().expect("the backend has a pod");
    let hook = t.get("ValidatingWebhookConfiguration/$STACK");
    assert!(version(pod).or_fail() < version(hook).or_fail());
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_stack_gets_past_its_own_dead_webhook_on_its_record() {
    let home = ["--record-namespace", "$NS", "--timeout=15s"];
    let locked_out = |stem| {
        let t = in_namespace(stem);
        let mut hook = configuration(unready_backend());
        hook["webhooks"][0]["rules"][0]["resources"] = json!(["secrets"]);
        let objects = [hook, plain("c")];
        t.on("plan", &objects, &home).succeeds().says("no record in namespace $NS can be written");
        // Whether its last write to the record gets through is a race with the webhook.
        t.on("deploy", &objects, &home);
        await_secrets_refused(&t, "failed calling webhook");
        t
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let t = locked_out("record-hook");
            t.on("deploy", &[plain("c")], &[&home[..2], &["--prune"]].concat()).succeeds();
            assert!(!t.exists("ValidatingWebhookConfiguration/$STACK") && t.exists("ConfigMap/c"));
        });
        let t = locked_out("record-hook-down");
        t.teardown(&home[..2]).succeeds();
        assert!(!t.exists("ValidatingWebhookConfiguration/$STACK") && !t.exists("ConfigMap/c"));
    });
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_refusal_that_lasts_ends_as_a_timeout_and_is_not_tried_again() {
    let t = in_namespace("dead-hook");
    t.apply(&bundle(&[configuration(unready_backend())]));
    await_secrets_refused(&t, "failed calling webhook");
    let failed = t.on("deploy", &[plain("c")], &["--timeout=5s", "-ojson"]).exits(1).json();
    assert_eq!(failed["error"]["code"], "Timeout", "{failed:#}");
}
