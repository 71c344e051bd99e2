//! The children that kro would delete after an edit of an RGD or of an instance.
//!
//! Only plain references are evaluated, to the instance or to a sibling node's template. If other
//! CEL decides, a child "may" be deleted.

use super::graph::{self, MAX_NESTING, evaluated, filled_in, has_expression, naming_values};
use super::{INSTANCE_ID, NODE_ID, guard};
use crate::identity::{ObjectKey, RGD};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::removal::{Fact, ListQuery, Queries, Removal, RemovalFacts, RemovalView, collect_facts};
use crate::report::item::{Action, Item};
use serde_json::Value;

/// An RGD, and an instance of it.
pub type GraphAndInstance<'a> = (&'a Object, &'a Object);

/// The variants are in order of risk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChildFate {
    Stays,
    MayGo,
    Goes,
}

/// A child that an edit drops or may drop.
pub(super) struct ChildAtRisk<'a> {
    pub instance: Live,
    pub child: &'a Live,
    pub fate: ChildFate,
}

/// What an edit puts at risk. An instance whose children cannot be read adds an error, and hides no
/// other's children.
pub(super) type ChildrenAtRisk<'a> = Vec<Fact<ChildAtRisk<'a>>>;

/// Returns all that these values of the RGD depend on: its own text, and the instance's fields.
fn inputs(values: &[&Value], (rgd, instance): GraphAndInstance) -> (Vec<String>, Vec<Value>) {
    let inputs = graph::inputs_of(rgd, values);
    let fields = inputs.fields.iter().map(|pointer| graph::nearest(&instance.0, pointer).clone());
    (inputs.texts, fields.collect())
}

/// Predicts whether kro deletes the child that this node created.
pub fn fate(
    child: &ObjectKey,
    node_id: &str,
    old: GraphAndInstance,
    new: GraphAndInstance,
) -> ChildFate {
    fate_by_each_node(child, node_id, old, new).into_iter().min().unwrap_or(ChildFate::Goes)
}

/// Predicts the child's fate for each node of the new graph, as if that were its only node.
fn fate_by_each_node(
    child: &ObjectKey,
    node_id: &str,
    old: GraphAndInstance,
    new: GraphAndInstance,
) -> Vec<ChildFate> {
    let before = graph::node(old.0, node_id).map(|node| inputs(&naming_values(node), old));
    let by_node = |node: &Value| {
        let name = evaluated(node.at("/template/metadata/name"), new.0, new.1);
        let namespace = evaluated(node.at("/template/metadata/namespace"), new.0, new.1);
        let is_unresolved = |text: &Value| text.as_str().is_some_and(has_expression);
        let is_other = |text: &Value, own: Option<&str>| {
            text.is_string() && !is_unresolved(text) && own.is_some() && text.as_str() != own
        };
        let is_excluded = |condition: &Value| filled_in(condition, new.1) == false;
        if graph::node_kind(node).as_ref() != Some(&child.kind) {
            ChildFate::Goes
        } else if before.as_ref() == Some(&inputs(&naming_values(node), new)) {
            ChildFate::Stays
        } else if is_other(&name, Some(&child.name))
            || is_other(&namespace, child.namespace())
            || node.items("/includeWhen").iter().any(is_excluded)
            || (is_unresolved(&name) && node["id"] != node_id)
        {
            ChildFate::Goes
        } else if is_unresolved(&name)
            || is_unresolved(&namespace)
            || !graph::is_surely_included(node, new.1)
        {
            ChildFate::MayGo
        } else {
            ChildFate::Stays
        }
    };
    graph::nodes(new.0).iter().map(by_node).collect()
}

impl Removal<'_> {
    /// Lists the children that kro would delete after an edit. `edited` is the object as the server
    /// would store it.
    pub fn kro_would_delete(
        &self,
        facts: &RemovalFacts,
        current: &Object,
        edited: &Object,
    ) -> Result<Fact<Vec<Item>>, Box<Queries>> {
        let item = |ChildAtRisk { child, fate, .. }: ChildAtRisk| {
            let (verb, unverified) = match fate {
                ChildFate::Stays => return None,
                ChildFate::MayGo => ("may delete", true),
                ChildFate::Goes => ("deletes", false),
            };
            let reason = format!("kro {verb} it after the edit of {}", edited.key());
            Some(Item { unverified, ..Action::Delete.on_live(child).because(reason) })
        };
        self.decide(facts, |view| {
            let children = children_at_risk(view, current, edited, None)?;
            Ok(collect_facts(children)?.into_iter().filter_map(item).collect())
        })
    }
}

/// Lists the children that an edit drops or may drop, each with its fate. `next_rgd` is the RGD
/// that an edited instance will have, if that may differ from the live one.
pub(super) fn children_at_risk<'a>(
    view: &RemovalView<'a>,
    current: &Object,
    edited: &Object,
    next_rgd: Option<&Object>,
) -> Fact<ChildrenAtRisk<'a>> {
    // A template may also refer to its instance's labels and annotations.
    let parts: &[&str] = if edited.is(RGD) {
        &["/spec"]
    } else {
        &["/spec", "/metadata/labels", "/metadata/annotations"]
    };
    let is_same = parts.iter().all(|part| current.at(part) == edited.at(part));
    if is_same || view.catalog.get(&RGD.into()).is_none() {
        return Ok(Vec::new());
    }
    if !edited.is(RGD) {
        let rgds = view.list_bodies(&ListQuery::of(RGD, None))?;
        let Some(rgd) = graph::defining(rgds, &edited.group_kind()) else {
            return Ok(Vec::new());
        };
        return dropped(view, (rgd, current), (next_rgd.unwrap_or(rgd), edited), MAX_NESTING);
    }
    let kind = graph::generated_kind(current).filter(|it| view.catalog.get(it).is_some());
    let Some(kind) = kind else { return Ok(Vec::new()) };
    let instances = view.list_bodies(&ListQuery::of(kind, None))?.into_iter();
    let lists = instances.map(|it| dropped(view, (current, it), (edited, it), MAX_NESTING));
    Ok(lists.flat_map(or_its_error).collect())
}

fn or_its_error(children: Fact<ChildrenAtRisk>) -> ChildrenAtRisk {
    children.unwrap_or_else(|unknown| vec![Err(unknown)])
}

fn dropped<'a>(
    view: &RemovalView<'a>,
    old: GraphAndInstance,
    new: GraphAndInstance,
    depth: usize,
) -> Fact<ChildrenAtRisk<'a>> {
    let mut at_risk = Vec::new();
    let instance = Live::of(old.1);
    for child in guard::children(view, &instance)? {
        let Some(node_id) = child.label(NODE_ID) else { continue };
        let fate = fate(&child.key, node_id, old, new);
        if fate != ChildFate::Stays {
            at_risk.push(Ok(ChildAtRisk { instance: instance.clone(), child, fate }));
            at_risk.extend(or_its_error(dropped_with(view, child, fate)));
        } else if super::is_instance(child) && depth > 0 {
            let nested = dropped_by_nested(view, child, node_id, (old, new), depth - 1);
            at_risk.extend(or_its_error(nested));
        }
    }
    Ok(at_risk)
}

/// Lists the descendants of a nested instance, which share its fate.
fn dropped_with<'a>(
    view: &RemovalView<'a>,
    nested: &Live,
    fate: ChildFate,
) -> Fact<ChildrenAtRisk<'a>> {
    let family = guard::descendants(view, nested)?;
    let at_risk = |child: &&'a Live| {
        let parent = family.iter().find(|it| child.label(INSTANCE_ID) == Some(it.uid()));
        Ok(ChildAtRisk { instance: parent.copied().unwrap_or(nested).clone(), child, fate })
    };
    Ok(family.iter().map(at_risk).collect())
}

/// Lists the children that a nested instance drops, when kro passes the edit on to its spec.
fn dropped_by_nested<'a>(
    view: &RemovalView<'a>,
    nested: &Live,
    node_id: &str,
    (old, new): (GraphAndInstance, GraphAndInstance),
    depth: usize,
) -> Fact<ChildrenAtRisk<'a>> {
    // The edit may have given the node another id.
    let mut fates =
        graph::nodes(new.0).iter().zip(fate_by_each_node(&nested.key, node_id, old, new));
    let next_node = fates.find(|(_, fate)| *fate == ChildFate::Stays).map(|(node, _)| node);
    let Some(nodes) = graph::node(old.0, node_id).zip(next_node) else { return Ok(Vec::new()) };
    let (before, after) = (nodes.0.at("/template/spec"), nodes.1.at("/template/spec"));
    if inputs(&[before], old) == inputs(&[after], new) {
        return Ok(Vec::new());
    }
    let kind = &nested.key.kind;
    let rgd = graph::defining(view.list_bodies(&ListQuery::of(RGD, None))?, kind);
    let Some((rgd, current)) = rgd.zip(view.body(&nested.key)?) else { return Ok(Vec::new()) };
    let mut edited = current.clone();
    edited.set(&["spec"], passed_on(current.at("/spec"), (before, old), (after, new)));
    let next_rgd = graph::defining(declared_rgds(view), kind).unwrap_or(rgd);
    dropped(view, (rgd, current), (next_rgd, &edited), depth)
}

/// Predicts a nested instance's value from its template. A field whose inputs are the same keeps
/// its live value, which may be a default or the result of CEL.
fn passed_on(
    live: &Value,
    (before, old): (&Value, GraphAndInstance),
    (after, new): (&Value, GraphAndInstance),
) -> Value {
    if inputs(&[before], old) == inputs(&[after], new) {
        return live.clone();
    }
    let Some((mut fields, template)) = live.as_object().cloned().zip(after.as_object()) else {
        return evaluated(after, new.0, new.1);
    };
    for (name, field) in template {
        fields.insert(name.clone(), passed_on(&live[name], (&before[name], old), (field, new)));
    }
    fields.into()
}

pub(super) fn declared_rgds<'a>(
    view: &RemovalView<'a>,
) -> impl Iterator<Item = &'a Object> + use<'a> {
    let first = ObjectKey::of(RGD, None, "");
    view.request.declared.range(first..).take_while(|(key, _)| key.is(RGD)).map(|(_, rgd)| &**rgd)
}
