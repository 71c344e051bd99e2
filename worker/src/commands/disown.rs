//! `slipway disown`: removes a stack's marks and record, and leaves its objects running.

use super::{CommandResult, teardown};
use crate::app::App;
use crate::calls::call;
use crate::output::report::item_lines;
use crate::output::{CommandOutput, StyledText, confirm, same_command};
use crate::temporal::Launcher;
use serde_json::json;
use slipway_contract::call::{Status, StatusInput};
use slipway_contract::input::{TeardownInput, TeardownOptions};
use slipway_policy::identity::Label;
use slipway_policy::record::OperationOutcome;
use slipway_policy::text::counted;

#[derive(clap::Args)]
pub struct DisownArgs {
    /// The stack's name: a DNS label
    stack: Label,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(app: &App, DisownArgs { stack, yes }: DisownArgs) -> CommandResult {
    let launcher = Launcher::new(app, false)?;
    let target = app.target(&stack);
    app.announce().await?;
    if !yes {
        let input = StatusInput {
            target: target.clone(),
            options: Default::default(),
            page: Default::default(),
        };
        let objects = call::<Status>(app, input).await?.body.objects;
        let text = format!(
            "{} would keep running without the marks of stack {stack}, whose history would go\n",
            counted(objects.len(), "object")
        );
        let preview =
            CommandOutput::new(json!({"stack": stack, "objects": objects}), text, Vec::new());
        confirm(preview, &format!("Let go of {stack}?"), false, same_command(&["--yes"])).await?;
    }
    let options = TeardownOptions { disown: true, ..TeardownOptions::default() };
    let input = TeardownInput { target, options, escapes: Default::default() };
    let report = teardown::launch(app, &launcher, input, None).await?;
    if report.outcome != OperationOutcome::Succeeded {
        return Ok(report.into());
    }
    let lines: StyledText = report
        .retained
        .iter()
        .map(|item| item_lines(item, "let go", &item.reason, false))
        .collect();
    Ok(CommandOutput {
        text: lines + format!("let go of stack {stack}; nothing was deleted\n"),
        ..report.into()
    })
}
