//! `slipway drift`

use super::Ending;
use crate::app::App;
use crate::calls::call;
use crate::output::changes::change_lines;
use crate::output::{Exit, Shown, Stream, Text, Tone};
use slipway_contract::call::{Drift, DriftInput};
use slipway_contract::item::Item;
use slipway_policy::identity::Label;
use slipway_policy::text::counted;

pub async fn run(app: &App, stack: Label) -> Ending {
    let reply =
        call::<Drift>(app, DriftInput { target: app.target(&stack), page: Default::default() })
            .await?;
    let (objects, revision) = (&reply.body.objects, reply.body.revision);
    let lines = |item: &Item| {
        Text::from(format!("{}: ", item.key)).line(&item.reason, Stream::Out)
            + change_lines(item, "    ")
    };
    let (verdict, exit) = match objects.len() {
        0 => (Tone::Good.paint("no drift"), Exit::Done),
        count => (Tone::Notable.paint(format!("{} drifted", counted(count, "object"))), Exit::Look),
    };
    let text = objects.iter().map(lines).collect::<Text>()
        + verdict
        + format!(" from revision {revision}\n");
    Ok(Shown::reply(&reply, text).exiting(exit))
}
