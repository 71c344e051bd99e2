//! `slipway approve` and `slipway reject`: answer a waiting gate.

use super::Ending;
use crate::app::App;
use crate::calls::{context, here_in, refusal};
use crate::output::report::item_lines;
use crate::output::{Shown, Text};
use crate::temporal::{Address, Launcher, Temporal};
use futures::FutureExt;
use slipway_activities::temporal::client::query;
use slipway_contract::answer::{
    AnswerInput, AnswerOptions, Answered, FindGate, HeldBack, SendAnswer, SendInput,
};
use slipway_contract::call::Reply;
use slipway_contract::item::Item;
use slipway_contract::remedy::Remedy;
use slipway_contract::workflow::APPROVE;
use slipway_contract::{Input, parse};
use slipway_policy::identity::Digest;
use slipway_policy::text::{counted, some_of};

#[derive(clap::Args)]
pub struct Args {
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

pub async fn run(app: &App, Args { name, reason, gate }: Args, update: &'static str) -> Ending {
    let temporal = Address::required(update)?.connect(&app.connector()).await?;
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
        parse::<Reply<Answered>>(&reply.map_err(refusal)?)?.body
    } else {
        answer_here(app, temporal, input, approved).await?
    };
    let text = in_words(&answered);
    let mut reply = Reply::new(answered);
    if let Some(stack) = reply.body.stack.clone() {
        reply.offer(&Remedy::FollowLogs, &app.target(&stack));
    }
    Ok(Shown::reply(&reply, text))
}

async fn answer_here(
    app: &App,
    temporal: Temporal,
    input: AnswerInput,
    approved: bool,
) -> Result<Answered, Shown> {
    let mut context = context(app);
    context.temporal = Box::new(move || std::future::ready(Some(temporal.quiet.clone())).boxed());
    let waiting = here_in::<FindGate>(&context, input.clone()).await?;
    if matches!(waiting.held, HeldBack::Stack { .. }) {
        app.announce().await?;
    }
    let options = waiting.update(&input, approved);
    here_in::<SendAnswer>(&context, SendInput { options: options.clone() }).await?;
    Ok(Answered::new(options, waiting.held))
}

fn in_words(answered: &Answered) -> Text {
    let Answered { workflow_id, approved, objects, stage, stacks, plans, .. } = answered;
    let verdict = if *approved { "approved" } else { "rejected" };
    if let Some(stage) = stage {
        let stacks = some_of(stacks.iter().flatten());
        return Shown::several(plans.clone().unwrap_or_default()).text
            + format!("{verdict} stage {stage} of batch {workflow_id}: {stacks}\n");
    }
    let word = |item: &Item| if *approved { item.action.to_string() } else { "keep".to_owned() };
    let listed = objects.iter().flatten();
    let lines: Text = listed.map(|item| item_lines(item, &word(item), "", false)).collect();
    let what = if answered.bundle.is_some() { "the plan for" } else { "the deletion of" };
    lines + format!("{verdict} {what} {}\n", counted(answered.count(), "object"))
}
