//! `slipway test`: runs the tests of a stack's chart.

use super::CommandResult;
use crate::app::App;
use crate::temporal::{Launch, Launcher};
use slipway_activities::read_existing_record;
use slipway_contract::call::StackInput;
use slipway_contract::input::Target;
use slipway_contract::{Input, workflow};
use slipway_policy::identity::Label;
use slipway_policy::record::Verb;

pub async fn run(app: &App, stack: Label) -> CommandResult {
    let launcher = Launcher::new(app, false)?;
    if app.global.remote {
        let input = StackInput { target: app.target(&stack) };
        return Ok(launcher
            .run(Launch::remote(workflow::TEST, &input, &input.target)?)
            .await?
            .into());
    }
    let task = app.announced_task(Verb::Test, &stack).await?;
    let record_uid = Some(read_existing_record(&task).await?.uid().to_owned());
    let input = StackInput { target: Target { record_uid, ..task.target.clone() } };
    Ok(launcher.run(Launch::here(Verb::Test, input.to_json(), &task)).await?.into())
}
