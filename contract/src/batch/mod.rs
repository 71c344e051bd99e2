//! A batch: many stacks, deployed or torn down as one operation.

mod dropped;
mod fields;
mod file;
mod result;
mod review;
mod stack;

pub use dropped::{
    CensusResult, DroppedStack, SelectionOptions, SurveyInput, SurveyOptions, SurveyStacks,
    TeardownSelection,
};
pub use file::BatchArguments;
pub use result::StackResult;
pub use stack::{BatchStack, RenderState, StackState, UsedOutput};

use crate::failure::{Code, Failure};
use crate::preparation::BatchNeighbour;
use crate::source::RemoteSource;
use crate::stage::{BatchStage, OnFailure, StageResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use slipway_policy::batch::census::{BatchMembership, ListedTeardown, places_to_name};
use slipway_policy::batch::release::{ReleaseDigest, ReleaseStack};
use slipway_policy::batch::{GraphMember, StackGraph};
use slipway_policy::identity::{Digest, Label};
use slipway_policy::stack::labels::StackSelector;
use slipway_policy::temporal::limits::{check_task_queue, check_workflow_name};
use slipway_policy::text::period::Period;
use std::num::NonZeroUsize;

/// The most stacks in a batch. With more, the input and the result could outgrow a payload.
const MAX_STACKS: usize = 2000;
/// The bytes reserved for each stack's result, which joins the input at a continue-as-new.
const STANDING_BYTES: usize = 300;

/// The batch file, and the input of `slipway.Batch`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct BatchInput {
    /// The batch's name. It lets a run find the stacks that an earlier run deployed, and that are
    /// no longer listed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Label>,
    /// The values of `${{ vars.NAME }}`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub vars: Map<String, Value>,
    /// Default fields for the stacks that do not set them.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(with = "fields::StackDefaults")]
    pub defaults: Map<String, Value>,
    /// How many stacks run at once.
    #[serde(default = "default_concurrency")]
    pub concurrency: NonZeroUsize,
    /// How many stacks may fail. Once more have failed, no new stack starts.
    #[serde(default)]
    pub max_failures: usize,
    /// The stacks to deploy or tear down.
    pub stacks: Vec<BatchStack>,
    /// The batch's stages, in order. If there are any, each stack must name its stage.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<BatchStage>,
    /// Whether a failure only stops the batch, or also rolls it back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
    /// How long a stack waits for a task queue that no worker polls. Default: the worker's setting,
    /// or 1m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue_timeout: Option<Period>,
    /// The caller's name, for the history of each stack that has no `by` of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// Tears the stacks down, dependants first.
    #[serde(default)]
    pub teardown: bool,
    /// Previews each deploy or teardown, and writes nothing.
    #[serde(default)]
    pub plan: bool,
    /// The `stacks` of an earlier result. Those that succeeded are not run again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resume: Vec<StackResult>,
    /// Skips the stacks whose records show that the same manifests are already deployed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_deployed: bool,
    /// Runs only the stacks whose labels match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<StackSelector>,
    /// The digest of the batch's plan, from its `plan` field. The batch does what that plan showed,
    /// or fails as `StalePlan`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<Digest>,
    /// Tears down the dropped stacks, once all others have succeeded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prune_stacks: bool,
    /// The expressions have been replaced, so anything that still looks like one is literal text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub is_expanded: bool,
    /// The stacks that the selector left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub unselected: Vec<BatchStack>,
    /// The result of the search for dropped stacks. `None` until that search has run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub census: Option<CensusResult>,
    /// The teardown of the dropped stacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub pruning: Option<Box<BatchInput>>,
    /// In the teardown of dropped stacks: the stacks that the batch will have redeployed by then,
    /// and that therefore no longer depend on the dropped ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub redeployed: Vec<BatchNeighbour>,
    /// The standings so far, when the workflow continues as new.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub continued: Vec<StackResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub continued_stages: Vec<StageResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub continued_warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub continued_left_behind: Vec<slipway_policy::report::left_behind::LeftBehind>,
    /// The reason for the halt, if the workflow continued as new during its rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub continued_after: Option<BatchHalt>,
}

/// The reason why a batch starts no more stacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BatchHalt {
    /// The stacks' standings say why.
    StacksFailed,
    StageFailed(Failure),
    /// A check failed before any stack had started.
    Refused(Failure),
}

impl BatchHalt {
    pub fn into_failure(self) -> Option<Failure> {
        match self {
            Self::StacksFailed => None,
            Self::StageFailed(failure) | Self::Refused(failure) => Some(failure),
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn default_concurrency() -> NonZeroUsize {
    NonZeroUsize::MIN.saturating_add(9)
}

/// The internal fields of [`BatchInput`], beside those whose names begin with `continued`.
const INTERNAL_FIELDS: [&str; 5] = ["isExpanded", "unselected", "census", "pruning", "redeployed"];

impl BatchInput {
    pub fn new(stacks: Vec<BatchStack>) -> Self {
        Self {
            name: None,
            vars: Map::new(),
            defaults: Map::new(),
            concurrency: default_concurrency(),
            max_failures: 0,
            stacks,
            stages: Vec::new(),
            on_failure: OnFailure::Stop,
            queue_timeout: None,
            by: None,
            teardown: false,
            plan: false,
            resume: Vec::new(),
            skip_deployed: false,
            selector: None,
            expect: None,
            prune_stacks: false,
            is_expanded: false,
            unselected: Vec::new(),
            census: None,
            pruning: None,
            redeployed: Vec::new(),
            continued: Vec::new(),
            continued_stages: Vec::new(),
            continued_warnings: Vec::new(),
            continued_left_behind: Vec::new(),
            continued_after: None,
        }
    }

    /// Reads a batch file, or the input of a workflow.
    pub fn from_file(json: &Value, given: &BatchArguments) -> Result<Self, Failure> {
        let is_expanded = json["isExpanded"] == true || json["continued"].is_array();
        Self::read(json, Some(given).filter(|_| !is_expanded))
    }

    /// Parses an input literally, without expanding expressions.
    pub fn parse(json: &Value) -> Result<Self, Failure> {
        Self::read(json, None)
    }

    fn read(json: &Value, given: Option<&BatchArguments>) -> Result<Self, Failure> {
        crate::argument::check_decoded(json)?;
        let public = crate::schema::field_names::<Self>();
        let is_known = |name: &&String| {
            public.contains(name)
                || INTERNAL_FIELDS.contains(&name.as_str())
                || name.starts_with("continued")
        };
        if let Some(name) =
            json.as_object().into_iter().flat_map(Map::keys).find(|it| !is_known(it))
        {
            return Err(crate::compose::unknown_field::<Self>(name));
        }
        let mut batch = file::read(json, given)?;
        if !(1..=MAX_STACKS).contains(&batch.stacks.len()) {
            return Err(Code::InvalidInput
                .because(format!("stacks: a batch has from 1 to {MAX_STACKS} stacks")));
        }
        if batch.continued.is_empty() {
            let has_grown = json["stacks"].as_array().map(Vec::len) < Some(batch.stacks.len())
                || json["defaults"].is_object();
            let whole = if has_grown { &json!(batch) } else { json };
            crate::compose::check_size(whole, batch.stacks.len() * STANDING_BYTES)?;
        }
        batch.check_stages()?;
        if given.is_some() {
            batch.select()?;
        }
        Ok(batch)
    }

    /// Refuses a stack that could not be deployed as it is written. A teardown needs no manifests.
    pub fn check_stacks(&self) -> Result<(), Failure> {
        if self.prune_stacks && self.name.is_none() {
            return Err(
                Code::InvalidInput.because("only a batch with a `name` knows its dropped stacks")
            );
        }
        for BatchStack { entry, deploy, has_source, task_queue, .. } in &self.stacks {
            let checked = match () {
                _ if task_queue.as_ref().is_some_and(String::is_empty) => {
                    Err(Code::InvalidInput.because("taskQueue is empty"))
                }
                _ if self.teardown => Ok(()),
                _ if !has_source => Err(Code::InvalidInput
                    .because("give `files` or `kustomize`, or `chart` or `oci`, or `source`")),
                _ => deploy.manifests.check().and(deploy.options.check_labels()),
            };
            checked.map_err(|failure| failure.about(format!("stacks[{entry}]")))?;
        }
        Ok(())
    }

    /// Returns every stack of the file, whether or not it is selected.
    pub fn listed_mut(&mut self) -> impl Iterator<Item = &mut BatchStack> {
        self.stacks.iter_mut().chain(&mut self.unselected)
    }

    fn check_stages(&self) -> Result<(), Failure> {
        let invalid = |why: String| Err(Code::InvalidInput.because(why));
        for BatchStack { entry, stage, .. } in &self.stacks {
            match stage {
                None if !self.stages.is_empty() => {
                    return invalid(format!("stacks[{entry}]: give its `stage`"));
                }
                Some(name) if self.stages.iter().all(|stage| stage.name != *name) => {
                    return invalid(format!(
                        "stacks[{entry}].stage: the batch has no stage {name}"
                    ));
                }
                _ => {}
            }
        }
        for (index, BatchStage { name, verify, .. }) in self.stages.iter().enumerate() {
            let is_blank =
                |it: &crate::stage::Verify| it.workflow.is_empty() || it.task_queue.is_empty();
            let fault = match () {
                _ if self.stages[..index].iter().any(|it| it.name == *name) => "is listed twice",
                _ if self.members(Some(name)).is_empty() => "has no stack",
                _ if verify.as_ref().is_some_and(is_blank) => {
                    "needs a workflow and a taskQueue to verify it"
                }
                _ => continue,
            };
            return invalid(format!("stages[{index}]: {name} {fault}"));
        }
        Ok(())
    }

    /// Whether the batch deploys, and so is neither a teardown nor a plan.
    pub fn deploys(&self) -> bool {
        !self.teardown && !self.plan
    }

    /// Refuses any task queue or workflow name that Temporal would reject.
    pub fn check_names(&self) -> Result<(), Failure> {
        let invalid = |field: String, fault| Code::InvalidInput.because(format!("{field} {fault}"));
        for BatchStack { entry, task_queue, .. } in &self.stacks {
            let Some(queue) = task_queue else { continue };
            check_task_queue(queue)
                .map_err(|fault| invalid(format!("stacks[{entry}].taskQueue"), fault))?;
        }
        for (index, stage) in self.stages.iter().enumerate() {
            let Some(verify) = &stage.verify else { continue };
            check_workflow_name(&verify.workflow)
                .map_err(|fault| invalid(format!("stages[{index}].verify.workflow"), fault))?;
            check_task_queue(&verify.task_queue)
                .map_err(|fault| invalid(format!("stages[{index}].verify.taskQueue"), fault))?;
        }
        Ok(())
    }

    /// Returns all that the batch deploys. Its stacks must have been pinned to their bundles.
    pub fn contents(&self) -> ReleaseDigest {
        let source = |stack: &BatchStack| match &stack.state.snapshot {
            Some(snapshot) => json!({"snapshot": snapshot}),
            None => json!(stack.deploy.manifests.source),
        };
        let sources: Vec<Value> = self.stacks.iter().map(source).collect();
        ReleaseDigest::of(self.stacks.iter().zip(&sources).map(|(stack, source)| ReleaseStack {
            name: stack.name(),
            place: stack.place(),
            stage: stack.stage.as_ref(),
            source: Some(source),
        }))
    }

    /// Returns the indices of a stage's stacks, or of all stacks if `stage` is `None`.
    pub fn members(&self, stage: Option<&Label>) -> Vec<usize> {
        let is_in = |at: &usize| stage.is_none() || self.stacks[*at].stage.as_ref() == stage;
        (0..self.stacks.len()).filter(is_in).collect()
    }

    /// Returns what the stack's record should store about this batch. `None` for an unnamed batch.
    pub fn membership(&self, stack: &BatchStack) -> Option<BatchMembership> {
        let places = self.census.as_ref().map_or(&[][..], |census| &census.places);
        Some(BatchMembership {
            batch: self.name.clone()?,
            is_variable: stack.state.variable_entry.is_some(),
            teardown: ListedTeardown {
                keep_crds: stack.keep_crds,
                gated: stack.deploy.options.gated,
                no_hooks: stack.deploy.applying.no_hooks,
            },
            places: places_to_name(places, &stack.record_place()),
        })
    }

    /// Returns the remote sources that several stacks share. If each stack resolved them itself,
    /// the results could differ.
    pub fn shared_remotes(&self) -> Vec<RemoteSource> {
        let mut seen = Vec::new();
        let mut shared = Vec::new();
        let stacks = self.stacks.iter().filter(|_| !self.teardown);
        for remote in stacks.filter_map(|stack| stack.deploy.manifests.source.remote()) {
            let list = if seen.contains(&remote) { &mut shared } else { &mut seen };
            if !list.contains(&remote) {
                list.push(remote);
            }
        }
        shared
    }

    pub fn pin(&mut self, remote: &RemoteSource, resolved: &RemoteSource) {
        for stack in &mut self.stacks {
            let source = &mut stack.deploy.manifests.source;
            if source.remote().as_ref() == Some(remote) {
                source.pin(resolved.clone());
            }
        }
    }

    /// Returns the order in which the stacks are deployed.
    pub fn deploy_order(&self) -> Result<StackGraph, Failure> {
        let members = self.stacks.iter().chain(&self.unselected).map(|stack| GraphMember {
            entry: stack.entry,
            name: stack.name().as_str(),
            context: stack.place(),
            depends_on: stack.depends_on.iter().map(Label::as_str).collect(),
        });
        let graph = StackGraph::new(&members.collect::<Vec<_>>());
        let graph =
            graph.map_err(|fault| Code::InvalidInput.because(fault))?.of_first(self.stacks.len());
        let rank = |stack: &BatchStack| {
            self.stages.iter().position(|stage| Some(&stage.name) == stack.stage.as_ref())
        };
        for (at, stack) in self.stacks.iter().enumerate() {
            let mut needs = graph.needs(at).iter().map(|need| &self.stacks[*need]);
            if let Some(later) = needs.find(|need| rank(need) > rank(stack)) {
                return Err(Code::InvalidInput.because(format!(
                    "stacks[{}].dependsOn: {} is in a later stage",
                    stack.entry,
                    later.name()
                )));
            }
        }
        Ok(graph)
    }

    /// Returns the order of this run: reversed for a teardown, and unconstrained for a plan.
    pub fn graph(&self) -> Result<StackGraph, Failure> {
        let graph = self.deploy_order()?;
        Ok(match self {
            Self { plan: true, .. } => graph.without_dependencies(),
            Self { teardown: true, .. } => graph.reversed(),
            _ => graph,
        })
    }
}
