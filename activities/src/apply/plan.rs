//! What a deploy would do. It writes nothing.

use super::occasion::occasion;
use super::preflight::Preflight;
use super::read_only::{self, Rights};
use super::{MOST_PASSES, Pinned, consent, contended, hooks, intent, past};
use crate::concurrently::locked;
use crate::removal;
use crate::session::{learn_secrets, read_pinned};
use crate::task::Task;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Applying, DeployInput, PruneMode};
use slipway_contract::item::{Action, Item};
use slipway_contract::record::Head;
use slipway_policy::apply::change::Change;
use slipway_policy::apply::diff::manifest_changes;
use slipway_policy::apply::preflight::Past;
use slipway_policy::apply::{TakeOver, jobs};
use slipway_policy::hook::Schedule;
use slipway_policy::identity::{Digest, ObjectKey};
use slipway_policy::plan::{Detail, Plan};
use slipway_policy::record::{InventoryState, Revision};
use std::collections::BTreeSet;

#[derive(Clone, Copy)]
pub struct Planning<'a> {
    pub applying: &'a Applying,
    pub prune: PruneMode,
    /// Definitions that other stacks of a batch will have brought by then.
    pub beside: &'a BTreeSet<ObjectKey>,
    /// Any other plan fails as `StalePlan`.
    pub expect: Option<&'a Digest>,
}

impl<'a> Planning<'a> {
    pub fn new(applying: &'a Applying, prune: PruneMode) -> Self {
        static NONE: BTreeSet<ObjectKey> = BTreeSet::new();
        Self { applying, prune, beside: &NONE, expect: None }
    }

    pub fn of(input: &'a DeployInput) -> Self {
        Self {
            expect: input.options.expect.as_ref(),
            ..Self::new(&input.applying, input.options.prune)
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    Deploy,
    /// For a person, who is also shown new objects' contents, the hooks, and what kro deletes.
    Review,
    /// Only what differs from a revision.
    Drift,
}

pub async fn plan(task: &Task, pinned: &Pinned, planning: Planning<'_>) -> Result<(), Failure> {
    let mut preflight = Preflight::new(task, &pinned.bundle, planning.applying, planning.beside)?;
    preflight.audience = Audience::Review;
    Box::pin(plan_with(preflight, pinned, planning)).await
}

/// Plans a revision as if all that it declares were forced.
pub async fn plan_restoring(task: &Task, revision: &Revision) -> Result<(), Failure> {
    let pinned = Pinned::stored(task, &revision.bundle).await?;
    let applying = Applying {
        force_conflicts: true,
        field_manager: revision.options.field_manager.clone(),
        ignore_fields: revision.options.ignore_fields.clone(),
        no_hooks: true,
        ..Applying::default()
    };
    let planning = Planning::new(&applying, PruneMode::Never);
    let mut preflight = Preflight::new(task, &pinned.bundle, &applying, planning.beside)?;
    preflight.applier.take_over = TakeOver::Objects;
    preflight.audience = Audience::Drift;
    Box::pin(plan_with(preflight, &pinned, planning)).await
}

async fn plan_with(
    mut preflight: Preflight<'_>,
    pinned: &Pinned,
    planning: Planning<'_>,
) -> Result<(), Failure> {
    let (task, rights) = (preflight.task, Rights::new(preflight.task));
    preflight.checks_ahead = true;
    task.journal.report(|report| report.preview = true);
    pinned.introduce(task);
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
    let mut past = match preflight.sees_record {
        true => past(task, pinned, inventory.as_ref(), head).await?,
        false => Past::Recorded,
    };
    let (first_past, mut inventory) = (past, inventory.unwrap_or_default());
    jobs::note_successes(&mut inventory, head.and_then(|head| head.revisions().last()));
    for _ in 0..MOST_PASSES {
        let Some(mut pass) = preflight.run(&mut inventory, None, &mut past).await? else {
            continue;
        };
        let unverified =
            read_only::foresee_denied(&preflight, &rights, &mut pass, &inventory).await?;
        if let Some(head) = head.filter(|_| pass.shows_live_values()) {
            learn_secrets(task, head, &inventory).await?;
        }
        for change in &pass.changes {
            let item = shown(change, preflight.audience);
            task.journal.add(Item {
                unverified: item.unverified || unverified.contains(change.key),
                ..item
            });
        }
        locked(&preflight.kro_deletes).values().for_each(|item| task.journal.add(item.clone()));
        let mut verdict = pass.verdict(&pinned.bundle, true);
        if !planning.applying.no_hooks {
            let head = head.cloned().unwrap_or(Head::new(InventoryState::Unwritten));
            let (record, deploy) = ((&head, first_past), (&pinned.digest, pinned.direction));
            let occasion = occasion(task, record, deploy, &pass).await?;
            let log = head.hooks().about(&pinned.digest, occasion);
            let schedule = Schedule::new(&pinned.bundle.hooks, occasion);
            let mut due = schedule.still_due(&log);
            for item in &mut due {
                let hook = pinned.bundle.hooks.iter().find(|hook| hook.key == item.key);
                item.changes = manifest_changes(None, hook.map(|it| it.manifest.parse()).as_ref());
            }
            task.journal.report(|report| report.hooks = due);
            verdict = verdict.and(hooks::check(&preflight, &pass.catalog, &schedule).await);
        }
        intent::record(&preflight, &pass, &mut inventory);
        let pruned = match planning.prune {
            PruneMode::Never => {
                intent::report_dropped(task, &pass.dropped, &inventory);
                Ok(())
            }
            _ => {
                intent::refuse_move(task, &pass.dropped, &inventory)?;
                removal::refuse_to_empty(task, head, &pinned.bundle, &inventory)?;
                let preview = removal::PrunePreview {
                    bundle: &pinned.bundle,
                    rolling: pass.rolling(),
                    let_kro_delete: preflight.let_kro_delete,
                    is_read_only: !pass.dropped.is_empty() && rights.are_read_only().await,
                };
                removal::preview_prune(task, preview, inventory).await
            }
        };
        let verdict = verdict.and(pruned);
        if !preflight.sees_record || verdict.as_ref().is_err_and(|it| it.code.is_retryable()) {
            return verdict;
        }
        let detail = if unverified.is_empty() { Detail::Fields } else { Detail::Objects };
        return seal(task, pinned, head, detail, planning.expect)
            .map_err(|stale| match &verdict {
                Err(refused) => stale.showing(&refused.evidence),
                Ok(()) => stale,
            })
            .and(verdict);
    }
    Err(contended())
}

fn shown(change: &Change<'_>, audience: Audience) -> Item {
    let mut item = change.item();
    if item.action == Action::Create && audience == Audience::Review {
        item.changes = manifest_changes(None, Some(&change.manifest.parse()));
    }
    item
}

/// Gives the plan its digest, and fails unless that is the expected one.
fn seal(
    task: &Task,
    pinned: &Pinned,
    head: Option<&Head>,
    detail: Detail,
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
        let stale = expect.and_then(|expected| consent::stale(&plan, expected, latest));
        report.plan = Some(plan.digest(detail));
        stale.map_or(Ok(()), Err)
    })
}
