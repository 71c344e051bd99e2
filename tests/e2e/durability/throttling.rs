//! A 429 can be about the whole server, or about one kind.

use super::{case, config_maps, is_map_write};
use crate::apply::manifests::*;
use slipway_tests::crowd;
use slipway_tests::harness::*;
use slipway_tests::proxy::{Exchange, Verdict};

#[test]
fn a_kind_that_cannot_be_listed_is_passed_over_with_a_warning() {
    let t = case("broken");
    t.apply(&bundle(&[crowd::crd("$GROUP", "Broken")]));
    for code in [429, 500] {
        let (proxy, group) = (t.proxy(), t.names.group.clone());
        proxy.on_request(move |request| {
            if request.path.contains(&group) { Verdict::Refuse(code) } else { Verdict::Pass }
        });
        let teardown = t.command(&["teardown", "$STACK", "--yes"]).access(&proxy.access);
        teardown.run().succeeds().says("Broken.$GROUP");
        let tries = proxy.log().iter().filter(|it| it.status == Some(code)).count();
        assert!(tries <= 8, "{tries}");
    }
}

#[test]
fn a_server_that_sheds_load_pauses_the_objects_and_not_the_lock() {
    let t = case("shed");
    let proxy = t.proxy();
    proxy.on_request(|request| if is_map_write(request) { Verdict::Shed } else { Verdict::Pass });
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    let _deploy = t.with_manifest("deploy", &config_maps(1, "a"), &[]).spawn();
    let is_renewal = |it: &Exchange| it.request.method == "PUT";
    let after_shedding = eventually("the lock has been renewed twice", || {
        let log: Vec<_> = proxy.log().into_iter().skip_while(|it| it.status != Some(429)).collect();
        Some(log).filter(|log| log.iter().filter(|it| is_renewal(it)).count() >= 2)
    });
    assert!(after_shedding[1..].iter().all(is_renewal), "{after_shedding:#?}");
}
