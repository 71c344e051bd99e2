//! Temporal's limits.

use slipway_policy::temporal::limits::{
    BadName, BatchRunSize, check_task_queue, check_workflow_name,
};

#[test]
fn a_name_that_temporal_would_refuse_is_refused() {
    assert_eq!(check_task_queue(&"q".repeat(1000)), Ok(()));
    assert_eq!(check_task_queue(&"é".repeat(501)), Err(BadName::TooLong));
    assert_eq!(check_task_queue(""), Err(BadName::Empty));
    assert_eq!(check_task_queue("a\0b"), Err(BadName::ControlCharacter));
    assert_eq!(check_task_queue("/_sys/a"), Err(BadName::Reserved("/_sys/")));
    assert_eq!(check_task_queue("temporal-sys-per-ns-tq"), Err(BadName::Reserved("temporal-sys-")));
    assert_eq!(check_workflow_name(&"w".repeat(1001)), Err(BadName::TooLong));
}

#[test]
fn a_run_waits_for_its_children_only_when_it_is_full() {
    let busy = BatchRunSize { children: 500, events: 5000, ..BatchRunSize::default() };
    assert!(!busy.should_continue_as_new(0));
    let suggested = BatchRunSize { is_end_suggested: true, ..busy };
    assert!(suggested.should_continue_as_new(0) && !suggested.should_continue_as_new(1));
    assert!(BatchRunSize { events: 20_000, ..busy }.should_continue_as_new(1));
    assert!(BatchRunSize { report_bytes: 2 << 20, ..busy }.should_continue_as_new(1));
}

#[test]
fn every_run_does_something() {
    let idle = BatchRunSize { is_end_suggested: true, events: 20_000, ..BatchRunSize::default() };
    assert!(!idle.should_continue_as_new(0));
    assert!(BatchRunSize { stages: 1, ..idle }.should_continue_as_new(0));
}
