//! `slipway dismiss`: takes a stack off the list of those that need a person.

use super::CommandResult;
use crate::app::App;
use crate::calls::call;
use crate::output::CommandOutput;
use slipway_contract::call::{Dismiss, StackInput};
use slipway_policy::identity::Label;

pub async fn run(app: &App, stack: Label) -> CommandResult {
    app.announce().await?;
    let reply = call::<Dismiss>(app, StackInput { target: app.target(&stack) }).await?;
    let state = if reply.body.dismissed {
        "is off the list until its next operation; nothing else was changed"
    } else {
        "has nothing to dismiss"
    };
    Ok(CommandOutput::reply(&reply, format!("stack {stack} {state}\n")))
}
