//! Which 404s and 409s say something about the object.

use serde_json::json;
use slipway_policy::kubernetes::refusal::{Refusal, RequestVerb};

fn status(code: u16, reason: &str, message: &str) -> Refusal {
    let status = json!({"kind": "Status", "reason": reason, "message": message});
    Refusal::from_response(code, status.to_string().as_bytes())
}

#[test]
fn only_a_status_with_the_right_reason_says_gone_or_already_there() {
    let page = |code| Refusal::from_response(code, b"<html>no route</html>");
    for (refusal, asked, has_audit_id, misleads) in [
        (status(404, "NotFound", ""), RequestVerb::Delete, false, false),
        (status(404, "", ""), RequestVerb::Other, true, true),
        (page(404), RequestVerb::Delete, true, true),
        (page(404), RequestVerb::Other, false, true),
        (page(404), RequestVerb::Other, true, false),
        (status(409, "AlreadyExists", ""), RequestVerb::Create, true, false),
        (status(409, "Conflict", ""), RequestVerb::Create, true, true),
        (status(409, "Conflict", ""), RequestVerb::Delete, true, false),
        (page(409), RequestVerb::Other, true, true),
    ] {
        assert_eq!(refusal.is_misleading(asked, has_audit_id), misleads, "{refusal:?} {asked:?}");
    }
}

#[test]
fn a_webhooks_denial_is_a_denial_whatever_code_it_chose() {
    for code in [404, 409] {
        let denial = status(code, "", "admission webhook \"guard\" denied the request: no");
        assert_eq!((denial.code, denial.is_misleading(RequestVerb::Delete, true)), (403, false));
    }
}
