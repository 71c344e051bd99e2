//! Plans' digests, soaks, the way back, and what kro drops.

use crate::record::operation;
use crate::support::at;
use serde_json::{Value, json};
use slipway_policy::apply::diff::FieldChange;
use slipway_policy::apply::plan::{DigestDetail, Plan, PlanPart};
use slipway_policy::batch::soak::{Soak, SoakVerdict};
use slipway_policy::identity::{CONFIG_MAP, Digest, Label, ObjectKey, StackId};
use slipway_policy::kro::dropped::{ChildFate, fate};
use slipway_policy::kubernetes::object::Object;
use slipway_policy::record::{Head, InventoryState, OperationOutcome, StackEvent, Undo, Verb};
use slipway_policy::report::item::{Action, Item};
use slipway_policy::stack::marks::typo_warning;
use slipway_policy::text::period::Period;
use std::time::Duration;

fn key(name: &str) -> ObjectKey {
    ObjectKey::of(CONFIG_MAP, Some("ns"), name)
}

#[test]
fn a_stale_plan_names_just_the_parts_that_differ() {
    let stack = StackId {
        name: "web".parse().unwrap(),
        record_namespace: Label::default_record_namespace(),
    };
    let (bundle, base) = (Digest::of(b"new"), Digest::of(b"old"));
    let update = |from: &str| Item {
        changes: vec![FieldChange::new(".a", Some(from.into()), Some("2".into()))],
        ..Action::Update.on(&key("a"))
    };
    let delete = |uid: &str| Item { uid: Some(uid.to_owned()), ..Action::Delete.on(&key("b")) };
    let differences = |items: &[Item], base, expected: Option<&Digest>| {
        let plan = Plan {
            stack: &stack,
            bundle: &bundle,
            base,
            items: items.iter().collect(),
            hooks: &[],
            escapes: &[],
        };
        (plan.digest(DigestDetail::Fields), expected.and_then(|it| plan.differences(it)))
    };
    let (planned, _) = differences(&[update("1"), delete("1")], Some(&base), None);
    for (items, base, expected) in [
        (vec![delete("1"), Action::Unchanged.on(&key("c")), update("1")], Some(&base), None),
        (vec![update("edited"), delete("1")], Some(&base), Some(vec![PlanPart::Writes])),
        (vec![update("1"), delete("recreated")], Some(&base), Some(vec![PlanPart::Deletes])),
        (vec![update("1")], None, Some(vec![PlanPart::Base, PlanPart::Deletes])),
    ] {
        assert_eq!(differences(&items, base, Some(&planned)).1, expected, "{items:?}");
    }
}

#[test]
fn a_soak_forgives_a_short_lapse_and_never_passes_during_one() {
    use SoakVerdict::*;
    let soak = Soak::new(Period::seconds(60), Period::seconds(10));
    for (soaked, lapse, verdict) in [
        (0, None, Watching),
        (60, None, Passed),
        (30, Some(10), Watching),
        (30, Some(11), Failed),
        (62, Some(4), Watching),
    ] {
        assert_eq!(
            soak.verdict(Duration::from_secs(soaked), lapse.map(Duration::from_secs)),
            verdict,
            "at {soaked}"
        );
    }
}

#[test]
fn the_way_back_undoes_only_its_own_deploy() {
    let before = |deploys: &[(&str, &str)], last: (&str, Verb, OperationOutcome)| {
        let revision = |(number, (workflow, bundle)): (usize, &(&str, &str))| {
            json!({"number": number + 1, "bundle": Digest::of(bundle.as_bytes()), "by": "", "at": "2000-01-01T00:00:00Z",
                   "outcome": "succeeded", "state": if *bundle == "broken" { "failed" } else { "ready" }, "operation": workflow, "workflowId": workflow, "options": {}})
        };
        let mut head = json!(Head::<Value, String>::new(InventoryState::Empty));
        head["revisions"] = deploys.iter().enumerate().map(revision).collect();
        head["last"] = json!(operation(last.0, 0));
        head["last"]["verb"] = json!(last.1);
        head["last"]["outcome"] = json!(last.2);
        if last.2 == OperationOutcome::Held {
            let mandate = json!({"id": "", "workflowId": "", "by": "", "at": "2000-01-01T00:00:00Z", "terms": {}});
            head["life"] = json!({"held": {"mandate": mandate}});
        }
        let head: Head<Value, String> = serde_json::from_value(head).unwrap();
        head.revision_before("ours").map(|revision| revision.number)
    };
    let (old, ours, done) =
        (("earlier", "old"), ("ours", "new"), ("ours", Verb::Deploy, OperationOutcome::Succeeded));
    assert_eq!(before(&[old, ours], done), Ok(1));
    assert_eq!(before(&[old, ours], ("refused", Verb::Deploy, OperationOutcome::Failed)), Ok(1));
    assert_eq!(before(&[ours], done), Err(Undo::FirstDeploy));
    assert_eq!(before(&[old], done), Err(Undo::Unchanged));
    assert_eq!(before(&[old, ("ours", "old")], done), Err(Undo::Unchanged));
    assert_eq!(
        before(
            &[old, ours, ("later", "hotfix")],
            ("later", Verb::Deploy, OperationOutcome::Succeeded)
        ),
        Err(Undo::PassedOver)
    );
    assert_eq!(
        before(&[old, ours], ("later", Verb::Deploy, OperationOutcome::Running)),
        Err(Undo::PassedOver)
    );
    assert_eq!(
        before(&[old, ours], ("later", Verb::Teardown, OperationOutcome::Held)),
        Err(Undo::PassedOver)
    );
    assert_eq!(before(&[old, ours], ("later", Verb::Teardown, OperationOutcome::Blocked)), Ok(1));
    assert_eq!(before(&[old, ours], ("rejected", Verb::Teardown, OperationOutcome::Failed)), Ok(1));
    assert_eq!(before(&[old, ("earlier", "broken"), ours], done), Ok(1));
    assert_eq!(before(&[("earlier", "broken"), ours], done), Err(Undo::FirstDeploy));
}

#[test]
fn a_release_goes_back_to_before_the_first_of_its_deploys() {
    let head = |deploys: &[(&str, &str, Option<&str>)]| {
        let mut revisions = Vec::new();
        for (workflow, bundle, release) in deploys {
            revisions.push(json!({
                "number": revisions.len() + 1, "bundle": Digest::of(bundle.as_bytes()), "by": "",
                "at": "2000-01-01T00:00:00Z", "outcome": "succeeded", "state": "ready",
                "operation": workflow, "workflowId": workflow, "batchRelease": release, "options": {},
            }));
        }
        let mut head = json!(Head::<Value, String>::new(InventoryState::Empty));
        head["revisions"] = json!(revisions);
        serde_json::from_value::<Head<Value, String>>(head).unwrap()
    };
    let before = |deploys: &[_]| head(deploys).revision_before("ours").map(|it| it.number);
    let (old, hotfix) = (("earlier", "old", None), ("by-hand", "hotfix", None));
    let (first, mended) = (("run-1", "new", Some("ours")), ("run-2", "mended", Some("ours")));
    assert_eq!(before(&[old, first]), Ok(1));
    assert_eq!(before(&[old, first, mended]), Ok(1));
    assert_eq!(before(&[old, first, ("after-a-reset", "new", Some("ours"))]), Ok(1));
    assert_eq!(before(&[old, first, hotfix, mended]), Ok(3));
    assert_eq!(before(&[old, first, hotfix]), Err(Undo::PassedOver));
    assert_eq!(before(&[old, first, ("other", "new", Some("theirs"))]), Err(Undo::PassedOver));
    // The deploy has rolled itself back.
    assert_eq!(before(&[old, first, ("run-1", "old", None)]), Err(Undo::Unchanged));

    for (completed, expected) in [("theirs", Ok(1)), ("ours", Err(Undo::Unchanged))] {
        let mut head = head(&[old, first]);
        head.transition(StackEvent::BatchReleaseCompleted(completed.to_owned()), at(0)).unwrap();
        assert_eq!(head.revision_before("ours").map(|it| it.number), expected);
    }
}

#[test]
fn kro_drops_a_child_whose_node_goes_is_renamed_or_is_switched_off() {
    let graph = |name: &str, condition: Option<&str>| {
        let template = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        Object(
            json!({"spec": {"resources": [{"id": "cache", "template": template, "includeWhen": Vec::from_iter(condition)}]}}),
        )
    };
    let instance =
        |cached: bool| Object(json!({"metadata": {"name": "app"}, "spec": {"cached": cached}}));
    let switched = graph("cache", Some("${schema.spec.cached}"));
    for (new, is_cached, expected) in [
        (switched.clone(), true, ChildFate::Stays),
        (switched.clone(), false, ChildFate::Goes),
        (graph("other", None), true, ChildFate::Goes),
        (Object(json!({"spec": {"resources": []}})), true, ChildFate::Goes),
        (graph("cache", Some("${size(schema.spec.list) > 0}")), true, ChildFate::MayGo),
    ] {
        assert_eq!(
            fate(
                &key("cache"),
                "cache",
                (&switched, &instance(true)),
                (&new, &instance(is_cached))
            ),
            expected,
            "{new:?}"
        );
    }
}

#[test]
fn a_mistyped_annotation_is_named_with_the_one_that_was_meant() {
    for typed in ["slipway.dev/kep", "slipway.dev/Keep", "slipway.io/keep"] {
        assert!(
            typo_warning(typed).is_some_and(|it| it.ends_with("did you mean slipway.dev/keep?")),
            "{typed}"
        );
    }
    for name in
        ["slipway.dev/keep", "slipway.dev/wait", "slipway.dev/created-by", "example.com/kep"]
    {
        assert_eq!(typo_warning(name), None);
    }
}
