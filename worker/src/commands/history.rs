//! `slipway history`

use super::{Ending, record};
use crate::app::App;
use crate::output::Shown;
use crate::output::table::{heading, table, time};
use serde_json::json;
use slipway_policy::identity::Label;
use slipway_policy::record::{Revision, Verb};

pub async fn run(app: &App, stack: Label) -> Ending {
    let task = app.task(Verb::Deploy, &app.target(&stack)).await?;
    let mut head = record(&task).await?.head;
    head.settle_revision(head.outcome(task.cluster.now()));
    let row = |revision: &Revision| {
        let note =
            revision.rollback_to.map(|number| format!("rollback to {number}")).unwrap_or_default();
        vec![
            revision.number.to_string(),
            time(revision.at),
            revision.by.clone(),
            revision.outcome.to_string(),
            revision.bundle.short(12).to_owned(),
            note,
        ]
    };
    let rows: Vec<_> =
        std::iter::once(heading(&["REVISION", "WHEN", "BY", "OUTCOME", "BUNDLE", "NOTE"]))
            .chain(head.revisions.iter().map(row))
            .collect();
    Ok(Shown::new(json!({"stack": stack, "revisions": head.revisions}), table(&rows), Vec::new()))
}
