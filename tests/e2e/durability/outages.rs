//! Storms, hangs, restarts, and a worker that comes back from the dead.

use super::*;
use slipway_tests::proxy::Verdict;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_storm_of_429_and_5xx_is_ridden_out_within_one_attempt() {
    let t = case("storm");
    let (proxy, random) = (t.proxy(), Mutex::new(fastrand::Rng::with_seed(3)));
    proxy.on_request(move |_| match random.lock().unwrap().usize(..14) {
        index @ 0..4 => Verdict::Refuse([429, 500, 502, 503][index]),
        4 => Verdict::Disconnect,
        _ => Verdict::Pass,
    });
    let _worker = t.worker_with(|worker| {
        worker.settings("[profiles.long-infra]\nattempts = 1").access(&proxy.access)
    });
    t.deploy(&config_maps(8, "a"), &[]).succeeds();
    assert!((0..8).all(|index| t.exists(&format!("ConfigMap/c{index}"))));
    t.teardown(&[]).succeeds();
    assert!(!t.exists("ConfigMap/c7"));
    assert!(
        [429, 500]
            .iter()
            .all(|code| proxy.log().iter().any(|exchange| exchange.status == Some(*code)))
    );
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_hung_connection_is_cut_off_and_tried_again() {
    let t = case("hung");
    let (proxy, has_hung) = (t.proxy(), AtomicBool::new(false));
    proxy.on_request(move |request| {
        if is_map_write(request) && !has_hung.swap(true, SeqCst) {
            Verdict::Hang
        } else {
            Verdict::Pass
        }
    });
    let _worker = t.worker_with(|worker| {
        worker.settings("[profiles.long-infra]\nattempts = 1").access(&proxy.access)
    });
    t.deploy(&config_maps(1, "a"), &[]).succeeds();
    assert!(t.exists("ConfigMap/c0"));
    assert_eq!(proxy.log().iter().filter(|exchange| is_map_write(&exchange.request)).count(), 2);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_deploy_outlives_restarts_of_the_api_server_and_of_temporal() {
    let t = Case::private("restarts");
    t.create_namespace();
    let _worker = t.worker_with(|worker| worker.settings(QUICK_RETRIES));
    let deploy = t.with_manifest("deploy", HELD, &[]).spawn();
    deploy.await_line(IS_HELD);
    t.control_plane().stop_api_server();
    t.control_plane().resume_api_server().or_fail();
    t.sandbox().temporal.stop().or_fail();
    t.sandbox().temporal.resume().or_fail();
    assert!(deploy.is_running(), "{}", deploy.output());
    let_through(&t);
    deploy.wait().succeeds();
    t.slipway(&["status", "$STACK"]).says("deploy succeeded");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_frozen_worker_that_wakes_starts_no_further_write() {
    let t = case("frozen");
    let proxy = t.proxy();
    let one_at_a_time = format!("{QUICK_RETRIES}\n[worker]\nrequests-per-cluster = 1");
    let sleeper = t.worker_with(|worker| worker.settings(&one_at_a_time).access(&proxy.access));
    let (victim, is_frozen) = (sleeper.clone(), AtomicBool::new(false));
    proxy.on_request(move |request| {
        if is_map_write(request) && !is_frozen.swap(true, SeqCst) {
            victim.signal(Signal::STOP);
        }
        Verdict::Pass
    });
    let deploy = t.with_manifest("deploy", &config_maps(6, "old"), &[]).spawn();
    eventually("the first write", || (0..6).any(|index| t.exists(&format!("ConfigMap/c{index}"))));
    let _worker = t.worker_with(|worker| worker.settings(QUICK_RETRIES));
    deploy.wait().succeeds();
    t.teardown(&[]).succeeds();

    let asleep = proxy.log().len();
    sleeper.signal(Signal::CONT);
    eventually("the old attempt to end", || sleeper.output().contains("the attempt ended"));
    let woken: Vec<_> = proxy
        .log()
        .split_off(asleep)
        .into_iter()
        .filter(|exchange| exchange.request.is_write())
        .collect();
    // Its last try at the head is a compare-and-swap, which the server refuses.
    assert!(
        woken.iter().all(|exchange| !is_map_write(&exchange.request)
            && exchange.status.is_none_or(|status| status >= 400)),
        "{woken:?}"
    );
    assert!((0..6).all(|index| !t.exists(&format!("ConfigMap/c{index}"))));
}
