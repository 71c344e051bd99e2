//! Which of an instance's children kro must not be let at.

use super::contents::census;
use crate::cluster::Error;
use crate::concurrently::locked;
use crate::family::{self, Child};
use crate::survey::survey;
use crate::task::Task;
use futures::future::{BoxFuture, FutureExt};
use slipway_contract::failure::{Code, Failure};
use slipway_policy::catalog::Catalog;
use slipway_policy::identity::{NAMESPACE, ObjectKey};
use slipway_policy::inventory::Inventory;
use slipway_policy::kro::{self, Waivers};
use slipway_policy::live::Live;
use slipway_policy::removal::may_delete;
use slipway_policy::text::some_of;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

#[derive(Clone)]
pub struct Guard<'a> {
    pub task: &'a Task,
    pub catalog: &'a Catalog,
    pub inventory: &'a Inventory,
    pub waivers: &'a Mutex<Waivers>,
    /// Objects of the stack that must outlive this operation.
    pub staying: BTreeSet<ObjectKey>,
    /// The UIDs of what has been deleted, or would have been by now.
    pub gone: &'a BTreeSet<String>,
    /// The Namespaces that are being looked into. A graph may hold its instance's own.
    pub entered: BTreeSet<ObjectKey>,
}

/// What goes with the stack's instances.
#[derive(Default)]
struct Kin {
    uids: BTreeSet<String>,
    /// The stack's own, and those nested in them.
    instances: Vec<Live>,
}

impl Guard<'_> {
    /// Each protected child with the reason, less those that the user lets go.
    pub async fn protected(&self, children: &[Child]) -> Result<Vec<(Live, String)>, Failure> {
        let mut protected = Vec::new();
        for child in children.iter().filter(|child| !child.live.is_terminating()) {
            let live = &child.live;
            let is_declared =
                self.staying.contains(&live.key).then(|| "this stack still declares it".to_owned());
            let own = self.protection(child).or(is_declared);
            let reasons: Vec<String> = own.into_iter().chain(self.occupancy(live).await?).collect();
            if reasons.is_empty() {
                continue;
            }
            let why = reasons.join(", and ");
            let waiver = locked(self.waivers)
                .spend_on(&live.key)
                .map_err(|fault| Code::Blocked.because(format!("--let-kro-delete {fault}")))?;
            match waiver {
                Some(name) => self.task.journal.escaped(
                    format!("--let-kro-delete {name}"),
                    format!("kro may delete {}, although {why}", live.key),
                ),
                None => protected.push((live.clone(), why)),
            }
        }
        Ok(protected)
    }

    /// Why a child that is a Namespace must stay for the sake of what is in it.
    pub fn occupancy<'g>(
        &'g self,
        child: &'g Live,
    ) -> BoxFuture<'g, Result<Option<String>, Failure>> {
        let occupancy = async move {
            if !child.key.is(NAMESPACE) || self.entered.contains(&child.key) {
                return Ok(None);
            }
            let mut inside = self.clone();
            inside.entered.insert(child.key.clone());
            match inside.occupants(&child.key.name).await {
                Ok(occupants) if occupants.is_empty() => Ok(None),
                Ok(occupants) => Ok(Some(format!("it holds {}", some_of(occupants)))),
                Err(error) if error.is_outage() => {
                    Err(error.during(format!("look into {}", child.key)))
                }
                Err(error) => Ok(Some(format!("what it holds could not be checked: {error}"))),
            }
        };
        occupancy.boxed()
    }

    /// What kro must not delete, and would if the instance went with its namespace: a line for
    /// each of the children that `matter`.
    pub async fn collateral(
        &self,
        instance: &Live,
        matter: impl Fn(&ObjectKey) -> bool,
    ) -> Result<Vec<String>, Error> {
        let cluster = &self.task.cluster;
        let mut children = family::children(cluster, self.catalog, instance).await?;
        let mut contested =
            family::contested(cluster, self.catalog, instance, &children, self.gone).await?;
        contested.retain(|child| matter(&child.key));
        children.retain(|child| matter(&child.live.key));
        let mut doomed = self.protected(&children).await.map_err(Error::Halted)?;
        doomed.extend(contested.into_iter().map(|child| {
            let why = format!("it is a child of {}", kro::owner_in_words(&child));
            (child, why)
        }));
        let line = |(child, why): (Live, String)| {
            format!("{} (kro would delete {}: {why})", instance.key, child.key)
        };
        Ok(doomed.into_iter().map(line).collect())
    }

    async fn occupants(&self, namespace: &str) -> Result<Vec<String>, Error> {
        let (kin, mut seen) = (self.kin().await?, BTreeMap::new());
        let is_expendable = |live: &Live| self.is_expendable(live);
        let census =
            census(self.task, self.catalog, namespace, is_expendable, &mut seen, &kin.uids).await?;
        let mut occupants: Vec<String> =
            census.occupants.iter().map(|live| live.key.to_string()).collect();
        for instance in &kin.instances {
            if instance.key.namespace() == Some(namespace) && !instance.is_terminating() {
                occupants.extend(self.collateral(instance, |_| true).await?);
            }
        }
        Ok(occupants)
    }

    fn protection(&self, Child { live, instance }: &Child) -> Option<String> {
        kro::protection(live, instance, &self.task.stack, self.inventory.get(&live.key))
    }

    fn is_expendable(&self, live: &Live) -> bool {
        let entry = self.inventory.get(&live.key).filter(|_| !self.staying.contains(&live.key));
        entry.is_some_and(|entry| may_delete(&self.task.stack, entry, live).is_ok())
    }

    /// An instance that stays, for whatever reason, keeps its children too.
    async fn kin(&self) -> Result<Kin, Error> {
        let leaving = || {
            let custom = self.inventory.values().filter(|entry| !entry.key.kind.is_built_in());
            custom.filter(|entry| !self.staying.contains(&entry.key))
        };
        let keys = leaving().map(|entry| &entry.key).collect();
        let seen = survey(self.task, self.catalog, keys).await.map_err(Error::Halted)?;
        let mut kin = Kin::default();
        for entry in leaving().filter(|entry| !seen.doubts.contains_key(&entry.key)) {
            let live = seen.live.get(&entry.key);
            if live.is_some_and(|live| !self.is_expendable(live)) {
                continue;
            }
            kin.uids.extend(entry.children.iter().map(|known| known.uid.clone()));
            let Some(instance) = live.filter(|live| kro::is_instance(live)) else { continue };
            kin.instances.push(instance.clone());
            for child in family::children(&self.task.cluster, self.catalog, instance).await? {
                if self.protection(&child).is_none() || locked(self.waivers).name(&child.live.key) {
                    kin.uids.insert(child.live.uid().to_owned());
                    kin.instances.extend(kro::is_instance(&child.live).then_some(child.live));
                }
            }
        }
        Ok(kin)
    }
}
