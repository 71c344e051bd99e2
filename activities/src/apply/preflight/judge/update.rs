//! Decides what an apply would do to an object that already exists.

use super::{DryRunError, DryRunner};
use crate::apply::preflight::Preflight;
use crate::cluster::{Api, ApiRequest, ClusterError};
use crate::removal::Replacement;
use slipway_policy::apply::cause::RefusalCause;
use slipway_policy::apply::change::{Change, Decision, Write, WriteMethod};
use slipway_policy::apply::claim::ToolClaim;
use slipway_policy::apply::edit::{DryRunFindings, UpdateRequest};
use slipway_policy::apply::handover::FieldHandover;
use slipway_policy::apply::versions::VersionRemoval;
use slipway_policy::apply::{TakeOver, diff, jobs, replace, update};
use slipway_policy::identity::{CRD, ObjectKey, SECRET};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::kubernetes::refusal::{FieldConflict, Refusal};
use slipway_policy::masking::Redactor;
use slipway_policy::removal::KeepReason;
use slipway_policy::report::item::Action;

const RESOURCE_VERSION_POINTER: &str = "/metadata/resourceVersion";

/// The request, the field conflicts and the response of an object's last dry run.
struct DryRunAttempt {
    body: Object,
    contested: Vec<FieldConflict>,
    answer: Result<Object, ClusterError>,
}

impl<'a> DryRunner<'_, 'a> {
    pub(super) async fn dry_run_update(
        &self,
        api: &Api,
        change: &mut Change<'a>,
    ) -> Result<Decision<'a>, DryRunError> {
        let Preflight { task, applier, .. } = self.preflight;
        let Some(current) = task.cluster.get_key(api, change.key).await? else {
            return Ok(Decision::Stale);
        };
        let live = Live::of(&current);
        if !change.live.as_ref().is_some_and(|seen| applier.is_as_seen(seen, &live)) {
            return Ok(Decision::Stale);
        }
        change.live = Some(live.clone());
        if current.is(SECRET) {
            // Mask the Secret's current values. They are still in use, and other objects' diffs may
            // quote them.
            task.journal.add_redactor(Redactor::of([&current]));
        }
        let manifest: &Object = &change.manifest;
        if applier.reruns_jobs_failed_by.is_some_and(|time| jobs::had_failed_by(&current, time))
            && let Some(decision) = self.dry_run_rerun(api, change, &live).await?
        {
            return Ok(decision);
        }
        let findings = DryRunFindings::of_current(applier, manifest, &current);
        let mut edit =
            UpdateRequest::new(applier, self.round.catalog, manifest, &current, findings);
        let DryRunAttempt { body, mut contested, answer } =
            self.dry_run_until_stable(api, &mut edit).await;
        if let Some(stranding) = self.check_crd_update(&current, &body).await? {
            return Ok(Decision::Refused(RefusalCause::Stranding(stranding)));
        }
        let handover = edit.handover(&body);
        let before = match &answer {
            Ok(result) => self.reread_at_dry_run_version(api, &current, result).await?,
            Err(_) => None,
        };
        let before = before.as_ref().unwrap_or(&current);
        let is_same = self.round.is_same_manifest(change);
        if handover.entries.is_none()
            && answer.as_ref().is_ok_and(|it| edit.is_no_op(before, it, is_same))
        {
            return Ok(update::no_op(applier, change, &live));
        }
        let result = if handover.unifies_versions {
            contested = handover.conflicts(&body, &current);
            if !contested.is_empty() && !edit.may_force(&contested) {
                return Ok(Decision::Refused(RefusalCause::FieldConflict(contested)));
            }
            let result =
                self.dry_run_as_update(api, handover.predict_result(&body, &current, None)).await;
            if is_same && result.as_ref().is_ok_and(|it| diff::has_same_contents(before, it)) {
                return Ok(update::no_op(applier, change, &live));
            }
            result
        } else {
            self.predict_after_handover(api, &handover, &body, &current, answer).await
        };
        let result = match result {
            Err(ClusterError::Refused(refusal)) if refusal.is_immutable() => {
                return self.dry_run_replace(api, change, &live, &refusal).await;
            }
            other => other?,
        };
        if let Some(cause) = self.check_kro_deletes(Some(before), &result).await? {
            return Ok(Decision::Refused(cause));
        }
        if let Some(claim) = update::adopted_from_helm(applier, &live).map(ToolClaim::Helm)
            && applier.take_over != TakeOver::Nothing
            && !self.preflight.is_predecessor(&claim)
        {
            task.journal.warn(format!(
                "{} is part of {claim}: `helm uninstall` would still delete it",
                live.key
            ));
        }
        for warning in handover.warnings(&body) {
            task.journal.warn(format!("{}: {warning}", live.key));
        }
        let method = WriteMethod {
            needs_read: handover.entries.is_some() || !edit.is_plain(&body),
            retirement: VersionRemoval::between(&current, &body).filter(|_| current.is(CRD)),
            findings: edit.findings,
        };
        let changes =
            diff::summarised(diff::changes(before, &result), self.preflight.bundle.objects.len());
        Ok(update::describe(applier, &live, changes, &contested, method).into())
    }

    /// Dry-runs the edit, and repeats that for as long as the response shows how to correct the
    /// request.
    async fn dry_run_until_stable(&self, api: &Api, edit: &mut UpdateRequest<'_>) -> DryRunAttempt {
        loop {
            let body = edit.body();
            let mut answer = self.dry_run(api, &body, false).await;
            let contested =
                answer.as_ref().err().map(ClusterError::conflicting_fields).unwrap_or_default();
            if !contested.is_empty() {
                if edit.learn_from_conflict(&body, &contested) {
                    continue;
                }
                let forced = self.dry_run(api, &body, true).await;
                if edit.may_force(&contested) {
                    answer = forced;
                } else if forced.is_ok_and(|forced| edit.learn_from_force(&contested, &forced)) {
                    continue;
                }
            }
            let has_learnt = match &answer {
                Ok(result) => edit.learn_from_response(&body, Ok(result)),
                Err(error) => {
                    error.refusal().is_some_and(|it| edit.learn_from_response(&body, Err(it)))
                }
            };
            if !has_learnt {
                return DryRunAttempt { body, contested, answer };
            }
        }
    }

    /// Predicts the object that the apply will leave once the stack has taken over its fields from
    /// other field managers.
    async fn predict_after_handover(
        &self,
        api: &Api,
        handover: &FieldHandover,
        body: &Object,
        current: &Object,
        answer: Result<Object, ClusterError>,
    ) -> Result<Object, ClusterError> {
        let is_invalid = |error: &ClusterError| error.refusal().is_some_and(Refusal::is_invalid);
        let fallback = match answer {
            _ if handover.entries.is_none() => return answer,
            Ok(result) if !handover.drops_more => {
                return Ok(handover.predict_result(body, current, Some(result)));
            }
            Ok(result) => Ok(handover.predict_result(body, current, Some(result))),
            // Do not check this as an update, which would silently drop a mistyped field.
            Err(error)
                if !is_invalid(&error) || error.refusal().is_some_and(Refusal::is_about_schema) =>
            {
                return Err(error);
            }
            // The invalid fields may be the very ones that the handover removes.
            Err(error) => Err(error),
        };
        let foreseen = fallback
            .as_ref()
            .map_or_else(|_| handover.predict_result(body, current, None), Object::clone);
        match self.dry_run_put(api, foreseen, &Live::of(current)).await {
            // Without the server's defaults, the diff errs toward showing more.
            Err(error) if !error.refusal().is_some_and(Refusal::is_immutable) => fallback,
            defaulted => defaulted,
        }
    }

    /// Validates an apply's predicted result with a dry-run update. This is for where the server
    /// refuses the apply's own dry run.
    async fn dry_run_as_update(&self, api: &Api, foreseen: Object) -> Result<Object, ClusterError> {
        match self.dry_run_put(api, foreseen.clone(), &Live::of(&foreseen)).await {
            // The real apply needs neither the `update` verb nor an unchanged resourceVersion.
            Err(ClusterError::Refused(refusal))
                if refusal.is_rbac_denial() || refusal.is_about_resource_version() =>
            {
                Ok(foreseen)
            }
            answer => answer,
        }
    }

    /// Reads the object again at the dry run's resourceVersion, so that the diff omits what a
    /// controller wrote in between. Returns `None` if nothing was written, or that version is gone.
    async fn reread_at_dry_run_version(
        &self,
        api: &Api,
        read: &Object,
        result: &Object,
    ) -> Result<Option<Object>, ClusterError> {
        let is_same_version = |object: &Object| {
            object.at(RESOURCE_VERSION_POINTER) == result.at(RESOURCE_VERSION_POINTER)
        };
        if is_same_version(read) {
            return Ok(None);
        }
        Ok(self.preflight.task.cluster.get_key(api, &read.key()).await?.filter(is_same_version))
    }

    /// Dry-runs a PUT of the whole object.
    async fn dry_run_put(
        &self,
        api: &Api,
        mut body: Object,
        live: &Live,
    ) -> Result<Object, ClusterError> {
        let Preflight { task, applier, .. } = self.preflight;
        let path = api.path(body.namespace(), body.name());
        let put = |body: &Object| {
            let request = ApiRequest::put(path.clone(), &body.0);
            task.cluster.send(request.with("fieldManager", &applier.manager).dry_run())
        };
        body.set(&["metadata", "resourceVersion"], live.meta.resource_version.as_str());
        match put(&body).await {
            // The object's status has changed since. Most kinds accept an update with no
            // resourceVersion.
            Err(error) if error.is_stale() => {
                body.remove("/metadata", "resourceVersion");
                put(&body).await?.json()
            }
            reply => reply?.json(),
        }
    }

    /// Decides whether an object whose immutable field changes may be deleted and created again.
    async fn dry_run_replace(
        &self,
        api: &Api,
        change: &Change<'a>,
        live: &Live,
        refusal: &Refusal,
    ) -> Result<Decision<'a>, DryRunError> {
        let applier = &self.preflight.applier;
        let entry = self.round.inventory.get(change.key);
        if let Some(cause) = replace::blocker(applier, &change.manifest, entry, live, refusal) {
            return Ok(Decision::Refused(cause));
        }
        if self.preflight.replaceable.as_ref().is_some_and(|uids| !uids.contains(live.uid())) {
            return Ok(replace::decide(refusal, Err(KeepReason::NotApproved)));
        }
        Ok(replace::decide(refusal, self.preview_replacement(api, change, live).await?))
    }

    /// Decides whether a failed Job can be replaced, so that it runs again. Returns `None` if it
    /// must stay, and is then checked like any other object.
    async fn dry_run_rerun(
        &self,
        api: &Api,
        change: &Change<'a>,
        live: &Live,
    ) -> Result<Option<Decision<'a>>, DryRunError> {
        if !replace::is_proven_ours(
            &self.preflight.applier,
            self.round.inventory.get(change.key),
            live,
        ) {
            return Ok(None);
        }
        match self.preview_replacement(api, change, live).await? {
            Ok(_) => {
                Ok(Some(Write::plain(Action::Replace, "it had failed, and runs again").into()))
            }
            Err(keep_reason) => {
                self.preflight
                    .task
                    .journal
                    .warn(format!("{} is not run again, since {keep_reason}", live.key));
                Ok(None)
            }
        }
    }

    /// Previews a replacement. Returns the objects that the delete would spare, or the reason why
    /// the old object must be kept.
    async fn preview_replacement(
        &self,
        api: &Api,
        change: &Change<'a>,
        live: &Live,
    ) -> Result<Result<Vec<ObjectKey>, KeepReason>, DryRunError> {
        let Preflight { task, applier, bundle, .. } = self.preflight;
        match self.dry_run(api, &replace::renamed_probe(applier, change), false).await {
            Ok(_) => {}
            Err(ClusterError::Refused(other)) if replace::is_caused_by_old_object(&other) => {}
            Err(error) => return Err(error.into()),
        }
        let replacement = Replacement { task, bundle, inventory: self.round.inventory, live };
        let delete = replacement.preview().await.map_err(DryRunError::Failure)?;
        Ok(delete.map(|spared| spared.into_iter().map(|it| it.key).collect()))
    }
}
