//! `slipway status BATCH`: shows a batch's progress or result.

use crate::app::App;
use crate::output::{CommandOutput, ExitKind, StyledText, Tone, report};
use crate::temporal::TemporalAddress;
use serde_json::json;
use slipway_activities::temporal::client::{final_report, query, workflow_summary};
use slipway_contract::progress::Progress;
use slipway_contract::remedy::batch_command;
use slipway_contract::view::BatchRow;
use slipway_contract::workflow::BATCH;

/// Shows a running batch's progress, or an ended one's result. None if there is no such batch.
pub async fn status(app: &App, id: &str, exit_code: bool) -> Option<CommandOutput> {
    let temporal = TemporalAddress::configured().ok()??.connect(&app.connector()).await.ok()?;
    let handle = temporal.workflow(id);
    let batch = workflow_summary(&handle).await.filter(|it| it.workflow_type == BATCH)?;
    let shown = if batch.is_running {
        running(id, query(&handle).await)
    } else {
        CommandOutput::from(final_report(&handle).await)
    };
    // The batch may have failed, but this command has not.
    let has_succeeded = !batch.is_running && shown.exit == ExitKind::Done;
    Some(shown.with_exit(if exit_code && !has_succeeded {
        ExitKind::NeedsAttention
    } else {
        ExitKind::Done
    }))
}

/// Shows a running batch: its phase, any plans that await approval, and a line for each stack.
fn running(id: &str, progress: Option<Progress>) -> CommandOutput {
    let row = BatchRow::new(id, progress.as_ref());
    let Progress { stacks, gate, plan, .. } = progress.unwrap_or_default();
    let mut text = Tone::Strong.paint(format!("batch {id}")) + " is ";
    text +=
        StyledText::of(row.outcome) + format!(": {}; {}/{} done\n", row.phase, row.done, row.total);
    let plans = plan.map(|plan| plan.results).unwrap_or_default();
    if !plans.is_empty() {
        text += CommandOutput::several(plans.clone()).text;
    }
    text += report::stacks(&stacks);
    let answers = ["approve", "reject"].map(|verb| batch_command(verb, id));
    let next = if gate.is_some() { answers.to_vec() } else { Vec::new() };
    let mut json = json!(row);
    json["stacks"] = json!(stacks);
    json["gate"] = json!(gate);
    json["plans"] = json!(plans);
    CommandOutput::new(json, text, next)
}
