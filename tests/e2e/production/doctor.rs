//! Tests `slipway doctor`, and what a deploy says when no worker runs.

use super::CONFIG_MAP;
use slipway_tests::harness::*;
use slipway_tests::sandbox::free_port;

/// The names of the checks that failed. Each must say how to mend it.
fn failures(doctor: Invocation<'_>) -> Vec<String> {
    let run = doctor.args(&["-ojson"]).run();
    let report = run.json();
    let failed = report.items("/checks").iter().filter(|check| check["level"] == "failed");
    let failed = failed.inspect(|check| assert!(check["remedy"].is_string(), "{check}"));
    let names: Vec<_> = failed.map(|check| check.text_or_empty("/name").to_owned()).collect();
    assert_eq!(report["ok"], names.is_empty());
    run.exits(i32::from(!names.is_empty()));
    names
}

#[test]
fn doctor_names_each_fault_and_its_remedy() {
    let t = Case::new("doctor");
    let doctor = || t.command(&["doctor"]);
    let closed = format!("127.0.0.1:{}", free_port().or_fail());
    let access = &t.cluster().access;
    assert!(failures(doctor()).is_empty());
    assert!(failures(doctor().without_env("TEMPORAL_ADDRESS")).is_empty());
    assert_eq!(failures(doctor().without_env("TEMPORAL_ADDRESS").env("PATH", "")), ["temporal"]);
    assert_eq!(failures(doctor().env("TEMPORAL_NAMESPACE", "nonesuch")), ["temporal"]);
    assert_eq!(failures(doctor().args(&["--context", "nonesuch"])), ["cluster"]);
    assert_eq!(failures(doctor().access(&access.with_token("wrong"))), ["cluster"]);
    let nothing_answers = doctor()
        .env("TEMPORAL_ADDRESS", &closed)
        .access(&access.with_server(format!("https://{closed}")));
    assert_eq!(failures(nothing_answers), ["temporal", "cluster"]);
    doctor()
        .access(&t.control_plane().new_user().or_fail().access)
        .run()
        .exits(1)
        .says("no right to get, list, create, update, delete Secrets in namespace slipway-system")
        .says("to mend: grant that with a RoleBinding");
}

#[test]
fn a_deploy_with_no_worker_says_so_and_goes_on_when_one_comes() {
    let t = Case::new("no-worker").own_queue();
    let report = t.slipway(&["doctor", "-ojson"]).exits(1).json();
    assert_eq!(report["next"], json!([t.expand("slipway worker --task-queue $STACK")]));

    let deploy = t.with_manifest("deploy", CONFIG_MAP, &[]).spawn();
    deploy.await_line("no worker is polling task queue $STACK");
    let _worker = t.worker();
    deploy.wait().succeeds();
    t.slipway(&["doctor"]).succeeds().says("task queue $STACK is polled by slipway");
}

#[test]
fn a_missing_program_is_named_with_what_needs_it_and_how_to_install_it() {
    let t = Case::new("no-programs");
    t.file("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}");
    t.file("overlay/kustomization.yaml", "resources: []");
    t.file("sealed.yaml", "data: ENC[AES256_GCM,data:AA==,type:str]\nsops: {mac: 'ENC[AES256_GCM,data:AA==,type:str]', version: 3.9.0}");
    let repository = format!("file://{}", t.folder().display());
    let doctor = t.command(&["doctor"]).env("PATH", "").run().succeeds();
    for (source, need, remedy) in [
        (&["--chart", "chart"][..], "a chart needs the `helm` program", "kubernetes-helm"),
        (
            &["--git", &repository, "-f", "app"],
            "a git source needs the `git` program",
            "apt install git",
        ),
        (&["-k", "overlay"], "needs the `kustomize` program", "brew install kustomize"),
        (&["-f", "sealed.yaml"], "encrypted needs the `sops` program", "go-sops"),
    ] {
        let plan = t.command(&["plan", "$STACK"]).args(source).env("PATH", "");
        plan.run().exits(2).says(need).says(remedy);
        assert!(doctor.stdout.contains(need) && doctor.stdout.contains(remedy), "{need}");
    }
}
