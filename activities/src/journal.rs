//! The journal of one activity attempt: what it has done so far, for its heartbeats and its report.
//!
//! Every text leaves through here, so this is where Secret values and terminal controls are
//! removed.

use crate::concurrently::locked;
use jiff::Timestamp;
use slipway_contract::failure::Failure;
use slipway_contract::item::{Action, Item};
use slipway_contract::progress::{Progress, Waits};
use slipway_contract::remedy::Escape;
use slipway_contract::report::{Report, keep_latest_events, push_new};
use slipway_contract::step::StepCarryover;
use slipway_policy::bundle::Bundle;
use slipway_policy::identity::{Digest, ObjectKey};
use slipway_policy::masking::{Masked, OutsideText, Redactor};
use slipway_policy::record::{LogEvent, Notice, TransitionEffects};
use slipway_policy::report::container_log::{ContainerLog, LogId, keep_tails};
use slipway_policy::report::progress::ProgressMessage;
use slipway_policy::text::period::Period;
use slipway_policy::text::shortened;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Beyond this many, objects that are handled together get one event, and not one each.
pub(crate) const MAX_SINGLE_EVENTS: usize = 20;
const MAX_EVENTS: usize = 400;
const MAX_LINE_BYTES: usize = 1000;
/// The most bytes kept of all logs together, enough for a client that polls every few seconds.
const MAX_LOG_BYTES: usize = 64 * 1024;
const MAX_WAITING_LINES: usize = 10;
const MAX_WARNINGS: usize = 200;

#[derive(Clone)]
pub struct Journal {
    state: Arc<Mutex<JournalState>>,
    halt: Arc<watch::Sender<Option<Failure>>>,
}

#[derive(Default)]
struct JournalState {
    report: Report,
    progress: Progress,
    /// The time that earlier attempts spent on each wait.
    carried: Waits,
    /// When each wait that is under way began in this attempt, and its span.
    waits: BTreeMap<String, (Instant, tracing::Span)>,
    redactor: Redactor,
    /// The bundles whose Secrets the redactor has been given.
    redacted: BTreeSet<Digest>,
    /// The digests of the warnings that found no room, so that each is counted once.
    omitted_warnings: BTreeSet<Digest>,
    /// The actions that an earlier attempt took. This attempt finds those objects done, and must
    /// not count them again.
    recounted: BTreeMap<ObjectKey, Action>,
    /// The bytes that the logs have gained since they were last trimmed.
    new_log_bytes: usize,
}

impl JournalState {
    fn clean(&self, text: &str) -> String {
        self.redactor.mask(text.to_owned()).into_inner()
    }

    fn log(&mut self, id: &LogId) -> &mut ContainerLog {
        let logs = &mut self.report.logs;
        let index = logs.iter().position(|log| log.id == *id).unwrap_or_else(|| {
            logs.push(ContainerLog { id: id.clone(), ..ContainerLog::default() });
            logs.len() - 1
        });
        &mut logs[index]
    }

    fn trim_logs(&mut self) {
        keep_tails(&mut self.report.logs, MAX_LOG_BYTES);
        self.new_log_bytes = 0;
    }

    fn waited(&self) -> Waits {
        let mut waited = self.carried.clone();
        for (name, (began, _)) in &self.waits {
            waited.entry(name.clone()).or_insert(Period::seconds(0)).0 +=
                Duration::from_millis(began.elapsed().as_millis() as u64);
        }
        waited
    }
}

impl Journal {
    pub fn new(report: Report, carried: Waits) -> Self {
        let state = JournalState { report, carried, ..JournalState::default() };
        Self { state: Arc::new(Mutex::new(state)), halt: Arc::new(watch::Sender::new(None)) }
    }

    pub fn report<R>(&self, change: impl FnOnce(&mut Report) -> R) -> R {
        change(&mut locked(&self.state).report)
    }

    pub(crate) fn carry<R>(&self, change: impl FnOnce(&mut StepCarryover) -> R) -> R {
        self.report(|report| change(report.carry.get_or_insert_default()))
    }

    /// Records the effects of a change of the stack's state: timers to cancel, and notices to show.
    pub(crate) fn record_effects(&self, effects: TransitionEffects) {
        self.carry(|carry| carry.spent_timers.extend(effects.spent_timers));
        for notice in &effects.notices {
            match notice {
                Notice::ExpiryCleared => self.warn(notice),
                Notice::HoldEnded | Notice::ExpiryResumed(_) => {
                    self.note(ProgressMessage::State(notice))
                }
            }
        }
    }

    pub(crate) fn add_redactor(&self, redactor: Redactor) {
        locked(&self.state).redactor.add(redactor);
    }

    pub(crate) fn hide_secrets_of(&self, digest: &Digest, bundle: &Bundle) {
        self.add_redactor(bundle.redactor());
        locked(&self.state).redacted.insert(digest.clone());
    }

    pub(crate) fn knows_secrets_of(&self, bundle: &Digest) -> bool {
        locked(&self.state).redacted.contains(bundle)
    }

    pub(crate) fn clean(&self, text: &str) -> String {
        locked(&self.state).clean(text)
    }

    /// Masks a value with all the Secrets that the journal has been given.
    pub fn mask<T: OutsideText>(&self, value: T) -> Masked<T> {
        locked(&self.state).redactor.mask(value)
    }

    pub(crate) fn note(&self, news: ProgressMessage) {
        let mut state = locked(&self.state);
        let text = shortened(&state.clean(&news.to_string()), MAX_LINE_BYTES);
        tracing::info!("{text}");
        let events = &mut state.report.events;
        // Events are ordered, and told apart, by their times.
        let after_last = events.last().map(|last| Period(Duration::from_nanos(1)).after(last.at));
        let at = Timestamp::now().max(after_last.unwrap_or_default());
        events.push(LogEvent { at, text, is_in_result: news.is_in_result() });
        let excess = events.len().saturating_sub(MAX_EVENTS);
        events.drain(..excess);
        state.report.omitted.events += excess;
    }

    pub(crate) fn log_line(&self, id: &LogId, follows_gap: bool, line: &str) {
        let mut state = locked(&self.state);
        let line = shortened(&state.clean(line), MAX_LINE_BYTES);
        state.new_log_bytes += line.len() + size_of::<String>();
        let log = state.log(id);
        log.follows_gap = follows_gap;
        log.lines.push(line);
        if state.new_log_bytes > MAX_LOG_BYTES {
            state.trim_logs();
        }
    }

    pub(crate) fn log_failed(&self, id: &LogId, error: &str) {
        let mut state = locked(&self.state);
        let error = shortened(&state.clean(error), MAX_LINE_BYTES / 4);
        state.log(id).error = Some(error);
    }

    pub(crate) fn warn(&self, text: impl Display) {
        let mut state = locked(&self.state);
        let text = text.to_string();
        if state.report.warnings.len() < MAX_WARNINGS {
            push_new(&mut state.report.warnings, text);
        } else if !state.report.warnings.contains(&text)
            && state.omitted_warnings.insert(Digest::of(text.as_bytes()))
        {
            state.report.omitted.warnings += 1;
        }
    }

    pub(crate) fn suggest(&self, command: String) {
        const MOST: usize = 12;
        self.report(|report| {
            report.suggest(command);
            report.omitted.next += report.next.len().saturating_sub(MOST);
            report.next.truncate(MOST);
        });
    }

    pub(crate) fn record_escape(&self, escape: &Escape, effect: impl Display) {
        self.report(|report| push_new(&mut report.escapes, format!("{escape}: {effect}")));
        self.carry(|carry| push_new(&mut carry.used_escapes, escape.clone()));
    }

    pub(crate) fn add(&self, item: Item) {
        let mut state = locked(&self.state);
        let is_counted = state.recounted.get(&item.key).is_some_and(|earlier| match item.action {
            Action::Unchanged | Action::Update | Action::Create => earlier.changes_something(),
            action => action == *earlier,
        });
        if !is_counted {
            state.report.add(item);
        }
    }

    pub(crate) fn add_recounted(&self, item: Item) {
        let mut state = locked(&self.state);
        state.recounted.insert(item.key.clone(), item.action);
        state.report.add(item);
    }

    /// Prepares the report for a second pass over the same objects, so that none is counted twice.
    pub(crate) fn begin_second_pass(&self) {
        let state = &mut *locked(&self.state);
        state.recounted.extend(state.report.items().map(|item| (item.key.clone(), item.action)));
        state.report.counts.remove(&Action::Unchanged);
    }

    pub(crate) fn begin(&self, phase: impl Display, total: usize) {
        locked(&self.state).progress =
            Progress { phase: phase.to_string(), total, ..Progress::default() };
    }

    pub(crate) fn advance(&self, by: usize) {
        locked(&self.state).progress.done += by;
    }

    pub(crate) fn set_progress(&self, done: usize, total: usize) {
        let progress = &mut locked(&self.state).progress;
        progress.done = done;
        progress.total = total;
    }

    pub(crate) fn waiting_for(&self, lines: impl IntoIterator<Item = impl Display>) {
        let mut state = locked(&self.state);
        let shown = lines
            .into_iter()
            .take(MAX_WAITING_LINES)
            .map(|line| shortened(&state.clean(&line.to_string()), MAX_LINE_BYTES));
        let shown: Vec<String> = shown.collect();
        if let Some((_, span)) = state.waits.values().max_by_key(|(began, _)| *began) {
            for reason in shown.iter().filter(|it| !state.progress.waiting_for.contains(it)) {
                span.add_event(reason.clone(), Vec::new());
            }
        }
        state.progress.waiting_for = shown;
    }

    /// Starts the clock of a wait, or lets it run on from where an earlier attempt left it.
    pub(crate) fn wait(&self, name: impl Into<String>, limit: Period) -> WaitClock {
        let name = name.into();
        let began = Instant::now();
        let span = tracing::debug_span!(
            "wait",
            otel.name = format!("wait: {}", name.split(' ').next().unwrap_or_default()),
            slipway.wait = name,
            slipway.preview = self.is_preview().then_some(true),
        );
        let mut state = locked(&self.state);
        let left = limit
            .0
            .saturating_sub(state.carried.get(&name).map_or(Duration::ZERO, |period| period.0));
        state.waits.insert(name.clone(), (began, span));
        WaitClock { journal: self.clone(), name, began, left }
    }

    /// Resets a wait's clock, discarding the time that earlier attempts spent on it.
    pub(crate) fn forget_wait(&self, name: &str) {
        locked(&self.state).carried.remove(name);
    }

    pub(crate) fn is_preview(&self) -> bool {
        self.report(|report| report.preview)
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !locked(&self.state).waits.is_empty()
    }

    pub(crate) fn is_waiting_for(&self, name: &str) -> bool {
        locked(&self.state).waits.contains_key(name)
    }

    pub(crate) fn events(&self) -> Vec<LogEvent> {
        let mut events = self.report(|report| report.events.clone());
        keep_latest_events(&mut events);
        events
    }

    pub fn progress(&self) -> Progress {
        let events = self.events();
        let mut state = locked(&self.state);
        state.trim_logs();
        let logs = state.report.logs.clone();
        let context = state.report.context.clone();
        Progress { events, logs, context, waited: state.waited(), ..state.progress.clone() }
    }

    /// Makes the attempt fail, from a task that runs beside it.
    pub(crate) fn halt(&self, failure: Failure) {
        self.halt.send_replace(Some(failure));
    }

    pub(crate) async fn halted(&self) -> Failure {
        let mut halt = self.halt.subscribe();
        loop {
            if let Some(failure) = halt.borrow_and_update().clone() {
                return failure;
            }
            // The journal holds the sender, so this never fails.
            let _ = halt.changed().await;
        }
    }

    /// Returns a masked copy of the report, concluded with this result.
    pub fn conclude(&self, result: Result<(), Failure>) -> Report {
        let state = locked(&self.state);
        let mut report = state.report.clone();
        report.conclude(result);
        state.redactor.mask(report).into_inner()
    }
}

/// One wait on the cluster, with its deadline.
pub(crate) struct WaitClock {
    journal: Journal,
    name: String,
    began: Instant,
    left: Duration,
}

impl WaitClock {
    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Returns how much of `limit` has been used, including by earlier attempts.
    pub fn spent_of(&self, limit: Period) -> Duration {
        limit.0.saturating_sub(self.left) + self.elapsed()
    }

    pub fn has_timed_out(&self) -> bool {
        self.elapsed() >= self.left
    }

    /// Sleeps before the next look: briefly at first, when most waits end, and longer later.
    pub async fn pause(&self) {
        self.pause_since(Instant::now()).await;
    }

    pub async fn pause_since(&self, last_look: Instant) {
        let pause = (self.elapsed() / 40).clamp(Duration::from_millis(25), Duration::from_secs(2));
        let pause = pause.saturating_sub(last_look.elapsed());
        tokio::time::sleep(pause.min(self.left.saturating_sub(self.elapsed()))).await;
    }
}

impl Drop for WaitClock {
    fn drop(&mut self) {
        let mut state = locked(&self.journal.state);
        let reasons = state.progress.waiting_for.join("\n");
        if let Some((_, span)) = state.waits.remove(&self.name)
            && self.has_timed_out()
            && !reasons.is_empty()
        {
            crate::spans::fail(&span, &state.redactor.mask(reasons));
        }
        state.progress.waiting_for.clear();
    }
}
