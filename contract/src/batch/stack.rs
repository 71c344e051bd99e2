//! One stack of a batch: a deploy, and its place among the others.

use crate::failure::{Code, Failure};
use crate::input::{DeployInput, Escapes, Output, TeardownInput, TeardownOptions};
use crate::source::Source;
use crate::{Input, parse};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use slipway_policy::batch::census::RecordPlace;
use slipway_policy::identity::{Digest, Label, StackRef};
use slipway_policy::record::SourceCommit;

/// One stack of a batch. In JSON it is one flat object, with the deploy's fields beside its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Map<String, Value>", into = "Value")]
pub struct BatchStack {
    pub deploy: DeployInput,
    /// Whether a source was given. A teardown needs none, and `deploy` then has no documents.
    pub has_source: bool,
    /// The task queue of the workers that reach the stack's cluster. Default: its context's, or
    /// else the batch's.
    pub task_queue: Option<String>,
    pub stage: Option<Label>,
    pub depends_on: Vec<Label>,
    /// Leaves the stack's CRDs in place at a teardown.
    pub keep_crds: bool,
    /// The index of the stack's entry in the file, for messages.
    #[doc(hidden)]
    pub entry: usize,
    #[doc(hidden)]
    pub state: StackState,
}

/// The facts that the batch has worked out about a stack so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StackState {
    /// The entry's unexpanded name, if its name or place can vary between runs. See
    /// [`ListedStack`](slipway_policy::batch::census::ListedStack).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variable_entry: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<UsedOutput>,
    /// A stack that it depends on has yet to be deployed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_others: bool,
    /// The stack's dependencies, inside and outside the batch. `None` until its record is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<Vec<StackRef>>,
    /// The digest of the source's copy in the record, which is rendered when the stack's turn
    /// comes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Digest>,
    #[serde(skip_serializing_if = "RenderState::is_final")]
    pub rendering: RenderState,
    /// The plan that a person has seen, until the batch has checked that it still holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_plan: Option<Digest>,
}

/// Whether a stack's bundle is final, or must be rendered again after its dependencies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RenderState {
    #[default]
    Final,
    /// The bundle was rendered before the stack's dependencies were deployed.
    Provisional,
    /// The bundle could not be rendered without the stack's dependencies.
    Failed,
}

impl RenderState {
    pub fn is_final(&self) -> bool {
        *self == Self::Final
    }
}

/// An output of another stack. It is read from the cluster, so that stack need not be in this run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UsedOutput {
    /// The output's name, as `STACK.NAME`.
    pub name: String,
    /// The text that stands for the output's value in the stack's fields.
    pub placeholder: String,
    pub output: Output,
    /// The default namespace of the stack that declares the output.
    pub namespace: Option<Label>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BatchEntryFields {
    name: Label,
    task_queue: Option<String>,
    stage: Option<Label>,
    #[serde(default)]
    depends_on: Vec<Label>,
    #[serde(default)]
    keep_crds: bool,
    #[serde(default)]
    state: StackState,
}

const OWN_FIELDS: [&str; 6] = ["name", "taskQueue", "stage", "dependsOn", "keepCrds", "state"];

/// A stack's flag-style chart fields, each paired with its name in a `source`.
pub(super) const CHART_FIELDS: [(&str, &str); 6] = [
    ("chartVersion", "version"),
    ("values", "values"),
    ("set", "set"),
    ("setString", "setString"),
    ("setFile", "setFile"),
    ("setJson", "setJson"),
];

/// Removes the flag-style source fields, such as `files`, and returns them as one `source`.
fn take_short_source(fields: &mut Map<String, Value>) -> Option<Value> {
    let mut source = Map::new();
    let files = fields.remove("files").filter(|files| *files != json!([]));
    source.extend(files.map(|files| ("path".to_owned(), files)));
    source.extend(["kustomize", "oci"].into_iter().filter_map(|name| fields.remove_entry(name)));
    for (name, first, others) in
        [("chart", "ref", &CHART_FIELDS[..]), ("git", "url", &[("ref", "ref")])]
    {
        let mut whole = match fields.remove(name) {
            Some(Value::Object(whole)) => whole,
            Some(text) => Map::from_iter([(first.to_owned(), text)]),
            None => continue,
        };
        for (flag, field) in others {
            whole.extend(fields.remove(*flag).map(|value| ((*field).to_owned(), value)));
        }
        source.insert(name.to_owned(), whole.into());
    }
    (!source.is_empty()).then(|| source.into())
}

impl TryFrom<Map<String, Value>> for BatchStack {
    type Error = Failure;

    fn try_from(mut fields: Map<String, Value>) -> Result<Self, Failure> {
        fields.retain(|_, value| !value.is_null());
        // Only a batch that started before format 3 has this. Its stacks' records are read again.
        fields.remove("alsoDependsOn");
        let own: Map<_, _> = OWN_FIELDS.iter().filter_map(|it| fields.remove_entry(*it)).collect();
        let BatchEntryFields { name, task_queue, stage, depends_on, keep_crds, state } =
            parse(&own.into())?;
        let (source, has_source) = match (take_short_source(&mut fields), fields.remove("source")) {
            (Some(_), Some(_)) => {
                let fault = "give only one of files, kustomize, chart, oci and source";
                return Err(Code::InvalidInput.because(fault));
            }
            (Some(source), None) | (None, Some(source)) => (source, true),
            (None, None) => (json!({"documents": []}), false),
        };
        if let Some((name, _)) = CHART_FIELDS.iter().find(|(name, _)| fields.contains_key(*name)) {
            return Err(Code::InvalidInput.because(format!("{name} is for a chart")));
        }
        fields.extend([("stack".to_owned(), json!(name)), ("source".to_owned(), source)]);
        let mut deploy = DeployInput::parse(&fields.into())?;
        // A batch fully declares its stacks, so a chart without values is meant to have none.
        let manifests = &mut deploy.manifests;
        manifests.reset_values |=
            manifests.source.provenance().is_chart() && !manifests.reuse_values;
        Ok(Self { deploy, has_source, task_queue, stage, depends_on, keep_crds, entry: 0, state })
    }
}

impl From<BatchStack> for Value {
    fn from(stack: BatchStack) -> Self {
        let mut fields = stack.deploy.to_json().as_object().cloned().unwrap_or_default();
        fields.retain(|name, _| name != "stack" && (stack.has_source || name != "source"));
        let BatchStack { task_queue, stage, depends_on, keep_crds, state, .. } = &stack;
        let own = [
            json!(stack.name()),
            json!(task_queue),
            json!(stage),
            json!(depends_on),
            json!(keep_crds),
            json!(state),
        ];
        let own = OWN_FIELDS.map(String::from).into_iter().zip(own);
        fields.extend(own.filter(|(_, value)| !crate::compose::is_blank(value)));
        fields.into()
    }
}

impl BatchStack {
    pub fn new(deploy: DeployInput) -> Self {
        Self {
            deploy,
            has_source: true,
            task_queue: None,
            stage: None,
            depends_on: Vec::new(),
            keep_crds: false,
            entry: 0,
            state: StackState::default(),
        }
    }

    pub fn name(&self) -> &Label {
        &self.deploy.target.stack
    }

    /// Identifies the stack's cluster within the batch: its context, or else its task queue.
    pub(super) fn place(&self) -> Option<&str> {
        self.deploy.target.context.as_deref().or(self.task_queue.as_deref())
    }

    pub fn record_place(&self) -> RecordPlace {
        RecordPlace {
            context: self.deploy.target.context.clone(),
            task_queue: self.task_queue.clone(),
            record_namespace: self.deploy.target.record_namespace.clone(),
        }
    }

    /// Whether the source must be copied into the record for later rendering, because the manifests
    /// depend on what other stacks create.
    pub fn needs_snapshot(&self) -> bool {
        let is_chart = self.deploy.manifests.source.provenance().is_chart();
        !self.state.outputs.is_empty() || (is_chart && !self.depends_on.is_empty())
    }

    /// Whether the stack must be prepared, or prepared again, when its turn comes.
    pub fn needs_preparing(&self) -> bool {
        !self.state.rendering.is_final()
            || (self.state.dependencies.is_none() && !self.depends_on.is_empty())
    }

    /// Drops the source, which a teardown or an unselected stack does not need.
    pub fn drop_source(&mut self) {
        self.deploy.manifests = Source::Documents(Vec::new()).into();
        self.has_source = false;
        self.state.outputs.clear();
    }

    /// Drops the fields that only the deploy reads, to make room for the stack's result in the next
    /// run's input.
    pub fn drop_deploy_fields(&mut self) {
        let options = &mut self.deploy.options;
        options.provenance = None;
        options.requested = None;
        options.approved = None;
        options.outputs.clear();
        options.labels = None;
        options.message = None;
        options.commit = None;
        options.repository = None;
        self.state = StackState { snapshot: self.state.snapshot.take(), ..StackState::default() };
    }

    /// Gives the stack this commit, unless it has one of its own or comes from git.
    pub fn default_checkout(&mut self, SourceCommit { commit, repository }: SourceCommit) {
        if !matches!(self.deploy.manifests.source, Source::Git(..)) {
            let options = &mut self.deploy.options;
            options.commit = options.commit.take().or(commit);
            options.repository = options.repository.take().or(repository);
        }
    }

    pub fn teardown(&self) -> TeardownInput {
        let DeployInput { target, applying, options, .. } = &self.deploy;
        let options = TeardownOptions {
            keep_crds: self.keep_crds,
            approved: options.approved.clone(),
            expect: options.expect.clone(),
            gated: options.gated,
            gate_timeout: options.gate_timeout,
            requested: options.requested,
            ..TeardownOptions::default()
        };
        let escapes = Escapes { no_hooks: applying.no_hooks, ..Escapes::default() };
        TeardownInput { target: target.clone(), options, escapes }
    }
}
