//! Writes objects to the cluster: one object here, and a whole wave in `stages`.

mod stages;
mod versions;

pub use stages::{WaveWriteOutcome, WaveWriter};

use super::preflight::report_server_warnings;
use crate::cluster::{Api, ApplyMode, ClusterError};
use crate::removal::Replacement;
use crate::task::StackTask;
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::item::Action;
use slipway_policy::apply::cause::RefusalCause;
use slipway_policy::apply::change::{Change, Decision, WriteMethod};
use slipway_policy::apply::edit::UpdateRequest;
use slipway_policy::apply::update::exposes_secret;
use slipway_policy::apply::{Applier, handover};
use slipway_policy::bundle::Bundle;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::kubernetes::refusal::FieldConflict;
use slipway_policy::removal::KeepReason;
use slipway_policy::stack::inventory::Inventory;
use slipway_policy::stack::marks;
use versions::retire_versions;

/// The number of tries that send a resourceVersion. After these, an object whose status keeps
/// changing is written with only its UID as a precondition.
const TRIES_WITH_RESOURCE_VERSION: usize = 6;
const MAX_TRIES: usize = 20;

/// Creates, updates or replaces single objects, as preflight has decided.
pub struct ObjectWriter<'a> {
    pub task: &'a StackTask,
    pub applier: &'a Applier,
    pub catalog: &'a Catalog,
    pub bundle: &'a Bundle,
    pub inventory: &'a Inventory,
}

impl ObjectWriter<'_> {
    /// Carries out one change. Returns `None`, without writing, if the object has changed since
    /// preflight.
    pub async fn write(&self, change: &Change<'_>) -> Result<Option<Live>, Failure> {
        let manifest = &change.manifest.parse();
        let (Some(api), Decision::Write(write)) =
            (Api::for_manifest(self.catalog, manifest), &change.decision)
        else {
            return Ok(None);
        };
        let result = match &change.live {
            None => self.create(&api, manifest, &write.method).await,
            Some(live) if write.action == Action::Replace => {
                self.replace(&api, manifest, live).await
            }
            Some(live) => self.update(&api, manifest, live, &write.method).await,
        };
        match result {
            Ok(Some(live)) => Ok(Some(self.remove_last_applied(&api, live).await)),
            Ok(None) => Ok(None),
            Err(error) if error.is_stale() => Ok(None),
            Err(ClusterError::Refused(refusal)) => {
                Err(RefusalCause::of(manifest, &refusal).failed_write(change.key))
            }
            Err(error) => Err(error.into_failure(format!("apply {}", change.key))),
        }
    }

    async fn apply(&self, api: &Api, body: &Object, force: bool) -> Result<Live, ClusterError> {
        let reply = self
            .task
            .cluster
            .apply(api, body, &self.applier.manager, ApplyMode { force, dry_run: false })
            .await?;
        report_server_warnings(self.task, body, &reply.warnings);
        reply.live(api)
    }

    async fn create(
        &self,
        api: &Api,
        manifest: &Object,
        method: &WriteMethod,
    ) -> Result<Option<Live>, ClusterError> {
        let mut body = method.findings.without_ignored_nulls(self.applier.create_request(manifest));
        match self.apply(api, &body, false).await {
            // When two creates race, the loser may get a conflict instead of "already exists".
            Err(error) if error.has_code(409) => Ok(None),
            Err(ClusterError::Refused(refusal)) if refusal.rejects_create_only() => {
                body.remove("/metadata", "resourceVersion");
                let created =
                    self.task.cluster.create_as(api, &body, &self.applier.manager).await?;
                let method = WriteMethod {
                    findings: method.findings.clone(),
                    needs_read: true,
                    retirement: None,
                };
                self.update(api, manifest, &created, &method).await
            }
            other => other.map(Some),
        }
    }

    async fn replace(
        &self,
        api: &Api,
        manifest: &Object,
        live: &Live,
    ) -> Result<Option<Live>, ClusterError> {
        let Self { task, bundle, inventory, .. } = *self;
        match (Replacement { task, bundle, inventory, live })
            .delete()
            .await
            .map_err(ClusterError::Halted)?
        {
            Ok(_) => {}
            // The next pass checks the object again, and reports why it is kept.
            Err(keep_reason) if !matches!(keep_reason, KeepReason::Refused(_)) => return Ok(None),
            Err(refused) => {
                let failure = Code::Denied.because(format!("could not replace {}", live.key));
                return Err(ClusterError::Halted(failure.with_evidence([refused])));
            }
        }
        self.create(api, manifest, &WriteMethod::default()).await
    }

    async fn update(
        &self,
        api: &Api,
        manifest: &Object,
        seen: &Live,
        method: &WriteMethod,
    ) -> Result<Option<Live>, ClusterError> {
        if let Some(retirement) = &method.retirement {
            retire_versions(self.task, self.catalog, manifest, retirement).await?;
        }
        let mut findings = method.findings.clone();
        for tries in 0..MAX_TRIES {
            let result = if method.needs_read || tries > 0 {
                let Some(current) = self.task.cluster.get_key(api, &seen.key).await? else {
                    return Ok(None);
                };
                let live = Live::of(&current);
                if !self.applier.is_as_seen(seen, &live)
                    && !self.applier.is_ours_by_now(seen, &live)
                {
                    return Ok(None);
                }
                let edit = UpdateRequest::new(
                    self.applier,
                    self.catalog,
                    manifest,
                    &current,
                    findings.clone(),
                );
                self.edit(api, &edit, live, tries < TRIES_WITH_RESOURCE_VERSION).await
            } else {
                let inherited = handover::inherited_managers(self.applier, seen);
                let may_force =
                    |contested: &[FieldConflict]| self.applier.may_force(contested, &inherited);
                self.apply_to_existing(
                    api,
                    self.applier.update_request(manifest, seen),
                    seen,
                    true,
                    may_force,
                )
                .await
            };
            match result {
                Err(error) if error.is_stale() || error.has_code(404) => {}
                // Someone has written the object at another API version since the dry run.
                Err(ClusterError::Refused(refusal)) if refusal.is_about_other_version() => {
                    findings.misfits_other_version = true;
                }
                other => return other.map(Some),
            }
        }
        Ok(None)
    }

    /// Patches `managedFields` if the edit takes fields over, and then applies it.
    async fn edit(
        &self,
        api: &Api,
        edit: &UpdateRequest<'_>,
        mut live: Live,
        is_early: bool,
    ) -> Result<Live, ClusterError> {
        let body = edit.body();
        if let Some(entries) = edit.handover(&body).entries {
            let patch = handover::patch(&live, &entries);
            live = self.task.cluster.merge(api, &live.key, &patch, &self.applier.manager).await?;
        }
        let is_guarded = is_early
            || !edit.is_plain(&body)
            || live.key.kind.is_definition()
            || !marks::belongs_to(&live, &self.applier.stack);
        self.apply_to_existing(api, body, &live, is_guarded, |contested| edit.may_force(contested))
            .await
    }

    /// Applies to an existing object, and again with force if `may_force` accepts the conflicts.
    /// With `is_guarded`, the live resourceVersion is a precondition.
    async fn apply_to_existing(
        &self,
        api: &Api,
        bare: Object,
        live: &Live,
        is_guarded: bool,
        may_force: impl Fn(&[FieldConflict]) -> bool,
    ) -> Result<Live, ClusterError> {
        let mut guarded = bare.clone();
        guarded.set(&["metadata", "resourceVersion"], live.meta.resource_version.as_str());
        let result = self.apply(api, if is_guarded { &guarded } else { &bare }, false).await;
        if !may_force(
            &result.as_ref().err().map(ClusterError::conflicting_fields).unwrap_or_default(),
        ) {
            return result;
        }
        // The resourceVersion ensures that only the conflicts that were seen are forced.
        let is_guarded = is_guarded || !self.applier.force_conflicts;
        self.apply(api, if is_guarded { &guarded } else { &bare }, true).await
    }

    /// Removes a Secret's last-applied annotation.
    async fn remove_last_applied(&self, api: &Api, live: Live) -> Live {
        if !exposes_secret(&live) {
            return live;
        }
        let patch =
            json!({"metadata": {"uid": live.uid(), "annotations": {marks::LAST_APPLIED: null}}});
        self.task.cluster.merge(api, &live.key, &patch, &self.applier.manager).await.unwrap_or_else(|error| {
            let why = error.refusal().map_or("no answer".to_owned(), |refusal| format!("HTTP {}", refusal.code));
            self.task.journal.warn(format!("{}: its last-applied annotation holds plain values, and could not be removed ({why})", live.key));
            live
        })
    }
}
