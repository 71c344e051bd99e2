//! `slipway wait`: waits until a stack's operation has ended and the stack is ready.

use super::Ending;
use crate::app::App;
use crate::calls::{context, through_temporal};
use crate::output::{Exit, LiveOutput, Shown};
use crate::temporal::Launcher;
use slipway_activities::calls::Served;
use slipway_contract::call::{StackInput, Wait};
use slipway_contract::report::Report;
use slipway_policy::identity::Label;
use slipway_policy::record::Verb;
use std::time::Duration;

const REDRAW: Duration = Duration::from_millis(200);

pub async fn run(app: &App, stack: Label) -> Ending {
    let input = StackInput { target: app.target(&stack) };
    let report = if app.global.remote {
        through_temporal::<Wait>(&Launcher::new(app, false)?, &input)
            .await
            .unwrap_or_else(|report| *report)
    } else {
        app.engine.cluster(input.target.context.as_deref()).await?;
        here(app, input).await
    };
    let exit = if report.ok { Exit::Done } else { Exit::Failed };
    Ok(Shown::from(Report { operation: Verb::Wait, stack: Some(stack), ..report }).exiting(exit))
}

async fn here(app: &App, input: StackInput) -> Report {
    let context = context(app);
    let mut live = LiveOutput::new();
    let mut waiting = Wait::serve(&context, input);
    let result = loop {
        tokio::select! {
            result = &mut waiting => break result,
            () = tokio::time::sleep(REDRAW) => live.show(&context.journal.progress()),
        }
    };
    let report = context.journal.conclude(result.map(drop));
    live.conclude(&report);
    report
}
