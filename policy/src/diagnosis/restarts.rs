//! Follows one container through a wait, to tell a crash loop from a start that took a few tries.

use super::container::{
    Container, ContainerExit, ContainerRole, MAX_KUBELET_BACKOFF, containers, has_ended,
};
use super::finding::{FindingSeverity, WorkloadFinding};
use super::one_shot::is_one_shot;
use super::revision::pods_of;
use super::{DiagnosisInput, Outlook, PeerProgress, controller};
use crate::identity::JOB;
use crate::kubernetes::object::{JsonFields, Object};
use crate::text::period::Period;
use jiff::Timestamp;

/// How long a restarted container must stay ready to count.
const RESTART_SETTLE_TIME: Period = Period::seconds(10);
/// How long a new container with no probe must be seen to run before it counts.
const UNPROBED_SETTLE_TIME: Period = Period::seconds(4);

/// Whether the workload has a container that counts as ready only because it runs, with no probe.
pub fn has_unprobed_container(workload: &Object, nearby: &[&Object]) -> bool {
    let mut all = pods_of(workload, nearby).into_iter().flat_map(containers);
    !is_one_shot(workload) && all.any(|container| container.unprobed_start().is_some())
}

pub(super) struct RestartHistory {
    wait_began: Timestamp,
    restarts: i64,
    /// When the first crash was seen from which the container has not recovered.
    troubled_since: Option<Timestamp>,
    running_since: Option<Timestamp>,
    ready_since: Option<Timestamp>,
    /// The last run that began while another workload, which it may need, was still coming up.
    excused_run: i64,
}

impl RestartHistory {
    pub fn begin(container: Container<'_>, wait_began: Timestamp, now: Timestamp) -> Self {
        // Before the first look only the cluster's clock can tell. It gives whole seconds.
        let ended = container.previous_exit().and_then(|exit| exit.state.time("/finishedAt"));
        let born = container.created_at_if_new(wait_began);
        let since = born.map_or(wait_began, |born| born.min(wait_began));
        let has_restarted = match ended {
            Some(ended) => ended.as_second() >= since.as_second(),
            None => born.is_some() && container.restarts() > 0,
        };
        Self {
            wait_began,
            restarts: container.restarts(),
            troubled_since: has_restarted.then_some(now),
            running_since: None,
            ready_since: None,
            // One crash is not a loop. Nor are earlier crashes, whose cause this deploy may have
            // fixed.
            excused_run: if awaits_first_try(container, wait_began) {
                container.restarts()
            } else {
                0
            },
        }
    }

    pub fn update(&mut self, container: Container<'_>, scene: &DiagnosisInput<'_>) {
        let has_restarted = container.restarts() > self.restarts;
        self.restarts = container.restarts();
        if has_restarted || container.is_down() {
            self.troubled_since.get_or_insert(scene.now);
        }
        let unbroken =
            |since: Option<Timestamp>| since.filter(|_| !has_restarted).unwrap_or(scene.now);
        self.running_since = container.is_running().then(|| unbroken(self.running_since));
        self.ready_since = container.is_ready().then(|| unbroken(self.ready_since));
        if scene.others == PeerProgress::Progressing {
            self.excused_run = self.restarts;
        }
        let has_settled = has_lasted(self.ready_since, RESTART_SETTLE_TIME, scene.now);
        if has_settled || (container.is_finished() && container.role != ContainerRole::Sidecar) {
            self.troubled_since = None;
        }
    }

    pub fn restart_clocks(&mut self, now: Timestamp) {
        self.troubled_since = self.troubled_since.map(|_| now);
        self.running_since = None;
        self.ready_since = None;
    }

    /// Whether the first run since the others came up is still to come, or is under way.
    pub fn has_a_try_left(&self, container: Container<'_>) -> bool {
        let ended_runs = self.restarts - i64::from(container.is_running());
        self.troubled_since.is_some() && ended_runs <= self.excused_run
    }

    /// Whether it is too early to believe that the container is ready. Only the time for which we
    /// have seen it run counts, since a busy kubelet reports a start, and a death, late.
    pub fn is_on_probation(&self, container: Container<'_>, scene: &DiagnosisInput<'_>) -> bool {
        let is_new = |started| !has_lasted(Some(started), UNPROBED_SETTLE_TIME, self.wait_began);
        container.unprobed_start().is_some_and(is_new)
            && !is_one_shot(scene.workload)
            && !has_lasted(self.running_since, UNPROBED_SETTLE_TIME, scene.now)
    }

    /// Diagnoses the container's crashes, if they matter now.
    pub fn judge<'a>(
        &self,
        container: Container<'a>,
        scene: &DiagnosisInput<'_>,
    ) -> Option<(WorkloadFinding<'a>, Outlook)> {
        let has_succeeded = controller::has_succeeded(scene.workload);
        let is_troubled = self.troubled_since.is_some();
        let is_vital_sidecar =
            container.role == ContainerRole::Sidecar && is_one_shot(scene.workload);
        let has_lost_sidecar =
            is_vital_sidecar && self.restarts > 0 && (is_troubled || !has_succeeded);
        if !has_lost_sidecar && (!is_troubled || has_succeeded) {
            return None;
        }
        let exit =
            if container.is_finished() { container.previous_exit() } else { container.last_exit() };
        let message = exit.as_ref().map_or("", ContainerExit::message);
        let rule = scene.fatal.iter().find(|(sign, _)| !sign.is_empty() && message.contains(sign));
        let outlook = if has_lost_sidecar || rule.is_some() {
            Outlook::Doomed
        } else {
            self.outlook(container, scene)
        };
        let (gravity, word) = match outlook {
            Outlook::Doomed if has_lost_sidecar => (FindingSeverity::Fatal, "SidecarRestarted"),
            Outlook::Doomed if rule.is_some() => (FindingSeverity::Fatal, "FatalMessage"),
            Outlook::Doomed => (FindingSeverity::Fatal, "CrashLoopBackOff"),
            Outlook::Crashing => (FindingSeverity::Crash, "CrashLoopBackOff"),
            _ if container.is_down() => {
                let is_replaced = has_ended(container.pod) && !is_one_shot(scene.workload);
                (
                    if is_replaced { FindingSeverity::Past } else { FindingSeverity::Crash },
                    exit.as_ref().map_or("Error", ContainerExit::reason),
                )
            }
            _ => (FindingSeverity::Past, "Restarted"),
        };
        let mut finding = match exit {
            Some(exit) => WorkloadFinding::exited(container, exit, gravity, word),
            // The kubelet forgets a run once its container is collected.
            None => WorkloadFinding::in_container(container, gravity, word, "restarted"),
        };
        if outlook <= Outlook::Settling {
            // A crash and the restart after it are one piece of news.
            finding.topic = finding.message.clone();
        }
        finding.advice = rule.map(|(_, advice)| advice.clone()).filter(|advice| !advice.is_empty());
        Some((finding, outlook))
    }

    fn outlook(&self, container: Container<'_>, scene: &DiagnosisInput<'_>) -> Outlook {
        // A Job counts its own retries, and a pod that has ended will not restart.
        if scene.workload.is(JOB) || has_ended(container.pod) {
            return Outlook::Fine;
        }
        let is_overdue = has_lasted(self.troubled_since, scene.limits.grace, scene.now);
        // A loop's brief runs are part of it. Were they progress, two loops would excuse each other
        // for ever.
        let is_transient_run = container.is_running()
            && !has_lasted(self.running_since, RESTART_SETTLE_TIME, scene.now);
        let is_down = container.is_down();
        let is_crashing =
            if is_down { self.restarts > 0 } else { is_transient_run && self.restarts > 1 };
        if is_down
            && is_overdue
            && !self.has_a_try_left(container)
            && scene.others == PeerProgress::Still
        {
            Outlook::Doomed
        } else if is_crashing {
            Outlook::Crashing
        } else {
            Outlook::Settling
        }
    }
}

/// Whether the container last crashed before the deploy, and is still due to run again.
fn awaits_first_try(container: Container<'_>, wait_began: Timestamp) -> bool {
    let ended = container.last_exit().and_then(|exit| exit.state.time("/finishedAt"));
    container.is_down()
        && container.created_at_if_new(wait_began).is_none()
        && ended.is_some_and(|ended| ended < wait_began)
        && !has_lasted(ended, MAX_KUBELET_BACKOFF, wait_began)
}

fn has_lasted(since: Option<Timestamp>, period: Period, now: Timestamp) -> bool {
    since.is_some_and(|since| Period::between(since, now) >= period)
}
