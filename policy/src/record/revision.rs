//! A stack's revisions: what each deployed, how, and whether it is one to return to.

use super::{OperationOutcome, OperationRecord, Provenance, SourceCommit};
use crate::adoption::AdoptionSource;
use crate::apply::fields::IgnoreRule;
use crate::batch::release::StagePass;
use crate::helm::ChartRelease;
use crate::hook::HookOperation;
use crate::identity::{Digest, Label, StackRef};
use crate::report::failure::{Code, Failure};
use crate::stack::options::{PruneMode, WaitOptions};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// How many of the latest revisions are kept, and how many of the latest distinct bundles.
const REVISIONS_KEPT: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub number: u32,
    pub bundle: Digest,
    pub by: String,
    pub at: Timestamp,
    /// The outcome of the operation that made it, which may fail after the revision is ready.
    pub outcome: OperationOutcome,
    pub state: RevisionState,
    /// How much of it reached the cluster. None: it did not get past its pre-hooks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<WrittenExtent>,
    /// The run that made it.
    pub operation: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow_id: Option<String>,
    /// The stacks whose teardown this one blocks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<StackRef>,
    /// The first few namespaces that its objects are in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// The stage of a batch that it has passed, with its soak and its verification.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed_stage: Option<Label>,
    /// The release in which it passed that stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pass: Option<StagePass>,
    /// The batch's release that made it, until that is complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch_release: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback_to: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Provenance>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart_release: Option<ChartRelease>,
    #[serde(flatten)]
    pub checkout: SourceCommit,
    /// Which hooks it called for. Release 0.1.0 did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub occasion: Option<HookOperation>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_delete_hooks: bool,
    /// A teardown has deleted some of it since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub torn_down: Option<TornDown>,
    pub options: RevisionOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RevisionState {
    Applying,
    /// All of it was written, and nobody has waited for it.
    Applied,
    Ready,
    /// All of it was written, and a later wait for it failed.
    NotReady,
    Failed,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum TornDown {
    Partly,
    /// The teardown has come to its end, so its delete hooks have run, or were waived.
    PastHooks,
}

/// How much of a revision has been written.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum WrittenExtent {
    /// The writes of its first wave have begun.
    Partly,
    Whole,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RevisionOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_manager: Option<String>,
    pub force_conflicts: bool,
    pub take_over: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore_fields: Vec<IgnoreRule>,
    pub prune: PruneMode,
    pub no_wait: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_hooks: bool,
    /// Whether a prune may leave the stack with nothing but hooks.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_empty: bool,
    #[serde(flatten)]
    pub wait_options: WaitOptions,
}

impl Revision {
    /// A new revision made by `operation`. It gets its number when it is added.
    pub fn begun_by<Request, Report>(
        operation: &OperationRecord<Request, Report>,
        bundle: Digest,
    ) -> Self {
        Self {
            number: 1,
            bundle,
            by: operation.by.clone(),
            at: operation.started,
            outcome: OperationOutcome::Running,
            state: RevisionState::Applying,
            written: None,
            operation: operation.id.clone(),
            workflow_id: Some(operation.workflow_id.clone()),
            depends_on: Vec::new(),
            namespaces: Vec::new(),
            passed_stage: None,
            pass: None,
            batch_release: None,
            rollback_to: None,
            message: None,
            source: None,
            chart_release: None,
            checkout: SourceCommit::default(),
            occasion: None,
            has_delete_hooks: false,
            torn_down: None,
            options: RevisionOptions::default(),
        }
    }

    /// Whether a rollback may return to this revision.
    pub fn is_good(&self) -> bool {
        matches!(self.state, RevisionState::Applied | RevisionState::Ready)
            && self.adopted_from().is_none()
    }

    pub fn adopted_from(&self) -> Option<&AdoptionSource> {
        if let Some(Provenance::Adopted(source)) = &self.source { Some(source) } else { None }
    }

    /// Fails for an adopted revision, which has no manifests to apply, print or compare.
    pub fn check_has_bundle(&self) -> Result<(), Failure> {
        self.adopted_from().map_or(Ok(()), |source| {
            Err(Code::InvalidInput.because(format!(
                "revision {} was adopted from {source}, so it has no bundle of manifests; a deploy gives \
                 the stack one",
                self.number
            )))
        })
    }

    /// The blob with its chart's values and tests.
    pub fn chart_inputs(&self) -> Option<&Digest> {
        self.chart_release.as_ref()?.inputs.as_ref()
    }

    /// Whether both come from one Apply. An automatic rollback has the operation of what it undoes.
    pub fn is_same_deploy(&self, other: &Self) -> bool {
        (&self.operation, &self.bundle, self.rollback_to.is_some())
            == (&other.operation, &other.bundle, other.rollback_to.is_some())
    }
}

/// A stack's revisions, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revisions(Vec<Revision>);

impl std::ops::Deref for Revisions {
    type Target = [Revision];
    fn deref(&self) -> &[Revision] {
        &self.0
    }
}

impl Revisions {
    /// Adds a revision and returns its number. Called again for the same one, it adds nothing.
    pub fn add(&mut self, mut revision: Revision) -> u32 {
        // Only an automatic rollback finds its own operation's revision still open.
        if self.last().is_some_and(|latest| !latest.is_same_deploy(&revision)) {
            self.settle(OperationOutcome::Failed);
        }
        revision.number = match self.last() {
            Some(latest) if latest.is_same_deploy(&revision) => return latest.number,
            Some(latest) => latest.number + 1,
            None => 1,
        };
        // Rules can be long, and only those of the live revision and of the new one are read.
        let live = self.last_written().map(|live| live.number);
        for earlier in self.0.iter_mut().filter(|it| Some(it.number) != live) {
            earlier.options.wait_options.rules.clear();
            earlier.options.ignore_fields.clear();
        }
        let number = revision.number;
        self.0.push(revision);
        let kept = self.worth_keeping();
        self.0.retain(|revision| kept.contains(&revision.number));
        number
    }

    /// The numbers of the revisions to keep. Neither a run of unchanged deploys nor a run of
    /// failures pushes out a release to return to.
    fn worth_keeping(&self) -> BTreeSet<u32> {
        let mut latest = BTreeMap::new();
        let mut latest_good = BTreeMap::new();
        for revision in self.iter().rev() {
            if latest.len() < REVISIONS_KEPT {
                latest.entry(&revision.bundle).or_insert(revision);
            }
            if revision.is_good() && latest.contains_key(&revision.bundle) {
                latest_good.entry(&revision.bundle).or_insert(revision);
            }
        }
        let of_bundles = latest.into_values().chain(latest_good.into_values());
        let needed = self.last_good().into_iter().chain(self.last_written());
        // Without the mark of the last teardown, what came before it would seem to be live.
        let needed = needed.chain(self.iter().rfind(|it| it.torn_down.is_some()));
        let kept = self.iter().rev().take(REVISIONS_KEPT).chain(of_bundles).chain(needed);
        kept.map(|revision| revision.number).collect()
    }

    /// Marks the latest revision as rolled out: every wave is applied and, unless `no_wait`, ready.
    pub fn rolled_out(&mut self) {
        if let Some(latest) = self.0.last_mut().filter(|it| it.state == RevisionState::Applying) {
            latest.written = Some(WrittenExtent::Whole);
            latest.state =
                if latest.options.no_wait { RevisionState::Applied } else { RevisionState::Ready };
        }
    }

    /// Gives the latest revision its outcome, unless it has one.
    pub fn settle(&mut self, outcome: OperationOutcome) {
        if outcome.is_success() && self.last().is_some_and(|latest| latest.outcome.is_open()) {
            self.rolled_out();
        }
        if let Some(open) = self.0.last_mut().filter(|latest| latest.outcome.is_open()) {
            open.outcome = outcome;
            if open.state == RevisionState::Applying && !outcome.is_open() {
                open.state = RevisionState::Failed;
            }
        }
    }

    pub(super) fn note_written(&mut self, extent: WrittenExtent) {
        if let Some(latest) = self.0.last_mut() {
            latest.written = latest.written.max(Some(extent));
        }
    }

    /// Records the result of a separate wait for this revision. One that has been ready stays good,
    /// whatever happens to it later.
    pub fn waited_for(&mut self, number: u32, is_ready: bool) {
        use RevisionState::{Applied, NotReady, Ready};
        let is_meant =
            |latest: &&mut Revision| latest.number == number && !latest.outcome.is_open();
        let Some(latest) = self.0.last_mut().filter(is_meant) else { return };
        match (latest.state, is_ready) {
            (Applied, true) => latest.state = Ready,
            (NotReady, true) => {
                latest.state = Ready;
                latest.outcome = OperationOutcome::Succeeded;
            }
            (Applied, false) => {
                latest.state = NotReady;
                latest.outcome = OperationOutcome::Failed;
            }
            _ => {}
        }
    }

    pub(super) fn note_passed(&mut self, bundle: &Digest, stage: Label, pass: Option<StagePass>) {
        if let Some(latest) = self.0.last_mut().filter(|latest| latest.bundle == *bundle) {
            latest.passed_stage = Some(stage);
            latest.pass = pass;
        }
    }

    pub(super) fn complete_batch_release(&mut self, release: &str) {
        for revision in &mut self.0 {
            revision.batch_release.take_if(|own| own == release);
        }
    }

    pub(super) fn note_teardown(&mut self, so_far: TornDown) {
        if let Some(latest) = self.0.last_mut() {
            latest.torn_down = latest.torn_down.max(Some(so_far));
        }
    }

    fn since_teardown(&self) -> &[Revision] {
        self.rsplit(|revision| revision.torn_down.is_some()).next().unwrap_or_default()
    }

    /// The revisions since the last teardown that got past its hooks.
    fn standing(&self) -> &[Revision] {
        self.rsplit(|it| it.torn_down == Some(TornDown::PastHooks)).next().unwrap_or_default()
    }

    /// The latest revision, unless a teardown has finished since.
    pub fn last_standing(&self) -> Option<&Revision> {
        self.standing().last()
    }

    /// The revision that was written last, unless a teardown has finished since.
    pub fn last_written(&self) -> Option<&Revision> {
        self.standing().iter().rfind(|revision| revision.written.is_some())
    }

    /// The revision that was written last, unless a teardown has deleted any of it since.
    pub fn live(&self) -> Option<&Revision> {
        self.since_teardown().iter().rfind(|revision| revision.written.is_some())
    }

    /// The revision whose options apply to what is in the cluster: the live one, or else the
    /// latest.
    pub fn current(&self) -> Option<&Revision> {
        self.last_written().or(self.last())
    }

    /// The revision whose delete hooks a teardown runs, if it has any.
    pub fn with_delete_hooks(&self) -> Option<&Revision> {
        self.last_written().or(self.last_standing()).filter(|it| it.has_delete_hooks)
    }

    /// Whether all of this bundle has been written since the last teardown.
    pub(super) fn has_written(&self, bundle: &Digest) -> bool {
        self.since_teardown()
            .iter()
            .any(|it| it.bundle == *bundle && it.written == Some(WrittenExtent::Whole))
    }

    pub(super) fn was_installed_without_hooks(&self) -> bool {
        let first = self.since_teardown().iter().find(|it| it.written.is_some());
        first.is_some_and(|first| first.options.no_hooks)
    }

    /// Whether the live revision is only partly written, over an earlier one that was whole.
    pub fn is_mid_upgrade(&self) -> bool {
        self.live().is_some_and(|live| live.written == Some(WrittenExtent::Partly))
            && self.since_teardown().iter().any(|it| it.written == Some(WrittenExtent::Whole))
    }

    /// Whether a first wave has been written, by Slipway or by the tool that had the stack before.
    pub fn is_installed(&self) -> bool {
        let follows_install = |it: &Revision| it.occasion != Some(HookOperation::Install);
        self.since_teardown().iter().any(|it| it.written.is_some() || follows_install(it))
    }

    /// Whether a teardown has deleted objects, and no revision has become good since.
    pub(super) fn awaits_reinstall(&self) -> bool {
        let since = self.since_teardown();
        since.len() < self.len() && !since.iter().any(Revision::is_good)
    }

    /// Whether the stack was running before its first deploy, as a migrated Helm release was.
    pub fn predates_first_deploy(&self) -> bool {
        self.since_teardown()
            .first()
            .is_some_and(|it| (it.number, it.occasion) == (1, Some(HookOperation::Upgrade)))
            // An adoption has shown, and marked, every hook's object that is the stack's.
            && self.since_teardown().iter().all(|it| it.adopted_from().is_none())
    }

    pub fn last_good(&self) -> Option<&Revision> {
        self.iter().rfind(|revision| revision.is_good())
    }

    /// The revision that a failed deploy rolls back to. It is never one that has been torn down.
    pub fn fallback(&self) -> Option<&Revision> {
        self.standing().iter().rfind(|revision| revision.is_good())
    }

    /// The latest good revision whose contents differ from the current one's.
    pub fn previous_good(&self) -> Option<&Revision> {
        let current = &self.last()?.bundle;
        self.iter().rfind(|revision| revision.is_good() && revision.bundle != *current)
    }
}
