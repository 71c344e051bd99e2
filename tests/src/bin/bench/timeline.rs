//! Where the time goes: each command's requests at 20 ms of round trip, from the audit log.

use crate::bed::{Bed, Route, time};
use crate::peers::{ROUND_TRIP, settle};
use crate::stack::{config_map, manifests, stream};
use anyhow::Result;
use jiff::Timestamp;
use slipway_tests::proxy::DelayProxy;
use slipway_tests::sandbox::AuditEntry;
use std::collections::BTreeMap;

const OBJECTS: usize = 1000;
/// Requests of one sort that are further apart than this get rows of their own.
const GAP_MILLISECONDS: i64 = 60;

pub fn run(bed: &Bed) -> Result<()> {
    let proxy = DelayProxy::start(&bed.sandbox.cluster.access, ROUND_TRIP)?;
    let route = bed.route(&proxy.access)?;
    let _worker = route.worker()?;
    // The first stack also makes the record namespace, and opens the worker's connections.
    time(crate::latency::one_object(&route)?)?;
    let three = (0..3).map(|index| config_map("default", &format!("small-{index}"), "text"));
    let small = bed.write("small.yaml", &stream(three))?;
    print_timeline(&route, "A new stack of 3 objects", &["deploy", "small", "-f", &small])?;

    let large = bed.write("large.yaml", &manifests("large", OBJECTS, 0))?;
    let deploy = ["deploy", "large", "-f", &large, "--prune", "--no-wait"];
    print_timeline(&route, "First deploy", &deploy)?;
    settle(bed, "large", OBJECTS)?;
    print_timeline(&route, "Nothing changed", &deploy)?;
    print_timeline(&route, "Teardown", &["teardown", "large", "--yes"])
}

/// Names a request's purpose, so that those of one step share a row.
fn sort_of(request: &AuditEntry) -> String {
    let verb = if request.uri.contains("dryRun=") { "dry run" } else { &request.verb };
    let subject = match request.resource.as_str() {
        "" => "discovery",
        "secrets" if request.namespace == "slipway-system" => "record",
        "namespaces" => "namespaces",
        _ => "objects",
    };
    format!("{verb}, {subject}")
}

/// Requests of one sort that follow one another closely. Times are since the command's start.
struct Burst {
    sort: String,
    count: usize,
    first_received: i64,
    last_answered: i64,
}

fn print_timeline(route: &Route, title: &str, arguments: &[&str]) -> Result<()> {
    let mut audit = route.bed.sandbox.cluster.control_plane()?.audit_log()?;
    let began = Timestamp::now();
    let seconds = time(route.slipway(arguments)?)?.seconds;
    let requests = audit.take_mentioning(r#""username":"admin""#)?;
    let since_start = |time: Timestamp| time.as_millisecond() - began.as_millisecond();
    let mut bursts: Vec<Burst> = Vec::new();
    let mut latest_of_sort = BTreeMap::<String, usize>::new();
    for request in &requests {
        let sort = sort_of(request);
        let received = since_start(request.received);
        let answered = since_start(request.answered);
        match latest_of_sort.get(&sort).map(|at| &mut bursts[*at]) {
            Some(burst) if received - burst.last_answered < GAP_MILLISECONDS => {
                burst.count += 1;
                burst.last_answered = burst.last_answered.max(answered);
            }
            _ => {
                latest_of_sort.insert(sort.clone(), bursts.len());
                let count = 1;
                bursts.push(Burst {
                    sort,
                    count,
                    first_received: received,
                    last_answered: answered,
                });
            }
        }
    }
    println!("{title}: {seconds:.2} s, {} requests\n", requests.len());
    println!("| From, ms | To | Requests | |\n|---|---|---|---|");
    for Burst { sort, count, first_received, last_answered } in bursts {
        println!("| {first_received} | {last_answered} | {count} | {sort} |");
    }
    println!();
    Ok(())
}
