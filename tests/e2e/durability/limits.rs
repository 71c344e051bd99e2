//! Past a limit the input is refused, and within them a result always fits a payload.

use super::*;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn input_past_a_limit_is_refused_by_name() {
    let t = case("limits");
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c0, namespace: $NS}\n";
    let doubling = |level: usize| {
        format!("a{}: &a{0} [*a{level}, *a{level}, *a{level}, *a{level}]\n", level + 1)
    };
    let bomb = format!("{head}a0: &a0 [x]\n{}", (0..30).map(doubling).collect::<String>());
    t.deploy(&bomb, &[]).exits(2).says("anchors and aliases expand to more than the limit");
    t.deploy(&format!("{head}a: {}{}", "[".repeat(200), "]".repeat(200)), &[])
        .exits(2)
        .says("nested deeper than the limit");
    t.slipway(&["deploy", "$STACK", "-f", "/dev/zero"])
        .exits(2)
        .says("larger than the limit of 128 MiB");
    let pod =
        |index| format!(r#"{{"apiVersion":"v1","kind":"Pod","metadata":{{"name":"p{index}"}}}}"#);
    let many = t.file("many.json", &(0..=100_000).map(pod).collect::<Vec<_>>().join("\n"));
    t.slipway(&["deploy", "$STACK", "-f", &many])
        .exits(2)
        .says("more than the limit of 100000 objects");
    let inline = json!({"stack": t.names.stack, "source": {"documents": ["x".repeat(1_900_000)]}});
    let place = [
        "--task-queue",
        t.task_queue(),
        "--input-file",
        &t.file("input.json", &inline.to_string()),
    ];
    t.program("temporal")
        .args(&["workflow", "execute", "--type", "slipway.Deploy"])
        .args(&place)
        .run()
        .exits(1)
        .says("limit of 1.5 MiB");
    assert!(!t.exists("ConfigMap/c0"));
}

#[test]
fn a_bundle_larger_than_a_secret_or_a_payload_is_stored_in_chunks() {
    let t = case("large");
    let mut random = fastrand::Rng::with_seed(1);
    let noise = |index| {
        let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(800_000).collect();
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c{index}, namespace: $NS}}, data: {{k: x{text}}}}}\n---\n"
        )
    };
    let report =
        t.deploy(&(0..4).map(noise).collect::<String>(), &["-o", "json"]).succeeds().json();
    assert_eq!(report["counts"], json!({"create": 4}));
    t.slipway(&["retry", "$STACK"]).succeeds().says("4 unchanged");
    t.teardown(&[]).succeeds();
}
