//! Values planted in Secrets must turn up nowhere else.

use crate::production::notify::Receiver;
use axum::{Router, body::Bytes, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use slipway_tests::harness::*;
use slipway_tests::proxy::LoopbackServer;
use slipway_tests::sandbox::free_port;
use std::sync::{Arc, Mutex};

const CANARIES: [&str; 6] = [
    "canary-first-7f3a9c",
    "canary-second-b81e44",
    "canary-kubectl-5d20aa",
    "canary-invalid-90c1ef",
    "canary-values-3be7d1",
    "canary-hook-url-61f0",
];

fn secret(value: &str, rest: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: s, namespace: $NS}}, stringData: {{k: {value}}}{rest}}}\n"
    )
}

/// Plain, and in base64 at each of the three alignments that it can have within a longer text.
pub fn forms(canary: &str) -> Vec<String> {
    let shifted = |by: usize| {
        let encoded = BASE64_STANDARD.encode(format!("{}{canary}", " ".repeat(by)));
        encoded[4..encoded.len() - 4].to_owned()
    };
    (0..3).map(shifted).chain([canary.to_owned()]).collect()
}

/// All the files of a private sandbox's Temporal server.
pub fn database(t: &Case) -> String {
    let files = std::fs::read_dir(t.sandbox().temporal.folder().or_fail()).or_fail();
    let bytes: Vec<u8> =
        files.filter_map(|file| std::fs::read(file.ok()?.path()).ok()).flatten().collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A password fails a chart's schema, and then its template, in the CLI and on the worker.
fn failed_renders(t: &Case) -> String {
    t.file("chart/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}");
    t.file("chart/values.schema.json", r#"{"properties": {"password": {"pattern": "^[0-9]+$"}}}"#);
    t.file("chart/templates/s.yaml", r#"{{ fail (print "bad token " (b64enc .Values.token)) }}"#);
    let mut output = String::new();
    for (key, kept) in [("password", "'/password'"), ("token", "bad token <redacted>")] {
        let set = format!("--set={key}={}", CANARIES[4]);
        let plan = t.slipway(&["plan", "$STACK-db", "--chart=chart", &set, "-omarkdown"]);
        output += &without_command(plan.exits(2).says(kept));
        let values = t.file("values.yaml", &format!("{key}: {}", CANARIES[4]));
        let chart = json!({"ref": t.folder().join("chart"), "values": values});
        let input = json!({"stack": "$STACK-db", "source": {"chart": chart}});
        output +=
            &t.execute_workflow("slipway.Deploy", &input).exits(1).says("redacted").to_string();
    }
    t.file(
        "chart/templates/s.yaml",
        &secret("{{ .Values.token }}", "").replace("name: s", "name: db"),
    );
    let set = format!("--set=token={}", CANARIES[4]);
    let plan = t.slipway(&["plan", "$STACK-db", "--chart=chart", &set]);
    output + &without_command(plan.succeeds().says("next: slipway deploy"))
}

fn without_command(run: Run) -> String {
    run.stdout + &run.stderr
}

/// A policy's denial quotes a Secret, to a preview and to a teardown.
fn denied_deletes(t: &Case) -> String {
    let policy = format!(
        "{{apiVersion: $POLICY_API, kind: ValidatingAdmissionPolicy, metadata: {{name: p}},
  spec: {{matchConstraints: {{resourceRules: [{{apiGroups: [''], apiVersions: [v1], operations: [DELETE], resources: [secrets]}}]}},
    validations: [{{expression: \"oldObject.metadata.name != 's'\", message: still uses {}}}]}}}}
---
{{apiVersion: $POLICY_API, kind: ValidatingAdmissionPolicyBinding, metadata: {{name: p}},
  spec: {{policyName: p, validationActions: [Deny]}}}}",
        CANARIES[1]
    );
    let is_denied =
        || !t.kubectl(&["-n", "$NS", "delete", "secret/s", "--dry-run=server"]).status.success();
    t.apply(&policy);
    eventually("the policy is in force", is_denied);
    let preview = t.teardown(&["--preview"]).says("still uses <redacted>");
    let blocked = t.teardown(&[]).exits(1).says("still uses <redacted>");
    t.delete("ValidatingAdmissionPolicyBinding/p");
    eventually("the policy is lifted", || !is_denied());
    format!("{preview}{blocked}")
}

/// A finalizer's name quotes a Secret.
fn explanation(t: &Case) -> String {
    t.patch("Pod/p", json!({"metadata": {"finalizers": [format!("example.com/{}", CANARIES[1])]}}));
    t.delete("Pod/p");
    let explained = t.slipway(&["explain", "Pod/$NS/p"]).says("example.com/<redacted>");
    t.patch("Pod/p", json!({"metadata": {"finalizers": null}}));
    explained.stdout
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn no_secret_value_reaches_temporal_logs_spans_metrics_or_output() {
    let t = Case::private("canary");
    t.create_namespace();
    let spans = Arc::new(Mutex::new(Vec::new()));
    let received = spans.clone();
    let collect = post(async move |body: Bytes| received.lock().unwrap().extend(body));
    let collector = LoopbackServer::start(|listener| {
        axum::serve(listener, Router::new().route("/v1/traces", collect)).into_future()
    })
    .or_fail();
    let (endpoint, listen) =
        (format!("http://{}", collector.address), format!("127.0.0.1:{}", free_port().or_fail()));
    let traced = |command: Invocation<'_>| {
        command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)
            .env("SLIPWAY_LOG", "warn,slipway=trace")
            .spawn()
    };
    let receiver = Receiver::start();
    let notify = "[[notify]]\nurl-env = 'HOOK'\nevents = ['needs-a-person', 'finished']";
    let settings = format!("sources.roots = ['{}']\n{notify}", t.folder().display());
    let worker = t.worker_with(|worker| {
        worker
            .settings(&settings)
            .env("HOOK", receiver.url(CANARIES[5]))
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)
            .env("SLIPWAY_LOG", "info,slipway=trace")
            .env("SLIPWAY_LISTEN", &listen)
    });
    let mut output = String::new();
    let mut run = |verb: &str, yaml: &str, flags: &[&str], exit: i32| {
        output += &traced(t.with_manifest(verb, yaml, flags)).wait().exits(exit).to_string()
    };

    t.kubectl(&["apply", "-f", &t.file("theirs.yaml", &secret(CANARIES[2], ""))]).succeeds();
    run("plan", &secret(CANARIES[0], ""), &[], 0);
    run("deploy", &secret(CANARIES[0], ""), &[], 0);
    run("plan", &secret(CANARIES[1], ""), &["-o", "json"], 0);
    run("deploy", &secret(CANARIES[1], ", type: other"), &["-o", "json"], 1);
    run("deploy", &secret(CANARIES[3], &format!(", immutable: {}", CANARIES[3])), &[], 2);
    run("deploy", &secret(&format!("[{}]", CANARIES[3]), ""), &[], 2);
    run("deploy", &secret(&format!("\"{}", CANARIES[3]), ""), &[], 2);
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: $NS, annotations: {test.slipway.dev/manual: ''}}, spec: {restartPolicy: Never, containers: [{name: c, image: $IMAGE}]}}";
    let deploy =
        traced(t.with_manifest("deploy", &format!("{}---\n{pod}", secret(CANARIES[1], "")), &[]));
    t.await_object("Pod/p", |_| true);
    let leak =
        format!("cannot sign in with {} or {}", CANARIES[1], BASE64_STANDARD.encode(CANARIES[0]));
    let ended = json!({"name": "c", "image": IMAGE, "imageID": "", "ready": false, "restartCount": 0, "state": {"terminated": {"exitCode": 1, "message": leak}}});
    t.patch_status("Pod/p", json!({"phase": "Failed", "containerStatuses": [ended]}));
    output += &deploy.wait().exits(1).says("cannot sign in with <redacted>").to_string();
    output += &failed_renders(&t);
    output += &explanation(&t);
    t.patch("Secret/s", json!({"stringData": {"k": CANARIES[2]}}));
    let as_json = |words: &[&str]| {
        traced(t.command(words).args(&["$STACK", "-o", "json"])).wait().to_string()
    };
    output.extend(["status", "logs", "history", "drift", "retry"].map(|verb| as_json(&[verb])));
    output += &denied_deletes(&t);
    output += &as_json(&["teardown", "--yes"]);
    assert!(!t.exists("Secret/s"));

    let metrics = t
        .kubectl(&[
            "--kubeconfig=/dev/null",
            &format!("--server=http://{listen}"),
            "get",
            "--raw",
            "/metrics",
        ])
        .succeeds()
        .says("slipway_operations_total")
        .stdout;
    let notifications = eventually("the denial has been posted", || {
        Some(json!(receiver.accepted()).to_string()).filter(|it| it.contains("still uses"))
    });
    worker.signal(Signal::TERM);
    let log = worker.wait().to_string();
    let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let places = [
        ("Temporal's database", database(&t)),
        ("spans", lossy(&spans.lock().unwrap())),
        ("the worker's log", log),
        ("output", output),
    ];
    for (place, text) in &places {
        assert!(
            text.contains("cannot sign in with"),
            "the search does not reach the failure in {place}"
        );
    }
    for (place, text) in
        places.iter().chain(&[("metrics", metrics), ("notifications", notifications)])
    {
        for form in CANARIES.iter().flat_map(|canary| forms(canary)) {
            assert!(!text.contains(&form), "{form} is in {place}");
        }
    }
}
