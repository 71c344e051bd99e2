//! Which of an instance's children kro must not be let at.

use super::contents::census;
use crate::cluster::Error;
use crate::family::{self, Child};
use crate::survey::survey;
use crate::task::Task;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::catalog::Catalog;
use slipway_policy::identity::{NAMESPACE, ObjectKey, ObjectName};
use slipway_policy::inventory::Inventory;
use slipway_policy::kro;
use slipway_policy::live::Live;
use slipway_policy::removal::may_delete;
use slipway_policy::text::some_of;
use std::collections::{BTreeMap, BTreeSet};

pub struct Guard<'a> {
    pub task: &'a Task,
    pub catalog: &'a Catalog,
    pub inventory: &'a Inventory,
    pub let_kro_delete: &'a [ObjectName],
    /// Objects of the stack that must outlive this operation.
    pub staying: &'a BTreeSet<ObjectKey>,
}

impl Guard<'_> {
    /// Each protected child with the reason, less those that the user lets go.
    pub async fn protected(&self, children: &[Child]) -> Result<Vec<(Live, String)>, Failure> {
        let mut protected = Vec::new();
        for Child { live, instance } in children.iter().filter(|child| !child.live.is_terminating())
        {
            let by_marks =
                kro::protection(live, instance, &self.task.stack, self.inventory.get(&live.key));
            let is_declared =
                self.staying.contains(&live.key).then(|| "this stack still declares it".to_owned());
            let reasons: Vec<String> =
                by_marks.or(is_declared).into_iter().chain(self.occupancy(live).await?).collect();
            protected.extend((!reasons.is_empty()).then(|| (live.clone(), reasons.join(", and "))));
        }
        for name in self.let_kro_delete {
            let named = name
                .resolve(protected.iter().map(|(live, _)| &live.key))
                .map_err(|fault| Code::Blocked.because(format!("--let-kro-delete {fault}")))?
                .cloned();
            for (live, why) in
                protected.extract_if(.., |(live, _)| Some(&live.key) == named.as_ref())
            {
                self.task.journal.escaped(
                    format!("--let-kro-delete {name}"),
                    format!("kro may delete {}, although {why}", live.key),
                );
            }
        }
        Ok(protected)
    }

    /// Why a child that is a Namespace must stay for the sake of what is in it.
    pub async fn occupancy(&self, child: &Live) -> Result<Option<String>, Failure> {
        if !child.key.is(NAMESPACE) {
            return Ok(None);
        }
        let is_expendable = |live: &Live| {
            !self.staying.contains(&live.key)
                && self
                    .inventory
                    .get(&live.key)
                    .is_some_and(|entry| may_delete(&self.task.stack, entry, live).is_ok())
        };
        let counted = async {
            let kin = self.kin().await?;
            census(
                self.task,
                self.catalog,
                &child.key.name,
                is_expendable,
                &mut BTreeMap::new(),
                &kin,
            )
            .await
        };
        match counted.await {
            Ok(census) if census.occupants.is_empty() => Ok(None),
            Ok(census) => Ok(Some(format!(
                "it holds {}",
                some_of(census.occupants.iter().map(|live| &live.key))
            ))),
            Err(error) if error.is_outage() => {
                Err(error.during(format!("look into {}", child.key)))
            }
            Err(error) => Ok(Some(format!("what it holds could not be checked: {error}"))),
        }
    }

    /// The UIDs of the children of the stack's instances, but for those that must stay.
    async fn kin(&self) -> Result<BTreeSet<String>, Error> {
        let custom = self
            .inventory
            .keys()
            .filter(|key| !key.kind.is_built_in() && !self.staying.contains(key))
            .collect();
        let instances = survey(self.task, self.catalog, custom).await.map_err(Error::Halted)?.live;
        let mut children: Vec<Child> = Vec::new();
        for instance in instances.values().filter(|live| kro::is_instance(live)) {
            children.extend(family::children(&self.task.cluster, self.catalog, instance).await?);
        }
        let is_ours = |child: &&Child| {
            kro::protection(
                &child.live,
                &child.instance,
                &self.task.stack,
                self.inventory.get(&child.live.key),
            )
            .is_none()
        };
        let is_let_go =
            |child: &&Child| self.let_kro_delete.iter().any(|name| name.matches(&child.live.key));
        let recorded = self.inventory.values().flat_map(|entry| &entry.children);
        let kin = children
            .iter()
            .filter(|child| is_ours(child) || is_let_go(child))
            .map(|child| child.live.uid().to_owned());
        Ok(kin.chain(recorded.map(|known| known.uid.clone())).collect())
    }
}
