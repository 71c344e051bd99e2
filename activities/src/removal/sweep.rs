//! What kro leaves behind.

use super::Removal;
use crate::cluster::{Api, Filter};
use crate::concurrently::locked;
use crate::survey::survey;
use slipway_contract::failure::Failure;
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
        let (mut left, mut kept) = (Vec::new(), BTreeSet::new());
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
                    self.delete_unrecorded(live, is_still_its).await?;
                    left.push(live.clone());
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
            let listed = task
                .cluster
                .list_live(&Api::known(POD), &filter)
                .await
                .map_err(|error| error.during(format!("find the pods of {}", job.key)))?;
            for pod in listed
                .into_iter()
                .filter(|pod| kro::marked_against_deletion(pod, &task.stack).is_none())
                .collect::<Vec<_>>()
            {
                self.delete_unrecorded(&pod, |_| true).await?;
                pods.push(pod);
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
        for (key, doubt) in seen.doubts.iter().filter(|_| !self.escapes.forget).collect::<Vec<_>>()
        {
            self.block(Action::Blocked.on(key).because(Hold::Doubt(doubt.to_string())));
        }
        Ok(stuck.is_empty() && (seen.doubts.is_empty() || self.escapes.forget))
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
