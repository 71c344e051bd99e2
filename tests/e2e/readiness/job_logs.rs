//! A one-shot's log reaches the person who deploys, and stays out of the record.

use super::parts::*;
use base64::{Engine, prelude::BASE64_STANDARD};
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;

const LINES: usize = 20_000;

/// As a kubelet serves it with `timestamps=true`.
fn log(lines: usize) -> &'static str {
    let line = |number| format!("2030-01-01T00:00:00.{number:09}Z step {number} hunter2-hunter2\n");
    (0..lines).map(line).collect::<String>().leak()
}

#[test]
fn a_long_log_shows_its_end_counts_its_gaps_and_stays_out_of_the_record() {
    let t = housed(Case::new("long-log"));
    let (proxy, begun, whole) = (t.proxy(), log(10), log(LINES));
    // Every stream ends early, so only the last read finds the rest.
    proxy.on_request(move |request| {
        if !request.path.ends_with("/log") {
            Verdict::Pass
        } else if request.query.contains("follow=true") {
            Verdict::Text(begun)
        } else {
            Verdict::Text(whole)
        }
    });
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    let mut secret = object("v1", "Secret", "db", Value::Null);
    secret.as_object_mut().expect("an object").remove("spec");
    secret["stringData"] = json!({"password": "hunter2-hunter2"});
    let deploy = start(&t, &[&secret, &manual("Job", "migrate")], &["-o", "json"]);
    let pod = pods_of(&t, "migrate", 1).remove(0);
    report(&t, &pod, running(0));
    deploy.await_line("/app | step 9 <redacted>");
    report(&t, &pod, json!({"phase": "Succeeded"}));

    let done = deploy.wait().succeeds().never_says("hunter2").says("| step 19999 <redacted>");
    let mut next = 0;
    for (_, told) in done.stderr.lines().filter_map(|line| line.split_once("/app ")) {
        match told.split(' ').collect::<Vec<_>>()[..] {
            ["|", "step", number, _] if number == next.to_string() => next += 1,
            ["…", count, "lines", "left", "out"] => next += count.parse::<usize>().or_fail(),
            _ => panic!("expected step {next}, and got {told}"),
        }
    }
    assert_eq!(next, LINES);
    assert!(done.stdout.len() < 128 * 1024);
    let head = t.get("/api/v1/namespaces/slipway-system/secrets/slipway.$STACK");
    let head = BASE64_STANDARD.decode(head.text_or_empty("/data/head")).or_fail();
    assert!(!String::from_utf8_lossy(&head).contains("<redacted>"));
}

#[test]
fn a_log_that_cannot_be_read_says_so_and_fails_nothing() {
    let t = housed(Case::new("no-log"));
    let proxy = t.proxy();
    proxy.on_request(|request| {
        if request.path.ends_with("/log") { Verdict::Refuse(403) } else { Verdict::Pass }
    });
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    deploy(&t, &[&workload("Job", "migrate", "true")], &[])
        .succeeds()
        .says("the log could not be read to its end: refused by the test's proxy");
}
