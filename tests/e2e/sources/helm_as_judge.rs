//! Random charts go through random lives under Helm and under Slipway, and the clusters must agree.
//! `SLIPWAY_TEST_SEED=N` repeats one.

use super::charts::serve_site;
use super::*;
use crate::apply::manifests::*;
use crate::apply::steps::*;
use crate::hooks::{hook, manual, take_story};
use fastrand::Rng;
use std::collections::BTreeMap;

/// Each difference that is intended, as the manual words it, with how this test allows for it.
const DIFFERENCES: [(&str, &str); 9] = [
    ("A deploy that changes nothing", "every upgrade changes the value `step`"),
    ("A deploy with no values", "every upgrade gives values"),
    ("What the chart no longer has", "it gives --prune, and an upgrade that fails drops nothing"),
    ("An install whose pre-hook failed", "only upgrades fail"),
    ("The hooks before one that failed", "beside `hook-succeeded`, the failing hook runs first"),
    ("What hooks have left", "hooks' objects are not compared after a removal"),
    ("The CRDs in `crds/`", "its charts have none; `crds.rs` tests them"),
    ("A mistyped or repeated field", "its charts have none"),
    ("A random value with no `lookup`", "its charts have none"),
];
const STEPS: u32 = 7;
const EVENTS: [&str; 8] = [
    "pre-install",
    "post-install",
    "pre-upgrade",
    "post-upgrade",
    "pre-rollback",
    "post-rollback",
    "pre-delete",
    "post-delete",
];

#[test]
fn the_manual_lists_just_the_intended_differences() {
    let manual = include_str!("../../../docs/sources.md");
    let table = manual.lines().skip_while(|line| !line.starts_with("| What differs from Helm"));
    let rows = table.skip(2).map_while(|row| row.strip_prefix("| ")?.split(" | ").next());
    assert_eq!(rows.collect::<Vec<_>>(), DIFFERENCES.map(|(difference, _)| difference));
}

fn random_hook(rng: &mut Rng, name: &str) -> Value {
    let mut events: Vec<&str> = EVENTS.into_iter().filter(|_| rng.u8(..3) == 0).collect();
    events.push(EVENTS[rng.usize(..EVENTS.len())]);
    events.sort();
    events.dedup();
    let events = events.join(",");
    let object = match rng.u8(..3) {
        0 => config(name, json!({"step": "{{ .Values.step }}"})).annotated("helm.sh/hook", &events),
        _ => hook(name, &events),
    };
    let object = object.annotated("helm.sh/hook-weight", &rng.i8(-2..3).to_string());
    match rng.choice(["", "before-hook-creation", "before-hook-creation,hook-succeeded"]) {
        Some("") | None => object,
        Some(policy) => object.annotated("helm.sh/hook-delete-policy", policy),
    }
}

/// Returns the chart's files, and whether it has a dependency that `charts/` lacks.
fn random_chart(rng: &mut Rng) -> (BTreeMap<String, String>, bool) {
    let mut files = BTreeMap::new();
    let is_vendored = rng.bool();
    let (sub, repository) =
        if is_vendored { ("c/charts/sub", "") } else { ("sub", "file://../sub") };
    let dependency =
        json!({"name": "sub", "version": "^1", "repository": repository, "condition": "sub.on"});
    let chart =
        json!({"apiVersion": "v2", "name": "c", "version": "1.0.0", "dependencies": [dependency]});
    files.insert("c/Chart.yaml".to_owned(), chart.to_string());
    files.insert(
        format!("{sub}/Chart.yaml"),
        "{apiVersion: v2, name: sub, version: 1.2.0}".to_owned(),
    );
    for (folder, name) in [("c", "app"), (sub, "of-sub")] {
        let first = format!(
            r#"dig "data" "first" .Release.Revision (lookup "v1" "ConfigMap" .Release.Namespace "{name}")"#
        );
        let expressions = [
            ("step", ".Values.global.step"),
            ("revision", ".Release.Revision"),
            ("upgrade", ".Release.IsUpgrade"),
            ("first", &first),
            ("txt", r#".Files.Get "a.txt""#),
            ("ini", r#".Files.Get "b.ini""#),
        ];
        files.insert(format!("{folder}/templates/{name}.yaml"), printing(name, &expressions));
        files.insert(format!("{folder}/a.txt"), "text".to_owned());
        files.insert(format!("{folder}/b.ini"), "ini".to_owned());
        let ignored = ["*.txt", "*.ini", "# nothing"][rng.usize(..3)];
        files.insert(format!("{folder}/.helmignore"), ignored.to_owned());
    }
    for slot in 0..3 {
        let mut object = config(&format!("part-{slot}"), json!({"step": "{{ .Values.step }}"}));
        if rng.u8(..4) == 0 {
            object = object.annotated("helm.sh/resource-policy", "keep");
        }
        let template = format!("{{{{ if .Values.part{slot} }}}}\n{object}\n{{{{ end }}}}");
        files.insert(format!("c/templates/part-{slot}.yaml"), template);
    }
    let hooks: Vec<Value> = (0..3).map(|slot| random_hook(rng, &format!("hook-{slot}"))).collect();
    files.insert("c/templates/hooks.yaml".to_owned(), bundle(&hooks));
    let weight = if bundle(&hooks).contains("hook-succeeded") { -3 } else { rng.i8(-2..3) };
    let failing = manual(hook("failing", "{{ .Values.fails }}-upgrade"))
        .with("spec.activeDeadlineSeconds", 1)
        .annotated("helm.sh/hook-weight", &weight.to_string())
        .annotated("helm.sh/hook-delete-policy", "hook-failed");
    let template = format!("{{{{ if .Values.fails }}}}\n{failing}\n{{{{ end }}}}");
    files.insert("c/templates/failing.yaml".to_owned(), template);
    (files, !is_vendored)
}

/// The ConfigMaps with their data, and the Jobs.
fn cluster(t: &Case, with_hooks: bool) -> BTreeMap<String, Value> {
    let objects = t.list("ConfigMap").into_iter().chain(t.list("Job"));
    let counted = objects.filter(|it| {
        it.at("/metadata/deletionTimestamp").is_null()
            && it.name() != "kube-root-ca.crt"
            && (with_hooks || it.annotation("helm.sh/hook").is_none())
    });
    counted.map(|it| (it.name().to_owned(), it.at("/data").clone())).collect()
}

/// The hooks' Jobs, in the order in which they were created, and where the application was written.
fn story(t: &Case) -> Vec<String> {
    let mut story = take_story(t);
    story.dedup_by(|a, b| a == "app" && b == "app");
    story
}

struct Rivals {
    ours: Case,
    helms: Case,
    path: std::ffi::OsString,
    helm: std::path::PathBuf,
}

impl Rivals {
    fn helm(&self, arguments: &[&str]) -> Run {
        self.helms.program(&self.helm).args(arguments).args(&["-n", "$NS"]).run()
    }

    fn slipway(&self, arguments: &[&str]) -> Run {
        self.ours.command(arguments).env("PATH", &self.path).run()
    }

    fn assert_agree(&self, with_hooks: bool, what: &str) {
        assert_eq!(story(&self.ours), story(&self.helms), "the order of hooks and writes, {what}");
        assert_eq!(cluster(&self.ours, with_hooks), cluster(&self.helms, with_hooks), "{what}");
    }
}

fn compare_lives(seed: u64, is_helm_3: bool) {
    let folder = if is_helm_3 { tools::chart_tools() } else { tools::folder() };
    let rivals = Rivals {
        ours: in_namespace("judged"),
        helms: in_namespace("judge"),
        path: path_with_chart_tools(is_helm_3),
        helm: folder.or_fail().join("helm"),
    };
    let rng = &mut Rng::with_seed(seed);
    let (files, lacks_dependency) = random_chart(rng);
    for (name, text) in &files {
        rivals.ours.file(name, text);
        rivals.helms.file(name, text);
    }
    if lacks_dependency {
        rivals.helm(&["dependency", "build", "c"]).succeeds();
    }
    let mut chart = "c".to_owned();
    if rng.bool() {
        rivals.helm(&["package", "c"]).succeeds();
        chart = rivals.helms.folder().join("c-1.0.0.tgz").display().to_string();
    }

    // The revisions that have succeeded, each with what it has of the parts.
    let (mut good, mut live, mut parts) = (BTreeMap::new(), 0, String::new());
    for step in 1..=STEPS {
        let targets: Vec<u32> = good.keys().copied().filter(|target| *target != live).collect();
        if let Some(target) = rng.choice(targets).filter(|_| rng.u8(..3) == 0) {
            rivals.helm(&["rollback", "app", &target.to_string()]).succeeds();
            rivals.slipway(&["rollback", "$STACK", &target.to_string(), "--prune"]).succeeds();
            live = target;
            parts = String::clone(&good[&target]);
            rivals.assert_agree(true, &format!("seed {seed}, rollback {step} to {target}"));
            continue;
        }
        let fails =
            rng.choice(["pre", "post", "", "", ""]).filter(|_| step > 1).unwrap_or_default();
        if fails.is_empty() {
            parts = ["part0", "part1", "part2", "sub.on"]
                .map(|it| format!("{it}={}", rng.bool()))
                .join(",");
        }
        let set = format!("--set=step={step},global.step={step},fails={fails},{parts}");
        let exit = i32::from(!fails.is_empty());
        rivals.helm(&["upgrade", "--install", "app", &chart, &set]).exits(exit);
        let deploy = [
            "deploy",
            "$STACK",
            "-n",
            "$NS",
            "--release-name=app",
            "--chart",
            &chart,
            &set,
            "--prune",
        ];
        rivals.slipway(&deploy).exits(exit);
        live = if fails == "pre" { live } else { step };
        good.extend(fails.is_empty().then(|| (step, parts.clone())));
        rivals.assert_agree(true, &format!("seed {seed}, {set}"));
    }
    rivals.helm(&["uninstall", "app"]).succeeds();
    let teardown = rivals.slipway(&["teardown", "$STACK", "--yes", "-ojson"]).json();
    assert_eq!(teardown["ok"], true, "{teardown}");
    rivals.assert_agree(false, &format!("seed {seed}, removal"));
}

fn seeds(usual: &[u64]) -> Vec<u64> {
    let given = std::env::var("SLIPWAY_TEST_SEED").ok();
    given.map_or(usual.to_vec(), |seeds| seeds.split(',').map(|it| it.parse().or_fail()).collect())
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn random_charts_do_what_they_do_under_helm_4() {
    for seed in seeds(&[1, 2, 3]) {
        compare_lives(seed, false);
    }
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn random_charts_do_what_they_do_under_helm_3() {
    for seed in seeds(&[4]) {
        compare_lives(seed, true);
    }
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_range_means_what_it_means_to_helm() {
    let t = in_namespace("ranges");
    for version in
        ["0.1.0", "0.2.0", "1.0.0-rc.1", "1.0.0", "1.1.0", "1.2.0", "1.3.0-beta.2", "2.0.0-rc.1"]
    {
        package_chart(&t, version);
    }
    let _site = serve_site(&t);
    let rng = &mut Rng::with_seed(seeds(&[1])[0]);
    let mut term = || {
        let operator = ["", "=", "!=", ">", ">=", "<", "<=", "~", "^"][rng.usize(..9)];
        let version =
            ["1", "0.1", "1.1.0", "1.2.0", "1.x", "1.0.0-0", "2.0.0-0", "v1.0"][rng.usize(..8)];
        format!("{operator}{version}")
    };
    let random: Vec<String> =
        [", ", " || ", " "].repeat(5).iter().map(|joint| term() + joint + &term()).collect();
    let known = [">=1.0.0, !=1.2.0", "^1.0.0-0", "1.0 - 1.1", "*", "1.x.y", "latest", ">>1"]
        .map(String::from);
    for range in known.iter().chain(&random) {
        let helms = t.helm(&["show", "chart", "team/app", "--version", range]).stdout;
        let helms = helms.lines().find_map(|line| line.strip_prefix("version: "));
        let plan = t
            .slipway(&[
                "plan",
                "$STACK",
                "-n",
                "$NS",
                "--chart",
                "team/app",
                "--chart-version",
                range,
                "-ojson",
            ])
            .json();
        let changes = plan.items("/objects/0/changes").iter();
        let ours = changes
            .filter(|it| it.text_or_empty("/path").ends_with("data.version"))
            .find_map(|it| it.text("/to"));
        assert_eq!(ours, helms, "{range}: {plan}");
        assert!(ours.is_some() || plan["error"]["code"] == "InvalidInput", "{range}: {plan}");
    }
}
