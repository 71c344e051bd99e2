//! The inputs of workflows and activities. A field has the name of its flag, in camel case.

mod adopt;
mod repeat;
mod teardown;

pub use adopt::{AdoptInput, AdoptObjectsInput, AdoptOptions};
pub use repeat::{
    RestoreInput, RestoreOptions, RetryInput, RetryOptions, RollbackInput, RollbackOptions,
    SeenRetry,
};
pub use teardown::{Escapes, FinalizerRelease, TeardownMode, TeardownOptions};

use crate::compose::compose;
use crate::failure::{Code, Failure};
use crate::source::{Patches, Source};
use crate::step::{ApplyStep, NoDetails, OperationStep, PruneStep, TeardownStep, WaitStep};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_policy::bundle::ImageRewrite;
use slipway_policy::helm::ValuesChoice;
use slipway_policy::identity::{Digest, Label, ObjectName, StackRef};
use slipway_policy::kubernetes::object::JsonFields;
use slipway_policy::record::Provenance;
use slipway_policy::stack::labels::{LabelChange, Labels};
use slipway_policy::text::period::Period;
use std::collections::BTreeMap;

pub use slipway_policy::apply::fields::IgnoreRule;
pub use slipway_policy::stack::options::{PruneMode, WaitOptions};

/// The caller's name for an input that has no `by`.
pub const ANONYMOUS_CALLER: &str = "a Temporal client";
/// The caller of a teardown that an expiry starts.
pub const EXPIRY_CALLER: &str = "expiry";
pub const DEFAULT_TIMEOUT: Period = Period::seconds(600);
/// The default `keepTrying` of a teardown that a timer starts, since nobody is there to retry it.
pub const DEFAULT_KEEP_TRYING: Period = Period::seconds(24 * 3600);
pub const DEFAULT_GATE_TIMEOUT: Period = Period::seconds(48 * 3600);

compose! {
    /// The input of `slipway.Deploy` and of `slipway.Plan`.
    DeployInput { target: Target, manifests: ManifestOptions, applying: ApplyFlags, wait_options: WaitOptions, options: DeployOptions }
}
compose! {
    /// The input of `slipway.Teardown`.
    TeardownInput { target: Target, options: TeardownOptions, escapes: Escapes }
}
compose! {
    /// The input of `slipway.Apply`.
    ApplyInput { target: Target, manifests: ManifestOptions, applying: ApplyFlags, wait_options: WaitOptions, options: ApplyOptions, within: ParentStep<ApplyStep> }
}
compose! {
    /// The input of `slipway.WaitForReady`.
    WaitInput { target: Target<Option<Label>>, subjects: WaitSubjects, wait_options: WaitOptions, within: ParentStep<WaitStep> }
}
compose! {
    /// The input of `slipway.RunTests`.
    RunTestsInput { target: Target, within: ParentStep }
}
compose! {
    /// The input of `slipway.Prune`.
    PruneInput { target: Target, options: PruneOptions, within: ParentStep<PruneStep> }
}
compose! {
    /// The input of `slipway.TeardownNamespace`, and of the other steps of a teardown.
    RemovalInput { target: Target, options: RemovalOptions, escapes: Escapes, within: ParentStep<TeardownStep> }
}

/// The stack that an operation acts on, and its cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target<Name = Label> {
    /// The stack's name.
    pub stack: Name,
    /// A context of the worker's kubeconfig. Default: its current one.
    pub context: Option<String>,
    /// The namespace of the stack's record. Default: the worker's setting, or slipway-system.
    pub record_namespace: Option<Label>,
    /// Pins the operation to the cluster whose record has this UID.
    pub record_uid: Option<String>,
    /// The caller's name, for the stack's history.
    pub by: Option<String>,
    /// The time limit for each wait on the cluster. Default: 10m.
    pub timeout: Option<Period>,
    /// The task queue of the Nexus endpoint that the request came through.
    #[schemars(skip)]
    pub endpoint: Option<String>,
}

impl Target {
    /// Whether a workflow that the record names as a timer may be cancelled. A tenant's own user
    /// can write that record, so for a tenant the id must be that of one of this stack's timers.
    pub fn may_cancel_timer(&self, workflow_id: &str) -> bool {
        self.endpoint.is_none() || workflow_id.starts_with(&format!("{}-expiry-", self.stack))
    }
}

impl<Name> Target<Name> {
    pub fn of(stack: Name) -> Self {
        Self {
            stack,
            context: None,
            record_namespace: None,
            record_uid: None,
            by: None,
            timeout: None,
            endpoint: None,
        }
    }

    pub fn caller(&self) -> &str {
        self.by.as_deref().unwrap_or(ANONYMOUS_CALLER)
    }

    /// Returns the same target for another stack.
    pub fn with_stack<Other>(&self, stack: Other) -> Target<Other> {
        Target {
            stack,
            context: self.context.clone(),
            record_namespace: self.record_namespace.clone(),
            record_uid: self.record_uid.clone(),
            by: self.by.clone(),
            timeout: self.timeout,
            endpoint: self.endpoint.clone(),
        }
    }
}

/// The source of a deploy's manifests, and the options for rendering them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestOptions {
    /// The source of the manifests.
    pub source: Source,
    /// The namespace for objects that name none. Default: the context's.
    pub namespace: Option<Label>,
    /// Adds the Namespace that `namespace` names to the stack.
    #[serde(default)]
    pub create_namespace: bool,
    /// Lets the namespace of `createNamespace` be deleted with everything that is in it by then.
    #[serde(default)]
    pub disposable: bool,
    /// Image rewrites, each as `FROM=TO`.
    #[serde(default)]
    pub image: Vec<ImageRewrite>,
    /// Reads folders recursively.
    #[serde(default)]
    pub recursive: bool,
    /// Accepts manifests that hold no object.
    #[serde(default)]
    pub allow_empty: bool,
    /// Accepts that Secrets among inline documents are stored in Temporal's history.
    #[serde(default)]
    pub allow_inline_secrets: bool,
    /// Kustomize patches for the source's objects and hooks.
    pub patch: Option<Patches>,
    /// A chart's `.Release.Name`. Default: as in the last revision, or else the stack's name.
    pub release_name: Option<Label>,
    /// Starts from the chart values of the last revision, or of the Helm release.
    #[serde(default)]
    pub reuse_values: bool,
    /// Lets a chart that had values return to its defaults.
    #[serde(default)]
    pub reset_values: bool,
    /// Neither creates nor upgrades the CRDs in a chart's `crds/`.
    #[serde(default)]
    pub skip_crds: bool,
}

/// Whether a document is a Secret, or a list that contains one.
pub fn holds_secret(document: &Value) -> bool {
    let kind = document["kind"].as_str().unwrap_or_default();
    (document["apiVersion"] == "v1" && ["Secret", "SecretList"].contains(&kind))
        || document.items("/items").iter().any(holds_secret)
}

impl ManifestOptions {
    /// Refuses the fields that do not go together, and inline Secrets that nobody has accepted.
    pub fn check(&self) -> Result<(), Failure> {
        self.check_fields().and_then(|()| self.check_inline_secrets())
    }

    pub fn check_fields(&self) -> Result<(), Failure> {
        let is_for_chart =
            self.release_name.is_some() || self.reuse_values || self.reset_values || self.skip_crds;
        let fault = if self.reuse_values && self.reset_values {
            "give only one of reuseValues and resetValues"
        } else if is_for_chart && !self.source.provenance().is_chart() {
            "releaseName, reuseValues, resetValues and skipCrds are for a chart"
        } else if self.patch.is_some() && self.source.is_stored() {
            "a stored bundle or revision cannot be patched"
        } else {
            return Ok(());
        };
        Err(Code::InvalidInput.because(fault))
    }

    pub fn values_choice(&self) -> ValuesChoice {
        match (self.reuse_values, self.reset_values) {
            (true, _) => ValuesChoice::Reuse,
            (_, true) => ValuesChoice::Reset,
            _ => ValuesChoice::Replace,
        }
    }

    fn check_inline_secrets(&self) -> Result<(), Failure> {
        let mut patches = self.patch.clone().filter(|_| !self.allow_inline_secrets);
        let is_secret =
            |it: &mut Patches| matches!(it, Patches::Inline(it) if it.may_hold_secret());
        if patches.iter_mut().flat_map(Patches::leaves_mut).any(is_secret) {
            return Err(Code::InvalidInput.because(
                "a patch is for a Secret, and inline patches are stored in Temporal's history. \
                 Name its file, or set allowInlineSecrets",
            ));
        }
        let Source::Documents(documents) = &self.source else { return Ok(()) };
        match documents.iter().position(holds_secret).filter(|_| !self.allow_inline_secrets) {
            Some(index) => Err(Code::InvalidInput.because(format!(
                "source.documents[{index}] holds a Secret, and inline documents are stored in Temporal's history. \
                 Use a path, kustomize, url or bundle source, or set allowInlineSecrets"
            ))),
            None => Ok(()),
        }
    }
}

impl From<Source> for ManifestOptions {
    fn from(source: Source) -> Self {
        Self {
            source,
            namespace: None,
            create_namespace: false,
            disposable: false,
            image: Vec::new(),
            recursive: false,
            allow_empty: false,
            allow_inline_secrets: false,
            patch: None,
            release_name: None,
            reuse_values: false,
            reset_values: false,
            skip_crds: false,
        }
    }
}

/// The options that control how objects are applied.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplyFlags {
    /// Takes fields from other managers. Also accepted as `force`.
    pub force_conflicts: bool,
    /// Takes objects from other stacks, and fields from Argo CD and Flux.
    pub take_over: bool,
    /// Undoes what people have changed by hand, and removes the fields that they have added.
    pub revert_edits: bool,
    /// Fields to leave to other managers once their object exists, in addition to those in the
    /// worker's settings.
    pub ignore_fields: Vec<IgnoreRule>,
    /// Deletes each Job of the stack that has failed, and creates it again. `retry` sets this.
    pub rerun_failed_jobs: bool,
    /// Runs no hook.
    pub no_hooks: bool,
    /// Lets the stack move to another namespace, and a prune delete what it has in the old one.
    pub allow_move: bool,
    /// The field manager for server-side apply. Default: `slipway:<stack>`.
    pub field_manager: Option<String>,
    /// Protected children that kro is allowed to delete. This is an escape.
    pub let_kro_delete: Vec<ObjectName>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DeployOptions {
    /// Whether to delete the objects that the stack owns and no longer declares.
    pub prune: PruneMode,
    /// Skips the wait for readiness, even between waves.
    pub no_wait: bool,
    /// Tears the stack down after this long.
    pub ttl: Option<Period>,
    /// Returns to the last good revision if the deploy fails.
    pub rollback_on_failure: bool,
    /// Runs the chart's tests once the stack is ready. If one fails, so does the deploy.
    pub test: bool,
    /// How long a gate waits for an answer. Default: 48h.
    pub gate_timeout: Option<Period>,
    /// A note for the revision, which `history` shows.
    pub message: Option<String>,
    /// The commit that is deployed, for `history` and traces. Default: that of a git source.
    pub commit: Option<String>,
    /// The URL of the repository that `commit` is in.
    pub repository: Option<String>,
    /// Live fields to return once the stack is ready, by a name of the caller's choice.
    pub outputs: BTreeMap<String, Output>,
    /// The digest of a plan, from its `plan` field. The deploy does what that plan showed, or fails
    /// as `StalePlan`.
    pub expect: Option<Digest>,
    /// Waits for an `approve` update before the first write.
    pub gated: bool,
    /// The stacks that cannot be torn down while this one exists. Default: as in the last revision.
    pub depends_on: Option<Vec<StackRef>>,
    /// All of the stack's labels. Default: as before.
    pub labels: Option<Labels>,
    /// Changes to the stack's labels, each as `KEY=VALUE` or `KEY-`.
    pub label: Vec<LabelChange>,
    /// The named batch that the stack belongs to. Set by that batch.
    #[schemars(skip)]
    pub membership: Option<slipway_policy::batch::census::BatchMembership>,
    /// More `dependsOn` entries, in the worker's default record namespace. Only inputs from before
    /// format 3 have this.
    #[schemars(skip)]
    pub depends_on_in_default_namespace: Vec<Label>,
    /// Makes `dependsOn` add to the record's list. Only inputs from before format 3 have this.
    #[schemars(skip)]
    pub keeps_dependencies: bool,
    /// Marks a restore that runs no hook, since the stack has lost nothing.
    #[schemars(skip)]
    pub resumes: bool,
    /// The release that this deploy is part of. Set by a batch.
    #[schemars(skip)]
    pub batch_release: Option<String>,
    /// The failure that made the rollback necessary. Set for a rollback with `undo`.
    #[schemars(skip)]
    pub setback: Option<slipway_policy::record::RevisionFailure>,
    /// The digest of the stored list of the plan's deletes. Set for an approved stage, and for a
    /// retry of a deploy that had `expect`.
    #[schemars(skip)]
    pub approved: Option<Digest>,
    /// The source that the stored bundle was read from. Set by the CLI.
    #[schemars(skip)]
    pub provenance: Option<Provenance>,
    /// When the command started, by the cluster's clock. Set by the CLI, since reading the
    /// manifests takes time.
    #[schemars(skip)]
    pub requested: Option<Timestamp>,
    /// The UID of the record's namespace, which distinguishes a torn-down stack from a wrong
    /// cluster. Set by the CLI.
    #[schemars(skip)]
    pub record_namespace_uid: Option<String>,
}

impl DeployOptions {
    /// Returns the stack's labels after this deploy, given its labels `before`.
    pub fn labels_after(&self, before: &Labels) -> Labels {
        let mut labels = self.labels.as_ref().unwrap_or(before).clone();
        for change in &self.label {
            change.apply_to(&mut labels);
        }
        labels
    }

    pub fn check_labels(&self) -> Result<(), Failure> {
        let checked = slipway_policy::stack::labels::check(&self.labels_after(&Labels::new()));
        checked.map_err(|fault| Code::InvalidInput.because(fault).about("labels"))
    }

    /// Whether the deploy may delete only what a person has seen.
    pub fn is_bound(&self) -> bool {
        self.has_gate() || self.expect.is_some() || self.approved.is_some()
    }

    pub fn has_gate(&self) -> bool {
        self.gated || self.prune == PruneMode::Gated
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplyOptions {
    /// Plans, and writes nothing.
    pub dry_run: bool,
    /// Does not wait for one wave to be ready before the next.
    pub no_wait: bool,
    /// The prune mode to include in the plan, with `dryRun`.
    pub prune: PruneMode,
    /// A note for the revision, which `history` shows.
    pub message: Option<String>,
    /// The commit that is deployed, for `history` and traces. Default: that of a git source.
    pub commit: Option<String>,
    /// The URL of the repository that `commit` is in.
    pub repository: Option<String>,
    /// The source that the stored bundle was read from. Set by the CLI.
    #[schemars(skip)]
    pub provenance: Option<Provenance>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PruneOptions {
    /// The digest of the bundle whose objects stay. It must be the record's latest.
    pub bundle: Digest,
    /// Protected children that kro is allowed to delete. This is an escape.
    #[serde(default)]
    pub let_kro_delete: Vec<ObjectName>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RemovalOptions {
    /// The namespace to delete. `slipway.TeardownNamespace` requires it.
    pub namespace: Option<Label>,
    /// Leaves the stack's CRDs in place.
    pub keep_crds: bool,
    /// This field and the next three are copied from the input of `slipway.Teardown` to its steps.
    #[schemars(skip)]
    pub preview: bool,
    #[schemars(skip)]
    pub expect: Option<Digest>,
    #[schemars(skip)]
    pub approved: Option<Digest>,
    #[schemars(skip)]
    pub mandate: Option<String>,
}

/// The objects to wait for, and the fields to return from them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WaitSubjects {
    /// The objects to wait for in place of the stack's. They need not belong to any stack.
    pub objects: Vec<Reference>,
    /// The namespace for references that name none. Default: the context's.
    pub namespace: Option<Label>,
    /// Live fields to return, by a name of the caller's choice.
    pub outputs: BTreeMap<String, Output>,
}

/// A reference to an object: `KIND[.GROUP]/[NAMESPACE/]NAME`, or the same as separate fields.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "\"KIND[.GROUP]/[NAMESPACE/]NAME\", or an object with kind and name")]
#[schemars(rename = "ObjectReference")]
pub enum Reference {
    Named(ObjectName),
    #[serde(rename_all = "camelCase")]
    Spelled {
        api_version: Option<String>,
        group: Option<String>,
        kind: String,
        namespace: Option<String>,
        name: String,
    },
}

/// A field of a live object, to return as an output.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "OutputField")]
pub struct Output {
    /// The object to read.
    pub object: Reference,
    /// The field's path, such as `status.loadBalancer.ingress.0.ip`.
    pub path: slipway_policy::health::Path,
}

/// Ties an activity to the operation that it is a step of.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(bound(deserialize = "Details: Deserialize<'de> + Default"))]
#[schemars(bound = "", rename = "Within")]
pub struct ParentStep<Details = NoDetails> {
    /// The activity's step, set by Slipway's workflows. Without it, the activity is a whole
    /// operation.
    #[schemars(skip)]
    pub step: Option<OperationStep<Details>>,
}

impl<Details: Clone + Default> ParentStep<Details> {
    /// Returns the step's details, or those of a first step if the activity runs on its own.
    pub fn details(&self) -> Details {
        self.step.as_ref().map(|step| step.details.clone()).unwrap_or_default()
    }
}

/// The argument of the `approve` and `reject` updates.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Answer")]
pub struct GateAnswer {
    /// The name of the person who answers.
    pub by: Option<String>,
    /// The reason for the answer.
    pub reason: Option<String>,
    /// The digest of the gate that was shown. If given, the answer applies to no other gate.
    pub gate: Option<Digest>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Input;
    use serde_json::json;

    #[test]
    fn a_bad_input_names_its_field() {
        let source = json!({"documents": []});
        for (input, expected) in [
            (json!({"source": source}), "missing field `stack`"),
            (json!({"stack": "Web", "source": source}), "stack: \"Web\" is not a DNS label"),
            (json!({"stack": "web", "source": {}}), "source: give exactly one"),
            (json!({"stack": "web", "source": {"bundle": "x"}}), "source.bundle: "),
            (json!({"stack": "web", "source": source, "prune": "all"}), "prune: unknown variant"),
            (json!({"stack": "web", "source": source, "prnue": "never"}), "unknown field `prnue`"),
            (json!("web"), "must be a JSON object"),
        ] {
            let message = DeployInput::parse(&input).unwrap_err().message;
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn an_input_survives_its_own_json() {
        let given = json!({"stack": "web", "source": {"revision": 2}, "force": true, "ttl": null});
        let json = DeployInput::parse(&given).unwrap().to_json();
        let expected = json!({"stack": "web", "source": {"revision": 2}, "forceConflicts": true, "prune": "never"});
        assert_eq!(json, expected);
        assert_eq!(DeployInput::parse(&json).unwrap().to_json(), expected);
    }

    #[test]
    fn an_empty_list_is_kept_where_it_differs_from_none() {
        let given = json!({"stack": "web", "listedOccupants": [], "deleteOccupants": []});
        let json = TeardownInput::parse(&given).unwrap().to_json();
        assert_eq!(json, json!({"stack": "web", "listedOccupants": []}));
    }
}
