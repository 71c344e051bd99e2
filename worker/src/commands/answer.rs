//! `slipway approve` and `slipway reject`

use super::Ending;
use crate::app::{App, who};
use crate::calls::call;
use crate::output::report::{item_lines, warning_line};
use crate::output::{Shown, Text};
use crate::temporal::{Address, Temporal};
use serde_json::json;
use slipway_activities::concurrently;
use slipway_activities::temporal::client::{query, running};
use slipway_contract::batch::StackResult;
use slipway_contract::call::{Status, StatusInput};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Answer;
use slipway_contract::item::Item;
use slipway_contract::progress::Progress;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::workflow::{APPROVE, BATCH};
use slipway_policy::identity::{Digest, Label};
use slipway_policy::record::Outcome;
use slipway_policy::text::{counted, quoted, some_of};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// The stack's name or, for a stage, its batch's workflow id
    #[arg(value_name = "STACK")]
    name: String,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Answer only if this is the gate that waits; `status -o json` has it as last.gate
    #[arg(long, value_name = "DIGEST")]
    gate: Option<Digest>,
}

struct Answering<'a> {
    app: &'a App,
    temporal: Temporal,
    args: Args,
    update: &'static str,
}

pub async fn run(app: &App, args: Args, update: &'static str) -> Ending {
    let temporal = Address::required(update)?.connect(&app.connector()).await?;
    let answering = Answering { app, temporal, args, update };
    let name = &answering.args.name;
    if let Some(progress) =
        query(&answering.temporal.workflow(name)).await.filter(|it| it.stage.is_some())
    {
        return answering.stage(name, progress).await;
    }
    let stack: Label = name.parse().map_err(|_| {
        Code::InvalidInput.because(format!(
            "{name:?} is neither a stack's name nor a batch that has a stage to come"
        ))
    })?;
    // A stack of a later stage may not be in this cluster, or in any as yet.
    let refusal = match answering.gate_of(&stack).await {
        Ok((id, held)) => return answering.stack(&stack, id, held).await,
        Err(refusal) => refusal,
    };
    if !matches!(refusal.code(), Some(Code::Rejected | Code::NoSuchStack | Code::InvalidInput)) {
        return Err(refusal);
    }
    // Only a stage that deploys the stack to the very cluster that this command is aimed at.
    let (named, effective) = (&app.global.context, app.context_name());
    let is_aimed_at = |it: &StackResult| match &it.context {
        None => named.is_none() && it.task_queue.is_none(),
        context => *context == effective,
    };
    let batches = answering.batches_waiting_for(&stack).await;
    match batches.as_slice() {
        [] => Err(refusal),
        [(id, progress)] if members(progress, &stack).any(is_aimed_at) => {
            answering.stage(id, progress.clone()).await
        }
        _ => {
            let mut refusal = refusal;
            refusal.warnings += warning_line(&format!(
                "a stage of a batch waits to deploy {stack}; to answer that, name the batch"
            ));
            refusal.json["next"] =
                batches.iter().map(|(id, _)| format!("slipway {update} {}", quoted(id))).collect();
            Err(refusal)
        }
    }
}

/// The stacks of that name in the stage that is next.
fn members<'a>(progress: &'a Progress, stack: &'a Label) -> impl Iterator<Item = &'a StackResult> {
    progress.stacks.iter().filter(move |it| it.stage == progress.stage && it.name == *stack)
}

impl Answering<'_> {
    fn verdict(&self) -> &'static str {
        if self.update == APPROVE { "approved" } else { "rejected" }
    }

    async fn send(&self, id: &str, gate: Option<Digest>) -> Result<serde_json::Value, Failure> {
        let Args { reason, gate: named, .. } = &self.args;
        let answer =
            Answer { by: Some(who()), reason: reason.clone(), gate: named.clone().or(gate) };
        self.temporal.answer(id, self.update, json!(answer)).await?;
        Ok(json!({"workflowId": id, "approved": self.update == APPROVE, "answer": answer}))
    }

    /// The workflow that waits, and what it holds back.
    async fn gate_of(&self, stack: &Label) -> Result<(String, Report), Shown> {
        self.app.announce().await?;
        let input = StatusInput {
            target: self.app.target(stack),
            options: Default::default(),
            page: Default::default(),
        };
        let status = call::<Status>(self.app, input).await?.body;
        let waiting = status
            .row
            .workflow_id
            .zip(status.last)
            .filter(|_| status.row.outcome == Outcome::AwaitingApproval);
        Ok(waiting.ok_or_else(|| {
            Code::Rejected.because(format!("stack {stack} is not waiting at a gate"))
        })?)
    }

    async fn stack(&self, stack: &Label, id: String, held: Report) -> Ending {
        // The record shows the gate a moment before the workflow opens it.
        for _ in 0..10 {
            if query(&self.temporal.workflow(&id))
                .await
                .is_none_or(|progress| progress.gate.is_some())
            {
                break;
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        let mut json = self.send(&id, held.gate.clone()).await?;
        let listed: Vec<&Item> =
            held.items().filter(|item| item.action.changes_something()).collect();
        let word = |item: &Item| {
            if self.update == APPROVE { item.action.to_string() } else { "keep".to_owned() }
        };
        let lines: Text =
            listed.iter().map(|item| item_lines(item, &word(item), "", false)).collect();
        let what = if held.is_plan_of_deploy() { "the plan for" } else { "the deletion of" };
        // A remote status may have had no room to list them all.
        let counts = held.counts.iter().filter(|(action, _)| action.changes_something());
        let count = counts.map(|(_, count)| count).sum::<usize>().max(listed.len());
        let text = lines + format!("{} {what} {}\n", self.verdict(), counted(count, "object"));
        (json["stack"], json["objects"]) = (json!(stack), json!(listed));
        Ok(Shown::new(json, text, vec![Remedy::FollowLogs.command(&self.app.target(stack))]))
    }

    async fn stage(&self, id: &str, progress: Progress) -> Ending {
        let waiting = progress.stage.as_ref().filter(|_| progress.gate.is_some());
        let stage = waiting.ok_or_else(|| {
            Code::Rejected.because(format!("batch {id} is not waiting at a gate"))
        })?;
        let mut json = self.send(id, progress.gate.clone()).await?;
        let stacks: Vec<_> =
            progress.stacks.iter().filter(|it| it.stage == progress.stage).collect();
        let plans = progress.plan.as_ref().map(|all| all.results.clone()).unwrap_or_default();
        json["plans"] = json!(plans);
        let text = Shown::several(plans).text
            + format!("{} stage {stage} of batch {id}: {}\n", self.verdict(), some_of(&stacks));
        (json["stage"], json["stacks"]) = (json!(stage), json!(stacks));
        Ok(Shown::new(json, text, Vec::new()))
    }

    /// Those of this task queue whose gated stage has a stack of that name.
    async fn batches_waiting_for(&self, stack: &Label) -> Vec<(String, Progress)> {
        let queue = json!(self.app.task_queue(None));
        let ids = running(
            &self.temporal.quiet,
            &format!("WorkflowType = '{BATCH}' AND TaskQueue = {queue}"),
        )
        .await;
        let waits = |it: &Progress| it.gate.is_some() && members(it, stack).next().is_some();
        let ask = async |id: String| {
            Some((id.clone(), query(&self.temporal.workflow(&id)).await.filter(waits)?))
        };
        concurrently(ids.into_iter().map(&ask)).await.into_iter().flatten().collect()
    }
}
