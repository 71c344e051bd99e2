//! Which release is live, and which hooks the next deploy owes.

use super::InventoryState;
use super::{Head, Lifecycle, Revision, Verb, WrittenExtent};
use crate::adoption::AdoptionSource;
use crate::hook::{HookLog, HookOperation, HookPhase, HookPoint, HookSchedule};
use crate::identity::{Digest, ObjectKey};
use crate::report::failure::{Code, Failure};
use crate::text::short_list;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The latest bundle for which hooks were called. A release spans revisions: every retry makes a
/// new revision, and carries the same release on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookRelease {
    pub bundle: Digest,
    pub occasion: HookOperation,
    /// The first few hooks that follow the last wave, until they have all run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub post_hooks: Vec<ObjectKey>,
    /// Whether its pre-hooks have succeeded, and its writes have begun.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_past_pre_hooks: bool,
    pub is_finished: bool,
}

impl HookRelease {
    fn is_of(&self, revision: &Revision) -> bool {
        self.bundle == revision.bundle && Some(self.occasion) == revision.occasion
    }
}

/// Whether a deploy goes forward, or back to an earlier revision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeployDirection {
    Forward,
    Back,
}

/// Why the release that was last asked for is not the one that runs.
#[derive(Clone, Debug, PartialEq)]
pub enum NotLive {
    Held,
    TornDown,
    NothingWritten,
    Adopted,
    /// The revision of this number runs in its place.
    Other(u32),
    PartlyWritten(u32),
    HooksDue(u32, Vec<ObjectKey>),
}

impl<Request, Report> Head<Request, Report> {
    /// The live revision, if that is the release which was last asked for, and is whole. A person
    /// who has dismissed a failed deploy has settled for what runs.
    pub fn live_if_as_requested(&self) -> Result<&Revision, NotLive> {
        match self.life {
            Lifecycle::Held { .. } => return Err(NotLive::Held),
            _ if self.is_held_or_torn_down() => return Err(NotLive::TornDown),
            _ => {}
        }
        let live = self.revisions.live().ok_or(NotLive::NothingWritten)?;
        if live.adopted_from().is_some() {
            return Err(NotLive::Adopted);
        }
        let is_replaced = self.asked_for.as_ref().is_some_and(|it| *it != live.bundle)
            || (live.rollback_to.is_some() && live.is_good() && self.failed_after_success());
        if is_replaced && !self.is_dismissed() {
            return Err(NotLive::Other(live.number));
        }
        if live.written != Some(WrittenExtent::Whole) {
            return Err(NotLive::PartlyWritten(live.number));
        }
        // A `Sync` hook of the last wave runs after that wave's writes.
        let mut due = self.post_hooks_due().to_vec();
        if let Some(release) =
            self.release.as_ref().filter(|it| it.bundle == live.bundle && due.is_empty())
        {
            due.extend(self.hooks.about(&release.bundle, release.occasion).unsuccessful().cloned());
        }
        if due.is_empty() { Ok(live) } else { Err(NotLive::HooksDue(live.number, due)) }
    }

    /// The revision that a test would run against. A test becomes the stack's last operation, so it
    /// is refused where it would end a gate, or hide a failure that a retry still needs.
    pub fn testable(&self, now: Timestamp) -> Result<&Revision, Failure> {
        let refuse = |code: Code, why: &dyn fmt::Display| {
            code.because(format!("the stack cannot be tested, since {why}"))
        };
        let live = self.live_if_as_requested().map_err(|why| refuse(Code::NotReady, &why))?;
        if self.life != Lifecycle::Running {
            return Err(refuse(Code::NotReady, &NotLive::TornDown));
        }
        match self.last.as_ref().filter(|last| last.verb != Verb::Test) {
            Some(last) if last.outcome.is_open() => {
                Err(refuse(Code::Blocked, &format!("its {} has not ended", last.verb)))
            }
            Some(last) if self.needs_a_person(now) => {
                Err(refuse(Code::NotReady, &format!("its last {} needs a person", last.verb)))
            }
            _ => Ok(live),
        }
    }

    /// Checks that an adoption would begin a new stack, or continue an earlier adoption of the same
    /// source.
    pub fn check_adoptable(&self, source: &AdoptionSource) -> Result<(), Failure> {
        let refuse =
            |why: &str| Err(Code::InvalidInput.because(format!("{why}; nothing was changed")));
        let is_same = self.revisions.last().and_then(Revision::adopted_from) == Some(source);
        let is_new = self.revisions.last_standing().is_none()
            && matches!(self.inventory, InventoryState::Unwritten | InventoryState::Empty);
        match self.life {
            Lifecycle::Held { .. } => refuse("the stack is held; restore it first"),
            _ if is_new => Ok(()),
            Lifecycle::Running if is_same => Ok(()),
            // The teardown may have removed a webhook that refused the marks.
            _ if is_same && self.revisions.last().is_some_and(|it| !it.outcome.is_success()) => {
                Ok(())
            }
            _ if is_same => refuse("the stack is adopted, and its teardown has begun; retry that"),
            _ => refuse("a stack of this name exists; adopt under another name"),
        }
    }

    /// The live release's hooks that run only once it is ready, and have not run.
    pub fn post_hooks_due(&self) -> &[ObjectKey] {
        let live = self.revisions.live().map(|live| &live.bundle);
        let release = self.release.as_ref().filter(|release| Some(&release.bundle) == live);
        release.map_or(&[], |release| &release.post_hooks)
    }

    /// Which hooks a deploy of this bundle calls for.
    pub fn occasion_of(&self, bundle: &Digest, direction: DeployDirection) -> HookOperation {
        if let Some(release) = self.release.as_ref().filter(|release| release.bundle == *bundle) {
            match (release.is_finished, release.occasion, direction) {
                (true, ..) => return HookOperation::Redeploy,
                (false, HookOperation::Rollback, DeployDirection::Forward) => {}
                // The stack is already installed, so its install hooks must not run.
                (false, HookOperation::Install, _)
                    if self.revisions.was_installed_without_hooks() =>
                {
                    return HookOperation::Upgrade;
                }
                (false, unfinished, _) => return unfinished,
            }
        }
        if !self.revisions.is_installed() {
            return HookOperation::Install;
        }
        // A bundle that this install has never written whole may not have passed its migration.
        match direction {
            DeployDirection::Back if self.revisions.has_written(bundle) => HookOperation::Rollback,
            _ => HookOperation::Upgrade,
        }
    }

    /// Like `occasion_of`, for a deploy that runs no hook. A restore writes what is live again, and
    /// leaves any hook that is owed to a later deploy.
    pub fn occasion_without_hooks(
        &self,
        bundle: &Digest,
        direction: DeployDirection,
    ) -> HookOperation {
        let is_live = self.revisions.live().is_some_and(|live| live.bundle == *bundle);
        match direction {
            DeployDirection::Back if is_live => HookOperation::Redeploy,
            _ => self.occasion_of(bundle, direction),
        }
    }

    pub(super) fn begin_release(&mut self, revision: &Revision, post_hooks: Vec<ObjectKey>) {
        const MOST_NAMED: usize = 5;
        let occasion = revision.occasion.unwrap_or_default();
        if occasion == HookOperation::Redeploy {
            return;
        }
        let post_hooks = post_hooks.into_iter().take(MOST_NAMED).collect();
        let bundle = revision.bundle.clone();
        let is_past_pre_hooks = self.is_past_pre_hooks(&bundle, occasion);
        self.release = Some(HookRelease {
            bundle,
            occasion,
            post_hooks,
            is_past_pre_hooks,
            is_finished: false,
        });
    }

    fn is_past_pre_hooks(&self, bundle: &Digest, occasion: HookOperation) -> bool {
        let unfinished = self.release.as_ref().filter(|release| !release.is_finished);
        unfinished.is_some_and(|it| {
            it.bundle == *bundle && it.occasion == occasion && it.is_past_pre_hooks
        })
    }

    pub(super) fn note_written(&mut self, extent: WrittenExtent) {
        self.revisions.note_written(extent);
        let Some(latest) = self.revisions.last().filter(|it| !it.options.no_hooks) else { return };
        if let Some(release) = self.release.as_mut().filter(|it| it.is_of(latest)) {
            release.is_past_pre_hooks = true;
        }
    }

    /// The progress of the hooks in this bundle's schedule. A teardown's hooks overwrite the log,
    /// which must not make a release's pre-hooks run again.
    pub fn hook_log(&self, bundle: &Digest, schedule: &HookSchedule<'_>) -> HookLog {
        if schedule.occasion == HookOperation::Test {
            return self.tests.about(bundle, HookOperation::Test);
        }
        let mut log = self.hooks.about(bundle, schedule.occasion);
        if self.is_past_pre_hooks(bundle, schedule.occasion) {
            for due in schedule.until(HookPoint::end_of(HookPhase::Before)) {
                log.assume_success(due);
            }
        }
        log
    }

    /// Marks the release as finished: the latest revision is fully written, and its hooks have run.
    pub(super) fn finish_release(&mut self) {
        self.revisions.rolled_out();
        let Some(latest) = self.revisions.last() else { return };
        if let Some(release) = self.release.as_mut().filter(|it| it.is_of(latest)) {
            release.is_finished = true;
            release.post_hooks.clear();
            // The same bundle is a new release when it next comes, and owes its hooks again.
            self.hooks.forget(&release.bundle, release.occasion);
        }
    }
}

impl fmt::Display for NotLive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held => f.write_str("the stack is held, and its workloads are stopped"),
            Self::TornDown => f.write_str("the stack is torn down, or on its way"),
            Self::NothingWritten => f.write_str("no revision of the stack has been written"),
            Self::Adopted => {
                f.write_str("the stack was adopted, and has no bundle until it is deployed")
            }
            Self::Other(live) => {
                write!(f, "the release that was last asked for is not live; revision {live} is")
            }
            Self::PartlyWritten(live) => write!(f, "revision {live} is only partly written"),
            Self::HooksDue(live, hooks) => {
                write!(
                    f,
                    "the hooks of revision {live} have not all succeeded: {}",
                    short_list(hooks)
                )
            }
        }
    }
}
