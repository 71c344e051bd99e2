//! Rendering charts, and finding them in folders, archives and repositories.

use super::*;
use crate::apply::manifests::*;
use crate::apply::steps::*;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use slipway_tests::proxy::LoopbackServer;

/// Serves the folder `site` to the user `reader`.
pub fn serve_site(t: &Case) -> (LoopbackServer, String) {
    let site = t.folder().join("site");
    let serve = move |uri: Uri, headers: HeaderMap| {
        let login = format!("Basic {}", BASE64_STANDARD.encode("reader:hunter2"));
        std::future::ready(if headers.get(header::AUTHORIZATION).is_some_and(|it| *it == login) {
            std::fs::read(site.join(&uri.path()[1..])).map_err(|_| StatusCode::NOT_FOUND)
        } else {
            Err(StatusCode::UNAUTHORIZED)
        })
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
        let able = r#"{{ if .Capabilities.APIVersions.Has "$GROUP/v1/Widget" }}"#;
        t.file(
            "c/templates/w.yaml",
            &format!("{able}\n{}\n{{{{ end }}}}", widget("w", json!({"size": 1}))),
        );
        t.file("c/templates/NOTES.txt", "Welcome to {{ .Release.Name }}.");
        t.file("one.yaml", "word: one");
        let path = path_with_chart_tools(is_helm_3);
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
#[ignore = "is slow, so .ci/run runs it"]
fn a_dependency_is_of_its_declared_version_and_keeps_its_files() {
    let t = in_namespace("dependency");
    write_chart(&t, "app", "2.0.0");
    t.file("app/greeting.txt", "hello");
    t.file(
        "app/templates/files.yaml",
        &printing("files", &[("greeting", r#".Files.Get "greeting.txt""#)]),
    );
    write_chart(&t, "parent/charts/app", "1.0.0");
    t.file("parent/.helmignore", "*.txt");
    let declare = |dependency: Value| {
        let chart = json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [dependency]});
        t.file("parent/Chart.yaml", &chart.to_string());
    };
    declare(json!({"name": "app", "version": "^2"}));
    deploy(&t, &["--chart", "parent"]).run().exits(2).says("its version is 1.0.0, not ^2");
    declare(json!({"name": "app", "version": "^2", "repository": "file://../app"}));
    deploy(&t, &["--chart", "parent"]).run().succeeds();
    assert_eq!(app_says(&t, "version"), "2.0.0");
    assert_eq!(t.get("ConfigMap/files").at("/data/greeting"), "hello");
}

#[test]
fn a_bad_entry_does_not_spoil_an_index_and_throttling_is_an_outage() {
    let t = in_namespace("index");
    package_chart(&t, "1.0.0");
    let (_server, _) = serve_site(&t);
    let good = json!({"version": "1.0.0", "urls": ["app-1.0.0.tgz"]});
    let entries =
        json!([null, {"version": "9.0.0"}, {"urls": 3}, {"version": "x", "urls": ["x"]}, good]);
    t.file("site/index.yaml", &json!({"entries": {"app": entries, "other": null}}).to_string());
    deploy(&t, &["--chart", "team/app"]).run().succeeds();

    let routes = axum::Router::new().fallback(async || StatusCode::TOO_MANY_REQUESTS);
    let busy =
        LoopbackServer::start(|listener| axum::serve(listener, routes).into_future()).or_fail();
    for scheme in ["http", "oci"] {
        let chart = format!("{scheme}://{}/charts/app", busy.address);
        let report = deploy(&t, &["--chart", &chart, "-ojson"]).run().exits(1).json();
        assert_eq!(report["error"]["code"], "Unavailable", "{report}");
    }
}

#[test]
fn a_chart_that_cannot_be_used_is_refused_with_its_cause() {
    let t = in_namespace("bad-chart");
    write_chart(&t, "c", "1.0.0");
    let refused = |flags: &[&str]| deploy(&t, flags).run().exits(2);
    refused(&["-f", "c"]).says("it is a Helm chart; give it with --chart");
    refused(&["--chart", "absent"]).says("absent: No such file");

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
