//! `slipway show`

use super::Ending;
use crate::app::App;
use crate::calls::call;
use crate::output::report::{counts, item_lines};
use crate::output::{Shown, Text, Tone, yaml};
use slipway_contract::call::{self, ShowInput, ShowOptions};
use slipway_contract::view::Show;
use slipway_policy::identity::Label;
use slipway_policy::object::Object;

#[derive(clap::Args)]
pub struct Args {
    /// The stack's name: a DNS label
    stack: Label,
    /// A number from `slipway history` [default: the latest]
    revision: Option<u32>,
    /// Show only what has changed from this revision
    #[arg(long, value_name = "REVISION")]
    against: Option<u32>,
}

pub async fn run(app: &App, Args { stack, revision, against }: Args) -> Ending {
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
            let items: Text = objects
                .iter()
                .map(|it| item_lines(it, &it.action.to_string(), &it.reason, true))
                .collect();
            let summary =
                if objects.is_empty() { "no difference".to_owned() } else { counts(all, false) };
            items + format!("from revision {against} to revision {revision}: {summary}\n")
        }
    };
    Ok(Shown::reply(&reply, text))
}
