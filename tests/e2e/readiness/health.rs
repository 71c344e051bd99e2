//! `slipway health`, on files.

use super::parts::*;
use slipway_tests::harness::*;

fn with_status(api_version: &str, kind: &str, status: Value) -> Value {
    let mut object = object(api_version, kind, "it", json!({}));
    object["status"] = status;
    object
}

#[test]
fn health_gives_each_object_a_verdict_with_no_cluster() {
    let t = Case::new("health");
    let unready =
        |reason| json!({"conditions": [{"type": "Ready", "status": "False", "reason": reason}]});
    let release = |reason| with_status("helm.toolkit.fluxcd.io/v2", "HelmRelease", unready(reason));
    let application = |health, sync| {
        let status = json!({"health": {"status": health}, "sync": {"status": sync}});
        with_status("argoproj.io/v1alpha1", "Application", status)
    };
    let counts =
        json!({"replicas": 3, "updatedReplicas": 3, "availableReplicas": 1, "readyReplicas": 1});
    let mut rolling = with_status("apps/v1", "Deployment", counts);
    rolling["spec"]["replicas"] = 3.into();
    let cases = [
        (rolling, "progressing", Some("PROGRESSING(1/3)")),
        (object("v1", "ConfigMap", "it", Value::Null), "ready", Some("PRESENT")),
        (release("InstallFailed"), "failed", Some("InstallFailed")),
        (release("Progressing"), "progressing", None),
        (application("Healthy", "Synced"), "ready", Some("READY")),
        (application("Healthy", "OutOfSync"), "progressing", None),
        (application("Degraded", "Synced"), "failed", Some("Degraded")),
        (with_status("$GROUP/v1", "Widget", json!({"mood": "sunny"})), "ready", None),
        (with_status("$GROUP/v1", "Gadget", json!({"mood": "sunny"})), "unknown", None),
    ];
    let objects = manifest(&Vec::from_iter(cases.iter().map(|(object, ..)| object)));
    let rule =
        "rules = [{ group = '$GROUP', kind = 'Widget', ready = [{ path = 'status.mood' }] }]";
    let health = |output| {
        let command = t.command(&["health", "-f", "-", "-o", output]).without_env("KUBECONFIG");
        command.settings(rule).stdin(&objects).run().succeeds()
    };

    let answer = health("json").json();

    assert_eq!(answer.items("/objects").len(), cases.len());
    for (verdict, (object, state, word)) in answer.items("/objects").iter().zip(&cases) {
        assert_eq!((&verdict["kind"], &verdict["name"]), (&object["kind"], &json!("it")));
        assert_eq!(verdict["state"], *state, "{verdict}");
        assert!(word.is_none_or(|word| verdict["word"] == word), "{verdict}");
        assert!(!verdict.text_or_empty("/reason").is_empty(), "{verdict}");
    }
    health("text").says("PROGRESSING(1/3)");
    let nameless = "apiVersion: v1\nkind: ConfigMap";
    t.command(&["health", "-f", "-"]).stdin(nameless).run().succeeds().says("PRESENT");
    t.command(&["health", "-f", "-"]).stdin("kind: [").run().exits(2).says("stdin");
}
