//! `slipway protect`: makes a stack refuse any teardown.

use super::CommandResult;
use crate::app::App;
use crate::calls::call;
use crate::output::CommandOutput;
use slipway_contract::call::{Protect, ProtectInput, ProtectOptions};
use slipway_policy::identity::Label;

#[derive(clap::Args)]
pub struct ProtectArgs {
    /// The stack's name: a DNS label
    stack: Label,
    /// Remove the stack's protection
    #[arg(long)]
    off: bool,
}

pub async fn run(app: &App, ProtectArgs { stack, off }: ProtectArgs) -> CommandResult {
    app.announce().await?;
    let input = ProtectInput { target: app.target(&stack), options: ProtectOptions { off } };
    let reply = call::<Protect>(app, input).await?;
    let state = if reply.body.protected { "protected" } else { "no longer protected" };
    Ok(CommandOutput::reply(&reply, format!("stack {stack} is {state}\n")))
}
