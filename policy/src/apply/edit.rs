//! Builds the request that updates one object, from the live object and the results of dry runs.

use super::fields::ignore::{self, AKS_ENFORCER};
use super::fields::set::{FieldLocation, FieldSet};
use super::fields::{FieldPath, IgnoredFields, blanks, leftovers};
use super::handover::{self, FieldHandover};
use super::{Applier, diff};
use crate::kubernetes::catalog::Catalog;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::Object;
use crate::kubernetes::refusal::{FieldConflict, Refusal};

/// The adjustments to one manifest's request that its dry runs have shown to be needed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DryRunFindings {
    /// Pointers to nulls that are not sent.
    ignored_nulls: Vec<String>,
    /// The fields for which another manager has the same value, once the server has normalised
    /// ours.
    agreed: Vec<FieldPath>,
    pub(super) leftovers: Vec<FieldLocation>,
    /// The hand edits that the dry run has shown. One that is made after it is not removed.
    pub(super) hand_edits: Vec<FieldLocation>,
    /// The object has a field that the version of one of its `managedFields` entries lacks.
    pub misfits_other_version: bool,
}

impl DryRunFindings {
    /// Returns the findings that the live object gives, before the first dry run of an update.
    pub fn of_current(applier: &Applier, manifest: &Object, current: &Object) -> Self {
        let hand_edits =
            applier.reverts_edits.then(|| super::hand_edits::find(applier, manifest, current));
        Self { hand_edits: hand_edits.unwrap_or_default(), ..Self::default() }
    }

    /// Returns the findings from the dry run of a create.
    pub fn of_created(body: &Object, created: &Object) -> Self {
        let ignored_nulls = blanks::nulls(&body.0, &created.0, blanks::was_ignored);
        Self { ignored_nulls, ..Self::default() }
    }

    pub fn without_ignored_nulls(&self, mut body: Object) -> Object {
        for pointer in &self.ignored_nulls {
            blanks::remove(&mut body, pointer);
        }
        body
    }
}

/// Adds `found` to `known`, and returns whether any of it was new.
fn learn<T: PartialEq>(known: &mut Vec<T>, found: Vec<T>) -> bool {
    let before = known.len();
    for one in found {
        if !known.contains(&one) {
            known.push(one);
        }
    }
    known.len() > before
}

pub struct UpdateRequest<'a> {
    applier: &'a Applier,
    catalog: &'a Catalog,
    manifest: &'a Object,
    current: &'a Object,
    live: Live,
    ignored: IgnoredFields,
    pub findings: DryRunFindings,
}

impl<'a> UpdateRequest<'a> {
    pub fn new(
        applier: &'a Applier,
        catalog: &'a Catalog,
        manifest: &'a Object,
        current: &'a Object,
        findings: DryRunFindings,
    ) -> Self {
        let ignored = IgnoredFields::of(manifest, &applier.ignore_rules);
        Self { applier, catalog, manifest, current, live: Live::of(current), ignored, findings }
    }

    /// Builds the request's body. An ignored field is sent with its live value. Left out, it would
    /// be removed from a list or a struct that the server replaces whole.
    pub fn body(&self) -> Object {
        let marked = self.applier.update_request(self.manifest, &self.live);
        let mut body = self.findings.without_ignored_nulls(marked.clone());
        blanks::remove_placeholders(&mut body);
        ignore::keep_aks_exclusions(&mut body, self.current, &self.live);
        match &self.ignored {
            IgnoredFields::Everything => {
                let ours = handover::split_managed_fields(self.applier, &self.live).0;
                body = Object(FieldSet::of(&ours).extract(&self.current.0));
                body.set(&["apiVersion"], marked.api_version());
                body.set(&["kind"], marked.kind());
                for name in ["name", "namespace", "uid"] {
                    if let Some(value) = marked.0["metadata"].get(name) {
                        body.set(&["metadata", name], value.clone());
                    }
                }
            }
            IgnoredFields::Fields(paths) => {
                for path in paths.iter().chain(&self.findings.agreed) {
                    path.copy(&self.current.0, &mut body.0);
                }
                // Fields that others own one by one stay without our help, and we must not co-own
                // them.
                let theirs =
                    FieldSet::of(&handover::split_managed_fields(self.applier, &self.live).1);
                for at in theirs.absent_from(&marked.0) {
                    theirs.drop_from(&mut body.0, &at, &FieldSet::of([]));
                }
            }
        }
        ignore::restore_marks(&mut body, &marked);
        body
    }

    pub fn handover(&self, body: &Object) -> FieldHandover {
        FieldHandover::new(self.applier, self.catalog, body, self.current, &self.findings)
    }

    /// Whether the manifest can be sent as it is, without reading the object.
    pub fn is_plain(&self, body: &Object) -> bool {
        !self.ignores_anything() && *body == self.applier.update_request(self.manifest, &self.live)
    }

    fn ignores_anything(&self) -> bool {
        self.ignored != IgnoredFields::Fields(Vec::new())
    }

    /// Whether these conflicts may be forced. Whoever changes an ignored field takes over the whole
    /// list or struct that it is in.
    pub fn may_force(&self, contested: &[FieldConflict]) -> bool {
        let holds_ignored_field = |one: &FieldConflict| {
            let (IgnoredFields::Fields(paths), Ok(whole)) =
                (&self.ignored, one.field.parse::<FieldPath>())
            else {
                return false;
            };
            let mut kept = self.manifest.0.clone();
            let mut probe = self.manifest.0.clone();
            for path in paths {
                path.copy(&self.current.0, &mut kept);
            }
            whole.copy(&kept, &mut probe);
            probe != self.manifest.0
        };
        let rest: Vec<FieldConflict> = contested
            .iter()
            .filter(|one| one.manager != AKS_ENFORCER && !holds_ignored_field(one))
            .cloned()
            .collect();
        let inherited = handover::inherited_managers(self.applier, &self.live);
        !contested.is_empty() && (rest.is_empty() || self.applier.may_force(&rest, &inherited))
    }

    /// Whether the apply can be skipped. If the manifest is the same as at the last apply, gaining
    /// shared ownership of an ignored field is no reason to write.
    pub fn is_no_op(&self, current: &Object, result: &Object, is_same_manifest: bool) -> bool {
        let shares_fields = self.ignores_anything()
            || !self.findings.agreed.is_empty()
            || self.live.meta.managed_fields.iter().any(|entry| entry.manager == AKS_ENFORCER);
        diff::is_no_op(current, result, &self.applier.manager)
            || (is_same_manifest && shares_fields && diff::has_same_contents(current, result))
    }

    /// Stops sending the nulls that conflict with another manager's value. Returns whether to
    /// retry.
    pub fn learn_from_conflict(&mut self, body: &Object, contested: &[FieldConflict]) -> bool {
        let mut theirs = body.0.clone();
        for path in paths(contested) {
            path.copy(&self.current.0, &mut theirs);
        }
        let filled = blanks::nulls(&body.0, &theirs, |it| it.is_some_and(|it| !it.is_null()));
        learn(&mut self.findings.ignored_nulls, filled)
    }

    /// Notes the contested fields that a forced dry run leaves unchanged, which are no real
    /// conflicts. Returns whether to retry.
    pub fn learn_from_force(&mut self, contested: &[FieldConflict], forced: &Object) -> bool {
        let is_agreed = |path: &FieldPath| {
            let mut theirs = forced.0.clone();
            path.copy(&self.current.0, &mut theirs);
            theirs == forced.0
        };
        learn(&mut self.findings.agreed, paths(contested).filter(is_agreed).collect())
    }

    /// Adjusts the request after a dry run's result or refusal. Returns whether to retry.
    pub fn learn_from_response(
        &mut self,
        body: &Object,
        answer: Result<&Object, &Refusal>,
    ) -> bool {
        let refusal = match answer {
            Ok(result) => {
                let ignored = DryRunFindings::of_created(body, result).ignored_nulls;
                return learn(&mut self.findings.ignored_nulls, ignored);
            }
            // No other request would fare better before the handover.
            Err(refusal) if refusal.is_about_other_version() => {
                self.findings.misfits_other_version = true;
                return false;
            }
            Err(refusal) if refusal.is_invalid() => refusal,
            Err(_) => return false,
        };
        if !refusal.is_immutable() {
            let (ours, others) = handover::split_managed_fields(self.applier, &self.live);
            self.findings.leftovers =
                leftovers::refused(refusal, body, self.current, &FieldSet::of(&ours), &others);
        }
        let erasing = |live: Option<&serde_json::Value>| live.is_some_and(|it| !it.is_null());
        learn(&mut self.findings.ignored_nulls, blanks::nulls(&body.0, &self.current.0, erasing))
    }
}

fn paths(contested: &[FieldConflict]) -> impl Iterator<Item = FieldPath> {
    contested.iter().filter_map(|one| one.field.parse().ok())
}
