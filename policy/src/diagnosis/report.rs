//! Formats findings for a person: grouped by cause, most severe first, and bounded.

use super::WorkloadProblem;
use super::events::EventIndex;
use super::finding::{FindingSeverity, WorkloadFinding};
use super::revision::DAEMON_SET;
use crate::kubernetes::object::{JsonFields, Object};
use std::{cmp::Reverse, collections::BTreeMap};

const MAX_CAUSES: usize = 5;
const PODS_NAMED: usize = 3;
const NODES_NAMED: usize = 30;
const MAX_WARNINGS: usize = 5;
const MAX_LOGS: usize = 3;
const LINE_CHARS: usize = 1000;

/// The findings that share a topic.
pub(super) struct FindingGroup<'a> {
    /// The most severe and newest finding, which stands for the rest.
    pub lead: WorkloadFinding<'a>,
    pods: Vec<&'a Object>,
}

/// Groups findings by topic, most severe first.
pub(super) fn group(mut findings: Vec<WorkloadFinding<'_>>) -> Vec<FindingGroup<'_>> {
    findings.sort_by_cached_key(|finding| {
        Reverse((
            finding.gravity,
            finding.pod.and_then(|pod| pod.time("/metadata/creationTimestamp")),
        ))
    });
    let mut causes = Vec::<FindingGroup>::new();
    let mut places = BTreeMap::new();
    for finding in findings {
        let pod = finding.pod;
        let place = *places.entry(finding.topic.clone()).or_insert_with(|| {
            causes.push(FindingGroup { lead: finding, pods: Vec::new() });
            causes.len() - 1
        });
        causes[place].pods.extend(pod);
    }
    for cause in &mut causes {
        cause.pods.sort_by_key(|pod| pod.name());
        cause.pods.dedup_by_key(|pod| pod.name());
    }
    causes
}

impl FindingGroup<'_> {
    pub fn news(&self) -> String {
        line(&format!("{}: {}", self.lead.word, self.lead.message))
    }

    /// The cause and its details. Names have a line to themselves, so that a long message cuts none
    /// off.
    fn evidence(&self, workload: &Object) -> impl Iterator<Item = String> {
        let cause = format!("{}: {}", self.lead.word, self.lead.message);
        let details = self.lead.details.iter().cloned().chain(self.places(workload));
        std::iter::once(line(&cause)).chain(details.map(|detail| format!("  {}", line(&detail))))
    }

    fn places(&self, workload: &Object) -> Option<String> {
        let (noun, names, most) =
            match self.pods.iter().map(|pod| node(pod)).collect::<Option<Vec<_>>>() {
                Some(nodes) if workload.is(DAEMON_SET) => ("node", nodes, NODES_NAMED),
                _ => ("pod", self.pods.iter().map(|pod| pod.name()).collect(), PODS_NAMED),
            };
        match names.len() {
            0 => None,
            1 => Some(format!("{noun}: {}", names[0])),
            count if count <= most => Some(format!("{noun}s: {}", names.join(", "))),
            count => Some(format!("{count} {noun}s, among them: {}", names[..most].join(", "))),
        }
    }
}

pub(super) fn trouble(
    workload: &Object,
    causes: &[FindingGroup<'_>],
    events: &EventIndex<'_>,
) -> Option<WorkloadProblem> {
    let shown = &causes[..causes.len().min(MAX_CAUSES)];
    let worst = &shown.first()?.lead;
    // A verdict is the summary; its evidence is what lies behind it.
    let behind: Vec<&FindingGroup> =
        shown.iter().filter(|cause| cause.lead.gravity != FindingSeverity::Verdict).collect();
    let mut evidence: Vec<String> =
        behind.iter().flat_map(|cause| cause.evidence(workload)).collect();
    if causes.len() > shown.len() {
        evidence.push(format!("and {} more causes", causes.len() - shown.len()));
    }
    let witness = behind.iter().find_map(|cause| cause.lead.pod).unwrap_or(workload);
    evidence.extend(warnings(witness, shown, events));
    Some(WorkloadProblem {
        word: line(&worst.word),
        summary: line(&worst.message),
        evidence,
        logs: shown.iter().filter_map(|cause| cause.lead.log.clone()).take(MAX_LOGS).collect(),
        advice: shown.iter().find_map(|cause| cause.lead.advice.clone()),
    })
}

/// The newest warning events that add something to the causes.
fn warnings(witness: &Object, causes: &[FindingGroup<'_>], events: &EventIndex<'_>) -> Vec<String> {
    let is_told = |message: &str| {
        causes.iter().flat_map(|cause| cause.lead.quotes()).any(|told| message.contains(told))
    };
    // "Error: ImagePullBackOff" and its like repeat the container's state.
    let is_bare_state =
        |message: &str| message.strip_prefix("Error: ").is_some_and(|state| !state.contains(' '));
    let events = events.about(witness).into_iter();
    let telling = events.filter(|event| {
        event.is_warning() && !is_told(event.message()) && !is_bare_state(event.message())
    });
    let worded = telling.map(|event| match event.count() {
        ..=1 => format!("event {}: {}", event.reason(), event.message()),
        count => format!("event {} (x{count}): {}", event.reason(), event.message()),
    });
    worded.take(MAX_WARNINGS).map(|text| line(&text)).collect()
}

/// The pod's node. A DaemonSet's pod that is not scheduled yet is pinned to its node by affinity.
fn node(pod: &Object) -> Option<&str> {
    const PINNED: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                          /nodeSelectorTerms/0/matchFields/0/values/0";
    pod.text("/spec/nodeName").or(pod.text(PINNED))
}

/// Makes one line without control characters, so that a pod's text cannot drive the terminal. A
/// long one loses its middle, since errors end in their cause.
fn line(text: &str) -> String {
    let is_direction_mark = |c| matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let words = text.split(|c: char| c.is_whitespace() || c.is_control() || is_direction_mark(c));
    let chars: Vec<char> =
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ").chars().collect();
    if chars.len() <= LINE_CHARS {
        return chars.into_iter().collect();
    }
    let kept = LINE_CHARS / 2 - 1;
    chars[..kept].iter().chain(&['…']).chain(&chars[chars.len() - kept..]).collect()
}
