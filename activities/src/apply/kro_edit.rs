//! Refuses an edit that would make kro delete a protected Namespace.

use super::judge::Judge;
use super::preflight::Preflight;
use crate::cluster::{Api, Error, Filter, found};
use crate::family;
use crate::removal::Guard;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::identity::{NAMESPACE, RGD};
use slipway_policy::kro::{self, graph};
use slipway_policy::lineage;
use slipway_policy::live::Live;
use slipway_policy::object::Object;
use std::collections::BTreeSet;

pub async fn check(
    judge: &Judge<'_, '_>,
    current: &Object,
    edited: &Object,
) -> Result<Option<Failure>, Failure> {
    if !current.is(RGD) && !kro::is_instance(&Live::of(current)) {
        return Ok(None);
    }
    let Preflight { task, let_kro_delete, .. } = judge.preflight;
    let doomed = match doomed_namespaces(judge, current, edited).await {
        Ok(doomed) => doomed,
        Err(error) if error.is_outage() => {
            return Err(error.during(format!("check what kro would delete for {}", current.key())));
        }
        Err(error) => {
            return Ok(Some(Code::Blocked.because(format!(
                "what kro would delete for this edit could not be checked: {error}"
            ))));
        }
    };
    if doomed.is_empty() {
        return Ok(None);
    }
    let guard = Guard {
        task,
        catalog: judge.catalog,
        inventory: judge.inventory,
        let_kro_delete,
        staying: &BTreeSet::new(),
    };
    let protected = guard.protected(&doomed).await?;
    let lines: Vec<String> = protected
        .iter()
        .map(|(child, why)| {
            format!("{} ({why}; --let-kro-delete {} allows it)", child.key, child.key)
        })
        .collect();
    Ok((!lines.is_empty()).then(|| {
        Code::Blocked.because(format!("this edit would make kro delete {}", lines.join(" and ")))
    }))
}

async fn doomed_namespaces(
    judge: &Judge<'_, '_>,
    current: &Object,
    edited: &Object,
) -> Result<Vec<family::Child>, Error> {
    let (cluster, catalog) = (&judge.preflight.task.cluster, judge.catalog);
    let Some(api) = Api::find(catalog, &RGD.into()) else { return Ok(Vec::new()) };
    let (rgds, is_blind) = match cluster.list(&api, &Filter::default()).await {
        Err(error) if error.has_code(403) => (Vec::new(), true),
        listed => (listed?, false),
    };
    let (nodes, instances) = if current.is(RGD) {
        let nodes = graph::nodes_upset_by_graph(current, edited, &rgds);
        let api = graph::generated_kind(current)
            .and_then(|kind| Api::find(catalog, &kind))
            .filter(|_| is_blind || !nodes.is_empty());
        let Some(api) = api else { return Ok(Vec::new()) };
        (nodes, found(cluster.list_live(&api, &Filter::default()).await)?.unwrap_or_default())
    } else {
        let kind = current.group_kind();
        let declared = judge
            .preflight
            .definers
            .get(&kind)
            .and_then(|key| judge.preflight.bundle.objects.get(key));
        let graphs = graph::defining(&rgds, &kind).into_iter().chain(declared);
        (
            graphs
                .flat_map(|rgd| graph::nodes_upset_by_instance(rgd, current, edited, &rgds))
                .collect(),
            vec![Live::of(current)],
        )
    };
    // With the RGD out of sight, any change of the spec may be the one.
    let upsets_all = is_blind && current.0["spec"] != edited.0["spec"];
    let mut doomed = Vec::new();
    for instance in instances.iter().filter(|_| upsets_all || !nodes.is_empty()) {
        let children = family::children(cluster, catalog, instance).await?;
        let is_upset = |live: &Live| {
            upsets_all
                || live
                    .label(kro::NODE_ID)
                    .is_some_and(|node| nodes.iter().any(|upset| upset == node))
        };
        let direct = children
            .iter()
            .filter(|child| child.instance.uid() == instance.uid() && is_upset(&child.live));
        let mut going = direct.map(|child| child.live.uid().to_owned()).collect();
        lineage::add_descendants(
            &mut going,
            &children.iter().map(|child| child.live.clone()).collect::<Vec<_>>(),
        );
        doomed.extend(
            children
                .into_iter()
                .filter(|child| child.live.key.is(NAMESPACE) && going.contains(child.live.uid())),
        );
    }
    Ok(doomed)
}
