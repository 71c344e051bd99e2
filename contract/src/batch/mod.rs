//! Many stacks as one operation.

mod fields;
mod stack;

pub use stack::{BatchStack, StackResult};

use crate::failure::{Code, Failure};
use crate::input::DeployInput;
use crate::source::Remote;
use crate::stage::{OnFailure, Stage, StageResult};
use crate::{Input, parse};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slipway_policy::batch::{Graph, Member};
use slipway_policy::identity::{Label, StackRef};
use slipway_policy::period::Period;
use slipway_policy::release::{Component, Contents};
use slipway_policy::temporal::{check_task_queue, check_workflow_name};
use std::collections::BTreeSet;
use std::num::NonZeroUsize;

/// With more, the input and the result could outgrow a payload.
const MOST_STACKS: usize = 2000;
/// What is set aside for each stack's standing, which joins the input at a continue-as-new.
const STANDING_BYTES: usize = 300;

/// The batch file, and the input of `slipway.Batch`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct BatchInput {
    #[serde(default = "default_concurrency")]
    pub concurrency: NonZeroUsize,
    /// Once more than this many have failed, nothing new starts.
    #[serde(default)]
    pub max_failures: usize,
    pub stacks: Vec<BatchStack>,
    /// In order. Each stack then names its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<Stage>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
    /// How long a stack waits for a task queue that no worker polls. Default: the worker's setting, or 1m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue_timeout: Option<Period>,
    /// Who asks, for the history of each stack that does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// Takes the stacks down, dependants first.
    #[serde(default)]
    pub teardown: bool,
    /// Previews each deploy or teardown, and writes nothing.
    #[serde(default)]
    pub plan: bool,
    /// The `stacks` of an earlier result. Those that succeeded are not run again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resume: Vec<StackResult>,
    /// The same, by the stacks' records: it skips those that have these very manifests deployed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_deployed: bool,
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
    pub continued_left_behind: Vec<slipway_policy::left_behind::LeftBehind>,
    /// Set when the workflow continues as new on its way back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub continued_after: Option<Halt>,
}

/// Why a batch goes no further forward.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Halt {
    /// The stacks' standings say why.
    StacksFailed,
    StageFailed(Failure),
    /// A check failed before any stack had started.
    Refused(Failure),
}

impl Halt {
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

impl BatchInput {
    pub fn parse(json: &Value) -> Result<Self, Failure> {
        crate::argument::check_decoded(json)?;
        let known = crate::schema::field_names::<Self>();
        let mut names = json.as_object().into_iter().flat_map(|fields| fields.keys());
        if let Some(name) = names.find(|it| !known.contains(it) && !it.starts_with("continued")) {
            return Err(crate::compose::unknown_field::<Self>(name));
        }
        let mut batch: Self = parse(json)?;
        batch.stacks = batch.one_stack_for_each_context()?;
        if !(1..=MOST_STACKS).contains(&batch.stacks.len()) {
            return Err(Code::InvalidInput
                .because(format!("stacks: a batch has from 1 to {MOST_STACKS} stacks")));
        }
        if batch.continued.is_empty() {
            let has_grown = json["stacks"].as_array().map(Vec::len) < Some(batch.stacks.len());
            let whole = if has_grown { &json!(batch) } else { json };
            crate::compose::check_size(whole, batch.stacks.len() * STANDING_BYTES)?;
        }
        batch.check_stages()?;
        Ok(batch)
    }

    fn one_stack_for_each_context(&self) -> Result<Vec<BatchStack>, Failure> {
        let mut stacks = Vec::new();
        for (entry, stack) in self.stacks.iter().enumerate() {
            let invalid = |why| Err(Code::InvalidInput.because(format!("stacks[{entry}]: {why}")));
            if stack.context.is_some() && !stack.contexts.is_empty() {
                return invalid("give only one of context and contexts");
            }
            if stack.task_queue.as_ref().is_some_and(String::is_empty) {
                return invalid("taskQueue is empty");
            }
            let mut one = BatchStack { entry, contexts: Vec::new(), ..stack.clone() };
            if let Some(by) = &self.by {
                one.fields.entry("by").or_insert(json!(by));
            }
            let within = |name: &String| BatchStack { context: Some(name.clone()), ..one.clone() };
            // One more than a batch may have is enough to refuse it.
            let room = (MOST_STACKS + 1).saturating_sub(stacks.len());
            stacks.extend(stack.contexts.iter().take(room).map(within));
            if stack.contexts.is_empty() {
                stacks.push(one);
            }
        }
        Ok(stacks)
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
        for (index, Stage { name, verify, .. }) in self.stages.iter().enumerate() {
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

    /// Whether it is neither a teardown nor a plan.
    pub fn deploys(&self) -> bool {
        !self.teardown && !self.plan
    }

    /// Refuses a task queue or a workflow name that Temporal would.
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
    pub fn contents(&self) -> Contents {
        Contents::of(self.stacks.iter().map(|stack| Component {
            name: &stack.name,
            place: stack.place(),
            stage: stack.stage.as_ref(),
            source: stack.fields.get("source"),
        }))
    }

    /// The positions of a stage's stacks, or of all.
    pub fn members(&self, stage: Option<&Label>) -> Vec<usize> {
        let is_in = |at: &usize| stage.is_none() || self.stacks[*at].stage.as_ref() == stage;
        (0..self.stacks.len()).filter(is_in).collect()
    }

    /// A stack's deploy, which names the record namespace of a dependency if that is another.
    pub fn deploy(&self, at: usize, graph: &Graph) -> Result<DeployInput, Failure> {
        let stack = &self.stacks[at];
        let mut input = stack.deploy()?;
        for name in &stack.depends_on {
            let needs = graph.needs(at).iter().map(|need| &self.stacks[*need]);
            let all = input.options.depends_on.get_or_insert_default();
            // A second entry is the record's, and means a namesake beyond the batch.
            if let Some(bare) = all.iter().position(|it| *it == StackRef::new(None, name.clone())) {
                all.remove(bare);
            }
            let homes = needs
                .filter(|it| it.name == *name)
                .map(|it| parse(it.fields.get("recordNamespace").unwrap_or(&Value::Null)));
            for home in homes.collect::<Result<BTreeSet<Option<Label>>, _>>()? {
                match home {
                    _ if home == input.target.record_namespace => {
                        all.push(StackRef::new(None, name.clone()))
                    }
                    Some(_) => all.push(StackRef::new(home, name.clone())),
                    None => input.options.depends_on_in_default_namespace.push(name.clone()),
                }
            }
        }
        Ok(input)
    }

    /// The input of each stack's own workflow.
    pub fn inputs(&self) -> Result<Vec<Value>, Failure> {
        let input = |stack: &BatchStack| {
            let json = if self.teardown {
                stack.teardown().map(|input| input.to_json())
            } else {
                stack.deploy().map(|input| input.to_json())
            };
            json.map_err(|failure| failure.about(format!("stacks[{}]", stack.entry)))
        };
        self.stacks.iter().map(input).collect()
    }

    /// What several stacks would each resolve for themselves, perhaps with different results.
    pub fn shared_remotes(&self) -> Vec<Remote> {
        let (mut seen, mut shared) = (Vec::new(), Vec::new());
        let stacks = self.stacks.iter().filter(|_| !self.teardown);
        for remote in stacks.filter_map(|stack| stack.deploy().ok()?.manifests.source.remote()) {
            let list = if seen.contains(&remote) { &mut shared } else { &mut seen };
            if !list.contains(&remote) {
                list.push(remote);
            }
        }
        shared
    }

    pub fn pin(&mut self, remote: &Remote, resolved: &Remote) {
        for stack in &mut self.stacks {
            if let Ok(mut source) = stack.deploy().map(|input| input.manifests.source)
                && source.remote().as_ref() == Some(remote)
            {
                source.pin(resolved.clone());
                *stack = stack.with_source(&source);
            }
        }
    }

    pub fn graph(&self) -> Result<Graph, Failure> {
        let members = self.stacks.iter().map(|stack| Member {
            entry: stack.entry,
            name: stack.name.as_str(),
            context: stack.place(),
            depends_on: stack.depends_on.iter().map(Label::as_str).collect(),
        });
        let graph = Graph::new(&members.collect::<Vec<_>>())
            .map_err(|fault| Code::InvalidInput.because(fault))?;
        let rank = |stack: &BatchStack| {
            self.stages.iter().position(|stage| Some(&stage.name) == stack.stage.as_ref())
        };
        for (at, stack) in self.stacks.iter().enumerate() {
            let mut needs = graph.needs(at).iter().map(|need| &self.stacks[*need]);
            if let Some(later) = needs.find(|need| rank(need) > rank(stack)) {
                return Err(Code::InvalidInput.because(format!(
                    "stacks[{}].dependsOn: {} is in a later stage",
                    stack.entry, later.name
                )));
            }
        }
        Ok(match self {
            Self { plan: true, .. } => graph.flattened(),
            Self { teardown: true, .. } => graph.reversed(),
            _ => graph,
        })
    }
}
