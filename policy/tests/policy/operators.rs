//! The shipped rules, on model-labelled objects of each operator. An object's name begins with its
//! state.

use slipway_policy::health::{HealthFacts, ReadinessRules, assess};
use slipway_policy::kubernetes::object::Object;
use slipway_policy::manifest::read_data;
use std::fs;

#[test]
#[expect(clippy::disallowed_methods, reason = "fixtures are files")]
fn each_operators_objects_get_the_verdict_that_its_source_calls_for() {
    let (rules, facts, mut wrong, mut count) =
        (ReadinessRules::default(), HealthFacts::default(), Vec::new(), 0);
    for file in fs::read_dir("tests/fixtures/operators").unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        for document in text.split("\n---\n") {
            let object = Object(read_data("case", document.as_bytes()).unwrap());
            let verdict = assess(&object, &rules, &facts);
            assert_eq!(assess(&rules.strip_unread_fields(object.clone()), &rules, &facts), verdict);
            if !object.name().starts_with(&format!("{}-", verdict.state)) {
                wrong.push(format!("{} {}: {verdict:?}", object.group_kind(), object.name()));
            }
            count += 1;
        }
    }
    assert!(wrong.is_empty() && count > 1000, "of {count}:\n{}", wrong.join("\n"));
}
