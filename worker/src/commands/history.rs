//! `slipway history`: lists a stack's revisions.

use super::CommandResult;
use crate::app::App;
use crate::calls::call;
use crate::output::table::{or_dash, table, table_time, time};
use crate::output::{CommandOutput, StyledText};
use slipway_contract::call::{History, StackInput};
use slipway_contract::view::TeardownEntry;
use slipway_policy::identity::Label;
use slipway_policy::record::Revision;
use slipway_policy::text::shortened;

pub async fn run(app: &App, stack: Label) -> CommandResult {
    let reply = call::<History>(app, StackInput { target: app.target(&stack) }).await?;
    let row = |revision: &Revision| {
        let rollback = revision.rollback_to.map(|number| format!("rollback to {number}"));
        let notes: Vec<String> = rollback.into_iter().chain(revision.message.clone()).collect();
        vec![
            revision.number.to_string().into(),
            table_time(revision.at).into(),
            revision.by.as_str().into(),
            StyledText::of(revision.outcome),
            revision.bundle.short(12).into(),
            or_dash(revision.source.as_ref().map(|source| shortened(&source.to_string(), 40))),
            notes.join(": ").into(),
        ]
    };
    let titles = ["REVISION", "WHEN", "BY", "OUTCOME", "BUNDLE", "SOURCE", "NOTE"];
    let mut text = table(&titles, reply.body.revisions.iter().map(row));
    if let Some(TeardownEntry { by, at, outcome }) = &reply.body.teardown {
        text += format!("teardown {outcome}: started {} by {by}\n", time(*at));
    }
    Ok(CommandOutput::reply(&reply, text))
}
