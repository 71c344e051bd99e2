//! Refuses an edit that would make kro delete a protected Namespace.

use super::judge::Judge;
use super::preflight::Preflight;
use crate::cluster::{Api, Error, Filter, found};
use crate::family::{self, Child};
use crate::removal::Guard;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::identity::{NAMESPACE, RGD};
use slipway_policy::kro::{self, Waivers, graph};
use slipway_policy::lineage;
use slipway_policy::live::Live;
use slipway_policy::object::Object;
use std::collections::BTreeSet;
use std::sync::Mutex;

/// The nodes of a graph whose Namespaces kro may delete.
enum Upset {
    Nodes(Vec<String>),
    /// There is no earlier graph to compare with.
    All,
}

impl Upset {
    fn is_none(&self) -> bool {
        matches!(self, Self::Nodes(nodes) if nodes.is_empty())
    }

    fn covers(&self, child: &Live) -> bool {
        match self {
            Self::Nodes(nodes) => nodes.iter().any(|node| child.label(kro::NODE_ID) == Some(node)),
            Self::All => true,
        }
    }
}

/// `current` is none for an object that is to be created: an RGD's instances outlive it, and kro
/// takes them up again under the new graph.
pub async fn check(
    judge: &Judge<'_, '_>,
    current: Option<&Object>,
    edited: &Object,
) -> Result<Option<Failure>, Failure> {
    if !edited.is(RGD) && !current.is_some_and(|current| kro::is_instance(&Live::of(current))) {
        return Ok(None);
    }
    let Preflight { task, let_kro_delete, .. } = judge.preflight;
    let doomed = match doomed_namespaces(judge, current, edited).await {
        Ok(doomed) => doomed,
        Err(error) if error.is_outage() => {
            return Err(error.during(format!("check what kro would delete for {}", edited.key())));
        }
        Err(error) => {
            return Ok(Some(Code::Blocked.because(format!(
                "what kro would delete for this edit could not be checked: {error}"
            ))));
        }
    };
    let guard = Guard {
        task,
        catalog: judge.catalog,
        inventory: judge.inventory,
        waivers: &Mutex::new(Waivers::new(let_kro_delete)),
        staying: BTreeSet::new(),
        gone: &BTreeSet::new(),
        entered: BTreeSet::new(),
    };
    let protected = guard.protected(&doomed).await?;
    let lines: Vec<String> = protected
        .iter()
        .map(|(child, why)| {
            format!("{} ({why}; --let-kro-delete {} allows it)", child.key, child.key)
        })
        .collect();
    let cause = match current {
        Some(_) => "this edit would make",
        None => {
            "its instances outlived an RGD that differs from this one, or is not known. Deploy that one again first, since this one may make"
        }
    };
    Ok((!lines.is_empty())
        .then(|| Code::Blocked.because(format!("{cause} kro delete {}", lines.join(" and ")))))
}

async fn doomed_namespaces(
    judge: &Judge<'_, '_>,
    current: Option<&Object>,
    edited: &Object,
) -> Result<Vec<Child>, Error> {
    let (cluster, catalog) = (&judge.preflight.task.cluster, judge.catalog);
    let (upset, instances) = match current.filter(|current| !current.is(RGD)) {
        Some(instance) => (upset(judge, current, edited).await?, vec![Live::of(instance)]),
        None => {
            let kind = graph::generated_kind(current.unwrap_or(edited));
            let Some(api) = kind.and_then(|kind| Api::find(catalog, &kind)) else {
                return Ok(Vec::new());
            };
            let upset = upset(judge, current, edited).await?;
            let instances = match upset.is_none() {
                true => None,
                false => found(cluster.list_live(&api, &Filter::default()).await)?,
            };
            (upset, instances.unwrap_or_default())
        }
    };
    let mut doomed = Vec::new();
    for instance in instances.iter().filter(|_| !upset.is_none()) {
        let children = family::children(cluster, catalog, instance).await?;
        let direct = children
            .iter()
            .filter(|child| child.instance.uid() == instance.uid() && upset.covers(&child.live));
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

async fn upset(
    judge: &Judge<'_, '_>,
    current: Option<&Object>,
    edited: &Object,
) -> Result<Upset, Error> {
    let Preflight { task, bundle, definers, .. } = judge.preflight;
    let none = Upset::Nodes(Vec::new());
    let Some(api) = Api::find(judge.catalog, &RGD.into()) else { return Ok(none) };
    let is_same_spec = current.is_some_and(|current| current.0["spec"] == edited.0["spec"]);
    let rgds = match task.cluster.list(&api, &Filter::default()).await {
        // With the RGD out of sight, any change of the spec may be the one.
        Err(error) if error.has_code(403) => {
            return Ok(if is_same_spec { none } else { Upset::All });
        }
        listed => listed?,
    };
    Ok(match current {
        Some(rgd) if rgd.is(RGD) => Upset::Nodes(graph::nodes_upset_by_graph(rgd, edited, &rgds)),
        Some(instance) => {
            let kind = instance.group_kind();
            let declared = definers.get(&kind).and_then(|key| bundle.objects.get(key));
            let graphs = graph::defining(&rgds, &kind).into_iter().chain(declared);
            let nodes = |rgd| graph::nodes_upset_by_instance(rgd, instance, edited, &rgds);
            Upset::Nodes(graphs.flat_map(nodes).collect())
        }
        // kro refuses a second RGD for a kind.
        None => {
            match graph::generated_kind(edited).and_then(|kind| graph::defining(&rgds, &kind)) {
                Some(_) => none,
                None => Upset::All,
            }
        }
    })
}
