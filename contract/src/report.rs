//! The result of every workflow and activity, the details of every failure, and the CLI's JSON.

use crate::batch::StackResult;
use crate::failure::{Code, Failure};
use crate::input::{Escapes, Target};
use crate::item::{Action, CauseKind, Item};
use crate::remedy::{Escape, Permission, Remedy, Suggestion};
use crate::stage::StageResult;
use crate::step::StepCarryover;
use crate::workflow::{RETRY, TEARDOWN};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_policy::apply::steps::PlannedStep;
use slipway_policy::hook::{HookEvent, HookItem};
use slipway_policy::identity::{Digest, Label, NAMESPACE};
use slipway_policy::record::{LogEvent, OperationOutcome, SourceCommit, Undo, Verb, merge_events};
use slipway_policy::report::container_log::{ContainerLog, merge_logs};
use slipway_policy::report::left_behind::LeftBehind;
use std::collections::{BTreeMap, BTreeSet};
use temporalio_workflow::common::error::ApplicationFailure;

pub use crate::cap::{Omitted, keep_latest_events};

/// The result of an operation, a plan or a preview.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub ok: bool,
    pub operation: Verb,
    pub outcome: OperationOutcome,
    /// Nothing was written: the lists say what would happen.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub preview: bool,
    /// The plan is provisional: the batch renders the stack again once its dependencies are
    /// deployed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub provisional: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The context's environment, from the worker's settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    #[serde(flatten)]
    pub checkout: SourceCommit,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// When an unfinished teardown will retry by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_try: Option<Timestamp>,
    /// The digest of a plan or a preview. Pass it as `expect` to do exactly what was shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Digest>,
    /// The digest of the list that an approval is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// The number of objects for each action. It is complete even if a list is truncated.
    pub counts: BTreeMap<Action, usize>,
    /// The objects that were applied or refused. Only a plan lists the unchanged ones.
    pub objects: Vec<Item>,
    pub deleted: Vec<Item>,
    pub retained: Vec<Item>,
    pub blocked: Vec<Item>,
    /// The things that outlast a teardown or a prune, and may cost money or break something.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<LeftBehind>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub would_prune: Vec<Item>,
    /// The hooks that were run, or in a preview those that would be, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<HookItem>,
    /// The steps that the deploy would take, in order. Only a plan has them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<PlannedStep>,
    /// A chart's notes. The record does not keep them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub notes: String,
    /// The objects whose finalizers an escape would remove. Only a preview has them.
    #[serde(skip)]
    pub released: Vec<Item>,
    /// The fields that people have added by hand. Only the plan of a drift check has them.
    #[serde(skip)]
    pub added: Vec<slipway_policy::apply::hand_edits::AddedField>,
    /// The escapes that were used.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub escapes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<String, Value>,
    /// The result of the automatic rollback to the last good revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Box<Report>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<StackResult>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageResult>,
    /// The stacks that an earlier run of a named batch deployed, and that it no longer lists.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped_stacks: Vec<crate::batch::DroppedStack>,
    /// Each stack's own report, in a batch's plan or preview.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<Report>,
    /// The reason why a rollback with `undo` left the stack as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undo>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<LogEvent>,
    /// The ends of the logs of Jobs and one-shot Pods. The record does not keep them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<ContainerLog>,
    #[serde(skip_serializing_if = "Omitted::is_nothing")]
    pub omitted: Omitted,
    /// The commands that a person would run next.
    pub next: Vec<String>,
    /// The next steps in a form for programs, where a Slipway workflow can perform them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<Suggestion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub carry: Option<StepCarryover>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub approved: bool,
    pub by: String,
    pub reason: String,
}

impl Report {
    pub fn new(operation: Verb, stack: Option<&Label>) -> Self {
        Self { operation, stack: stack.cloned(), ..Self::default() }
    }

    /// Builds a failed report from a failure's `details`, if any. `otherwise` is the error if the
    /// details have none.
    pub fn failed(details: Option<Self>, otherwise: Failure) -> Self {
        let mut report = details.unwrap_or_default();
        let failure = report.error.take().unwrap_or(otherwise);
        report.conclude(Err(failure));
        report
    }

    pub fn add(&mut self, item: Item) {
        *self.counts.entry(item.action).or_default() += 1;
        match item.action {
            Action::Unchanged if !self.preview => {}
            Action::Delete => self.deleted.push(item),
            Action::Retained => self.retained.push(item),
            Action::Blocked => self.blocked.push(item),
            Action::WouldPrune => self.would_prune.push(item),
            _ => self.objects.push(item),
        }
    }

    /// Adds to `left_behind` unless already listed, since several phases may report one object.
    pub fn leave_behind(&mut self, left: LeftBehind) {
        if self.left_behind.iter().all(|known| known.key != left.key || known.handle != left.handle)
        {
            self.left_behind.push(left);
        }
    }

    pub fn count(&self, action: Action) -> usize {
        self.counts.get(&action).copied().unwrap_or_default()
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        [&self.objects, &self.deleted, &self.would_prune, &self.retained, &self.blocked]
            .into_iter()
            .flatten()
    }

    pub(crate) fn lists(&mut self) -> [&mut Vec<Item>; 5] {
        [
            &mut self.objects,
            &mut self.deleted,
            &mut self.would_prune,
            &mut self.retained,
            &mut self.blocked,
        ]
    }

    pub fn has_changes(&self) -> bool {
        self.counts.keys().any(|action| action.changes_something())
            || !self.hooks.is_empty()
            || self.omitted.hooks > 0
            || self.provisional
    }

    /// Whether this gate's report is the plan of a whole deploy, and not of a prune or a teardown.
    pub fn is_plan_of_deploy(&self) -> bool {
        self.operation == Verb::Deploy && self.bundle.is_some()
    }

    /// Restores the truncated lists of a gate's report from the full list in the record.
    pub fn restore_truncated(&mut self, shown: Vec<Item>) {
        let (deleted, objects): (Vec<_>, Vec<_>) =
            shown.into_iter().partition(|it| it.action == Action::Delete);
        if !objects.is_empty() {
            self.objects = objects;
        }
        if deleted.len() > self.deleted.len() {
            self.counts.insert(Action::Delete, deleted.len());
            self.deleted = deleted;
        }
    }

    /// Moves what was written or deleted into a report of its own.
    pub fn take_changes(&mut self) -> Self {
        let is_change = |item: &mut Item| item.action.changes_something();
        Self {
            objects: self.objects.extract_if(.., is_change).collect(),
            deleted: std::mem::take(&mut self.deleted),
            counts: self.counts.extract_if(.., |action, _| action.changes_something()).collect(),
            ..Self::default()
        }
    }

    /// Returns the automatic rollback that followed the failure, if it succeeded.
    pub fn rolled_back(&self) -> Option<&Self> {
        self.rollback.as_deref().filter(|rollback| rollback.ok)
    }

    /// Clears the objects and their counts, before they are judged afresh.
    pub fn clear_items(&mut self) {
        for list in self.lists() {
            list.clear();
        }
        self.left_behind.clear();
        self.counts.clear();
    }

    /// Sets the report's verdict. A success keeps a more specific outcome, such as `Retained`.
    pub fn conclude(&mut self, result: Result<(), Failure>) {
        self.ok = result.is_ok();
        self.outcome = match &result {
            Err(failure)
                if (failure.code, self.operation) == (Code::HookFailed, Verb::Teardown) =>
            {
                OperationOutcome::Blocked
            }
            Err(failure) => failure.code.outcome(),
            Ok(()) if self.outcome == OperationOutcome::Running => OperationOutcome::Succeeded,
            Ok(()) => self.outcome,
        };
        self.error = result.err();
        self.drop_deleted_from_retained();
    }

    /// Unlists retained objects that a later phase deleted, for instance with their namespace.
    fn drop_deleted_from_retained(&mut self) {
        let gone: BTreeSet<_> = self.deleted.iter().filter_map(|it| it.uid.as_ref()).collect();
        let has_gone = |item: &mut Item| item.uid.as_ref().is_some_and(|uid| gone.contains(uid));
        self.left_behind.retain(|it| it.uid.as_ref().is_none_or(|uid| !gone.contains(uid)));
        let dropped = self.retained.extract_if(.., has_gone).count();
        self.counts.entry(Action::Retained).and_modify(|count| *count -= dropped.min(*count));
        self.counts.retain(|_, count| *count > 0);
    }

    /// Warns of each escape that was given but is not among those `used`.
    pub fn warn_of_unused(&mut self, escapes: &Escapes, used: &[Escape]) {
        let is_kept = |name: &String| {
            self.retained.iter().any(|it| it.key.is(NAMESPACE) && it.key.name == *name)
        };
        let warning = |escape: Escape| {
            let why = match &escape {
                Escape::DeleteOccupants(namespace) if is_kept(namespace) => {
                    "the namespace is retained all the same, for the reason given"
                }
                _ if self.count(Action::Blocked) > 0 => "the teardown is blocked by something else",
                _ => "it matched nothing that stood in the way",
            };
            format!("{escape} was not used: {why}")
        };
        let unused = escapes.named().into_iter().filter(|escape| !used.contains(escape));
        let warnings: Vec<String> = unused.map(warning).collect();
        self.warnings.extend(warnings);
    }

    /// Adds a command to `next`. Teardowns sort after fixes and retries, since they would use an
    /// escape.
    pub fn suggest(&mut self, command: String) {
        push_new(&mut self.next, command);
        let teardowns = self.remedies.iter().filter(|it| it.workflow.as_deref() == Some(TEARDOWN));
        let teardowns: Vec<&String> = teardowns.filter_map(|it| it.command.as_ref()).collect();
        self.next.sort_by_key(|command| teardowns.contains(&command));
    }

    pub fn offer(&mut self, remedy: &Remedy, target: &Target) {
        push_new(&mut self.remedies, remedy.suggestion(target));
        self.suggest(remedy.command(target));
    }

    /// Suggests the options that resolve the conflicts, in place of a retry that would fail again.
    pub fn offer_permissions(&mut self) {
        let permission = |item: &Item| match item.cause? {
            CauseKind::OtherStack | CauseKind::OtherRelease => Some(Permission::TakeOver),
            CauseKind::FieldConflict | CauseKind::DissentingHolders => {
                Some(Permission::ForceConflicts)
            }
            _ => None,
        };
        let lacking: Vec<Permission> = self.objects.iter().filter_map(permission).collect();
        if !lacking.is_empty() {
            self.remedies.retain(|it| it.workflow.as_deref() != Some(RETRY));
            push_new(&mut self.remedies, Suggestion::with_permissions(&lacking));
        }
    }

    /// Drops the remedies whose command is no longer in `next`, and sorts the rest in its order.
    pub fn align_remedies(&mut self) {
        let place = |remedy: &Suggestion| match &remedy.command {
            Some(command) => self.next.iter().position(|it| it == command).map(|at| at + 1),
            None => Some(0),
        };
        self.remedies.retain(|remedy| place(remedy).is_some());
        self.remedies.sort_by_key(place);
    }

    /// Merges the report of one step into this one.
    pub fn merge_step(&mut self, mut step: Self) {
        for (own, more) in self.lists().into_iter().zip(step.lists()) {
            own.append(more);
        }
        for (action, count) in step.counts {
            *self.counts.entry(action).or_default() += count;
        }
        for (own, more) in [
            (&mut self.escapes, step.escapes),
            (&mut self.warnings, step.warnings),
            (&mut self.next, step.next),
        ] {
            for line in more {
                push_new(own, line);
            }
        }
        for remedy in step.remedies {
            push_new(&mut self.remedies, remedy);
        }
        for left in step.left_behind {
            self.leave_behind(left);
        }
        self.outputs.extend(step.outputs);
        let new_events = step.events.iter().filter(|event| !self.events.contains(event)).count();
        let all_events = self.events.len() + new_events;
        merge_events(&mut self.events, &step.events);
        self.omitted.events += all_events - self.events.len();
        self.omitted.add(step.omitted);
        merge_logs(&mut self.logs, step.logs);
        // A step that touches hooks reports all hooks, and one that touches tests reports all
        // tests.
        let is_test = |hook: &HookItem| hook.event == HookEvent::Test;
        if step.hooks.iter().any(is_test) {
            // Tests come last, so whatever was cut off after one was a test too.
            if self.hooks.iter().any(is_test) {
                self.omitted.hooks = 0;
            }
            self.omitted.hooks += step.omitted.hooks;
            self.hooks.retain(|hook| !is_test(hook));
            self.hooks.append(&mut step.hooks);
        } else if !step.hooks.is_empty() {
            self.hooks = step.hooks;
            self.omitted.hooks = step.omitted.hooks;
        }
        self.steps.append(&mut step.steps);
        if !step.notes.is_empty() {
            self.notes = step.notes;
        }
        self.preview |= step.preview;
        self.context = step.context.or(self.context.take());
        self.server = step.server.or(self.server.take());
        self.environment = step.environment.or(self.environment.take());
        self.checkout = step.checkout.or(std::mem::take(&mut self.checkout));
        self.trace_id = step.trace_id.or(self.trace_id.take());
        self.bundle = step.bundle.or(self.bundle.take());
        self.plan = step.plan.or(self.plan.take());
        self.revision = step.revision.or(self.revision);
        self.expires = step.expires.or(self.expires);
        if matches!(
            step.outcome,
            OperationOutcome::Absent | OperationOutcome::Retained | OperationOutcome::Held
        ) {
            self.outcome = step.outcome;
        }
        self.cap();
    }

    /// Returns a copy without logs, notes and outputs, for the record. The record's head is written
    /// whole at every renewal of the lock.
    pub fn without_logs(&self) -> Self {
        Self {
            logs: Vec::new(),
            notes: String::new(),
            outputs: BTreeMap::new(),
            omitted: Omitted { logs: 0, ..self.omitted },
            rollback: self.rollback.as_ref().map(|rollback| Box::new(rollback.without_logs())),
            ..self.clone()
        }
    }

    /// Wraps the report in a Temporal application failure, as its details.
    pub fn into_failure(self, failure: Failure) -> ApplicationFailure {
        ApplicationFailure::builder(failure.to_string())
            .type_name(failure.code.to_string())
            .non_retryable(!failure.code.is_retryable())
            .maybe_next_retry_delay(
                (failure.code == Code::Interrupted).then_some(std::time::Duration::from_secs(1)),
            )
            .details(self)
            .build()
    }
}

pub fn push_new<T: PartialEq>(lines: &mut Vec<T>, line: T) {
    if !lines.contains(&line) {
        lines.push(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use slipway_policy::hook::HookState;
    use slipway_policy::identity::{CONFIG_MAP, ObjectKey};

    #[test]
    fn omitted_tests_are_counted_once_beside_omitted_hooks() {
        let step = |event: HookEvent, omitted: usize| {
            let hook = HookItem {
                key: ObjectKey::of(CONFIG_MAP, Some("ns"), "hook"),
                event,
                state: HookState::Succeeded,
                changes: Vec::new(),
                omitted_changes: None,
            };
            let omitted = Omitted { hooks: omitted, ..Omitted::default() };
            Report { hooks: vec![hook], omitted, ..Report::default() }
        };
        let mut report = step(HookEvent::PreInstall, 2);
        report.merge_step(step(HookEvent::Test, 3));
        assert_eq!(report.omitted.hooks, 5);

        let mut repeated = step(HookEvent::Test, 3);
        repeated.merge_step(step(HookEvent::Test, 3));
        assert_eq!(repeated.omitted.hooks, 3);
    }

    #[test]
    fn no_report_outgrows_a_payload() {
        let long = "\u{1}é".repeat(3000);
        let mut report = Report::default();
        for index in 0..500 {
            let key = ObjectKey::of(CONFIG_MAP, Some("ns"), &index.to_string());
            for action in [
                Action::Create,
                Action::Delete,
                Action::Retained,
                Action::Blocked,
                Action::WouldPrune,
            ] {
                report.add(action.on(&key).because(&long));
            }
            report.leave_behind(LeftBehind::named(key, &long));
            report.warnings.push(long.clone());
            report.events.push(LogEvent::new(Timestamp::UNIX_EPOCH, &long));
        }
        report.conclude(Err(Code::Blocked.because(&long).with_evidence(vec![&long; 500])));
        report.cap();
        assert!(serde_json::to_vec(&report).unwrap().len() < 256 * 1024);
        assert_eq!(report.count(Action::Delete), 500);
    }
}
