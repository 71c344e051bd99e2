//! Rendering charts, and finding them in folders, archives and repositories.

use super::*;
use crate::apply::manifests::*;
use crate::apply::steps::*;
use crate::hooks::{hook, take_story};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use slipway_tests::proxy::LoopbackServer;
use slipway_tests::tools::chart_tools;

const PASSWORD: &str = r#"
    {{- $old := lookup "v1" "Secret" .Release.Namespace "db" }}
    apiVersion: v1
    kind: Secret
    metadata: {name: db}
    data: {password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $old }} }"#;

/// Serves the folder `site` to the user `reader`.
fn serve_site(t: &Case) -> (LoopbackServer, String) {
    let site = t.folder().join("site");
    let serve = move |uri: Uri, headers: HeaderMap| {
        let login = format!("Basic {}", BASE64_STANDARD.encode("reader:hunter2"));
        std::future::ready(
            match headers.get(header::AUTHORIZATION).is_some_and(|it| *it == login) {
                true => {
                    std::fs::read(site.join(&uri.path()[1..])).map_err(|_| StatusCode::NOT_FOUND)
                }
                false => Err(StatusCode::UNAUTHORIZED),
            },
        )
    };
    let routes = axum::Router::new().fallback(serve);
    let server =
        LoopbackServer::start(|listener| axum::serve(listener, routes).into_future()).or_fail();
    let url = format!("http://{}", server.address);
    t.helm(&["repo", "index", "site"]).succeeds();
    t.helm(&["repo", "add", "team", &url, "--username=reader", "--password=hunter2"]).succeeds();
    (server, url)
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_chart_is_rendered_against_the_cluster_by_either_helm() {
    for is_helm_3 in [false, true] {
        let t = in_namespace("chart");
        write_chart(&t, "c", "1.2.3");
        t.file("c/templates/db.yaml", PASSWORD);
        t.file("c/crds/widgets.yaml", &bundle(&[widget_crd(&["size"])]));
        let able = r#"{{ if .Capabilities.APIVersions.Has "apps/v1/Deployment" }}"#;
        t.file(
            "c/templates/w.yaml",
            &format!("{able}\n{}\n{{{{ end }}}}", widget("w", json!({"size": 1}))),
        );
        t.file("c/templates/NOTES.txt", "Welcome to {{ .Release.Name }}.");
        t.file("one.yaml", "word: one");
        let helm_3 = is_helm_3.then(|| chart_tools().or_fail());
        let path = std::env::join_paths(
            helm_3.into_iter().chain([slipway_tests::tools::folder().or_fail()]),
        )
        .or_fail();
        let up = |flags: &[&str]| {
            let flags = [&["--chart", "c", "--values", "one.yaml"], flags].concat();
            deploy(&t, &flags).env("PATH", &path).run().succeeds()
        };
        up(&[]).says("Welcome to $STACK.");
        assert!(app_says(&t, "word") == "one" && t.exists("Widget.$GROUP/w"));
        t.take_audit();
        up(&["--prune"]);
        assert_eq!(t.take_writes(), [""; 0]);

        t.file("c/crds/widgets.yaml", &bundle(&[widget_crd(&["size", "weight"])]));
        up(&["--set", "word=--debug"]).says("2 updated");
        assert_eq!(app_says(&t, "word"), "--debug");
        t.slipway(&["history", "$STACK"]).succeeds().says("chart app 1.2.3");
    }
}

#[test]
fn a_running_helm_release_moves_in_unharmed() {
    let t = in_namespace("move-in");
    write_chart(&t, "c", "1.0.0");
    t.file("c/templates/db.yaml", PASSWORD);
    let others = [
        deployment("web"),
        hook("seed", "pre-install"),
        hook("migrate", "pre-install,pre-upgrade"),
    ];
    t.file("c/templates/others.yaml", &bundle(&others));
    t.helm(&["install", "$STACK", "c", "-n", "$NS"]).succeeds();
    let state =
        || (t.get("Secret/db").at("/data").clone(), t.get("Deployment/web").at("/spec").clone());
    let before = state();
    take_story(&t);

    let retire = "kubectl delete secret -n $NS -l owner=helm,name=$STACK";
    deploy(&t, &["--chart", "c"]).run().succeeds().says(retire);
    // One write hands the object's fields over, and the next applies it.
    assert_eq!(take_story(&t), ["migrate", "app", "app"]);
    t.kubectl(&retire.split(' ').skip(1).collect::<Vec<_>>()).succeeds();
    deploy(&t, &["--chart", "c"]).run().succeeds().says("3 unchanged");
    assert_eq!(state(), before);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_chart_is_found_in_an_archive_or_a_repository_and_so_are_its_dependencies() {
    let t = in_namespace("chart-repo");
    let archive =
        ["1.0.0", "1.1.0", "2.0.0", "3.0.0-rc.1"].map(|it| package_chart(&t, it))[0].clone();
    let (_server, url) = serve_site(&t);
    let dependency = json!({"name": "app", "version": "~1.0", "repository": url});
    let parent = json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [dependency]});
    t.file("parent/Chart.yaml", &parent.to_string());
    for (flags, version) in [
        (&["--chart", &archive][..], "1.0.0"),
        (&["--chart", "team/app"], "2.0.0"),
        (&["--chart", &format!("{url}/app"), "--chart-version", "1.x"], "1.1.0"),
        (&["--chart", &format!("{url}/app-2.0.0.tgz")], "2.0.0"),
        (&["--chart", "parent"], "1.0.0"),
    ] {
        deploy(&t, flags).run().succeeds();
        assert_eq!(app_says(&t, "version"), version, "{flags:?}");
    }
    assert!(!t.folder().join("parent/charts").exists());
    deploy(&t, &["--chart", "team/app", "--chart-version", "9"])
        .run()
        .exits(2)
        .says("no version 9");
    deploy(&t, &["--chart", &archive, "--chart-version", "2.0.0"])
        .run()
        .exits(2)
        .says("is 1.0.0, not 2.0.0");

    let worker = allowing(&t, "parent", &[]);
    run_deploy(&t, json!({"chart": {"ref": "."}})).exits(1).says("NotAllowed").says("sources.urls");
    run_deploy(&t, json!({"chart": {"ref": "../packaged"}})).exits(1).says("sources.roots");
    worker.kill();
    let worker = allowing(&t, "parent", &[&url]);
    let chart = json!({"ref": "team/app", "version": "1.1.0", "values": {"word": "inline"}});
    run_deploy(&t, json!({"chart": chart})).succeeds().never_says("hunter2");
    assert_eq!(
        (app_says(&t, "word"), &latest_source(&t)["chart"]["version"]),
        ("inline".into(), &json!("1.1.0"))
    );
    assert!(!worker.output().contains("hunter2"));
}

#[test]
fn a_chart_that_cannot_be_used_is_refused_with_its_cause() {
    let t = in_namespace("bad-chart");
    write_chart(&t, "c", "1.0.0");
    let refused = |flags: &[&str]| deploy(&t, flags).run().exits(2);
    refused(&["-f", "c"]).says("it is a Helm chart; give it with --chart");
    refused(&["--chart", "absent"]).says("absent: No such file");
    let sops = "sops: {mac: 'ENC[AES256_GCM,data:AA==]', version: 3.9.0}";
    t.file("secrets.yaml", &format!("word: 'ENC[AES256_GCM,data:AA==]'\n{sops}"));
    refused(&["--chart", "c", "--values", "secrets.yaml"]).says("SOPS has encrypted it");
    t.file("secret.yaml", &format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\n{sops}"));
    refused(&["-f", "secret.yaml"]).says("SOPS has encrypted it");

    t.program("tar")
        .args(&["czPf", "out.tgz", "--transform=s,^c,../escaped,", "c"])
        .run()
        .succeeds();
    refused(&["--chart", "out.tgz"]).says("would lie outside its folder");
    std::fs::File::create(t.folder().join("c/huge")).and_then(|it| it.set_len(129 << 20)).or_fail();
    t.program("tar").args(&["czf", "huge.tgz", "c"]).run().succeeds();
    refused(&["--chart", "huge.tgz"]).says("more than the limit of 128 MiB");
    t.file("c/huge", "");
    t.file("c/templates/bad.yaml", r#"{{ required "give a name" .Values.name }}"#);
    refused(&["--chart", "c"]).says("give a name");
    assert!(!t.exists("ConfigMap/app"));
}

#[test]
fn lookup_has_only_the_rights_of_the_deploy() {
    let t = in_namespace("lookup");
    write_chart(&t, "c", "1.0.0");
    t.file("c/templates/peek.yaml", r#"# {{ lookup "v1" "Secret" "kube-system" "any" }}"#);
    t.apply(&bundle(&[binding("team", "ClusterRole", "admin", "$STACK")]));
    let settings = "[contexts.sandbox]\nimpersonate = '$STACK'";
    let plan =
        t.command(&["plan", "$STACK", "-n", "$NS", "--record-namespace", "$NS", "--chart", "c"]);
    plan.run().succeeds();
    eventually("the lookup is refused", || {
        let plan = t.command(&[
            "plan",
            "$STACK",
            "-n",
            "$NS",
            "--record-namespace",
            "$NS",
            "--chart",
            "c",
        ]);
        let complaint = plan.settings(settings).run().stderr;
        complaint.contains("forbidden") && complaint.contains("kube-system")
    });
}
