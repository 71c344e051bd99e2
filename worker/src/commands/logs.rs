//! `slipway logs`: prints a stack's events.

use super::CommandResult;
use crate::app::App;
use crate::calls::call;
use crate::cli::OutputFormat;
use crate::output::table::time;
use crate::output::{CommandOutput, OutputStream, StyledText, Tone, say, write_out};
use slipway_contract::call::{Logs, StackInput};
use slipway_contract::failure::Code;
use slipway_policy::identity::Label;
use slipway_policy::record::{LogEvent, OperationOutcome};
use std::collections::BTreeSet;
use std::time::Duration;

#[derive(clap::Args)]
pub struct LogsArgs {
    /// The stack's name: a DNS label
    stack: Label,
    /// Keep printing events until the running operation ends
    #[arg(short, long)]
    follow: bool,
}

pub async fn run(app: &App, args: LogsArgs) -> CommandResult {
    let look = || call::<Logs>(app, StackInput { target: app.target(&args.stack) });
    // With `--remote` each poll is a workflow, so it polls less often.
    let pause = Duration::from_millis(if app.global.remote { 2000 } else { 500 });
    let mut reply = look().await?;
    let mut events = BTreeSet::<LogEvent>::new();
    // An operation that was started a moment ago may not have taken the lock yet.
    let mut startup_polls_left = 2;
    loop {
        let fresh = reply.body.events.iter().filter(|event| events.insert((*event).clone()));
        let lines: StyledText = fresh
            .map(|event| Tone::Quiet.paint(time(event.at)) + format!(" {}\n", event.text))
            .collect();
        if matches!(app.global.output, OutputFormat::Text | OutputFormat::Wide) {
            write_out(&lines.for_stream(OutputStream::Out))?;
        }
        let is_open = reply.body.outcome.is_open();
        startup_polls_left = if is_open { 0 } else { startup_polls_left - 1 };
        if !args.follow || (!is_open && startup_polls_left < 0) {
            break;
        }
        tokio::time::sleep(pause).await;
        match look().await {
            Err(refusal) if refusal.code() == Some(Code::NoSuchStack) => {
                say("the stack has been torn down, and its record is gone");
                reply.body.outcome = OperationOutcome::Absent;
                reply.next = Vec::new();
                reply.remedies = Vec::new();
                break;
            }
            later => reply = later?,
        }
    }
    reply.body.events = events.into_iter().collect();
    Ok(CommandOutput::reply(&reply, ""))
}
