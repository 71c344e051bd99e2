//! What a retry, a rollback or a restore is to run, as the stack's record says.

use super::Context;
use crate::apply::revision_bundle;
use crate::inspect::{Search, tree};
use crate::removal::preview_teardown;
use crate::session::{existing, read_pinned};
use crate::store::Stored;
use crate::task::Task;
use slipway_contract::call::Choice;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{
    Applying, DeployInput, DeployOptions, PruneMode, RestoreInput, RetryInput, RetryOptions,
    RollbackInput, Target, TeardownInput, TeardownOptions,
};
use slipway_contract::record::{Head, Request};
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::source::Source;
use slipway_contract::view::{Row, last_report};
use slipway_policy::record::{Expiry, Outcome, Timer, Undo, Verb};
use slipway_policy::text::counted;

fn pinned(task: &Task, stored: &Stored) -> Target {
    Target { record_uid: Some(stored.uid().to_owned()), ..task.target.clone() }
}

fn run(request: Request) -> Choice {
    Choice::Run { request, notes: Vec::new(), warnings: Vec::new() }
}

/// The last operation, aimed where this task is aimed.
pub fn repeated(task: &Task, stored: &Stored) -> Option<Request> {
    let mut request = stored.head.last.as_ref()?.request.clone()?;
    let target = request.target_mut();
    *target = Target { timeout: task.target.timeout.or(target.timeout), ..pinned(task, stored) };
    if let Request::Deploy(input) = &mut request {
        input.options.requested = Some(task.cluster.now());
        input.applying.rerun_failed_jobs = true;
    }
    Some(request)
}

/// The teardown that the stack's timer should have started. A redeploy meanwhile disarms it too.
pub fn lost_expiry(task: &Task, stored: &Stored) -> Option<Request> {
    let Expiry { timer, approved, kind, .. } = stored.head.expiry.clone()?;
    let held = repeated(task, stored).filter(|_| kind == Timer::Hold);
    let keep_crds = matches!(held, Some(Request::Teardown(held)) if held.options.keep_crds);
    let options =
        TeardownOptions { expiry_timer: Some(timer), approved, keep_crds, ..Default::default() };
    let input =
        TeardownInput { target: pinned(task, stored), options, escapes: Default::default() };
    Some(Request::Teardown(Box::new(input)))
}

/// Why a repeat of the last operation would undo what a person has decided.
pub fn decision(task: &Task, head: &Head) -> Option<&'static str> {
    let now = task.cluster.now();
    let row = Row::new(String::new(), head, now);
    match last_report(head, now).and_then(|report| report.error).map(|failure| failure.code) {
        _ if head.is_overdue(now) => None,
        _ if row.outcome == Outcome::Cancelled => Some("was cancelled"),
        _ if row.rolled_back_to.is_some() => Some("was rolled back"),
        Some(Code::GateRejected) => Some("was rejected at its gate"),
        _ if row.protected_by.is_some() && row.operation == Some(Verb::Teardown) => {
            Some("is protected")
        }
        _ => None,
    }
}

pub(super) async fn retry(context: &Context, input: RetryInput) -> Result<Choice, Failure> {
    let task = context.task(&input.target).await?;
    task.journal.report(|report| report.operation = Verb::Teardown);
    let stored = read_pinned(&task).await?;
    match stored.as_ref().and_then(|stored| repeated(&task, stored)) {
        Some(request) if input.options.only.is_none_or(|only| only == request.verb()) => {
            Ok(run(request))
        }
        Some(request) => Err(Code::InvalidInput.because(format!(
            "the last operation of stack {} was a {}, so nothing is retried",
            task.stack.name,
            request.verb()
        ))),
        None => without_request(&task, stored.map(|stored| stored.head), &input.options).await,
    }
}

/// Nothing says what the last operation was. Only a half-deleted stack shows that it was a teardown.
async fn without_request(
    task: &Task,
    head: Option<Head>,
    options: &RetryOptions,
) -> Result<Choice, Failure> {
    let objects = tree(task, head.as_ref(), Search::LikelyKinds).await?;
    if objects.is_empty() && head.is_none() {
        let previewed = preview_teardown(task, false, &Default::default()).await;
        return Ok(Choice::Done(Box::new(task.journal.conclude(previewed))));
    }
    let is_teardown = match options.only {
        Some(only) => only == Verb::Teardown,
        None => objects.iter().any(|node| node.terminating),
    };
    // An activity that was called on its own leaves no input, and was not about the whole stack.
    if is_teardown && head.is_none_or(|head| head.last.is_none()) {
        return Ok(Choice::Confirm(task.target.clone()));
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

/// None if anything has run since: a deploy that was refused says nothing of what may be deleted.
fn deploy_being_undone(head: &Head) -> Option<&DeployInput> {
    let (current, last) = head.revisions.last().zip(head.last.as_ref())?;
    match last.request.as_ref().filter(|_| last.id == current.operation)? {
        Request::Deploy(input) => Some(input),
        Request::Teardown(_) => None,
    }
}

pub(super) async fn rollback(context: &Context, input: RollbackInput) -> Result<Choice, Failure> {
    let RollbackInput { target, mut applying, patience, options } = input;
    let task = context.task(&target).await?;
    let left = |undo| {
        let report = Report { undo: Some(undo), ..task.journal.conclude(Ok(())) };
        Ok(Choice::Done(Box::new(report)))
    };
    let stored = match existing(&task).await {
        Err(Failure { code: Code::NoSuchStack | Code::WrongCluster, .. })
            if options.undo.is_some() =>
        {
            return left(Undo::PassedOver);
        }
        stored => stored?,
    };
    let (head, mut requested) = (&stored.head, task.cluster.now());
    let number = match (&options.undo, options.revision) {
        (Some(_), Some(_)) => {
            return Err(Code::InvalidInput.because("give only one of revision and undo"));
        }
        (Some(workflow), None) => {
            // With the place in line of what it undoes, it loses to any operation that comes between.
            requested = head.last.as_ref().and_then(|last| last.requested).unwrap_or(requested);
            match head.revision_before(workflow) {
                Ok(before) => before.number,
                Err(undo) => return left(undo),
            }
        }
        (None, Some(number)) => number,
        (None, None) => head.revisions.previous_good().map(|it| it.number).ok_or_else(|| {
            Code::InvalidInput.because(format!(
                "stack {} has no earlier good revision to return to",
                target.stack
            ))
        })?,
    };
    let bundle = revision_bundle(Some(&stored), number)?.short(12);
    let mut notes = vec![format!("returning to revision {number}, bundle {bundle}")];
    let inherited = match deploy_being_undone(head).map(|undone| &undone.options) {
        // Nobody has approved the deletes of the way back, and nobody is there to.
        Some(undone) if undone.is_bound() && options.undo.is_some() => PruneMode::Never,
        undone => undone.map(|it| it.prune).unwrap_or_default(),
    };
    if options.prune.is_none() && inherited != PruneMode::Never {
        notes
            .push("pruning as the deploy that this undoes did; --prune=never would not".to_owned());
    }
    let current = head.revisions.last().map(|it| it.options.clone()).unwrap_or_default();
    applying.field_manager = applying.field_manager.or(current.field_manager);
    applying.ignore_fields.extend(current.ignore_fields);
    let input = DeployInput {
        target: pinned(&task, &stored),
        manifests: Source::Revision(number).into(),
        applying,
        patience,
        options: DeployOptions {
            prune: options.prune.unwrap_or(inherited),
            no_wait: options.no_wait,
            gated: options.gated,
            expect: options.expect,
            gate_timeout: options.gate_timeout,
            message: options.message,
            requested: Some(requested),
            ..DeployOptions::default()
        },
    };
    Ok(Choice::Run { request: Request::Deploy(Box::new(input)), notes, warnings: Vec::new() })
}

/// A restore is a deploy of a bundle that the record still has. Any deploy ends a hold.
pub(super) async fn restore(context: &Context, input: RestoreInput) -> Result<Choice, Failure> {
    let task = context.task(&input.target).await?;
    let stored = existing(&task).await.map_err(|mut failure| {
        if failure.code == Code::NoSuchStack {
            failure.message += "; only the setting keep-records keeps a record after its teardown";
        }
        failure
    })?;
    let refuse = |why| Code::InvalidInput.because(format!("stack {} {why}", task.stack.name));
    let (head, last) = (&stored.head, stored.head.last.as_ref());
    let is_torn_down = head.revisions.last().is_some_and(|it| it.torn_down.is_some());
    let is_hold =
        |request: &Request| matches!(request, Request::Teardown(it) if it.options.hold.is_some());
    let is_held = head.timer_at(Timer::Hold).is_some()
        || last.and_then(|it| it.request.as_ref()).is_some_and(is_hold);
    // A teardown that was cut short may not have recorded its deletes.
    let has_lost_objects =
        is_torn_down || (!is_held && last.is_some_and(|it| it.verb == Verb::Teardown));
    let revision = match () {
        _ if has_lost_objects => head.revisions.last_good(),
        _ if is_held => head.revisions.last(),
        _ => return Err(refuse("is neither held nor torn down")),
    };
    let revision = revision.ok_or_else(|| refuse("has no good revision to restore"))?;
    let warning =
        "missing objects are created anew; the data of what was deleted does not come back";
    let input = DeployInput {
        target: pinned(&task, &stored),
        manifests: Source::Revision(revision.number).into(),
        applying: Applying {
            field_manager: revision.options.field_manager.clone(),
            ignore_fields: revision.options.ignore_fields.clone(),
            no_hooks: !has_lost_objects,
            ..Applying::default()
        },
        patience: input.patience,
        options: DeployOptions {
            message: Some("restored".to_owned()),
            requested: Some(task.cluster.now()),
            no_wait: input.options.no_wait,
            ..DeployOptions::default()
        },
    };
    let warnings = has_lost_objects.then(|| warning.to_owned()).into_iter().collect();
    Ok(Choice::Run { request: Request::Deploy(Box::new(input)), notes: Vec::new(), warnings })
}
