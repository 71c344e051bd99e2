//! The dependency graph of a batch, which decides when each stack may start.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StackProgress {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Skipped,
}
crate::display_as_serialized!(StackProgress);

pub struct GraphMember<'a> {
    /// The index of the stack's entry in the file. One entry may name several contexts.
    pub entry: usize,
    pub name: &'a str,
    pub context: Option<&'a str>,
    pub depends_on: Vec<&'a str>,
}

/// For each stack, by position, the stacks that must succeed before it.
#[derive(Clone, Debug, Default)]
pub struct StackGraph(Vec<Vec<usize>>);

impl StackGraph {
    /// Builds the graph, and refuses a cycle. A dependency means the stack of that name in the same
    /// context or, failing that, in every one.
    pub fn new(members: &[GraphMember]) -> Result<Self, String> {
        let mut needs = Vec::new();
        for (index, member) in members.iter().enumerate() {
            let entry = member.entry;
            if members[..index]
                .iter()
                .any(|other| (other.name, other.context) == (member.name, member.context))
            {
                return Err(format!(
                    "stacks[{entry}]: {} is listed twice for one context",
                    member.name
                ));
            }
            let mut own = Vec::new();
            for name in &member.depends_on {
                let named: Vec<usize> =
                    (0..members.len()).filter(|other| members[*other].name == *name).collect();
                if named.is_empty() {
                    return Err(format!(
                        "stacks[{entry}].dependsOn: the batch has no stack {name}"
                    ));
                }
                let near =
                    named.iter().copied().find(|other| members[*other].context == member.context);
                own.extend(near.map_or(named, |near| vec![near]));
            }
            needs.push(own);
        }
        let graph = Self(needs);
        match graph.cycle() {
            Some(path) => Err(format!(
                "dependsOn has a cycle: {}",
                path.iter().map(|index| members[*index].name).collect::<Vec<_>>().join(" -> ")
            )),
            None => Ok(graph),
        }
    }

    fn cycle(&self) -> Option<Vec<usize>> {
        let mut settled = vec![false; self.0.len()];
        while let Some(free) = (0..self.0.len())
            .find(|at| !settled[*at] && self.0[*at].iter().all(|need| settled[*need]))
        {
            settled[free] = true;
        }
        // Each stack that is left needs another that is left, so following them must come round.
        let mut path = vec![settled.iter().position(|settled| !settled)?];
        loop {
            let next = *self.0[*path.last()?].iter().find(|need| !settled[**need])?;
            let start = path.iter().position(|seen| *seen == next);
            path.push(next);
            if let Some(start) = start {
                return Some(path.split_off(start));
            }
        }
    }

    /// Returns the graph of the first `count` stacks. It keeps the dependencies that pass through
    /// the other stacks.
    pub fn of_first(&self, count: usize) -> Self {
        let needs_of = |stack: usize| {
            let mut to_visit = self.0[stack].clone();
            let mut seen = BTreeSet::new();
            let mut needs = Vec::new();
            to_visit.reverse();
            while let Some(need) = to_visit.pop() {
                if need < count {
                    needs.push(need);
                } else if seen.insert(need) {
                    to_visit.extend(&self.0[need]);
                }
            }
            needs
        };
        Self((0..count).map(needs_of).collect())
    }

    /// Reverses the graph for a teardown, so that dependants come first.
    pub fn reversed(&self) -> Self {
        let mut needs = vec![Vec::new(); self.0.len()];
        for (user, needed) in self.0.iter().enumerate() {
            for needed in needed {
                needs[*needed].push(user);
            }
        }
        Self(needs)
    }

    /// Removes all dependencies, for a plan, which changes nothing that another could depend on.
    pub fn without_dependencies(&self) -> Self {
        Self(vec![Vec::new(); self.0.len()])
    }

    pub fn needs(&self, stack: usize) -> &[usize] {
        &self.0[stack]
    }

    /// Returns the stacks of `among` that may start now, in that order.
    pub fn startable<'a>(
        &'a self,
        standings: &'a [StackProgress],
        among: &'a [usize],
        concurrency: usize,
        max_failures: usize,
    ) -> impl Iterator<Item = usize> + 'a {
        let count = |wanted| standings.iter().filter(|standing| **standing == wanted).count();
        let has_room = count(StackProgress::Running) < concurrency
            && count(StackProgress::Failed) <= max_failures;
        let is_due = move |at: &usize| {
            has_room
                && standings[*at] == StackProgress::Pending
                && self.unmet_dependency(*at, standings).is_none()
        };
        among.iter().copied().filter(is_due)
    }

    /// Finds a direct or indirect dependency that has not succeeded. It looks past those that have,
    /// since one that succeeded in an earlier run proves nothing about its own dependencies.
    pub fn unmet_dependency(&self, stack: usize, standings: &[StackProgress]) -> Option<usize> {
        let mut to_visit = vec![stack];
        let mut seen = BTreeSet::new();
        while let Some(at) = to_visit.pop() {
            let needs = self.0[at].iter().copied();
            if let Some(unmet) =
                needs.clone().find(|need| standings[*need] != StackProgress::Succeeded)
            {
                return Some(unmet);
            }
            to_visit.extend(needs.filter(|need| seen.insert(*need)));
        }
        None
    }
}
