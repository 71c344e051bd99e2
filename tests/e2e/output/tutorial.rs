//! The tutorial's commands, run as they are printed.

use slipway_tests::harness::*;
use slipway_tests::product;

#[test]
fn the_tutorial_runs_from_top_to_bottom_and_leaves_nothing() {
    let t = Case::new("tutorial");
    let page =
        std::fs::read_to_string(slipway_tests::repository().join("docs/tutorial.md")).or_fail();
    let blocks: Vec<&str> =
        page.split("\n```sh\n").skip(1).filter_map(|rest| rest.split("\n```").next()).collect();
    assert!(blocks.len() > 5, "{blocks:?}");
    let script = t.folder().join("tutorial.sh");
    std::fs::write(
        &script,
        format!("slipway() {{ \"$PRODUCT\" \"$@\"; }}\n{}\n", blocks.join("\n")),
    )
    .or_fail();
    let bash = t
        .program("bash")
        .env("PRODUCT", product::binary().or_fail())
        .without_env("TEMPORAL_ADDRESS");
    bash.args(&["-ex", &script.display().to_string()]).run().succeeds();
    assert!(
        t.list("Namespace")
            .iter()
            .all(|it| !it.name().starts_with("tutorial") || it.name().contains(&t.names.stack))
    );
}
