//! `slipway cancel`: stops a stack's running operation.

use super::CommandResult;
use crate::app::App;
use crate::calls::call;
use crate::output::CommandOutput;
use slipway_contract::call::{Cancel, StackInput};
use slipway_policy::identity::Label;

#[derive(clap::Args)]
pub struct CancelArgs {
    /// The stack's name: a DNS label
    stack: Label,
}

pub async fn run(app: &App, args: CancelArgs) -> CommandResult {
    app.announce().await?;
    let reply = call::<Cancel>(app, StackInput { target: app.target(&args.stack) }).await?;
    let workflow = reply.body.workflow_id.as_ref().map(|id| format!("workflow {id}: "));
    Ok(CommandOutput::reply(
        &reply,
        format!("{}{}\n", workflow.unwrap_or_default(), reply.body.state),
    ))
}
