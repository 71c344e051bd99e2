//! A query that the network delays can reach the worker at any point of a workflow task.

use super::*;
use crate::engine::support::{detached, head_in, shown};
use crate::production::fronts;
use slipway_tests::proxy::Verdict;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_query_that_arrives_while_the_outcome_is_recorded_harms_neither_worker_nor_deploy() {
    let t = case("late-query");
    let [is_quiet, is_asked, is_recording] = [(); 3].map(|()| Arc::new(AtomicBool::new(false)));
    let (quiet, asked, recording) = (is_quiet.clone(), is_asked.clone(), is_recording.clone());
    let front = fronts::delay(t.sandbox().temporal.address.clone(), move |path| {
        // While the workflow waits for an activity, its next task can only be the query.
        if path.ends_with("/PollWorkflowTaskQueue") && quiet.swap(false, SeqCst) {
            asked.store(true, SeqCst);
            eventually("the outcome is being recorded", || recording.load(SeqCst));
        }
    });
    let proxy = t.proxy();
    proxy.on_request(move |request| {
        if head_in(&request.body)["last"]["outcome"] == "succeeded"
            && !is_recording.swap(true, SeqCst)
        {
            // Leaves the query time to overtake this write.
            std::thread::sleep(Duration::from_secs(1));
        }
        Verdict::Pass
    });
    let worker = t.worker_with(|worker| {
        worker.env("TEMPORAL_ADDRESS", front.address.to_string()).access(&proxy.access)
    });
    let deploy = detached(&t, t.with_manifest("deploy", HELD, &[]));
    worker.await_line(IS_HELD);
    is_quiet.store(true, SeqCst);
    std::thread::scope(|scope| {
        scope.spawn(|| deploy.call(&["query", "--name", "progress"]));
        eventually("the query is on its way", || is_asked.load(SeqCst));
        let_through(&t);
        assert_eq!(deploy.result()["outcome"], "succeeded");
    });
    assert!(worker.is_running(), "{}", worker.output());
    let status = shown(&t, "status");
    assert_eq!((&status["outcome"], &status["revision"]), (&json!("succeeded"), &json!(1)));
    t.teardown(&[]).succeeds();
}
