//! Finds what kro would delete because of an apply: an edit that drops a child which must stay, or
//! a new instance that prunes what an earlier one of its name left behind.

use super::dropped::{ChildFate, children_at_risk, declared_rgds};
use super::{NODE_ID, PART_OF, graph, guard};
use crate::identity::{NAMESPACE, RGD};
use crate::kubernetes::catalog::ResourceScope;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::Object;
use crate::removal::rules::dependents::holds_data;
use crate::removal::rules::{DeleteRole, DeleteSubject, Objection, check_object_only_rules};
use crate::removal::{
    Fact, KeepReason, ListQuery, Queries, Removal, RemovalFacts, RemovalView, UnknownFact, Waiver,
    collect_facts,
};

#[derive(Debug, Default)]
pub struct KroLosses {
    /// The reasons to keep what kro would delete. The apply is refused if there are any.
    pub protected: Vec<KeepReason>,
    pub waived: Vec<Waiver>,
}

/// Whether kro may delete anything because of this apply. `current` is none for a create.
pub fn can_delete(current: Option<&Object>, edited: &Object) -> bool {
    let kind = edited.group_kind();
    match current {
        _ if kind.is(RGD) => true,
        Some(current) => super::is_instance(&Live::of(current)),
        None => !kind.is_built_in(),
    }
}

impl Removal<'_> {
    /// Checks what kro would delete after an apply against the delete rules. `edited` is the object
    /// as the server would store it. Nothing in the inventory may be leaving.
    pub fn kro_losses(
        &self,
        facts: &RemovalFacts,
        current: Option<&Object>,
        edited: &Object,
    ) -> Result<KroLosses, Box<Queries>> {
        self.decide(facts, |view| {
            let mut protected = match current {
                _ if view.catalog.get(&RGD.into()).is_none() => Ok(Vec::new()),
                None if !edited.is(RGD) => check_new_instance(view, edited),
                _ => check_edit(view, current, edited),
            }
            .unwrap_or_else(|unknown| vec![KeepReason::KroUnchecked(unknown)]);
            if let Some(current) = current {
                protected.extend(check_dropped_children(view, current, edited));
            }
            let waived = view.waivers.take();
            protected.extend(guard::ambiguity(&waived.iter().collect::<Vec<_>>()));
            KroLosses { protected, waived }
        })
    }
}

/// Returns why kro must not delete these children. An apply cannot wait for a Lease to lapse, so
/// the Lease counts as an occupant.
fn protected(view: &RemovalView, instance: &DeleteSubject, children: &[&Live]) -> Vec<KeepReason> {
    let of_child = |child: &&Live| match guard::protected(view, instance, &[child]) {
        Ok(keep_reasons) => keep_reasons,
        Err(objection) => {
            let keep_reason =
                objection.into_keep_reason().unwrap_or_else(Objection::into_occupants);
            vec![KeepReason::KroCascades(child.key.clone(), Box::new(keep_reason))]
        }
    };
    children.iter().flat_map(of_child).collect()
}

/// The nodes of a graph whose Namespaces kro may delete.
enum AffectedNodes {
    Nodes(Vec<String>),
    /// Every node, since there is no earlier graph to compare with.
    All,
}

impl AffectedNodes {
    fn covers(&self, child: &Live) -> bool {
        match (self, child.label(NODE_ID)) {
            (Self::Nodes(nodes), Some(node)) => nodes.iter().any(|upset| upset == node),
            _ => true,
        }
    }
}

/// Checks the Namespaces that an edit may drop. Creating an RGD counts as an edit: instances
/// outlive their RGD, and kro takes them up again under a new one.
fn check_edit(
    view: &RemovalView,
    current: Option<&Object>,
    edited: &Object,
) -> Fact<Vec<KeepReason>> {
    let upset = affected_nodes(view, current, edited)?;
    if matches!(&upset, AffectedNodes::Nodes(nodes) if nodes.is_empty()) {
        return Ok(Vec::new());
    }
    let instances: Vec<Live> = match graph::generated_kind(current.unwrap_or(edited)) {
        _ if !edited.is(RGD) => current.map(Live::of).into_iter().collect(),
        Some(kind) if view.catalog.get(&kind).is_some() => {
            view.list(&ListQuery::of(kind, None))?.into_iter().cloned().collect()
        }
        _ => Vec::new(),
    };
    let of_instance = |instance: &Live| {
        if guard::may_have_hidden_children(view, instance)? {
            return Ok(vec![KeepReason::KroUnsupported]);
        }
        let mut children = guard::children(view, instance)?;
        children.retain(|child| upset.covers(child));
        dropped_namespaces(view, &DeleteSubject::new(instance, DeleteRole::Recorded), children)
    };
    Ok(collect_facts(instances.iter().map(of_instance))?.concat())
}

/// Checks the children that an edit is certain to drop. A delete that cannot be verified refuses
/// nothing, since every child of a `forEach` is in doubt whenever its list grows.
fn check_dropped_children(
    view: &RemovalView,
    current: &Object,
    edited: &Object,
) -> Vec<KeepReason> {
    let next_rgd = graph::defining(declared_rgds(view), &edited.group_kind());
    let mut keep_reasons = Vec::new();
    let children = children_at_risk(view, current, edited, next_rgd).unwrap_or_default();
    for at_risk in children.into_iter().flatten() {
        let instance = DeleteSubject::new(&at_risk.instance, DeleteRole::Recorded);
        let child = instance.taking(at_risk.child, DeleteRole::KroChild);
        if at_risk.fate == ChildFate::Goes
            && let Some(keep_reason) = why_child_outlives_edit(view, &child)
            && guard::waive(view, &child, Objection::Retain(keep_reason.clone())).is_err()
        {
            keep_reasons
                .push(KeepReason::KroCascades(child.live.key.clone(), Box::new(keep_reason)));
        }
    }
    keep_reasons
}

/// Returns why an edit must not drop this child. Being in use is no reason, since the same edit
/// usually moves the child's users to its successor. `check_edit` judges the Namespaces.
fn why_child_outlives_edit(view: &RemovalView, subject: &DeleteSubject) -> Option<KeepReason> {
    let child = subject.live;
    if child.key.is(NAMESPACE) || child.is_terminating() {
        return None;
    }
    match check_object_only_rules(view, subject) {
        Ok(None) => holds_data(child).then_some(KeepReason::HoldsData),
        Ok(keep_reason) => keep_reason,
        Err(unknown) => Some(KeepReason::Doubt(unknown)),
    }
}

fn dropped_namespaces(
    view: &RemovalView,
    instance: &DeleteSubject,
    children: Vec<&Live>,
) -> Fact<Vec<KeepReason>> {
    let (namespaces, others): (Vec<&Live>, _) =
        children.into_iter().partition(|it| it.key.is(NAMESPACE));
    let mut keep_reasons = protected(view, instance, &namespaces);
    for nested in others.into_iter().filter(|it| super::is_instance(it) && !instance.comes_from(it))
    {
        let subject = instance.taking(nested, DeleteRole::KroChild);
        keep_reasons.extend(dropped_namespaces(view, &subject, guard::children(view, nested)?)?);
    }
    Ok(keep_reasons)
}

fn affected_nodes(
    view: &RemovalView,
    current: Option<&Object>,
    edited: &Object,
) -> Fact<AffectedNodes> {
    let none = AffectedNodes::Nodes(Vec::new());
    let rgds: Vec<Object> = match view.list_bodies(&ListQuery::of(RGD, None)) {
        // If the RGD cannot be read, any change of the spec may drop a Namespace.
        Err(UnknownFact::Forbidden(_)) => {
            let is_same = current.is_some_and(|current| current.0["spec"] == edited.0["spec"]);
            return Ok(if is_same { none } else { AffectedNodes::All });
        }
        listed => listed?.into_iter().cloned().collect(),
    };
    Ok(match current {
        Some(rgd) if rgd.is(RGD) => {
            AffectedNodes::Nodes(graph::nodes_affected_by_graph(rgd, edited, &rgds))
        }
        Some(instance) => {
            let kind = instance.group_kind();
            let declared = graph::defining(declared_rgds(view), &kind);
            let graphs = graph::defining(&rgds, &kind).into_iter().chain(declared);
            let nodes = |rgd| graph::nodes_affected_by_instance(rgd, instance, edited, &rgds);
            AffectedNodes::Nodes(graphs.flat_map(nodes).collect())
        }
        // kro refuses a second RGD for a kind.
        None => {
            match graph::generated_kind(edited).and_then(|kind| graph::defining(&rgds, &kind)) {
                Some(_) => none,
                None => AffectedNodes::All,
            }
        }
    })
}

fn check_new_instance(view: &RemovalView, instance: &Object) -> Fact<Vec<KeepReason>> {
    let live = match view.list_bodies(&ListQuery::of(RGD, None)) {
        // Whoever may not read RGDs cannot tell an instance from any other custom resource.
        Err(UnknownFact::Forbidden(_)) => Vec::new(),
        listed => listed?,
    };
    let rgds: Vec<&Object> = declared_rgds(view).chain(live).collect();
    // The instance has no age yet, so an object does not count as adopted merely for being older.
    let mut new = Live::of(instance);
    new.meta.creation_timestamp = None;
    let pruned = leftovers(view, instance, &rgds, graph::MAX_NESTING)?;
    Ok(protected(view, &DeleteSubject::new(&new, DeleteRole::Recorded), &pruned))
}

/// Lists the objects that have the instance's ApplySet label already, and that its graph may not
/// name.
fn leftovers<'a>(
    view: &RemovalView<'a>,
    instance: &Object,
    rgds: &[&Object],
    depth: usize,
) -> Fact<Vec<&'a Live>> {
    let rgd = graph::defining(rgds.iter().copied(), &instance.group_kind()).filter(|_| depth > 0);
    let id = super::apply_set_id(&instance.key());
    let mut named = Vec::new();
    let mut lists = Vec::new();
    for node in rgd.map(graph::nodes).unwrap_or_default() {
        let Some(resource) = graph::node_kind(node).and_then(|kind| view.catalog.get(&kind)) else {
            continue;
        };
        let mut child = Object(graph::filled_in(&node["template"], instance));
        match (resource.scope, instance.namespace()) {
            (ResourceScope::Cluster, _) => drop(child.remove("/metadata", "namespace")),
            (_, Some(own)) if child.namespace().is_none() => {
                child.set(&["metadata", "namespace"], own)
            }
            _ => {}
        }
        // kro looks for every kind in every namespace that the graph uses, and in the instance's.
        let namespace = child.namespace().filter(|name| !graph::has_expression(name));
        for namespace in [namespace, namespace.and(instance.namespace())] {
            lists.push(
                view.list(&ListQuery::of(child.group_kind(), namespace).labelled(PART_OF, &id)),
            );
        }
        lists.push(leftovers(view, &child, rgds, depth - 1));
        if graph::is_surely_included(node, instance) {
            named.push(child.key());
        }
    }
    let mut found = collect_facts(lists)?.concat();
    found.retain(|live| !named.contains(&live.key));
    found.sort_by_key(|live| &live.key);
    found.dedup_by_key(|live| live.uid().to_owned());
    Ok(found)
}
