//! Tests of the fields that a Nexus endpoint accepts from its callers.

use super::*;
use crate::Input;
use crate::failure::Code;
use crate::input::{DeployInput, RollbackInput, TeardownInput};
use crate::schema;

fn endpoint(escapes: bool) -> NexusEndpoint {
    let settings = json!({
        "task-queue": "queue-a", "context": "a", "record-namespace": "team-a", "escapes": escapes,
    });
    serde_json::from_value(settings).unwrap()
}

fn bound(workflow: &str, input: Value, escapes: bool) -> Result<Value, Failure> {
    bind(workflow, input, &endpoint(escapes), &Settings::default())
}

fn names(rules: &[FieldRules]) -> Vec<&str> {
    rules.iter().copied().flatten().map(|(name, _)| *name).collect()
}

/// Returns the fields of `schema` that `rule` does not list, at any depth.
fn unjudged(rule: FieldRule, schema: &Value, root: &Value) -> Vec<String> {
    if let Some(pointer) = schema["$ref"].as_str() {
        return unjudged(rule, root.pointer(&pointer[1..]).unwrap(), root);
    }
    if let Some(choices) = schema["anyOf"].as_array() {
        return choices.iter().flat_map(|choice| unjudged(rule, choice, root)).collect();
    }
    match rule {
        Each(rule) => unjudged(*rule, &schema["items"], root),
        Object(rules) => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            let one = |(name, field): (&String, &Value)| match rules
                .iter()
                .copied()
                .flatten()
                .find(|(listed, _)| listed == name)
            {
                Some((_, rule)) => unjudged(*rule, field, root),
                None => vec![name.clone()],
            };
            fields.flat_map(one).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn someone_has_judged_every_public_field() {
    let schemas = schema::all();
    for workflow in api::workflow::ALL {
        let rules = if workflow.name == workflow::BATCH { BATCH } else { ONE_STACK };
        let schema = &schemas[workflow.name];
        assert_eq!(unjudged(Object(rules), schema, schema), [""; 0], "{}", workflow.name);
    }
}

#[test]
fn every_field_that_the_schemas_leave_out_is_refused_as_internal() {
    let input = json!({"stack": "web"});
    let deploy = DeployInput::parse(&json!({"stack": "web", "source": {"revision": 1}}));
    let all = [
        (workflow::DEPLOY, deploy.unwrap().all_fields()),
        (workflow::TEARDOWN, TeardownInput::parse(&input).unwrap().all_fields()),
        (workflow::ROLLBACK, RollbackInput::parse(&input).unwrap().all_fields()),
    ];
    let schemas = schema::all();
    for (workflow, fields) in all {
        for name in fields.keys() {
            let is_public = schemas[workflow]["properties"][name].is_object();
            assert_eq!(names(&[INTERNAL_FIELDS]).contains(&name.as_str()), !is_public, "{name}");
        }
    }
}

#[test]
fn an_input_is_aimed_at_the_endpoint() {
    let aim = json!({"context": "a", "recordNamespace": "team-a", "endpoint": "queue-a"});
    let deploy = bound(workflow::DEPLOY, json!({"stack": "web", "takeOver": false}), false);
    let batch = json!({"stacks": [{"name": "web", "context": null}]});
    let batch = bound(workflow::BATCH, batch, false).unwrap();
    let list = bound("slipway.List", Value::Null, false);
    for target in [&deploy.unwrap(), &batch["stacks"][0], &list.unwrap()] {
        for (name, value) in aim.as_object().unwrap() {
            assert_eq!(target[name], *value, "{target}");
        }
    }
}

#[test]
fn an_input_that_reaches_beyond_the_endpoint_is_refused() {
    let beyond = [
        json!({"context": "b"}),
        json!({"recordNamespace": "team-b"}),
        json!({"dependsOn": ["db", "team-b/db"]}),
        json!({"ignoreDependant": ["team-b/web"]}),
        json!({"endpoint": "queue-b"}),
        json!({"approved": "sha256:00"}),
    ];
    let in_batch = |stack: &Value| json!({"stacks": [{"name": "a"}, stack]});
    let batches = beyond.iter().map(in_batch).chain([
        in_batch(&json!({"contexts": ["a", "b"]})),
        in_batch(&json!({"taskQueue": "other"})),
        json!({"stages": [{"name": "a", "verify": {"workflow": "a", "taskQueue": "slipway"}}]}),
        json!({"resume": [{"name": "a", "context": "b"}]}),
        json!({"continued": [{}]}),
    ]);
    let inputs =
        beyond.iter().cloned().chain([json!({"allContexts": true}), json!({"stuck": true})]);
    let inputs = inputs.map(|input| (workflow::DEPLOY, input));
    for (workflow, input) in inputs.chain(batches.map(|input| (workflow::BATCH, input))) {
        let refusal = bound(workflow, input.clone(), true).unwrap_err();
        assert_eq!(refusal.code, Code::NotAllowed, "{input}");
    }
}

#[test]
fn a_list_cannot_stand_for_an_object_and_an_unlisted_field_is_refused() {
    let verify = json!({"workflow": "a", "taskQueue": "b"});
    for input in [
        json!({"stages": [["a", false, null, null, verify]]}),
        json!([1, 0, [{"name": "a"}]]),
        json!({"stacks": [{"name": "a", "source": {"chart": {"ref": "a", "new": 1}}}]}),
    ] {
        let refusal = bound(workflow::BATCH, input.clone(), true).unwrap_err();
        assert_eq!(refusal.code, Code::InvalidInput, "{input}");
    }
}

#[test]
fn an_escape_needs_the_endpoint_to_allow_it() {
    for name in names(&[ESCAPES]).into_iter().chain(["from"]) {
        let input = json!({name: ["web"]});
        assert!(bound(workflow::TEARDOWN, input.clone(), true).is_ok(), "{name}");
        assert_eq!(bound(workflow::TEARDOWN, input, false).unwrap_err().code, Code::NotAllowed);
    }
    assert!(bound(workflow::ADOPT, json!({"from": "namespace:a", "preview": true}), false).is_ok());
    let repeated = json!({"stack": "web", "takeOver": true});
    assert!(check_repeat(&repeated, Some(&endpoint(true))).is_ok());
    assert!(check_repeat(&repeated, Some(&endpoint(false))).is_err());
    assert!(check_repeat(&repeated, None).is_err());
}
