//! Counts, with a proxy, the requests and bytes that small stacks cost in a crowded cluster.

use crate::bed::{Bed, Route, megabytes, time};
use crate::stack::{config_map, deployment, stream};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_tests::crowd::{crd, in_parallel};
use slipway_tests::proxy::{Cost, FaultProxy};
use slipway_tests::wait::until;
use std::time::Duration;

const STRANGERS: usize = 3000;
const WAITS: usize = 30;
const FEW_CRDS: usize = 15;
const CRDS: usize = 150;

/// Measures one build of Slipway behind the proxy.
struct Meter<'a> {
    route: Route<'a>,
    proxy: FaultProxy,
    rows: Vec<(&'static str, String)>,
}

pub fn run(bed: &Bed) -> Result<()> {
    let (empty, crowded) = (bed.namespace(0)?, bed.namespace(STRANGERS)?);
    let mut meters = Vec::new();
    for (_, binary) in &bed.builds {
        let proxy = FaultProxy::start(&bed.sandbox.cluster.access)?;
        let mut meter =
            Meter { route: bed.route_of(binary, &proxy.access)?, proxy, rows: Vec::new() };
        meter.crowds(&empty, &crowded)?;
        meter.requests(&empty)?;
        meter.many_hooks(&empty)?;
        meter.cancel(&empty)?;
        meters.push(meter);
    }
    let kind = |number| Object(crd(&format!("group{number}.test"), "Thing"));
    for (numbers, title) in [
        (0..FEW_CRDS, "Five `hook-succeeded` hooks beside 15 CRDs: requests"),
        (FEW_CRDS..CRDS, "The same beside 150"),
    ] {
        let kinds = Vec::from_iter(numbers.map(kind));
        in_parallel(&kinds, |it| bed.api().install("bench", it).map(drop))?;
        for meter in &mut meters {
            let _worker = meter.route.worker()?;
            let cost = meter.hooks(&empty, 5, "hook-succeeded")?;
            meter.rows.push((title, cost.requests.to_string()));
        }
    }
    meters.iter_mut().try_for_each(|meter| meter.custom_status(&empty))?;
    let titles: String = bed.builds.iter().map(|(title, _)| format!(" {title} |")).collect();
    println!("| |{titles}\n|---|{}", "---|".repeat(meters.len()));
    for (index, (title, _)) in meters[0].rows.iter().enumerate() {
        let cells: String = meters.iter().map(|it| format!(" {} |", it.rows[index].1)).collect();
        println!("| {title} |{cells}");
    }
    Ok(())
}

fn ratio([empty, crowded]: [Cost; 2]) -> String {
    format!("{:.1}×", crowded.bytes as f64 / empty.bytes as f64)
}

impl Meter<'_> {
    fn cost(&self, arguments: &[&str]) -> Result<Cost> {
        let (cost, ran) = self.proxy.cost_of(|| time(self.route.slipway(arguments)?));
        ran.map(|_| cost)
    }

    fn deploy(&self, stack: &str, objects: impl IntoIterator<Item = Value>) -> Result<Cost> {
        self.cost(&["deploy", stack, "-f", &self.route.bed.write(stack, &stream(objects))?])
    }

    fn config_maps(&self, namespace: &str, count: usize) -> Result<(String, Cost)> {
        let stack = self.route.bed.fresh("maps");
        let map = |index| config_map(namespace, &format!("{stack}-{index}"), "text");
        self.deploy(&stack, (0..count).map(map)).map(|cost| (stack, cost))
    }

    /// Measures a batch of Deployments that each take ten seconds to be available. Returns the name
    /// of one of the stacks, and the batch's cost.
    fn waits(&self, namespace: &str) -> Result<(String, Cost)> {
        let bed = self.route.bed;
        let names: Vec<String> = (0..WAITS).map(|_| bed.fresh("web")).collect();
        let stack = |name: &String| {
            let mut object = deployment(namespace, name, 1);
            object["spec"]["minReadySeconds"] = json!(10);
            json!({"name": name, "source": {"documents": [object]}})
        };
        let batch =
            json!({"concurrency": WAITS, "stacks": names.iter().map(stack).collect::<Value>()});
        Ok((
            names[0].clone(),
            self.cost(&["batch", &bed.write("waits.json", &batch.to_string())?])?,
        ))
    }

    fn crowds(&mut self, empty: &str, crowded: &str) -> Result<()> {
        let worker = self.route.worker()?;
        let (alone, among) = (self.waits(empty)?, self.waits(crowded)?);
        std::thread::sleep(Duration::from_secs(5));
        let memory = format!(
            "{} MB, then {} MB",
            megabytes(&worker, "VmHWM")?,
            megabytes(&worker, "VmRSS")?
        );
        let status = [self.cost(&["status", &alone.0])?, self.cost(&["status", &among.0])?];
        let maps = [self.config_maps(empty, 5)?.1, self.config_maps(crowded, 5)?.1];
        self.rows.extend([
            ("30 waits, crowded: the worker's peak", memory),
            ("The same: bytes, against an empty namespace", ratio([alone.1, among.1])),
            ("`status` of one Deployment: bytes, crowded against empty", ratio(status)),
            ("A first deploy of 5 ConfigMaps: the same", ratio(maps)),
        ]);
        Ok(())
    }

    fn requests(&mut self, namespace: &str) -> Result<()> {
        let (_worker, stack) = (self.route.worker()?, self.route.bed.fresh("waves"));
        let wave = |number: usize| {
            let mut object = config_map(namespace, &format!("{stack}-{number}"), "text");
            object["metadata"]["annotations"] = json!({"slipway.dev/wave": number.to_string()});
            object
        };
        self.deploy(&stack, (0..100).map(wave))?;
        let rows = [
            ("100 unchanged waves: requests", self.deploy(&stack, (0..100).map(wave))?),
            ("A new stack of 3 objects: requests", self.config_maps(namespace, 3)?.1),
            ("Waiting 30 s for one object to go: requests", self.slow_delete(namespace)?),
        ];
        self.rows.extend(rows.map(|(title, cost)| (title, cost.requests.to_string())));
        Ok(())
    }

    /// Measures the first deploy of a stack of one ConfigMap, with `count` more as its hooks.
    fn hooks(&self, namespace: &str, count: usize, policy: &str) -> Result<Cost> {
        let stack = self.route.bed.fresh("hooks");
        let hook = |number| {
            let mut object = config_map(namespace, &format!("{stack}-{number}"), "text");
            object["metadata"]["annotations"] =
                json!({"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": policy});
            object
        };
        self.deploy(&stack, (0..count).map(hook).chain([config_map(namespace, &stack, "text")]))
    }

    fn many_hooks(&mut self, namespace: &str) -> Result<()> {
        let _worker = self.route.worker()?;
        let [few, many] =
            [20, 200].map(|count| self.hooks(namespace, count, "before-hook-creation"));
        let growth = many?.sent as f64 / few?.sent as f64;
        self.rows.push(("From 20 hooks to 200: bytes sent", format!("{growth:.0}×")));
        Ok(())
    }

    /// Times `cancel` of a wait that has been quiet for long enough to have its slowest heartbeat.
    fn cancel(&mut self, namespace: &str) -> Result<()> {
        let (_worker, stack) = (self.route.worker()?, self.route.bed.fresh("quiet"));
        let mut object = deployment(namespace, &stack, 1);
        object["spec"]["minReadySeconds"] = json!(500);
        let file = self.route.bed.write(&stack, &stream([object]))?;
        time(self.route.slipway(&["deploy", &stack, "-f", &file, "--detach"])?)?;
        std::thread::sleep(Duration::from_secs(40));
        let seconds = time(self.route.slipway(&["cancel", &stack])?)?.seconds;
        self.rows.push(("`cancel` of a quiet wait", format!("{seconds:.2} s")));
        Ok(())
    }

    fn slow_delete(&self, namespace: &str) -> Result<Cost> {
        let (api, stack) = (self.route.bed.api(), self.config_maps(namespace, 1)?.0);
        let path = format!("/api/v1/namespaces/{namespace}/configmaps/{stack}-0");
        api.patch(&path, &json!({"metadata": {"finalizers": ["bench.test/hold"]}}))?;
        let teardown = self.route.slipway(&["teardown", &stack, "--yes"])?;
        let teardown = std::thread::spawn(|| time(teardown));
        until("the delete", || {
            Ok(api.get(&path)?.and_then(|it| it.time("/metadata/deletionTimestamp")))
        })?;
        let (cost, ()) = self.proxy.cost_of(|| std::thread::sleep(Duration::from_secs(30)));
        api.patch(&path, &json!({"metadata": {"finalizers": null}}))?;
        teardown.join().ok().context("the teardown's thread panicked")?.map(|_| cost)
    }

    fn custom_status(&mut self, namespace: &str) -> Result<()> {
        let (_worker, stack) = (self.route.worker()?, self.route.bed.fresh("custom"));
        let metadata = json!({"name": stack, "namespace": namespace});
        self.deploy(
            &stack,
            [json!({"apiVersion": "group0.test/v1", "kind": "Thing", "metadata": metadata})],
        )?;
        let requests = self.cost(&["status", &stack])?.requests.to_string();
        self.rows.push(("`status` of one custom resource beside 150 CRDs: requests", requests));
        Ok(())
    }
}
