//! The manual's examples, against the schemas and against a real server.

use crate::engine::support::{Workflow, case, config_maps};
use slipway_policy::manifest::read_data;
use slipway_tests::harness::*;
use slipway_tests::repository;
use std::fs;

/// The language and the text of each fenced block of a page.
fn blocks(page: &str) -> Vec<(String, String)> {
    let text = fs::read_to_string(repository().join(page)).or_fail();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|it| it.split_once('\n')).map(|(a, b)| (a.into(), b.into())).collect()
}

fn pages() -> Vec<String> {
    let docs = fs::read_dir(repository().join("docs")).or_fail().flatten();
    let docs = docs.map(|entry| format!("docs/{}", entry.file_name().display()));
    docs.filter(|name| name.ends_with(".md")).chain(["README.md".to_owned()]).collect()
}

/// Each `--input` of a `temporal` command, with the type before it.
fn inputs_in(script: &str) -> Vec<(String, Value)> {
    let input = |command: &str| {
        let name = format!("slipway.{}", command.split_whitespace().next()?);
        let text = command.split_once("--input '")?.1.split('\'').next()?;
        Some((name, serde_json::from_str(text).or_fail()))
    };
    script.split("--type slipway.").skip(1).filter_map(input).collect()
}

/// The schema of a block of JSON or YAML. None for a manifest, or for a part of a result.
fn schema_of(document: &Value) -> Option<&'static str> {
    let fields =
        [("stage", "verify"), ("stacks", "batch"), ("source", "slipway.Deploy"), ("ok", "result")];
    fields.into_iter().find(|(field, _)| document.get(field).is_some()).map(|(_, name)| name)
}

#[test]
fn every_example_in_the_manual_fits_its_schema() {
    let settings = fs::read_to_string(repository().join("config/slipway.example.toml")).or_fail();
    let mut all = vec![("toml".to_owned(), settings.replace("\n#: ", "\n"))];
    all.extend(pages().iter().flat_map(|page| blocks(page)));
    let mut examples = Vec::new();
    for (language, text) in all {
        match language.as_str() {
            "toml" => examples.push(("settings".to_owned(), toml::from_str(&text).or_fail())),
            "sh" => examples.extend(inputs_in(&text)),
            "json" | "yaml" => {
                let document = read_data("example", text.as_bytes()).unwrap_or_default();
                examples.extend(schema_of(&document).map(|name| (name.to_owned(), document)));
            }
            _ => {}
        }
    }
    assert!(examples.len() > 15, "{}", examples.len());
    for (name, document) in examples {
        assert_fits_schema(&name, &document);
    }
}

#[test]
fn the_manuals_schedule_finds_drift() {
    let t = case("schedule");
    t.deploy(&config_maps(&["a"], "1"), &[]).succeeds();
    t.patch("ConfigMap/a", json!({"data": {"value": "edited"}}));
    let mut scripts = pages().into_iter().flat_map(|page| blocks(&page)).map(|(_, text)| text);
    let script = scripts.find(|it| it.contains("temporal schedule create")).expect("an example");
    t.program("bash").args(&["-ec", &script.replace("web", "$STACK")]).run().succeeds();
    let id = eventually("the schedule has run", || {
        let describe = ["schedule", "describe", "-ojson", "--schedule-id", "$STACK-drift"];
        let described = t.temporal(&describe).succeeds().json();
        described.text("/info/recentActions/0/startWorkflowResult/workflowId").map(str::to_owned)
    });
    assert_eq!(Workflow::named(&t, &id).result()["objects"][0]["name"], "a");
    t.temporal(&["schedule", "delete", "--schedule-id", "$STACK-drift"]).succeeds();
}
