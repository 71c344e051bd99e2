//! Random deploys, failures, timeouts, kills, rollbacks, restores and retries.

use crate::world::World;
use fastrand::Rng;
use std::collections::BTreeMap;

const SEEDS: u64 = 5_000;
const COMMANDS: usize = 20;

/// The situations that the seeds must reach often. One that is never reached leaves its rule
/// untested.
const SITUATIONS: [&str; 12] = [
    "a delete hook failed",
    "a deploy rolled back by itself",
    "a hold was restored",
    "a hook outlasted a timeout",
    "a hook succeeded while nobody watched",
    "a hook waited for another",
    "a prune spared a hook",
    "a running hook was attached to",
    "a stack was installed again",
    "a write waited for a hook",
    "an operation was abandoned",
    "another worker took over",
];

#[test]
fn no_release_is_live_without_its_migration_and_no_hook_overlaps_or_repeats() {
    let mut counts = BTreeMap::<&str, usize>::new();
    for seed in 0..SEEDS {
        let mut world = World::new(Rng::with_seed(seed));
        for command in 0..=COMMANDS {
            if command < COMMANDS {
                world.step();
            } else {
                world.calm_down();
            }
            if let Some(violation) = &world.cluster.violation {
                panic!("seed {seed}: {violation}\n{}", world.story.join("\n"));
            }
        }
        for situation in world.seen {
            *counts.entry(situation).or_default() += 1;
        }
    }
    for situation in SITUATIONS {
        assert!(counts.get(situation) > Some(&100), "\"{situation}\" is too rare: {counts:#?}");
    }
}
