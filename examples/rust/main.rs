//! A workflow that deploys with Slipway, reads an output, and tears down.
//!
//! It runs in Slipway's own Temporal namespace. With `TEMPORAL_ADDRESS` set, and `slipway worker`
//! polling `TASK_QUEUE`: `cargo run --bin slipway-from-rust TASK_QUEUE STACK IMAGE`

use serde_json::json;
use slipway_contract::api::{
    Code, DeployInput, Label, Output, Reference, Report, Source, TeardownInput, WaitInput,
    activity, workflow as slipway,
};
use std::time::Duration;
use temporalio_client::envconfig::LoadClientConfigProfileOptions;
use temporalio_client::{Client, ClientOptions, Connection, WorkflowStartOptions};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use temporalio_workflow::{ActivityOptions, ChildWorkflowOptions, WorkflowContext, WorkflowResult};

const OWN_QUEUE: &str = "previews-rust";

#[workflow]
#[derive(Default)]
struct Preview;

#[workflow_methods]
impl Preview {
    /// Returns the node that the stack's pod ran on, or why it was not ready.
    #[run]
    async fn run(
        ctx: &mut WorkflowContext<Self>,
        (queue, stack, image, node): (String, Label, String, Output),
    ) -> WorkflowResult<String> {
        let child = || ChildWorkflowOptions::builder().task_queue(queue.clone()).build();
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": stack},
                         "spec": {"containers": [{"name": "main", "image": image}]}});
        let deploy = DeployInput::new(stack.clone(), Source::Documents(vec![pod]));
        let deployed = ctx.start_child_workflow(slipway::Deploy, deploy, child()).await?;
        let verdict = match deployed.result().await {
            Ok(_) => {
                let mut wait = WaitInput::for_stack(stack.clone());
                wait.subjects.outputs.insert("node".to_owned(), node);
                let options =
                    ActivityOptions::with_start_to_close_timeout(Duration::from_secs(1200))
                        .heartbeat_timeout(Duration::from_secs(60))
                        .task_queue(queue.clone());
                let ready =
                    ctx.execute_activity(activity::WaitForReady, wait, options.build()).await;
                ready
                    .map(|report| format!("ready at {}", report.outputs["node"]))
                    .map_err(Into::into)
            }
            Err(error) => match Report::in_cause(error.cause()).and_then(|report| report.error) {
                Some(failure) if failure.code == Code::NotReady => {
                    Ok(format!("not ready: {}", failure.evidence.join("; ")))
                }
                _ => Err(error.into()),
            },
        };
        // A deploy that fails leaves its objects too.
        let teardown = TeardownInput::new(stack);
        ctx.start_child_workflow(slipway::Teardown, teardown, child()).await?.result().await?;
        verdict
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, queue, stack, image] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("give TASK_QUEUE STACK IMAGE");
    };
    let stack: Label = stack.parse().map_err(anyhow::Error::msg)?;
    let node = Output {
        object: Reference::Named(format!("Pod/{stack}").parse().map_err(anyhow::Error::msg)?),
        path: "spec.nodeName".to_owned().try_into().map_err(anyhow::Error::msg)?,
    };
    let (connection, options) =
        ClientOptions::load_from_config(LoadClientConfigProfileOptions::default())
            .map_err(|error| anyhow::anyhow!("{error}"))?;
    let client = Client::new(Connection::connect(connection).await?, options)?;
    let runtime = Runtime::from_current_tokio(Default::default())?;
    let options = WorkerOptions::new(OWN_QUEUE).register_workflow::<Preview>()?;
    let mut worker = Worker::new(&runtime, client.clone(), options.build())?;

    let options = WorkflowStartOptions::new(OWN_QUEUE, format!("preview-{stack}")).build();
    let input = (queue.clone(), stack, image.clone(), node);
    let started = client.start_workflow(Preview::run, input, options).await?;
    tokio::select! {
        stopped = worker.run() => stopped?,
        verdict = started.get_result(Default::default()) => println!("{}", verdict?),
    }
    Ok(())
}
