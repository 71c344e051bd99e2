//! Lists the children of kro instances, through nested instances, for showing to a person.

use crate::cluster::{Api, Cluster, ClusterError, Filter, none_if_404};
use crate::concurrently::concurrently;
use slipway_policy::kro;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use std::collections::BTreeSet;

pub async fn descendants(
    cluster: &Cluster,
    catalog: &Catalog,
    instance: &Live,
) -> Result<Vec<Live>, ClusterError> {
    let mut children = Vec::new();
    let mut parents = vec![instance.clone()];
    let mut seen = BTreeSet::from([instance.uid().to_owned()]);
    while let Some(parent) = parents.pop() {
        let mut places = Vec::new();
        for selector in kro::child_selectors(catalog, &parent) {
            let selector = selector.labelled(kro::PART_OF, &kro::apply_set_id(&parent.key));
            match Api::find(catalog, &selector.kind) {
                Some(api) => places.push((api, Filter::from(&selector))),
                None if catalog.stale_groups.contains(&selector.kind.group) => {
                    let group = selector.kind.group;
                    return Err(ClusterError::Doubt(format!(
                        "the server of API group {group} is not answering"
                    )));
                }
                None => {}
            }
        }
        for listed in
            concurrently(places.iter().map(|(api, filter)| cluster.list_live(api, filter))).await
        {
            for live in none_if_404(listed)?
                .into_iter()
                .flatten()
                .filter(|it| seen.insert(it.uid().to_owned()))
            {
                if kro::is_instance(&live) {
                    parents.push(live.clone());
                }
                children.push(live);
            }
        }
    }
    Ok(children)
}
