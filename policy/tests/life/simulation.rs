//! Random lives, in which operations, timers, people and lost workers interleave.
//! `SLIPWAY_TEST_SEED=N` runs one seed alone.

use crate::world::World;
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};

const SEEDS: u64 = 10_000;
const THREADS: u64 = 4;
const STEPS: usize = 250;

/// The situations that the seeds must reach often. One that is never reached leaves its rule
/// untested.
const SITUATIONS: [&str; 32] = [
    "a TTL ran out",
    "a TTL was extended",
    "a deploy of a held stack was refused",
    "a deploy of a torn-down stack was refused",
    "a gate was approved",
    "a gate was rejected or expired",
    "a hold ran out",
    "a hold was extended",
    "a hook followed a hold",
    "a hook of a stack that was never installed was skipped",
    "a hook that lacked something was skipped",
    "a hook was not approved",
    "a new mandate took a new backup",
    "a next try began",
    "a next try was cancelled",
    "a restore resumed a TTL",
    "a retry deleted",
    "a stack was disowned",
    "a stack was tested",
    "a teardown met a protection",
    "a teardown was displaced in mid-delete",
    "a test was refused",
    "a timer deleted",
    "a timer waited for a gate",
    "a timer waited for a request",
    "a timer was lost",
    "a timer's time came under protection",
    "a worker froze",
    "a worker was lost",
    "an interrupted teardown was dismissed",
    "an operation was cancelled",
    "someone recreated an object",
];

type Seen = BTreeSet<&'static str>;

#[test]
#[expect(clippy::disallowed_methods, reason = "the seed is all that it reads")]
fn every_rule_holds_after_every_step() {
    if let Ok(seed) = std::env::var("SLIPWAY_TEST_SEED") {
        return explain(seed.parse().unwrap());
    }
    let share = |first| -> Result<Vec<Seen>, u64> {
        let seeds = (first..SEEDS).step_by(THREADS as usize);
        seeds.map(|seed| simulate(seed, false).map_err(|_| seed)).collect()
    };
    let shares: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|first| scope.spawn(move || share(first))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    if let Some(seed) = shares.iter().filter_map(|share| share.as_ref().err()).min() {
        explain(*seed);
    }
    let mut counts = BTreeMap::<&str, usize>::new();
    for situation in shares.into_iter().flat_map(Result::unwrap).flatten() {
        *counts.entry(situation).or_default() += 1;
    }
    for situation in SITUATIONS {
        assert!(counts.get(situation) > Some(&100), "\"{situation}\" is too rare: {counts:#?}");
    }
}

/// Runs one seed, and fails with its whole story if it breaks a rule.
fn explain(seed: u64) {
    if let Err(story) = simulate(seed, true) {
        panic!("seed {seed} breaks {story}");
    }
}

/// Runs one seed, and returns the situations that it went through, or how it broke a rule.
fn simulate(seed: u64, is_traced: bool) -> Result<Seen, String> {
    let mut rng = Rng::with_seed(seed);
    let mut seen = Seen::new();
    let mut steps = 0;
    while steps < STEPS {
        let mut world = World::new(rng.fork(), is_traced);
        world.ask_for_deploy();
        while steps < STEPS && !world.is_record_gone {
            steps += 1;
            world.step();
            if let Some(violation) = world.violation {
                let trace = world.trace.unwrap_or_default().join("\n");
                return Err(format!("{:?}: {}\n{trace}", violation.rule, violation.what));
            }
        }
        seen.append(&mut world.seen);
    }
    Ok(seen)
}
