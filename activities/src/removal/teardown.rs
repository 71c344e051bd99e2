//! The steps of a teardown, and its preview.

use super::approval::{
    approved, ask_about_deletes, covered, is_among, listed_occupants, preview, preview_apart,
    store_list,
};
use super::delete_hooks::{self, DeleteHooks};
use super::disown::disown;
use super::executor::Real;
use super::hold::stop_workloads;
use super::lockout::past_own_webhook;
use super::run::Run;
use super::{dependants, recount_deletes, request};
use crate::recovery::inventory_of;
use crate::session::{self, Claim, Session, read_pinned};
use crate::store::Stored;
use crate::task::Task;
use slipway_contract::Input;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Escapes, RemovalInput, TeardownInput};
use slipway_contract::record::{self, Head};
use slipway_contract::remedy::{Escape, Remedy};
use slipway_contract::report::Report;
use slipway_contract::step::{Gating, Instead, TeardownOutput};
use slipway_policy::apply::admission::Lockout;
use slipway_policy::identity::{Digest, StackId};
use slipway_policy::inventory::Inventory;
use slipway_policy::record::{InventoryState, Outcome, Timer, TornDown};
use slipway_policy::removal::{Approved, Phase, Purpose, Removal, Request};

fn teardown_request<'a>(
    task: &'a Task,
    keep_crds: bool,
    escapes: &'a Escapes,
    approved: Approved,
) -> Request<'a> {
    Request { keep_crds, approved, ..request(task, Purpose::Teardown, escapes) }
}

/// Says what a teardown would delete, retain and be blocked by. It writes nothing.
pub async fn preview_teardown(
    task: &Task,
    keep_crds: bool,
    escapes: &Escapes,
) -> Result<(), Failure> {
    preview_teardown_before(task, keep_crds, escapes, &[]).await
}

/// The same, as if these other stacks no longer depended on it.
pub async fn preview_teardown_before(
    task: &Task,
    keep_crds: bool,
    escapes: &Escapes,
    going_first: &[StackId],
) -> Result<(), Failure> {
    task.journal.report(|report| report.preview = true);
    let stored = read_pinned(task).await?;
    let head = stored.as_ref().map(|stored| &stored.head);
    head.map_or(Ok(()), |head| check_unprotected(task, head))?;
    if head.is_some_and(|head| note_if_kept(task, head)) {
        return Ok(());
    }
    let inventory = inventory_of(task, head).await?;
    let is_absent = stored.is_none() && inventory.is_empty();
    let request = teardown_request(task, keep_crds, escapes, listed_occupants(escapes));
    preview(task, head, request, escapes, inventory).await?;
    if is_absent {
        note_absence(task).await;
        return Ok(());
    }
    let checked = dependants::check(task, escapes, going_first).await;
    task.journal.report(|report| report.warn_of_unused(escapes));
    checked
}

pub(super) fn check_unprotected(task: &Task, head: &Head) -> Result<(), Failure> {
    head.check_unprotected("a teardown").inspect_err(|_| task.suggest(&Remedy::Unprotect))
}

/// A second teardown must not overwrite who did the first.
fn note_if_kept(task: &Task, head: &Head) -> bool {
    let Some(until) = head.kept_until.filter(|_| head.is_kept(task.cluster.now())) else {
        return false;
    };
    task.journal.warn(format!(
        "stack {} has been torn down, and its record is kept until {until:.0}",
        task.stack.name
    ));
    task.journal.report(|report| report.outcome = Outcome::Absent);
    task.journal.carry(|carry| carry.record_is_gone = true);
    true
}

async fn note_absence(task: &Task) {
    let hint = task.store().similar_name().await;
    task.journal.warn(format!("{}, and no object there has its marks{hint}", task.absence()));
    task.journal.report(|report| report.outcome = Outcome::Absent);
    task.journal.carry(|carry| carry.record_is_gone = true);
}

/// The stack's record, made anew if only its marks are left. None: there is no such stack.
pub async fn record_for_teardown(task: &Task) -> Result<Option<Stored>, Failure> {
    match read_pinned(task).await? {
        None if inventory_of(task, None).await?.is_empty() => {
            note_absence(task).await;
            Ok(None)
        }
        None => task.store().create(InventoryState::Lost).await.map(Some),
        stored => Ok(stored),
    }
}

/// The record for a later step of a teardown. None: an earlier attempt has finished the job.
async fn record_unless_removed(task: &Task, claim: &Claim) -> Result<Option<Stored>, Failure> {
    match session::existing(task).await {
        // The record goes only after everything in it has. The marks tell whether this is that.
        Err(failure)
            if failure.code == Code::WrongCluster
                && claim.is_repeat()
                && task.store().read().await?.is_none() =>
        {
            if !inventory_of(task, None).await?.is_empty()
                || claim.step.server != Some(task.cluster.server())
            {
                return Err(failure);
            }
            task.journal.carry(|carry| carry.record_is_gone = true);
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Takes the lock, and gives each object its phase.
pub async fn prepare_teardown(
    task: &Task,
    claim: &Claim,
    input: &RemovalInput,
) -> Result<TeardownOutput, Failure> {
    let (options, escapes, step) = (&input.options, &input.escapes, input.within.details());
    let mut output = TeardownOutput::default();
    if options.preview {
        return preview_teardown(task, options.keep_crds, escapes).await.map(|()| output);
    }
    let stored = match &task.target.record_uid {
        // The record that a timer was set for has gone, and the timer's purpose with it.
        Some(_) if step.expiry.is_some() => {
            read_pinned(task).await.map_err(|failure| match failure.code {
                Code::WrongCluster => Failure { code: Code::Superseded, ..failure },
                _ => failure,
            })?
        }
        Some(_) => record_unless_removed(task, claim).await?,
        None => record_for_teardown(task).await?,
    };
    let Some(stored) = stored else { return Ok(output) };
    check_unprotected(task, &stored.head)?;
    let is_disowning = matches!(step.instead, Some(Instead::Disown));
    if !is_disowning
        && !stored.head.is_open_for(&claim.step.operation)
        && note_if_kept(task, &stored.head)
    {
        return Ok(output);
    }
    let timer = step.expiry.as_ref().map(|expiry| expiry.timer.as_str());
    let approved = approved(task, step.gate.as_ref(), options.approved.as_ref(), escapes).await;
    // A timer's list goes when the timer is replaced.
    let approved = approved.map_err(|failure| match timer {
        Some(timer) if !stored.head.expires_by(timer) => {
            Failure { code: Code::Superseded, ..failure }
        }
        _ => failure,
    })?;
    let mut request = teardown_request(task, options.keep_crds, escapes, approved);
    // Before the lock, so that a stale plan leaves the record as it was.
    let expected = match &options.expect {
        Some(plan) => Some(check_plan(task, &stored, plan, request.clone(), escapes).await?),
        None => None,
    };
    let repeatable = TeardownInput::parse(&step.input).ok();
    let repeatable = repeatable.map(|input| record::Request::Teardown(Box::new(input)));
    // Until it has the lock, a timer cannot know that it is still the stack's.
    let may_go = |&Lockout { configuration: live, .. }: &Lockout| {
        let is_approved = match &request.approved {
            Approved::Only(uids) => uids.contains(live.uid()),
            _ => true,
        };
        let was_planned = expected.as_ref().is_none_or(|plan| is_among(&covered(plan), live));
        is_approved
            && was_planned
            && timer.is_none()
            && step.instead.is_none()
            && !matches!(step.gate, Some(Gating::Ask))
    };
    let opening = Session::open_for_timer(task, claim, stored, repeatable, timer);
    let session = past_own_webhook(task, may_go, opening).await?;
    let task = &session.task;
    if let Some(preview) = expected {
        output.approved = Some(store_list(&session, &preview).await?);
        request.approved =
            Approved::Only(covered(&preview).into_iter().filter_map(|it| it.uid).collect());
    }
    let head = session.head().await;
    check_unprotected(task, &head)?;
    let inventory = inventory_of(task, Some(&head)).await?;
    if is_disowning {
        return disown(&session, inventory).await.map(|()| output);
    }
    if let Err(blocked) = dependants::check(task, escapes, &[]).await {
        // What was agreed to has not been compared with what a retry would find.
        if options.expect.is_some() || (options.approved.is_some() && timer.is_none()) {
            session.update(Head::forbid_retry).await?;
        }
        return Err(blocked);
    }
    DeleteHooks::plan(task, Some(&head), escapes, &inventory, &mut request).await?;
    let mut run = Run::new(task, Real::unrecorded(task), request.clone(), inventory).await?;
    let (first, inventory) = (run.lay_out().await?, &run.removal.inventory);
    if let Some(Instead::Hold(timer)) = step.instead {
        return stop_workloads(&session, inventory.clone(), timer).await.map(|()| output);
    }
    session.save(inventory, |_| {}).await?;
    output.next_phase = delete_hooks::next_phase(&head, escapes, None, first);
    let is_gated = matches!(step.gate, Some(Gating::Ask));
    if is_gated || matches!(request.approved, Approved::Only(_)) {
        let preview = preview_apart(task, Some(&head), request, escapes, inventory.clone()).await?;
        // It may be blocked or cancelled before it comes to what the approval leaves out.
        if !is_gated && preview.carry.as_ref().is_some_and(|carry| carry.unapproved > 0) {
            session.update(Head::forbid_retry).await?;
        }
        if is_gated && ask_about_deletes(&session, preview).await? {
            return Ok(output);
        }
    }
    if output.next_phase.is_none() {
        conclude(&session, &run.removal).await?;
    }
    Ok(output)
}

/// Returns the preview that has this digest.
async fn check_plan(
    task: &Task,
    stored: &Stored,
    expected: &Digest,
    request: Request<'_>,
    escapes: &Escapes,
) -> Result<Report, Failure> {
    let inventory: Inventory = inventory_of(task, Some(&stored.head)).await?;
    let preview = preview_apart(task, Some(&stored.head), request, escapes, inventory).await?;
    if preview.plan.as_ref() == Some(expected) {
        return Ok(preview);
    }
    task.suggest(&Remedy::PreviewTeardown);
    let now = preview.deleted.iter().map(|item| format!("it would now delete {}", item.key));
    let verdict = format!("the teardown is no longer that of plan {expected}; nothing was deleted");
    Err(Code::StalePlan.because(verdict).showing(now.chain(preview.escapes)))
}

/// One phase of a teardown.
pub async fn delete_phase(
    task: &Task,
    claim: &Claim,
    input: &RemovalInput,
) -> Result<TeardownOutput, Failure> {
    let step = input.within.details();
    let phase = step.phase.ok_or_else(|| {
        Code::InvalidInput.because("this activity is only for Slipway's own teardown")
    })?;
    let Some(stored) = record_unless_removed(task, claim).await? else {
        return Ok(TeardownOutput::default());
    };
    let session = Session::open(task, claim, stored, None).await?;
    let lost = || {
        Code::Blocked.because("the record's inventory was lost during the teardown; a retry finds the stack by its marks")
    };
    let (task, escapes) = (&session.task, &input.escapes);
    let (mut inventory, head) =
        (session.inventory().await?.ok_or_else(lost)?, session.head().await);
    check_unprotected(task, &head)?;
    // A gate may have waited for days.
    if step.gate.is_some() && head.revisions.last().is_none_or(|it| it.torn_down.is_none()) {
        dependants::check(task, escapes, &[]).await?;
    }
    // From here on, `restore` could not bring it all back.
    if head.timer_at(Timer::Hold).is_some() {
        let tried =
            |head: &mut Head| head.expiry.iter_mut().for_each(|it| it.kind = Timer::NextTry);
        session.update(tried).await?;
    }
    if phase <= Phase::DeleteHooks
        && let Some(hooks) = DeleteHooks::of(task, Some(&head), escapes).await?
    {
        hooks.run_ahead_of(phase, &session, &mut inventory).await?;
    }
    let approved =
        approved(task, step.gate.as_ref(), input.options.approved.as_ref(), escapes).await?;
    let request = teardown_request(task, input.options.keep_crds, escapes, approved);
    let executor =
        Real::new(&session, &inventory, &escapes.release_finalizer).bound_to(&request.approved);
    let mut run = Run::new(task, executor, request, inventory).await?;
    let result = recount_deletes(&session, run.phase(phase).await).await;
    // A retry asks again only at a gate. Otherwise it would take what nobody has agreed to.
    let has_unapproved = task.journal.carry(|carry| carry.unapproved > 0);
    if has_unapproved && step.gate.is_none() {
        session.update(Head::forbid_retry).await?;
    }
    let has_deleted =
        task.journal.report(|report| !report.deleted.is_empty()) && phase < Phase::Access;
    let so_far = if escapes.no_hooks { TornDown::PastHooks } else { TornDown::Partly };
    let is_news = head.revisions.last().is_some_and(|latest| latest.torn_down < Some(so_far));
    if has_deleted && is_news && !run.removal.inventory.is_empty() {
        session.update(|head| head.note_teardown(so_far)).await?;
    }
    result?;
    let record = (has_deleted && run.removal.inventory.is_empty()).then_some(Phase::Record);
    let next = run.removal.next_phase().or(record);
    let next_phase = delete_hooks::next_phase(&head, escapes, Some(phase), next);
    if next_phase.is_none() {
        conclude(&session, &run.removal).await?;
    }
    Ok(TeardownOutput { next_phase, approved: None })
}

/// After the last phase the record goes, unless it still tracks something.
pub(super) async fn conclude(session: &Session, removal: &Removal<'_>) -> Result<(), Failure> {
    let Task { site, .. } = &session.task;
    let (is_whole, head) = (removal.request.purpose == Purpose::Teardown, session.head().await);
    let has_history = is_whole && head.kept_until.is_none() && !head.revisions.is_empty();
    let keeps = site.settings.keep_records.filter(|_| has_history && removal.inventory.is_empty());
    let is_kept = keeps.is_some() || head.is_kept(site.cluster.now());
    let has_record = site.journal.carry(|carry| !carry.record_is_gone);
    if removal.inventory.is_empty() && !(is_kept && has_record) {
        return session.remove_record().await;
    }
    let kept_until = keeps.map(|period| period.after(site.cluster.now())).or(head.kept_until);
    if is_whole {
        // The timer would take what this teardown was told to keep.
        let timer = session.head().await.expiry.map(|expiry| expiry.timer);
        let close = |head: &mut Head| {
            (head.expiry, head.kept_until) = (None, kept_until);
            head.note_teardown(TornDown::PastHooks);
        };
        session.update(close).await?;
        site.journal.carry(|carry| carry.spent_timer = timer);
    }
    if removal.inventory.is_empty() {
        session.task.suggest(&Remedy::Restore);
        return Ok(());
    }
    site.journal.report(|report| report.outcome = Outcome::Retained);
    session.task.suggest(&Remedy::TeardownWith(Escape::Forget));
    Ok(())
}
