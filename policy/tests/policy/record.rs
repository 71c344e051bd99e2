//! The head of a record: its lock, its queue and its formats.

use crate::support::{at, seeded};
use proptest::prelude::*;
use serde_json::{Value, json};
use slipway_policy::identity::Digest;
use slipway_policy::record::{self, *};
use slipway_policy::text::period::Period;

pub type Head = record::Head<Value, String>;

const TURN: AttemptOrder = AttemptOrder { step: 1, attempt: 2 };

pub fn operation(id: &str, requested: i64) -> OperationRecord<Value, String> {
    OperationRecord::new(&applicant(id, requested).ticket, Verb::Deploy, id, "someone", at(0))
}

/// Takes the lock at that second.
pub fn take(
    head: &mut Head,
    operation: OperationRecord<Value, String>,
    second: i64,
) -> TransitionEffects {
    let locked = StackEvent::Locked { operation: Box::new(operation), turn: TURN, authority: None };
    head.transition(locked, at(second)).unwrap()
}

pub fn release(head: &mut Head, outcome: OperationOutcome) {
    let report = String::new();
    let event = if outcome == OperationOutcome::AwaitingApproval {
        let gate = OpenGate { list: Digest::of(b"list"), deadline: Some(at(60)) };
        StackEvent::GateOpened { gate, report: Box::new(report) }
    } else {
        let ending = OperationEnding {
            outcome,
            rollback_outcome: None,
            has_deleted: false,
            next_try: None,
            report,
        };
        StackEvent::Finished(Box::new(ending))
    };
    head.transition(event, at(0)).unwrap();
}

fn enqueue(head: &mut Head, ticket: &Ticket) {
    head.transition(StackEvent::Queued(ticket.clone()), at(0)).unwrap();
}

fn applicant(id: &str, requested: i64) -> LockApplicant {
    let ticket = Ticket { requested: at(requested), operation: id.to_owned() };
    LockApplicant { ticket, turn: TURN, free_since: None }
}

fn held_by(id: &str) -> Head {
    let mut head = Head::new(InventoryState::Empty);
    take(&mut head, operation(id, 0), 0);
    head
}

#[test]
fn a_holder_keeps_the_lock_until_it_has_been_silent_for_thirty_seconds() {
    let head = held_by("a");
    for second in [-5, 0, 29] {
        assert_eq!(head.admits(&applicant("b", 0), at(second)), LockAdmission::Wait);
        assert_eq!(head.outcome(at(second)), OperationOutcome::Running);
    }
    assert_eq!(head.admits(&applicant("b", 0), at(30)), LockAdmission::Take);
    assert_eq!(head.outcome(at(30)), OperationOutcome::Interrupted);
}

#[test]
fn a_later_attempt_overtakes_an_earlier_one() {
    for (step, attempt, admission) in [
        (0, 9, LockAdmission::Overtaken),
        (1, 1, LockAdmission::Overtaken),
        (1, 2, LockAdmission::Take),
        (2, 1, LockAdmission::Take),
    ] {
        let applicant = LockApplicant { turn: AttemptOrder { step, attempt }, ..applicant("a", 0) };
        assert_eq!(held_by("a").admits(&applicant, at(1)), admission);
    }
}

#[test]
fn an_operation_comes_back_from_a_gate_but_not_from_its_end() {
    for (outcome, own) in [
        (OperationOutcome::AwaitingApproval, LockAdmission::Take),
        (OperationOutcome::Failed, LockAdmission::Superseded),
    ] {
        let mut head = held_by("a");
        release(&mut head, outcome);
        assert_eq!(head.admits(&applicant("a", 0), at(1)), own);
        assert_eq!(head.admits(&applicant("b", 1), at(1)), LockAdmission::Take);
        assert_eq!(
            take(&mut head, operation("b", 1), 1).displaced_gate.is_some(),
            outcome.is_open()
        );
        assert_eq!(head.admits(&applicant("a", 0), at(99)), LockAdmission::Superseded);
    }
}

#[test]
fn a_dead_waiter_delays_the_next_one_once_and_is_then_late() {
    let (mut head, dead, mut next) = (held_by("a"), applicant("b", 1), applicant("c", 2));
    for ticket in [&dead.ticket, &next.ticket, &next.ticket] {
        enqueue(&mut head, ticket);
    }
    assert_eq!(head.queue().len(), 2);
    release(&mut head, OperationOutcome::Succeeded);
    next.free_since = Some(at(10));
    assert_eq!(head.admits(&dead, at(10)), LockAdmission::Take);
    assert_eq!(head.admits(&next, at(11)), LockAdmission::Yield);
    assert_eq!(head.admits(&next, at(12)), LockAdmission::Take);
    take(&mut head, operation("c", 2), 12);
    assert_eq!(head.queue(), []);
    assert_eq!(head.admits(&dead, at(99)), LockAdmission::Late);
}

#[test]
fn only_an_older_teardown_lets_a_deploy_start_the_stack_afresh() {
    let deploy = applicant("d", 5).ticket;
    for (verb, requested, may) in
        [(Verb::Teardown, 1, true), (Verb::Teardown, 9, false), (Verb::Deploy, 1, false)]
    {
        let mut head = Head::new(InventoryState::Empty);
        take(&mut head, OperationRecord { verb, ..operation("a", requested) }, 0);
        assert_eq!(head.may_be_removed_before(&deploy), may);
    }
}

#[test]
fn a_gate_past_its_deadline_has_failed_whether_or_not_anyone_said_so() {
    let mut head = held_by("a");
    release(&mut head, OperationOutcome::AwaitingApproval);
    assert_eq!(head.outcome(at(60)), OperationOutcome::AwaitingApproval);
    assert_eq!(head.outcome(at(70)), OperationOutcome::Failed);
    take(&mut head, operation("a", 0), 59);
    assert_eq!(head.outcome(at(70)), OperationOutcome::Running, "it was approved in time");
}

#[test]
fn a_head_is_read_only_in_a_known_format() {
    let head = held_by("a");
    assert_eq!(Head::decode(&serde_json::to_vec(&head).unwrap()), Ok(head));
    assert_eq!(
        Head::decode(br#"{"format":4}"#),
        Err(RecordFormatError::Newer { found: 4, known: 3 })
    );
    for malformed in ["", "{}", r#"{"format":1}"#, r#"{"format":1,"revisions":[7]}"#, "[1]"] {
        assert_eq!(Head::decode(malformed.as_bytes()), Err(RecordFormatError::Malformed));
    }
}

#[test]
fn a_head_of_format_1_keeps_its_request_and_gives_its_revision_the_options() {
    let bundle = Digest::of(b"bundle");
    let input = json!({"source": {"bundle": bundle}, "fieldManager": "mine", "grace": "5s"});
    let revision = |number: u32, outcome: &str| json!({"number": number, "bundle": bundle, "by": "x", "at": at(0), "outcome": outcome, "operation": number.to_string()});
    let old = json!({
        "format": 1,
        "lock": {"epoch": 4, "turn": TURN, "renewed": null, "isCancelled": false},
        "inventory": "empty",
        "revisions": [revision(1, "failed"), revision(2, "succeeded")],
        "last": {"id": "2", "verb": "deploy", "workflowId": "w", "by": "x", "started": at(0), "outcome": "succeeded", "input": input, "report": {"not": "a text"}},
        "earlier": ["1"], "gate": null, "expiry": null, "events": [], "discarded": [],
    });
    let head = Head::decode(old.to_string().as_bytes()).unwrap();
    assert_eq!(json!(head)["format"], HEAD_FORMAT);
    assert_eq!(head.revisions().iter().map(Revision::is_good).collect::<Vec<_>>(), [false, true]);
    assert_eq!(head.revisions()[1].options.field_manager.as_deref(), Some("mine"));
    assert_eq!(head.revisions()[1].options.wait_options.grace, "5s".parse().ok());
    let last = head.last().cloned().unwrap();
    assert_eq!((last.request, last.bundle), (Some(json!({"deploy": input})), Some(bundle)));
    assert_eq!(last.report, None, "a report that cannot be read costs only itself");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn operations_never_overlap_nor_return_nor_follow_a_newer_one(
        tries in prop::collection::vec((0..6_i64, 0..40_i64, any::<bool>()), 1..40),
    ) {
        let mut head = Head::new(InventoryState::Empty);
        let (mut now, mut renewed, mut latest) = (0, None, None);
        for (requested, pause, ends) in tries {
            now += pause;
            let id = requested.to_string();
            let is_free = renewed.is_none_or(|renewed| now - renewed >= 30);
            let is_holder = latest == Some(requested) && renewed.is_some();
            let is_admitted = head.admits(&applicant(&id, requested), at(now)) == LockAdmission::Take;
            prop_assert_eq!(is_admitted, is_holder || (is_free && latest < Some(requested)));
            if is_admitted {
                let epoch = head.lock().epoch;
                take(&mut head, operation(&id, requested), now);
                prop_assert!(head.lock().epoch > epoch);
                latest = Some(requested);
                renewed = (!ends).then_some(now);
                if ends {
                    release(&mut head, OperationOutcome::Succeeded);
                }
            }
        }
    }

    #[test]
    fn live_waiters_go_in_the_order_requested_whoever_looks_first(
        looks in Just((1..=5_i64).collect::<Vec<_>>()).prop_shuffle(),
    ) {
        let (mut head, mut order) = (held_by("first"), Vec::new());
        for requested in &looks {
            enqueue(&mut head, &applicant(&requested.to_string(), *requested).ticket);
        }
        for _ in &looks {
            release(&mut head, OperationOutcome::Succeeded);
            for requested in &looks {
                let id = requested.to_string();
                if !order.contains(requested) && head.admits(&applicant(&id, *requested), at(9)) == LockAdmission::Take {
                    take(&mut head, operation(&id, *requested), 9);
                    order.push(*requested);
                }
            }
        }
        prop_assert_eq!(order, [1, 2, 3, 4, 5]);
    }
}

#[test]
fn the_pause_between_tries_doubles_up_to_half_an_hour_and_ends_with_the_time_given() {
    let pause = |tries, left| pause_before_try(tries, Period::seconds(left));
    let pauses = [1, 2, 3, 9, 5000].map(|tries| pause(tries, 86_400));
    assert_eq!(pauses, [10, 20, 40, 1800, 1800].map(|it| Some(Period::seconds(it))));
    assert_eq!([pause(3, 7), pause(3, 0)], [Some(Period::seconds(7)), None]);
}
