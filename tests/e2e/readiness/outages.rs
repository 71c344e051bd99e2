//! A wait believes nothing that it could not read afresh.

use super::parts::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_pod_that_crashes_while_pods_cannot_be_read_is_not_ready() {
    let t = housed(Case::new("stale-pods"));
    let proxy = t.proxy();
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    let deploy = start(&t, &[&manual("Deployment", "web")], &["--grace", "0s"]);
    let pod = pods_of(&t, "web", 1).remove(0);
    eventually("it watches the pods", || {
        let mut log = proxy.log().into_iter();
        log.any(|one| one.request.is_watch() && one.request.path.ends_with("/pods"))
    });
    // The open watch goes on, but no list can confirm what it says.
    proxy.on_request(|request| {
        if request.path.ends_with("/pods") { Verdict::Refuse(404) } else { Verdict::Pass }
    });
    report(&t, &pod, running(0));
    deploy.await_line("/web: UNKNOWN");

    report(&t, &pod, crashing(2));
    proxy.on_request(|_| Verdict::Pass);
    let mut restarts = 2;
    eventually("the loop is terminal", || {
        restarts += 1;
        report(&t, &pod, crashing(restarts));
        !deploy.is_running()
    });

    deploy.wait().exits(1).says("failed: CrashLoopBackOff").never_says("/web: READY");
}

#[test]
fn a_timeout_looks_afresh_and_blames_an_outage_on_the_outage() {
    let t = housed(Case::new("afresh"));
    serve(&t, "$GROUP", "Widget", true);
    deploy(&t, &[&widget("w", 1)], &["--no-wait"]).succeeds();
    for (later_lists, exit, said) in [
        (Verdict::Refuse(404), 1, "\"code\": \"Unavailable\""),
        (Verdict::Pass, 0, "\"outcome\": \"succeeded\""),
    ] {
        pronounce(&t, "Widget/w", 1, "False", "Starting");
        let (proxy, (opened, is_open)) = (t.proxy(), std::sync::mpsc::channel());
        let (release, released) = std::sync::mpsc::channel::<()>();
        let (released, has_listed) = (Mutex::new(released), AtomicBool::new(false));
        // The first list is the only news. The next one is held until the Widget is ready.
        proxy.on_request(move |request| {
            if !request.path.ends_with("/widgets") {
                return Verdict::Pass;
            }
            if request.is_watch() {
                return Verdict::Hang;
            }
            if !has_listed.swap(true, Ordering::Relaxed) {
                return Verdict::Pass;
            }
            let _ = opened.send(());
            let _ = released.lock().map(|released| released.recv());
            later_lists
        });
        let wait = t.command(&["wait", "$STACK", "--timeout", "1s", "-o", "json"]);
        let wait = wait.access(&proxy.access).spawn();
        eventually("it lists again", || is_open.try_recv().is_ok());
        pronounce(&t, "Widget/w", 1, "True", "Fine");
        drop(release);

        wait.wait().exits(exit).says(said);
    }
}
