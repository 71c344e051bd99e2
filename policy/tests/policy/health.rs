//! Verdicts on small objects, one table per family of kinds.

use serde_json::{Value, json};
use slipway_policy::health::*;
use slipway_policy::identity::GroupKind;
use slipway_policy::kubernetes::object::Object;

/// An object of generation 2.
fn object(api_version: &str, kind: &str, spec: Value, status: Value) -> Object {
    let metadata = json!({"name": "x", "generation": 2});
    Object(
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status}),
    )
}

fn widget(status: Value) -> Object {
    object("example.com/v1", "Widget", json!({}), status)
}

/// Each is `TYPE=STATUS[/REASON][@GENERATION][: MESSAGE]`.
fn conditions(written: &[&str]) -> Value {
    let condition = |text: &&str| {
        let (text, message) = text.split_once(": ").unwrap_or((text, ""));
        let (text, generation) = text.split_once('@').unwrap_or((text, ""));
        let (text, reason) = text.split_once('/').unwrap_or((text, ""));
        let (name, status) = text.split_once('=').unwrap_or((text, ""));
        let generation = generation.parse::<i64>().ok();
        json!({"type": name, "status": status, "reason": reason, "message": message, "observedGeneration": generation})
    };
    json!({"conditions": written.iter().map(condition).collect::<Vec<_>>()})
}

fn with(mut status: Value, field: &str, value: impl Into<Value>) -> Value {
    status[field] = value.into();
    status
}

/// The state, a `?` if it must last, and the word.
fn brief(verdict: &HealthVerdict) -> String {
    let doubt = if verdict.certainty == Certainty::IfItLasts { "?" } else { "" };
    format!("{}{doubt} {}", verdict.state, verdict.word)
}

fn verdict(object: &Object) -> HealthVerdict {
    assess(object, &ReadinessRules::default(), &HealthFacts::default())
}

#[track_caller]
fn check(cases: impl IntoIterator<Item = (Object, &'static str)>) {
    for (object, expected) in cases {
        let verdict = verdict(&object);
        assert_eq!(brief(&verdict), expected, "{}\n{}", object.0, verdict.reason);
    }
}

fn replicas(existing: i64, updated: i64, available: i64) -> Value {
    json!({"observedGeneration": 2, "replicas": existing, "updatedReplicas": updated, "availableReplicas": available})
}

#[test]
fn deployments() {
    let of = |spec, status| object("apps/v1", "Deployment", spec, status);
    let three = |status| of(json!({"replicas": 3}), status);
    let overdue = conditions(&["Progressing=False/ProgressDeadlineExceeded"])["conditions"].clone();
    let overdue = with(replicas(4, 1, 3), "conditions", overdue);
    check([
        (three(Value::Null), "progressing PROGRESSING"),
        (three(replicas(3, 3, 1)), "progressing PROGRESSING(1/3)"),
        (three(replicas(4, 1, 3)), "progressing PROGRESSING(0/3)"),
        (three(replicas(4, 3, 3)), "progressing PROGRESSING(2/3)"),
        (three(replicas(3, 3, 3)), "ready READY"),
        (three(with(replicas(3, 3, 3), "observedGeneration", 1)), "progressing PROGRESSING"),
        (three(overdue.clone()), "failed ProgressDeadlineExceeded"),
        (three(with(overdue, "observedGeneration", 1)), "progressing PROGRESSING"),
        (of(json!({"paused": true}), replicas(1, 0, 1)), "held PAUSED"),
        (of(json!({"replicas": 0}), json!({})), "progressing PROGRESSING"),
        (of(json!({"replicas": 0}), json!({"observedGeneration": 2})), "ready READY"),
    ]);
}

#[test]
fn stateful_sets_and_daemon_sets() {
    let set = |strategy, status| {
        object("apps/v1", "StatefulSet", json!({"replicas": 3, "updateStrategy": strategy}), status)
    };
    let partition = || json!({"rollingUpdate": {"partition": 2}});
    let on_delete = || json!({"type": "OnDelete"});
    let daemons = |strategy, updated: i64, available: i64| {
        let status = json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "currentNumberScheduled": 2,
            "updatedNumberScheduled": updated, "numberAvailable": available});
        object("apps/v1", "DaemonSet", json!({"updateStrategy": strategy}), status)
    };
    check([
        (set(json!({}), replicas(3, 3, 3)), "ready READY"),
        (set(json!({}), replicas(3, 2, 3)), "progressing PROGRESSING(2/3)"),
        (
            set(
                json!({}),
                with(with(replicas(3, 3, 3), "currentRevision", "a"), "updateRevision", "b"),
            ),
            "progressing PROGRESSING",
        ),
        (set(partition(), replicas(3, 0, 3)), "progressing PROGRESSING(0/3)"),
        (set(partition(), replicas(3, 1, 2)), "progressing PROGRESSING(0/3)"),
        (set(partition(), replicas(3, 1, 3)), "held PARTITIONED"),
        (set(on_delete(), replicas(3, 0, 3)), "held OnDelete"),
        (set(on_delete(), replicas(1, 1, 0)), "progressing PROGRESSING(0/3)"),
        (daemons(json!({}), 2, 1), "progressing PROGRESSING(1/2)"),
        (daemons(json!({}), 2, 2), "ready READY"),
        (daemons(on_delete(), 0, 2), "held OnDelete"),
    ]);
}

#[test]
fn jobs_and_pods() {
    let job = |spec, status| object("batch/v1", "Job", spec, status);
    let deleted = |mut object: Object| {
        object.set(&["metadata", "deletionTimestamp"], "2030-01-01T00:00:00Z");
        object
    };
    let pod = |policy: &str, status| object("v1", "Pod", json!({"restartPolicy": policy}), status);
    let running = || with(conditions(&["Ready=True"]), "phase", "Running");
    let container = |phase: &str, state| json!({"phase": phase, "containerStatuses": [{"name": "app", "state": state}]});
    check([
        (job(json!({}), json!({"active": 1})), "progressing PROGRESSING(0/1)"),
        (job(json!({}), conditions(&["Complete=True"])), "ready COMPLETE"),
        (
            job(json!({}), conditions(&["FailureTarget=True/DeadlineExceeded"])),
            "failed DeadlineExceeded",
        ),
        (job(json!({"suspend": true}), json!({})), "held SUSPENDED"),
        (deleted(job(json!({}), conditions(&["Complete=True"]))), "progressing TERMINATING"),
        (
            deleted(job(json!({"ttlSecondsAfterFinished": 0}), conditions(&["Failed=True"]))),
            "failed Failed",
        ),
        (pod("Always", running()), "ready READY"),
        (pod("Never", running()), "progressing RUNNING"),
        (pod("OnFailure", json!({"phase": "Succeeded"})), "ready COMPLETE"),
        (
            pod("Always", container("Running", json!({"waiting": {"reason": "CrashLoopBackOff"}}))),
            "progressing CrashLoopBackOff",
        ),
        (
            pod(
                "Never",
                container(
                    "Failed",
                    json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}}),
                ),
            ),
            "failed OOMKilled",
        ),
        (
            pod("Always", conditions(&["PodScheduled=False/Unschedulable"])),
            "progressing Unschedulable",
        ),
    ]);
}

#[test]
fn other_built_in_kinds() {
    let of = |api_version, kind, status| object(api_version, kind, json!({}), status);
    let crd =
        |written| of("apiextensions.k8s.io/v1", "CustomResourceDefinition", conditions(written));
    let balancer = |status| object("v1", "Service", json!({"type": "LoadBalancer"}), status);
    check([
        (of("v1", "ConfigMap", Value::Null), "ready PRESENT"),
        (of("networking.k8s.io/v1", "Ingress", json!({"loadBalancer": {}})), "ready PRESENT"),
        (
            of(
                "autoscaling/v2",
                "HorizontalPodAutoscaler",
                conditions(&["ScalingActive=False/NoMetrics"]),
            ),
            "held NoMetrics",
        ),
        (balancer(json!({})), "progressing NoAddress"),
        (balancer(json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}})), "ready READY"),
        (crd(&["NamesAccepted=True", "Established=False/Installing"]), "progressing Installing"),
        (crd(&["Established=True"]), "ready READY"),
        (crd(&["NamesAccepted=False/KindConflict", "Established=True"]), "failed KindConflict"),
        (
            of(
                "apiregistration.k8s.io/v1",
                "APIService",
                conditions(&["Available=False/MissingEndpoints"]),
            ),
            "progressing MissingEndpoints",
        ),
    ]);
}

#[test]
fn a_claim_is_held_only_until_a_pod_uses_it() {
    let mut claim = object("v1", "PersistentVolumeClaim", json!({}), json!({"phase": "Pending"}));
    let state = |claim: &Object, binding| {
        assess(
            claim,
            &ReadinessRules::default(),
            &HealthFacts { binding, ..HealthFacts::default() },
        )
        .state
    };
    assert_eq!(state(&claim, VolumeBinding::Immediate), HealthState::Progressing);
    assert_eq!(state(&claim, VolumeBinding::WaitForFirstConsumer), HealthState::Held);
    claim.set(&["metadata", "annotations", "volume.kubernetes.io/selected-node"], "a");
    assert_eq!(state(&claim, VolumeBinding::WaitForFirstConsumer), HealthState::Progressing);
}

#[test]
fn conventions() {
    let by = |written| widget(conditions(written));
    check([
        (by(&["Ready=True@2"]), "ready READY"),
        (by(&["Ready=True@1"]), "progressing PROGRESSING"),
        (by(&["Ready=False/SyncFailed@1"]), "progressing PROGRESSING"),
        (by(&["Ready=False/SyncFailed@2"]), "progressing SyncFailed"),
        (by(&["Ready=False/Creating"]), "progressing Creating"),
        (by(&["Ready=True", "Degraded=True"]), "progressing Degraded"),
        (by(&["Ready=True@2", "Degraded=True@1"]), "ready READY"),
        (by(&["Ready=True", "Reconciling=True"]), "progressing Reconciling"),
        (by(&["Ready=False", "Stalled=True/BadSpec"]), "progressing BadSpec"),
        (by(&["Available=True", "Progressing=True/NewReplicaSetAvailable"]), "ready READY"),
        (by(&["DiskReady=True", "NetworkReady=False"]), "progressing PROGRESSING"),
        (by(&["Complete=True/JobFailed"]), "progressing JobFailed"),
        (by(&["Synced=True/ReconcileSuccess"]), "progressing PROGRESSING"),
        (widget(json!({"tasksReady": "1/3"})), "progressing PROGRESSING(1/3)"),
        (by(&["Purple=True"]), "unknown UNKNOWN"),
        (
            widget(with(conditions(&["Ready=True"]), "observedGeneration", "1")),
            "progressing PROGRESSING",
        ),
        (widget(with(conditions(&["Ready=True@1"]), "phase", "Failed")), "progressing PROGRESSING"),
        (widget(json!({"phase": "Running"})), "ready READY"),
        (
            object("example.com/v1", "DiskBackup", json!({}), json!({"phase": "Running"})),
            "progressing Running",
        ),
        (widget(json!({"phase": "NotReady"})), "progressing NotReady"),
        (widget(json!({"state": "CONFIG_ERROR"})), "progressing CONFIG_ERROR"),
        (widget(json!({"state": "Failed", "observedGeneration": 1})), "progressing PROGRESSING"),
        (widget(json!({"phase": "Purple"})), "unknown Purple"),
        (
            widget(json!({"phase": "Running", "replicas": 3, "readyReplicas": 1})),
            "progressing PROGRESSING(1/3)",
        ),
        (widget(json!({"ready": true, "error": {"message": "no disk"}})), "progressing FAILED"),
        (
            widget(
                json!({"ancestors": [conditions(&["Accepted=True"]), conditions(&["Accepted=False/Invalid"])]}),
            ),
            "progressing Invalid",
        ),
    ]);
}

#[test]
fn a_silent_object_is_judged_by_its_schema() {
    let status = |fields| json!({"properties": {"status": {"properties": fields}}});
    for (schema, expected) in [
        (json!({"properties": {"spec": {}}}), "ready PRESENT"),
        (status(json!({"address": {}})), "ready PRESENT"),
        (status(json!({"phase": {}})), "progressing PROGRESSING"),
        (status(json!({"conditions": {}})), "progressing PROGRESSING"),
        (Value::Null, "unknown UNKNOWN"),
    ] {
        let crd = Object(
            json!({"spec": {"versions": [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]}}),
        );
        let facts =
            HealthFacts { promise: StatusSchema::of_crd(&crd, "v1"), ..HealthFacts::default() };
        assert_eq!(
            brief(&assess(&widget(Value::Null), &ReadinessRules::default(), &facts)),
            expected,
            "{schema}"
        );
    }
}

#[test]
fn shipped_rules() {
    let flux =
        |spec, status| object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", spec, status);
    let never_observed =
        |written| flux(json!({}), with(conditions(written), "observedGeneration", -1));
    let repository = |kind: &str| {
        object("source.toolkit.fluxcd.io/v1", "HelmRepository", json!({"type": kind}), json!({}))
    };
    let application = |health: &str, sync: &str| {
        let status = json!({"health": {"status": health}, "sync": {"status": sync}});
        object("argoproj.io/v1alpha1", "Application", json!({}), status)
    };
    let route = |parents: Value| {
        object("gateway.networking.k8s.io/v1", "HTTPRoute", json!({}), json!({"parents": parents}))
    };
    let bucket = |written| {
        object(
            "s3.aws.upbound.io/v1",
            "Bucket",
            json!({"forProvider": {"a": 1}}),
            conditions(written),
        )
    };
    let mut retargeted = application("Degraded", "Synced");
    retargeted.set(&["spec", "source", "targetRevision"], "v2");
    retargeted.set(&["status", "sync", "comparedTo", "source", "targetRevision"], "v1");
    check([
        (retargeted, "progressing PROGRESSING"),
        (never_observed(&["Ready=False/BuildFailed@2"]), "failed BuildFailed"),
        (never_observed(&["Ready=False/BuildFailed@1"]), "progressing PROGRESSING"),
        (never_observed(&["Ready=False/DependencyNotReady@2"]), "progressing DependencyNotReady"),
        (flux(json!({}), conditions(&["Ready=True@2"])), "ready READY"),
        (flux(json!({"suspend": true}), json!({"observedGeneration": 1})), "held HELD"),
        (repository("oci"), "ready PRESENT"),
        (repository("default"), "progressing PROGRESSING"),
        (application("Healthy", "Synced"), "ready READY"),
        (application("Healthy", "OutOfSync"), "progressing PROGRESSING"),
        (application("Degraded", "Synced"), "failed Degraded"),
        (application("Missing", "OutOfSync"), "failed? Missing"),
        (route(json!([])), "progressing PROGRESSING"),
        (route(json!([conditions(&["Accepted=True@2"])])), "ready READY"),
        (
            route(json!([conditions(&["Accepted=True@2"]), conditions(&["Accepted=True@1"])])),
            "progressing PROGRESSING",
        ),
        (bucket(&["Synced=True"]), "progressing PROGRESSING"),
        (bucket(&["Synced=True", "Ready=True"]), "ready READY"),
    ]);
}

#[test]
fn an_application_is_believed_only_once_it_was_compared_to_its_whole_spec() {
    let source = |replicas: u32| json!({"repoURL": "r", "helm": {"valuesObject": {"n": replicas}}});
    let application = |spec: Value, compared_to: Value| {
        let sync = json!({"status": "Synced", "comparedTo": compared_to});
        let status = json!({"health": {"status": "Healthy"}, "sync": sync});
        object("argoproj.io/v1alpha1", "Application", spec, status)
    };
    let one = |replicas| json!({"source": source(replicas)});
    let many =
        |replicas| json!({"source": {"repoURL": ""}, "sources": [source(0), source(replicas)]});
    let to = |namespace: &str| json!({"destination": {"namespace": namespace}});
    let missing = |phase: &str| {
        let status = json!({"health": {"status": "Missing"}, "operationState": {"phase": phase}});
        object("argoproj.io/v1alpha1", "Application", json!({}), status)
    };
    check([
        (application(one(1), one(1)), "ready READY"),
        (application(one(2), one(1)), "progressing PROGRESSING"),
        (application(json!({"source": {"repoURL": "r"}}), one(1)), "progressing PROGRESSING"),
        (application(many(1), many(1)), "ready READY"),
        (application(many(2), many(1)), "progressing PROGRESSING"),
        (application(to("new"), to("old")), "progressing PROGRESSING"),
        (missing("Running"), "progressing Running"),
        (missing("Succeeded"), "failed? Missing"),
    ]);
}

#[test]
fn flux_fails_at_once_only_when_it_has_given_up() {
    let of = |api_version, kind, written: &[&str]| {
        object(api_version, kind, json!({}), conditions(written))
    };
    let kustomization = ("kustomize.toolkit.fluxcd.io/v1", "Kustomization");
    let release = ("helm.toolkit.fluxcd.io/v2", "HelmRelease");
    let source = |kind| ("source.toolkit.fluxcd.io/v1", kind);
    for ((api_version, kind), reason, state) in [
        (kustomization, "ArtifactFailed", "progressing"),
        (kustomization, "BuildFailed", "failed"),
        (kustomization, "HealthCheckFailed", "failed?"),
        (kustomization, "PruneFailed", "failed?"),
        (kustomization, "ReconciliationFailed", "failed?"),
        (release, "ArtifactFailed", "progressing"),
        (release, "InstallFailed", "failed?"),
        (release, "RollbackFailed", "failed?"),
        (release, "UninstallFailed", "failed?"),
        (release, "UpgradeFailed", "failed?"),
        (source("GitRepository"), "AuthenticationFailed", "failed?"),
        (source("GitRepository"), "GitOperationFailed", "failed?"),
        (source("GitRepository"), "StorageOperationFailed", "failed?"),
        (source("GitRepository"), "URLInvalid", "failed"),
        (source("HelmChart"), "ChartPackageError", "failed?"),
        (source("HelmChart"), "ChartPullError", "failed?"),
        (source("OCIRepository"), "OCIArtifactPullFailed", "failed?"),
        (source("OCIRepository"), "OCIPullFailed", "failed?"),
    ] {
        let unready = format!("Ready=False/{reason}@2");
        let judged = |stalled| brief(&verdict(&of(api_version, kind, &[&unready, stalled])));
        assert_eq!(judged("Stalled=True/RetriesExceeded@1"), format!("{state} {reason}"));
        assert_eq!(judged("Stalled=True/RetriesExceeded@2"), format!("failed {reason}"));
    }
}

#[test]
fn other_controllers_fail_at_once_only_when_they_have_given_up() {
    let of = |api_version, kind, status| object(api_version, kind, json!({}), status);
    let spark = |state: &str| {
        let status = json!({"applicationState": {"state": state}});
        of("sparkoperator.k8s.io/v1beta2", "SparkApplication", status)
    };
    let shoot = |code: &str| {
        let status = json!({"lastOperation": {"state": "Failed"}});
        let errors = json!([{"codes": [code]}]);
        of("core.gardener.cloud/v1beta1", "Shoot", with(status, "lastErrors", errors))
    };
    let certificate = |written| of("cert-manager.io/v1", "Certificate", conditions(written));
    let analysis = |status| of("metrics.keptn.sh/v1", "Analysis", status);
    check([
        (spark("SUBMISSION_FAILED"), "failed? SUBMISSION_FAILED"),
        (spark("FAILED"), "failed FAILED"),
        (shoot("ERR_INFRA_RATE_LIMITS_EXCEEDED"), "progressing ERR_INFRA_RATE_LIMITS_EXCEEDED"),
        (shoot("ERR_INFRA_UNAUTHORIZED"), "failed Failed"),
        (certificate(&["Issuing=False/Failed@2", "Ready=False@2"]), "failed? Failed"),
        (of("flagger.app/v1beta1", "Canary", json!({"phase": "Failed"})), "failed? Failed"),
        (analysis(json!({"state": "Completed"})), "failed Completed"),
        (analysis(json!({"state": "Completed", "pass": true})), "ready READY"),
        (analysis(json!({"state": "Completed", "warning": true})), "ready READY"),
    ]);
}

#[test]
fn kro_definitions() {
    let rgd = |written: &[&str]| {
        object(
            "kro.run/v1alpha1",
            "ResourceGraphDefinition",
            json!({}),
            with(conditions(written), "state", "Active"),
        )
    };
    for (message, expected, may_mend) in [
        (
            "failed to get schema for resource db: schema not found",
            "progressing WaitingForKind",
            true,
        ),
        ("schema not found for field size", "failed InvalidResourceGraph", true),
        ("undefined field 'size'", "failed InvalidResourceGraph", true),
        ("Syntax error", "failed InvalidResourceGraph", false),
    ] {
        let rgd = rgd(&[&format!("GraphAccepted=False/InvalidResourceGraph@2: {message}")]);
        assert_eq!(
            (brief(&verdict(&rgd)).as_str(), rgd_may_recover(&rgd)),
            (expected, may_mend),
            "{message}"
        );
        assert!(verdict(&rgd).reason.contains(message));
    }
    check([
        (rgd(&["Ready=True@2"]), "ready READY"),
        (rgd(&["Ready=True@1", "GraphAccepted=False@1"]), "progressing PROGRESSING"),
        (rgd(&["GraphAccepted=True@2", "KindReady=False/Failed@2"]), "failed KindNotReady"),
    ]);
}

#[test]
fn kro_instances() {
    let instance = |state: &str, written| {
        let mut instance = widget(with(conditions(written), "state", state));
        instance.set(&["metadata", "finalizers"], json!(["kro.run/finalizer"]));
        instance
    };
    let mut suspended = instance("ACTIVE", &["Ready=False@2"]);
    suspended.set(&["metadata", "annotations", "kro.run/reconcile"], "Suspended");
    let broken = instance("ERROR", &["Ready=False/NotReady@2: exceeded quota"]);
    assert_eq!(verdict(&broken).reason, "exceeded quota");
    check([
        (instance("ACTIVE", &["Ready=True@2"]), "ready READY"),
        (instance("ACTIVE", &["Ready=True@1"]), "progressing PROGRESSING"),
        (instance("ACTIVE", &["Ready=False/NotReady@2"]), "progressing NotReady"),
        (instance("ACTIVE", &["AppReady=True@2"]), "ready READY"),
        (instance("ERROR", &["Ready=False/NotReady@1"]), "progressing PROGRESSING"),
        (broken, "failed? ERROR"),
        (suspended, "held SUSPENDED"),
    ]);
}

#[test]
fn a_users_rule_wins_and_survives_json() {
    let written = r#"
        group = "example.com"
        kind = "Widget"
        ready = [{ path = "status.colour", value = ["green", "blue"] }]
        failed = [{ condition = "Painted", status = false, reason = "NoPaint" }]
        fatal = [{ contains = "no licence", advice = "buy one" }]
    "#;
    let rule: ReadinessRule = toml::from_str(written).unwrap();
    assert_eq!(
        serde_json::from_value::<ReadinessRule>(serde_json::to_value(&rule).unwrap()).unwrap(),
        rule
    );
    let rules = ReadinessRules::with(vec![rule]);
    for (status, expected) in [
        (json!({"colour": "blue"}), "ready READY"),
        (json!({"colour": "blue", "observedGeneration": 1}), "progressing PROGRESSING"),
        (conditions(&["Ready=True"]), "progressing PROGRESSING"),
        (conditions(&["Painted=False/NoPaint"]), "failed NoPaint"),
    ] {
        assert_eq!(brief(&assess(&widget(status), &rules, &HealthFacts::default())), expected);
    }
    assert_eq!(rules.fatal_messages(&GroupKind::new("example.com", "Widget"))[0].advice, "buy one");
}

#[test]
fn a_rule_with_only_fatal_messages_changes_no_verdict() {
    let rule =
        json!({"group": "apps", "kind": "Deployment", "fatal": [{"contains": "x", "advice": "y"}]});
    let rules = ReadinessRules::with(vec![serde_json::from_value(rule).unwrap()]);
    let deployment = object("apps/v1", "Deployment", json!({}), replicas(1, 1, 0));
    assert_eq!(assess(&deployment, &rules, &HealthFacts::default()), verdict(&deployment));
}

#[test]
fn a_malformed_rule_says_what_is_wrong() {
    let ready = |test| json!({"kind": "Widget", "ready": [test]});
    for (rule, expected) in [
        (json!({"group": "example.com"}), "missing field `kind`"),
        (json!({"group": "example.com/v1", "kind": "Widget"}), "with no version"),
        (json!({"kind": "Widget.example.com"}), "its group goes in `group`"),
        (json!({"kind": "Widget", "redy": []}), "unknown field `redy`"),
        (json!({"kind": "Widget", "fatal": [{"contains": ""}]}), "every message"),
        (ready(json!("Ready")), "a match such as"),
        (ready(json!({})), "exactly one of"),
        (ready(json!({"condition": "Ready", "status": "Yes"})), "True, False or Unknown"),
        (ready(json!({"condition": "Ready", "value": "True"})), "go with `path`"),
        (ready(json!({"path": "status.items[0]"})), "is not a path"),
    ] {
        let error = serde_json::from_value::<ReadinessRule>(rule).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn what_needs_no_waiting() {
    let config_map = GroupKind::new("", "ConfigMap");
    let rule =
        serde_json::from_value(json!({"kind": "ConfigMap", "ready": [{"path": "data.done"}]}))
            .unwrap();
    assert!(!has_readiness(&config_map, &ReadinessRules::default()));
    assert!(has_readiness(&config_map, &ReadinessRules::with(vec![rule])));
    assert!(has_readiness(&GroupKind::new("batch", "Job"), &ReadinessRules::default()));
    let mut object = widget(Value::Null);
    assert!(is_waited_for(&object));
    object.set(&["metadata", "annotations", WAIT_ANNOTATION], "false");
    assert!(!is_waited_for(&object));
}
