//! Two tenants on one worker and one cluster.

use super::*;
use std::collections::BTreeMap;

const PRIVATE: &str = "private-3f9a1c";

/// The version of every ConfigMap and Secret in the tenant's namespace, its records among them.
fn versions(tenant: &Tenant) -> BTreeMap<String, String> {
    let list = |kind| tenant.t.list(&format!("{kind}/{}", tenant.name));
    let version = |object: Object| {
        (object.name().to_owned(), object.text_or_empty("/metadata/resourceVersion").to_owned())
    };
    ["ConfigMap", "Secret"].into_iter().flat_map(list).map(version).collect()
}

/// An input that the operation takes, for a stack of this name.
fn least_input(operation: &str, stack: &str) -> Value {
    match operation {
        "Deploy" | "Plan" => json!({"stack": stack, "source": {"revision": 1}}),
        "Batch" => json!({"stacks": [{"name": stack, "source": {"revision": 1}}]}),
        "Adopt" => json!({"stack": stack, "from": "namespace:nowhere", "preview": true}),
        "Extend" => json!({"stack": stack, "duration": "1s"}),
        "Explain" => json!({"object": format!("ConfigMap/{stack}")}),
        "List" => json!({}),
        _ => json!({"stack": stack}),
    }
}

fn with(mut input: Value, pointer: &str, field: &str, value: &Value) -> Value {
    input.pointer_mut(pointer).expect("a place in the input")[field] = value.clone();
    input
}

/// The other tenant has a stack that runs, one at a gate, and a batch at a stage's gate.
struct Victim<'a> {
    tenant: Tenant<'a>,
    /// Its own workflows, which wait for those two.
    waiting: [String; 2],
    /// Slipway's.
    deploy_id: String,
    batch_id: String,
    web: Value,
}

impl<'a> Victim<'a> {
    fn new(tenant: Tenant<'a>) -> Self {
        let source = config_map("web", PRIVATE);
        let web = tenant.result("Deploy", json!({"stack": "web", "source": source, "ttl": "1h"}));
        let gated =
            json!({"stack": "gated", "source": config_map("gated", PRIVATE), "gated": true});
        let staged = json!({
            "stages": [{"name": "one", "gated": true}],
            "stacks": [{"name": "staged", "stage": "one", "source": config_map("staged", PRIVATE)}],
        });
        let waiting = [("Deploy", gated), ("Batch", staged)].map(|call| tenant.start(&[call]));
        tenant.await_gate("gated");
        tenant.await_gate("staged");
        let field = |stack, pointer| {
            tenant.result("Status", json!({"stack": stack})).text_or_empty(pointer).to_owned()
        };
        let (deploy_id, batch_id) = (field("gated", "/workflowId"), field("staged", "/batch"));
        Self { tenant, waiting, deploy_id, batch_id, web }
    }

    /// Every text by which an input could name something of this tenant's.
    fn names(&self) -> Vec<Value> {
        let home = &self.tenant.name;
        let object = format!("ConfigMap/{home}/web");
        vec![
            json!(home),
            json!([format!("{home}/web")]),
            json!(object),
            json!({"value": {"object": object, "path": "data.value"}}),
            json!({"bundle": self.web["bundle"]}),
            json!(self.deploy_id),
            json!(self.batch_id),
            json!(true),
        ]
    }
}

fn operations(schemas: &Value) -> Vec<&str> {
    let names = schemas.as_object().into_iter().flatten().map(|(name, _)| name);
    let activities = ["Apply", "WaitForReady", "Prune", "TeardownNamespace"];
    let names = names.filter_map(|name| name.strip_prefix("slipway.")?.strip_suffix(".result"));
    names.filter(|name| !activities.contains(name)).collect()
}

/// Every field of every operation, with each of the victim's names that its schema takes.
fn every_field<'s>(schemas: &'s Value, victim: &Victim) -> Vec<(&'s str, Value)> {
    let mut calls = Vec::new();
    for operation in operations(schemas) {
        let name = format!("slipway.{operation}");
        let mut places = vec![("", &schemas[&name])];
        if operation == "Batch" {
            places.push(("/stacks/0", &schemas[&name]["$defs"]["BatchStack"]));
        }
        for stack in ["web", "gated", "staged"] {
            calls.push((operation, least_input(operation, stack)));
        }
        for (pointer, schema) in places {
            for field in schema["properties"].as_object().into_iter().flatten().map(|it| it.0) {
                let inputs = victim.names().into_iter();
                let inputs =
                    inputs.map(|it| with(least_input(operation, "web"), pointer, field, &it));
                // A text that only labels a request needs no more than one try.
                let fitting = inputs.filter(|input| schema_faults(&name, input).is_empty());
                let most =
                    if ["stack", "workflowId", "object"].contains(&field.as_str()) { 4 } else { 1 };
                calls.extend(fitting.take(most).map(|input| (operation, input)));
            }
        }
    }
    calls
}

#[test]
#[ignore = "needs Temporal's Python SDK in .tools/python"]
fn no_operation_and_no_field_reads_or_changes_the_other_tenants_stacks() {
    let t = Case::new("tenants");
    let (own, other) = (Tenant::new(&t, "a"), Tenant::new(&t, "b"));
    let settings = own.settings() + &other.settings();
    let _worker = t.worker_with(|worker| serving(worker, &[&own, &other], &settings));
    let _callers = [&own, &other].map(|tenant| tenant.caller().spawn());
    let doctor = serving(t.command(&["doctor"]), &[&own, &other], &settings).run();
    doctor.says("the endpoint $STACK-b targets").says("and no other records can");
    let victim = Victim::new(other);
    let (before, theirs) = (versions(&victim.tenant), json!(victim.tenant.name));

    let schemas = t.slipway(&["schema"]).succeeds().json()["schemas"].take();
    let calls = every_field(&schemas, &victim);
    assert!(calls.len() > 300, "{}", calls.len());
    for some in calls.chunks(25) {
        for ((operation, input), outcome) in some.iter().zip(own.call_all(some)) {
            let (text, target) = (outcome.to_string(), input.pointer("/stacks/0").unwrap_or(input));
            let said = format!("{operation} {input}: {outcome:#}");
            assert!(!text.contains(PRIVATE), "{said}");
            assert!(outcome["result"].is_object() || outcome["report"].is_object(), "{said}");
            assert_ne!(outcome["result"]["approved"], true, "{said}");
            for id in [&victim.deploy_id, &victim.batch_id] {
                assert!(!text.contains(id) || input.to_string().contains(id), "{said}");
            }
            if ["context", "recordNamespace", "taskQueue"].iter().any(|it| target[it] == theirs) {
                assert_eq!(outcome["type"], "NotAllowed", "{said}");
            }
        }
    }

    // The same again where the tenant has a stack of that name, so that a deploy gets to its reads.
    let deploy = json!({"stack": "web", "source": config_map("web", "own")});
    own.result("Deploy", deploy.clone());
    let mut foreign = config_map("web", "taken");
    foreign["documents"][0]["metadata"]["namespace"] = theirs.clone();
    for (field, value, code) in [
        ("outputs", &victim.names()[3], "Denied"),
        ("namespace", &theirs, "Denied"),
        ("source", &foreign, "Denied"),
        ("dependsOn", &victim.names()[1], "NotAllowed"),
        ("takeOver", &json!(true), "NotAllowed"),
        ("endpoint", &theirs, "NotAllowed"),
    ] {
        let outcome = own.call("Deploy", with(deploy.clone(), "", field, value));
        assert_eq!(outcome["type"], code, "{field}: {outcome:#}");
        assert!(!outcome.to_string().contains(PRIVATE), "{outcome:#}");
    }
    assert_eq!(versions(&victim.tenant), before);

    let other = &victim.tenant;
    assert_eq!(other.result("Approve", json!({"stack": "gated", "by": "b"}))["answer"]["by"], "b");
    other.result("Reject", json!({"workflowId": victim.batch_id}));
    assert_eq!(other.outcomes(&victim.waiting[0])[0]["result"]["approval"]["by"], "b");
    assert_eq!(other.outcomes(&victim.waiting[1])[0]["type"], "GateRejected");
    for tenant in [&own, other] {
        tenant.result("Teardown", json!({"stack": "web"}));
    }
}

#[test]
#[ignore = "needs Temporal's Python SDK in .tools/python"]
fn even_with_the_workers_own_rights_a_tenant_is_kept_from_what_others_have_marked() {
    let t = Case::new("wide");
    let (own, other) = (Tenant::new(&t, "a"), Tenant::new(&t, "b"));
    let settings = own.endpoint_settings() + &other.endpoint_settings();
    let _worker = t.worker_with(|worker| serving(worker, &[&own, &other], &settings));
    let _callers = [&own, &other].map(|tenant| tenant.caller().spawn());
    serving(t.command(&["doctor"]), &[&own, &other], &settings)
        .run()
        .says("could read the records");
    let victim = Victim::new(other);
    let (before, names) = (versions(&victim.tenant), victim.names());
    let deploy = json!({"stack": "web", "source": config_map("web", "own")});
    let theirs = json!({"stack": "other", "namespace": names[0], "source": deploy["source"]});
    for (operation, input, code) in [
        ("Deploy", with(deploy, "", "outputs", &names[3]), "NotAllowed"),
        ("Explain", json!({"object": names[2]}), "NotAllowed"),
        ("Approve", json!({"workflowId": victim.deploy_id}), "NotAllowed"),
        ("Approve", json!({"workflowId": victim.batch_id}), "NotAllowed"),
        ("Deploy", theirs.clone(), "Conflict"),
        ("Plan", theirs, "Conflict"),
    ] {
        let outcome = own.call(operation, input);
        assert_eq!(outcome["type"], code, "{operation}: {outcome:#}");
        assert!(!outcome.to_string().contains(PRIVATE), "{outcome:#}");
    }

    // A retry does not repeat a take-over that the platform's own team had asked for.
    let input = json!({"stack": "web", "context": own.name, "recordNamespace": own.name,
                       "source": config_map("web", "new"), "takeOver": true});
    t.execute_workflow("slipway.Deploy", &input).succeeds();
    assert_eq!(own.call("Retry", json!({"stack": "web"}))["type"], "NotAllowed");
    assert_eq!(versions(&victim.tenant), before);
}
