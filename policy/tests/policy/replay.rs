//! Plays what a real kubelet reported back to an [`WorkloadObserver`], one look a second.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use slipway_policy::diagnosis::*;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::text::period::Period;
use std::collections::BTreeMap;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/kubelet");
/// Well past the end of every recording, whose last state then holds.
const LAST_SECOND: i64 = 90;

#[expect(clippy::disallowed_methods, reason = "fixtures are files")]
pub fn fixture(path: &str) -> String {
    std::fs::read_to_string(format!("{FIXTURES}/{path}")).unwrap()
}

#[expect(clippy::disallowed_methods, reason = "fixtures are files")]
pub fn cases_in(directory: &str) -> Vec<String> {
    let files = std::fs::read_dir(format!("{FIXTURES}/{directory}")).unwrap();
    let mut names: Vec<String> =
        files.map(|file| file.unwrap().path().file_stem().unwrap().display().to_string()).collect();
    names.sort();
    names
}

#[derive(Clone, Deserialize)]
struct Change {
    second: i64,
    id: String,
    object: Option<Object>,
}

/// A recording, and the circumstances to play it in.
pub struct Replay {
    changes: Vec<Change>,
    pub limits: DiagnosisTimeouts,
    pub fatal: Vec<(String, String)>,
    /// The second of the recording at which the wait begins.
    pub late_by: i64,
    pub others: PeerProgress,
    /// The second from which the other workloads are still.
    pub alone_from: i64,
    /// The second from which every Secret and ConfigMap is there.
    pub supplied_from: i64,
    /// The second at which another Job of the wave ends.
    pub job_runs_until: i64,
}

impl Replay {
    pub fn of(case: &str) -> Self {
        let lines = fixture(&format!("seen/{case}.jsonl"));
        Self {
            changes: lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
            limits: DiagnosisTimeouts { grace: Period::seconds(20), start: None, run: None },
            fatal: Vec::new(),
            late_by: 0,
            others: PeerProgress::Progressing,
            alone_from: 0,
            job_runs_until: 0,
            supplied_from: i64::MAX,
        }
    }

    /// Changes every recorded object of a kind.
    pub fn editing(mut self, kind: &str, edit: impl Fn(&mut Object)) -> Self {
        let objects = self.changes.iter_mut().filter_map(|change| change.object.as_mut());
        for object in objects.filter(|object| object.kind() == kind) {
            edit(object);
        }
        self
    }

    /// Replaces a text wherever the recording has it.
    pub fn rewording(mut self, from: &str, to: &str) -> Self {
        let mut found = false;
        for object in self.changes.iter_mut().filter_map(|change| change.object.as_mut()) {
            let text = object.0.to_string();
            found |= text.contains(from);
            *object = serde_json::from_str(&text.replace(from, to)).unwrap();
        }
        assert!(found, "the recording never says {from:?}");
        self
    }

    /// As for a caller who may not read this kind.
    pub fn without(mut self, kind: &str) -> Self {
        self.changes.retain(|change| change.id.split('/').next() != Some(kind));
        self
    }

    /// The workload, and everything in its namespace.
    pub fn state(&self, second: i64) -> (&Object, Vec<&Object>) {
        let so_far = self.changes.iter().filter(|change| change.second <= second);
        let latest: BTreeMap<_, _> = so_far.map(|change| (&change.id, &change.object)).collect();
        let workload = latest[&self.changes[0].id].as_ref().unwrap();
        (workload, latest.into_values().flatten().collect())
    }

    pub fn play(&self) -> Looks {
        let made: Timestamp = self.state(0).0.time("/metadata/creationTimestamp").unwrap();
        let began = made + SignedDuration::from_secs(self.late_by);
        let mut observer = WorkloadObserver::default();
        let look = |second| {
            let (workload, nearby) = self.state(self.late_by + second);
            observer.observe(&DiagnosisInput {
                workload,
                nearby: &nearby,
                present: &|_| second >= self.supplied_from,
                now: began + SignedDuration::from_secs(second),
                wait_began: began,
                others: if second < self.alone_from { self.others } else { PeerProgress::Still },
                has_running_job: second < self.job_runs_until,
                limits: &self.limits,
                fatal: &self.fatal,
            })
        };
        Looks((0..=LAST_SECOND).map(look).collect())
    }
}

/// One observation for each second.
pub struct Looks(pub Vec<Observation>);

impl Looks {
    /// Each change of outlook or word, as `SECOND OUTLOOK [WORD]`, until the wait would fail.
    pub fn story(&self) -> String {
        let (mut story, mut before) = (Vec::new(), String::new());
        for (second, look) in self.waited().iter().enumerate() {
            let word = look.trouble.as_ref().map(|trouble| format!(" {}", trouble.word));
            let state = format!("{:?}{}", look.outlook, word.unwrap_or_default());
            if state != before {
                story.push(format!("{second} {state}"));
                before = state;
            }
        }
        story.join(", ")
    }

    pub fn doomed_at(&self) -> Option<usize> {
        self.0.iter().position(|look| look.outlook == Outlook::Doomed)
    }

    /// What the wait would fail with, early or at its timeout.
    pub fn trouble(&self) -> &WorkloadProblem {
        self.waited().last().unwrap().trouble.as_ref().unwrap()
    }

    pub fn news(&self) -> Vec<&str> {
        self.0.iter().flat_map(|look| &look.news).map(String::as_str).collect()
    }

    fn waited(&self) -> &[Observation] {
        &self.0[..self.doomed_at().map_or(self.0.len(), |second| second + 1)]
    }
}
