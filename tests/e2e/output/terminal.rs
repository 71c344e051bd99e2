//! Whole outputs, in a pipe and on terminals of two widths. `INSTA_UPDATE=always` accepts a change.

use crate::engine::support::*;
use slipway_tests::harness::*;
use slipway_tests::product;

/// Without what differs from run to run.
fn pinned(t: &Case, name: &str, text: &str) {
    let server = t.cluster().access.server.as_str();
    let text = text.replace('\r', "").replace(server, "https://127.0.0.1:00000");
    let mut settings = insta::Settings::clone_current();
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for (pattern, stand_in) in [
        (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "2000-01-01T00:00:00Z"),
        (r"\b[0-9a-f]{64}\b", "DIGEST"),
        (r"\b[0-9a-f]{12}\b", "0123456789ab"),
        (r"-[0-9a-f]{8}-[0-9a-f]{8}\b", "-00000000-00000000"),
        (r"stuck for \w+", "stuck for 0s"),
        (r"terminating for \w+", "terminating for 1s"),
    ] {
        settings.add_filter(pattern, stand_in);
    }
    settings.bind(|| insta::assert_snapshot!(name, text.replace('\u{1b}', "␛")));
}

fn on_terminal<'a>(t: &'a Case, columns: usize, arguments: &str) -> Invocation<'a> {
    let command = format!("stty cols {columns} rows 50; \"$PRODUCT\" {arguments}");
    let script =
        t.program("script").env("PRODUCT", product::binary().or_fail()).env("TERM", "xterm");
    script.args(&["-qec", &command, "/dev/null"])
}

#[test]
fn a_stacks_life_reads_as_recorded() {
    // Its own cluster, so that its names can be the same each time.
    let t = Case::private("look");
    let objects = |replicas: &str, more: &str| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: settings, finalizers: [example.com/backup]}}, data: {{replicas: '{replicas}'}}}}
---
{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: web}}}}
---
{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {more}, annotations: {{slipway.dev/kep: 'true'}}}}, data: {{colour: blue}}}}"
        )
    };
    t.file("v1.yaml", &objects("1", "old"));
    t.file("v2.yaml", &objects("2", "new"));
    let mut piped = String::new();
    let mut run = |arguments: &str| {
        let run =
            t.command(&arguments.split(' ').collect::<Vec<_>>()).env("SLIPWAY_BY", "ci").run();
        piped += &format!(
            "$ slipway {arguments}\n{}--- stderr\n{}--- {}\n\n",
            run.stdout, run.stderr, run.status
        );
    };
    let plan = "plan shop -f v2.yaml -n shop --create-namespace --prune";
    run("deploy shop -f v1.yaml -n shop --create-namespace");
    run(plan);
    run(&format!("{plan} -o markdown"));
    pinned(&t, "plan-in-colour", &on_terminal(&t, 80, plan).run().succeeds().stdout);
    for arguments in [
        "history shop",
        "teardown shop --preview",
        "teardown shop --yes --timeout 1s",
        "status shop",
        "list",
        "status shpo",
    ] {
        run(arguments);
    }
    pinned(&t, "piped", &piped);
    for columns in [80, 120] {
        let plain = |arguments| {
            on_terminal(&t, columns, arguments).env("NO_COLOR", "1").run().succeeds().stdout
        };
        let shown = plain("list") + &plain("status shop");
        assert!(!shown.contains('\u{1b}'), "{shown}");
        let mut prose = shown.lines().filter(|line| !line.contains("slipway teardown"));
        assert!(prose.all(|line| line.trim_end().chars().count() <= columns), "{shown}");
    }
}

#[test]
fn help_groups_the_commands_and_other_tools_habits_point_the_way() {
    let t = Case::new("habits");
    pinned(&t, "help", &t.slipway(&["--help"]).succeeds().stdout);
    for (typed, pointer) in [
        ("install web ./chart", "slipway deploy"),
        ("upgrade web ./chart", "slipway deploy"),
        ("apply -f web.yaml", "slipway deploy"),
        ("diff -f web.yaml", "slipway plan"),
        ("uninstall web", "slipway teardown"),
        ("deploy web -f web.yaml --atomic", "--rollback-on-failure"),
        ("deploy web -f web.yaml --dry-run=server", "slipway plan"),
        ("teardown web --dry-run", "--preview"),
    ] {
        t.slipway(&typed.split(' ').collect::<Vec<_>>()).exits(2).says(pointer);
    }
}

#[test]
fn progress_counts_only_what_has_gone() {
    let t = case("gone");
    let held = |name| {
        let mut object = config_map(name, "1");
        object["metadata"]["finalizers"] = json!(["example.com/hold"]);
        object
    };
    t.deploy(&manifest(&[held("a"), held("b"), held("c")]), &[]).succeeds();
    let teardown = t.command(&["teardown", "$STACK", "--yes"]).spawn();
    let await_count = |done: usize| {
        eventually("it counts so many", || {
            let progress = shown(&t, "status")["progress"].take();
            progress["waitingFor"].is_array() && progress["done"] == done && progress["total"] == 3
        })
    };
    let release =
        |name| t.patch(&format!("ConfigMap/{name}"), json!({"metadata": {"finalizers": null}}));
    await_count(0);
    release("c");
    await_count(1);
    release("a");
    release("b");
    let ended = teardown.wait().succeeds().to_string();
    assert_eq!(ended.matches(&t.expand("deleted     ConfigMap/$NS/a")).count(), 1);
    assert!(!ended.contains(&t.expand("deleted ConfigMap/$NS/a")), "{ended}");
}
