//! Times deploys of many objects, and of many stacks.

use crate::bed::{Bed, Route, megabytes, time};
use crate::latency::{one_object, sampled};
use crate::peers::settle;
use crate::stack::{config_map, manifests};
use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use slipway_policy::kubernetes::object::JsonFields;
use slipway_tests::wait::until;
use std::time::{Duration, Instant};

pub fn size(bed: &Bed) -> Result<()> {
    println!(
        "| Objects | First deploy | Nothing changed | The worker's peak memory | History events |\n|---|---|---|---|---|"
    );
    for count in [1000, 10_000] {
        let (route, name) = (bed.direct()?, bed.fresh("size"));
        let (worker, file) = (route.worker()?, bed.write(&name, &manifests(&name, count, 0))?);
        let deploy = || {
            time(route.slipway(&[
                "deploy",
                &name,
                "-f",
                &file,
                "--prune",
                "--no-wait",
                "-o",
                "json",
            ])?)
        };
        let first = deploy()?;
        settle(bed, &name, count)?;
        let (again, events) =
            (deploy()?, route.history(first.json()?.text_or_empty("/workflowId"), "")?.len());
        println!(
            "| {count} | {:.1} s | {:.2} s | {} MB | {events} |",
            first.seconds,
            again.seconds,
            megabytes(&worker, "VmHWM")?
        );
    }
    Ok(())
}

/// Writes the manifest of a stack of three ConfigMaps, and returns its path.
fn small_stack(bed: &Bed, name: &str) -> Result<String> {
    let map = |index| format!("{}\n", config_map("default", &format!("{name}-{index}"), "text"));
    bed.write(&format!("small/{name}.json"), &(0..3).map(map).collect::<String>())
}

/// Deploys small stacks as one batch. Returns its time and its report.
fn run_batch(route: &Route, count: usize, concurrency: usize) -> Result<(f64, Value)> {
    let (bed, prefix) = (route.bed, route.bed.fresh("batch"));
    let stack = |index| {
        let name = format!("{prefix}-{index}");
        Ok(json!({"name": name, "files": [small_stack(bed, &name)?]}))
    };
    let batch = json!({"concurrency": concurrency, "stacks": (0..count).map(stack).collect::<Result<Vec<_>>>()?});
    let ran = time(route.slipway(&[
        "batch",
        &bed.write(&format!("{prefix}.json"), &batch.to_string())?,
        "-o",
        "json",
    ])?)?;
    let report = ran.json()?;
    ensure!(
        report.items("/stacks").iter().filter(|stack| stack["standing"] == "succeeded").count()
            == count,
        "not every stack succeeded"
    );
    Ok((ran.seconds, report))
}

/// Deploys small stacks, each with a command of its own, all at once.
fn run_commands(route: &Route, count: usize) -> Result<f64> {
    let command = |_| {
        let name = route.bed.fresh("single");
        route.slipway(&["deploy", &name, "-f", &small_stack(route.bed, &name)?])
    };
    let commands = (0..count).map(command).collect::<Result<Vec<_>>>()?;
    let began = Instant::now();
    let threads: Vec<_> =
        commands.into_iter().map(|command| std::thread::spawn(|| time(command))).collect();
    for thread in threads {
        thread.join().ok().context("a command's thread panicked")??;
    }
    Ok(began.elapsed().as_secs_f64())
}

pub fn stacks(bed: &Bed) -> Result<()> {
    const STACKS: usize = 200;
    let route = bed.direct()?;
    let worker = route.worker()?;
    let (commands, (batch, _)) =
        (run_commands(&route, STACKS)?, run_batch(&route, STACKS, STACKS)?);
    println!(
        "{STACKS} stacks at once on one worker: {commands:.1} s as commands of their own, and \
         {batch:.1} s as a batch, with a peak of {} MB.",
        megabytes(&worker, "VmHWM")?
    );
    Ok(())
}

/// Times a small deploy on a worker that is busy with long waits.
pub fn waits(bed: &Bed) -> Result<()> {
    const WAITING: usize = 200;
    let (route, name) = (bed.direct()?, bed.fresh("waits"));
    let worker = route.worker()?;
    let spec = json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": [{"port": 80}]});
    let stack = |index| {
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": format!("{name}-{index}")}, "spec": spec});
        json!({"name": format!("{name}-{index}"), "source": {"documents": [service]}})
    };
    let batch =
        json!({"concurrency": WAITING, "stacks": (0..WAITING).map(stack).collect::<Vec<_>>()});
    time(route.slipway(&[
        "batch",
        &bed.write(&format!("{name}.json"), &batch.to_string())?,
        "--detach",
    ])?)?;
    until("every stack to wait", || {
        std::thread::sleep(Duration::from_secs(2));
        let secrets = bed.api().list(
            "/api/v1/namespaces/slipway-system/secrets?labelSelector=slipway.dev/record-part=head",
        )?;
        let heads = secrets
            .iter()
            .filter(|head| head.name().contains(&name))
            .filter_map(|head| BASE64_STANDARD.decode(head.text("/data/head")?).ok());
        Ok(heads.filter(|head| String::from_utf8_lossy(head).contains("NoAddress")).count()
            == WAITING)
    })?;
    let seconds = sampled(|| Ok(time(one_object(&route)?)?.seconds))?;
    println!(
        "One object, beside {WAITING} long waits on its worker: {seconds:.2} s, with a peak of {} MB.",
        megabytes(&worker, "VmHWM")?
    );
    Ok(())
}

pub fn batch(first: &Bed) -> Result<()> {
    for (index, (title, binary)) in first.builds.iter().enumerate() {
        // A thousand stacks would slow the next thousand.
        let fresh = (index > 0).then(|| Bed::start(None)).transpose()?;
        let bed = fresh.as_ref().unwrap_or(first);
        timed_batch(title, &bed.route_of(binary, &bed.sandbox.cluster.access)?)?;
    }
    Ok(())
}

fn timed_batch(title: &str, route: &Route) -> Result<()> {
    let _workers = [route.worker()?, route.worker()?];
    let (seconds, report) = run_batch(route, 1000, 50)?;
    let (mut lengths, mut run) = (Vec::new(), Some(String::new()));
    while let Some(id) = run {
        let events = route.history(report.text_or_empty("/workflowId"), &id)?;
        lengths.push(events.len());
        run = events
            .first()
            .and_then(|first| {
                first.text("/workflowExecutionStartedEventAttributes/continuedExecutionRunId")
            })
            .map(str::to_owned);
    }
    let longest = lengths.iter().max().unwrap_or(&0);
    println!(
        "{title}: a batch of 1,000 stacks over two workers: {seconds:.0} s, in {} runs of at most {longest} history events.",
        lengths.len()
    );
    Ok(())
}
