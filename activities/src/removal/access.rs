//! The last step of a teardown that runs on rights which the stack itself grants.
//!
//! Deleting any one of those objects may end the right to delete the rest, or the record. So the
//! rest are made dependants of one binding, the record goes, and then that binding: the garbage
//! collector does what is left. A crash in between leaves marks, by which a retry finds them.

use super::Removal;
use super::settle::Clearance;
use crate::session::Session;
use crate::survey::survey;
use serde_json::{Value, json};
use slipway_contract::failure::{Code, Failure};
use slipway_policy::identity::{GroupKind, NAMESPACE, ObjectKey, SERVICE_ACCOUNT, StackId};
use slipway_policy::live::{FieldsEntry, Live};
use slipway_policy::removal::{Hold, Phase, is_structural};
use std::collections::BTreeSet;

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

fn is_binding(kind: &GroupKind) -> bool {
    kind.is_built_in() && kind.kind.ends_with("RoleBinding")
}

/// Whether its one owner is a binding that the stack put there by a patch, and not by a manifest.
fn is_chained(live: &Live, stack: &StackId) -> bool {
    let wrote_owners = |entry: &FieldsEntry| {
        entry.manager == stack.manager()
            && entry.operation == "Update"
            && entry.fields()["f:metadata"].get("f:ownerReferences").is_some()
    };
    matches!(&live.meta.owner_references[..], [owner] if is_binding(&owner.group_kind()))
        && live.meta.managed_fields.iter().any(wrote_owners)
}

impl Removal<'_> {
    /// Returns false, having changed nothing, if anything is to stay. The phase then runs as any other.
    pub(super) async fn give_up_access(&mut self, session: &Session) -> Result<bool, Failure> {
        self.phase = Some(Phase::Access);
        if self.inventory.values().any(|entry| entry.phase != self.phase) {
            return Ok(false);
        }
        let task = self.task;
        let seen = survey(task, &self.catalog, self.inventory.keys().collect()).await?;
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
        anchors.sort_by_key(|live| (is_binding(&live.key.kind), live.key.is(NAMESPACE)));
        for (deleted, anchor) in anchors.into_iter().enumerate() {
            match self.delete_unrecorded(anchor, |_| true).await {
                // The dry run passed, so the rights have gone with an earlier one.
                Err(failure) if deleted > 0 && failure.code == Code::Denied => {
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
                self.holds
                    .extend(others.map(|other| (other.key.clone(), Hold::After(live.key.clone()))));
                break;
            }
        }
        Ok(())
    }

    /// After a last step that was cut short, deleting a binding would take its dependants past
    /// every gate, a namespace among them. So they are set free first.
    pub(super) async fn undo_chains(&self, leaving: &BTreeSet<ObjectKey>) -> Result<(), Failure> {
        if self.is_preview() || !leaving.iter().any(|key| is_binding(&key.kind)) {
            return Ok(());
        }
        let chainable = |key: &&ObjectKey| {
            key.is(NAMESPACE) || key.is(SERVICE_ACCOUNT) || is_structural(&key.kind)
        };
        let keys = self.inventory.keys().filter(chainable).collect();
        let seen = survey(self.task, &self.catalog, keys).await?;
        for live in seen.live.values() {
            if is_chained(live, &self.task.stack) {
                self.set_owners(live, Value::Null).await?;
            }
        }
        Ok(())
    }

    async fn chain(&self, live: &Live, anchor: &Live) -> Result<(), Failure> {
        let owner = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": anchor.key.kind.kind,
            "name": anchor.key.name,
            "uid": anchor.uid(),
        });
        self.set_owners(live, json!([owner])).await
    }

    async fn set_owners(&self, live: &Live, owners: Value) -> Result<(), Failure> {
        let patch = json!({"metadata": {
            "uid": live.uid(),
            "resourceVersion": live.meta.resource_version,
            "ownerReferences": owners,
        }});
        let (api, manager) = (self.api(&live.key.kind)?, self.task.stack.manager());
        let patched = self.task.cluster.merge(&api, &live.key, &patch, &manager).await;
        patched.map(drop).map_err(|error| match error.is_stale() {
            true => Code::Interrupted.because(format!("{} changed, and is judged again", live.key)),
            false => error.during(format!("set the owner of {}", live.key)),
        })
    }
}
