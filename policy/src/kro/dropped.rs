//! The children that kro would delete after an edit of an RGD or of an instance.
//!
//! Only plain `${schema.…}` expressions are evaluated. If other CEL decides, a child "may" be
//! deleted.

use super::graph::{self, filled_in, has_expression};
use super::{NODE_ID, guard};
use crate::identity::{ObjectKey, RGD};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::removal::{Fact, ListQuery, Queries, Removal, RemovalFacts, RemovalView, collect_facts};
use crate::report::item::{Action, Item};
use serde_json::{Value, json};

/// An RGD, and an instance of it.
pub type GraphAndInstance<'a> = (&'a Object, &'a Object);

#[derive(Debug, PartialEq)]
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

/// Returns the inputs that decide whether a node has objects, and under which names.
fn naming_inputs(node: &Value, instance: &Object) -> (Value, Vec<Value>) {
    let template = &node["template"];
    let metadata = &template["metadata"];
    let written = json!([
        template["kind"],
        metadata["name"],
        metadata["namespace"],
        node["includeWhen"],
        node["forEach"]
    ]);
    let references = graph::references(&written.to_string()).into_iter();
    let fields = references.filter(|(root, _)| root == "schema");
    (written, fields.map(|(_, pointer)| instance.at(&pointer).clone()).collect())
}

/// Predicts whether kro deletes the child that this node created.
pub fn fate(
    child: &ObjectKey,
    node_id: &str,
    old: GraphAndInstance,
    new: GraphAndInstance,
) -> ChildFate {
    let before = graph::nodes(old.0).iter().find(|node| node["id"] == node_id);
    let before = before.map(|node| naming_inputs(node, old.1));
    let by_node = |node: &Value| {
        let name = filled_in(node.at("/template/metadata/name"), new.1);
        let namespace = filled_in(node.at("/template/metadata/namespace"), new.1);
        let is_unresolved = |text: &Value| text.as_str().is_some_and(has_expression);
        let is_other = |text: &Value, own: Option<&str>| {
            text.is_string() && !is_unresolved(text) && own.is_some() && text.as_str() != own
        };
        let is_excluded = |condition: &Value| filled_in(condition, new.1) == false;
        if graph::node_kind(node).as_ref() != Some(&child.kind) {
            ChildFate::Goes
        } else if before.as_ref() == Some(&naming_inputs(node, new.1)) {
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
    let fates: Vec<ChildFate> = graph::nodes(new.0).iter().map(by_node).collect();
    [ChildFate::Stays, ChildFate::MayGo]
        .into_iter()
        .find(|it| fates.contains(it))
        .unwrap_or(ChildFate::Goes)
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
            Ok(children.into_iter().filter_map(item).collect())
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
) -> Fact<Vec<ChildAtRisk<'a>>> {
    if current.0["spec"] == edited.0["spec"] || view.catalog.get(&RGD.into()).is_none() {
        return Ok(Vec::new());
    }
    if !edited.is(RGD) {
        let rgds = view.list_bodies(&ListQuery::of(RGD, None))?;
        let Some(rgd) = graph::defining(rgds, &edited.group_kind()) else {
            return Ok(Vec::new());
        };
        return dropped(view, (rgd, current), (next_rgd.unwrap_or(rgd), edited));
    }
    let kind = graph::generated_kind(current).filter(|it| view.catalog.get(it).is_some());
    let Some(kind) = kind else { return Ok(Vec::new()) };
    let instances = view.list_bodies(&ListQuery::of(kind, None))?.into_iter();
    let lists = instances.map(|it| dropped(view, (current, it), (edited, it)));
    Ok(collect_facts(lists)?.into_iter().flatten().collect())
}

fn dropped<'a>(
    view: &RemovalView<'a>,
    old: GraphAndInstance,
    new: GraphAndInstance,
) -> Fact<Vec<ChildAtRisk<'a>>> {
    let mut at_risk = Vec::new();
    let instance = Live::of(old.1);
    for child in guard::children(view, &instance)? {
        let Some(node_id) = child.label(NODE_ID) else { continue };
        let predicted = fate(&child.key, node_id, old, new);
        if predicted != ChildFate::Stays {
            at_risk.push(ChildAtRisk { instance: instance.clone(), child, fate: predicted });
        }
    }
    Ok(at_risk)
}
