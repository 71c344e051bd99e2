//! The same four steps with each tool.

use crate::bed::{Bed, Route, median, time};
use crate::stack::{KINDS, NAMESPACES, manifests};
use crate::{Arguments, apply_set};
use anyhow::{Result, ensure};
use serde_json::json;
use slipway_policy::kubernetes::object::JsonFields;
use slipway_tests::api::{Api, Conflicts, objects_in};
use slipway_tests::crowd::in_parallel;
use slipway_tests::proxy::DelayProxy;
use slipway_tests::wait::until;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const OBJECTS: usize = 1000;
pub const ROUND_TRIP: Duration = Duration::from_millis(20);
const STEPS: [&str; 4] = ["First deploy", "Nothing changed", "10 objects changed", "Teardown"];

enum Tool {
    /// One of the bed's builds.
    Slipway(usize),
    /// This checkout, with the chart that Helm gets.
    SlipwayChart,
    /// Bare connections that send one apply for each object, and delete only the namespaces.
    Floor,
    Kubectl,
    Helm,
    Kapp(PathBuf),
}

impl Tool {
    fn name(&self, bed: &Bed) -> &'static str {
        match self {
            Self::Slipway(build) => bed.builds[*build].0,
            Self::SlipwayChart => "slipway-chart",
            Self::Floor => "floor",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Kapp(_) => "kapp",
        }
    }

    /// With prune on and waiting off.
    fn deploy(&self, route: &Route, name: &str, chart: &str, file: &str) -> Result<f64> {
        let command = match self {
            Self::Floor => return apply_barely(route, file),
            Self::Slipway(_) => {
                route.slipway(&["deploy", name, "-f", file, "--prune", "--no-wait"])
            }
            Self::SlipwayChart => {
                route.slipway(&["deploy", name, "--chart", chart, "--prune", "--no-wait"])
            }
            Self::Helm => route.command("helm", &["upgrade", "--install", name, chart]),
            Self::Kapp(program) => {
                route.command(program, &["deploy", "-a", name, "-f", file, "--yes", "--wait=false"])
            }
            Self::Kubectl => {
                let parent = apply_set::parent(route.bed.api(), name)?;
                let mut command = route.command(
                    "kubectl",
                    &["apply", "--server-side", "--prune", "--applyset", &parent, "-f", file],
                )?;
                command.env("KUBECTL_APPLYSET", "true");
                Ok(command)
            }
        };
        Ok(time(command?)?.seconds)
    }

    /// Where the tool would wait for each object in turn, it is spared that.
    fn teardown(&self, route: &Route, name: &str, file: &str) -> Result<()> {
        let command = match self {
            Self::Floor => {
                let (api, indices) =
                    (Api::new(&route.access, "floor")?, Vec::from_iter(0..NAMESPACES));
                let path = |index| format!("/api/v1/namespaces/{name}-{index}");
                return in_parallel(&indices, |index| {
                    api.delete(&path(*index), &json!({})).map(drop)
                });
            }
            Self::Slipway(_) | Self::SlipwayChart => route.slipway(&["teardown", name, "--yes"]),
            Self::Helm => route.command("helm", &["uninstall", name]),
            Self::Kapp(program) => route.command(program, &["delete", "-a", name, "--yes"]),
            Self::Kubectl => route
                .command("kubectl", &["delete", "--wait=false", "--ignore-not-found", "-f", file]),
        };
        time(command?).map(drop)
    }
}

fn apply_barely(route: &Route, file: &str) -> Result<f64> {
    let (api, objects) =
        (Api::new(&route.access, "floor")?, objects_in(&std::fs::read_to_string(file)?)?);
    // Its discovery is not timed.
    objects.iter().try_for_each(|object| api.path_of(object).map(drop))?;
    let (began, (namespaces, contents)) = (Instant::now(), objects.split_at(NAMESPACES));
    for objects in [namespaces, contents] {
        in_parallel(objects, |object| {
            api.apply("floor", object, Conflicts::Force)?.success().map(drop)
        })?;
    }
    Ok(began.elapsed().as_secs_f64())
}

/// Lets the controllers finish with one step, so that the next is not charged for it.
pub fn settle(bed: &Bed, name: &str, objects: usize) -> Result<()> {
    until("the controllers to catch up", || {
        let mut deployments = bed.api().list("/apis/apps/v1/deployments")?;
        deployments.retain(|deployment| {
            deployment
                .namespace()
                .is_some_and(|namespace| namespace.starts_with(&format!("{name}-")))
        });
        ensure!(
            deployments.len() == objects / KINDS,
            "{} Deployments were made, not {}",
            deployments.len(),
            objects / KINDS
        );
        std::thread::sleep(Duration::from_secs(1));
        Ok(deployments
            .iter()
            .all(|deployment| deployment.number("/status/observedGeneration").is_some()))
    })
}

fn steps(tool: &Tool, route: &Route) -> Result<Vec<f64>> {
    let (bed, mut seconds) = (route.bed, Vec::new());
    let name = bed.fresh(tool.name(bed));
    let chart = bed
        .write(&format!("{name}/Chart.yaml"), "{apiVersion: v2, name: bench, version: 1.0.0}")?
        .replace("/Chart.yaml", "");
    let (mut file, mut texts) = (String::new(), Vec::new());
    for changed in [0, 0, 10] {
        file =
            bed.write(&format!("{name}/templates/all.yaml"), &manifests(&name, OBJECTS, changed))?;
        seconds.push(tool.deploy(route, &name, &chart, &file)?);
        settle(bed, &name, OBJECTS)?;
        texts.push(
            bed.api()
                .get(&format!("/api/v1/namespaces/{name}-9/configmaps/app-9"))?
                .map(|map| map.at("/data").clone()),
        );
    }
    ensure!(
        texts[0] == texts[1] && texts[1] != texts[2],
        "{} did not apply the change",
        tool.name(bed)
    );
    let began = Instant::now();
    tool.teardown(route, &name, &file)?;
    for index in 0..NAMESPACES {
        until("a namespace to go", || {
            Ok(bed.api().get(&format!("/api/v1/namespaces/{name}-{index}"))?.is_none())
        })?;
    }
    seconds.push(began.elapsed().as_secs_f64());
    eprintln!("{}: {seconds:.2?}", tool.name(bed));
    Ok(seconds)
}

pub fn run(bed: &Bed, arguments: &Arguments) -> Result<()> {
    let kapp = arguments
        .kapp
        .clone()
        .map(std::path::absolute)
        .transpose()?
        .or_else(|| which::which("kapp").ok());
    if kapp.is_none() {
        println!("kapp is not installed, and is left out.\n");
    }
    let mut tools: Vec<Tool> = (0..bed.builds.len())
        .map(Tool::Slipway)
        .chain([Tool::SlipwayChart, Tool::Floor, Tool::Kubectl, Tool::Helm])
        .chain(kapp.map(Tool::Kapp))
        .collect();
    tools.retain(|tool| {
        arguments.tools.is_empty() || arguments.tools.iter().any(|name| name == tool.name(bed))
    });
    let proxy = DelayProxy::start(&bed.sandbox.cluster.access, ROUND_TRIP)?;
    // By route, tool and step.
    let mut medians: Vec<Vec<Vec<f64>>> = Vec::new();
    for access in [&bed.sandbox.cluster.access, &proxy.access] {
        let routes = bed.builds.iter().map(|(_, binary)| bed.route_of(binary, access));
        let routes = routes.collect::<Result<Vec<_>>>()?;
        let _workers = routes.iter().map(Route::worker).collect::<Result<Vec<_>>>()?;
        // The tools take turns, so that a change in the machine's load falls on all.
        let mut runs = vec![Vec::new(); tools.len()];
        for _ in 0..arguments.runs.get() {
            for (tool, runs) in tools.iter().zip(&mut runs) {
                let build = if let Tool::Slipway(build) = tool { *build } else { 0 };
                runs.push(steps(tool, &routes[build])?);
            }
        }
        let of_tool = |runs: &Vec<Vec<f64>>| {
            (0..STEPS.len())
                .map(|step| median(runs.iter().map(|run| run[step]).collect()))
                .collect()
        };
        medians.push(runs.iter().map(of_tool).collect());
    }
    let names: String = tools.iter().map(|tool| format!(" {} |", tool.name(bed))).collect();
    println!(
        "| Seconds, loopback / 20 ms |{names} Against the fastest peer |\n|---|{}---|",
        "---|".repeat(tools.len())
    );
    for (step, title) in STEPS.iter().enumerate() {
        let cells: String = (0..tools.len())
            .map(|tool| format!(" {:.2} / {:.2} |", medians[0][tool][step], medians[1][tool][step]))
            .collect();
        let lead = |route: &Vec<Vec<f64>>| match (
            tools.first(),
            route
                .iter()
                .zip(&tools)
                .filter(|(_, it)| {
                    !matches!(it, Tool::Slipway(_) | Tool::SlipwayChart | Tool::Floor)
                })
                .map(|(peer, _)| peer[step])
                .min_by(f64::total_cmp),
        ) {
            (Some(Tool::Slipway(0)), Some(fastest)) => format!("{:.1}×", fastest / route[0][step]),
            _ => "-".to_owned(),
        };
        println!("| {title} |{cells} {} / {} |", lead(&medians[0]), lead(&medians[1]));
    }
    Ok(())
}
