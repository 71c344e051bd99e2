//! Which stack of a batch may start.

use crate::support::seeded;
use proptest::prelude::*;
use slipway_policy::batch::{GraphMember, StackGraph, StackProgress, StackProgress::*};

/// Each is `NAME[@CONTEXT] [DEPENDENCY]...`.
fn graph(written: &[impl AsRef<str>]) -> Result<StackGraph, String> {
    fn member((entry, text): (usize, &str)) -> GraphMember<'_> {
        let mut words = text.split_whitespace();
        let id = words.next().unwrap();
        let (name, context) = id.split_once('@').map_or((id, None), |(a, b)| (a, Some(b)));
        GraphMember { entry, name, context, depends_on: words.collect() }
    }
    StackGraph::new(&written.iter().map(AsRef::as_ref).enumerate().map(member).collect::<Vec<_>>())
}

fn next_to_start(
    graph: &StackGraph,
    standings: &[StackProgress],
    most: usize,
    budget: usize,
) -> Option<usize> {
    graph.startable(standings, &Vec::from_iter(0..standings.len()), most, budget).next()
}

/// The order in which the stacks start, one at a time, if all succeed.
fn order(graph: &StackGraph, count: usize) -> Vec<usize> {
    let mut standings = vec![Pending; count];
    let start = || next_to_start(graph, &standings, 1, 0).inspect(|at| standings[*at] = Succeeded);
    std::iter::from_fn(start).collect()
}

#[test]
fn a_bad_batch_is_refused() {
    for (members, fault) in [
        (&["a", "a"][..], "stacks[1]: a is listed twice for one context"),
        (&["a b"], "stacks[0].dependsOn: the batch has no stack b"),
        (&["a a"], "dependsOn has a cycle: a -> a"),
        (&["a b", "b c", "c d b", "d"], "dependsOn has a cycle: b -> c -> b"),
    ] {
        assert_eq!(graph(members).unwrap_err(), fault);
    }
}

#[test]
fn a_dependency_is_the_one_in_the_same_context_or_else_all() {
    let graph = graph(&["web@x db", "report@z db", "db@x", "db@y"]).unwrap();
    assert_eq!(order(&graph, 4), [2, 0, 3, 1]);
    assert_eq!(order(&graph.without_dependencies(), 4), [0, 1, 2, 3]);
}

#[test]
fn concurrency_and_failures_hold_stacks_back() {
    let graph = graph(&["a", "b a", "c"]).unwrap();
    let next = |first: StackProgress, most, failures| {
        next_to_start(&graph, &[first, Pending, Pending], most, failures)
    };
    assert_eq!(next(Running, 1, 0), None);
    assert_eq!(next(Running, 2, 0), Some(2));
    assert_eq!(next(Failed, 2, 0), None);
    assert_eq!(next(Failed, 2, 1), Some(2));
    assert_eq!(next(Skipped, 2, 0), Some(2));
    assert_eq!(next(Succeeded, 2, 0), Some(1));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_stack_starts_after_its_dependencies_and_goes_before_them(
        pairs in prop::collection::vec((0..8_usize, 0..8_usize), 0..16),
        ranks in Just((0..8).collect::<Vec<usize>>()).prop_shuffle(),
    ) {
        let edges: Vec<_> = pairs.into_iter().filter(|(a, b)| ranks[*a] > ranks[*b]).collect();
        let mut members: Vec<String> = (0..8).map(|stack| stack.to_string()).collect();
        for (user, needed) in &edges {
            members[*user] += &format!(" {needed}");
        }
        let graph = graph(&members).unwrap();
        let (up, down) = (order(&graph, 8), order(&graph.reversed(), 8));
        prop_assert_eq!((up.len(), down.len()), (8, 8));
        let turn = |order: &[usize], stack| order.iter().position(|other| *other == stack);
        for (user, needed) in edges {
            prop_assert!(turn(&up, needed) < turn(&up, user));
            prop_assert!(turn(&down, user) < turn(&down, needed));
        }
    }
}
