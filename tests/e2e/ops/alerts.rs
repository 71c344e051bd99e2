//! Who needs a person, for as long as they do.

use super::support::*;
use crate::production::endpoints::{ANY_PORT, Endpoints};
use crate::teardown::support::*;
use slipway_tests::api::kubeconfig;
use slipway_tests::harness::*;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_new_worker_counts_a_retained_stack_from_its_record_until_it_is_dismissed() {
    let t = Case::new("gauge");
    t.create_namespace();
    t.deploy(&bare("v1", "ConfigMap", "kept", "labels: {slipway.dev/keep: 'yes'}"), &OWN_RECORDS)
        .succeeds();
    t.teardown(&OWN_RECORDS).exits(3);
    let config = kubeconfig(&[("east", &t.cluster().access)]);
    let worker = t.worker_with(|worker| {
        worker.kubeconfig(&config).args(&["--listen", ANY_PORT]).args(&OWN_RECORDS)
    });
    let await_count = |count: u32| {
        let sample = format!(
            r#"slipway_stacks_needing_a_person{{context="east",outcome="retained"}} {count}"#
        );
        eventually(&sample, || {
            Endpoints::of(&worker).get("/metrics").1.lines().any(|line| line == sample)
        });
    };

    await_count(1);
    t.command(&["dismiss", "$STACK"]).args(&OWN_RECORDS).run().succeeds();
    await_count(0);
}

#[test]
fn a_worker_that_has_done_nothing_has_the_series_whose_absence_means_no_worker() {
    let alerts = slipway_tests::repository().join("config/monitoring/alerts.yaml");
    let alerts = std::fs::read_to_string(alerts).or_fail();
    let series = alerts.split_once("absent(").and_then(|(_, rest)| rest.split_once(')'));
    let (series, _) = series.expect("an alert looks for an absence");
    let t = Case::new("idle");
    let worker = t.worker_with(|worker| worker.args(&["--listen", ANY_PORT]));
    let (_, metrics) = Endpoints::of(&worker).get("/metrics");
    assert!(metrics.lines().any(|line| line == format!("{series} 0")), "{metrics}");
}

#[test]
fn a_list_of_all_contexts_says_which_it_could_not_read() {
    let t = Case::new("all-contexts");
    t.create_namespace();
    t.deploy(CONFIG, &OWN_RECORDS).succeeds();
    let (admin, powerless) = (&t.cluster().access, t.access_as("ServiceAccount/default"));
    let list = |west| {
        let command =
            t.command(&["list", "--all-contexts", "--exit-code", "-ojson"]).args(&OWN_RECORDS);
        command.kubeconfig(&kubeconfig(&[("east", admin), ("west", west)])).run()
    };

    let both = list(admin).succeeds().json();
    assert_eq!(crate::engine::support::column(&both["stacks"], "context"), ["east", "west"]);
    assert_eq!(list(&powerless).exits(1).says("context west").json().items("/stacks").len(), 1);
}
