//! `slipway wait`: waits until a stack's operation has ended and the stack is ready.

use super::CommandResult;
use crate::app::App;
use crate::calls::{call_through_temporal, context};
use crate::output::{CommandOutput, ExitKind, LiveOutput};
use crate::temporal::Launcher;
use slipway_activities::calls::ServedCall;
use slipway_contract::call::{StackInput, Wait};
use slipway_contract::report::Report;
use slipway_policy::identity::Label;
use slipway_policy::record::Verb;
use std::time::Duration;

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

pub async fn run(app: &App, stack: Label) -> CommandResult {
    let input = StackInput { target: app.target(&stack) };
    let report = if app.global.remote {
        call_through_temporal::<Wait>(&Launcher::new(app, false)?, &input)
            .await
            .unwrap_or_else(|report| *report)
    } else {
        app.engine.cluster(input.target.context.as_deref()).await?;
        wait_locally(app, input).await
    };
    let exit = if report.ok { ExitKind::Done } else { ExitKind::Failed };
    Ok(CommandOutput::from(Report { operation: Verb::Wait, stack: Some(stack), ..report })
        .with_exit(exit))
}

async fn wait_locally(app: &App, input: StackInput) -> Report {
    let context = context(app);
    let mut live = LiveOutput::new();
    let mut waiting = Wait::serve(&context, input);
    let result = loop {
        tokio::select! {
            result = &mut waiting => break result,
            () = tokio::time::sleep(REDRAW_INTERVAL) => live.show(&context.journal.progress()),
        }
    };
    let report = context.journal.conclude(result.map(drop));
    live.conclude(&report);
    report
}
