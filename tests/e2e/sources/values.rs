//! A chart's values: how they are given, stored and decrypted.

use super::*;
use crate::apply::manifests::*;
use crate::apply::steps::*;
use crate::hooks::{end_pod, hook, manual};

fn shown(t: &Case, revision: &[&str]) -> Value {
    t.command(&["show", "$STACK", "--values", "-ojson"]).args(revision).run().succeeds().json()["values"].clone()
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn values_are_stored_and_never_reset_in_silence() {
    let t = in_namespace("values");
    write_chart(&t, "c", "1.0.0");
    t.file("motd.txt", "{a, b\\c}\n");
    let up = |flags: &[&str]| deploy(&t, &["--chart", "c"]).args(flags).run();
    let flags = [
        "--set-string=tag=10",
        "--set-json=list=[1,2]",
        "--set-file=word=motd.txt",
        "--set=gone=null",
    ];
    up(&flags).succeeds();
    let first = json!({"tag": "10", "list": [1, 2], "word": "{a, b\\c}\n", "gone": null});
    assert_eq!(shown(&t, &[]), first);

    up(&[]).exits(2).says("--chart c --reuse-values").says("--chart c --reset-values");
    up(&["--reuse-values", "--set", "tag=11"]).succeeds().says("1 unchanged");
    assert_eq!((&shown(&t, &[])["tag"], &shown(&t, &[])["list"]), (&json!(11), &json!([1, 2])));
    up(&["--reset-values"]).succeeds();
    assert_eq!((app_says(&t, "word"), shown(&t, &[])), ("default".to_owned(), json!({})));

    t.slipway(&["rollback", "$STACK", "1"]).succeeds();
    assert_eq!((shown(&t, &[]), shown(&t, &["3"])), (first.clone(), json!({})));
    up(&[]).exits(2);
    t.slipway(&["show", "$STACK", "--values", "--remote"]).exits(2).says("passwords");

    let stack = json!({"name": "$STACK", "namespace": "$NS", "chart": "c"});
    t.slipway(&["batch", &t.file("all.json", &json!({"stacks": [stack]}).to_string())]).succeeds();
    assert_eq!(app_says(&t, "word"), "default");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn reused_values_are_those_of_the_last_good_revision_when_the_deploy_has_its_turn() {
    let t = in_namespace("reuse");
    write_chart(&t, "c", "1.0.0");
    let gate = bundle(&[manual(hook("gate", "post-upgrade"))]);
    t.file("c/templates/gate.yaml", &format!("{{{{ if .Values.gate }}}}\n{gate}\n{{{{ end }}}}"));
    let up = |flags: &[&str]| deploy(&t, &["--chart", "c", "--reuse-values"]).args(flags);
    up(&["--set", "word=good"]).run().succeeds();
    let failing = up(&["--set", "word=bad,gate=true"]).spawn();
    end_pod(&t, "gate", "Failed");
    failing.wait().exits(1);
    up(&["--set", "a=1"]).run().succeeds();
    assert_eq!(shown(&t, &[]), json!({"word": "good", "a": 1}));

    let failed = t.get("Job/gate").uid().to_owned();
    let first = up(&["--set", "gate=true"]).spawn();
    eventually("the hook runs again", || t.find("Job/gate").filter(|it| it.uid() != failed));
    let second = up(&["--set", "b=2"]).spawn();
    second.await_line("workflow");
    end_pod(&t, "gate", "Succeeded");
    first.wait().succeeds();
    second.wait().exits(1).says("another deploy has changed the values");
    assert_eq!(shown(&t, &[]), json!({"word": "good", "a": 1, "gate": true}));
}

/// Encrypts these files in place, and returns the file that has the key.
fn encrypt(t: &Case, files: &[&str]) -> std::path::PathBuf {
    let tool = |name| t.program(tools::chart_tools().or_fail().join(name));
    tool("age-keygen").args(&["-o", "key.txt"]).run().succeeds();
    let recipient = tool("age-keygen").args(&["-y", "key.txt"]).run().succeeds().stdout;
    for file in files {
        tool("sops")
            .args(&["encrypt", "--in-place", "--age", recipient.trim(), file])
            .run()
            .succeeds();
    }
    t.folder().join("key.txt")
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn sops_files_are_decrypted_and_by_a_worker_only_if_it_may() {
    let t = in_namespace("sops");
    write_chart(&t, "src/c", "1.0.0");
    t.file("src/values.yaml", "word: from-values");
    t.file("src/app.json", &config("app", json!({"word": "from-manifest"})).to_string());
    let key = encrypt(&t, &["src/values.yaml", "src/app.json"]);
    let path = path_with_chart_tools(false);
    let up =
        |flags: &[&str]| deploy(&t, flags).env("PATH", &path).env("SOPS_AGE_KEY_FILE", &key).run();
    let chart = ["--chart", "src/c", "--values", "src/values.yaml"];

    deploy(&t, &chart)
        .env("PATH", &path)
        .run()
        .exits(2)
        .says("sops could not decrypt src/values.yaml");
    assert!(!t.exists("ConfigMap/app"));
    up(&chart).succeeds();
    assert_eq!(app_says(&t, "word"), "from-values");
    up(&["-f", "src/app.json", "--remote"]).exits(2).says("--allow-inline-secrets");
    up(&["-f", "src/app.json"]).succeeds();
    assert_eq!(app_says(&t, "word"), "from-manifest");

    let worker = |is_allowed: bool| {
        let settings =
            format!("[sources]\nroots = [{:?}]\nsops = {is_allowed}", t.folder().join("src"));
        t.worker_with(|it| it.settings(&settings).env("PATH", &path).env("SOPS_AGE_KEY_FILE", &key))
    };
    let source = json!({"chart": {"ref": "c", "values": "values.yaml"}});
    let closed = worker(false);
    run_deploy(&t, source.clone()).exits(1).says("NotAllowed").says("sources.sops");
    closed.kill();
    let _open = worker(true);
    let inline: Value =
        serde_json::from_slice(&std::fs::read(t.folder().join("src/app.json")).or_fail()).or_fail();
    run_deploy(&t, json!({"documents": [inline]})).exits(1).says("SOPS has encrypted it");
    run_deploy(&t, json!({"chart": {"ref": "c", "values": inline}}))
        .exits(1)
        .says("SOPS has encrypted it");
    run_deploy(&t, source).succeeds();
    assert_eq!(app_says(&t, "word"), "from-values");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_file_for_one_value_reaches_a_worker_as_it_is() {
    let t = in_namespace("set-file");
    write_chart(&t, "src/c", "1.0.0");
    t.file("motd.txt", "{a, b\\c}=\n");
    let _worker = allowing(&t, "src", &[]);
    let remote = || deploy(&t, &["--remote", "--chart", "c", "--set-file", "word=motd.txt"]);
    remote().run().exits(2).says("--allow-inline-secrets");
    remote().args(&["--allow-inline-secrets"]).run().succeeds();
    assert_eq!(app_says(&t, "word"), "{a, b\\c}=\n");
    deploy(&t, &["--remote", "--chart", "c"]).run().exits(2).says("--chart c --reuse-values");
}
