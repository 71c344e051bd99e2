//! Reaching clusters: contexts, exec credential plugins and proxies.

use super::{CONFIG_MAP, fronts};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use slipway_tests::api::kubeconfig;
use slipway_tests::harness::*;
use slipway_tests::sandbox::{Cluster, Options};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicUsize, Ordering};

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
#[ignore = "is slow, so .ci/run runs it"]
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
    teardown("north")
        .exits(1)
        .says("InvalidInput")
        .says("the worker on task queue $STACK has no context");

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
#[ignore = "is slow, so .ci/run runs it"]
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

/// Whether kubectl and Slipway each reached the cluster, and did so through the proxy.
fn reach(t: &Case, tunnels: &AtomicUsize, variables: &[(&str, &str)]) -> [(bool, bool); 2] {
    let kubectl = t.program("kubectl").args(&["get", "--raw=/api", "--request-timeout=20s"]);
    [kubectl, t.command(&["list"])].map(|command| {
        let run = variables.iter().fold(command, |it, (name, value)| it.env(name, value)).run();
        (run.status.success(), tunnels.swap(0, Ordering::Relaxed) > 0)
    })
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_proxy_is_used_just_when_kubectl_uses_it() {
    let t = Case::new("proxy-url");
    let upstream = t.cluster().access.server.trim_start_matches("https://");
    let (proxy, tunnels) = fronts::tunnel(upstream.to_owned());
    let (bare, url) = (proxy.address.to_string(), format!("http://{}", proxy.address));
    let file = |name, more: Value| {
        let edit = |it: &mut Value| {
            let cluster = it["clusters"][0]["cluster"].as_object_mut().expect("a cluster");
            cluster.extend(more.as_object().cloned().unwrap_or_default());
        };
        t.file(name, &edited_kubeconfig(&t, edit))
    };
    let loopback = file("loopback", json!({}));
    // Only the proxy can reach this name.
    let remote = json!({"server": "https://api.east.invalid", "tls-server-name": "localhost"});
    let (remote, pinned) = (file("remote", remote), file("pinned", json!({"proxy-url": url})));
    let (direct, proxied, lost) = ((true, false), (true, true), (false, false));
    for (config, proxy, no_proxy, expected) in [
        (&loopback, &url, "", direct),
        (&remote, &url, "", proxied),
        (&remote, &bare, "", proxied),
        (&remote, &url, "other.invalid,", proxied),
        (&remote, &url, "other.invalid, east.invalid,", lost),
        (&remote, &url, ".east.invalid", lost),
        (&pinned, &url, "*", proxied),
    ] {
        let variables = [("KUBECONFIG", &**config), ("HTTPS_PROXY", proxy), ("NO_PROXY", no_proxy)];
        assert_eq!(reach(&t, &tunnels, &variables), [expected; 2], "{variables:?}");
    }

    let _worker = t.worker_with(|worker| worker.env("KUBECONFIG", &pinned));
    t.deploy(CONFIG_MAP, &[]).succeeds();
    assert!(tunnels.load(Ordering::Relaxed) > 0);
}

#[test]
fn blanks_and_absent_files_in_a_kubeconfig_are_read_as_kubectl_reads_them() {
    let t = Case::new("blanks").embedded();
    let blanks = edited_kubeconfig(&t, |it| {
        it["contexts"][0]["context"]["namespace"] = "".into();
        it["clusters"][0]["cluster"]["certificate-authority"] = "".into();
        it["clusters"][0]["cluster"]["proxy-url"] = "".into();
        for name in ["client-certificate", "client-certificate-data", "client-key-data"] {
            it["users"][0]["user"][name] = "".into();
        }
    });
    let first =
        t.file("first", "apiVersion: v1\nkind: Config\ncurrent-context: ''\nclusters: null");
    let (blanks, empty) = (t.file("blanks", &blanks), t.file("empty", ""));
    let list = format!("{}/absent::{empty}:{first}:{blanks}", t.folder().display());
    assert_eq!(reach(&t, &AtomicUsize::new(0), &[("KUBECONFIG", &list)]), [(true, false); 2]);
    let homeless = "{apiVersion: v1, kind: ConfigMap, metadata: {name: $STACK}}";
    let plan = t.with_manifest("plan", homeless, &[]).env("KUBECONFIG", &list);
    plan.run().succeeds().says("ConfigMap/default/$STACK");
    let nothing = t.command(&["list"]).env("KUBECONFIG", "absent").run();
    nothing.exits(2).says("there is no file absent");
}

#[test]
fn an_expired_oidc_token_is_left_for_kubectl_to_refresh() {
    let t = Case::new("oidc").embedded();
    let claims = BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": 1}).to_string());
    let settings = json!({"id-token": format!("e30.{claims}.x"), "refresh-token": "only-once"});
    let user = json!({"auth-provider": {"name": "oidc", "config": settings}});
    let config = t.file("config", &edited_kubeconfig(&t, |it| it["users"][0]["user"] = user));
    let list = t.slipway(&["list", "--kubeconfig", &config]).exits(1);
    list.says("kubectl could not refresh it; sign in again").never_says("only-once");
    assert!(read(&t, "config").contains("only-once"));
}
