//! A stack that takes the place of a Helm release, and gives it back.

use super::*;
use crate::apply::manifests::*;
use crate::apply::steps::*;
use crate::hooks::{hook, take_story};

const CHART: [&str; 2] = ["--chart", "c"];

fn helm_records(t: &Case) -> Vec<Object> {
    t.list("Secret").into_iter().filter(|it| it.name().starts_with("sh.helm.release")).collect()
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_running_helm_release_moves_in_whole_and_unharmed() {
    let t = in_namespace("move-in");
    write_chart(&t, "c", "1.0.0");
    t.file("c/templates/db.yaml", PASSWORD);
    t.file("c/templates/about.yaml", &printing("about", &[("revision", ".Release.Revision")]));
    let others = [deployment("web"), hook("migrate", "pre-install,pre-upgrade")];
    t.file("c/templates/others.yaml", &bundle(&others));
    let seed = plain("seed").annotated("helm.sh/hook", "pre-install");
    t.file("c/templates/old.yaml", &bundle(&[plain("old"), seed]));
    t.helm(&["install", "$STACK", "c", "-n", "$NS", "--set", "word=given"]).succeeds();
    let state =
        || (t.get("Secret/db").at("/data").clone(), t.get("Deployment/web").at("/spec").clone());
    let before = state();
    t.file("c/templates/old.yaml", "");
    take_story(&t);

    deploy(&t, &CHART)
        .run()
        .exits(2)
        .says("Helm's release had values")
        .says("--chart c --reuse-values");
    let plan = t.slipway(&[
        "plan",
        "$STACK",
        "-n",
        "$NS",
        "--chart",
        "c",
        "--reuse-values",
        "--prune",
        "-ojson",
    ]);
    let plan = plan.succeeds().json();
    assert_eq!((plan.items("/deleted").len(), plan.text("/deleted/0/name")), (1, Some("old")));
    assert_eq!(take_story(&t), [""; 0]);

    deploy(&t, &CHART)
        .args(&["--reuse-values"])
        .run()
        .succeeds()
        .says("4 adopted")
        .says("would prune");
    assert_eq!(take_story(&t).iter().filter(|it| *it == "migrate").count(), 1);
    assert_eq!(t.get("ConfigMap/about").at("/data/revision"), "2");
    assert_eq!((app_says(&t, "word"), state()), ("given".to_owned(), before));
    assert_eq!(managers(&t.get("ConfigMap/app")), [t.expand("slipway:$STACK")]);
    t.helm(&["uninstall", "$STACK", "-n", "$NS"]).exits(1).says("not found");

    deploy(&t, &CHART).args(&["--reuse-values", "--prune"]).run().succeeds().says("4 unchanged");
    assert!(!t.exists("ConfigMap/old") && t.exists("ConfigMap/seed"));
    t.teardown(&[]).succeeds();
    assert!(helm_records(&t).is_empty() && !t.exists("ConfigMap/seed") && !t.exists("Job/migrate"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn disown_gives_helm_its_release_back() {
    let t = in_namespace("give-back");
    write_chart(&t, "c", "1.0.0");
    t.file("c/templates/about.yaml", &printing("about", &[("upgrade", ".Release.IsUpgrade")]));
    t.helm(&["install", "db", "c", "-n", "$NS"]).succeeds();
    t.file("c/templates/new.yaml", &bundle(&[plain("new")]));
    deploy(&t, &CHART).run().exits(1).says("Helm release db");
    deploy(&t, &CHART).args(&["--release-name", "db", "--set", "word=ours"]).run().succeeds();
    t.slipway(&["disown", "$STACK", "--yes"]).succeeds();
    t.helm(&["get", "values", "db", "-n", "$NS"]).succeeds().says("word: ours");

    t.helm(&["upgrade", "db", "c", "-n", "$NS", "--set", "word=helms"])
        .succeeds()
        .says("REVISION: 2");
    assert_eq!(app_says(&t, "word"), "helms");
    assert_eq!(t.get("ConfigMap/about").at("/data/upgrade"), "true");
    t.helm(&["uninstall", "db", "-n", "$NS"]).succeeds();
    assert!(!t.exists("ConfigMap/new") && helm_records(&t).is_empty());
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_release_is_installed_whatever_its_status_and_store_unless_it_was_uninstalled() {
    for (driver, is_uninstalled) in [("secret", false), ("configmap", false), ("secret", true)] {
        let t = in_namespace("installed");
        write_chart(&t, "c", "1.0.0");
        t.file("c/templates/about.yaml", &printing("about", &[("upgrade", ".Release.IsUpgrade")]));
        t.file("c/templates/seed.yaml", &bundle(&[hook("seed", "pre-install")]));
        // No provisioner binds it, so Helm's wait times out.
        t.file("c/templates/slow.yaml", &bundle(&[claim("slow")]));
        let helm = |arguments: &[&str]| {
            let helm = t.program(tools::folder().or_fail().join("helm")).env("HELM_DRIVER", driver);
            helm.args(arguments).args(&["-n", "$NS"]).run()
        };
        helm(&["install", "$STACK", "c", "--wait", "--timeout=4s"]).exits(1);
        assert!(t.exists("ConfigMap/app"));
        if is_uninstalled {
            helm(&["uninstall", "$STACK", "--keep-history"]).succeeds();
            t.delete("Job/seed");
            t.await_gone("Job/seed");
        }
        t.file("c/templates/slow.yaml", "");
        take_story(&t);

        deploy(&t, &CHART).run().succeeds();
        assert_eq!(*t.get("ConfigMap/about").at("/data/upgrade"), (!is_uninstalled).to_string());
        assert_eq!(take_story(&t).contains(&"seed".to_owned()), is_uninstalled, "{driver}");
        helm(&["status", "$STACK"]).exits(1);

        t.slipway(&["disown", "$STACK", "--yes"]).succeeds();
        helm(&["upgrade", "$STACK", "c"]).succeeds().says("REVISION: 2");
    }
}

#[test]
fn what_a_release_lists_and_no_longer_has_is_left_alone() {
    let t = in_namespace("stale-record");
    write_chart(&t, "c", "1.0.0");
    t.file("c/templates/moved.yaml", &bundle(&[plain("moved")]));
    t.helm(&["install", "$STACK", "c", "-n", "$NS"]).succeeds();
    t.patch(
        "ConfigMap/moved",
        json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "other"}}}),
    );
    t.file("c/templates/moved.yaml", "");

    deploy(&t, &CHART).args(&["--prune"]).run().succeeds().says("belongs to Helm release other");
    t.teardown(&[]).succeeds();
    assert!(t.exists("ConfigMap/moved") && !t.exists("ConfigMap/app"));
}
