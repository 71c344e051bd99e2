//! Callers in other Temporal namespaces, each behind a Nexus endpoint of its own.

mod delivery;
mod examples;
mod isolation;
mod sources;

use crate::production::in_repository;
use crate::production::python::python;
use slipway_tests::harness::*;

/// A team. Its name is that of its Temporal namespace, endpoint, task queue, context and namespace.
struct Tenant<'a> {
    t: &'a Case,
    name: String,
}

impl<'a> Tenant<'a> {
    /// Its user is the admin of its own namespace, and of nothing else.
    fn new(t: &'a Case, letter: &str) -> Self {
        let name = t.expand(&format!("$STACK-{letter}"));
        t.apply(&format!(
            "{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}
---
{{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {{name: team, namespace: {name}}},
 roleRef: {{kind: ClusterRole, name: admin}}, subjects: [{{kind: User, name: {name}}}]}}"
        ));
        t.temporal(&["operator", "namespace", "create", "--namespace", &name]).succeeds();
        let create = ["operator", "nexus", "endpoint", "create", "--target-namespace=default"];
        let create = t.program("temporal").args(&create);
        create.args(&["--name", &name, "--target-task-queue", &name]).run().succeeds();
        Self { t, name }
    }

    fn endpoint_settings(&self) -> String {
        let name = &self.name;
        format!(
            "[[nexus]]\ntask-queue = '{name}'\ncontext = '{name}'\nrecord-namespace = '{name}'\n"
        )
    }

    fn settings(&self) -> String {
        format!("[contexts.{0}]\nimpersonate = '{0}'\n{1}", self.name, self.endpoint_settings())
    }

    fn caller(&self) -> Invocation<'a> {
        let caller = python(self.t, "tests/e2e/nexus/caller.py").args(&[&self.name]);
        caller.env("PYTHONPATH", in_repository("examples/python"))
    }

    /// `temporal workflow VERB`, in its own namespace.
    fn workflow(&self, verb: &str, id: &str) -> Invocation<'a> {
        let command = self.t.program("temporal").args(&["workflow", verb, "-ojson"]);
        command.args(&["--namespace", &self.name, "--workflow-id", id])
    }

    /// Starts a workflow that makes these calls, and returns its id.
    fn start(&self, calls: &[(&str, Value)]) -> String {
        let id = format!("calls-{:08x}", fastrand::u32(..));
        let file = self.t.file(&format!("{id}.json"), &json!(calls).to_string());
        let endpoint = self.t.file("endpoint.json", &json!(self.name).to_string());
        let start = self.workflow("start", &id).args(&["--type=Calls", "--task-queue=caller"]);
        start.args(&["--input-file", &endpoint, "--input-file", &file]).run().succeeds();
        id
    }

    fn outcomes(&self, id: &str) -> Vec<Value> {
        let ended = self.workflow("result", id).run().succeeds().json();
        serde_json::from_str(ended.text_or_empty("/result")).or_fail()
    }

    /// Each outcome has a `result`, or else a failure's `type` and `report`.
    fn call_all(&self, calls: &[(&str, Value)]) -> Vec<Value> {
        let outcomes = self.outcomes(&self.start(calls));
        for ((operation, _), outcome) in calls.iter().zip(&outcomes) {
            if let Some(result) = outcome.get("result") {
                assert_fits_schema(&format!("slipway.{operation}.result"), result);
            }
            if let Some(report) = outcome.get("report") {
                assert_fits_schema("result", report);
            }
        }
        outcomes
    }

    fn call(&self, operation: &str, input: Value) -> Value {
        self.call_all(&[(operation, input)]).remove(0)
    }

    #[track_caller]
    fn result(&self, operation: &str, input: Value) -> Value {
        let mut outcome = self.call(operation, input);
        assert!(outcome["result"].is_object(), "{operation}: {outcome:#}");
        outcome["result"].take()
    }

    fn await_gate(&self, stack: &str) {
        eventually("the stack waits at its gate", || {
            self.call("Status", json!({"stack": stack}))["result"]["outcome"] == "awaiting-approval"
        });
    }
}

/// Gives a worker, or `doctor`, a context for each tenant, and these settings.
fn serving<'a>(command: Invocation<'a>, tenants: &[&Tenant], settings: &str) -> Invocation<'a> {
    let access = &tenants[0].t.cluster().access;
    let contexts: Vec<_> = tenants.iter().map(|tenant| (tenant.name.as_str(), access)).collect();
    let mut kubeconfig: Value =
        serde_json::from_str(&slipway_tests::api::kubeconfig(&contexts)).or_fail();
    for (at, tenant) in tenants.iter().enumerate() {
        kubeconfig["contexts"][at]["context"]["namespace"] = json!(tenant.name);
    }
    command.kubeconfig(&kubeconfig.to_string()).settings(settings)
}

/// A source with one ConfigMap, in the tenant's own namespace.
fn config_map(name: &str, value: &str) -> Value {
    json!({"documents": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}}]})
}
