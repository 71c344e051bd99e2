//! Runs a retry, a rollback or a restore, each of which takes its work from the stack's record.

use super::{CommandResult, teardown};
use crate::app::App;
use crate::calls::call_locally;
use crate::output::say;
use crate::temporal::{Launch, Launcher};
use slipway_activities::StackTask;
use slipway_activities::calls::ServedCall;
use slipway_contract::call::ChosenOperation;
use slipway_contract::failure::Failure;
use slipway_contract::input::{Target, TeardownInput};
use slipway_contract::record::OperationInput;
use slipway_contract::report::Report;

/// A command whose operation is chosen from the stack's record.
pub struct RecordedCommand<'a> {
    pub app: &'a App,
    /// The workflow that makes the same choice on a worker, for `--remote`.
    pub workflow: &'static str,
    pub target: Target,
    pub detach: bool,
    pub yes: bool,
}

impl RecordedCommand<'_> {
    pub async fn run<C: ServedCall<Output = ChosenOperation>>(
        self,
        input: C::Input,
    ) -> CommandResult {
        let app = self.app;
        let launcher = Launcher::new(self.app, self.detach)?;
        if app.global.remote {
            return Ok(launcher
                .run(Launch::remote(self.workflow, &input, &self.target)?)
                .await?
                .into());
        }
        app.announce().await?;
        match call_locally::<C>(app, input).await? {
            ChosenOperation::Done(report) => Ok((*report).into()),
            ChosenOperation::Run { request, notes, warnings } => {
                for note in notes {
                    say(note);
                }
                let task = app.task(request.verb(), &self.target).await?;
                task.journal.report(|report| report.warnings = warnings);
                Ok(launch(&launcher, &task, request).await?.into())
            }
            ChosenOperation::Confirm(target) => {
                let input = TeardownInput {
                    target,
                    options: Default::default(),
                    escapes: Default::default(),
                };
                teardown::preview_confirm_and_run(app, Ok(launcher), input, self.yes).await
            }
        }
    }
}

pub async fn launch(
    launcher: &Launcher<'_>,
    task: &StackTask,
    mut request: OperationInput,
) -> Result<Report, Failure> {
    // An embedded server would not be there for the next try.
    if let OperationInput::Teardown(input) = &mut request {
        input.options.keep_trying.take_if(|_| launcher.is_embedded());
    }
    launcher.run(Launch::here(request.verb(), request.to_json(), task)).await
}
