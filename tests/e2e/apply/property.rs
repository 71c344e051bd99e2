//! For random histories of a stack: a deploy does exactly what its plan said, as seen in the
//! cluster itself, and planning again shows nothing.

use super::manifests::*;
use super::steps::*;
use fastrand::Rng;
use slipway_tests::harness::*;
use std::collections::{BTreeMap, BTreeSet};

const SEEDS: [u64; 3] = [1, 2, 3];
const ROUNDS: usize = 6;
const KINDS: [&str; 3] = ["ConfigMap", "Secret", "Deployment"];

/// The objects of the test, by name.
type Snapshot = BTreeMap<String, Object>;

fn snapshot(t: &Case) -> Snapshot {
    let all = KINDS
        .iter()
        .flat_map(|kind| t.list(kind).into_iter().map(|it| Object(it.0.with("kind", *kind))));
    all.filter(|it| it.name().starts_with("p-")).map(|it| (it.name().to_owned(), it)).collect()
}

fn random_data(rng: &mut Rng) -> Value {
    let mut data = json!({});
    for key in ["a", "b", "c"] {
        if rng.bool() {
            data[key] = rng.u8(..2).to_string().into();
        }
    }
    data
}

fn random_object(rng: &mut Rng, slot: usize) -> Value {
    let (name, data) = (format!("p-{slot}"), random_data(rng));
    match slot {
        0 | 1 => secret(&name, data),
        2 => config(&name, data)
            .with("immutable", true)
            .annotated("slipway.dev/replace", "on-immutable"),
        3 => config(&name, data).labelled("slipway.dev/keep", "yes"),
        4 => deployment(&name)
            .with("spec.replicas", 0)
            .with("spec.template.metadata.annotations", data)
            .with("spec.strategy.type", if rng.bool() { "Recreate" } else { "RollingUpdate" }),
        _ => config(&name, data).annotated("slipway.dev/wave", &rng.u8(..2).to_string()),
    }
}

/// Someone else deletes, edits, trims or makes one of the plain ConfigMaps.
fn meddle(t: &Case, rng: &mut Rng) {
    let name = format!("p-{}", rng.usize(5..9));
    let reference = format!("ConfigMap/{name}");
    match (t.exists(&reference), rng.u8(..3)) {
        (false, _) => t.apply(&bundle(&[config(&name, random_data(rng))])),
        (true, 0) => t.delete(&reference),
        (true, 1) => drop(t.patch(&reference, json!({"data": {"a": "edited"}}))),
        (true, _) => drop(t.patch(&reference, json!({"data": {"b": null}}))),
    }
}

/// The values that a diff speaks of, by path.
fn leaves(object: &Object) -> BTreeMap<String, Value> {
    fn gather(path: String, value: &Value, into: &mut BTreeMap<String, Value>) {
        match value {
            Value::Object(map) => {
                for (key, inner) in map {
                    gather(format!("{path}.{key}"), inner, into);
                }
            }
            Value::Null => {}
            leaf => drop(into.insert(path, leaf.clone())),
        }
    }
    let mut found = BTreeMap::new();
    for part in ["data", "spec"] {
        gather(format!(".{part}"), &object.0[part], &mut found);
    }
    found
}

fn assert_cluster_followed(plan: &Value, before: &Snapshot, after: &Snapshot, writes: &[String]) {
    let names = before.keys().chain(after.keys()).map(String::as_str);
    for name in names.chain(items(plan).map(|item| item.text_or_empty("/name"))) {
        let planned = items(plan).find(|item| item["name"] == name);
        let action = planned.map_or("unchanged", |item| item.text_or_empty("/action"));
        let was_written = writes.iter().any(|write| write.ends_with(&format!("/{name}")));
        let holds = match (action, before.get(name), after.get(name)) {
            ("create", None, Some(_)) | ("delete", Some(_), None) => true,
            ("replace", Some(old), Some(new)) => old.uid() != new.uid(),
            ("update" | "adopt", Some(old), Some(new)) => {
                let (from, to) = (leaves(old), leaves(new));
                let paths = from.keys().chain(to.keys()).map(String::as_str);
                let changed: BTreeSet<_> =
                    paths.filter(|path| from.get(*path) != to.get(*path)).collect();
                let told = changed_paths(plan, name)
                    .into_iter()
                    .filter(|path| !path.starts_with(".metadata"));
                was_written && old.uid() == new.uid() && changed == told.collect()
            }
            ("unchanged" | "retained" | "wouldPrune", Some(_), Some(_)) => !was_written,
            _ => false,
        };
        assert!(
            holds,
            "{name} went from {:?} to {:?}, against {plan:#}",
            before.get(name),
            after.get(name)
        );
    }
}

fn follow_history(seed: u64) {
    let (t, mut rng) = (in_namespace("property"), Rng::with_seed(seed));
    let mut declared: BTreeMap<usize, Value> = BTreeMap::new();
    for round in 0..ROUNDS {
        println!("SLIPWAY_TEST_SEED={seed}, round {round}");
        for slot in 0..9 {
            match rng.u8(..4) {
                0 => drop(declared.remove(&slot)),
                1 => {}
                _ => drop(declared.insert(slot, random_object(&mut rng, slot))),
            }
        }
        for _ in 0..rng.u8(..3) {
            meddle(&t, &mut rng);
        }
        let objects: Vec<Value> = declared.values().cloned().collect();
        let mut flags =
            vec!["--allow-empty", if rng.u8(..4) > 0 { "--prune" } else { "--prune=never" }];
        let before = snapshot(&t);
        t.take_writes();
        let unforced = t.on("plan", &objects, &[&flags[..], &["-o", "json"]].concat()).json();
        if unforced["ok"] == false {
            let refused = t.on("deploy", &objects, &flags).exits(1);
            assert_eq!(t.take_writes(), [""; 0], "{refused}");
            flags.push("--force-conflicts");
        }
        let plan = t.deploy_as_planned(&objects, &flags);
        assert_cluster_followed(&plan, &before, &snapshot(&t), &t.take_writes());
    }
}

/// `SLIPWAY_TEST_SEED` tries another history.
#[test]
#[ignore = "takes over a minute"]
fn a_deploy_does_exactly_what_its_plan_said() {
    match std::env::var("SLIPWAY_TEST_SEED") {
        Ok(seed) => follow_history(seed.parse().or_fail()),
        Err(_) => {
            for seed in SEEDS {
                follow_history(seed);
            }
        }
    }
}
