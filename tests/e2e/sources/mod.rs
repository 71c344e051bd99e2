//! Charts, git repositories and OCI artifacts, with the real programs and a real registry.

mod charts;
mod crds;
mod git;
mod helm_as_judge;
mod moving_in;
mod patches;
mod registry;
mod rendering;
mod tests_of_charts;
mod values;

use slipway_tests::harness::*;
use slipway_tests::tools;

/// A chart `app` in this folder. Its ConfigMap `app` has the chart's version and the value `word`.
fn write_chart(t: &Case, folder: &str, version: &str) {
    t.file(
        &format!("{folder}/Chart.yaml"),
        &format!("{{apiVersion: v2, name: app, version: {version}}}"),
    );
    t.file(&format!("{folder}/values.yaml"), "word: default");
    let data = r#"{"version": "{{ .Chart.Version }}", "word": {{ .Values.word | quote }} }"#;
    let template =
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: app}}\ndata: {data}");
    t.file(&format!("{folder}/templates/app.yaml"), &template);
}

/// Returns the archive's name.
fn package_chart(t: &Case, version: &str) -> String {
    write_chart(t, "packaged", version);
    t.helm(&["package", "packaged", "-d", "site"]).succeeds();
    format!("site/app-{version}.tgz")
}

/// A Secret `db`, whose password is made once.
const PASSWORD: &str = r#"
    {{- $old := lookup "v1" "Secret" .Release.Namespace "db" }}
    apiVersion: v1
    kind: Secret
    metadata: {name: db}
    data: {password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $old }} }"#;

/// A template for a ConfigMap, with each of these expressions under its key.
fn printing(name: &str, expressions: &[(&str, &str)]) -> String {
    let line = |(key, expression): &(&str, &str)| {
        format!("  {key}: {{{{ {expression} | toString | quote }}}}\n")
    };
    let data: String = expressions.iter().map(line).collect();
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n{data}")
}

/// A `PATH` that has SOPS too, and Helm 3 in place of Helm 4 if that is asked for.
fn path_with_chart_tools(is_helm_3: bool) -> std::ffi::OsString {
    let mut folders = [tools::folder().or_fail(), tools::chart_tools().or_fail()];
    if is_helm_3 {
        folders.reverse();
    }
    std::env::join_paths(folders).or_fail()
}

fn deploy<'a>(t: &'a Case, flags: &[&str]) -> Invocation<'a> {
    t.command(&["deploy", "$STACK", "-n", "$NS"]).args(flags)
}

fn app_says(t: &Case, key: &str) -> String {
    t.get("ConfigMap/app").text_or_empty(&format!("/data/{key}")).to_owned()
}

fn manifest_saying(word: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: app}}, data: {{word: {word}}}}}")
}

fn latest_source(t: &Case) -> Value {
    let history = t.slipway(&["history", "$STACK", "-ojson"]).succeeds().json();
    history.items("/revisions").last().expect("a revision")["source"].clone()
}

fn run_deploy(t: &Case, source: Value) -> Run {
    t.execute_workflow(
        "slipway.Deploy",
        &json!({"stack": "$STACK", "namespace": "$NS", "source": source}),
    )
}

fn allowing(t: &Case, folder: &str, urls: &[&str]) -> Running {
    let roots = [t.folder().join(folder)];
    t.worker_with(|it| it.settings(&format!("[sources]\nroots = {roots:?}\nurls = {urls:?}")))
}
