//! The same four steps with each tool.

use crate::bed::{Bed, Route, median, time};
use crate::stack::{KINDS, NAMESPACES, manifests};
use crate::{Arguments, apply_set};
use anyhow::{Result, ensure};
use slipway_policy::object::Fields;
use slipway_tests::proxy::DelayProxy;
use slipway_tests::wait::until;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

const OBJECTS: usize = 1000;
const ROUND_TRIP: Duration = Duration::from_millis(20);
const STEPS: [&str; 4] = ["First deploy", "Nothing changed", "10 objects changed", "Teardown"];

enum Tool {
    Slipway,
    Kubectl,
    Helm,
    Kapp(PathBuf),
}

impl Tool {
    fn name(&self) -> &'static str {
        match self {
            Self::Slipway => "slipway",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Kapp(_) => "kapp",
        }
    }

    /// With prune on and waiting off.
    fn deploy(&self, route: &Route, name: &str, chart: &str, file: &str) -> Result<Command> {
        match self {
            Self::Slipway => route.slipway(&["deploy", name, "-f", file, "--prune", "--no-wait"]),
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
        }
    }

    /// Where the tool would wait for each object in turn, it is spared that.
    fn teardown(&self, route: &Route, name: &str, file: &str) -> Result<Command> {
        match self {
            Self::Slipway => route.slipway(&["teardown", name, "--yes"]),
            Self::Helm => route.command("helm", &["uninstall", name]),
            Self::Kapp(program) => route.command(program, &["delete", "-a", name, "--yes"]),
            Self::Kubectl => route
                .command("kubectl", &["delete", "--wait=false", "--ignore-not-found", "-f", file]),
        }
    }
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
    let name = bed.fresh(tool.name());
    let chart = bed
        .write(&format!("{name}/Chart.yaml"), "{apiVersion: v2, name: bench, version: 1.0.0}")?
        .replace("/Chart.yaml", "");
    let (mut file, mut texts) = (String::new(), Vec::new());
    for changed in [0, 0, 10] {
        file =
            bed.write(&format!("{name}/templates/all.yaml"), &manifests(&name, OBJECTS, changed))?;
        seconds.push(time(tool.deploy(route, &name, &chart, &file)?)?.seconds);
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
        tool.name()
    );
    let began = Instant::now();
    time(tool.teardown(route, &name, &file)?)?;
    for index in 0..NAMESPACES {
        until("a namespace to go", || {
            Ok(bed.api().get(&format!("/api/v1/namespaces/{name}-{index}"))?.is_none())
        })?;
    }
    seconds.push(began.elapsed().as_secs_f64());
    eprintln!("{}: {seconds:.2?}", tool.name());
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
    let mut tools: Vec<Tool> = [Tool::Slipway, Tool::Kubectl, Tool::Helm]
        .into_iter()
        .chain(kapp.map(Tool::Kapp))
        .collect();
    tools.retain(|tool| {
        arguments.tools.is_empty() || arguments.tools.iter().any(|name| name == tool.name())
    });
    let proxy = DelayProxy::start(&bed.sandbox.cluster.access, ROUND_TRIP)?;
    // By route, tool and step.
    let mut medians: Vec<Vec<Vec<f64>>> = Vec::new();
    for route in [bed.direct()?, bed.route(&proxy.access)?] {
        let _worker = route.worker()?;
        let of_tool = |tool| {
            let runs = (0..arguments.runs.get())
                .map(|_| steps(tool, &route))
                .collect::<Result<Vec<_>>>()?;
            Ok((0..STEPS.len())
                .map(|step| median(runs.iter().map(|run| run[step]).collect()))
                .collect())
        };
        medians.push(tools.iter().map(of_tool).collect::<Result<_>>()?);
    }
    let names: String = tools.iter().map(|tool| format!(" {} |", tool.name())).collect();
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
            route.iter().skip(1).map(|peer| peer[step]).min_by(f64::total_cmp),
        ) {
            (Some(Tool::Slipway), Some(fastest)) => format!("{:.1}×", fastest / route[0][step]),
            _ => "-".to_owned(),
        };
        println!("| {title} |{cells} {} / {} |", lead(&medians[0]), lead(&medians[1]));
    }
    Ok(())
}
