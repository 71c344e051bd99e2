//! The first look at a bundle, and the verdict on it.

use super::*;
use slipway_policy::apply::cause::RefusalCause;
use slipway_policy::apply::preflight::{
    MetadataRead, discount_terminating_contents, judge_by_metadata, needing_recheck, verdict,
};
use slipway_policy::report::failure::Code;
use slipway_policy::stack::inventory::{Entry, EntryOrigin, Fingerprint, Inventory};
use std::collections::BTreeSet;

#[test]
fn metadata_alone_clears_only_an_object_that_is_as_we_left_it() {
    let (bundle, applier) = (shop(), applier());
    let Change { key, manifest, digest, place, .. } = change(&bundle, MAP);
    let ours = member(MAP, "ours");
    let entry = Entry {
        uid: Some(MAP.to_owned()),
        applied: Some(Fingerprint::of(&digest, &ours, &applier.manager)),
        ..Entry::new(key.clone(), EntryOrigin::Created)
    };
    let inventory = Inventory::from([(key.clone(), entry)]);
    let edited = |edit: fn(&mut Live)| {
        let mut live = ours.clone();
        edit(&mut live);
        Some(live)
    };
    let terminate = |live: &mut Live| live.meta.deletion_timestamp = Some(crate::support::at(0));
    for (case, live, is_unchanged, is_leaving) in [
        ("untouched", Some(ours.clone()), true, false),
        ("absent", None, false, false),
        ("written to", edited(|live| live.meta.resource_version = "2".to_owned()), false, false),
        ("recreated", edited(|live| live.meta.uid = "new".to_owned()), false, false),
        ("taken over", Some(member(MAP, "theirs")), false, false),
        ("terminating", edited(terminate), false, true),
    ] {
        let seen = MetadataRead { live, doubt: None };
        let change = judge_by_metadata(&applier, &inventory, key, &manifest, place, seen);
        let found = (change.is_unchanged(), change.leaving.is_some());
        assert_eq!(found, (is_unchanged, is_leaving), "{case}");
    }
}

#[test]
fn what_a_terminating_definition_holds_counts_as_gone() {
    let bundle = shop();
    for (terminating, expected) in [(SHOP, [true, true]), (CRD, [false, true]), (POD, [false; 2])] {
        let unchanged = |id| Change {
            live: Some(member(id, "ours")),
            decision: Decision::Unchanged(None),
            ..change(&bundle, id)
        };
        let leaving = Some(live(terminating, json!({})));
        let mut changes = [
            unchanged(MAP),
            unchanged(WIDGET),
            Change { leaving: leaving.map(Box::new), ..change(&bundle, terminating) },
        ];
        discount_terminating_contents(&mut changes, &bundle, &bundle.definers());
        let is_gone = [0, 1].map(|at| changes[at].live.is_none() && changes[at].is_stale());
        assert_eq!(is_gone, expected, "{terminating}");
    }
}

#[test]
fn an_object_is_judged_again_when_its_excuse_proves_unchanged() {
    let bundle = shop();
    for (decision, was_judged, expected) in [
        (Decision::Unchanged(None), true, 1),
        (Decision::Unchanged(None), false, 0),
        (Decision::Stale, true, 0),
    ] {
        let account = Change { decision, ..change(&bundle, ACCOUNT) };
        let judged = BTreeSet::from_iter(was_judged.then_some(account.key));
        let changes = [account, awaiting(&bundle, POD, ACCOUNT)];
        assert_eq!(needing_recheck(&changes, &judged).len(), expected);
    }
}

#[test]
fn the_verdict_takes_the_most_telling_code() {
    let bundle = shop();
    let [invalid, denied, away] =
        [RefusalCause::Invalid, RefusalCause::Denied, RefusalCause::Unavailable]
            .map(|cause| cause("no".to_owned()));
    let one = "ConfigMap/shop/c was refused; nothing was changed";
    let late = "ConfigMap/shop/c was refused; the deploy stopped there";
    let two = "2 objects were refused; nothing was changed";
    for (causes, is_untouched, expected) in [
        (vec![], true, None),
        (vec![&invalid], true, Some((Code::InvalidInput, one))),
        (vec![&invalid], false, Some((Code::Rejected, late))),
        (vec![&invalid, &denied], true, Some((Code::Denied, two))),
        (vec![&away, &invalid], true, Some((Code::InvalidInput, two))),
        (vec![&away, &away], true, Some((Code::Unavailable, two))),
    ] {
        let refused = |(id, cause): (&str, &RefusalCause)| Change {
            decision: Decision::Refused(cause.clone()),
            ..change(&bundle, id)
        };
        let changes: Vec<Change> = [MAP, POD].into_iter().zip(causes).map(refused).collect();
        let failure = verdict(&changes, &bundle, is_untouched).err();
        assert_eq!(failure.as_ref().map(|it| (it.code, it.message.as_str())), expected);
        assert_eq!(failure.map_or(0, |it| it.evidence.len()), changes.len());
    }
}
