//! Waiting survives what happens to watches.

use super::parts::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::{Request, Verdict};
use std::sync::atomic::{AtomicBool, Ordering};

fn watches_widgets(request: &Request) -> bool {
    request.is_watch() && request.path.ends_with("/widgets")
}

#[test]
fn one_watch_serves_a_kind_and_outlives_a_drop_and_a_410() {
    let t = housed(Case::new("watch"));
    serve(&t, "$GROUP", "Widget", true);
    let proxy = t.proxy();
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    let names: Vec<String> = (0..12).map(|number| format!("w{number}")).collect();
    let widgets: Vec<Value> = names.iter().map(|name| widget(name, 1)).collect();
    let deploy = start(&t, &Vec::from_iter(&widgets), &[]);
    let answered = |status| {
        let log = proxy.log().into_iter();
        log.filter(|one| watches_widgets(&one.request) && one.status == Some(status)).count()
    };
    eventually("it watches", || answered(200) > 0);
    pronounce(&t, "Widget/w0", 1, "True", "Fine");
    deploy.await_line("/w0: READY");
    assert_eq!(answered(200), 1);

    let is_expired = AtomicBool::new(true);
    proxy.on_request(move |request| {
        let expires = watches_widgets(request) && is_expired.swap(false, Ordering::Relaxed);
        if expires { Verdict::Refuse(410) } else { Verdict::Pass }
    });
    assert!(proxy.cut_watches() > 0);
    for name in &names {
        pronounce(&t, &format!("Widget/{name}"), 1, "True", "Fine");
    }

    deploy.wait().succeeds();
    assert_eq!(answered(410), 1);
}

#[test]
fn a_watch_that_keeps_ending_with_no_event_gives_way_to_lists() {
    let t = housed(Case::new("barren"));
    serve(&t, "$GROUP", "Widget", true);
    let proxy = t.proxy();
    proxy.on_request(
        |request| if watches_widgets(request) { Verdict::Text("") } else { Verdict::Pass },
    );
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    let deploy = start(&t, &[&widget("w", 1)], &[]);
    let lists = || {
        let log = proxy.log().into_iter();
        log.filter(|one| one.request.path.ends_with("/widgets") && !one.request.is_watch()).count()
    };
    eventually("it watches", || proxy.log().iter().any(|one| watches_widgets(&one.request)));
    let before = lists();
    eventually("it lists again and again", || lists() > before + 1);

    pronounce(&t, "Widget/w", 1, "True", "Fine");

    deploy.wait().succeeds();
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_wait_outlives_a_restart_of_the_api_server() {
    let t = housed(Case::private("restart"));
    serve(&t, "$GROUP", "Widget", true);
    let deploy = start(&t, &[&widget("w", 1)], &[]);
    pronounce(&t, "Widget/w", 1, "False", "Starting");
    deploy.await_line("Starting");

    t.control_plane().stop_api_server();
    t.control_plane().resume_api_server().or_fail();
    pronounce(&t, "Widget/w", 1, "True", "Fine");

    deploy.wait().succeeds();
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_workload_is_not_ready_on_the_word_of_a_pod_watch_that_lags() {
    let t = housed(Case::new("lagging"));
    let (proxy, (opened, is_open)) = (t.proxy(), std::sync::mpsc::channel());
    proxy.on_request(move |request| {
        if !request.path.ends_with("/pods") || !request.is_watch() {
            return Verdict::Pass;
        }
        let _ = opened.send(());
        Verdict::Hang
    });
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    let deploy = start(&t, &[&manual("Deployment", "web")], &[]);
    eventually("the pods have been listed", || is_open.try_recv().is_ok());

    report(&t, &pods_of(&t, "web", 1)[0], running(1));

    deploy.wait().succeeds().says("exited with code 3");
}
