//! Whoever starts a workflow borrows the worker's rights, within the bounds of its settings.

use super::*;
use axum::{Router, response::Redirect, routing::get};
use slipway_policy::identity::Digest;
use slipway_tests::api::kubeconfig;
use slipway_tests::proxy::LoopbackServer;
use std::os::unix::fs::symlink;

fn deploy(t: &Case, source: Value) -> Run {
    t.execute_workflow("slipway.Deploy", &json!({"stack": t.names.stack, "source": source}))
}

#[test]
fn an_inline_secret_is_refused_unless_it_is_allowed() {
    let t = case("inline");
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "namespace": t.names.namespace}});
    for document in [secret.clone(), json!({"apiVersion": "v1", "kind": "List", "items": [secret]})]
    {
        deploy(&t, json!({"documents": [document]}))
            .exits(1)
            .says("Use a path, kustomize, url or bundle source");
    }
    assert!(!t.exists("Secret/s"));
    t.execute_workflow("slipway.Deploy", &json!({"stack": t.names.stack, "source": {"documents": [secret]}, "allowInlineSecrets": true})).succeeds();
    assert!(t.exists("Secret/s"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn sources_are_confined_to_the_roots_and_the_urls_of_the_settings() {
    let t = case("confined");
    let (inside, outside) = (
        t.file("root/app/a.yaml", &config_maps(1, "inside")),
        t.file("outside/a.yaml", &config_maps(1, "outside")),
    );
    t.file("root/app/kustomization.yaml", "resources: [a.yaml]");
    t.file("outside/kustomization.yaml", "resources: [a.yaml]");
    t.file("root/climbs/kustomization.yaml", "resources: [../../outside]");
    t.file("root/linked/keep.txt", "");
    let root = t.folder().join("root");
    symlink(&outside, root.join("linked/a.yaml")).unwrap();
    symlink(t.folder().join("outside"), root.join("door")).unwrap();
    let body = t.expand(&config_maps(1, "web"));
    let sha256 = Digest::of(body.as_bytes());
    let serve = get(move || std::future::ready(body.clone()));
    let routes = Router::new().route("/ok/a.yaml", serve.clone()).route("/no/a.yaml", serve);
    let routes = routes
        .route("/ok/near", get(async || Redirect::to("/ok/a.yaml")))
        .route("/ok/away", get(async || Redirect::to("/no/a.yaml")));
    let web =
        LoopbackServer::start(|listener| axum::serve(listener, routes).into_future()).or_fail();
    let url =
        |path: &str| json!({"url": format!("http://{}{path}", web.address), "sha256": sha256});
    t.file(
        "root/remote/kustomization.yaml",
        &format!("resources: ['http://{}/no/a.yaml']", web.address),
    );

    deploy(&t, json!({"path": inside})).exits(1).says("sources.roots");
    deploy(&t, url("/ok/a.yaml")).exits(1).says("sources.urls");

    let _worker = t.worker_with(|worker| {
        worker.settings(&format!(
            "[sources]\nroots = [{root:?}]\nurls = ['http://{}/ok']",
            web.address
        ))
    });
    for path in [outside.as_str(), "../outside/a.yaml", "linked", "door/a.yaml"] {
        deploy(&t, json!({"path": path})).exits(1).says("sources.roots");
    }
    for folder in ["climbs", "door", "remote"] {
        deploy(&t, json!({"kustomize": folder})).exits(1).says("sources.roots");
    }
    deploy(&t, url("/ok/away")).exits(1).says("sources.urls");
    assert!(!t.exists("ConfigMap/c0"));
    for (source, value) in [
        (json!({"path": inside}), "inside"),
        (url("/ok/near"), "web"),
        (json!({"kustomize": "app"}), "inside"),
    ] {
        deploy(&t, source).succeeds();
        assert_eq!(t.get("ConfigMap/c0").text("/data/k"), Some(value));
    }
}

#[test]
fn contexts_can_be_allow_listed_and_can_impersonate() {
    let t = case("contexts");
    let access = &t.cluster().access;
    let settings = "[contexts.weak]\nimpersonate = 'nobody-$STACK'\n[contexts.strong]\nimpersonate = 'root-$STACK'\nimpersonate-groups = ['system:masters']";
    let _worker = t.worker_with(|worker| {
        worker.settings(settings).kubeconfig(&kubeconfig(&[
            ("unlisted", access),
            ("weak", access),
            ("strong", access),
        ]))
    });
    let deploy = |context: Value| {
        t.execute_workflow("slipway.Deploy", &json!({"stack": t.names.stack, "context": context, "source": {"documents": t.objects(&config_maps(1, "a"))}}))
    };
    deploy(Value::Null).exits(1).says("not among the `contexts`");
    deploy(json!("weak")).exits(1).says("nobody-$STACK");
    assert!(!t.exists("ConfigMap/c0"));
    deploy(json!("strong")).succeeds();
    assert!(t.exists("ConfigMap/c0"));
}

pub struct EmbeddedServer {
    pub address: String,
    namespace: String,
}

/// The command line of the first Temporal server among a process's descendants.
fn server_beneath(process: &str) -> Option<String> {
    let line = std::fs::read_to_string(format!("/proc/{process}/cmdline")).ok()?;
    if line.contains("start-dev") {
        return Some(line);
    }
    let children: String = std::fs::read_dir(format!("/proc/{process}/task"))
        .ok()?
        .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("children")).ok())
        .collect();
    children.split_whitespace().find_map(server_beneath)
}

/// The server that an embedded command has started.
pub fn embedded_server(command: &Running) -> EmbeddedServer {
    let line = server_beneath(&command.id().to_string()).expect("an embedded server");
    let flag = |name: &str| {
        line.split('\0').skip_while(|word| *word != name).nth(1).expect(name).to_owned()
    };
    EmbeddedServer {
        address: format!("{}:{}", flag("--ip"), flag("--port")),
        namespace: flag("--namespace"),
    }
}

#[test]
fn an_embedded_worker_serves_only_its_own_command() {
    let t = case("own").embedded();
    let deploy = t.with_manifest("deploy", HELD, &[]).spawn();
    deploy.await_line(IS_HELD);
    let server = embedded_server(&deploy);
    assert!(server.address.starts_with("127.0.0.1:"));
    let input = json!({"stack": t.expand("$STACK-other"), "source": {"documents": t.objects(&config_maps(1, "a"))}}).to_string();
    let place =
        ["--address", &server.address, "--namespace", &server.namespace, "--task-queue", "slipway"];
    t.program("temporal")
        .args(&["workflow", "execute", "--type", "slipway.Deploy", "--input", &input])
        .args(&place)
        .run()
        .exits(1)
        .says("only the command that started it");
    assert!(!t.exists("ConfigMap/c0"));
    let_through(&t);
    deploy.wait().succeeds();
}

#[test]
fn only_its_own_terminal_answers_an_embedded_gate() {
    let t = case("own-gate");
    t.deploy(&config_maps(1, "a"), &[]).succeeds();
    let t = t.embedded();
    let (typed, mut keyboard) = std::io::pipe().or_fail();
    let teardown = crate::engine::terminal::on_terminal(&t, "teardown $STACK --gated --yes");
    let teardown = teardown.without_env("TEMPORAL_ADDRESS").stdin_from(typed).spawn();
    teardown.await_line("workflow $STACK-teardown");
    let server = embedded_server(&teardown);
    let stranger = |arguments: &[&str]| {
        let place = ["--address", &server.address, "--namespace", &server.namespace];
        t.program("temporal").args(&["workflow"]).args(arguments).args(&place).run()
    };
    let id = eventually("the workflow is listed", || {
        stranger(&["list", "-ojson"]).json().text("/0/execution/workflowId").map(str::to_owned)
    });
    eventually("the gate is open", || teardown.output().contains("[y/N]").then_some(()));
    for answer in ["approve", "reject"] {
        stranger(&["update", "execute", "--workflow-id", &id, "--name", answer])
            .exits(1)
            .says("only on the terminal");
    }
    assert!(t.exists("ConfigMap/c0"));
    std::io::Write::write_all(&mut keyboard, b"y\n").or_fail();
    teardown.wait().succeeds();
    assert!(!t.exists("ConfigMap/c0"));
}

#[test]
fn text_from_the_cluster_cannot_drive_the_terminal_and_names_are_quoted() {
    let t = case("escape");
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: $NS, annotations: {test.slipway.dev/manual: ''}}, spec: {restartPolicy: Never, containers: [{name: c, image: $IMAGE}]}}";
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: 'a;b c', namespace: $NS, finalizers: [test.slipway.dev/hold]}}";
    let deploy = t.with_manifest("deploy", &format!("{pod}\n---\n{role}"), &[]).spawn();
    t.await_object("Pod/p", |_| true);
    t.patch_status("Pod/p", json!({"phase": "Failed", "reason": "Odd", "message": "before\u{1b}[2J\u{1b}]0;title\u{7}\u{9b}1mafter"}));
    for run in [deploy.wait().exits(1), t.slipway(&["status", "$STACK"])] {
        run.says("before").never_says("\u{1b}").never_says("\u{7}").never_says("\u{9b}");
    }
    t.teardown(&["--timeout", "1s"])
        .exits(1)
        .says("--release-finalizer 'Role/$NS/a;b c=test.slipway.dev/hold'");
}
