//! Label selectors that find the pods of workloads, and few others.

use crate::identity::POD;
use crate::kubernetes::object::{JsonFields, Object};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// The most workloads that share a selector. It keeps the selector well within a URL's length.
const WORKLOADS_PER_SELECTOR: usize = 50;
/// The most selectors for one namespace. Beyond this, it is cheaper to list all its pods.
const SELECTORS_PER_NAMESPACE: usize = 12;

/// A label selector that maps each label to its allowed values. It also finds ReplicaSets and
/// ControllerRevisions, which carry their pods' labels. With no label, it selects the whole
/// namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodSelector(BTreeMap<String, BTreeSet<String>>);

impl PodSelector {
    /// Builds one workload's selector. It keeps only `In` requirements, which can only select more.
    fn of(workload: &Object) -> Self {
        let labels =
            if workload.is(POD) { "/metadata/labels" } else { "/spec/selector/matchLabels" };
        let one_of = |values: &[serde_json::Value]| {
            values.iter().filter_map(|it| it.as_str().map(str::to_owned)).collect()
        };
        let expressions = workload.items("/spec/selector/matchExpressions").iter();
        let expressions = expressions
            .filter(|it| it["operator"] == "In")
            .map(|it| (it.text_or_empty("/key").to_owned(), one_of(it.items("/values"))));
        let labels = workload.at(labels).as_object().into_iter().flatten();
        let labels = labels.map(|(name, it)| (name.clone(), one_of(std::slice::from_ref(it))));
        let mut wanted: BTreeMap<_, BTreeSet<String>> = expressions.chain(labels).collect();
        // Older servers cannot parse an empty value in a set.
        wanted.retain(|_, values| !values.contains(""));
        Self(wanted)
    }

    /// Returns a selector for each workload, by its UID. Workloads in one namespace that select by
    /// the same labels share one, so that a large stack needs few requests.
    pub fn for_workloads(workloads: &[&Object]) -> BTreeMap<String, Self> {
        let mut namespaces = BTreeMap::<_, BTreeMap<Vec<String>, Vec<(&str, Self)>>>::new();
        for workload in workloads {
            let own = Self::of(workload);
            let alike = namespaces.entry(workload.namespace()).or_default();
            alike.entry(own.0.keys().cloned().collect()).or_default().push((workload.uid(), own));
        }
        let mut selectors = BTreeMap::new();
        for alike in namespaces.values() {
            let groups: Vec<_> =
                alike.values().flat_map(|all| all.chunks(WORKLOADS_PER_SELECTOR)).collect();
            for group in &groups {
                let mut shared = Self::default();
                let wanted = group.iter().flat_map(|(_, own)| own.0.clone());
                for (label, values) in wanted.filter(|_| groups.len() <= SELECTORS_PER_NAMESPACE) {
                    shared.0.entry(label).or_default().extend(values);
                }
                selectors.extend(group.iter().map(|(uid, _)| ((*uid).to_owned(), shared.clone())));
            }
        }
        selectors
    }
}

impl fmt::Display for PodSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requirement = |(label, values): (&String, &BTreeSet<String>)| {
            format!("{label} in ({})", values.iter().cloned().collect::<Vec<_>>().join(","))
        };
        f.write_str(&self.0.iter().map(requirement).collect::<Vec<_>>().join(","))
    }
}
