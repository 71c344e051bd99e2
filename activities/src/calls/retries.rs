//! Finds and previews the stacks that `retry --all` would retry. It skips those where that would
//! undo a person's decision.

use super::CallContext;
use super::choose::{due_request, reason_to_skip_retry};
use crate::apply::{DeployPlanOptions, LoadedBundle, plan};
use crate::journal::Journal;
use crate::removal::approval_list;
use crate::store::{RecordStore, StoredHead};
use crate::task::StackTask;
use crate::teardown::preview_teardown;
use slipway_contract::call::{DueRetries, DueRetry, FindRetriesInput};
use slipway_contract::failure::Failure;
use slipway_contract::input::SeenRetry;
use slipway_contract::item::Action;
use slipway_contract::record::OperationInput;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::source::Source;
use slipway_contract::view::is_listed;
use slipway_policy::identity::Label;
use slipway_policy::record::Verb;

pub async fn find(
    context: &CallContext,
    FindRetriesInput { place, options }: FindRetriesInput,
) -> Result<DueRetries, Failure> {
    let site = context.engine.site(&place.target(()), context.journal.clone()).await?;
    let home = place.record_namespace.as_ref().unwrap_or(&site.settings.record_namespace);
    let mut found = DueRetries::default();
    for (stack, stored) in RecordStore::all(&site.cluster, home).await? {
        let now = site.cluster.now();
        let (Ok(stack), Ok(stored)) = (stack.parse::<Label>(), &stored) else {
            continue;
        };
        if !is_listed(&stored.head, now) || !stored.head.needs_a_person(now) {
            continue;
        }
        let journal = Journal::new(Report::new(Verb::Teardown, None), Default::default());
        let task = context.engine.task(&place.target(stack.clone()), journal).await?;
        match (due_request(&task, stored), reason_to_skip_retry(&task, &stored.head)) {
            (Some(request), _) if options.only.is_some_and(|only| only != request.verb()) => {}
            (_, Some(why)) => found.warnings.push(format!("{stack} {why}, so it is passed over")),
            (Some(request), None) => {
                let preview = preview(&task, &request, stored).await;
                let last = stored.head.last().map(|last| last.id.clone());
                let seen =
                    SeenRetry { last, shown: (!options.yes).then(|| approval_list(&preview)) };
                let has_gate = match request {
                    OperationInput::Deploy(input) => input.options.has_gate(),
                    OperationInput::Teardown(input) => input.options.gated,
                };
                found.due.push(DueRetry { stack, preview, has_gate, seen });
            }
            (None, None) => found.warnings.push(format!(
                "the record of {stack} does not say what to repeat; see `{}`",
                Remedy::Status.command(&task.target)
            )),
        }
    }
    let count = found.due.len();
    for due in found.due.iter_mut().filter(|_| context.engine.is_worker()) {
        due.preview.cap_as_one_of(count);
    }
    Ok(found)
}

async fn preview(task: &StackTask, request: &OperationInput, stored: &StoredHead) -> Report {
    let previewed = async {
        let input = match request {
            OperationInput::Teardown(input) if input.options.disown => {
                task.journal.report(|report| report.preview = true);
                task.journal.warn(format!("{} is let go, and nothing is deleted", task.stack.name));
                return Ok(());
            }
            OperationInput::Teardown(input) => {
                if let Some(hold) = input.options.hold {
                    task.journal.warn(format!(
                        "the workloads stop now, and these deletes follow in {hold}"
                    ));
                }
                return preview_teardown(task, input.options.keep_crds, &input.escapes).await;
            }
            OperationInput::Deploy(input) => input,
        };
        task.journal.report(|report| report.operation = Verb::Plan);
        let pinned = match &input.manifests.source {
            Source::Revision(number) => {
                LoadedBundle::of_revision(task, Some(stored), *number).await?
            }
            Source::Bundle(digest) => LoadedBundle::from_record(task, digest).await?,
            _ => return Ok(()),
        };
        plan(task, &pinned, DeployPlanOptions::of(input)).await
    };
    let mut report = task.journal.conclude(previewed.await);
    report.objects.retain(|item| item.action != Action::Unchanged);
    report
}
