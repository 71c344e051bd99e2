//! The hooks of one operation, in order.

use super::{
    DeletePolicy, Hook, HookDialect, HookEvent, HookLog, HookOperation, HookPhase, HookRun, Next,
    RunState,
};
use crate::bundle::stage_of;
use crate::identity::ObjectKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A position in an operation's order of hooks: a moment, and a weight within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HookPoint {
    pub moment: HookPhase,
    weight: i32,
}

impl HookPoint {
    pub fn end_of(moment: HookPhase) -> Self {
        Self { moment, weight: i32::MAX }
    }

    pub fn before_wave(wave: i32) -> Self {
        Self::after_wave(wave.saturating_sub(1))
    }

    pub fn after_wave(wave: i32) -> Self {
        Self { moment: HookPhase::During, weight: wave }
    }

    /// Whether a hook at `other` is due by this point. Failure hooks stand alone: a failure does
    /// not run the hooks that the deploy never reached.
    fn covers(self, other: Self) -> bool {
        other <= self
            && (self.moment == HookPhase::OnFailure) == (other.moment == HookPhase::OnFailure)
    }
}

/// A hook that is scheduled to run in this operation.
pub struct ScheduledHook<'a> {
    pub index: usize,
    pub hook: &'a Hook,
    pub event: HookEvent,
    pub point: HookPoint,
}

impl ScheduledHook<'_> {
    /// The hook as a plan lists it.
    pub fn item(&self) -> HookItem {
        HookItem {
            key: self.hook.key.clone(),
            event: self.event,
            state: HookState::Due,
            changes: Vec::new(),
            omitted_changes: None,
        }
    }

    /// Returns when the hook is deleted after it succeeds. Helm does that at the end of its event,
    /// and Argo CD at the end of the sync.
    fn cleared_at(&self) -> HookPoint {
        match self.hook.dialect {
            HookDialect::Helm => HookPoint::end_of(self.point.moment),
            HookDialect::Argo => HookPoint::end_of(self.point.moment.max(HookPhase::After)),
        }
    }
}

/// A hook as a report shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HookItem {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub event: HookEvent,
    pub state: HookState,
    /// The hook's manifest, field by field. Only a plan has it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<crate::apply::diff::FieldChange>,
    /// How many changes were left out, to fit a payload.
    #[serde(default, rename = "omittedChanges", skip_serializing_if = "Option::is_none")]
    pub omitted_changes: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HookState {
    /// The hook would run. Only a plan or a preview has this state.
    Due,
    Running,
    Succeeded,
    /// The hook succeeded in an earlier operation, which this one continues.
    SucceededEarlier,
    Failed,
}
crate::display_as_serialized!(HookState);

pub struct HookSchedule<'a> {
    pub occasion: HookOperation,
    due: Vec<ScheduledHook<'a>>,
}

impl<'a> HookSchedule<'a> {
    pub fn new(hooks: &'a [Hook], occasion: HookOperation) -> Self {
        let mut due: Vec<ScheduledHook> = Vec::new();
        for hook in hooks {
            for &event in &hook.events {
                let Some(moment) = event.moment(occasion) else { continue };
                let point = HookPoint { moment, weight: hook.weight };
                if !due.iter().any(|it| std::ptr::eq(it.hook, hook) && it.point == point) {
                    due.push(ScheduledHook { index: 0, hook, event, point });
                }
            }
        }
        // Within a weight, Helm goes by name and then by kind, and Argo CD the other way round.
        due.sort_by_key(|&ScheduledHook { hook, point, .. }| {
            let stage = stage_of(&hook.key.kind);
            (point, (hook.dialect == HookDialect::Argo).then_some(stage), &hook.key.name, stage)
        });
        for (index, entry) in due.iter_mut().enumerate() {
            entry.index = index;
        }
        Self { occasion, due }
    }

    pub fn until(&self, point: HookPoint) -> impl Iterator<Item = &ScheduledHook<'a>> {
        self.due.iter().filter(move |due| point.covers(due.point))
    }

    pub fn is_pending(&self, point: HookPoint, log: &HookLog, operation: &str) -> bool {
        self.until(point).any(|due| log.next(due, operation) != Next::Skip)
    }

    /// The hooks that run once the last wave is ready.
    pub fn post_hooks(&self) -> Vec<ObjectKey> {
        let after = self.due.iter().filter(|due| due.point.moment == HookPhase::After);
        after.map(|due| due.hook.key.clone()).collect()
    }

    /// Whether anything is to run or to be deleted once the last wave is ready.
    pub fn has_work_after_waves(&self) -> bool {
        self.due.iter().any(|due| due.cleared_at().moment == HookPhase::After)
    }

    /// The runs whose objects are to go by `point`, the latest first. A teardown leaves none
    /// behind.
    pub fn runs_to_delete<'l>(&self, point: HookPoint, log: &'l HookLog) -> Vec<&'l HookRun> {
        let is_end =
            self.occasion == HookOperation::Delete && point == HookPoint::end_of(HookPhase::After);
        let is_spent = |due: &&ScheduledHook| {
            let is_asked = is_end || due.hook.policies.contains(&DeletePolicy::Succeeded);
            point.covers(due.cleared_at()) && is_asked && !due.hook.holds_data()
        };
        let runs = self.due.iter().rev().filter(is_spent).filter_map(|due| log.run_of(due));
        runs.filter(|run| run.state == RunState::Succeeded && !log.is_reused(run)).collect()
    }

    /// Lists the hooks for a plan. It includes the failure hooks, since an approval covers those
    /// too.
    pub fn still_due(&self, log: &HookLog) -> Vec<HookItem> {
        let open = self
            .until(HookPoint::end_of(HookPhase::After))
            .filter(|due| log.next(due, "") != Next::Skip);
        open.chain(self.until(HookPoint::end_of(HookPhase::OnFailure)))
            .map(ScheduledHook::item)
            .collect()
    }

    /// Lists the hooks that have started, for an operation's report.
    pub fn begun(&self, log: &HookLog, operation: &str) -> Vec<HookItem> {
        let item = |due: &ScheduledHook| {
            let run = log.run_of(due)?;
            let state = match (&run.state, run.operation == operation) {
                (_, false) if due.point.moment == HookPhase::OnFailure => return None,
                (RunState::Intended | RunState::Started { .. }, _) => HookState::Running,
                (RunState::Succeeded, true) => HookState::Succeeded,
                (RunState::Succeeded, false) => HookState::SucceededEarlier,
                (RunState::Failed { .. }, _) => HookState::Failed,
                (RunState::Skipped, _) => return None,
            };
            Some(HookItem { key: run.object.clone(), state, ..due.item() })
        };
        self.due.iter().filter_map(item).collect()
    }
}
