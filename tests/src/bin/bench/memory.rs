//! Measures the memory that the largest inputs take.

use crate::bed::{Bed, megabytes, time};
use crate::stack::{config_map, deployment, stream};
use anyhow::{Result, ensure};
use serde_json::json;
use slipway_tests::process::Process;
use std::process::Stdio;
use std::time::Duration;

const DEPLOYMENTS: usize = 20_000;

const SMALL_OBJECTS: usize = 100_000;

/// Measures a worker's peak memory for a stack with as many objects as a bundle may have.
pub fn most_objects(bed: &Bed) -> Result<()> {
    let (route, namespace) = (bed.direct()?, bed.namespace(0)?);
    let small = |index| config_map(&namespace, &format!("map-{index}"), "text");
    let file = bed.write("many.yaml", &stream((0..SMALL_OBJECTS).map(small)))?;
    let worker = route.worker()?;
    let deploy = ["deploy", "many", "-f", &file];
    for (title, command) in [("A first deploy", &deploy), ("An unchanged deploy", &deploy)] {
        let seconds = time(route.slipway(command)?)?.seconds;
        let peak = megabytes(&worker, "VmHWM")?;
        println!(
            "{title} of {SMALL_OBJECTS} ConfigMaps: {seconds:.0} s, with a peak of {peak} MB."
        );
    }
    Ok(())
}

pub fn run(bed: &Bed) -> Result<()> {
    let namespace = bed.namespace(0)?;
    let typical = |index| {
        let mut object = deployment(&namespace, &format!("app-{index}"), 1);
        let container = &mut object["spec"]["template"]["spec"]["containers"][0];
        let variable = |number| json!({"name": format!("SETTING_{number}"), "value": "a value of some length"});
        container["env"] = (0..30).map(variable).collect();
        container["ports"] = json!([{"name": "http", "containerPort": 8080}]);
        container["readinessProbe"] = json!({"httpGet": {"path": "/ready", "port": "http"}});
        container["resources"] = json!({"requests": {"cpu": "100m", "memory": "128Mi"}});
        object
    };
    let text = stream((0..DEPLOYMENTS).map(typical));
    let (file, size) = (bed.write("large.yaml", &text)?, text.len() as f64 / 1e6);
    for (title, binary) in &bed.builds {
        let route = bed.route_of(binary, &bed.sandbox.cluster.access)?;
        let mut plan = route.slipway(&["plan", "large", "-f", &file])?;
        let (mut plan, mut peak) = (Process::spawn(plan.stdout(Stdio::null()))?, 0);
        while plan.exit_status()?.is_none() {
            peak = megabytes(&plan, "VmHWM").unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(5));
        }
        ensure!(plan.exit_status()?.is_some_and(|status| status.success()), "the plan failed");
        let ratio = peak as f64 / size;
        println!(
            "{title}: a plan of {DEPLOYMENTS} Deployments, {size:.0} MB, peaks at {peak} MB: {ratio:.1} for each byte."
        );
    }
    Ok(())
}
