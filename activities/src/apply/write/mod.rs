//! Writes objects to the cluster: one object here, and a whole wave in `stages`.

mod stages;
mod versions;

pub use stages::{WaveEnding, WaveWriter};

use super::preflight::pass_on_warnings;
use crate::cluster::{Api, ApplyMode, Error};
use crate::removal::Replacement;
use crate::task::Task;
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::item::Action;
use slipway_policy::apply::cause::Cause;
use slipway_policy::apply::change::{Change, Decision, Method};
use slipway_policy::apply::edit::Edit;
use slipway_policy::apply::update::exposes_secret;
use slipway_policy::apply::{Applier, handover};
use slipway_policy::bundle::Bundle;
use slipway_policy::catalog::Catalog;
use slipway_policy::inventory::Inventory;
use slipway_policy::live::Live;
use slipway_policy::marks;
use slipway_policy::object::Object;
use slipway_policy::refusal::Contested;
use slipway_policy::removal::Hold;
use versions::retire_versions;

/// The number of tries that send a resourceVersion. After these, an object whose status keeps
/// changing is written with only its UID as a precondition.
const GUARDED_TRIES: usize = 6;
const MOST_TRIES: usize = 20;

/// Creates, updates or replaces single objects, as preflight has decided.
pub struct Writer<'a> {
    pub task: &'a Task,
    pub applier: &'a Applier,
    pub catalog: &'a Catalog,
    pub bundle: &'a Bundle,
    pub inventory: &'a Inventory,
}

impl Writer<'_> {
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
            Ok(Some(live)) => Ok(Some(self.scrub(&api, live).await)),
            Ok(None) => Ok(None),
            Err(error) if error.is_stale() => Ok(None),
            Err(Error::Refused(refusal)) => {
                Err(Cause::of(manifest, &refusal).failed_write(change.key))
            }
            Err(error) => Err(error.during(format!("apply {}", change.key))),
        }
    }

    async fn apply(&self, api: &Api, body: &Object, force: bool) -> Result<Live, Error> {
        let reply = self
            .task
            .cluster
            .apply(api, body, &self.applier.manager, ApplyMode { force, dry_run: false })
            .await?;
        pass_on_warnings(self.task, body, &reply.warnings);
        reply.live(api)
    }

    async fn create(
        &self,
        api: &Api,
        manifest: &Object,
        method: &Method,
    ) -> Result<Option<Live>, Error> {
        let mut body = method.findings.without_ignored_nulls(self.applier.creating(manifest));
        match self.apply(api, &body, false).await {
            // When two creates race, the loser may get a conflict instead of "already exists".
            Err(error) if error.has_code(409) => Ok(None),
            Err(Error::Refused(refusal)) if refusal.rejects_create_only() => {
                body.remove("/metadata", "resourceVersion");
                let created =
                    self.task.cluster.create_as(api, &body, &self.applier.manager).await?;
                let method = Method {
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
    ) -> Result<Option<Live>, Error> {
        let Self { task, bundle, inventory, .. } = *self;
        match (Replacement { task, bundle, inventory, live })
            .delete()
            .await
            .map_err(Error::Halted)?
        {
            Ok(_) => {}
            // The next pass checks the object again, and reports why it is kept.
            Err(hold) if !matches!(hold, Hold::Refused(_)) => return Ok(None),
            Err(refused) => {
                let failure = Code::Denied.because(format!("could not replace {}", live.key));
                return Err(Error::Halted(failure.showing([refused])));
            }
        }
        self.create(api, manifest, &Method::default()).await
    }

    async fn update(
        &self,
        api: &Api,
        manifest: &Object,
        seen: &Live,
        method: &Method,
    ) -> Result<Option<Live>, Error> {
        if let Some(retirement) = &method.retirement {
            retire_versions(self.task, self.catalog, manifest, retirement).await?;
        }
        let mut findings = method.findings.clone();
        for tries in 0..MOST_TRIES {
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
                let edit =
                    Edit::new(self.applier, self.catalog, manifest, &current, findings.clone());
                self.edit(api, &edit, live, tries < GUARDED_TRIES).await
            } else {
                let inherited = handover::inherited_managers(self.applier, seen);
                let may_force =
                    |contested: &[Contested]| self.applier.may_force(contested, &inherited);
                self.apply_over(api, self.applier.updating(manifest, seen), seen, true, may_force)
                    .await
            };
            match result {
                Err(error) if error.is_stale() || error.has_code(404) => {}
                // Someone has written the object at another API version since the dry run.
                Err(Error::Refused(refusal)) if refusal.is_about_other_version() => {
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
        edit: &Edit<'_>,
        mut live: Live,
        is_early: bool,
    ) -> Result<Live, Error> {
        let body = edit.body();
        if let Some(entries) = edit.handover(&body).entries {
            let patch = handover::patch(&live, &entries);
            live = self.task.cluster.merge(api, &live.key, &patch, &self.applier.manager).await?;
        }
        let is_guarded = is_early
            || !edit.is_plain(&body)
            || live.key.kind.is_definition()
            || !marks::belongs_to(&live, &self.applier.stack);
        self.apply_over(api, body, &live, is_guarded, |contested| edit.may_force(contested)).await
    }

    /// Applies to an existing object, and again with force if `may_force` accepts the conflicts.
    /// With `is_guarded`, the live resourceVersion is a precondition.
    async fn apply_over(
        &self,
        api: &Api,
        bare: Object,
        live: &Live,
        is_guarded: bool,
        may_force: impl Fn(&[Contested]) -> bool,
    ) -> Result<Live, Error> {
        let mut guarded = bare.clone();
        guarded.set(&["metadata", "resourceVersion"], live.meta.resource_version.as_str());
        let result = self.apply(api, if is_guarded { &guarded } else { &bare }, false).await;
        if !may_force(&result.as_ref().err().map(Error::contested).unwrap_or_default()) {
            return result;
        }
        // The resourceVersion ensures that only the conflicts that were seen are forced.
        let is_guarded = is_guarded || !self.applier.force_conflicts;
        self.apply(api, if is_guarded { &guarded } else { &bare }, true).await
    }

    /// Removes a Secret's last-applied annotation.
    async fn scrub(&self, api: &Api, live: Live) -> Live {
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
