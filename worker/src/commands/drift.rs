//! `slipway drift`: compares the cluster with a stack's live revision.

use super::Ending;
use crate::app::App;
use crate::calls::call;
use crate::output::changes::change_lines;
use crate::output::report::{failure_lines, warning_line};
use crate::output::{Exit, Shown, Stream, Text, Tone};
use slipway_contract::call::{self, DriftInput, DriftOptions};
use slipway_contract::item::{Action, Item};
use slipway_contract::view::{Drift, DriftResult};
use slipway_policy::apply::diff::FieldChange;
use slipway_policy::apply::hand_edits::AddedField;
use slipway_policy::identity::Label;
use slipway_policy::labels::Selector;
use slipway_policy::text::counted;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).args(["stack", "all", "selector"])))]
pub struct Args {
    /// The stack's name: a DNS label
    stack: Option<Label>,
    /// Check every stack of the record namespace
    #[arg(long)]
    all: bool,
    /// Check the stacks whose labels match this kubectl-style selector
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
}

fn item_lines(item: &Item) -> Text {
    Text::from(format!("{}: ", item.key)).line(&item.reason, Stream::Out)
        + change_lines(item, "    ")
}

fn added_lines(AddedField { key, path, value, managers }: &AddedField) -> Text {
    let changes = vec![FieldChange::new(path, None, Some(value.clone()))];
    item_lines(&Item {
        changes,
        ..Action::Update.on(key).because(format!("added by {}", managers.join(", ")))
    })
}

fn in_words(drift: &Drift, subject: &str) -> Text {
    let Drift { objects, added, revision, .. } = drift;
    let mut keys: Vec<_> =
        objects.iter().map(|it| &it.key).chain(added.iter().map(|it| &it.key)).collect();
    keys.sort();
    keys.dedup();
    let verdict = match keys.len() {
        0 => Tone::Good.paint("no drift"),
        count => Tone::Notable.paint(format!("{} drifted", counted(count, "object"))),
    };
    let lines: Text = objects.iter().map(item_lines).chain(added.iter().map(added_lines)).collect();
    lines + subject + verdict + format!(" from revision {revision}\n")
}

pub async fn run(app: &App, Args { stack, all, selector }: Args) -> Ending {
    let options = DriftOptions { all, selector };
    let input = DriftInput { target: app.place().target(stack), options, page: Default::default() };
    let reply = call::<call::Drift>(app, input).await?;
    let verdict = |is_clean| if is_clean { Exit::Done } else { Exit::Look };
    Ok(match &reply.body {
        DriftResult::One(drift) => {
            Shown::reply(&reply, in_words(drift, "")).exiting(verdict(drift.is_none()))
        }
        DriftResult::Several { stacks, warnings, error } => {
            let drifted = stacks.iter().filter(|drift| !drift.is_none()).count();
            let text: Text =
                stacks.iter().map(|it| in_words(it, &format!("{}: ", it.stack))).collect();
            let text = text + format!("{drifted} of {} drifted\n", counted(stacks.len(), "stack"));
            let shown = Shown {
                warnings: warnings.iter().map(|warning| warning_line(warning)).collect(),
                failure: error.iter().map(failure_lines).collect(),
                ..Shown::reply(&reply, text)
            };
            shown.exiting(if error.is_some() { Exit::Failed } else { verdict(drifted == 0) })
        }
    })
}
