//! A workflow that an earlier version began must go on under this one.
//!
//! The histories are never edited or replaced. To add one, run
//! `cargo run --example record_history -- WORKFLOW_ID [RUN_ID] > worker/tests/histories/NAME.json`.

use slipway_contract::profile::Profile;
use std::collections::BTreeSet;
use temporalio_client::WorkflowHistory;
use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

/// The other reads are the same code as `slipway.Status`.
const WORKFLOWS: [&str; 9] = [
    "slipway.Batch",
    "slipway.Deploy",
    "slipway.Expire",
    "slipway.Plan",
    "slipway.Restore",
    "slipway.Retry",
    "slipway.Rollback",
    "slipway.Status",
    "slipway.Teardown",
];

#[tokio::test]
async fn recorded_histories_of_every_workflow_replay() -> Result<(), Box<dyn std::error::Error>> {
    let options = slipway_workflows::register!(
        WorkflowReplayerOptions::new(),
        Profile::default(),
        Default::default()
    )?;
    let replayer = WorkflowReplayer::new(options.build())?;
    let mut replayed = BTreeSet::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/histories"))? {
        let path = file?.path();
        let json = std::fs::read_to_string(&path)?;
        let outcome = replayer.replay_workflow(WorkflowHistory::from_json(json.as_bytes())?).await;
        assert!(outcome.is_ok(), "{}: {outcome:?}", path.display());
        replayed.extend(
            WORKFLOWS
                .into_iter()
                .filter_map(|name| Some((json.find(name)?, name)))
                .min()
                .map(|(_, first)| first),
        );
    }
    assert_eq!(replayed, BTreeSet::from(WORKFLOWS));
    Ok(())
}
