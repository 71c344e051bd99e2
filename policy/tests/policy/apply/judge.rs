//! What is decided before a dry run, and after a refused one.

use super::*;
use crate::support::catalog;
use slipway_policy::apply::cause::RefusalCause;
use slipway_policy::apply::judge::{DryRunRound, PendingWrites, should_retry};
use slipway_policy::stack::inventory::Inventory;
use std::collections::BTreeSet;
use std::time::Duration;

/// In a cluster that serves no Widgets. `pending` do not exist, and a batch brings `expected`.
fn decide<'a>(
    bundle: &'a Bundle,
    pending: &[&str],
    expected: &[&str],
    ask: impl FnOnce(&DryRunRound<'_, 'a>) -> Option<Decision<'a>>,
) -> String {
    let pending: Vec<Change> = pending.iter().map(|id| change(bundle, id)).collect();
    let round = DryRunRound {
        applier: &applier(),
        bundle,
        definers: &bundle.definers(),
        expected: &expected.iter().map(|id| key(id)).collect::<BTreeSet<_>>(),
        catalog: &catalog(&[SHOP, CRD, MAP, POD].map(bare)),
        inventory: &Inventory::new(),
        pending: PendingWrites::among(&pending),
    };
    match ask(&round) {
        None => "dry run".to_owned(),
        Some(Decision::Refused(cause)) => format!("{:?}", cause.kind()),
        Some(Decision::Unverified { action, why, .. }) => format!("{action}: {why}"),
        Some(other) => format!("{other:?}"),
    }
}

#[test]
fn an_object_waits_for_its_definitions_unless_it_is_barred() {
    let bundle = shop();
    let once = |id| format!("create: it can be checked once {id} is there");
    for (id, live, pending, expected) in [
        (MAP, None, &[][..], "dry run".to_owned()),
        (MAP, None, &[SHOP], once(SHOP)),
        (WIDGET, None, &[CRD], once(CRD)),
        (WIDGET, None, &[], once(CRD)),
        (MAP, Some(member(MAP, "ours")), &[], "dry run".to_owned()),
        (MAP, Some(member(MAP, "theirs")), &[SHOP], "OtherStack".to_owned()),
        (CRD, Some(held(CRD, "theirs")), &[], "DissentingHolders".to_owned()),
    ] {
        let change = Change { live, ..change(&bundle, id) };
        let decided = decide(&bundle, pending, &[], |round| round.before_dry_run(&change));
        assert_eq!(decided, expected, "{id} with {pending:?} pending");
    }
}

#[test]
fn each_permission_lifts_only_its_own_bar() {
    let bundle = shop();
    for (take_over, force_conflicts) in [(true, false), (false, true)] {
        let taken = if take_over { TakeOver::ObjectsAndFields } else { TakeOver::Nothing };
        let applier = Applier { take_over: taken, force_conflicts, ..applier() };
        let may_claim =
            |live: Live| applier.ownership_conflict(&bundle.objects[&live.key], &live).is_none();
        assert_eq!(may_claim(member(MAP, "theirs")), take_over);
        assert_eq!(may_claim(held(CRD, "theirs")), force_conflicts);
    }
}

#[test]
fn an_unserved_kind_is_refused_unless_a_batch_may_bring_it() {
    let bundle = shop();
    let widget = change(&bundle, WIDGET);
    for (batch, expected) in
        [(&[][..], "KindNotServed"), (&[CRD], "create: another stack of the batch brings its kind")]
    {
        assert_eq!(decide(&bundle, &[], batch, |round| Some(round.unserved(&widget))), expected);
    }
}

#[test]
fn a_refusal_stands_unless_something_explains_it() {
    let bundle = shop();
    let new = |id| change(&bundle, id);
    let existing = |id| Change { live: Some(live(id, json!({}))), ..new(id) };
    let unread = Change { doubt: Some("forbidden".to_owned()), ..new(MAP) };
    let no_home = "namespaces \"shop\" not found";
    let from_batch = "create: another stack of the batch brings its namespace";
    for (change, code, said, pending, batch, expected) in [
        (new(MAP), 409, "exists", &[][..], &[][..], "Stale"),
        (unread, 409, "exists", &[], &[], "Unreadable"),
        (new(POD), 403, "no runner", &[ACCOUNT], &[], "create: no runner"),
        (existing(POD), 403, "no runner", &[ACCOUNT], &[], "adopt: no runner"),
        (new(POD), 403, "no runner", &[MAP], &[], "Denied"),
        (new(MAP), 404, no_home, &[], &[SHOP], from_batch),
        (new(MAP), 404, no_home, &[], &[], "MissingNamespace"),
        (existing(SHOP), 403, "cannot patch", &[], &[], "Unchanged(None)"),
        (new(SHOP), 403, "cannot patch", &[], &[], "Denied"),
        (existing(MAP), 403, "cannot patch", &[], &[], "Denied"),
    ] {
        let refusal = refusal(code, said);
        let decided =
            decide(&bundle, pending, batch, |round| Some(round.judge_refusal(&change, &refusal)));
        assert_eq!(decided, expected, "{}: {said}", change.key);
    }
}

#[test]
fn only_a_webhook_that_is_down_is_asked_again() {
    let refused = Decision::Refused(RefusalCause::Unavailable(String::new()));
    for (decision, said, expected) in [
        (&refused, "failed calling webhook", true),
        (&refused, "etcd is away", false),
        (&Decision::Stale, "failed calling webhook", false),
    ] {
        assert_eq!(should_retry(decision, &refusal(500, said)), expected, "{said}");
    }
}

#[test]
fn the_servers_own_refusal_ends_at_the_timeout_and_an_outage_is_left_to_temporal() {
    let (goes_on, outage, timed_out) = ((false, false), (true, false), (true, true));
    for (code, is_servers_own, timeout, failing_for, expected) in [
        (500, true, 600, 30, goes_on),
        (500, true, 600, 31, outage),
        (500, true, 20, 20, goes_on),
        (500, true, 20, 21, timed_out),
        (500, true, 1, 10, goes_on),
        (500, true, 120, 60, goes_on),
        (503, false, 20, 21, goes_on),
        (503, false, 20, 31, outage),
        (429, true, 20, 31, outage),
    ] {
        let mut refusal = refusal(code, "no");
        refusal.is_servers_own = is_servers_own;
        let ends = refusal
            .should_stop_retrying(Duration::from_secs(failing_for), Duration::from_secs(timeout));
        assert_eq!(
            (ends, refusal.has_outlasted_timeout),
            expected,
            "{code} {timeout} {failing_for}"
        );
    }
}
