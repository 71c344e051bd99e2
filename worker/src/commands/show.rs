//! `slipway show`: prints a revision's manifests or values, or its difference from another.

use super::CommandResult;
use crate::app::App;
use crate::calls::call;
use crate::output::report::{counts, item_lines};
use crate::output::{CommandOutput, StyledText, Tone, yaml};
use serde_json::json;
use slipway_activities::apply::revision;
use slipway_activities::read_existing_record;
use slipway_contract::call::{self, ShowInput, ShowOptions};
use slipway_contract::failure::Code;
use slipway_contract::view::Show;
use slipway_policy::helm::ChartRelease;
use slipway_policy::identity::Label;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::record::Verb;

#[derive(clap::Args)]
pub struct ShowArgs {
    /// The stack's name: a DNS label
    stack: Label,
    /// The revision to show, from `slipway history` [default: the latest]
    revision: Option<u32>,
    /// Show only what has changed from this revision
    #[arg(long, value_name = "REVISION")]
    against: Option<u32>,
    /// Show the values that the chart was given, including any passwords
    #[arg(long, conflicts_with = "against")]
    values: bool,
}

/// Shows a revision's chart values. It reads the record directly, since a worker's answer would be
/// stored in Temporal's history.
async fn show_values(app: &App, stack: &Label, number: Option<u32>) -> CommandResult {
    let refuse = |why: String| CommandOutput::from(Code::InvalidInput.because(why));
    if app.global.remote {
        return Err(refuse("values may hold passwords, so --remote does not show them".to_owned()));
    }
    let task = app.task(Verb::Deploy, &app.target(stack)).await?;
    let stored = read_existing_record(&task).await?;
    let latest = stored.head.revisions().last().map(|latest| latest.number);
    let number =
        number.or(latest).ok_or_else(|| refuse(format!("stack {stack} has no revision")))?;
    let values = match &revision(Some(&stored), number)?.chart_release {
        Some(ChartRelease { inputs: Some(digest), .. }) => {
            task.store().chart_inputs(digest).await?.values
        }
        Some(_) => Default::default(),
        None => {
            return Err(refuse(format!("the record has no chart's values for revision {number}")));
        }
    };
    let text = yaml::document(&Object(values.clone().into()));
    let json = json!({"ok": true, "stack": stack, "revision": number, "values": values});
    Ok(CommandOutput::new(json, text, Vec::new()))
}

pub async fn run(
    app: &App,
    ShowArgs { stack, revision, against, values }: ShowArgs,
) -> CommandResult {
    if values {
        return show_values(app, &stack, revision).await;
    }
    let input = ShowInput {
        target: app.target(&stack),
        options: ShowOptions { revision, against },
        page: Default::default(),
    };
    let reply = call::<call::Show>(app, input).await?;
    let text = match &reply.body {
        Show::Manifests { revision, manifests, .. } => {
            let objects: Vec<Object> = manifests.iter().cloned().map(Object).collect();
            Tone::Quiet.paint(format!("# stack {stack}, revision {revision}"))
                + "\n"
                + yaml::documents(&objects)
        }
        Show::Comparison { revision, against, objects, counts: all, .. } => {
            let items: StyledText = objects
                .iter()
                .map(|it| item_lines(it, &it.action.to_string(), &it.reason, true))
                .collect();
            let summary =
                if objects.is_empty() { "no difference".to_owned() } else { counts(all, false) };
            items + format!("from revision {against} to revision {revision}: {summary}\n")
        }
    };
    Ok(CommandOutput::reply(&reply, text))
}
