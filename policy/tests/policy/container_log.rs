//! A log loses no line without saying so.

use crate::support::{at, seeded};
use proptest::prelude::*;
use slipway_policy::report::container_log::*;

fn log(pod: &str, lines: std::ops::Range<usize>) -> ContainerLog {
    ContainerLog {
        id: LogId { pod: pod.to_owned(), ..LogId::default() },
        omitted_lines: lines.start,
        lines: lines.map(|number| number.to_string()).collect(),
        ..ContainerLog::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_line_is_shown_once_or_counted_in_a_gap(
        ends in prop::collection::vec(1..300_usize, 1..12),
        bytes in 20..400_usize,
    ) {
        // The ends are in any order, as a new attempt reads the log from its start again.
        let (mut follower, mut next) = (LogFollower::default(), 0);
        for end in &ends {
            let mut snapshot = [log("job", 0..*end)];
            keep_tails(&mut snapshot, bytes);
            let updates = follower.updates(&snapshot[0]);
            prop_assert!(matches!(updates.last(), None | Some(LogUpdate::Line(_))));
            for update in updates {
                match update {
                    LogUpdate::Line(line) => {
                        prop_assert_eq!(line, next.to_string());
                        next += 1;
                    }
                    LogUpdate::Missed(count) => next += count,
                    other => prop_assert!(false, "{other:?}"),
                }
            }
        }
        prop_assert_eq!(Some(&next), ends.iter().max());
    }
}

#[test]
fn a_chatty_container_does_not_push_out_a_quiet_one() {
    let mut logs = [log("chatty", 0..10_000), log("quiet", 0..5)];
    keep_tails(&mut logs, 1000);
    assert_eq!(logs, [log("chatty", 9860..10_000), log("quiet", 0..5)]);
}

#[test]
fn of_two_readings_the_one_that_got_further_stays() {
    let mut logs = vec![log("a", 5..9), log("b", 0..2)];
    merge_logs(&mut logs, vec![log("a", 0..3), log("b", 0..4), log("c", 0..1)]);
    assert_eq!(logs, [log("a", 5..9), log("b", 0..4), log("c", 0..1)]);
}

#[test]
fn a_rotation_and_a_failed_read_are_told_once() {
    let broken = ContainerLog { follows_gap: true, error: Some("gone".into()), ..log("a", 0..1) };
    let mut follower = LogFollower::default();
    let told = [LogUpdate::Rotated, LogUpdate::Line("0"), LogUpdate::Unreadable("gone")];
    assert_eq!(follower.updates(&broken), told);
    assert_eq!(follower.updates(&broken), []);
}

#[test]
fn a_new_request_goes_on_after_the_last_line_even_among_lines_of_one_time() {
    let mut cursor = LogCursor::default();
    assert_eq!(cursor.resume(), None);
    assert_eq!([1, 2, 2].map(|second| cursor.advance(at(second))), [true; 3]);

    assert_eq!(cursor.resume(), Some(at(2)));
    let is_new = [1, 2, 2, 2, 3].map(|second| cursor.advance(at(second)));
    assert_eq!(is_new, [false, false, false, true, true]);
    assert_eq!((cursor.began(), cursor.follows_gap()), (Some(at(1)), false));
}

#[test]
fn a_log_that_has_lost_the_last_line_read_follows_a_gap() {
    let mut cursor = LogCursor::default();
    cursor.advance(at(1));
    cursor.resume();
    assert!(cursor.advance(at(9)));
    assert_eq!((cursor.began(), cursor.follows_gap()), (Some(at(9)), true));
}
