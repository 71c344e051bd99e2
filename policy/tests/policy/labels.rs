//! Selectors mean what they do to kubectl.

use slipway_policy::stack::labels::{LabelChange, Labels, StackSelector};

#[test]
fn a_selector_matches_as_in_kubernetes() {
    let labels = Labels::from([("tier", "app"), ("a.io/b", "")].map(|(k, v)| (k.into(), v.into())));
    for (text, expected) in [
        ("tier=app", true),
        ("tier == app", true),
        ("tier!=app", false),
        ("absent!=app", true),
        ("tier in (db, app),a.io/b", true),
        ("tier notin (db,app)", false),
        ("absent notin (db)", true),
        ("!absent,tier", true),
        ("a.io/b=", true),
        ("absent=", false),
    ] {
        assert_eq!(text.parse::<StackSelector>().unwrap().matches(&labels), expected, "{text}");
    }
}

#[test]
fn a_selector_that_says_nothing_or_is_malformed_is_refused() {
    for text in ["", " ", ",", "tier=app,", "=app", "tier notin ()", "tier in (a", "a b", "a=b=c"] {
        assert!(text.parse::<StackSelector>().is_err(), "{text:?}");
    }
}

#[test]
fn a_change_sets_or_removes_one_label() {
    let mut labels = Labels::new();
    for text in ["a=1", "b=2", "a-"] {
        text.parse::<LabelChange>().unwrap().apply_to(&mut labels);
    }
    assert_eq!(labels, Labels::from([("b".into(), "2".into())]));
    assert!(["a", "a=b,c", "=b"].iter().all(|text| text.parse::<LabelChange>().is_err()));
}
