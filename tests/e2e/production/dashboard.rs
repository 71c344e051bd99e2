//! The Grafana dashboard's queries, against a real Prometheus that scrapes a real worker.

use super::in_repository;
use crate::engine::support::{case, config_map, config_maps, held_pod, manifest};
use crate::ops::support::OWN_RECORDS;
use slipway_tests::harness::*;
use slipway_tests::sandbox::free_port;

/// Returns the value of each series that the query has now. It has none while Prometheus starts.
fn values(t: &Case, prometheus: &str, query: &str) -> Vec<f64> {
    let query = String::from_iter(form_urlencoded::byte_serialize(query.as_bytes()));
    let server = format!("--server=http://{prometheus}");
    let path = format!("/api/v1/query?query={query}");
    let answer = t.kubectl(&["--kubeconfig=/dev/null", &server, "get", "--raw", &path]).stdout;
    let answer: Value = serde_json::from_str(&answer).unwrap_or_default();
    let series = answer.items("/data/result").iter();
    series.filter_map(|it| it.text("/value/1")?.parse().ok()).collect()
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn every_panel_shows_what_a_worker_did() {
    let t = case("dashboard");
    let [worker, prometheus] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port().or_fail()));
    let _worker = t.worker_with(|it| it.env("SLIPWAY_LISTEN", &worker).args(&OWN_RECORDS));
    let job = json!({"job_name": "slipway", "static_configs": [{"targets": [worker]}]});
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
    let _prometheus = t
        .program(slipway_tests::tools::prometheus().or_fail())
        .args(&["--config.file", &t.file("prometheus.json", &config.to_string())])
        .args(&["--web.listen-address", &prometheus])
        .spawn();
    let sum = |query: &str| values(&t, &prometheus, query).iter().sum::<f64>();
    eventually("the worker has been scraped", || sum("slipway_records_readable") > 0.0);

    t.deploy(&config_maps(&["page"], "1"), &OWN_RECORDS).succeeds();
    let broken = manifest(&[config_map("page", "2"), held_pod("never")]);
    let failing = t.with_manifest("deploy", &broken, &["--timeout=1s", "--rollback-on-failure"]);
    failing.args(&OWN_RECORDS).run().exits(1);
    let waiting = t.file("gated.yaml", &config_maps(&["other"], "1"));
    let gated = t.command(&["deploy", "$STACK-gated", "-f", &waiting, "--gated", "--detach"]);
    gated.args(&OWN_RECORDS).run().succeeds();

    let file = std::fs::read(in_repository("config/monitoring/dashboard.json")).or_fail();
    let dashboard: Value = serde_json::from_slice(&file).or_fail();
    let targets = dashboard.items("/panels").iter().flat_map(|panel| panel.items("/targets"));
    let queries: Vec<String> =
        targets.map(|it| it.text_or_empty("/expr").replace("$context", ".*")).collect();
    assert_eq!(queries.len(), 7);
    for query in &queries {
        eventually(&format!("{query} is above zero"), || sum(query) > 0.0);
    }
    assert_eq!(sum(&queries[0]), 1.0, "one stack needs a person");
    let failed_share = sum(&queries[5]);
    assert!((0.3..0.7).contains(&failed_share), "one of two failed: {failed_share}");
    assert_eq!(sum("slipway_operations_total{operation='deploy'}"), 2.0);
    assert_eq!(sum("slipway_rollbacks_total"), 1.0);
}
