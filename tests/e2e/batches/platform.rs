//! `examples/platform`, from two empty clusters and back.

use crate::engine::support::column;
use slipway_tests::api::kubeconfig;
use slipway_tests::harness::*;
use slipway_tests::repository;
use slipway_tests::sandbox::{Cluster, Options};
use std::fs;

#[test]
#[ignore = "starts two API servers and a Temporal server"]
fn the_platform_comes_up_in_one_run_takes_a_tag_drops_a_stack_and_goes() {
    let options = Options { without_kro: true, ..Options::default() };
    let (t, prod) = (Case::private_with("platform", options), Cluster::start(options).or_fail());
    let both = kubeconfig(&[("staging", &t.cluster().access), ("prod", &prod.access)]);
    let _worker = t.worker_with(|worker| worker.kubeconfig(&both));
    let example = repository().join("examples/platform");
    t.program("cp").args(&["-r", &example.to_string_lossy(), "."]).run().succeeds();
    let file = fs::read_to_string(example.join("platform.yaml")).or_fail();
    assert!(file.lines().count() < 40);
    let run = |flags: &[&str]| {
        t.command(&["batch", "platform/platform.yaml", "-ojson"])
            .args(flags)
            .kubeconfig(&both)
            .run()
    };
    let find = |path: &str| [t.api(), &prod.api].map(|api| api.get(path).or_fail());
    let container = |name: &str, field: &str| {
        let found = find(&format!("/apis/apps/v1/namespaces/{name}/deployments/{name}"));
        let pointer = format!("/spec/template/spec/containers/0/{field}");
        found.map(|it| it.map(|it| it.text_or_empty(&pointer).to_owned()))
    };

    run(&["--plan", "--exit-code"]).exits(3);
    run(&[]).succeeds();
    let databases = find("/apis/platform.example.com/v1/namespaces/data/databases/db");
    assert!(databases.iter().all(Option::is_some));
    let services = find("/api/v1/namespaces/data/services/db");
    let addresses = services.map(|it| it.map(|it| it.text_or_empty("/spec/clusterIP").to_owned()));
    assert_eq!(container("web", "env/0/value"), addresses);
    run(&["--plan", "--exit-code"]).succeeds();

    let plan = run(&["--var", "tag=2", "--plan"]).succeeds().json();
    assert_eq!(plan["counts"]["update"], 4);
    run(&["--var", "tag=2", "--expect", plan.text_or_empty("/plan")]).succeeds();
    assert!(
        container("api", "image")
            .iter()
            .all(|it| it.as_deref().is_some_and(|it| it.ends_with(":2")))
    );

    let others = file.lines().filter(|line| !line.contains("name: api"));
    t.file("platform/platform.yaml", &Vec::from_iter(others).join("\n"));
    let pruned = run(&["--var", "tag=2", "--prune-stacks", "--yes"]).succeeds().json();
    assert_eq!(column(&pruned["droppedStacks"], "name"), ["api", "api"]);
    assert_eq!(container("api", "image"), [None, None]);
    assert!(container("web", "image").iter().all(Option::is_some));

    run(&["--teardown", "--yes"]).succeeds();
    let namespaces = ["operator", "ingress", "data", "web", "api"];
    let mut paths = namespaces.map(|name| format!("/api/v1/namespaces/{name}")).to_vec();
    paths.push("/apis/networking.k8s.io/v1/ingressclasses/platform".to_owned());
    let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    paths.push(format!("{definitions}/databases.platform.example.com"));
    for path in paths {
        assert!(find(&path).iter().all(Option::is_none), "{path}");
    }
}
