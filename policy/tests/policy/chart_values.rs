//! helm's complaints keep their paths and reasons, and lose the values.

use slipway_policy::masking::{ChartValues, without_generator_values};

fn given() -> ChartValues {
    let mut values = ChartValues::default();
    values.add_file(b"auth: {password: password, pin: 90210417, key: abc}\r\nreplicas: 2\r\n");
    values.add_file(b"token: *unparsable-token");
    values.add_assignments("alias=*starred.rest");
    values.add_assignments("db.secret=first-half,second-half");
    values
}

#[test]
fn a_schemas_fault_keeps_its_path_and_its_reason() {
    for (complaint, masked) in [
        (
            "- at '/auth/password': 'password' does not match pattern '^.{12,}$'",
            "- at '/auth/password': '<redacted>' does not match pattern '^.{12,}$'",
        ),
        (
            r"  - at '/own': 'it\'s the chart\'s' is not valid email: missing @",
            "  - at '/own': '<redacted>' is not valid email: missing @",
        ),
        (
            "- at '/auth/pin': maximum: got 90,210,417, want 9,999",
            "- at '/auth/pin': maximum: got <redacted>, want 9,999",
        ),
        (
            "- at '/auth/key': minLength: got 3, want 8",
            "- at '/auth/key': minLength: got 3, want 8",
        ),
    ] {
        assert_eq!(given().mask(complaint), masked);
    }
}

#[test]
fn any_other_complaint_loses_each_value_in_each_form() {
    let complaint = "error at (abcd/templates/s.yaml:2:4): bad abc, 90210417 or cGFzc3dvcmQ=\n\
                     key \"second-half\" has no value; unknown anchor 'unparsable-token'";
    assert_eq!(
        given().mask(complaint),
        "error at (abcd/templates/s.yaml:2:4): bad <redacted>, <redacted> or <redacted>\n\
         key \"<redacted>\" has no value; unknown anchor '<redacted>'"
    );
}

#[test]
fn a_value_that_yaml_takes_for_an_alias_is_not_named() {
    assert_eq!(
        given().mask("unknown anchor 'starred' referenced"),
        "unknown anchor '<redacted>' referenced"
    );
}

#[test]
fn kustomize_quotes_no_literal() {
    let complaint = "loading KV pairs: literal sources [password=hunter2 oops-secret]: invalid literal source oops-secret, expected key=value";
    assert_eq!(
        without_generator_values(complaint),
        "loading KV pairs: literal sources [<redacted>]: invalid literal source <redacted>, expected key=value"
    );
}
