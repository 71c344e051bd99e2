//! Decides from the stack's record which operation a retry, a rollback or a restore runs.

use super::CallContext;
use crate::apply::revision_bundle;
use crate::inspect::{ChildSearch, tree};
use crate::session::{read_existing_record, read_pinned};
use crate::store::StoredHead;
use crate::task::StackTask;
use crate::teardown::preview_teardown;
use slipway_contract::call::ChosenOperation;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{
    ApplyFlags, DeployInput, DeployOptions, Escapes, PruneMode, RestoreInput, RetryInput,
    RetryOptions, RollbackInput, SeenRetry, Target, TeardownInput, TeardownOptions,
};
use slipway_contract::nexus;
use slipway_contract::record::{OperationInput, StackHead};
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::source::Source;
use slipway_contract::view::{StackRow, last_report};
use slipway_policy::record::{
    AttentionReason, FailureOrigin, OperationOutcome, Restoration, RevisionFailure, Undo, Verb,
};
use slipway_policy::text::counted;

fn pinned_target(task: &StackTask, stored: &StoredHead) -> Target {
    Target { record_uid: Some(stored.uid().to_owned()), ..task.target.clone() }
}

fn run(request: OperationInput) -> ChosenOperation {
    ChosenOperation::Run { request, notes: Vec::new(), warnings: Vec::new() }
}

/// Returns the request that repeats the last operation, with this task's target.
pub(crate) fn repeat_request(task: &StackTask, stored: &StoredHead) -> Option<OperationInput> {
    let mut request = stored.head.last()?.request.clone()?;
    let target = request.target_mut();
    *target =
        Target { timeout: task.target.timeout.or(target.timeout), ..pinned_target(task, stored) };
    let mandate = stored.head.mandate_to_retry();
    match &mut request {
        OperationInput::Deploy(input) => {
            input.options.requested = Some(task.cluster.now());
            input.applying.rerun_failed_jobs = true;
            // A deploy that has begun can no longer match its plan, but is still limited to that
            // plan's deletes.
            if let Some(mandate) = mandate
                && input.options.expect.take().is_some()
                && !input.options.gated
            {
                input.options.approved = mandate.terms.scope.list().cloned();
            }
        }
        // A gated teardown asks again.
        OperationInput::Teardown(input) => {
            if let Some(mandate) = mandate.filter(|_| !input.options.gated) {
                input.options.mandate = Some(mandate.id.clone());
                input.options.keep_crds = mandate.terms.keep_crds;
                input.escapes.no_hooks = mandate.terms.no_hooks;
            }
        }
    }
    Some(request)
}

/// Returns the teardown that the stack's overdue timer should have started. As with the timer, a
/// redeploy in the meantime cancels it.
fn overdue_teardown(task: &StackTask, stored: &StoredHead) -> Option<OperationInput> {
    let timer = stored.head.overdue(task.cluster.now())?;
    // The record limits the teardown itself. These terms are only for its preview.
    let mandate = stored.head.life().mandate().filter(|mandate| !mandate.is_withdrawn);
    let terms = mandate.map(|mandate| mandate.terms.clone()).unwrap_or_default();
    let options = TeardownOptions {
        expiry_timer: Some(timer.id.clone()),
        keep_crds: terms.keep_crds,
        ..TeardownOptions::default()
    };
    let escapes = Escapes { no_hooks: terms.no_hooks, ..Escapes::default() };
    Some(OperationInput::Teardown(Box::new(TeardownInput {
        target: pinned_target(task, stored),
        options,
        escapes,
    })))
}

/// Returns the request that `retry --all` would run for a stack that needs a person.
pub(super) fn due_request(task: &StackTask, stored: &StoredHead) -> Option<OperationInput> {
    overdue_teardown(task, stored).or_else(|| repeat_request(task, stored))
}

/// Runs the request that `retry --all` previewed, unless another operation has run while the prompt
/// was open.
async fn retry_as_previewed(
    task: &StackTask,
    stored: Option<&StoredHead>,
    seen: SeenRetry,
) -> Result<ChosenOperation, Failure> {
    let is_same =
        |stored: &&StoredHead| stored.head.last().map(|last| &last.id) == seen.last.as_ref();
    let Some(mut request) = stored.filter(is_same).and_then(|stored| due_request(task, stored))
    else {
        task.journal.warn(format!(
            "another operation has run on {} since, so it was not retried",
            task.stack.name
        ));
        let report =
            Report { outcome: OperationOutcome::Superseded, ..task.journal.conclude(Ok(())) };
        return Ok(ChosenOperation::Done(Box::new(report)));
    };
    if let (OperationInput::Teardown(input), Some(shown)) = (&mut request, &seen.shown) {
        input.options.approved = Some(crate::removal::store_approval(task, shown).await?);
    }
    Ok(run(request))
}

/// Returns why `retry --all` skips the stack, such as a person's decision that a retry would undo.
pub(super) fn reason_to_skip_retry(task: &StackTask, head: &StackHead) -> Option<&'static str> {
    let now = task.cluster.now();
    let row = StackRow::new(String::new(), head, now);
    match last_report(head, now).and_then(|report| report.error).map(|failure| failure.code) {
        _ if head.overdue(now).is_some() => None,
        _ if head.outcome(now).is_open() => Some("has an operation running"),
        _ if head.trouble(now) == Some(AttentionReason::LapsedHold) => {
            Some("is held with no timer")
        }
        _ if head.outcome(now) == OperationOutcome::Cancelled => Some("was cancelled"),
        _ if row.operation == Some(Verb::Test) => Some("has failed a test"),
        _ if row.operation == Some(Verb::Adopt) => Some("has an adoption to confirm again"),
        _ if row.rolled_back_to.is_some() => Some("was rolled back"),
        Some(Code::GateRejected) => Some("was rejected at its gate"),
        _ if head.mandate().is_some_and(|it| it.is_withdrawn) => {
            Some("was stopped by a protection")
        }
        _ if row.protected_by.is_some() && row.operation == Some(Verb::Teardown) => {
            Some("is protected")
        }
        _ => None,
    }
}

pub(super) async fn retry(
    context: &CallContext,
    input: RetryInput,
) -> Result<ChosenOperation, Failure> {
    let task = context.task(&input.target).await?;
    task.journal.report(|report| report.operation = Verb::Teardown);
    let stored = read_pinned(&task).await?;
    if let Some(seen) = input.options.seen.clone() {
        return retry_as_previewed(&task, stored.as_ref(), seen).await;
    }
    match stored.as_ref().and_then(|stored| repeat_request(&task, stored)) {
        Some(request) if input.options.only.is_none_or(|only| only == request.verb()) => {
            if let Some(name) = &task.target.endpoint {
                nexus::check_repeat(&request.to_json(), task.settings.endpoint(name))?;
            }
            Ok(run(request))
        }
        Some(request) => Err(Code::InvalidInput.because(format!(
            "the last operation of stack {} was a {}, so nothing is retried",
            task.stack.name,
            request.verb()
        ))),
        None => {
            retry_without_request(&task, stored.map(|stored| stored.head), &input.options).await
        }
    }
}

/// Handles a retry when the record does not say what to repeat. Only a half-deleted stack shows
/// that the last operation was a teardown.
async fn retry_without_request(
    task: &StackTask,
    head: Option<StackHead>,
    options: &RetryOptions,
) -> Result<ChosenOperation, Failure> {
    if head.as_ref().and_then(StackHead::last).is_some_and(|last| last.verb == Verb::Test) {
        task.suggest(&Remedy::Test);
        return Err(Code::InvalidInput
            .because("the last operation was a test, which `slipway test` repeats"));
    }
    if let Some(head) =
        head.as_ref().filter(|it| it.last().is_some_and(|last| last.verb == Verb::Adopt))
    {
        if let Some(source) = head.revisions().last().and_then(|latest| latest.adopted_from()) {
            task.suggest(&Remedy::PreviewAdoption(source.clone()));
        }
        return Err(Code::InvalidInput
            .because("the last operation was an adoption, which `slipway adopt` repeats"));
    }
    let objects = tree(task, head.as_ref(), ChildSearch::LikelyKinds).await?;
    if objects.is_empty() && head.is_none() {
        let previewed = preview_teardown(task, false, &Default::default()).await;
        return Ok(ChosenOperation::Done(Box::new(task.journal.conclude(previewed))));
    }
    let is_teardown = match options.only {
        Some(only) => only == Verb::Teardown,
        None => objects.iter().any(|node| node.terminating),
    };
    // An activity that was called on its own leaves no input, and was not about the whole stack.
    if is_teardown && head.is_none_or(|head| head.last().is_none()) {
        return Ok(ChosenOperation::Confirm(task.target.clone()));
    }
    task.journal.report(|report| {
        report.next =
            vec![Remedy::Teardown.command(&task.target), Remedy::Deploy.command(&task.target)];
        report.remedies =
            [Remedy::Teardown, Remedy::Deploy].map(|it| it.suggestion(&task.target)).into();
    });
    Err(Code::Blocked.because(format!(
        "the record does not say what to repeat; the stack has {}, which a teardown or a deploy picks up",
        counted(objects.len(), "object")
    )))
}

/// Returns the input of the latest revision's deploy, or `None` if anything has run since. A later
/// deploy that was refused says nothing of what may be deleted.
fn deploy_being_undone(head: &StackHead) -> Option<&DeployInput> {
    let (current, last) = head.revisions().last().zip(head.last())?;
    match last.request.as_ref().filter(|_| last.id == current.operation)? {
        OperationInput::Deploy(input) => Some(input),
        OperationInput::Teardown(_) => None,
    }
}

/// Returns the latest revision's failure, for an `undo` whose caller has given no cause.
fn failure_being_undone(head: &StackHead) -> Option<RevisionFailure> {
    let last = head.last().filter(|_| deploy_being_undone(head).is_some());
    let own = last.and_then(|last| last.report.as_ref()?.error.as_ref());
    own.map(|failure| RevisionFailure::new(failure, FailureOrigin::Stack))
        .or(head.setback().cloned())
}

pub(super) async fn rollback(
    context: &CallContext,
    input: RollbackInput,
) -> Result<ChosenOperation, Failure> {
    let RollbackInput { target, mut applying, wait_options, options } = input;
    let task = context.task(&target).await?;
    let left = |undo| {
        let report = Report { undo: Some(undo), ..task.journal.conclude(Ok(())) };
        Ok(ChosenOperation::Done(Box::new(report)))
    };
    let stored = match read_existing_record(&task).await {
        Err(Failure { code: Code::NoSuchStack | Code::WrongCluster, .. })
            if options.undo.is_some() =>
        {
            return left(Undo::PassedOver);
        }
        stored => stored?,
    };
    let head = &stored.head;
    let mut requested = task.cluster.now();
    let number = match (&options.undo, options.revision) {
        (Some(_), Some(_)) => {
            return Err(Code::InvalidInput.because("give only one of revision and undo"));
        }
        (Some(workflow), None) => {
            // Take the request time of the deploy being undone, so that any later operation wins
            // over this one.
            requested = head.last().and_then(|last| last.requested).unwrap_or(requested);
            match head.revision_before(workflow) {
                Ok(before) => before.number,
                Err(undo) => return left(undo),
            }
        }
        (None, Some(number)) => number,
        (None, None) => {
            let revisions = head.revisions();
            let adopted = || revisions.iter().rfind(|it| it.adopted_from().is_some());
            revisions.previous_good().or_else(adopted).map(|it| it.number).ok_or_else(|| {
                Code::InvalidInput.because(format!(
                    "stack {} has no earlier good revision to return to",
                    target.stack
                ))
            })?
        }
    };
    let bundle = revision_bundle(Some(&stored), number)?.short(12);
    let mut notes = vec![format!("returning to revision {number}, bundle {bundle}")];
    let inherited = match deploy_being_undone(head).map(|undone| &undone.options) {
        // Nobody has approved the rollback's deletes, and nobody is present to do so.
        Some(undone) if undone.is_bound() && options.undo.is_some() => PruneMode::Never,
        undone => undone.map(|it| it.prune).unwrap_or_default(),
    };
    if options.prune.is_none() && inherited != PruneMode::Never {
        notes
            .push("pruning as the deploy that this undoes did; --prune=never would not".to_owned());
    }
    let current = head.revisions().current().map(|it| it.options.clone()).unwrap_or_default();
    applying.field_manager = applying.field_manager.or(current.field_manager);
    applying.ignore_fields.extend(current.ignore_fields);
    let input = DeployInput {
        target: pinned_target(&task, &stored),
        manifests: Source::Revision(number).into(),
        applying,
        wait_options,
        options: DeployOptions {
            prune: options.prune.unwrap_or(inherited),
            no_wait: options.no_wait,
            gated: options.gated,
            expect: options.expect,
            gate_timeout: options.gate_timeout,
            message: options.message,
            setback: options
                .undo
                .as_ref()
                .and(options.setback.or_else(|| failure_being_undone(head))),
            requested: Some(requested),
            ..DeployOptions::default()
        },
    };
    Ok(ChosenOperation::Run {
        request: OperationInput::Deploy(Box::new(input)),
        notes,
        warnings: Vec::new(),
    })
}

/// Chooses the deploy that restores a stack, from a bundle that the record still has.
pub(super) async fn restore(
    context: &CallContext,
    input: RestoreInput,
) -> Result<ChosenOperation, Failure> {
    let task = context.task(&input.target).await?;
    let stored = read_existing_record(&task).await.map_err(|mut failure| {
        if failure.code == Code::NoSuchStack {
            failure.message += "; only the setting keep-records keeps a record after its teardown";
        }
        failure
    })?;
    let inventory = task.store().inventory(&stored.head).await?.unwrap_or_default();
    let restoration = stored.head.restoration(inventory.values().any(|it| it.restart.is_some()));
    let restoration = restoration
        .map_err(|it| it.code.because(format!("stack {} {}", task.stack.name, it.message)))?;
    let (Restoration::Resume(revision) | Restoration::Reinstall(revision)) = restoration;
    let is_reinstall = matches!(restoration, Restoration::Reinstall(_));
    if is_reinstall {
        revision.check_has_bundle()?;
    }
    let has_lost_objects = is_reinstall
        || (stored.head.life().teardown().is_some() && revision.adopted_from().is_none());
    let warning =
        "missing objects are created anew; the data of what was deleted does not come back";
    let input = DeployInput {
        target: pinned_target(&task, &stored),
        manifests: Source::Revision(revision.number).into(),
        applying: ApplyFlags {
            field_manager: revision.options.field_manager.clone(),
            ignore_fields: revision.options.ignore_fields.clone(),
            no_hooks: !restoration.runs_hooks(),
            ..ApplyFlags::default()
        },
        wait_options: input.wait_options,
        options: DeployOptions {
            message: Some("restored".to_owned()),
            resumes: !is_reinstall,
            requested: Some(task.cluster.now()),
            no_wait: input.options.no_wait,
            ..DeployOptions::default()
        },
    };
    let warnings = has_lost_objects.then(|| warning.to_owned()).into_iter().collect();
    Ok(ChosenOperation::Run {
        request: OperationInput::Deploy(Box::new(input)),
        notes: Vec::new(),
        warnings,
    })
}
