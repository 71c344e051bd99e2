//! `slipway approve` and `slipway reject`: answer a waiting gate.

use super::CommandResult;
use crate::app::App;
use crate::calls::{call_locally_in, context, failed_call_output};
use crate::output::report::item_lines;
use crate::output::{CommandOutput, StyledText};
use crate::temporal::{Launcher, Temporal, TemporalAddress};
use futures::FutureExt;
use slipway_activities::temporal::client::query;
use slipway_contract::answer::{
    AnswerInput, AnswerOptions, Answered, FindGate, GatedWork, SendAnswer, SendInput,
};
use slipway_contract::call::CallReply;
use slipway_contract::item::Item;
use slipway_contract::remedy::Remedy;
use slipway_contract::workflow::APPROVE;
use slipway_contract::{Input, parse};
use slipway_policy::identity::Digest;
use slipway_policy::text::{counted, short_list};

#[derive(clap::Args)]
pub struct AnswerArgs {
    /// The stack's name or, for a stage, its batch's workflow id
    #[arg(value_name = "STACK")]
    name: String,
    /// The reason for the answer, which is recorded
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Answer only if the waiting gate has this digest; `status -o json` shows it as last.gate
    #[arg(long, value_name = "DIGEST")]
    gate: Option<Digest>,
}

pub async fn run(
    app: &App,
    AnswerArgs { name, reason, gate }: AnswerArgs,
    update: &'static str,
) -> CommandResult {
    let temporal = TemporalAddress::required(update)?.connect(&app.connector()).await?;
    temporal.await_codec().await?;
    // Answering a batch needs no cluster, and so no cluster's worker.
    let needs_worker = app.global.remote
        && query(&temporal.workflow(&name)).await.is_none_or(|it| it.stage.is_none());
    let options = AnswerOptions { stack: Some(name), workflow_id: None, reason, gate };
    let input = AnswerInput { place: app.place(), options };
    let approved = update == APPROVE;
    let answered = if needs_worker {
        let workflow = if approved { "slipway.Approve" } else { "slipway.Reject" };
        let reply = Launcher::new(app, false)?.call(workflow, input.to_json()).await;
        parse::<CallReply<Answered>>(&reply.map_err(failed_call_output)?)?.body
    } else {
        answer_locally(app, temporal, input, approved).await?
    };
    let text = answer_text(&answered);
    let mut reply = CallReply::new(answered);
    if let Some(stack) = reply.body.stack.clone() {
        reply.offer(&Remedy::FollowLogs, &app.target(&stack));
    }
    Ok(CommandOutput::reply(&reply, text))
}

async fn answer_locally(
    app: &App,
    temporal: Temporal,
    input: AnswerInput,
    approved: bool,
) -> Result<Answered, CommandOutput> {
    let mut context = context(app);
    context.temporal = Box::new(move || std::future::ready(Some(temporal.quiet.clone())).boxed());
    let waiting = call_locally_in::<FindGate>(&context, input.clone()).await?;
    if matches!(waiting.held, GatedWork::Stack { .. }) {
        app.announce().await?;
    }
    let options = waiting.update(&input, approved);
    call_locally_in::<SendAnswer>(&context, SendInput { options: options.clone() }).await?;
    Ok(Answered::new(options, waiting.held))
}

fn answer_text(answered: &Answered) -> StyledText {
    let Answered { workflow_id, approved, objects, stage, stacks, plans, .. } = answered;
    let verdict = if *approved { "approved" } else { "rejected" };
    if let Some(stage) = stage {
        let stacks = short_list(stacks.iter().flatten());
        return CommandOutput::several(plans.clone().unwrap_or_default()).text
            + format!("{verdict} stage {stage} of batch {workflow_id}: {stacks}\n");
    }
    let word = |item: &Item| if *approved { item.action.to_string() } else { "keep".to_owned() };
    let listed = objects.iter().flatten();
    let lines: StyledText = listed.map(|item| item_lines(item, &word(item), "", false)).collect();
    let what = if answered.bundle.is_some() { "the plan for" } else { "the deletion of" };
    lines + format!("{verdict} {what} {}\n", counted(answered.count(), "object"))
}
