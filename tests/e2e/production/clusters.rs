//! Reaching clusters: contexts, exec credential plugins and proxies.

use super::{CONFIG_MAP, fronts};
use slipway_tests::api::kubeconfig;
use slipway_tests::harness::*;
use slipway_tests::sandbox::{Cluster, Options};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::Ordering;

fn edited_kubeconfig(t: &Case, edit: impl FnOnce(&mut Value)) -> String {
    let mut config = serde_json::from_str(&t.cluster().access.kubeconfig()).or_fail();
    edit(&mut config);
    config.to_string()
}

/// A kubeconfig whose user is this shell script, named by a path relative to the kubeconfig.
fn with_plugin(t: &Case, script: &str) -> String {
    let plugin = t.file("kube/plugin", &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(plugin, fs::Permissions::from_mode(0o755)).or_fail();
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "./plugin",
        "args": ["credential.json"],
        "env": [{"name": "RUNS", "value": "runs"}],
        "interactiveMode": "Never",
    });
    t.file(
        "kube/config",
        &edited_kubeconfig(t, |it| it["users"][0]["user"] = json!({"exec": exec})),
    )
}

fn read(t: &Case, name: &str) -> String {
    fs::read_to_string(t.folder().join(name)).or_fail()
}

#[test]
fn one_worker_serves_two_clusters_by_context() {
    let t = Case::new("contexts");
    let west = Cluster::start(Options { without_kro: true, ..Options::default() }).or_fail();
    let file = t.file("contexts", &t.cluster().access.kubeconfig());
    let _worker = t.worker_with(|worker| worker.env("KUBECONFIG", &file));
    // A context that is added later needs no restart.
    t.file("contexts", &kubeconfig(&[("east", &t.cluster().access), ("west", &west.access)]));
    let deploy = |context| {
        t.with_manifest("deploy", CONFIG_MAP, &["--kubeconfig", &file, "--context", context]).run()
    };
    let path = t.path("ConfigMap/default/$STACK");
    let present = || [t.api(), &west.api].map(|api| api.get(&path).or_fail().is_some());

    deploy("west").succeeds().says(&format!("context west, server {}", west.access.server));
    assert_eq!(present(), [false, true]);
    deploy("east").succeeds();
    let teardown = |context| {
        t.execute_workflow("slipway.Teardown", &json!({"stack": "$STACK", "context": context}))
    };
    teardown("west").succeeds();
    assert_eq!(present(), [true, false]);
    teardown("north").exits(1).says("InvalidInput").says("it has no context");

    west.control_plane().or_fail().stop_api_server();
    teardown("east").succeeds();
    assert!(!t.exists(&path));
}

#[test]
fn a_plugin_is_run_again_only_when_its_token_is_refused_or_expires() {
    let t = Case::new("plugin");
    let file = with_plugin(&t, r#"echo >>"$RUNS"; cat "$1"; [ ! -e next ] || mv next "$1""#);
    let issue = |name, token: &str, expires: Option<jiff::Timestamp>| {
        let status = json!({"token": token, "expirationTimestamp": expires});
        t.file(name, &json!({"kind": "ExecCredential", "status": status}).to_string());
    };
    let (token, runs) = (&t.cluster().access.token, || read(&t, "runs").lines().count());
    let worker = t.worker_with(|worker| worker.env("KUBECONFIG", &file));
    issue("credential.json", "revoked", None);
    issue("next", token, None);
    for _ in 0..2 {
        t.deploy(CONFIG_MAP, &[]).succeeds();
        assert_eq!(runs(), 2);
    }
    assert!(!worker.output().contains(token));

    // Any change to the kubeconfig drops what was cached.
    t.file("kube/config", &read(&t, "kube/config").replace("Never", "IfAvailable"));
    issue("credential.json", token, Some(jiff::Timestamp::now()));
    eventually("the expired token is renewed", || {
        t.deploy(CONFIG_MAP, &[]).succeeds();
        runs() > 3
    });
}

#[test]
fn a_plugin_that_fails_is_quoted_and_one_that_hangs_is_cut_off() {
    let t = Case::new("bad-plugin").embedded();
    let list = |script| t.slipway(&["list", "--kubeconfig", &with_plugin(&t, script)]).exits(1);
    list("echo 'please sign in' >&2; exit 7").says("credential plugin").says("please sign in");
    list("echo a-bare-token").says("printed no ExecCredential").never_says("a-bare-token");
    list("sleep 3600 & echo $! >helper; wait").says("gave no answer within 20s, and was stopped");
    let helper = read(&t, "helper");
    eventually("the plugin's own child has ended", || {
        let state = t.program("ps").args(&["-o", "stat=", "-p", helper.trim()]).run().stdout;
        state.is_empty() || state.starts_with('Z')
    });
}

#[test]
fn the_cluster_is_reached_through_a_proxy() {
    let t = Case::new("proxy-url");
    let upstream = t.cluster().access.server.trim_start_matches("https://");
    let (proxy, tunnels) = fronts::tunnel(upstream.to_owned());
    let url = format!("http://{}", proxy.address);
    let was_used = || tunnels.swap(0, Ordering::Relaxed) > 0;
    let list = || t.command(&["list"]).env("HTTPS_PROXY", &url);
    list().env("NO_PROXY", "127.0.0.1").run().succeeds();
    assert!(!was_used());
    list().run().succeeds();
    assert!(was_used());

    let config = edited_kubeconfig(&t, |it| it["clusters"][0]["cluster"]["proxy-url"] = json!(url));
    let _worker = t.worker_with(|worker| worker.kubeconfig(&config));
    t.deploy(CONFIG_MAP, &[]).succeeds();
    assert!(was_used());
}
