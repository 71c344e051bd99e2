//! Diagnosis of recorded pods. The grace period is 20 s unless a test says otherwise.

use crate::replay::{Replay, cases_in, fixture};
use serde_json::json;
use slipway_policy::diagnosis::*;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::manifest::Reader;
use slipway_policy::text::period::Period;

/// Each case, its story, and how many pieces of news it makes.
#[rustfmt::skip]
const STORIES: [(&str, &str, usize); 33] = [
    ("crash", "0 Crashing CrashLoopBackOff, 20 Doomed CrashLoopBackOff", 1),
    ("daemon-crash", "0 Fine, 5 Crashing CrashLoopBackOff, 25 Doomed CrashLoopBackOff", 1),
    ("deadline", "0 Fine Unschedulable, 12 Doomed ProgressDeadlineExceeded", 2),
    ("healthy", "0 Fine", 0),
    ("image-denied", "0 Fine, 5 Fine ErrImagePull, 16 Fine ImagePullBackOff, 25 Doomed ImagePullBackOff", 1),
    ("image-missing", "0 Fine, 5 Fine ErrImagePull, 16 Fine ImagePullBackOff, 25 Doomed ImagePullBackOff", 1),
    ("image-slow", "0 Fine, 10 Fine Pulling", 1),
    ("image-throttled", "0 Fine, 5 Fine ErrImagePull, 16 Fine ImagePullBackOff", 1),
    ("init-crash", "0 Fine, 5 Crashing CrashLoopBackOff, 25 Doomed CrashLoopBackOff", 1),
    ("invalid-image", "0 Doomed InvalidImageName", 1),
    ("job-complete", "0 Fine", 0),
    ("job-failed", "0 Fine, 5 Doomed BackoffLimitExceeded", 2),
    ("job-restarting", "0 Fine, 5 Fine Error, 12 Fine Restarted, 16 Doomed BackoffLimitExceeded", 2),
    ("job-retrying", "0 Fine Error", 1),
    ("job-sidecar", "0 Doomed SidecarRestarted", 1),
    ("mended", "0 Fine", 0),
    ("missing-key", "0 Fine CreateContainerConfigError, 20 Doomed CreateContainerConfigError", 1),
    ("missing-secret", "0 Fine CreateContainerConfigError, 20 Doomed CreateContainerConfigError", 1),
    ("missing-volume", "0 Fine, 5 Fine FailedMount, 25 Doomed FailedMount", 1),
    ("missing-volume-key", "0 Fine FailedMount, 20 Doomed FailedMount", 1),
    ("never-pull", "0 Fine, 5 Fine ErrImageNeverPull, 25 Doomed ErrImageNeverPull", 1),
    ("no-command", "0 Crashing CrashLoopBackOff, 20 Doomed CrashLoopBackOff", 1),
    ("oom", "0 Fine, 5 Crashing CrashLoopBackOff, 25 Doomed CrashLoopBackOff", 1),
    ("pod-failed", "0 Doomed Failed", 2),
    ("pod-running", "0 Fine", 0),
    ("probe", "0 Fine, 5 Fine ProbeFailing", 1),
    ("recovers", "0 Fine, 5 Settling Restarted, 15 Fine", 1),
    ("refused", "0 Fine FailedCreate", 1),
    ("refused-set", "0 Fine FailedCreate", 1),
    ("runs-as-root", "0 Fine, 5 Fine CreateContainerConfigError, 25 Doomed CreateContainerConfigError", 1),
    ("sidecar-crash", "0 Fine, 5 Crashing CrashLoopBackOff, 25 Doomed CrashLoopBackOff", 1),
    ("stateful-crash", "0 Fine, 5 Crashing CrashLoopBackOff, 25 Doomed CrashLoopBackOff", 1),
    ("unschedulable", "0 Fine Unschedulable", 1),
];

#[test]
fn every_case_has_a_manifest_a_recording_and_a_story() {
    let told = STORIES.map(|(case, ..)| case);
    assert_eq!(cases_in("cases"), told);
    assert_eq!(cases_in("seen"), told);
    for case in told {
        let mut reader = Reader::default();
        reader.read(case, fixture(&format!("cases/{case}.yaml")).as_bytes());
        let (documents, faults) = reader.finish();
        assert_eq!(faults, []);
        let (declared, replay) = (&documents.last().unwrap().object, Replay::of(case));
        let recorded = replay.state(0).0;
        assert_eq!((declared.kind(), declared.name()), (recorded.kind(), recorded.name()));
        assert!(has_pods(&recorded.group_kind()), "{case}");
    }
}

#[test]
fn each_case_gets_its_word_on_time_and_tells_each_reason_once() {
    for (case, story, news) in STORIES {
        let looks = Replay::of(case).play();
        assert_eq!(looks.story(), story, "{case}");
        assert_eq!(looks.news().len(), news, "{case}: {:#?}", looks.news());
    }
}

#[test]
fn the_evidence_gives_the_cause_once_in_the_clusters_words() {
    #[rustfmt::skip]
    let table: &[(&str, &[&str])] = &[
        ("crash", &["container app exited with code 3 (Error)", "termination message: no database", "restarts: 2", "event BackOff"]),
        ("daemon-crash", &["node: node"]),
        ("deadline", &["didn't match Pod's node affinity/selector"]),
        ("image-denied", &["unpack image \"127.0.0.1:5001/denied:1\"", "401 Unauthorized"]),
        ("image-missing", &["127.0.0.1:5001/missing:1: not found"]),
        ("image-slow", &["still pulling image 127.0.0.1:5001/slow:1"]),
        ("image-throttled", &["429 Too Many Requests"]),
        ("init-crash", &["init container migrate exited with code 2"]),
        ("invalid-image", &["invalid reference format"]),
        ("job-failed", &["exited with code 3", "termination message: no database"]),
        // Its pod is deleted before the Job fails.
        ("job-restarting", &["exited with code 3", "termination message: no database"]),
        ("job-sidecar", &["sidecar proxy exited with code 4"]),
        ("missing-key", &["couldn't find key url in ConfigMap default/settings"]),
        ("missing-secret", &["secret \"absent\" not found"]),
        ("missing-volume", &["configmap \"absent\" not found"]),
        ("missing-volume-key", &["non-existent secret key: tls.crt"]),
        ("never-pull", &["pull policy of Never"]),
        ("no-command", &["exec: \"/absent\""]),
        ("oom", &["exited with code 137 (OOMKilled)"]),
        ("pod-failed", &["exited with code 3", "termination message: no database"]),
        ("probe", &["Readiness probe failed: warming up"]),
        ("refused", &["cannot create pods: forbidden", "serviceaccount \"absent\" not found"]),
        ("refused-set", &["cannot create pods: forbidden"]),
        ("runs-as-root", &["image will run as root"]),
        ("sidecar-crash", &["sidecar proxy exited with code 4"]),
        ("stateful-crash", &["pod: stateful-crash-0"]),
        ("unschedulable", &["0/1 nodes are available"]),
    ];
    for (case, parts) in table {
        let evidence = Replay::of(case).play().trouble().evidence.join("\n");
        for part in *parts {
            assert_eq!(evidence.matches(part).count(), 1, "{case}: {part:?} in\n{evidence}");
        }
    }
}

#[test]
fn the_log_to_read_is_the_crashed_runs() {
    for (case, second, expected) in [
        ("oom", 5, ("app", ContainerRun::Current, 1)),
        ("oom", 16, ("app", ContainerRun::Previous, 1)),
        ("recovers", 5, ("app", ContainerRun::Previous, 0)),
        ("init-crash", 5, ("migrate", ContainerRun::Current, 1)),
        ("job-sidecar", 0, ("proxy", ContainerRun::Previous, 0)),
        ("job-failed", 5, ("app", ContainerRun::Current, 0)),
    ] {
        let looks = Replay::of(case).play();
        let logs = &looks.0[second].trouble.as_ref().unwrap().logs;
        let logs: Vec<_> = logs.iter().map(|log| (&*log.container, log.run, log.restart)).collect();
        assert_eq!(logs, [expected], "{case} at {second}");
    }
}

#[test]
fn pods_with_one_cause_are_grouped() {
    for (case, pods) in [
        ("crash", "  pods: crash-c8c744ddb-d56kz, crash-c8c744ddb-hpj95"),
        ("job-retrying", "  pods: job-retrying-7b52x, job-retrying-xmx95"),
    ] {
        let trouble = Replay::of(case).play().trouble().clone();
        assert!(trouble.evidence.iter().any(|line| line == pods), "{trouble:#?}");
        assert_eq!(trouble.logs.len(), 1, "{case}");
    }
}

#[test]
fn a_daemon_sets_failure_names_each_node() {
    let replay = Replay::of("daemon-crash");
    let (workload, mut nearby) = replay.state(5);
    let mut second = current_pods(workload, &nearby)[0].clone();
    second.set(&["metadata", "name"], "z");
    second.set(&["metadata", "uid"], "z");
    second.set(&["spec", "nodeName"], "other");
    nearby.push(&second);
    let now = crate::support::at(0);
    let look = WorkloadObserver::default().observe(&DiagnosisInput {
        workload,
        nearby: &nearby,
        present: &|_| false,
        now,
        wait_began: now,
        others: PeerProgress::Still,
        has_running_job: false,
        limits: &replay.limits,
        fatal: &[],
    });
    assert!(look.trouble.unwrap().evidence.contains(&"  nodes: node, other".to_owned()));
}

#[test]
fn only_the_current_revision_is_followed() {
    for replay in [Replay::of("mended"), Replay::of("mended").without("ReplicaSet")] {
        let (workload, nearby) = replay.state(0);
        let pods = current_pods(workload, &nearby);
        assert!(matches!(pods[..], [pod] if pod.name().ends_with("b2dzb")), "{pods:?}");
    }
    let edited = |set: &mut Object| set.set(&["metadata", "generation"], 2);
    assert_eq!(
        Replay::of("stateful-crash").editing("StatefulSet", edited).play().story(),
        "0 Fine"
    );
    assert_eq!(Replay::of("deadline").editing("Deployment", edited).play().doomed_at(), None);
}

#[test]
fn a_kind_that_cannot_be_read_hides_no_failure() {
    for (case, kind, doomed) in [
        ("crash", "Event", 20),
        ("crash", "ReplicaSet", 20),
        ("daemon-crash", "ControllerRevision", 25),
        ("image-missing", "Event", 25),
        ("job-failed", "Pod", 5),
    ] {
        assert_eq!(Replay::of(case).without(kind).play().doomed_at(), Some(doomed), "{case}");
    }
}

#[test]
fn the_grace_period_runs_from_when_the_cause_is_first_seen() {
    for (case, grace, doomed) in [
        ("missing-secret", 0, Some(0)),
        ("missing-secret", 45, Some(45)),
        ("image-missing", 3, Some(8)),
        ("oom", 60, Some(65)),
        ("invalid-image", 60, Some(0)),
        ("image-throttled", 0, None),
        ("recovers", 0, None),
    ] {
        let mut replay = Replay::of(case);
        replay.limits.grace = Period::seconds(grace);
        assert_eq!(replay.play().doomed_at(), doomed, "{case} with {grace} s");
    }
}

#[test]
fn a_crash_loop_gets_one_more_run_once_the_other_workloads_are_up() {
    // The first pod's runs begin at seconds 12 and 34.
    for (alone_from, doomed) in [(5, Some(20)), (13, Some(34)), (30, Some(34)), (38, None)] {
        let mut replay = Replay::of("crash");
        replay.alone_from = alone_from;
        let looks = replay.play();
        assert_eq!(looks.doomed_at(), doomed, "alone from {alone_from}");
        assert_eq!(looks.0[19].outlook, Outlook::Crashing);
    }
}

#[test]
fn another_loop_with_a_try_left_puts_the_verdict_off_but_earns_no_further_run() {
    let mut replay = Replay::of("crash");
    replay.others = PeerProgress::Undecided;
    replay.alone_from = 30;
    assert_eq!(replay.play().doomed_at(), Some(30));

    // Alone from second 13, it has the run that begins at second 34.
    replay.others = PeerProgress::Progressing;
    replay.alone_from = 13;
    let looks = replay.play();
    assert_eq!(
        [30, 40].map(|second| looks.0[second].to_others),
        [PeerProgress::Undecided, PeerProgress::Still]
    );
}

#[test]
fn a_pull_that_failed_before_the_deploy_gets_its_next_try() {
    let mut replay = Replay::of("image-denied");
    replay.late_by = 120;
    assert_eq!(replay.play().doomed_at(), None);

    // No back-off is this long, so the kubelet has tried again, and its event was dropped.
    replay.late_by = 600;
    assert_eq!(replay.play().doomed_at(), Some(20));
}

#[test]
fn a_deadline_that_passed_before_the_deploy_gets_the_grace_period_and_a_pod_that_starts_more() {
    let reason = r#""reason":"ProgressDeadlineExceeded""#;
    let dated = format!(r#"{reason},"lastUpdateTime":"2026-12-25T07:48:57Z""#);
    let mut replay = Replay::of("deadline").rewording(reason, &dated);
    assert_eq!(replay.play().doomed_at(), Some(12));
    replay.late_by = 600;
    assert_eq!(replay.play().doomed_at(), Some(20));

    let running =
        json!([{"name": "app", "state": {"running": {"startedAt": "2100-01-01T00:00:00Z"}}}]);
    let mended =
        replay.editing("Pod", |pod| pod.set(&["status", "containerStatuses"], running.clone()));
    assert_eq!(mended.play().doomed_at(), None);
}

#[test]
fn one_crash_is_no_loop() {
    let looks =
        Replay::of("init-crash").rewording("\"restartCount\":1", "\"restartCount\":0").play();
    assert_eq!(looks.story(), "0 Fine, 5 Settling Error");
}

#[test]
fn a_restart_counts_only_during_the_wait_and_until_it_has_stayed_ready() {
    let unready = Replay::of("recovers").rewording("\"ready\":true", "\"ready\":false");
    assert_eq!(unready.play().story(), "0 Fine, 5 Settling Restarted");

    // Restarted by the first look, so the time of the exit must tell.
    let restarted = || Replay::of("job-sidecar").rewording("\"Never\"", "\"Always\"");
    let as_set = |job: &mut Object| {
        job.set(&["apiVersion"], "apps/v1");
        job.set(&["kind"], "ReplicaSet");
    };
    assert_eq!(restarted().editing("Job", as_set).play().story(), "0 Settling Restarted, 10 Fine");
    let earlier = restarted().editing("Job", as_set).rewording("07:48:44Z", "07:00:00Z");
    assert_eq!(earlier.play().story(), "0 Fine");
}

#[test]
fn what_has_arrived_is_no_longer_missing() {
    for (case, object, key) in [
        ("missing-secret", "Secret/default/absent", None),
        ("missing-key", "ConfigMap/default/settings", Some("url")),
        ("missing-volume", "ConfigMap/default/absent", None),
        ("missing-volume-key", "Secret/default/certificates", Some("tls.crt")),
    ] {
        let mut replay = Replay::of(case);
        let (workload, nearby) = replay.state(10);
        let needed = needs(workload, &nearby);
        let needed: Vec<_> =
            needed.iter().map(|need| (need.object.to_string(), need.key.as_deref())).collect();
        assert_eq!(needed, [(object.to_owned(), key)]);

        // The kubelet goes on saying that it is missing.
        replay.supplied_from = 19;
        let story = replay.play().story();
        assert!(story.ends_with(", 19 Fine"), "{case}: {story}");
    }
}

#[test]
fn what_is_missing_gets_its_grace_period_after_the_job_that_may_make_it() {
    for case in ["missing-volume", "missing-volume-key", "missing-secret"] {
        let mut replay = Replay::of(case);
        replay.job_runs_until = 40;
        assert_eq!(replay.play().doomed_at(), Some(60), "{case}");
    }
}

#[test]
fn a_mount_failure_must_repeat() {
    let once = Replay::of("missing-volume").editing("Event", |event| event.set(&["count"], 1));
    assert_eq!(once.play().story(), "0 Fine, 5 Fine FailedMount");
}

#[test]
fn a_host_path_gets_its_grace_period_after_the_workload_that_may_make_it() {
    let mut replay = Replay::of("missing-volume").rewording(
        r#"configmap \"absent\" not found"#,
        "hostPath type check failed: /run/agent is not a directory",
    );
    assert_eq!(replay.play().doomed_at(), Some(25));
    replay.alone_from = 40;
    assert_eq!(replay.play().doomed_at(), Some(60));
}

#[test]
fn a_pull_is_terminal_only_if_the_image_is_missing_or_denied() {
    for (answer, is_terminal) in [
        ("403 Forbidden", true),
        ("manifest unknown", true),
        ("no match for platform in manifest", true),
        ("denied: quota exceeded", false),
        ("dial tcp: i/o timeout", false),
        ("502 Bad Gateway", false),
    ] {
        // The image is called `denied`, which must count for nothing.
        let looks = Replay::of("image-denied").rewording("401 Unauthorized", answer).play();
        assert_eq!(looks.doomed_at().is_some(), is_terminal, "{answer}");
    }
}

#[test]
fn a_one_shot_has_a_bound_to_start_and_another_to_run() {
    let unstarted = || Replay::of("missing-secret").editing("Deployment", into_job);
    fn into_job(workload: &mut Object) {
        workload.set(&["apiVersion"], "batch/v1");
        workload.set(&["kind"], "Job");
    }
    let annotated = |kind, name: &str, value: &str, replay: Replay| {
        let name = format!("slipway.dev/{name}-timeout");
        replay.editing(kind, |object| object.set(&["metadata", "annotations", &name], value))
    };
    let running = || Replay::of("pod-running");
    let suspended = unstarted().editing("Job", |job| job.set(&["spec", "suspend"], true));
    for (mut replay, story) in [
        (unstarted(), "0 Fine, 11 Doomed StartTimeout"),
        (annotated("Job", "start", "1m", unstarted()), "0 Fine, 61 Doomed StartTimeout"),
        (suspended, "0 Fine"),
        (running(), "0 Fine, 31 Doomed RunTimeout"),
        (annotated("Pod", "run", "5s", running()), "0 Fine, 6 Doomed RunTimeout"),
        (
            annotated("Pod", "run", "soon", running()),
            "0 Fine InvalidAnnotation, 31 Doomed RunTimeout",
        ),
        (Replay::of("job-retrying"), "0 Fine Error, 31 Doomed RunTimeout"),
        (Replay::of("job-complete"), "0 Fine"),
        (Replay::of("image-slow"), "0 Fine, 10 Fine Pulling"),
    ] {
        replay.limits.start = Some(Period::seconds(10));
        replay.limits.run = Some(Period::seconds(30));
        assert_eq!(replay.play().story(), story);
    }
}

#[test]
fn only_a_one_shots_logs_are_streamed() {
    for (case, second, expected) in [
        ("job-complete", 0, &["proxy"][..]),
        ("job-complete", 8, &["proxy", "app"]),
        ("job-retrying", 8, &["app", "app"]),
        ("pod-running", 0, &["app"]),
        ("healthy", 0, &[]),
    ] {
        let replay = Replay::of(case);
        let (workload, nearby) = replay.state(second);
        let logs = streamable_logs(workload, &nearby);
        assert_eq!(logs.iter().map(|log| &log.container).collect::<Vec<_>>(), expected, "{case}");
    }
}

#[test]
fn a_rule_makes_a_termination_message_fatal_at_once() {
    for (case, sign, story, is_advised) in [
        ("crash", "no database", "0 Doomed FatalMessage", true),
        ("job-retrying", "database", "0 Doomed FatalMessage", true),
        ("job-failed", "database", "0 Fine, 5 Doomed BackoffLimitExceeded", true),
        ("crash", "no licence", "0 Crashing CrashLoopBackOff", false),
        ("crash", "", "0 Crashing CrashLoopBackOff", false),
    ] {
        let mut replay = Replay::of(case);
        replay.alone_from = i64::MAX;
        replay.fatal = vec![(sign.to_owned(), "Start the database.".to_owned())];
        let looks = replay.play();
        assert_eq!(looks.story(), story, "{case} with {sign:?}");
        assert_eq!(looks.trouble().advice.as_deref(), is_advised.then_some("Start the database."));
    }
}

#[test]
fn a_pods_text_is_one_bounded_line_that_keeps_its_end() {
    let hostile = json!(format!("\u{1b}[2J\r\n\u{202e}{} the cause", "x".repeat(5000))).to_string();
    let looks = Replay::of("crash").rewording(r#""no database\n""#, &hostile).play();
    let line = &looks.trouble().evidence[1];
    assert!(line.starts_with("  termination message: [2J xx"), "{line}");
    assert!(line.ends_with("xx the cause") && line.chars().count() < 1010, "{line}");
}
