//! Manifests, a plain Temporal client, and workers that are meant to be killed.

use base64::{Engine, engine::general_purpose::STANDARD};
use slipway_tests::harness::*;
use slipway_tests::proxy::{Request, Verdict};
use slipway_tests::stand_in::kubelet::MANUAL;
use std::sync::mpsc;

/// So that a dead worker's step soon goes to the next.
pub const QUICK_RETRIES: &str = r#"
    [profiles.long-infra]
    heartbeat-timeout = "5s"
    initial-interval = "1s"
    backoff = 1.0
    attempts = 20"#;

/// A case whose `$NS` is there already, and is not the stack's.
pub fn case(stem: &str) -> Case {
    let t = Case::new(stem);
    t.create_namespace();
    t
}

pub fn config_map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "$NS"},
           "data": {"value": value}})
}

/// A pod that is not ready until [`start_pod`] says so. The test stands in for its kubelet.
pub fn held_pod(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod",
           "metadata": {"name": name, "namespace": "$NS",
                        "annotations": {MANUAL: "true"}},
           "spec": {"containers": [{"name": "main", "image": "$IMAGE"}],
                    "schedulingGates": [{"name": "example.com/held"}]}})
}

pub fn start_pod(t: &Case, name: &str) {
    let ready = json!([{"type": "Ready", "status": "True"}]);
    set_pod_status(t, name, json!({"phase": "Running", "conditions": ready}));
}

pub fn fail_pod(t: &Case, name: &str) {
    set_pod_status(t, name, json!({"phase": "Failed", "reason": "Evicted", "message": "no room"}));
}

fn set_pod_status(t: &Case, name: &str, status: Value) {
    let pod = format!("Pod/{name}");
    t.await_object(&pod, |_| true);
    t.patch_status(&pod, status);
}

pub fn manifest(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

/// ConfigMaps with these names, all with one value.
pub fn config_maps(names: &[&str], value: &str) -> String {
    manifest(&names.iter().map(|name| config_map(name, value)).collect::<Vec<_>>())
}

#[track_caller]
pub fn value_of(t: &Case, name: &str) -> String {
    t.get(&format!("ConfigMap/{name}")).text_or_empty("/data/value").to_owned()
}

/// One text field of each item of a list.
pub fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.items("").iter().map(|item| item[field].as_str().unwrap_or_default()).collect()
}

/// `slipway VERB $STACK -o json`, which must succeed.
#[track_caller]
pub fn shown(t: &Case, verb: &str) -> Value {
    t.slipway(&[verb, "$STACK", "-o", "json"]).succeeds().json()
}

/// Runs the suggested command that holds this text.
#[track_caller]
pub fn suggested<'a>(t: &'a Case, result: &Value, text: &str) -> Invocation<'a> {
    let mut commands = result.items("/next").iter().filter_map(Value::as_str);
    let command = commands.find(|command| command.contains(text));
    let command = command.unwrap_or_else(|| panic!("no {text} is suggested in {result:#}"));
    t.command(&command.split(' ').skip(1).collect::<Vec<_>>())
}

pub fn quick_worker(t: &Case) -> Running {
    t.worker_with(|worker| worker.settings(QUICK_RETRIES))
}

/// Runs `begin`, kills the worker as it sends a request of this kind, and starts another worker.
pub fn kill_worker_at<T>(
    t: &Case,
    is_fatal: fn(&Request) -> bool,
    begin: impl FnOnce() -> T,
) -> (T, Running) {
    let (proxy, (reached, wait)) = (t.proxy(), mpsc::channel());
    proxy.on_request(move |request| {
        if request.is_write() && is_fatal(request) {
            reached.send(()).map_or(Verdict::Disconnect, |()| Verdict::Hang)
        } else {
            Verdict::Pass
        }
    });
    let doomed = t.worker_with(|worker| worker.settings(QUICK_RETRIES).access(&proxy.access));
    let begun = begin();
    eventually("the worker sends the request", || wait.try_recv().is_ok());
    doomed.kill();
    (begun, quick_worker(t))
}

/// A workflow, driven by the `temporal` program alone.
pub struct Workflow<'a> {
    t: &'a Case,
    id: String,
    /// Its type and its input, if the test has started it.
    started: Option<(String, Value)>,
}

impl<'a> Workflow<'a> {
    #[track_caller]
    pub fn start(t: &'a Case, name: &str, input: &Value) -> Self {
        let workflow = Self::named(t, &format!("$STACK-{:08x}", fastrand::u32(..)));
        let (queue, input) = (t.task_queue(), input.to_string());
        workflow.call(&["start", "--task-queue", queue, "--type", name, "-i", &input]).succeeds();
        let input = serde_json::from_str(&t.expand(&input)).or_fail();
        Self { started: Some((name.to_owned(), input)), ..workflow }
    }

    /// Starts it as Slipway itself would, with fields that the public schema lacks.
    #[track_caller]
    pub fn start_internally(t: &'a Case, name: &str, input: &Value) -> Self {
        Self { started: None, ..Self::start(t, name, input) }
    }

    pub fn named(t: &'a Case, id: &str) -> Self {
        Self { t, id: id.to_owned(), started: None }
    }

    pub fn call(&self, arguments: &[&str]) -> Run {
        let command = self.t.program("temporal").args(&["workflow"]).args(arguments);
        command.args(&["--workflow-id", &self.id, "--output=json"]).run()
    }

    /// Asks the `progress` query until the answer passes the check.
    #[track_caller]
    pub fn await_progress(&self, check: impl Fn(&Value) -> bool) -> Value {
        eventually("the workflow has got that far", || {
            let answer = self.call(&["query", "--name", "progress"]).stdout;
            let answer: Value = serde_json::from_str(&answer).ok()?;
            Some(answer["queryResult"][0].clone()).filter(&check)
        })
    }

    #[track_caller]
    pub fn await_gate(&self) -> Value {
        self.await_progress(|progress| progress["gate"].is_string())
    }

    /// The events of its latest run.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        self.call(&["show"]).succeeds().json().items("/events").to_vec()
    }

    /// Resets it, so that the workflow task which made the last event of this type runs again.
    #[track_caller]
    pub fn reset_before(&self, event_type: &str) {
        let events = self.events();
        let is = |event: &Value, kind: &str| event["eventType"] == format!("EVENT_TYPE_{kind}");
        let made = events.iter().rposition(|event| is(event, event_type)).expect("no such event");
        let task = events[..=made].iter().rfind(|event| is(event, "WORKFLOW_TASK_COMPLETED"));
        let id = task.expect("no workflow task").text_or_empty("/eventId");
        let reset = ["workflow", "reset", "--reason", "test", "--event-id", id, "-w", &self.id];
        self.t.program("temporal").args(&reset).run().succeeds();
    }

    pub fn answer(&self, update: &str, answer: &Value) -> Run {
        self.call(&["update", "execute", "--name", update, "--input", &answer.to_string()])
    }

    #[track_caller]
    pub fn result(&self) -> Value {
        self.checked(self.call(&["result"]).succeeds())
    }

    #[track_caller]
    fn checked(&self, ended: Run) -> Value {
        let result = ended.json()["result"].take();
        if let Some((name, input)) = &self.started {
            assert_fits_schema(name, input);
            assert_printed_result_fits(name, &result);
        }
        result
    }

    /// Its report, whether it succeeds or fails.
    #[track_caller]
    pub fn report(&self) -> Value {
        let ended = self.call(&["result"]);
        if ended.status.success() { self.checked(ended) } else { self.failed().1 }
    }

    /// The report in the details of its failure, which must be of this type.
    #[track_caller]
    pub fn failure(&self, code: &str) -> Value {
        let (actual, report) = self.failed();
        assert_eq!(actual, code, "{report:#}");
        report
    }

    /// The type of its failure, and the report.
    #[track_caller]
    fn failed(&self) -> (String, Value) {
        let history = self.call(&["show", "--follow"]).json();
        let last = history.items("/events").last().cloned().unwrap_or_default();
        let failure =
            last.at("/workflowExecutionFailedEventAttributes/failure/applicationFailureInfo");
        assert!(failure.is_object(), "it did not fail with a report: {last:#}");
        let encoded = failure.text_or_empty("/details/payloads/0/data");
        let report = serde_json::from_slice(&STANDARD.decode(encoded).or_fail()).or_fail();
        assert_fits_schema("result", &report);
        (failure.text_or_empty("/type").to_owned(), report)
    }
}

/// Starts the command with `--detach`.
#[track_caller]
pub fn detached<'a>(t: &'a Case, command: Invocation) -> Workflow<'a> {
    let started = command.args(&["--detach", "-o", "json"]).run().succeeds().json();
    Workflow::named(t, started.text_or_empty("/workflowId"))
}

/// The timer that the deploy of this report has set.
pub fn timer<'a>(t: &'a Case, report: &Value) -> Workflow<'a> {
    let deploy = Workflow::named(t, report.text_or_empty("/workflowId"));
    let described = deploy.call(&["describe"]).succeeds().json();
    let run = described.text_or_empty("/workflowExecutionInfo/execution/runId");
    Workflow::named(t, &format!("{}-expiry-{run}", report.text_or_empty("/stack")))
}

/// The head of a record, from its Secret. Null if this is anything else.
pub fn head_in(secret: &impl JsonFields) -> Value {
    let stored = STANDARD.decode(secret.text_or_empty("/data/head")).unwrap_or_default();
    serde_json::from_slice(&stored).unwrap_or_default()
}

/// The Secrets of a stack's record.
pub fn record_of(t: &Case, stack: &str) -> Vec<Object> {
    let (stack, mut secrets) = (t.expand(stack), t.list("Secret/slipway-system"));
    secrets.retain(|secret| secret.label("slipway.dev/record-of") == Some(&stack));
    secrets
}
