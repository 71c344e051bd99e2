//! One plan for a whole batch.

use super::small;
use crate::engine::batch::batch;
use crate::engine::support::*;
use slipway_tests::harness::*;

fn file(value: &str) -> Value {
    json!({"stacks": [small("same", "1"), small("changing", value)]})
}

#[test]
fn a_batch_does_what_its_one_plan_showed_or_nothing() {
    let t = case("review");
    batch(&t, &file("old"), &[]).run().succeeds();
    batch(&t, &file("old"), &["--plan", "--exit-code"]).run().succeeds();
    let plan = batch(&t, &file("new"), &["--plan", "--exit-code", "-ojson"]).run().exits(3).json();
    assert_eq!(plan["counts"], json!({"unchanged": 1, "update": 1}));
    let expect = ["--expect", plan.text_or_empty("/plan")];

    let comment = batch(&t, &file("new"), &["--plan", "-o", "markdown"]).run().succeeds();
    comment.says("$STACK-changing").says(expect[1]).never_says("$STACK-same");

    batch(&t, &file("other"), &expect).run().exits(1).says("nothing was changed");
    assert_eq!(value_of(&t, "changing"), "old");
    batch(&t, &file("new"), &expect).run().succeeds();
    assert_eq!(value_of(&t, "changing"), "new");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn the_comment_on_thirty_stacks_has_room_for_the_one_that_changes() {
    let t = case("review-room");
    let file = |word: &str| {
        let lines: String = (0..150).map(|line| format!("{word} line {line}\n")).collect();
        let others = (0..29).map(|number| small(&format!("same{number}"), "1"));
        json!({"stacks": Vec::from_iter(others.chain([small("changing", &lines)]))})
    };
    batch(&t, &file("old"), &[]).run().succeeds();
    let comment = batch(&t, &file("new"), &["--plan", "-o", "markdown"]).run().succeeds();
    comment.says("-old line 0").says("+new line 0").never_says("same7");
}
