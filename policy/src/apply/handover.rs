//! Transfers field ownership in `managedFields`: before an apply, or when a stack lets an object
//! go.

use super::edit::DryRunFindings;
use super::fields::leftovers;
use super::fields::set::{FieldLocation, FieldSet};
use super::{Applier, Ownership, TakeOver, diff, versions};
use crate::helm::{self, RELEASE_NAME, RELEASE_NAMESPACE, ReleaseId};
use crate::identity::{NAMESPACE, StackId, VOLUME_CLAIM};
use crate::kubernetes::catalog::Catalog;
use crate::kubernetes::live::{FieldsEntry, Live};
use crate::kubernetes::object::{JsonFields, Object};
use crate::kubernetes::refusal::FieldConflict;
use crate::stack::marks;
use crate::text::short_list;
use serde_json::{Value, json};

const HELM: &str = "helm";
/// kubectl's managers that write a whole manifest. Its edits and patches count as hand edits
/// instead.
const KUBECTL: [&str; 4] =
    ["kubectl-client-side-apply", "kubectl-create", "kubectl-last-applied", "kubectl-replace"];
/// The managers of Argo CD and Flux, which go on managing an object until they are told to stop.
const GITOPS: [&str; 4] = [
    "argocd-controller",
    "argocd-application-controller",
    "helm-controller",
    "kustomize-controller",
];

/// Whether Helm wrote this entry. Helm's field manager is named after its program's file, and was
/// once Go's default. Flux's controller is another tool, which goes on managing the object.
fn is_helm_entry(entry: &FieldsEntry) -> bool {
    let name = entry.manager.to_lowercase();
    name == HELM
        || ((name.contains(HELM) || name == "go-http-client")
            && name != "helm-controller"
            && entry.fields()["f:metadata"]["f:annotations"]
                .get(format!("f:{RELEASE_NAME}"))
                .is_some())
}

fn is_kubectl_entry(entry: &FieldsEntry) -> bool {
    KUBECTL.contains(&entry.manager.as_str()) || entry.is_apply_by("kubectl")
}

/// Returns the managers whose fields become ours, so that what the manifest drops is really
/// removed.
pub fn inherited_managers(applier: &Applier, live: &Live) -> Vec<String> {
    let ownership = applier.field_ownership(live);
    let is_inherited = |entry: &&FieldsEntry| match &ownership {
        // An adopted namespace stays its owner's, labels and all.
        _ if live.key.is(NAMESPACE) || entry.manager == applier.manager => false,
        _ if GITOPS.contains(&entry.manager.as_str()) => {
            let is_allowed = applier.take_over == TakeOver::ObjectsAndFields
                || live.label(marks::ADOPTED).is_some();
            is_allowed && entry.subresource.is_empty()
        }
        Ownership::Ours => entry.manager == marks::manager_on(live, &applier.stack),
        Ownership::Foreign(other) => entry.manager == marks::manager_on(live, other),
        Ownership::Unclaimed => is_helm_entry(entry) || is_kubectl_entry(entry),
    };
    live.meta.managed_fields.iter().filter(is_inherited).map(|it| it.manager.clone()).collect()
}

/// Splits `managedFields` into the entries that are or become ours, and all others.
pub(super) fn split_managed_fields(
    applier: &Applier,
    live: &Live,
) -> (Vec<FieldsEntry>, Vec<FieldsEntry>) {
    let inherited = inherited_managers(applier, live);
    // An ordinary create has left an entry that our applies would conflict with.
    let was_created = live.applied_by(&applier.manager).is_none();
    let is_merged = |entry: &FieldsEntry| {
        let is_own =
            entry.manager == applier.manager && (was_created || entry.operation == "Apply");
        (is_own || inherited.contains(&entry.manager)) && entry.subresource.is_empty()
    };
    live.meta.managed_fields.iter().cloned().partition(is_merged)
}

/// Returns the fields that keep their live value when the manifest drops them. Otherwise a replica
/// count that is left to an autoscaler would fall to one, and a claim's class can never be unset.
fn disowned(body: &Object, catalog: &Catalog) -> impl Iterator<Item = &'static str> {
    let is_scalable = catalog.get(&body.group_kind()).is_some_and(|resource| resource.scalable);
    let names: &[&str] = if body.is(VOLUME_CLAIM) {
        &["storageClassName", "volumeName"]
    } else if is_scalable {
        &["replicas"]
    } else {
        &[]
    };
    names.iter().copied().filter(|name| body.at("/spec")[name].is_null())
}

/// The ownership of an object's fields at the moment that one apply is sent.
pub struct FieldHandover {
    ours: FieldSet,
    others: Vec<FieldsEntry>,
    disowned: Vec<&'static str>,
    /// The `managedFields` to put in place before the apply, if they must change.
    pub entries: Option<Vec<FieldsEntry>>,
    /// Whether the apply drops more than the stack had declared.
    pub drops_more: bool,
    /// Whether entries are moved off API versions that lack a field of the object. Until it has,
    /// the server refuses even the dry run of an apply.
    pub unifies_versions: bool,
}

impl FieldHandover {
    pub(super) fn new(
        applier: &Applier,
        catalog: &Catalog,
        body: &Object,
        current: &Object,
        findings: &DryRunFindings,
    ) -> Self {
        let mut live = Live::of(current);
        let is_gone = |version: &str| !catalog.serves(&body.group_kind(), version);
        let is_other = |version: &str| findings.misfits_other_version && version != body.version();
        let has_retired = versions::relabel(&mut live, is_gone, body.version());
        let unifies_versions = versions::relabel(&mut live, is_other, body.version());
        let is_relabelled = has_retired || unifies_versions;
        let (merged, mut others) = split_managed_fields(applier, &live);
        let mut ours = FieldSet::of(&merged);
        let theirs = FieldSet::of(&others);
        let before = ours.clone();
        let mut leftovers = leftovers::derived(body, current, &ours, &theirs);
        leftovers.extend(findings.leftovers.iter().chain(&findings.hand_edits).cloned());
        for at in &leftovers {
            ours.add(at, &theirs);
            for entry in &mut others {
                let mut fields = FieldSet::of([&*entry]);
                fields.remove(at);
                fields.store_in(entry);
            }
        }
        let disowned: Vec<&str> = disowned(body, catalog).collect();
        for &name in &disowned {
            ours.remove(&FieldLocation::of_names(["spec", name]));
        }
        let drops_more =
            !leftovers.is_empty() || merged.iter().any(|it| !it.is_apply_by(&applier.manager));
        let entries = (drops_more || is_relabelled || ours != before).then(|| {
            let version = merged.first().map_or(body.api_version(), |entry| &entry.api_version);
            let mut own = FieldsEntry {
                manager: applier.manager.clone(),
                operation: "Apply".to_owned(),
                api_version: version.to_owned(),
                fields_type: "FieldsV1".to_owned(),
                ..FieldsEntry::default()
            };
            ours.store_in(&mut own);
            others.iter().cloned().chain([own]).collect()
        });
        Self { ours, others, disowned, entries, drops_more, unifies_versions }
    }

    /// Predicts the apply's conflicts with other managers, for when the server cannot report them.
    pub fn conflicts(&self, body: &Object, current: &Object) -> Vec<FieldConflict> {
        let result = self.predict_result(body, current, None);
        let mut contested = Vec::new();
        for entry in &self.others {
            let theirs = FieldSet::of([entry]);
            let [before, after] = [current, &result].map(|it| Object(theirs.extract(&it.0)));
            for change in diff::changes(&before, &after) {
                contested
                    .push(FieldConflict { manager: entry.manager.clone(), field: change.path });
            }
        }
        contested
    }

    /// Predicts the apply's result, without the server's defaults. A dry run cannot see a change of
    /// ownership, so this corrects its result, or replaces it if it was refused.
    pub fn predict_result(
        &self,
        body: &Object,
        current: &Object,
        dry_run: Option<Object>,
    ) -> Object {
        let mut result = dry_run.unwrap_or_else(|| {
            let mut merged = current.clone();
            FieldSet::of(&Live::of(current).meta.managed_fields).merge(&body.0, &mut merged.0);
            merged
        });
        let kept = FieldSet::of(&self.others);
        for at in self.ours.absent_from(&body.0) {
            self.ours.drop_from(&mut result.0, &at, &kept);
        }
        for name in &self.disowned {
            if let Some(value) = current.at("/spec").get(name) {
                result.set(&["spec", name], value.clone());
            }
        }
        result
    }

    /// Warns of the fields that stay although the manifest lacks them, since another manager owns
    /// them.
    pub fn warnings(&self, body: &Object) -> Vec<String> {
        let dropped = self.ours.absent_from(&body.0);
        let warning = |entry: &FieldsEntry| {
            let theirs = FieldSet::of([entry]);
            let manager = &entry.manager;
            let (held, advice) = if GITOPS.contains(&manager.as_str()) {
                (theirs.absent_from(&body.0), "; --take-over inherits its fields")
            } else {
                let shared = dropped.iter().filter(|at| theirs.covers(&self.ours, at));
                (shared.cloned().collect(), "")
            };
            (!held.is_empty()).then(|| {
                format!(
                    "{manager:?} still holds {}, which the manifest lacks{advice}",
                    short_list(held)
                )
            })
        };
        self.others
            .iter()
            .filter(|entry| entry.subresource.is_empty())
            .filter_map(warning)
            .collect()
    }
}

pub fn patch(live: &Live, entries: &[FieldsEntry]) -> Value {
    json!({"metadata": {"resourceVersion": live.meta.resource_version, "managedFields": entries}})
}

/// One merge patch that takes the stack's marks off an object and leaves all else as it is.
/// An empty apply would not do: it strips the fields, or creates the object.
pub struct UnmarkPatch {
    pub patch: Value,
    /// The field manager for the patch, chosen so that the departing one gains no new entry.
    pub manager: String,
}

impl UnmarkPatch {
    /// Leaves the object's fields unowned. At the next apply to an object with no managers, the API
    /// server gives them all to `before-first-apply`, and the new owner conflicts with that. So
    /// that entry is made now, owning only an annotation that does not exist.
    pub fn leaving_fields_free(mut self, live: &Live) -> Self {
        let managers =
            self.patch.pointer_mut("/metadata/managedFields").filter(|it| **it == json!([{}]));
        if let (Some(managers), Some(last)) = (managers, live.meta.managed_fields.first()) {
            *managers = json!([{
                "manager": "before-first-apply", "operation": "Update", "apiVersion": last.api_version,
                "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:annotations": {"f:none": {}}}},
            }]);
        }
        self
    }

    /// Also makes the object part of a Helm release again. Helm refuses to upgrade one that lacks
    /// its marks.
    pub fn back_to_helm(self, live: &Live, release: &ReleaseId) -> Self {
        let mut patch = Object(self.patch);
        if helm::is_record(live) {
            patch.set(&["metadata", "labels", helm::OWNER], helm::OWNER_HELM);
        } else {
            patch.set(&["metadata", "labels", marks::MANAGED_BY], "Helm");
            patch.set(&["metadata", "annotations", RELEASE_NAME], release.name.as_str());
            patch.set(&["metadata", "annotations", RELEASE_NAMESPACE], release.namespace.as_str());
        }
        Self { patch: patch.0, manager: HELM.to_owned() }
    }
}

pub fn unmark_patch(stack: &StackId, live: &Live) -> UnmarkPatch {
    let others = marks::other_holders(live, stack);
    let mut patch = Object(json!({"metadata": {"resourceVersion": live.meta.resource_version}}));
    let mut unlabel = |name: &str| patch.set(&["metadata", "labels", name], Value::Null);
    for name in [marks::STACK, marks::RECORD_NAMESPACE, marks::ADOPTED, &marks::holder_label(stack)]
    {
        unlabel(name);
    }
    if others.is_empty() && live.label(marks::MANAGED_BY) == Some("slipway") {
        unlabel(marks::MANAGED_BY);
    }
    let mut annotate =
        |name: &str, value: Value| patch.set(&["metadata", "annotations", name], value);
    annotate(marks::FIELD_MANAGER, Value::Null);
    if marks::owning_stack(live).as_ref() == Some(stack) {
        annotate(marks::INHERITED_BY, json!(others.first().map(StackId::to_string)));
        if others.is_empty() {
            annotate(marks::CREATED_BY, Value::Null);
        }
    }
    let manager = marks::manager_on(live, stack);
    if !others.iter().any(|other| other.manager() == manager) {
        // A hold writes under the stack's default manager, whichever its deploys use.
        let is_ours =
            |entry: &FieldsEntry| entry.manager == manager || entry.manager == stack.manager();
        let rest: Vec<_> =
            live.meta.managed_fields.iter().filter(|entry| !is_ours(entry)).collect();
        // An empty list means "leave as it is"; a list of one empty entry means "clear".
        patch.set(
            &["metadata", "managedFields"],
            if rest.is_empty() { json!([{}]) } else { json!(rest) },
        );
    }
    UnmarkPatch { patch: patch.0, manager: others.first().map_or(manager, StackId::manager) }
}
