//! Checks for problems that a dry run does not detect, or does not explain.

use super::DryRunner;
use crate::apply::preflight::Preflight;
use crate::cluster::{Api, ClusterError, Filter};
use slipway_policy::apply::admission;
use slipway_policy::apply::cause::RefusalCause;
use slipway_policy::apply::change::Change;
use slipway_policy::apply::excuse::share_an_allocation;
use slipway_policy::apply::narrowing::{is_narrowed, lost_fields, surviving_parts};
use slipway_policy::apply::versions::{self, CrdHazard};
use slipway_policy::identity::{CRD, NAMESPACE, ObjectKey, SERVICE};
use slipway_policy::kubernetes::catalog::ResourceScope;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::kubernetes::refusal::Refusal;
use std::collections::BTreeSet;

impl DryRunner<'_, '_> {
    /// Refuses an object if all its `ownerReferences` are stale, since it would be
    /// garbage-collected. That is typical of a manifest exported from another cluster.
    pub(super) async fn check_stale_owners(
        &self,
        change: &Change<'_>,
    ) -> Result<Option<RefusalCause>, ClusterError> {
        let task = self.preflight.task;
        let owners = Live::of(&change.manifest).meta.owner_references;
        let mut stale = Vec::new();
        for owner in &owners {
            let Some(resource) = self.round.catalog.get(&owner.group_kind()) else { continue };
            let namespace =
                change.key.namespace().filter(|_| resource.scope == ResourceScope::Namespaced);
            let key = resource.kind.named(namespace, &owner.name);
            match task.cluster.get_live(&Api::of(resource), &key).await {
                Ok(Some(live)) if live.uid() == owner.uid => {}
                Ok(_) => stale.push(key),
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => task.journal.warn(format!(
                    "{} is deleted unless its owner {key} exists, which cannot be read: {error}",
                    change.key
                )),
            }
        }
        // The garbage collector keeps an object for as long as one of its owners exists.
        if stale.len() == owners.len() {
            return Ok(stale.pop().map(RefusalCause::StaleOwner));
        }
        for owner in stale {
            task.journal
                .warn(format!("{}: its owner {owner} does not exist under that UID", change.key));
        }
        Ok(None)
    }

    /// Finds schema errors in an object whose namespace does not exist yet.
    pub(super) async fn check_schema_early(&self, change: &Change<'_>) -> Option<RefusalCause> {
        if !self.preflight.checks_ahead || !self.round.lacks_only_namespace(change) {
            return None;
        }
        let api = Api::for_manifest(self.round.catalog, &change.manifest)?;
        let body = self.preflight.applier.create_request(&change.manifest);
        let error = self.dry_run(&api, &body, false).await.err()?;
        error
            .refusal()
            .filter(|it| it.is_about_schema())
            .map(|it| RefusalCause::of(&change.manifest, it))
    }

    /// Warns of a webhook that would block writes to the record whenever it is down.
    pub(super) async fn warn_of_lockout(&self, change: &Change<'_>) {
        let task = self.preflight.task;
        if !admission::can_block_secrets(&change.manifest) {
            return;
        }
        let home = ObjectKey::of(NAMESPACE, None, task.stack.record_namespace.as_str());
        let live = task.cluster.get_live(&Api::known(NAMESPACE), &home).await.ok().flatten();
        let labels = live.map(|it| it.meta.labels).unwrap_or_default();
        if let Some(webhook) =
            admission::webhook_blocking_record(&change.manifest, &task.stack, labels)
        {
            task.journal.warn(format!(
                "{}: while its webhook {webhook} is down, no record in namespace {} can be written; \
                 leave that namespace out with a namespaceSelector",
                change.key, home.name
            ));
        }
    }

    /// Finds the Service, no longer declared, that still holds the address or port that this object
    /// asks for.
    pub(super) async fn find_service_holding_allocation(
        &self,
        change: &Change<'_>,
        refusal: &Refusal,
    ) -> Option<RefusalCause> {
        let declared = &self.preflight.bundle.objects;
        for key in
            self.round.inventory.keys().filter(|it| it.is(SERVICE) && !declared.contains_key(it))
        {
            if let Ok(Some(old)) =
                self.preflight.task.cluster.get_key(&Api::known(SERVICE), key).await
                && share_an_allocation(&change.manifest, &old)
            {
                return Some(RefusalCause::HeldByDropped {
                    holder: key.clone(),
                    said: refusal.to_string(),
                });
            }
        }
        None
    }

    /// Checks whether a CRD's update would make existing objects unreachable, or lose their data.
    pub(super) async fn check_crd_update(
        &self,
        current: &Object,
        next: &Object,
    ) -> Result<Option<CrdHazard>, ClusterError> {
        if !current.is(CRD) {
            return Ok(None);
        }
        let Some(stranding) = versions::crd_hazard(current, next) else {
            return self.check_dropped_crd_fields(current, next).await;
        };
        if stranding == CrdHazard::NothingServed {
            let Some(api) = Api::defined_by(current) else { return Ok(None) };
            let cluster = &self.preflight.task.cluster;
            let listed = cluster.list_live_if_few(&api, &Filter::default(), 1).await;
            if listed.is_ok_and(|few| few.is_some_and(|all| all.is_empty())) {
                return Ok(None);
            }
        }
        Ok(Some(stranding))
    }

    /// Checks whether a CRD's new schema drops fields that existing objects use.
    async fn check_dropped_crd_fields(
        &self,
        current: &Object,
        next: &Object,
    ) -> Result<Option<CrdHazard>, ClusterError> {
        let Preflight { task, bundle, applier, .. } = self.preflight;
        if !is_narrowed(current, next) {
            return Ok(None);
        }
        let Some(api) = Api::defined_by(current) else {
            return Ok(Some(CrdHazard::Unchecked("it serves no version".to_owned())));
        };
        let objects = match task.cluster.list(&api, &Filter::default()).await {
            Ok(objects) => objects,
            // A CRD that was never established has no objects.
            Err(error) if error.has_code(404) => return Ok(None),
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => return Ok(Some(CrdHazard::Unchecked(error.to_string()))),
        };
        let mut users = Vec::new();
        let mut fields = BTreeSet::new();
        for stored in objects {
            let key = stored.key();
            let manifest = bundle.objects.get(&key).map(|manifest| manifest.parse());
            let parts = surviving_parts(applier, stored, manifest);
            let lost: Vec<String> =
                parts.iter().flat_map(|part| lost_fields(current, next, part)).collect();
            users.extend((!lost.is_empty()).then_some(key));
            fields.extend(lost);
        }
        Ok((!users.is_empty()).then_some(CrdHazard::FieldsDropped { users, fields }))
    }
}
