//! Finds stacks to tear down from their records: those that a batch file no longer lists, and those
//! that a selector matches.

use super::{BatchInput, BatchStack};
use crate::call::{CallTarget, calls};
use crate::compose::compose;
use crate::input::DeployInput;
use crate::preparation::BatchNeighbour;
use crate::report::Report;
use crate::source::Source;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::batch::StackProgress;
use slipway_policy::batch::census::{
    DroppedStackFindings, DroppedStackSearch, KnownPlace, ListedStack, RecordNamespaceSurvey,
    RecordPlace, RecordedStack,
};
use slipway_policy::identity::{Digest, Label, StackId};
use slipway_policy::record::{OperationOutcome, Verb};
use slipway_policy::stack::labels::StackSelector;

calls! {
    /// Internal: reads the stacks of one record namespace.
    SurveyStacks(SurveyInput) -> RecordNamespaceSurvey;
}

compose! {
    SurveyInput { place: CallTarget, options: SurveyOptions }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SurveyOptions {
    /// Only the stacks that the batch of this name deployed last.
    pub batch: Option<Label>,
    pub selector: Option<StackSelector>,
}

compose! {
    /// The input of `slipway.Teardown` that has a `selector` in place of a `stack`.
    TeardownSelection { place: CallTarget, options: SelectionOptions }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SelectionOptions {
    pub selector: StackSelector,
    #[serde(default)]
    pub preview: bool,
    pub expect: Option<Digest>,
    #[serde(default)]
    pub keep_crds: bool,
    #[serde(default)]
    pub no_hooks: bool,
}

/// A stack that an earlier run of a named batch deployed, and that the batch no longer lists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DroppedStack {
    pub name: Label,
    pub context: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_queue: Option<String>,
    pub record_namespace: Option<Label>,
    /// The result of the stack's teardown, with `pruneStacks`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing: Option<StackProgress>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

/// The result of a named batch's search for dropped stacks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CensusResult {
    pub dropped: Vec<DroppedStack>,
    pub places: Vec<KnownPlace>,
}

/// Turns the `found` stacks into batch entries for a teardown. Each keeps its dependencies on
/// `found` and `others`, so that dependants go first.
fn teardown_stacks(
    found: &[(RecordPlace, RecordedStack)],
    caller: &CallTarget,
    others: &[BatchStack],
) -> Vec<BatchStack> {
    let one = |(place, recorded): &(RecordPlace, RecordedStack)| {
        let mut deploy = DeployInput::new(recorded.name.clone(), Source::Documents(Vec::new()));
        deploy.target = place_for_record(place, caller).target(recorded.name.clone());
        deploy.target.record_uid = Some(recorded.record_uid.clone());
        deploy.options.requested = Some(recorded.read_at);
        deploy.options.gated = recorded.teardown.gated;
        deploy.applying.no_hooks = recorded.teardown.no_hooks;
        let home = place.record_namespace.clone().unwrap_or_else(Label::default_record_namespace);
        let own = StackId { name: recorded.name.clone(), record_namespace: home };
        let is_there = |name: &Label| {
            found.iter().any(|(other, it)| other.context == place.context && it.name == *name)
                || others.iter().any(|it| it.name() == name)
        };
        let needed = recorded.depends_on.iter().map(|it| own.resolve(it).name);
        BatchStack {
            has_source: false,
            keep_crds: recorded.teardown.keep_crds,
            task_queue: place.task_queue.clone(),
            depends_on: needed.filter(|name| *name != own.name && is_there(name)).collect(),
            ..BatchStack::new(deploy)
        }
    };
    found.iter().map(one).collect()
}

fn place_for_record(place: &RecordPlace, caller: &CallTarget) -> CallTarget {
    CallTarget {
        context: place.context.clone(),
        record_namespace: place.record_namespace.clone(),
        ..caller.clone()
    }
}

fn protected_warning(stack: &RecordedStack) -> String {
    format!("{} is protected, so it is passed over", stack.name)
}

impl TeardownSelection {
    pub fn survey(&self) -> SurveyInput {
        let options = SurveyOptions { batch: None, selector: Some(self.options.selector.clone()) };
        SurveyInput { place: self.place.clone(), options }
    }

    /// Returns the result of a teardown whose selector left the batch without a stack.
    pub fn nothing_found(&self, batch: BatchInput) -> Report {
        let mut warnings = batch.continued_warnings;
        warnings.push(format!("no stack that may go has the labels {}", self.options.selector));
        Report {
            ok: true,
            outcome: OperationOutcome::Absent,
            preview: batch.plan,
            warnings,
            ..Report::new(Verb::Teardown, None)
        }
    }

    /// Returns the batch that tears down the stacks that the survey found. It may be empty.
    pub fn batch(&self, survey: RecordNamespaceSurvey) -> BatchInput {
        let CallTarget { context, .. } = self.place.clone();
        let place = RecordPlace {
            context,
            task_queue: None,
            record_namespace: Some(survey.record_namespace),
        };
        let (protected, others): (Vec<_>, Vec<_>) =
            survey.stacks.into_iter().partition(|it| it.is_protected);
        let found: Vec<_> = others.into_iter().map(|stack| (place.clone(), stack)).collect();
        let mut stacks = teardown_stacks(&found, &self.place, &[]);
        for stack in &mut stacks {
            stack.keep_crds = self.options.keep_crds;
            stack.deploy.options.gated = false;
            stack.deploy.applying.no_hooks = self.options.no_hooks;
        }
        let unreadable = survey
            .unreadable
            .iter()
            .map(|it| format!("the record of {it} cannot be read, so it is passed over"));
        BatchInput {
            plan: self.options.preview,
            expect: self.options.expect.clone(),
            continued_warnings: protected.iter().map(protected_warning).chain(unreadable).collect(),
            ..BatchInput::teardown_of(stacks)
        }
    }
}

impl BatchInput {
    /// Builds a teardown batch in which a failed stack holds up only the stacks that it depends on.
    fn teardown_of(stacks: Vec<BatchStack>) -> Self {
        Self { teardown: true, is_expanded: true, max_failures: stacks.len(), ..Self::new(stacks) }
    }

    fn caller(&self) -> CallTarget {
        let target = self.stacks.first().map(|stack| &stack.deploy.target);
        CallTarget {
            by: self.by.clone(),
            endpoint: target.and_then(|it| it.endpoint.clone()),
            ..CallTarget::default()
        }
    }

    /// Returns the search for dropped stacks, unless the batch has no name or has made it already.
    pub fn begin_census(&self) -> Option<DroppedStackSearch> {
        let listed = self.stacks.iter().chain(&self.unselected).map(|stack| ListedStack {
            name: stack.name().clone(),
            place: stack.record_place(),
            variable_entry: stack.state.variable_entry.clone(),
        });
        // An endpoint's caller may look only in its own place, whatever a record names.
        let follows_records = self.caller().endpoint.is_none();
        (self.name.is_some() && self.census.is_none())
            .then(|| DroppedStackSearch::new(listed.collect(), follows_records))
    }

    pub fn survey_of(&self, place: &RecordPlace) -> SurveyInput {
        let options = SurveyOptions { batch: self.name.clone(), selector: None };
        SurveyInput { place: place_for_record(place, &self.caller()), options }
    }

    /// Records the dropped stacks and, with `pruneStacks`, plans their teardown.
    pub fn end_census(
        &mut self,
        DroppedStackFindings { dropped, places, warnings }: DroppedStackFindings,
    ) {
        self.continued_warnings.extend(warnings);
        let mut result = CensusResult { dropped: Vec::new(), places };
        let mut to_prune = Vec::new();
        for (place, stack) in dropped {
            let is_selected = self.selector.as_ref().is_none_or(|it| it.matches(&stack.labels));
            let (standing, reason) = match (self.prune_stacks && is_selected, stack.is_protected) {
                (false, _) => (None, String::new()),
                (true, true) => (Some(StackProgress::Skipped), protected_warning(&stack)),
                (true, false) => (Some(StackProgress::Pending), String::new()),
            };
            let RecordPlace { context, task_queue, record_namespace } = place.clone();
            let name = stack.name.clone();
            result.dropped.push(DroppedStack {
                name,
                context,
                task_queue,
                record_namespace,
                standing,
                reason,
            });
            if standing == Some(StackProgress::Pending) {
                to_prune.push((place, stack));
            }
        }
        self.census = Some(result);
        if self.teardown {
            let stage = self.stages.last().map(|stage| stage.name.clone());
            let stacks = teardown_stacks(&to_prune, &self.caller(), &self.stacks);
            self.stacks
                .extend(stacks.into_iter().map(|it| BatchStack { stage: stage.clone(), ..it }));
        } else if !to_prune.is_empty() {
            self.pruning = Some(Box::new(Self {
                concurrency: self.concurrency,
                queue_timeout: self.queue_timeout,
                redeployed: self.stacks.iter().map(BatchNeighbour::of).collect(),
                ..Self::teardown_of(teardown_stacks(&to_prune, &self.caller(), &[]))
            }));
        }
    }

    /// Returns the dropped stacks, each with its result from `teardowns` if it has one there.
    pub fn dropped_stacks(&self, teardowns: &[super::StackResult]) -> Vec<DroppedStack> {
        let mut dropped = self.census.iter().flat_map(|it| it.dropped.clone()).collect::<Vec<_>>();
        for stack in dropped.iter_mut().filter(|it| it.standing == Some(StackProgress::Pending)) {
            let own = teardowns
                .iter()
                .find(|it| (&it.name, &it.context) == (&stack.name, &stack.context));
            if let Some(result) = own {
                stack.standing = Some(result.standing);
                stack.reason.clone_from(&result.reason);
            }
        }
        dropped
    }
}
