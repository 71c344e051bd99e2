//! The head of a record: its lock and its revisions.

use crate::support::{at, seeded};
use proptest::prelude::*;
use serde_json::Value;
use slipway_policy::identity::Digest;
use slipway_policy::record::*;

const TURN: Turn = Turn { step: 1, attempt: 2 };

fn operation(id: &str) -> Operation {
    Operation {
        id: id.to_owned(),
        verb: Verb::Deploy,
        workflow_id: id.to_owned(),
        by: "someone".to_owned(),
        started: at(0),
        outcome: Outcome::Running,
        input: Value::Null,
        report: Value::Null,
    }
}

fn held_by(id: &str) -> Head {
    let mut head = Head::new(InventoryState::Empty);
    head.take(&operation(id), TURN, at(0));
    head
}

#[test]
fn a_holder_keeps_the_lock_until_it_has_been_silent_for_thirty_seconds() {
    let (head, holder) = (held_by("a"), operation("a"));
    for second in [-5, 0, 29] {
        assert_eq!(head.admits("b", TURN, at(second)), Admission::WaitFor(&holder));
        assert_eq!(head.outcome(at(second)), Outcome::Running);
    }
    assert_eq!(head.admits("b", TURN, at(30)), Admission::Take);
    assert_eq!(head.outcome(at(30)), Outcome::Interrupted);
}

#[test]
fn a_later_attempt_overtakes_an_earlier_one() {
    for (step, attempt, admission) in [
        (0, 9, Admission::Overtaken),
        (1, 1, Admission::Overtaken),
        (1, 2, Admission::Take),
        (2, 1, Admission::Take),
    ] {
        assert_eq!(held_by("a").admits("a", Turn { step, attempt }, at(1)), admission);
    }
}

#[test]
fn an_operation_comes_back_from_a_gate_but_not_from_its_end() {
    for (outcome, own) in
        [(Outcome::AwaitingApproval, Admission::Take), (Outcome::Failed, Admission::Superseded)]
    {
        let mut head = held_by("a");
        head.release(outcome, Value::Null);
        assert_eq!(head.admits("a", TURN, at(1)), own);
        assert_eq!(head.admits("b", TURN, at(1)), Admission::Take);
        assert_eq!(head.take(&operation("b"), TURN, at(1)).is_some(), outcome.is_open());
        assert_eq!(head.admits("a", TURN, at(99)), Admission::Superseded);
    }
}

#[test]
fn a_head_is_read_only_in_a_known_format() {
    let head = held_by("a");
    assert_eq!(Head::decode(&serde_json::to_vec(&head).unwrap()), Ok(head));
    assert_eq!(Head::decode(br#"{"format":2}"#), Err(Unreadable::Newer(2)));
    for malformed in ["", "{}", r#"{"format":1}"#] {
        assert_eq!(Head::decode(malformed.as_bytes()), Err(Unreadable::Malformed));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn operations_never_overlap_nor_return(
        tries in prop::collection::vec((0..6_u8, 0..40_i64, any::<bool>()), 1..40),
    ) {
        let mut head = Head::new(InventoryState::Empty);
        let (mut now, mut renewed, mut holders) = (0, None, Vec::new());
        for (id, pause, ends) in tries {
            now += pause;
            let is_free = renewed.is_none_or(|renewed| now - renewed >= 30);
            let is_holder = holders.last() == Some(&id) && renewed.is_some();
            let is_admitted = head.admits(&id.to_string(), TURN, at(now)) == Admission::Take;
            prop_assert_eq!(is_admitted, is_holder || (is_free && !holders.contains(&id)));
            if is_admitted {
                let epoch = head.lock.epoch;
                head.take(&operation(&id.to_string()), TURN, at(now));
                prop_assert!(head.lock.epoch > epoch);
                holders.push(id);
                renewed = (!ends).then_some(now);
                if ends {
                    head.release(Outcome::Succeeded, Value::Null);
                }
            }
        }
    }

    #[test]
    fn ten_revisions_are_kept_and_the_last_good_one_is_among_them(
        successes in prop::collection::vec(prop::bool::weighted(0.1), 1..40),
    ) {
        let (mut head, mut good) = (held_by("a"), None);
        for (number, succeeds) in (1_u32..).zip(successes) {
            let revision = Revision {
                number: 1,
                bundle: Digest::of(&number.to_be_bytes()),
                by: "someone".to_owned(),
                at: at(0),
                outcome: Outcome::Running,
                operation: number.to_string(),
                rollback_to: None,
            };
            prop_assert_eq!(head.add_revision(revision.clone()), number);
            prop_assert_eq!(head.add_revision(revision), number, "a retry adds nothing");
            prop_assert_eq!(head.revisions.len(), number.min(10) as usize);
            prop_assert_eq!(head.blobs().len(), head.revisions.len());
            prop_assert_eq!(head.previous_good().map(|revision| revision.number), good);
            head.settle_revision(if succeeds { Outcome::Succeeded } else { Outcome::Failed });
            good = succeeds.then_some(number).or(good);
        }
    }
}
