//! Times small deploys, and how soon readiness is noticed.

use crate::bed::{Bed, Route, median, megabytes, time};
use crate::stack::config_map;
use anyhow::{Context, Result};
use serde_json::json;
use slipway_policy::kubernetes::object::JsonFields;
use slipway_tests::wait::until;
use std::process::Command;
use std::time::Duration;

const SAMPLES: usize = 5;

pub fn sampled(mut sample: impl FnMut() -> Result<f64>) -> Result<f64> {
    Ok(median((0..SAMPLES).map(|_| sample()).collect::<Result<_>>()?))
}

/// Prepares the command for the first deploy of a stack of one ConfigMap.
pub fn one_object(route: &Route) -> Result<Command> {
    let name = route.bed.fresh("one");
    let file = route.bed.write(&name, &config_map("default", &name, "text").to_string())?;
    route.slipway(&["deploy", &name, "-f", &file])
}

pub fn run(bed: &Bed) -> Result<()> {
    let route = bed.direct()?;
    let worker = route.worker()?;
    println!("| Median of {SAMPLES} | |\n|---|---|");
    println!("| An idle worker's memory | {} MB |", megabytes(&worker, "VmRSS")?);
    for (title, is_embedded) in [("with a running worker", false), ("embedded, from cold", true)] {
        let seconds = sampled(|| {
            let mut deploy = one_object(&route)?;
            if is_embedded {
                deploy.env_remove("TEMPORAL_ADDRESS");
            }
            Ok(time(deploy)?.seconds)
        })?;
        println!("| A first deploy of one object, {title} | {seconds:.2} s |");
    }
    let lags = (0..SAMPLES).map(|_| notice(&route)).collect::<Result<Vec<_>>>()?;
    println!(
        "| From a status change to noticing it | {:.0} ms |",
        median(lags.iter().map(|lag| lag.0).collect())
    );
    println!(
        "| From a status change to the command's exit | {:.0} ms |",
        median(lags.iter().map(|lag| lag.1).collect())
    );
    Ok(())
}

/// Measures the milliseconds from just before a LoadBalancer gets its address to the worker's
/// event, and to the command's exit.
fn notice(route: &Route) -> Result<(f64, f64)> {
    let (bed, name) = (route.bed, route.bed.fresh("balancer"));
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}});
    let deploy = route.slipway(&[
        "deploy",
        &name,
        "-o",
        "json",
        "-f",
        &bed.write(&name, &service.to_string())?,
    ])?;
    let deploy = std::thread::spawn(|| time(deploy));
    let path = format!("/api/v1/namespaces/default/services/{name}");
    until("the Service", || bed.api().get(&path))?;
    std::thread::sleep(Duration::from_millis(1000 + fastrand::u64(..500)));
    let changed = jiff::Timestamp::now();
    bed.api().patch(
        &format!("{path}/status"),
        &json!({"status": {"loadBalancer": {"ingress": [{"hostname": "balancer.test"}]}}}),
    )?;
    let report = deploy.join().ok().context("the deploy's thread panicked")??.json()?;
    let noticed = report
        .items("/events")
        .iter()
        .find(|event| event.text_or_empty("/text").contains("READY"))
        .and_then(|event| event.time("/at"));
    let since = |at: jiff::Timestamp| changed.duration_until(at).as_secs_f64() * 1000.0;
    Ok((since(noticed.context("the deploy never said READY")?), since(jiff::Timestamp::now())))
}
