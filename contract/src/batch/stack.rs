//! One stack of a batch, and its result.

use crate::failure::{Code, Failure};
use crate::input::{DeployInput, Escapes, TeardownInput, TeardownOptions};
use crate::item::Action;
use crate::preparation::Pin;
use crate::source::Source;
use crate::{Input, parse};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use slipway_policy::batch::Standing;
use slipway_policy::identity::{Digest, Label, StackRef};
use slipway_policy::record::{Checkout, Undo};
use slipway_policy::release::Pass;
use std::collections::BTreeMap;

/// The fields that say how a source is read.
const READING: [&str; 11] = [
    "createNamespace",
    "disposable",
    "image",
    "recursive",
    "allowInlineSecrets",
    "provenance",
    "patch",
    "releaseName",
    "reuseValues",
    "resetValues",
    "skipCrds",
];
/// Set when a stack is pinned, from its record.
const ALSO_DEPENDS_ON: &str = "alsoDependsOn";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct BatchStack {
    pub name: Label,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// In place of `context`: the same stack in each of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub contexts: Vec<String>,
    /// Where the workers poll that reach its cluster. Default: its context's, or else the batch's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_queue: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Label>,
    /// Its place in the file, for messages.
    #[serde(skip)]
    pub entry: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<Label>,
    /// Files or folders. Short for `source: {path: …}`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// Short for `source: {kustomize: …}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kustomize: Option<String>,
    /// For a teardown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_crds: bool,
    /// `chart` with `chartVersion`, `values`, `set`, `setString`, `setFile` and `setJson`; `git` with `ref`; `oci`; or any field of `slipway.Deploy`.
    #[serde(flatten)]
    #[schemars(with = "super::fields::StackFields")]
    pub fields: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StackResult {
    pub name: Label,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_queue: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Label>,
    pub standing: Standing,
    /// Its stage has passed, with its soak and its verification.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passed: bool,
    /// The release in which it passed. A resume of any other runs the stage's checks again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pass: Option<Pass>,
    /// The unfinished release that has deployed it. A resume carries that on, and takes it back whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// No worker polled its task queue.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreachable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<String, Value>,
    /// With `onFailure: rollback`: what became of it on the way back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Undo>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rollback_reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow_id: Option<String>,
    /// Until it starts, those of its plan.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<Action, usize>,
    /// Its teardown kept something that it created.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept_something: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Why it failed, with the start of the evidence. Only a batch's first failures have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

impl StackResult {
    pub fn revoke_pass(&mut self) {
        self.passed = false;
        self.pass = None;
    }
}

impl std::fmt::Display for StackResult {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.context.as_ref().or(self.task_queue.as_ref()) {
            Some(place) => write!(f, "{} ({place})", self.name),
            None => write!(f, "{}", self.name),
        }
    }
}

impl BatchStack {
    /// What tells its cluster from the others of the batch.
    pub(super) fn place(&self) -> Option<&str> {
        self.context.as_deref().or(self.task_queue.as_deref())
    }

    pub fn is(&self, result: &StackResult) -> bool {
        let place = result.context.as_deref().or(result.task_queue.as_deref());
        (&self.name, self.place()) == (&result.name, place)
    }

    /// Has it deploy the bundle that is stored for it. Returns what a resume must know of it, if anything.
    pub fn pin(&mut self, pin: Pin) -> Option<StackResult> {
        *self = self.with_source(&Source::Bundle(pin.bundle.clone()));
        self.fields.retain(|name, _| !READING.contains(&name.as_str()));
        self.fields.insert("recordUid".to_owned(), json!(pin.record_uid));
        self.fields
            .extend(pin.record_namespace.map(|it| ("recordNamespace".to_owned(), json!(it))));
        self.fields.insert("requested".to_owned(), json!(pin.requested));
        self.fields.extend(pin.provenance.map(|it| ("provenance".to_owned(), json!(it))));
        self.fields.insert(ALSO_DEPENDS_ON.to_owned(), json!(pin.also_depends_on));
        if !pin.is_deployed {
            let begun = |id| StackResult { release: Some(id), ..self.result(Standing::Pending) };
            return pin.release.map(begun);
        }
        Some(StackResult {
            passed: pin.passed_stage.is_some() && pin.passed_stage == self.stage,
            pass: pin.pass,
            release: pin.release,
            bundle: Some(pin.bundle),
            ..self.result(Standing::Succeeded)
        })
    }

    /// Drops the fields that only its deploy reads, to make room for its result in the next run's input.
    pub fn drop_deploy_fields(&mut self) {
        for name in [
            "provenance",
            "requested",
            "approved",
            "outputs",
            "message",
            "commit",
            "repository",
            ALSO_DEPENDS_ON,
        ] {
            self.fields.remove(name);
        }
    }

    /// Gives the stack this commit, unless it has one of its own or comes from git.
    pub fn default_checkout(&mut self, Checkout { commit, repository }: Checkout) {
        let is_git = self.fields.contains_key("git")
            || self.fields.get("source").is_some_and(|source| !source["git"].is_null());
        for (name, value) in [("commit", commit), ("repository", repository)] {
            if let Some(value) = value.filter(|_| !is_git) {
                self.fields.entry(name).or_insert(value.into());
            }
        }
    }

    /// Whether its manifests are in its record, and so need no reading.
    pub fn is_stored(&self) -> bool {
        let source = self.fields.get("source");
        source.is_some_and(|source| source["bundle"].is_string() || source["revision"].is_number())
    }

    pub fn deploy(&self) -> Result<DeployInput, Failure> {
        let mut fields = self.fields.clone();
        fields.extend([
            ("stack".to_owned(), json!(self.name)),
            ("context".to_owned(), json!(self.context)),
        ]);
        let recorded: Option<Vec<StackRef>> =
            parse(&fields.remove(ALSO_DEPENDS_ON).unwrap_or_default())?;
        if recorded.is_some() || !self.depends_on.is_empty() {
            fields.insert("keepsDependencies".to_owned(), json!(recorded.is_none()));
            let named = self.depends_on.iter().map(|name| StackRef::new(None, name.clone()));
            let all: Vec<StackRef> = named.chain(recorded.unwrap_or_default()).collect();
            fields.insert("dependsOn".to_owned(), json!(all));
        }
        if let Some(source) = self.short_source(&mut fields)
            && fields.insert("source".to_owned(), source).is_some()
        {
            return Err(Code::InvalidInput
                .because("give only one of files, kustomize, chart, oci and source"));
        }
        let mut input = DeployInput::parse(&Value::Object(fields))?;
        // A batch is complete as it stands, so a chart that it gives no values is meant to have none.
        let manifests = &mut input.manifests;
        manifests.reset_values |=
            manifests.source.provenance().is_chart() && !manifests.reuse_values;
        manifests.check()?;
        Ok(input)
    }

    /// The source that is spelt as the flags are, which it takes out of `fields`.
    fn short_source(&self, fields: &mut Map<String, Value>) -> Option<Value> {
        let mut source = Map::new();
        source.extend((!self.files.is_empty()).then(|| ("path".to_owned(), json!(self.files))));
        source.extend(self.kustomize.as_ref().map(|it| ("kustomize".to_owned(), json!(it))));
        source.extend(fields.remove_entry("oci"));
        let chart = [
            ("chartVersion", "version"),
            ("values", "values"),
            ("set", "set"),
            ("setString", "setString"),
            ("setFile", "setFile"),
            ("setJson", "setJson"),
        ];
        for (name, first, others) in
            [("chart", "ref", &chart[..]), ("git", "url", &[("ref", "ref")])]
        {
            let Some(given) = fields.remove(name) else { continue };
            let mut whole = given
                .as_object()
                .cloned()
                .unwrap_or_else(|| Map::from_iter([(first.to_owned(), given)]));
            for (flag, field) in others {
                whole.extend(fields.remove(*flag).map(|value| ((*field).to_owned(), value)));
            }
            source.insert(name.to_owned(), whole.into());
        }
        (!source.is_empty()).then(|| source.into())
    }

    pub fn has_source(&self) -> bool {
        self.fields.contains_key("source") || self.short_source(&mut self.fields.clone()).is_some()
    }

    pub fn with_source(&self, source: &Source) -> Self {
        let mut fields = self.fields.clone();
        self.short_source(&mut fields);
        fields.insert("source".to_owned(), json!(source));
        Self { files: Vec::new(), kustomize: None, fields, ..self.clone() }
    }

    /// Needs no manifests, but the other fields are checked as for a deploy.
    pub fn teardown(&self) -> Result<TeardownInput, Failure> {
        let mut bare = self.with_source(&Source::Documents(Vec::new()));
        bare.fields.retain(|name, _| !READING.contains(&name.as_str()));
        let approved = parse(&bare.fields.remove("approved").unwrap_or_default())?;
        let DeployInput { target, applying, options, .. } = bare.deploy()?;
        let options = TeardownOptions {
            keep_crds: self.keep_crds,
            approved,
            expect: options.expect,
            gated: options.gated,
            gate_timeout: options.gate_timeout,
            ..TeardownOptions::default()
        };
        let escapes = Escapes { no_hooks: applying.no_hooks, ..Escapes::default() };
        Ok(TeardownInput { target, options, escapes })
    }

    pub fn result(&self, standing: Standing) -> StackResult {
        StackResult {
            name: self.name.clone(),
            context: self.context.clone(),
            task_queue: self.task_queue.clone(),
            stage: self.stage.clone(),
            standing,
            passed: false,
            pass: None,
            release: None,
            unreachable: false,
            bundle: None,
            revision: None,
            outputs: BTreeMap::new(),
            rollback: None,
            rollback_reason: String::new(),
            workflow_id: None,
            counts: BTreeMap::new(),
            kept_something: false,
            reason: String::new(),
            error: None,
        }
    }
}
