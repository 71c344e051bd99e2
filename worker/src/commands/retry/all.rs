//! `slipway retry --all`, which leaves alone what a person has decided.

use super::Args;
use crate::app::{App, announce};
use crate::commands::chosen::launch;
use crate::commands::{Ending, teardown};
use crate::output::report::warning_line;
use crate::output::{Exit, Shown, confirm, same_command, say};
use crate::temporal::Launcher;
use futures::StreamExt;
use serde_json::json;
use slipway_activities::Task;
use slipway_activities::apply::{Pinned, Planning, plan};
use slipway_activities::calls::choose::{decision, lost_expiry, repeated};
use slipway_activities::removal::{listed, store_approval};
use slipway_activities::store::{Store, Stored};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::Request;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::source::Source;
use slipway_contract::view::is_listed;
use slipway_policy::identity::Label;
use slipway_policy::record::{ApprovalList, Outcome, Verb};
use slipway_policy::text::counted;
use std::cell::Cell;

const AT_ONCE: usize = 10;

struct Due {
    request: Request,
    task: Task,
    /// The operation that it repeats.
    last: Option<String>,
    /// What the preview would delete, if a person has read that.
    shown: Option<ApprovalList>,
}

fn last_id(stored: &Stored) -> Option<String> {
    stored.head.last().map(|last| last.id.clone())
}

async fn preview(
    app: &App,
    request: &Request,
    task: &Task,
    stored: &Stored,
) -> Result<Report, Failure> {
    let input = match request {
        Request::Teardown(input) if input.options.disown => {
            let warnings = vec![format!("{} is let go, and nothing is deleted", task.stack.name)];
            return Ok(Report {
                ok: true,
                preview: true,
                warnings,
                ..Report::new(Verb::Teardown, Some(&task.stack.name))
            });
        }
        Request::Teardown(input) => return teardown::preview(app, input).await,
        Request::Deploy(input) => input,
    };
    let task = app.task(Verb::Plan, &task.target).await?;
    let planned = async {
        let pinned = match &input.manifests.source {
            Source::Revision(number) => Pinned::of_revision(&task, Some(stored), *number).await?,
            Source::Bundle(digest) => Pinned::stored(&task, digest).await?,
            _ => return Ok(()),
        };
        plan(&task, &pinned, Planning::of(input)).await
    };
    let mut report = task.journal.conclude(planned.await);
    report.objects.retain(|item| item.action != slipway_contract::item::Action::Unchanged);
    Ok(report)
}

pub async fn run(app: &App, args: &Args) -> Ending {
    if app.global.remote {
        let why = "--all previews each stack in this process; with --remote, use `list --failed` and retry them by name";
        return Err(Code::InvalidInput.because(why).into());
    }
    let launcher = &Launcher::new(app, args.detach.detach)?;
    let cluster = app.engine.cluster(app.global.context.as_deref()).await?;
    announce(&cluster);
    let (mut due, mut previews, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for (stack, stored) in Store::all(&cluster, &app.engine.settings.record_namespace).await? {
        let (Ok(stack), Ok(stored), now) = (stack.parse::<Label>(), &stored, cluster.now()) else {
            continue;
        };
        if !is_listed(&stored.head, now) || !stored.head.needs_a_person(now) {
            continue;
        }
        let task = app.task(Verb::Teardown, &app.target(&stack)).await?;
        let request = lost_expiry(&task, stored).or_else(|| repeated(&task, stored));
        match (request, decision(&task, &stored.head)) {
            (Some(request), _) if args.only().is_some_and(|only| only != request.verb()) => {}
            (_, Some(why)) => warnings.push(format!("{stack} {why}, so it is passed over")),
            (Some(request), None) => {
                let preview = preview(app, &request, &task, stored).await?;
                let shown = (!args.yes).then(|| listed(&preview));
                previews.push(preview);
                due.push(Due { request, task, last: last_id(stored), shown });
            }
            (None, None) => warnings.push(format!(
                "the record of {stack} does not say what to repeat; see `{}`",
                Remedy::Status.command(&task.target)
            )),
        }
    }
    warnings.iter().for_each(|warning| say(warning_line(warning)));
    if due.is_empty() {
        let json = json!({"results": [], "warnings": warnings});
        return Ok(Shown::new(json, "no stack needs a retry\n".to_owned(), Vec::new()));
    }
    let question = format!("Retry {}?", counted(due.len(), "stack"));
    confirm(
        Shown::several(previews).exiting(Exit::Done),
        &question,
        args.yes,
        same_command(&["--yes"]),
    )
    .await?;
    let is_cancelled = &Cell::new(false);
    let retries = futures::stream::iter(due).map(|due| async move {
        let report = if is_cancelled.get() { return None } else { retry(app, launcher, due).await };
        is_cancelled.set(is_cancelled.get() || report.outcome == Outcome::Cancelled);
        Some(report)
    });
    // An embedded worker serves one workflow at a time.
    let at_once = if launcher.is_embedded() { 1 } else { AT_ONCE };
    let mut reports: Vec<Report> =
        retries.buffer_unordered(at_once).filter_map(std::future::ready).collect().await;
    reports.sort_by(|a, b| a.stack.cmp(&b.stack));
    let mut shown = Shown::several(reports);
    shown.json["warnings"] = json!(warnings);
    Ok(shown)
}

async fn retry(
    app: &App,
    launcher: &Launcher<'_>,
    Due { mut request, task, last, shown }: Due,
) -> Report {
    let begun = Report::new(request.verb(), Some(&task.stack.name));
    let retried = async {
        // The question, and the stacks before this one, may have taken long.
        if task.store().read().await?.as_ref().and_then(last_id) != last {
            let why = format!(
                "another operation has run on {} since, so it was not retried",
                task.stack.name
            );
            return Ok(Report {
                ok: true,
                outcome: Outcome::Superseded,
                warnings: vec![why],
                ..begun.clone()
            });
        }
        let is_gated = match &mut request {
            Request::Deploy(input) => {
                input.options.requested = Some(task.cluster.now());
                input.options.has_gate()
            }
            Request::Teardown(input) => {
                if let Some(shown) = shown {
                    input.options.approved = Some(store_approval(&task, &shown).await?);
                }
                input.options.gated
            }
        };
        if !is_gated || launcher.is_embedded() {
            return launch(launcher, &task, request).await;
        }
        // Its gate may wait for days.
        let mut report = launch(&Launcher::new(app, true)?, &task, request).await?;
        report.warnings.push(format!("{} has a gate, so it was only started", task.stack.name));
        Ok(report)
    };
    retried.await.unwrap_or_else(|failure| Report::failed(Some(begun.clone()), failure))
}
