//! What kro leaves behind.

use super::Removal;
use crate::cluster::{Api, Filter};
use crate::concurrently::locked;
use crate::survey::survey;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::item::{Action, Item};
use slipway_policy::identity::{JOB, ObjectKey, POD};
use slipway_policy::inventory::Known;
use slipway_policy::kro;
use slipway_policy::lineage::JOB_UID;
use slipway_policy::live::Live;
use slipway_policy::removal::Hold;
use std::collections::BTreeSet;

impl Removal<'_> {
    /// After an instance's 404: deletes the children that kro forgot, and its Jobs' pods.
    /// Returns whether they are all gone, or rightly staying.
    pub(super) async fn sweep(
        &mut self,
        instance: &ObjectKey,
        children: &[Known],
    ) -> Result<bool, Failure> {
        let task = self.task;
        let seen =
            survey(task, &self.catalog, children.iter().map(|child| &child.key).collect()).await?;
        let mut parents: BTreeSet<String> =
            children.iter().map(|child| child.uid.clone()).collect();
        parents.extend(self.inventory.get(instance).and_then(|entry| entry.uid.clone()));
        let is_still_its =
            |live: &Live| live.label(kro::INSTANCE_ID).is_some_and(|uid| parents.contains(uid));
        let (mut left, mut kept, obstacles) = (Vec::new(), BTreeSet::new(), self.obstacles.len());
        for live in children
            .iter()
            .filter_map(|child| seen.live.get(&child.key).filter(|live| live.uid() == child.uid))
            .collect::<Vec<_>>()
        {
            match self.objection(live, is_still_its(live)).await? {
                Some(why) if !live.is_terminating() && !self.is_preview() => {
                    task.journal.add(
                        Action::Retained
                            .on_live(live)
                            .because(format!("kro left it behind, but {why}")),
                    );
                    kept.insert(live.uid());
                }
                _ => {
                    let deleted = self.delete_unrecorded(live, is_still_its).await;
                    match self.unless_refused(&live.key, deleted)? {
                        Some(()) => left.push(live.clone()),
                        None => drop(kept.insert(live.uid())),
                    }
                }
            }
        }
        let jobs: Vec<&Known> = children
            .iter()
            .filter(|child| child.key.is(JOB) && !kept.contains(child.uid.as_str()))
            .collect();
        let mut pods = Vec::new();
        for job in jobs {
            let filter =
                Filter::within(job.key.namespace()).labelled(format!("{JOB_UID}={}", job.uid));
            let listed = task.cluster.list_live(&Api::known(POD), &filter).await;
            let listed = listed.map_err(|error| error.during("find its pods"));
            for pod in self.unless_refused(&job.key, listed)?.unwrap_or_default() {
                if kro::marked_against_deletion(&pod, &task.stack).is_none() {
                    let deleted = self.delete_unrecorded(&pod, |_| true).await;
                    pods.extend(self.unless_refused(&pod.key, deleted)?.map(|()| pod));
                }
            }
        }
        left.extend(pods.iter().cloned());
        let stuck = if self.is_preview() { Vec::new() } else { self.see_off(left).await? };
        let has_gone = |known: &Known| {
            !kept.contains(known.uid.as_str())
                && !seen.doubts.contains_key(&known.key)
                && !stuck.iter().any(|live| live.uid() == known.uid)
        };
        for known in children.iter().cloned().chain(pods.iter().map(Known::from)).filter(has_gone) {
            if self.going.insert(known.uid.clone()) {
                let item =
                    Action::Delete.on(&known.key).because(format!("it goes with {instance}"));
                task.journal.add(Item { uid: Some(known.uid), ..item });
            }
        }
        for (key, doubt) in &seen.doubts {
            self.cannot(Action::Blocked.on(key).because(Hold::Doubt(doubt.to_string())));
        }
        Ok(stuck.is_empty() && self.obstacles.len() == obstacles)
    }

    /// A refusal stands in the way of that one object, and the sweep goes on.
    fn unless_refused<T>(
        &mut self,
        key: &ObjectKey,
        result: Result<T, Failure>,
    ) -> Result<Option<T>, Failure> {
        match result {
            Err(failure) if matches!(failure.code, Code::Denied | Code::Rejected) => {
                let why = format!("{}: {}", failure.message, failure.evidence.join("; "));
                self.cannot(Action::Blocked.on(key).because(why));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Why a child that outlived its instance must stay.
    async fn objection(&self, child: &Live, is_still_its: bool) -> Result<Option<String>, Failure> {
        if self.is_preview() || locked(&self.waivers).name(&child.key) {
            return Ok(None);
        }
        let moved = (!is_still_its).then(|| "it is no longer that instance's child".to_owned());
        match moved.or_else(|| kro::marked_against_deletion(child, &self.task.stack)) {
            None => self.guard().occupancy(child).await,
            objection => Ok(objection),
        }
    }
}
