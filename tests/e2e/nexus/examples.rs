//! The examples in Go, TypeScript and Rust. `.ci/run` generates their types, and builds them.

use super::*;

/// Stands in for a kubelet that cannot run the image `broken`.
const BROKEN_IMAGE: &str = r#"
[[rules]]
kind = "Pod"
ready = [{ path = "status.phase", value = "Running" }]
failed = [{ path = "spec.containers.0.image", value = "broken" }]
"#;

fn deploys_and_tears_down<'a>(t: &'a Case, home: &str, example: impl Fn() -> Invocation<'a>) {
    for (image, verdict) in [(IMAGE, "ready at "), ("broken", "not ready: ")] {
        example().args(&["web", image]).run().succeeds().says(verdict);
        assert!(t.list(&format!("Pod/{home}")).is_empty());
    }
}

fn through_nexus(stem: &str, program: &str, arguments: &[&str]) {
    let t = Case::new(stem);
    let tenant = Tenant::new(&t, "a");
    let settings = tenant.settings() + BROKEN_IMAGE;
    let _worker = t.worker_with(|worker| serving(worker, &[&tenant], &settings));
    deploys_and_tears_down(&t, &tenant.name, || {
        let example = t.program(in_repository(program)).args(arguments).args(&[&tenant.name]);
        example.env("TEMPORAL_NAMESPACE", &tenant.name).without_env("KUBECONFIG")
    });
}

#[test]
#[ignore = "needs the Go example, built as .tools/examples/from-go"]
fn the_go_example_runs_from_another_namespace() {
    through_nexus("go", ".tools/examples/from-go", &[]);
}

#[test]
#[ignore = "needs the TypeScript example's packages and generated types"]
fn the_typescript_example_runs_from_another_namespace() {
    let main = in_repository("examples/typescript/main.ts");
    through_nexus("typescript", "examples/typescript/node_modules/.bin/tsx", &[&main]);
}

#[test]
#[ignore = "needs the Rust example, built beside the slipway binary"]
fn the_rust_example_runs() {
    let t = Case::new("rust");
    let tenant = Tenant::new(&t, "a");
    let settings = format!("record-namespace = '{}'{BROKEN_IMAGE}", tenant.name);
    let _worker = t.worker_with(|worker| serving(worker, &[&tenant], &settings));
    let program = slipway_tests::product::binary().or_fail().with_file_name("slipway-from-rust");
    deploys_and_tears_down(&t, &tenant.name, || t.program(&program).args(&[t.task_queue()]));
}
