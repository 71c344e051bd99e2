//! The last step of a teardown that runs on rights which the stack itself grants.
//!
//! Deleting any one of those objects may end the right to delete the rest, or the record. So the
//! rest are made dependants of one binding, the record goes, and then that binding: the garbage
//! collector does what is left. A crash in between leaves marks, by which a retry finds them.

use super::Removal;
use super::settle::Clearance;
use crate::session::Session;
use serde_json::json;
use slipway_contract::failure::Failure;
use slipway_policy::identity::NAMESPACE;
use slipway_policy::live::Live;
use slipway_policy::removal::Phase;

/// The binding that can own `live`: a cluster-wide one, or else one in its namespace.
fn anchor_for<'a>(live: &Live, objects: &'a [Live]) -> Option<&'a Live> {
    let local = |other: &&Live| {
        other.key.kind.kind == "RoleBinding" && other.key.namespace == live.key.namespace
    };
    objects
        .iter()
        .find(|other| other.key.kind.kind == "ClusterRoleBinding")
        .or_else(|| objects.iter().find(local))
}

impl Removal<'_> {
    /// Returns false, having changed nothing, if anything is to stay. The phase then runs as any other.
    pub(super) async fn give_up_access(&mut self, session: &Session) -> Result<bool, Failure> {
        self.phase = Some(Phase::Access);
        if self.inventory.values().any(|entry| entry.phase != self.phase) {
            return Ok(false);
        }
        let task = self.task;
        let seen =
            crate::survey::survey(task, &self.catalog, self.inventory.keys().collect()).await?;
        let (mut objects, mut staying) = (Vec::new(), Vec::new());
        for live in seen.live.into_values() {
            match self.clearance(&live, false).await? {
                Clearance::Go(_) => objects.push(live),
                Clearance::Stay(hold) if hold.ends_our_claim() || self.escapes.forget => {
                    staying.push(live)
                }
                Clearance::Stay(_) | Clearance::Awaiting(_) => return Ok(false),
            }
        }
        for live in &objects {
            task.cluster.rehearse_delete(&self.api(&live.key.kind)?, live).await.or_else(
                |error| {
                    if error.has_code(409) {
                        Ok(())
                    } else {
                        Err(error.during(format!("delete {}", live.key)))
                    }
                },
            )?;
        }
        self.remove_in_order(staying).await?;
        let mut anchors = Vec::new();
        for live in &objects {
            match anchor_for(live, &objects).filter(|anchor| anchor.uid() != live.uid()) {
                Some(anchor) => self.chain(live, anchor).await?,
                None => anchors.push(live),
            }
        }
        session.remove_record().await?;
        anchors
            .sort_by_key(|live| (live.key.kind.kind.ends_with("Binding"), live.key.is(NAMESPACE)));
        for anchor in anchors {
            match self.delete_unrecorded(anchor, |_| true).await {
                // The dry run passed, so the rights have gone since, with the delete or the one before.
                Err(failure) if failure.code == slipway_contract::failure::Code::Denied => {
                    task.journal.warn(format!("{} may remain: {failure}", anchor.key))
                }
                other => other?,
            }
        }
        objects.iter().for_each(|live| {
            self.count_as_deleted(live, "the teardown's own access, which goes last", false)
        });
        Ok(true)
    }

    /// If any of it must stay, all of it does, or nobody could finish the job.
    pub(super) async fn hold_access_together(&mut self, present: &[Live]) -> Result<(), Failure> {
        self.hold_behind_what_stays(Phase::Access, present);
        for live in present
            .iter()
            .filter(|_| self.holds.is_empty() && !self.escapes.forget)
            .collect::<Vec<_>>()
        {
            if matches!(self.clearance(live, false).await?, Clearance::Stay(hold) if !hold.ends_our_claim())
            {
                let others = present.iter().filter(|other| other.key != live.key);
                self.holds.extend(others.map(|other| {
                    (other.key.clone(), slipway_policy::removal::Hold::After(live.key.clone()))
                }));
                break;
            }
        }
        Ok(())
    }

    async fn chain(&self, live: &Live, anchor: &Live) -> Result<(), Failure> {
        let owner = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": anchor.key.kind.kind, "name": anchor.key.name, "uid": anchor.uid()});
        let patch = json!({"metadata": {"uid": live.uid(), "resourceVersion": live.meta.resource_version, "ownerReferences": [owner]}});
        let chained = self
            .task
            .cluster
            .merge(&self.api(&live.key.kind)?, &live.key, &patch, &self.task.stack.manager())
            .await;
        chained.map(drop).map_err(|error| match error.is_stale() {
            true => slipway_contract::failure::Code::Interrupted
                .because(format!("{} changed, and is judged again", live.key)),
            false => error.during(format!("hand {} to the garbage collector", live.key)),
        })
    }
}
