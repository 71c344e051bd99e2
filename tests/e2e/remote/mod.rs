//! Callers that have only Temporal: reads, codecs, and a task queue for each cluster.

mod calls;
mod codec;
mod queues;
mod visibility;

use slipway_tests::harness::*;

/// With `--remote`, and a kubeconfig that could not be read.
pub fn remote(command: Invocation<'_>) -> Invocation<'_> {
    command.args(&["--remote"]).kubeconfig("this is no kubeconfig: [")
}
