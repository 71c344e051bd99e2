//! Prints a workflow's history in the form that the replay test reads. The `temporal` program's
//! differs.

use std::io::Write;
use temporalio_client::{Client, ClientOptions, WorkflowExecutionInfo};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let id = arguments.next().ok_or("usage: record_history WORKFLOW_ID [RUN_ID]")?;
    let (connection, options) = ClientOptions::load_from_config(Default::default())?;
    let workflow = WorkflowExecutionInfo::builder()
        .namespace(options.namespace.clone())
        .workflow_id(id)
        .maybe_run_id(arguments.next())
        .build();
    let handle = workflow.bind_untyped(Client::connect(connection, options).await?);
    Ok(std::io::stdout().write_all(&handle.fetch_history(Default::default()).to_json().await?)?)
}
