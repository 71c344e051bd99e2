//! `slipway explain`: says why an object is stuck in deletion.

use super::CommandResult;
use crate::app::App;
use crate::calls::call;
use crate::output::table::time;
use crate::output::{CommandOutput, OutputStream, StyledText, Tone};
use slipway_contract::call::{Explain, ExplainInput, ExplainOptions};
use slipway_contract::view::CauseGroup;
use slipway_policy::identity::ObjectName;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).args(["object", "stuck"])))]
pub struct ExplainArgs {
    /// The object to explain, as KIND[.GROUP]/[NAMESPACE/]NAME
    object: Option<ObjectName>,
    /// Explain every terminating object in the cluster, grouped by cause
    #[arg(long)]
    stuck: bool,
}

pub async fn run(app: &App, ExplainArgs { object, stuck }: ExplainArgs) -> CommandResult {
    let input = ExplainInput {
        place: app.place(),
        options: ExplainOptions { object, stuck },
        page: Default::default(),
    };
    let reply = call::<Explain>(app, input).await?;
    let mut text = StyledText::default();
    for CauseGroup { cause, objects } in &reply.body.causes {
        text += if text.is_empty() { "" } else { "\n" };
        for item in objects {
            let since =
                item.terminating_since.map(|at| format!(", terminating since {}", time(at)));
            text += Tone::Strong.paint(&item.key) + since.unwrap_or_default() + "\n";
        }
        text.extend(
            cause.split("; ").map(|line| StyledText::from("    ").line(line, OutputStream::Out)),
        );
    }
    if stuck && reply.body.causes.is_empty() {
        text += "found nothing that is terminating\n";
    }
    text.extend(
        reply
            .body
            .warnings
            .iter()
            .map(|warning| StyledText::default().line(warning, OutputStream::Out)),
    );
    Ok(CommandOutput::reply(&reply, text))
}
