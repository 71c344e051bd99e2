//! A retry, a rollback and a restore: each runs what the stack's record says.

use super::{Ending, teardown};
use crate::app::App;
use crate::calls::here;
use crate::output::say;
use crate::temporal::{Launch, Launcher};
use slipway_activities::Task;
use slipway_activities::calls::Served;
use slipway_contract::call::Choice;
use slipway_contract::failure::Failure;
use slipway_contract::input::{Target, TeardownInput};
use slipway_contract::record::Request;
use slipway_contract::report::Report;

pub struct Chosen<'a> {
    pub app: &'a App,
    /// The one that makes the same choice on a worker.
    pub workflow: &'static str,
    pub target: Target,
    pub detach: bool,
    pub yes: bool,
}

impl Chosen<'_> {
    pub async fn run<C: Served<Output = Choice>>(self, input: C::Input) -> Ending {
        let (app, launcher) = (self.app, Launcher::new(self.app, self.detach)?);
        if app.global.remote {
            return Ok(launcher
                .run(Launch::remote(self.workflow, &input, &self.target)?)
                .await?
                .into());
        }
        app.announce().await?;
        match here::<C>(app, input).await? {
            Choice::Done(report) => Ok((*report).into()),
            Choice::Run { request, notes, warnings } => {
                notes.into_iter().for_each(say);
                let task = app.task(request.verb(), &self.target).await?;
                task.journal.report(|report| report.warnings = warnings);
                Ok(launch(&launcher, &task, request).await?.into())
            }
            Choice::Confirm(target) => {
                let input = TeardownInput {
                    target,
                    options: Default::default(),
                    escapes: Default::default(),
                };
                teardown::previewed_and_confirmed(app, Ok(launcher), input, self.yes).await
            }
        }
    }
}

pub async fn launch(
    launcher: &Launcher<'_>,
    task: &Task,
    mut request: Request,
) -> Result<Report, Failure> {
    // An embedded server would not be there for the next try.
    if let Request::Teardown(input) = &mut request {
        input.options.keep_trying.take_if(|_| launcher.is_embedded());
    }
    launcher.run(Launch::here(request.verb(), request.to_json(), task)).await
}
