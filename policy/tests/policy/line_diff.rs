//! Every change in a long value shows, and no Secret value does.

use crate::support::object;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use slipway_policy::apply::diff::{FieldChange, changes, summarised};
use slipway_policy::masking::Redactor;

fn shown(from: Value, to: Value, secrets: &[&str]) -> FieldChange {
    let secret =
        |value| object("Secret/n/s", json!({"data": {"k": BASE64_STANDARD.encode(value)}}));
    let redactor = Redactor::of(&secrets.iter().map(secret).collect::<Vec<_>>());
    let present = |value: Value| Some(value).filter(|value| !value.is_null());
    let mut change = FieldChange::new(".data.file", present(from), present(to));
    change.prepare_to_show(&|text| redactor.clean(text));
    change
}

fn file() -> String {
    (1..=200).map(|number| format!("line {number}\n")).collect()
}

#[test]
fn changes_far_apart_each_get_a_hunk() {
    let edited = file().replace("line 2\n", "second\n").replace("line 200\n", "");
    let mut change = shown(json!(file()), json!(edited), &[]);
    let expected = "\
@@ -1,4 +1,4 @@
 line 1
-line 2
+second
 line 3
 line 4
@@ -198,3 +198,2 @@
 line 198
 line 199
-line 200";
    assert_eq!(change.diff.join("\n"), expected);
    assert!(change.shortened);

    let once = change.clone();
    change.prepare_to_show(&str::to_owned);
    assert_eq!(change, once);
}

#[test]
fn a_short_value_needs_no_diff() {
    let change = shown(json!("a"), json!(["b"]), &[]);
    assert_eq!(json!(change), json!({"path": ".data.file", "from": "a", "to": ["b"]}));
}

#[test]
fn one_long_line_a_long_list_and_an_added_value_are_shown_whole() {
    let line = |end: &str| format!("{end}{}{end}", "x".repeat(900));
    let diff = shown(json!(line("a")), json!(line("b")), &[]).diff;
    assert_eq!(diff[1..], [format!("-{}", line("a")), format!("+{}", line("b"))]);

    let list = |last| (0..200).chain([last]).collect::<Value>();
    let diff = shown(list(7), list(8), &[]).diff;
    assert_eq!(diff[3..], ["-  7", "+  8", " ]"]);

    let diff = shown(Value::Null, json!(file()), &[]).diff;
    assert_eq!((diff[0].as_str(), diff.len()), ("@@ -0,0 +1,200 @@", 201));
}

#[test]
fn a_final_line_break_is_a_change() {
    assert_eq!(shown(json!("a"), json!("a\n"), &[]).diff, ["@@ -1,1 +1,2 @@", " a", "+"]);
}

#[test]
fn a_line_in_which_only_a_secret_changed_shows_masked() {
    let with = |password| json!(format!("{}password={password}\n", file()));
    let change = shown(with("outgoing"), with("incoming"), &["outgoing", "incoming"]);
    assert_eq!(change.diff[3..], ["-password=<redacted>", "+password=<redacted>"]);
}

#[test]
fn a_secret_of_several_short_lines_is_masked_before_it_is_split() {
    let key = "AB\nCD\nEF\nGH";
    let change = shown(json!(format!("{key}\nold")), json!(format!("{key}\nnew")), &[key]);
    assert_eq!(change.diff, ["@@ -1,2 +1,2 @@", " <redacted>", "-old", "+new"]);
}

#[test]
fn only_the_items_of_a_list_that_differ_are_shown() {
    let pod = |args: &[&str]| object("Pod/n/p", json!({"spec": {"args": args}}));
    let found = changes(&pod(&["a", "b", "c", "d"]), &pod(&["new", "a", "B", "c"]));
    let expected = [
        FieldChange::new(".spec.args[0]", None, Some(json!("new"))),
        FieldChange::new(".spec.args[2]", Some(json!("b")), Some(json!("B"))),
        FieldChange::new(".spec.args[3]", Some(json!("d")), None),
    ];
    assert_eq!(found, expected);
}

#[test]
fn changes_that_are_too_many_to_hold_are_summed_up_by_a_digest_of_them_all() {
    let widget = |last: i32, others: i32| {
        let items = (0..6000).map(|at| json!({"a": if at == 5999 { last } else { others }}));
        object("Widget/n/w", json!({"spec": {"items": Vec::from_iter(items)}}))
    };
    let [one, other] =
        [0, 7].map(|last| summarised(changes(&widget(last, 0), &widget(1, 1)), 1024));
    assert_eq!((one.len(), &one[..256]), (257, &other[..256]));
    assert!(one[256].shortened && one[256].from != other[256].from);
}
