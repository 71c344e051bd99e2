//! A deploy as a list of steps. A plan prints the list, and the executor runs it.

use crate::bundle::{ApplyPosition, Bundle};
use crate::health::{ReadinessRules, has_readiness};
use crate::hook::{HookLog, HookPhase, HookPoint, HookSchedule, Next};
use crate::identity::ObjectKey;
use crate::text::short_list;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

#[derive(Clone, Debug, PartialEq)]
pub enum DeployStep {
    /// Runs the hooks that are due by this point, one at a time, and deletes those that are spent.
    Hooks(HookPoint),
    /// Writes these waves in order. No hook and no wait comes between them.
    Write(RangeInclusive<i32>),
    /// Waits until this wave is ready.
    Await(i32),
    Prune,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wave {
    pub number: i32,
    /// Whether the wave has anything to wait for.
    pub is_awaited: bool,
}

/// The step at which a deploy resumes. Each wait is an activity of its own, so it ends an Apply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResumePoint {
    Start,
    /// Resumes after the last wait that comes before this wave.
    Wave(i32),
    /// Resumes once the last wave is ready.
    PostHooks,
}

/// A step as a plan shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "step", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum PlannedStep {
    Hooks { hooks: Vec<ObjectKey> },
    Write { first_wave: i32, last_wave: i32 },
    Wait { wave: i32 },
    Prune,
}

/// The bundle's waves, in order. Without `rules`, nothing is waited for.
pub fn waves(
    bundle: &Bundle,
    places: &BTreeMap<&ObjectKey, ApplyPosition>,
    rules: Option<&ReadinessRules>,
) -> Vec<Wave> {
    let mut waves = BTreeMap::<i32, bool>::new();
    for (key, place) in places {
        let can_block = rules.is_some_and(|rules| has_readiness(&key.kind, rules))
            && bundle.objects.get(key).is_some_and(|it| it.is_waited_for());
        *waves.entry(place.wave).or_default() |= can_block;
    }
    waves.into_iter().map(|(number, is_awaited)| Wave { number, is_awaited }).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeploySteps(Vec<DeployStep>);

impl DeploySteps {
    pub fn new(waves: &[Wave], schedule: &HookSchedule<'_>, prunes: bool) -> Self {
        // A bundle with no object is written too, so that its revision becomes live.
        let empty = [Wave { number: 0, is_awaited: false }];
        let mut steps = Vec::new();
        let mut covered = None;
        let mut hooks_until = |point: HookPoint| {
            let is_any_due = schedule.until(point).any(|due| Some(due.point) > covered);
            covered = Some(point);
            is_any_due.then_some(DeployStep::Hooks(point))
        };
        for &Wave { number, is_awaited } in if waves.is_empty() { &empty } else { waves } {
            steps.extend(hooks_until(HookPoint::before_wave(number)));
            match steps.last_mut() {
                Some(DeployStep::Write(stretch)) => *stretch = *stretch.start()..=number,
                _ => steps.push(DeployStep::Write(number..=number)),
            }
            steps.extend(hooks_until(HookPoint::after_wave(number)));
            steps.extend(is_awaited.then_some(DeployStep::Await(number)));
        }
        steps.extend(
            schedule
                .has_work_after_waves()
                .then_some(DeployStep::Hooks(HookPoint::end_of(HookPhase::After))),
        );
        steps.extend(prunes.then_some(DeployStep::Prune));
        Self(steps)
    }

    pub fn from(&self, resume: ResumePoint) -> &[DeployStep] {
        let is_behind = |step: &DeployStep| match (resume, step) {
            (ResumePoint::Wave(next), DeployStep::Await(wave)) => *wave < next,
            (ResumePoint::PostHooks, DeployStep::Write(_) | DeployStep::Await(_)) => true,
            _ => false,
        };
        &self.0[self.0.iter().rposition(is_behind).map_or(0, |last| last + 1)..]
    }

    /// The steps that have work to do, with the hooks that have not succeeded yet.
    pub fn planned(&self, schedule: &HookSchedule<'_>, log: &HookLog) -> Vec<PlannedStep> {
        let mut planned = Vec::new();
        let mut covered = None;
        for step in &self.0 {
            planned.extend(match step {
                DeployStep::Hooks(point) => {
                    let due = schedule.until(*point).filter(|due| Some(due.point) > covered);
                    let open = due.filter(|due| log.next(due, "") != Next::Skip);
                    let hooks: Vec<ObjectKey> = open.map(|due| due.hook.key.clone()).collect();
                    covered = Some(*point);
                    (!hooks.is_empty()).then_some(PlannedStep::Hooks { hooks })
                }
                DeployStep::Write(waves) => {
                    Some(PlannedStep::Write { first_wave: *waves.start(), last_wave: *waves.end() })
                }
                DeployStep::Await(wave) => Some(PlannedStep::Wait { wave: *wave }),
                DeployStep::Prune => Some(PlannedStep::Prune),
            });
        }
        planned
    }
}

/// The first wave that these steps write.
pub fn next_wave(steps: &[DeployStep]) -> Option<i32> {
    steps.iter().find_map(|step| match step {
        DeployStep::Write(waves) => Some(*waves.start()),
        _ => None,
    })
}

pub fn has_hooks(steps: &[DeployStep]) -> bool {
    steps.iter().any(|step| matches!(step, DeployStep::Hooks(_)))
}

impl fmt::Display for PlannedStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hooks { hooks } => write!(f, "run {}", short_list(hooks)),
            Self::Write { first_wave, last_wave } if first_wave == last_wave => {
                write!(f, "write wave {first_wave}")
            }
            Self::Write { first_wave, last_wave } => {
                write!(f, "write waves {first_wave} to {last_wave}")
            }
            Self::Wait { wave } => write!(f, "wait for wave {wave}"),
            Self::Prune => f.write_str("prune"),
        }
    }
}
