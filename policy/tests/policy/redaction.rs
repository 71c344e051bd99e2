//! No Secret value and no terminal control gets into what is shown.

use crate::support::{object, seeded};
use base64::{Engine, prelude::BASE64_STANDARD};
use proptest::prelude::*;
use serde_json::json;
use slipway_policy::apply::diff::changes;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::masking::{MASK, Redactor};
use slipway_policy::stack::marks;
use slipway_policy::text::{printable, shell_quoted, shortened, without_log_commands};

/// Upper case, so that nothing else in these tests' texts can spell one.
const VALUE: &str = r#"[A-Z]{3}[A-Z0-9"\\ $é]{0,30}[A-Z]{3}"#;
const HOSTILE: &str =
    r#"[\x00-\x20\x7f-\x9f\u{202a}-\u{202e}\u{2066}-\u{2069}a-c'"\\$`;*!~#é]{0,24}"#;

fn secret(value: &str) -> Object {
    object("Secret/n/s", json!({"data": {"key": BASE64_STANDARD.encode(value)}}))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_value_is_masked_plain_encoded_quoted_or_by_the_line(
        lines in prop::collection::vec(VALUE, 1..4),
        around in "[a-z :=]{0,12}",
    ) {
        let value = lines.join("\n");
        let redactor = Redactor::of([&secret(&value)]);
        let escaped = json!(value).to_string();
        let whole = [&value, &BASE64_STANDARD.encode(&value), &escaped[1..escaped.len() - 1]];
        for form in whole.into_iter().chain(lines.iter().map(String::as_str)) {
            let cleaned = redactor.clean(&format!("{around}{form}, {form}"));
            prop_assert_eq!(cleaned, format!("{around}{MASK}, {MASK}"));
        }
    }

    #[test]
    fn a_value_that_contains_another_goes_whole(inner in VALUE, rest in VALUE) {
        let outer = format!("{inner}{rest}");
        prop_assert_eq!(Redactor::of([&secret(&inner), &secret(&outer)]).clean(&outer), MASK);
    }

    #[test]
    fn a_secrets_diff_shows_keys_and_no_values(old in VALUE, new in VALUE) {
        prop_assume!(old != new);
        let version = |value: &str, key: &str| {
            let mut secret = secret(value);
            secret.set(&["data", key], BASE64_STANDARD.encode(value.repeat(100)));
            secret.set(&["metadata", "annotations"], json!({"copy": value, marks::LAST_APPLIED: value}));
            secret.set(&["metadata", "labels", "tier"], key);
            secret
        };
        prop_assert_eq!(json!(changes(&version(&old, "a"), &version(&new, "b"))), json!([
            {"path": ".data.a", "from": MASK},
            {"path": ".data.b", "to": MASK},
            {"path": ".data.key", "from": MASK, "to": MASK},
            {"path": ".metadata.annotations.copy", "from": MASK, "to": MASK},
            {"path": ".metadata.labels.tier", "from": "a", "to": "b"},
        ]));
    }

    #[test]
    fn printable_text_keeps_its_lines_and_nothing_that_drives_a_terminal(text in HOSTILE) {
        let shown = printable(&text);
        let is_safe = |c: char| c.is_ascii_graphic() || " \né\u{fffd}".contains(c);
        prop_assert!(shown.chars().all(is_safe), "{shown:?}");
        prop_assert_eq!(shown.matches('\n').count(), text.matches('\n').count());
        prop_assert_eq!(printable(&shown), shown);
    }

    #[test]
    fn a_quoted_word_is_one_word_to_a_shell(word in HOSTILE) {
        let expected = printable(&word).replace('\n', " ");
        prop_assert_eq!(shlex::split(&shell_quoted(&word)), Some(vec![expected]));
    }

    #[test]
    fn shortening_cuts_between_characters(text in "[aé語]{0,12}", most in 0..30_usize) {
        let short = shortened(&text, most);
        let kept = short.trim_end_matches('…');
        prop_assert!(kept.len() <= most && text.starts_with(kept));
        prop_assert_eq!(short == text, text.len() <= most);
    }
}

#[test]
fn a_short_value_is_masked_only_in_what_is_said_of_its_own_secret() {
    assert_eq!(Redactor::of([&secret("admin")]).clean("user admin"), "user admin");
    assert_eq!(Redactor::strict(&secret("admin")).clean("user admin"), format!("user {MASK}"));
}

#[test]
fn a_word_is_quoted_only_where_a_shell_would_act_on_it() {
    for (word, expected) in
        [("Job/shop/db-1", "Job/shop/db-1"), ("", "''"), ("$(id)", "'$(id)'"), ("a;b", "'a;b'")]
    {
        assert_eq!(shell_quoted(word), expected);
    }
}

#[test]
fn values_that_overlap_or_share_a_long_start_are_all_found() {
    let start = "x".repeat(60);
    let values =
        ["abcdefgh".to_owned(), "efghijkl".to_owned(), start.clone() + "1", start.clone() + "2"];
    let redactor = Redactor::of(&values.each_ref().map(|value| secret(value)));
    let cleaned = redactor.clean(&format!("abcdefghijkl {start}2 {start}3"));
    assert_eq!(cleaned, format!("{MASK} {MASK} {start}3"));
}

#[test]
fn no_line_is_a_command_to_a_ci_system() {
    let text = "  ::error::x\n::1 localhost\na ##[group]b ##vso[task]\n";
    assert_eq!(
        without_log_commands(text),
        "  : :error::x\n::1 localhost\na ## [group]b ## vso[task]\n"
    );
}
