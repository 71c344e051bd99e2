//! Getting a batch ready to be torn down.

use super::Args;
use super::stacks::Stacks;
use crate::app::App;
use crate::output::{Shown, confirm, same_command};
use crate::temporal::Launcher;
use serde_json::json;
use slipway_activities::batch::{covered_in_batch, preview_teardowns};
use slipway_activities::concurrently;
use slipway_activities::removal::store_approval;
use slipway_activities::teardown::record_for_teardown;
use slipway_contract::batch::{BatchInput, BatchStack, StackResult};
use slipway_contract::report::Report;
use slipway_contract::source::Source;
use slipway_policy::batch::Standing;
use slipway_policy::record::Outcome;
use slipway_policy::text::counted;

/// Gets the teardown confirmed, and binds each stack to what was shown. A preview ends the command.
pub async fn prepare<'a>(
    app: &'a App,
    args: &Args,
    batch: &mut BatchInput,
    stacks: &Stacks,
) -> Result<Launcher<'a>, Shown> {
    for stack in &mut batch.stacks {
        *stack = stack.with_source(&Source::Documents(Vec::new()));
    }
    let confirmed =
        if batch.plan || !args.yes { confirmed(app, batch, stacks).await? } else { Vec::new() };
    let launcher = Launcher::new(app, args.detach.detach)?;
    batch
        .stacks
        .iter()
        .try_for_each(|stack| launcher.check(&json!({"gated": stack.fields.get("gated")})))?;
    launcher.reach().await?;
    let (records, has_others) =
        (concurrently(stacks.tasks.iter().map(record_for_teardown)).await, stacks.tasks.len() > 1);
    for ((at, task), record) in stacks.here.iter().zip(&stacks.tasks).zip(records) {
        let stack = &mut batch.stacks[*at];
        let Some(record) = record.map_err(|failure| failure.about(&stack.name))? else {
            batch.resume.push(absent(stack));
            continue;
        };
        stack.fields.insert("recordUid".to_owned(), json!(record.uid()));
        if let Some(preview) = confirmed.get(*at) {
            let approved = store_approval(task, &covered_in_batch(preview, has_others)).await?;
            stack.fields.insert("approved".to_owned(), json!(approved));
        }
    }
    for (at, preview) in stacks.elsewhere.iter().filter_map(|at| Some((*at, confirmed.get(*at)?))) {
        match &preview.plan {
            _ if preview.outcome == Outcome::Absent => batch.resume.push(absent(&batch.stacks[at])),
            plan => drop(batch.stacks[at].fields.insert("expect".to_owned(), json!(plan))),
        }
    }
    Ok(launcher)
}

fn absent(stack: &BatchStack) -> StackResult {
    StackResult { reason: "there is no such stack".to_owned(), ..stack.result(Standing::Succeeded) }
}

/// Every stack's preview, once a person has said yes to them.
async fn confirmed(app: &App, batch: &BatchInput, stacks: &Stacks) -> Result<Vec<Report>, Shown> {
    let inputs =
        stacks.here.iter().map(|at| batch.stacks[*at].teardown()).collect::<Result<Vec<_>, _>>()?;
    let previews =
        stacks.previews(app, batch, preview_teardowns(&stacks.tasks, &inputs).await).await?;
    // Nothing could hold such a teardown to its preview.
    let is_unbound =
        |at: &usize| previews[*at].plan.is_none() && previews[*at].outcome != Outcome::Absent;
    let shown = Shown::several(previews.clone());
    if batch.plan || stacks.elsewhere.iter().any(is_unbound) {
        return Err(shown);
    }
    let question = format!("Tear down {}?", counted(previews.len(), "stack"));
    confirm(shown, &question, false, same_command(&["--yes"])).await.map(|()| previews)
}
