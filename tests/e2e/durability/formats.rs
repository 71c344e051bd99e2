//! What a release stored opens in every later one, and what a later one stored is refused.

use super::*;
use crate::engine::support::{column, head_in};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use slipway_policy::identity::Digest;
use slipway_policy::record::HEAD_FORMAT;
use slipway_tests::sandbox::AuditLog;
use std::cell::RefCell;

/// The Secrets of a stack `kept` with two revisions, whose second declares ConfigMap `two` only.
const FORMAT_1: &str = include_str!("../../fixtures/record-format-1.json");

#[test]
fn a_record_and_its_bundles_of_format_1_open_whole() {
    let t = case("format");
    t.apply("{apiVersion: v1, kind: Namespace, metadata: {name: format-1}}");
    t.apply(&FORMAT_1.replace("RECORD-NAMESPACE", "$NS"));
    let run =
        |words: &[&str]| t.command(words).args(&["--record-namespace", "$NS"]).run().succeeds();
    let history = run(&["history", "kept", "-o", "json"]).json();
    assert_eq!(
        history.items("/revisions").iter().map(|revision| &revision["outcome"]).collect::<Vec<_>>(),
        ["succeeded"; 2]
    );
    run(&["status", "kept"]).says("ConfigMap/format-1/two").says("MISSING").never_says("marks");
    run(&["logs", "kept"]).says("created ConfigMap/format-1/one");
    let format = || {
        let head = BASE64_STANDARD.decode(t.get("Secret/slipway.kept").text_or_empty("/data/head"));
        serde_json::from_slice::<Value>(&head.or_fail()).or_fail()["format"].clone()
    };
    assert_eq!(format(), 1, "reading migrates nothing");
    run(&["retry", "kept"]);
    assert_eq!(format(), HEAD_FORMAT);
    assert_eq!(t.get("ConfigMap/format-1/two").text("/data/k"), Some("two"));
    run(&["rollback", "kept", "1"]);
    assert_eq!(t.get("ConfigMap/format-1/one").text("/data/k"), Some("one"));
}

/// Just after the last of the records in `fixtures/format-2` was taken.
const RECORDED: &str = "2026-12-31T21:33:20Z";
/// An age at which their locks have lapsed, and their TTL and their hold have not.
const RECENT: SignedDuration = SignedDuration::from_mins(10);
const LONG_AGO: SignedDuration = SignedDuration::from_hours(24 * 365);

/// A record of format 2, in `$NS`. The stack's namespace is there, and its objects are not.
struct Recorded {
    t: Case,
    stack: &'static str,
    /// How far its times have been moved, so that no test depends on today's date.
    shift: SignedDuration,
    audit: RefCell<AuditLog>,
}

/// Moves a head to another time and another record namespace.
fn transplant(value: &mut Value, shift: SignedDuration, namespace: &str) {
    match value {
        Value::String(text) if text == "slipway-system" => *text = namespace.to_owned(),
        Value::String(text) => {
            if let Ok(time) = text.parse::<Timestamp>() {
                *text = (time + shift).to_string();
            }
        }
        Value::Array(items) => {
            for item in items {
                transplant(item, shift, namespace);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                transplant(field, shift, namespace);
            }
        }
        _ => {}
    }
}

impl Recorded {
    /// Puts the fixture of this stack into the cluster, as if it had been written `age` ago.
    fn open(stack: &'static str, age: SignedDuration) -> Self {
        let t = case("format-2");
        t.apply(&format!(
            "{{apiVersion: v1, kind: Namespace, metadata: {{name: format-2-{stack}}}}}"
        ));
        t.await_object(&format!("ServiceAccount/format-2-{stack}/default"), |_| true);
        let path = format!("{}/fixtures/format-2/{stack}.json", env!("CARGO_MANIFEST_DIR"));
        let fixture = std::fs::read_to_string(path).or_fail().replace("RECORD-NAMESPACE", "$NS");
        let shift = (Timestamp::now() - age).duration_since(RECORDED.parse().or_fail());
        for mut secret in t.objects(&fixture) {
            let mut head = head_in(&secret);
            if head.is_object() {
                transplant(&mut head, shift, &t.names.namespace);
                secret.set(&["data", "head"], BASE64_STANDARD.encode(head.to_string()));
            }
            t.apply(&secret.0.to_string());
        }
        let audit = RefCell::new(t.control_plane().audit_log().or_fail());
        Self { t, stack, shift, audit }
    }

    /// `slipway VERB STACK FLAGS`, which prints JSON.
    #[track_caller]
    fn run(&self, verb: &str, flags: &[&str]) -> Run {
        self.t.command(&[verb, self.stack, "--record-namespace=$NS", "-ojson"]).args(flags).run()
    }

    /// Checks that `status` and `list` have these fields, and returns the status.
    #[track_caller]
    fn shows(&self, expected: Value) -> Value {
        let status = self.run("status", &[]).succeeds().json();
        let list = self.t.slipway(&["list", "--record-namespace=$NS", "-ojson"]).succeeds().json();
        for (field, value) in expected.as_object().into_iter().flatten() {
            assert_eq!(&status[field], value, "{field} in {status:#}");
            assert_eq!(&list["stacks"][0][field], value, "{field} in {list:#}");
        }
        status
    }

    /// Checks how each revision ended, and that no read so far has written the head.
    #[track_caller]
    fn has_history(&self, outcomes: &[&str]) -> Value {
        let history = self.run("history", &[]).succeeds().json();
        assert_eq!(column(&history["revisions"], "outcome"), outcomes, "{history:#}");
        assert_eq!(self.format(), 2, "reading migrates nothing");
        history
    }

    /// A time in the fixture, as Slipway must now show it.
    fn time(&self, recorded: &str) -> Timestamp {
        recorded.parse::<Timestamp>().or_fail() + self.shift
    }

    fn head(&self) -> String {
        format!("Secret/slipway.{}", self.stack)
    }

    fn format(&self) -> Value {
        head_in(&self.t.get(&self.head()))["format"].take()
    }

    fn find(&self, kind: &str, name: &str) -> Option<Object> {
        self.t.find(&format!("{kind}/format-2-{}/{name}", self.stack))
    }

    /// The names of the Jobs that have been created in the stack's namespace, in order.
    fn jobs_created(&self) -> Vec<String> {
        let namespace = format!("format-2-{}", self.stack);
        let mut audit = self.audit.borrow_mut().take_mentioning(&namespace).or_fail();
        audit.retain(|it| it.is_write() && it.resource == "jobs" && it.status == 201);
        audit.into_iter().map(|it| it.name).collect()
    }

    /// The value in the stack's ConfigMap, which is `one` in revision 1 and `two` in revision 2.
    fn config(&self) -> Value {
        self.find("ConfigMap", "config").map(|map| map.at("/data/k").clone()).unwrap_or_default()
    }
}

#[test]
fn a_ttl_of_format_2_is_overdue_after_its_time_and_outlasts_a_rollback_before_it() {
    let overdue = Recorded::open("ttl", LONG_AGO);
    overdue.shows(json!({"outcome": "succeeded", "needsAPerson": true}));
    overdue.t.slipway(&["retry", "--all", "--yes", "--record-namespace=$NS"]).succeeds();
    assert!(!overdue.t.exists(&overdue.head()));

    let record = Recorded::open("ttl", RECENT);
    let expires = record.time("2026-12-31T23:32:37.856130579Z");
    record.shows(json!({"operation": "deploy", "outcome": "succeeded", "revision": 2,
                        "expires": expires, "needsAPerson": false}));
    record.has_history(&["succeeded"; 2]);

    record.run("rollback", &["1"]).succeeds();

    assert_eq!(record.config(), "one");
    record.shows(json!({"revision": 3, "expires": expires}));
    assert_eq!(record.format(), HEAD_FORMAT);
}

#[test]
fn a_hold_of_format_2_can_be_restored() {
    let record = Recorded::open("held", RECENT);
    record.t.apply("{apiVersion: v1, kind: Namespace, metadata: {name: format-2-held-operator}}");
    let expires = record.time("2026-12-31T23:32:49.938389374Z");
    record.shows(json!({"operation": "teardown", "outcome": "held", "revision": 1,
                        "expires": expires, "needsAPerson": false}));
    record.has_history(&["succeeded"]);

    record.run("restore", &[]).succeeds();

    assert_eq!(record.config(), "one");
    let web = record.find("Deployment", "web");
    assert_eq!(web.and_then(|web| web.number("/spec/replicas")), Some(2));
    record.shows(json!({"operation": "deploy", "outcome": "succeeded", "expires": null}));
    assert_eq!(record.format(), HEAD_FORMAT);
    record.t.delete("CRD/widgets.held.format-2.example.com");
}

#[test]
fn a_next_try_of_format_2_can_be_cancelled_and_retried() {
    let record = Recorded::open("next-try", RECENT);
    let next_try = record.time("2026-12-31T21:32:52.797617415Z");
    let status = record.shows(json!({"operation": "teardown", "outcome": "blocked",
                                     "nextTry": next_try, "expires": null, "needsAPerson": true}));
    assert_eq!(column(&status["last"]["blocked"], "name"), ["config"]);
    record.has_history(&["succeeded"]);

    record.run("cancel", &[]).succeeds();
    record.shows(json!({"outcome": "cancelled", "nextTry": null}));
    assert_eq!(record.format(), HEAD_FORMAT);

    assert_eq!(record.run("retry", &["--yes"]).succeeds().json()["operation"], "teardown");
    assert!(!record.t.exists(&record.head()));
}

#[test]
fn a_protection_of_format_2_holds_until_it_is_lifted() {
    let record = Recorded::open("protected", LONG_AGO);
    record.shows(json!({"outcome": "succeeded", "protectedBy": "ci", "needsAPerson": false}));
    record.has_history(&["succeeded"]);
    assert_eq!(record.run("teardown", &["--yes"]).exits(1).json()["error"]["code"], "Protected");

    record.run("protect", &["--off"]).succeeds();

    record.shows(json!({"protectedBy": null}));
    assert_eq!(record.format(), HEAD_FORMAT);
    record.run("teardown", &["--yes"]).succeeds();
    assert!(!record.t.exists(&record.head()));
}

#[test]
fn a_kept_record_of_format_2_is_restored_as_an_install() {
    let record = Recorded::open("kept", RECENT);
    record.shows(json!({"operation": "teardown", "outcome": "succeeded", "needsAPerson": false}));
    assert_eq!(record.has_history(&["succeeded"])["teardown"]["by"], "ci");

    let restored = record.run("restore", &[]).succeeds().json();

    assert_eq!(column(&restored["hooks"], "event"), ["pre-install"]);
    assert_eq!(record.config(), "one");
    record.shows(json!({"operation": "deploy", "outcome": "succeeded", "revision": 2}));
    assert_eq!(record.format(), HEAD_FORMAT);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_teardown_of_format_2_in_its_second_hook_does_not_repeat_its_first() {
    let record = Recorded::open("mid-hook", RECENT);
    record.shows(json!({"operation": "teardown", "outcome": "interrupted", "needsAPerson": true}));
    record.has_history(&["succeeded"]);

    // The hooks need something to act on.
    record.t.apply(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: config, namespace: format-2-mid-hook}}",
    );

    // The Job that was running is gone, and nothing shows that it succeeded.
    let blocked = record.run("retry", &["--yes"]).exits(1).json();
    assert_eq!(blocked["error"]["code"], "HookFailed", "{blocked:#}");
    assert_eq!(record.format(), HEAD_FORMAT);
    record.run("retry", &["--yes"]).succeeds();

    assert_eq!(record.jobs_created(), ["drain"]);
    assert!(!record.t.exists(&record.head()));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_deploy_of_format_2_in_its_hook_writes_nothing_until_that_has_succeeded() {
    let record = Recorded::open("mid-deploy-hook", RECENT);
    record.shows(json!({"operation": "deploy", "outcome": "interrupted", "revision": 2,
                        "needsAPerson": true}));
    record.has_history(&["succeeded", "interrupted"]);

    // The Job that was running is gone, and nothing shows that it succeeded.
    assert_eq!(record.run("retry", &[]).exits(1).json()["error"]["code"], "HookFailed");
    assert_eq!(record.config(), Value::Null);
    assert_eq!(record.format(), HEAD_FORMAT);
    record.run("retry", &[]).succeeds();

    assert_eq!(record.jobs_created(), ["migrate"]);
    assert_eq!(record.config(), "two");
}

#[test]
fn a_failed_migration_of_format_2_runs_again_before_its_revision() {
    let record = Recorded::open("failed-migration", LONG_AGO);
    let status = record.shows(json!({"operation": "deploy", "outcome": "failed", "revision": 2,
                                     "needsAPerson": true}));
    assert_eq!(status["last"]["error"]["code"], "HookFailed");
    record.has_history(&["succeeded", "failed"]);

    let retried = record.run("retry", &[]).succeeds().json();

    assert_eq!(column(&retried["hooks"], "event"), ["pre-upgrade"]);
    assert_eq!(record.jobs_created(), ["migrate"]);
    assert_eq!(record.config(), "two");
    assert_eq!(record.format(), HEAD_FORMAT);
}

/// A zstd frame with one raw block.
fn uncompressed_frame(bytes: &[u8]) -> Vec<u8> {
    let (size, block) =
        (u8::try_from(bytes.len()).or_fail(), ((bytes.len() << 3) | 1).to_le_bytes());
    [&[0x28, 0xb5, 0x2f, 0xfd, 0x20, size], &block[..3], bytes].concat()
}

#[test]
fn a_newer_record_or_bundle_is_refused_and_left_alone() {
    let t = case("newer");
    t.deploy(&config_maps(1, "a"), &[]).succeeds();
    let bundle = b"{\"format\":3}\n";
    let (digest, chunk) = (Digest::of(bundle), BASE64_STANDARD.encode(uncompressed_frame(bundle)));
    t.apply(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: slipway.$STACK.{}.0, namespace: slipway-system}}, data: {{chunk: '{chunk}'}}}}", digest.short(32)));
    t.execute_workflow(
        "slipway.Deploy",
        &json!({"stack": t.names.stack, "source": {"bundle": digest}}),
    )
    .exits(1)
    .says("format 3")
    .says("upgrade Slipway");

    let newer = HEAD_FORMAT + 1;
    let head = t.patch(
        "Secret/slipway-system/slipway.$STACK",
        json!({"stringData": {"head": json!({"format": newer}).to_string()}}),
    );
    for run in
        [t.deploy(&config_maps(1, "b"), &[]), t.teardown(&[]), t.slipway(&["status", "$STACK"])]
    {
        run.exits(1).says(&format!("format {newer}")).says("upgrade Slipway");
    }
    assert_eq!(t.get("Secret/slipway-system/slipway.$STACK"), head);
    assert_eq!(t.get("ConfigMap/c0").text("/data/k"), Some("a"));
    t.delete("Secret/slipway-system/slipway.$STACK");
}
