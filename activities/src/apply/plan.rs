//! Plans a deploy: reports what it would do, step by step, without writing anything.

use super::moving_in::take_over_helm_release;
use super::outline::{DeployOutline, DeployStepOptions, ObservedStack, decide_occasion};
use super::pinned::LoadedBundle;
use super::preflight::read_only::{self, CallerRights};
use super::preflight::{Preflight, PreflightPass, PreflightPurpose, detect_lost_inventory};
use super::{hooks, intent};
use crate::cluster::Api;
use crate::concurrently::{concurrently, locked};
use crate::memory::PLAN_CONTENTS;
use crate::removal;
use crate::session::{mask_stack_secrets, read_pinned};
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ApplyFlags, ApplyInput, DeployInput, ManifestOptions, PruneMode};
use slipway_contract::item::{Action, Item};
use slipway_contract::record::StackHead;
use slipway_contract::source::Source;
use slipway_policy::apply::change::Change;
use slipway_policy::apply::diff::manifest_changes;
use slipway_policy::apply::hand_edits::{self, AddedField};
use slipway_policy::apply::plan::{DigestDetail, Plan, PlanPart};
use slipway_policy::apply::preflight::PriorInventory;
use slipway_policy::apply::{TakeOver, jobs};
use slipway_policy::identity::{Digest, ObjectKey};
use slipway_policy::record::{InventoryState, Revision, TraceSearch};
use slipway_policy::text::{counted, short_list};
use std::collections::BTreeSet;

/// The options for planning one deploy.
#[derive(Clone, Copy)]
pub struct DeployPlanOptions<'a> {
    pub(super) pacing: DeployStepOptions<'a>,
    /// Whether a prune may leave the stack with nothing but hooks.
    pub(super) allows_empty: bool,
    /// The definitions that other stacks of a batch will have created by then.
    pub(super) beside: &'a BTreeSet<ObjectKey>,
    /// The digest that the plan must have. Any other fails as `StalePlan`.
    pub expect: Option<&'a Digest>,
}

impl<'a> DeployPlanOptions<'a> {
    fn new(pacing: DeployStepOptions<'a>, manifests: Option<&ManifestOptions>) -> Self {
        static NONE: BTreeSet<ObjectKey> = BTreeSet::new();
        // A revision was a whole stack once, however little it has.
        let allows_empty =
            manifests.is_some_and(|it| it.allow_empty || matches!(it.source, Source::Revision(_)));
        Self { pacing, allows_empty, beside: &NONE, expect: None }
    }

    pub fn of(input: &'a DeployInput) -> Self {
        let DeployInput { applying, wait_options, options, manifests, .. } = input;
        let wait_options = Some(wait_options).filter(|_| !options.no_wait);
        let pacing = DeployStepOptions { applying, wait_options, prune: options.prune };
        Self { expect: options.expect.as_ref(), ..Self::new(pacing, Some(manifests)) }
    }

    pub(super) fn of_apply(input: &'a ApplyInput) -> Self {
        let ApplyInput { applying, wait_options, options, manifests, .. } = input;
        let wait_options = Some(wait_options).filter(|_| !options.no_wait);
        Self::new(
            DeployStepOptions { applying, wait_options, prune: options.prune },
            Some(manifests),
        )
    }

    /// Adds the definitions that other stacks of a batch will create.
    pub fn with_batch_definitions(self, beside: &'a BTreeSet<ObjectKey>) -> Self {
        Self { beside, ..self }
    }
}

/// Puts the plan of a deploy into the task's report.
pub async fn plan(
    task: &StackTask,
    pinned: &LoadedBundle,
    planning: DeployPlanOptions<'_>,
) -> Result<(), Failure> {
    let mut preflight = Preflight::new(task, &pinned.bundle, planning.pacing.applying)?;
    preflight.expected = planning.beside;
    preflight.audience = PreflightPurpose::Review;
    preflight.direction = pinned.direction;
    preflight.rendered_as = pinned.chart_release.as_ref().map(|release| &release.id);
    Box::pin(plan_with(preflight, pinned, planning)).await
}

/// Plans a forced re-apply of a revision, which shows how the cluster has drifted from it.
pub async fn plan_drift(task: &StackTask, revision: &Revision) -> Result<(), Failure> {
    let pinned = LoadedBundle::from_record(task, &revision.bundle).await?;
    let applying = ApplyFlags {
        force_conflicts: true,
        field_manager: revision.options.field_manager.clone(),
        ignore_fields: revision.options.ignore_fields.clone(),
        no_hooks: true,
        ..ApplyFlags::default()
    };
    let planning = DeployPlanOptions::new(
        DeployStepOptions { applying: &applying, wait_options: None, prune: PruneMode::Never },
        None,
    );
    let mut preflight = Preflight::new(task, &pinned.bundle, &applying)?;
    preflight.applier.take_over = TakeOver::Objects;
    preflight.audience = PreflightPurpose::Drift;
    Box::pin(plan_with(preflight, &pinned, planning)).await
}

async fn plan_with(
    mut preflight: Preflight<'_>,
    pinned: &LoadedBundle,
    planning: DeployPlanOptions<'_>,
) -> Result<(), Failure> {
    let task = preflight.task;
    let rights = CallerRights::new(preflight.task);
    preflight.checks_ahead = true;
    task.journal.report(|report| report.preview = true);
    pinned.register_with_journal(task);
    let head = match read_pinned(task).await {
        Err(failure) if failure.code == Code::Denied && rights.are_read_only().await => {
            task.journal.warn(
                "the stack's record may not be read, so its objects are found by their marks, and \
                 this plan has no digest to expect",
            );
            preflight.sees_record = false;
            None
        }
        stored => stored?.map(|stored| stored.head),
    };
    let head = head.as_ref();
    let inventory = match head {
        Some(head) => task.store().inventory(head).await?,
        None => None,
    };
    let search = TraceSearch::for_deploy(&pinned.bundle, planning.pacing.prune);
    let mut past = if preflight.sees_record {
        detect_lost_inventory(task, &pinned.bundle, inventory.as_ref(), head, Some(search)).await?
    } else {
        PriorInventory::Recorded
    };
    let first_past = past;
    let mut inventory = inventory.unwrap_or_default();
    jobs::note_successes(&mut inventory, head.and_then(|head| head.revisions().last()));
    let begins_move =
        preflight.audience == PreflightPurpose::Review && intent::begins_move(pinned, &inventory);
    let mut pass = preflight.pass(&mut inventory, None, &mut past).await?;
    let unverified =
        read_only::predict_denied_changes(&preflight, &rights, &mut pass, &inventory).await?;
    let added = match preflight.audience {
        PreflightPurpose::Drift => added_by_hand(&preflight, &pass).await?,
        _ => Vec::new(),
    };
    if let Some(head) = head.filter(|_| pass.shows_live_values() || !added.is_empty()) {
        mask_stack_secrets(task, head, &inventory).await?;
    }
    task.journal.report(|report| report.added = added);
    preflight.skip_unrevertable(&mut pass, &inventory, true);
    let with_contents = match preflight.audience {
        PreflightPurpose::Review => objects_to_show_in_full(task, &pass.changes),
        _ => BTreeSet::new(),
    };
    for change in &pass.changes {
        let mut item = change.item();
        if with_contents.contains(change.key) {
            item.changes = manifest_changes(None, Some(&change.manifest.parse()));
        }
        task.journal
            .add(Item { unverified: item.unverified || unverified.contains(change.key), ..item });
    }
    let stayed = pass.stayed.iter().map(|(_, item)| item);
    for item in stayed.chain(locked(&preflight.kro_deletes).values()) {
        task.journal.add(item.clone());
    }
    let mut verdict = pass.verdict(&pinned.bundle, true);
    intent::update_inventory(&preflight, &pass, &mut inventory);

    let unrecorded = StackHead::new(InventoryState::Unwritten);
    let recorded = head.unwrap_or(&unrecorded);
    if preflight.audience == PreflightPurpose::Review {
        let predecessor =
            match take_over_helm_release(&preflight, pinned, recorded, &mut pass, &mut inventory)
                .await
            {
                Err(failure) if failure.code == Code::Denied && rights.are_read_only().await => {
                    task.journal.warn(failure);
                    None
                }
                found => found?,
            };
        let found = ObservedStack {
            head: recorded,
            past: first_past,
            inventory: &inventory,
            pass: &pass,
            predecessor: predecessor.as_ref(),
        };
        verdict = verdict.and(report_steps(&preflight, pinned, planning.pacing, found).await);
    }
    if begins_move || planning.pacing.prune != PruneMode::Never {
        intent::refuse_move(task, &pass.dropped, &inventory)?;
    }
    if planning.pacing.prune == PruneMode::Never {
        intent::report_dropped(task, &pass.dropped, &inventory);
    } else {
        removal::refuse_to_empty(task, head, &pinned.bundle, &inventory, planning.allows_empty)?;
        let preview = removal::PrunePreview {
            bundle: &pinned.bundle,
            rolling: pass.workloads_to_roll(),
            let_kro_delete: preflight.let_kro_delete,
            is_read_only: !pass.dropped.is_empty() && rights.are_read_only().await,
            hooks: recorded.hooks(),
        };
        verdict = verdict.and(removal::preview_prune(task, preview, inventory).await);
    }
    if !preflight.sees_record || verdict.as_ref().is_err_and(|it| it.code.is_retryable()) {
        return verdict;
    }
    let detail = if unverified.is_empty() { DigestDetail::Fields } else { DigestDetail::Objects };
    set_and_check_digest(task, pinned, head, detail, planning.expect)
        .map_err(|stale| match &verdict {
            Err(refused) => stale.with_evidence(&refused.evidence),
            Ok(()) => stale,
        })
        .and(verdict)
}

/// Finds the fields that someone has added to the live objects by hand.
async fn added_by_hand(
    preflight: &Preflight<'_>,
    pass: &PreflightPass<'_>,
) -> Result<Vec<AddedField>, Failure> {
    let Preflight { task, applier, .. } = preflight;
    let read = async |change: &Change<'_>| {
        let Some(api) = Api::for_manifest(&pass.catalog, &change.manifest) else {
            return Ok(Vec::new());
        };
        let _room = crate::memory::for_object(&change.manifest).await;
        let current = task.cluster.get_key(&api, change.key).await;
        let current =
            current.map_err(|error| error.into_failure(format!("read {}", change.key)))?;
        let describe = |current| hand_edits::describe(applier, &change.manifest.parse(), &current);
        Ok(current.map(describe).unwrap_or_default())
    };
    let is_touched = |change: &&Change<'_>| {
        change.live.as_ref().is_some_and(|live| hand_edits::may_have_hand_edits(applier, live))
    };
    let reads: Vec<_> = pass.changes.iter().filter(is_touched).map(&read).collect();
    let found: Result<Vec<_>, Failure> = concurrently(reads).await.into_iter().collect();
    Ok(found?.concat())
}

/// Puts the steps and their hooks into the report, and fails for a malformed hook.
async fn report_steps(
    preflight: &Preflight<'_>,
    pinned: &LoadedBundle,
    pacing: DeployStepOptions<'_>,
    found: ObservedStack<'_, '_>,
) -> Result<(), Failure> {
    let ObservedStack { head, inventory, pass, .. } = found;
    let occasion = decide_occasion(preflight.task, pinned, pacing.applying, found).await?;
    let DeployOutline { schedule, steps } =
        DeployOutline::new(preflight, inventory, occasion, pacing);
    let log = head.hook_log(&pinned.digest, &schedule);
    let mut due = schedule.still_due(&log);
    for item in &mut due {
        let hook = pinned.bundle.hooks.iter().find(|hook| hook.key == item.key);
        item.changes = manifest_changes(None, hook.map(|it| it.manifest.parse()).as_ref());
    }
    preflight.task.journal.report(|report| {
        report.hooks = due;
        report.steps = steps.planned(&schedule, &log);
    });
    hooks::check(preflight, &pass.catalog, &schedule).await
}

/// Chooses the new objects whose contents the plan shows: all of them, or else the smallest.
fn objects_to_show_in_full<'a>(
    task: &StackTask,
    changes: &[Change<'a>],
) -> BTreeSet<&'a ObjectKey> {
    let mut new: Vec<_> = changes.iter().filter(|it| it.action() == Action::Create).collect();
    new.sort_by_key(|change| change.manifest.parsed_size());
    let mut size = 0;
    let fitting = new.iter().take_while(|change| {
        size += change.manifest.parsed_size();
        size <= PLAN_CONTENTS
    });
    let chosen: BTreeSet<_> = fitting.map(|change| change.key).collect();
    if chosen.len() < new.len() {
        let count = counted(new.len() - chosen.len(), "new object");
        task.journal.warn(format!("the plan has no room to show the contents of {count}"));
    }
    chosen
}

/// Computes the plan's digest, and fails if another one was expected.
fn set_and_check_digest(
    task: &StackTask,
    pinned: &LoadedBundle,
    head: Option<&StackHead>,
    detail: DigestDetail,
    expect: Option<&Digest>,
) -> Result<(), Failure> {
    let latest = head.and_then(|head| head.revisions().last());
    task.journal.report(|report| {
        let plan = Plan {
            stack: &task.stack,
            bundle: &pinned.digest,
            base: latest.map(|latest| &latest.bundle),
            items: report.items().collect(),
            hooks: &report.hooks,
            escapes: &report.escapes,
        };
        let stale = expect.and_then(|expected| stale_plan_failure(&plan, expected, latest));
        report.plan = Some(plan.digest(detail));
        stale.map_or(Ok(()), Err)
    })
}

/// Returns a `StalePlan` failure that says how the plan differs from the expected one, if it does.
fn stale_plan_failure(
    plan: &Plan,
    expected: &Digest,
    latest: Option<&Revision>,
) -> Option<Failure> {
    let now = |items: Vec<&Item>| match items.as_slice() {
        [] => "none".to_owned(),
        _ => short_list(items.iter().map(|item| format!("{} {}", item.action, item.key))),
    };
    let parts = plan.differences(expected)?;
    if parts.contains(&PlanPart::Stack) {
        let verdict =
            format!("{expected} is not a plan of stack {}; nothing was changed", plan.stack.name);
        return Some(Code::StalePlan.because(verdict));
    }
    let line = |part: PlanPart| match (part, latest) {
        (PlanPart::Stack | PlanPart::Manifests, _) => {
            "the manifests differ from those that were planned".to_owned()
        }
        (PlanPart::Base, Some(Revision { by, number, .. })) => {
            format!("the stack has changed since: {by} has deployed revision {number}")
        }
        (PlanPart::Base, None) => "the stack has been torn down since".to_owned(),
        (PlanPart::Writes, _) => {
            format!("the writes differ, and are now: {}", now(plan.writes().collect()))
        }
        (PlanPart::Deletes, _) => {
            format!("the deletes differ, and are now: {}", now(plan.deletes().collect()))
        }
        (PlanPart::Hooks, _) => {
            format!(
                "the hooks differ, and are now: [{}]",
                short_list(plan.hooks.iter().map(|it| &it.key))
            )
        }
    };
    let verdict = format!("the deploy is no longer that of plan {expected}; nothing was changed");
    Some(Code::StalePlan.because(verdict).with_evidence(parts.into_iter().map(line)))
}
