//! How an update is described, and when it becomes a replacement.

use super::*;
use slipway_policy::apply::cause::{RefusalCause, ReplaceBlocker};
use slipway_policy::apply::change::WriteMethod;
use slipway_policy::apply::diff::FieldChange;
use slipway_policy::apply::{replace, update};
use slipway_policy::kubernetes::refusal::FieldConflict;
use slipway_policy::removal::KeepReason;
use slipway_policy::stack::inventory::{Entry, EntryOrigin};

fn immutable() -> Refusal {
    refusal_with(422, "no", json!([{"field": "data", "message": "field is immutable"}]))
}

#[test]
fn an_update_says_whose_the_object_was() {
    for (live, changes, action, reason) in [
        (member(MAP, "ours"), 1, Action::Update, ""),
        (member(MAP, "ours"), 0, Action::Update, "only the ownership of fields changes"),
        (member(MAP, "theirs"), 1, Action::Adopt, "taken over from stack theirs"),
        (held(CRD, "theirs"), 0, Action::Adopt, "shared with stack theirs"),
        (live(MAP, json!({})), 0, Action::Adopt, "it existed, and belonged to no stack"),
    ] {
        let changes = vec![FieldChange::new(".data.a", None, Some(json!("b"))); changes];
        let write = update::describe(&applier(), &live, changes, &[], WriteMethod::default());
        assert_eq!((write.action, write.reason.as_str()), (action, reason));
    }
}

#[test]
fn only_a_conflict_that_the_user_forced_is_called_forced() {
    let contested = [".a", ".b"]
        .map(|field| FieldConflict { manager: "helm".to_owned(), field: field.to_owned() });
    for (force_conflicts, forced) in
        [(false, ""), (true, "; forced: conflict with \"helm\" over .a, .b")]
    {
        let applier = Applier { force_conflicts, ..applier() };
        let live = member(MAP, "theirs");
        let write =
            update::describe(&applier, &live, Vec::new(), &contested, WriteMethod::default());
        assert_eq!(write.reason, format!("taken over from stack theirs{forced}"));
        assert_eq!(write.managers, ["helm"]);
    }
}

#[test]
fn only_an_annotated_object_of_ours_is_replaced() {
    let mut kept = member(MAP, "ours");
    kept.meta.annotations.insert(marks::KEEP.to_owned(), "true".to_owned());
    for (live, is_annotated, expected) in [
        (member(MAP, "ours"), true, None),
        (member(MAP, "ours"), false, Some(ReplaceBlocker::NotAnnotated)),
        (member(MAP, "theirs"), true, Some(ReplaceBlocker::NotOurs)),
        (kept, true, Some(ReplaceBlocker::KeepMark("slipway.dev/keep=true".to_owned()))),
        (member("PersistentVolumeClaim/shop/v", "ours"), true, Some(ReplaceBlocker::ProtectedKind)),
        (held(CRD, "ours"), true, Some(ReplaceBlocker::ProtectedKind)),
    ] {
        let mut manifest = bare(live.uid());
        if is_annotated {
            manifest.set(&["metadata", "annotations", marks::REPLACE], "on-immutable");
        }
        let entry = Entry::new(live.key.clone(), EntryOrigin::Created);
        let expected = expected.map(|bar| RefusalCause::Immutable {
            fields: ["data".to_owned()].into(),
            bar,
            said: "no".to_owned(),
        });
        let bar = replace::blocker(&applier(), &manifest, Some(&entry), &live, &immutable());
        assert_eq!(bar, expected);
    }
}

#[test]
fn a_replacement_follows_the_preview_of_its_delete() {
    let bundle = shop();
    let held = format!("data is immutable; it is not replaced, since {}", KeepReason::Adopted);
    for (delete, action, reason) in [
        (Ok(vec![]), Action::Replace, "data is immutable"),
        (Ok(vec![key(POD)]), Action::Replace, "data is immutable; these stay: Pod/shop/p"),
        (Err(KeepReason::Adopted), Action::Refused, &held),
    ] {
        let decision = replace::decide(&immutable(), delete);
        let item = Change { decision, ..change(&bundle, MAP) }.item();
        assert_eq!((item.action, item.reason.as_str()), (action, reason));
    }
}
