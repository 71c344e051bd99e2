//! `slipway drift`: compares the cluster with a stack's live revision.

use super::CommandResult;
use crate::app::App;
use crate::calls::call;
use crate::output::changes::change_lines;
use crate::output::report::{failure_lines, warning_line};
use crate::output::{CommandOutput, ExitKind, OutputStream, StyledText, Tone};
use slipway_contract::call::{self, DriftInput, DriftOptions};
use slipway_contract::item::{Action, Item};
use slipway_contract::view::{DriftResult, StackDrift};
use slipway_policy::apply::diff::FieldChange;
use slipway_policy::apply::hand_edits::AddedField;
use slipway_policy::identity::Label;
use slipway_policy::stack::labels::StackSelector;
use slipway_policy::text::counted;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).args(["stack", "all", "selector"])))]
pub struct DriftArgs {
    /// The stack's name: a DNS label
    stack: Option<Label>,
    /// Check every stack of the record namespace
    #[arg(long)]
    all: bool,
    /// Check the stacks whose labels match this kubectl-style selector
    #[arg(short = 'l', long)]
    selector: Option<StackSelector>,
}

fn item_lines(item: &Item) -> StyledText {
    StyledText::from(format!("{}: ", item.key)).line(&item.reason, OutputStream::Out)
        + change_lines(item, "    ")
}

fn added_lines(AddedField { key, path, value, managers }: &AddedField) -> StyledText {
    let changes = vec![FieldChange::new(path, None, Some(value.clone()))];
    item_lines(&Item {
        changes,
        ..Action::Update.on(key).because(format!("added by {}", managers.join(", ")))
    })
}

fn drift_text(drift: &StackDrift, subject: &str) -> StyledText {
    let StackDrift { objects, added, revision, .. } = drift;
    let mut keys: Vec<_> =
        objects.iter().map(|it| &it.key).chain(added.iter().map(|it| &it.key)).collect();
    keys.sort();
    keys.dedup();
    let verdict = match keys.len() {
        0 => Tone::Good.paint("no drift"),
        count => Tone::Notable.paint(format!("{} drifted", counted(count, "object"))),
    };
    let lines: StyledText =
        objects.iter().map(item_lines).chain(added.iter().map(added_lines)).collect();
    lines + subject + verdict + format!(" from revision {revision}\n")
}

pub async fn run(app: &App, DriftArgs { stack, all, selector }: DriftArgs) -> CommandResult {
    let options = DriftOptions { all, selector };
    let input = DriftInput { target: app.place().target(stack), options, page: Default::default() };
    let reply = call::<call::Drift>(app, input).await?;
    let verdict = |is_clean| if is_clean { ExitKind::Done } else { ExitKind::NeedsAttention };
    Ok(match &reply.body {
        DriftResult::One(drift) => {
            CommandOutput::reply(&reply, drift_text(drift, "")).with_exit(verdict(drift.is_none()))
        }
        DriftResult::Several { stacks, warnings, error } => {
            let drifted = stacks.iter().filter(|drift| !drift.is_none()).count();
            let text: StyledText =
                stacks.iter().map(|it| drift_text(it, &format!("{}: ", it.stack))).collect();
            let text = text + format!("{drifted} of {} drifted\n", counted(stacks.len(), "stack"));
            let shown = CommandOutput {
                warnings: warnings.iter().map(|warning| warning_line(warning)).collect(),
                failure: error.iter().map(failure_lines).collect(),
                ..CommandOutput::reply(&reply, text)
            };
            shown.with_exit(if error.is_some() { ExitKind::Failed } else { verdict(drifted == 0) })
        }
    })
}
