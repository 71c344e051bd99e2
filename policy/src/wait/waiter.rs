//! Drives a wait, and decides when and how it ends.

use super::WaitGoal;
use super::answers::{LookupCache, WaitLookup};
use super::copies::{CachedWatch, Watch, WatchCache, WatchEvent};
use super::look::{LookFindings, ReadinessPass, WaitMemory};
use super::notes::ProgressNotes;
use super::status::{ObjectStatus, Readiness};
use crate::diagnosis::{DiagnosisTimeouts, LogSource};
use crate::health::ReadinessRules;
use crate::identity::{EVENT, ObjectKey};
use crate::text::period::Period;
use jiff::Timestamp;
use std::collections::BTreeSet;

/// How long after an outage statuses are distrusted. Kubelets and controllers may have been cut off
/// too, and a kubelet reports again within 10 s.
const OUTAGE_RECOVERY_TIME: Period = Period::seconds(15);
/// How long a timeout is put off after an outage, for the recovery and a last probation. It is put
/// off as long for a controller that may rightly be ignoring a change.
const TIMEOUT_EXTENSION: Period = Period::seconds(30);
/// The extra time allowed for reading everything once, however short the timeout is.
const FIRST_READ_TIMEOUT: Period = Period::seconds(30);

pub struct Waiter {
    pub answers: LookupCache,
    goal: WaitGoal,
    copies: WatchCache,
    memory: WaitMemory,
    notes: ProgressNotes,
    /// The watches that the caller has listed afresh since the last look that said [`WaitAction::Watch`].
    refreshed: BTreeSet<Watch>,
    event_watches: BTreeSet<Watch>,
    outage_ended: Option<Timestamp>,
    overdue_since: Option<Timestamp>,
    /// When the timeout's extension ends. It is set once, so that repeated outages cannot put the
    /// timeout off for ever.
    overtime_ends: Option<Timestamp>,
}

/// The findings of one look, and the reads that it needs.
pub struct LookResult {
    pub total: usize,
    /// The objects that are not done.
    pub open: Vec<ObjectStatus>,
    /// Lines of progress that have not been told before.
    pub notes: Vec<String>,
    pub warnings: BTreeSet<String>,
    /// The watches that have not delivered their first list. Some may have been started already.
    pub watches: BTreeSet<Watch>,
    /// The watches that are needed no more.
    pub spent: Vec<Watch>,
    pub questions: BTreeSet<WaitLookup>,
    /// The current logs of Jobs and run-once Pods. None while their pods cannot be seen.
    pub logs: Option<BTreeSet<LogSource>>,
    pub next: WaitAction,
}

#[derive(Debug, PartialEq)]
pub enum WaitAction {
    /// Look again after a change, or in a moment.
    Watch,
    /// List these afresh, record each result, and look again at once.
    Refresh(BTreeSet<Watch>),
    End(WaitOutcome),
}

#[derive(Debug, PartialEq)]
pub enum WaitOutcome {
    Ready,
    /// These objects have failed. There is at least one.
    Failed(Vec<ObjectStatus>),
    /// Time is up, and a fresh list shows an object that is not ready.
    TimedOut,
    /// Time is up, and nobody can tell whether the open objects are ready.
    Unavailable,
}

impl Waiter {
    /// The Jobs that this wait has seen complete.
    pub fn completed(&self) -> &BTreeSet<ObjectKey> {
        &self.memory.completed
    }

    pub fn new(
        goal: WaitGoal,
        rules: ReadinessRules,
        limits: DiagnosisTimeouts,
        answers: LookupCache,
        now: Timestamp,
    ) -> Self {
        Self {
            answers,
            goal,
            copies: WatchCache::default(),
            memory: WaitMemory::new(rules, limits, now),
            notes: ProgressNotes::default(),
            refreshed: BTreeSet::new(),
            event_watches: BTreeSet::new(),
            outage_ended: None,
            overdue_since: None,
            overtime_ends: None,
        }
    }

    pub fn record(&mut self, watch: &Watch, change: WatchEvent, now: Timestamp) {
        if self.copies.apply(watch, change) {
            self.recover_from_outage(now);
        }
    }

    /// Restarts the grace periods, since the cluster has been unreachable until now.
    pub fn recover_from_outage(&mut self, now: Timestamp) {
        self.outage_ended = Some(now);
        self.memory.restart_clocks(now);
    }

    /// Evaluates every object, and says what to do next. `is_overdue` says that the wait's timeout
    /// has passed.
    pub fn look(&mut self, now: Timestamp, is_overdue: bool) -> LookResult {
        let is_recovering =
            self.outage_ended.is_some_and(|ended| now < OUTAGE_RECOVERY_TIME.after(ended));
        let memory = &mut self.memory;
        memory.has_timed_out =
            self.overdue_since.is_some_and(|it| now >= TIMEOUT_EXTENSION.after(it));
        let mut seen =
            ReadinessPass::new(&self.goal, &self.copies, &self.answers, memory, now, is_recovering)
                .take();
        let is_out_of_time = is_overdue && self.is_out_of_time(&seen, now);
        let ending = ending(&seen.statuses, is_out_of_time, is_recovering);
        let next = self.confirm(ending, &seen);
        let mut notes = match next {
            WaitAction::Refresh(_) => Vec::new(),
            WaitAction::Watch | WaitAction::End(_) => self.notes.about(&seen.statuses),
        };
        notes.append(&mut seen.news);
        seen.questions.retain(|question| self.answers.is_due(question, now));
        let spent = self.release_events(&seen.used);
        seen.used.retain(|watch| matches!(self.copies.view(watch), CachedWatch::Unread));
        let total = seen.statuses.len();
        seen.statuses.retain(|status| status.readiness != Readiness::Done);
        let is_blind = seen.statuses.iter().any(ObjectStatus::is_unknown) && seen.logs.is_empty();
        LookResult {
            total,
            open: seen.statuses,
            notes,
            warnings: seen.warnings,
            watches: seen.used,
            spent,
            questions: seen.questions,
            logs: (!is_blind).then_some(seen.logs),
            next,
        }
    }

    fn release_events(&mut self, used: &BTreeSet<Watch>) -> Vec<Watch> {
        let spent: Vec<Watch> =
            self.event_watches.extract_if(.., |it| !used.contains(it)).collect();
        for watch in &spent {
            self.copies.release(watch);
        }
        self.event_watches.extend(used.iter().filter(|watch| watch.kind.is(EVENT)).cloned());
        spent
    }

    fn is_out_of_time(&mut self, seen: &LookFindings, now: Timestamp) -> bool {
        let overdue_since = *self.overdue_since.get_or_insert(now);
        if self.overtime_ends.is_none() {
            let ends = self.outage_ended.map(|ended| TIMEOUT_EXTENSION.after(ended));
            self.overtime_ends = ends.filter(|ends| now < *ends);
        }
        let is_reading = now < FIRST_READ_TIMEOUT.after(overdue_since)
            && seen.statuses.iter().any(|status| status.readiness == Readiness::Unread);
        let open = seen.statuses.iter().filter(|status| status.readiness != Readiness::Done);
        let awaits_only_answers = seen.unanswered > 0 && seen.unanswered == open.count();
        !is_reading && !awaits_only_answers && self.overtime_ends.is_none_or(|ends| now >= ends)
    }

    /// Lets an ending stand only if the copies that it rests on have just been listed.
    fn confirm(&mut self, ending: Option<WaitOutcome>, seen: &LookFindings) -> WaitAction {
        let rests_on = match ending {
            None if self.notes.would_tell_of_settling(&seen.statuses) => &seen.descendants,
            None => &BTreeSet::new(),
            // An object's own word for its readiness was true when it was said.
            Some(WaitOutcome::Ready) if self.outage_ended.is_none() => &seen.descendants,
            Some(_) => &seen.used,
        };
        let is_last_chance =
            matches!(ending, Some(WaitOutcome::TimedOut | WaitOutcome::Unavailable));
        let is_worth_a_list = |watch: &&Watch| match self.copies.view(watch) {
            CachedWatch::Current(_) => true,
            // A failure is told with its evidence.
            CachedWatch::Unread if watch.kind.is(EVENT) => true,
            CachedWatch::Stale(_) | CachedWatch::Unread => is_last_chance,
            CachedWatch::Forbidden(_) => false,
        };
        let due: BTreeSet<Watch> =
            rests_on.difference(&self.refreshed).filter(is_worth_a_list).cloned().collect();
        if due.is_empty() {
            self.refreshed.clear();
            return ending.map_or(WaitAction::Watch, WaitAction::End);
        }
        self.refreshed.extend(due.iter().cloned());
        WaitAction::Refresh(due)
    }
}

/// How the wait ends, if the copies are right.
fn ending(
    statuses: &[ObjectStatus],
    is_out_of_time: bool,
    is_recovering: bool,
) -> Option<WaitOutcome> {
    let mut open = statuses.iter().filter(|status| status.readiness != Readiness::Done).peekable();
    if open.peek().is_none() {
        return Some(WaitOutcome::Ready);
    }
    if is_recovering {
        return is_out_of_time.then_some(WaitOutcome::Unavailable);
    }
    let has_failed = |status: &&ObjectStatus| matches!(status.readiness, Readiness::Failed(_));
    let failed: Vec<ObjectStatus> = statuses.iter().filter(has_failed).cloned().collect();
    if !failed.is_empty() {
        return Some(WaitOutcome::Failed(failed));
    }
    if !is_out_of_time {
        return None;
    }
    Some(if open.all(ObjectStatus::is_unknown) {
        WaitOutcome::Unavailable
    } else {
        WaitOutcome::TimedOut
    })
}
