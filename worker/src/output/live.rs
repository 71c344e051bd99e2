//! Prints progress: one live line on a terminal, and plain lines elsewhere.

use super::{OutputStream, StyledText, Tone, say};
use indicatif::{ProgressBar, ProgressStyle};
use slipway_contract::progress::Progress;
use slipway_contract::report::Report;
use slipway_policy::batch::StackProgress;
use slipway_policy::record::{LogEvent, Undo};
use slipway_policy::report::container_log::{ContainerLog, LogFollower, LogUpdate};
use slipway_policy::text::{counted, printable};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// How often an unchanged wait is printed again, when stderr is not a terminal.
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);

pub struct LiveOutput {
    bar: ProgressBar,
    told: BTreeSet<LogEvent>,
    logs: LogFollower,
    standings: BTreeMap<usize, (StackProgress, Option<Undo>)>,
    last_line: Instant,
}

impl LiveOutput {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner()
            .with_style(style)
            .with_finish(indicatif::ProgressFinish::AndClear);
        Self {
            bar,
            told: BTreeSet::new(),
            logs: LogFollower::default(),
            standings: BTreeMap::new(),
            last_line: Instant::now(),
        }
    }

    pub fn line(&mut self, text: impl Into<StyledText>) {
        self.last_line = Instant::now();
        self.bar.suspend(|| say(text));
    }

    /// Clears the live line, for instance before a prompt.
    pub fn clear(&mut self) {
        self.bar.finish_and_clear();
        self.bar = Self::new().bar;
    }

    /// Prints the events and the log lines that have not been shown yet.
    pub fn catch_up(&mut self, progress: &Progress) {
        let mut events = progress.events.as_slice();
        for log in &progress.logs {
            // A log goes after the events that led up to it, and before the verdict on it.
            let is_earlier = |event: &&LogEvent| log.id.began.is_none_or(|began| event.at <= began);
            let (earlier, later) = events.split_at(events.iter().take_while(is_earlier).count());
            self.events(earlier);
            self.log(log);
            events = later;
        }
        self.events(events);
    }

    fn log(&mut self, log: &ContainerLog) {
        for update in self.logs.updates(log) {
            let text = match update {
                LogUpdate::Line(line) => format!("| {line}"),
                LogUpdate::Missed(count) => format!("… {} left out", counted(count, "line")),
                LogUpdate::Rotated => "… the node rotated the log; lines may be missing".to_owned(),
                LogUpdate::Unreadable(why) => {
                    format!("… the log could not be read to its end: {why}")
                }
            };
            self.line(Tone::Quiet.paint(format!("  {}/{} ", log.id.pod, log.id.container)) + text);
        }
    }

    fn events(&mut self, events: &[LogEvent]) {
        for event in events {
            if !event.is_in_result && self.told.insert(event.clone()) {
                self.line(StyledText::from("  ").line(&event.text, OutputStream::Err));
            }
        }
    }

    /// Prints the final report's events and logs that came too late to appear as progress.
    pub fn conclude(&mut self, report: &Report) {
        let events = report.events.clone();
        let reports = std::iter::once(report).chain(report.rollback.as_deref());
        let logs = reports.flat_map(|report| report.logs.clone()).collect();
        self.show(&Progress { events, logs, stacks: report.stacks.clone(), ..Progress::default() });
    }

    pub fn show(&mut self, progress: &Progress) {
        self.catch_up(progress);
        for (index, stack) in progress
            .stacks
            .iter()
            .enumerate()
            .filter(|(_, stack)| stack.standing != StackProgress::Pending)
        {
            let now = (stack.standing, stack.rollback.filter(|undo| *undo != Undo::Pending));
            if self.standings.insert(index, now) != Some(now) {
                self.line(
                    StyledText::from(format!("  {stack}: "))
                        + match now {
                            (standing, None) => StyledText::of(standing),
                            (_, Some(undo)) => Tone::Notable.paint(format!("rollback: {undo}")),
                        },
                );
            }
        }
        let count = if progress.total > 0 {
            format!(" {}/{}", progress.done, progress.total)
        } else {
            String::new()
        };
        let detail = progress
            .waiting_for
            .first()
            .filter(|_| progress.gate.is_none())
            .map(|first| format!(": {first}"))
            .unwrap_or_default();
        let state = printable(&format!("{}{count}{detail}", progress.phase)).replace('\n', " ");
        if !self.bar.is_hidden() {
            self.bar.set_message(state);
        } else if self.last_line.elapsed() > REMINDER_INTERVAL
            && progress.gate.is_none()
            && !state.is_empty()
        {
            self.line(format!("  {state}"));
        }
    }
}
