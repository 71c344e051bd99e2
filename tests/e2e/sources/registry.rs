//! Artifacts and charts in an OCI registry.

use super::*;
use crate::apply::steps::in_namespace;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use slipway_tests::proxy::LoopbackServer;
use slipway_tests::sandbox::free_port;
use slipway_tests::tools::chart_tools;

fn start_registry(t: &Case) -> (Running, String) {
    let address = format!("127.0.0.1:{}", free_port().or_fail());
    let crane = t.program(chart_tools().or_fail().join("crane"));
    let registry = crane.args(&["registry", "serve", "--address", &address]).spawn();
    registry.await_line("serving on");
    (registry, address)
}

fn push(t: &Case, reference: &str, layers: &[&str]) {
    let oras = t.program(chart_tools().or_fail().join("oras"));
    oras.args(&["push", "--plain-http", "--disable-path-validation", reference])
        .args(layers)
        .run()
        .succeeds();
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_artifact_is_read_as_oras_or_flux_packed_it() {
    let t = in_namespace("artifact");
    let (registry, address) = start_registry(&t);
    let (name, url) = (format!("{address}/team/app:v1"), format!("oci://{address}/team/app:v1"));
    t.file("file.yaml", &manifest_saying("file"));
    t.file("folder/inner/app.yaml", &manifest_saying("folder"));
    t.file("flux/app.yaml", &manifest_saying("flux"));
    t.file("flux/unused.yaml", &manifest_saying("unused"));
    t.file("flux/kustomization.yaml", "resources: [app.yaml]");
    t.program("tar").args(&["czf", "flux.tgz", "-C", "flux", "."]).run().succeeds();
    let as_flux = "flux.tgz:application/vnd.cncf.flux.content.v1.tar+gzip";
    for (layer, word) in [("file.yaml", "file"), ("folder", "folder"), (as_flux, "flux")] {
        push(&t, &name, &[layer]);
        deploy(&t, &["-f", &url]).run().succeeds();
        assert_eq!(app_says(&t, "word"), word);
    }
    t.file("nested/apps/web/app.yaml", &manifest_saying("nested"));
    t.file("nested/apps/web/unused.yaml", &manifest_saying("unused"));
    t.file("nested/apps/web/kustomization.yaml", "resources: [app.yaml]");
    t.file("two/a/app.yaml", &manifest_saying("a"));
    t.file("two/b/app.yaml", &manifest_saying("b"));
    for (layer, path, word) in
        [("nested", "", "nested"), ("two", "//two/b", "b"), (as_flux, "", "flux")]
    {
        push(&t, &name, &[layer]);
        deploy(&t, &["-f", &format!("{url}{path}")]).run().succeeds();
        assert_eq!(app_says(&t, "word"), word);
    }
    deploy(&t, &["-f", &format!("{url}//absent")]).run().exits(2).says("it has no absent");
    deploy(&t, &["-f", &format!("{url}//../..")])
        .run()
        .exits(2)
        .says("is not inside what was fetched");
    let pinned = latest_source(&t).text_or_empty("/oci").to_owned();
    assert!(pinned.starts_with(&format!("{url}@sha256:")), "{pinned}");

    push(&t, &name, &[&t.folder().join("file.yaml").display().to_string()]);
    deploy(&t, &["-f", &url]).run().exits(2).says("would lie outside its folder");
    deploy(&t, &["-f", &format!("oci://{address}/team/app:absent")])
        .run()
        .exits(2)
        .says("could not fetch");

    let _worker = allowing(&t, "none", &[&format!("oci://{address}/team")]);
    run_deploy(&t, json!({"oci": pinned})).succeeds();
    run_deploy(&t, json!({"oci": format!("oci://{address}/other/app:v1")}))
        .exits(1)
        .says("NotAllowed");
    registry.kill();
    deploy(&t, &["-f", &url, "--prune", "--allow-empty"]).run().exits(1).says("could not fetch");
    assert_eq!(app_says(&t, "word"), "flux");
}

#[test]
fn tags_are_paged_as_the_registry_says() {
    let t = in_namespace("oci-pages");
    // A stand-in for a registry whose pages go by a cursor of its own, and which has no charts.
    let answer = async |uri: Uri| match (uri.path(), uri.query()) {
        ("/v2/app/tags/list", None) => (
            [(header::LINK, r#"</v2/app/tags/list?cursor=x>; rel="next""#)],
            r#"{"tags": ["1.0.0"]}"#,
        )
            .into_response(),
        ("/v2/app/tags/list", Some("cursor=x")) => r#"{"tags": ["1.7.0"]}"#.into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    };
    let routes = axum::Router::new().fallback(answer);
    let server =
        LoopbackServer::start(|listener| axum::serve(listener, routes).into_future()).or_fail();
    deploy(&t, &["--chart", &format!("oci://{}/app", server.address)])
        .run()
        .exits(2)
        .says("app:1.7.0");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_chart_is_pulled_by_version_or_range() {
    let t = in_namespace("oci-chart");
    let (_registry, address) = start_registry(&t);
    for version in ["1.0.0", "1.2.0+build.1", "2.0.0"] {
        let archive = package_chart(&t, version);
        t.helm(&["push", "--plain-http", &archive, &format!("oci://{address}/charts")]).succeeds();
    }
    let chart = format!("oci://{address}/charts/app");
    for (flags, version) in [
        (&[][..], "2.0.0"),
        (&["--chart-version", "1.0.0"], "1.0.0"),
        (&["--chart-version", "^1"], "1.2.0+build.1"),
    ] {
        deploy(&t, &["--chart", &chart]).args(flags).run().succeeds();
        assert_eq!(app_says(&t, "version"), version);
    }
    assert!(latest_source(&t).text_or_empty("/chart/from").contains("@sha256:"));
    deploy(&t, &["-f", &format!("{chart}:2.0.0")]).run().exits(2).says("give it with --chart");

    t.file("batch/word.yaml", "word: batch");
    let stack = json!({"name": "$STACK", "namespace": "$NS", "chart": chart, "chartVersion": "1.0.0", "values": ["word.yaml"]});
    t.slipway(&["batch", &t.file("batch/all.json", &json!({"stacks": [stack]}).to_string())])
        .succeeds();
    assert_eq!([app_says(&t, "version"), app_says(&t, "word")], ["1.0.0", "batch"]);
}
