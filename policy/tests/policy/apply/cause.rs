//! From the server's refusal to a cause, a code and a sentence.

use super::*;
use slipway_policy::apply::cause::RefusalCause;
use slipway_policy::report::failure::Code;
use slipway_policy::report::item::CauseKind;

#[test]
fn a_refusal_has_a_cause_and_fails_a_write_with_its_code() {
    for (status, said, kind, code) in [
        (403, "exceeded quota: q", CauseKind::Quota, Code::Denied),
        (403, "User \"u\" cannot patch", CauseKind::Denied, Code::Denied),
        (400, "webhook denied the request: use --take-over", CauseKind::Denied, Code::Denied),
        (500, "etcd is away", CauseKind::Unavailable, Code::Unavailable),
        (500, "field not declared in schema", CauseKind::Invalid, Code::Rejected),
        (404, "namespaces \"shop\" not found", CauseKind::MissingNamespace, Code::Rejected),
        (422, "spec: Required value", CauseKind::Invalid, Code::Rejected),
    ] {
        let cause = RefusalCause::of(&bare(MAP), &refusal(status, said));
        assert_eq!((cause.kind(), cause.failed_write(&key(MAP)).code), (kind, code), "{said}");
        assert!(cause.to_string().starts_with(said), "{cause}");
    }
}

#[test]
fn a_refused_item_has_its_cause_beside_its_sentence() {
    let causes = json!([{
        "reason": "FieldManagerConflict", "message": "conflict with \"helm\"", "field": ".data.a",
    }]);
    let cause = RefusalCause::of(&bare(MAP), &refusal_with(409, "Apply failed", causes));
    let bundle = shop();
    let item = json!(Change { decision: Decision::Refused(cause), ..change(&bundle, MAP) }.item());
    assert_eq!(item["cause"], "fieldConflict");
    assert_eq!(
        item["reason"],
        "conflict with \"helm\" over .data.a; --force-conflicts takes the fields"
    );
    assert_eq!(json!(Action::Create.on(&key(MAP))).get("cause"), None);
}

#[test]
fn a_later_versions_cause_can_be_read() {
    assert_eq!(serde_json::from_value::<CauseKind>(json!("new")).unwrap(), CauseKind::Unknown);
}

#[test]
fn a_cause_never_quotes_a_secret() {
    let secret = object("Secret/shop/s", json!({"stringData": {"password": "hunter2hunter2"}}));
    let bundle = crate::ordering::bundle(&[secret]);
    let cause = RefusalCause::of(
        &bundle.objects[&key("Secret/shop/s")],
        &refusal(422, "Invalid value: hunter2hunter2"),
    );
    assert!(!format!("{cause} {cause:?}").contains("hunter2"));
}
