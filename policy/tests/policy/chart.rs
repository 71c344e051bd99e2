//! Tests the parsing of chart references and versions.

use slipway_policy::source::chart::{ChartRef, is_exact_version};

#[test]
fn a_reference_is_told_by_its_form() {
    for (text, expected) in [
        ("charts/web", ChartRef::Path("charts/web")),
        ("oci://host/web", ChartRef::Oci("oci://host/web")),
        ("https://host/web-1.tgz?sig=a/b", ChartRef::Archive("https://host/web-1.tgz?sig=a/b")),
        (
            "https://host/team/web/",
            ChartRef::InRepository { url: "https://host/team", name: "web" },
        ),
    ] {
        assert_eq!(ChartRef::of(text), expected);
    }
}

#[test]
fn a_version_is_told_from_a_range() {
    assert_eq!(
        ["1.2.3", "v1.2.3", "1.2", "1.2.x", "^1.2.3"].map(is_exact_version),
        [true, true, false, false, false]
    );
}
