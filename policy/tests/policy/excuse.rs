//! Which refusals of a dry run the rest of the bundle may lift.

use crate::ordering::bundle;
use crate::support::object;
use serde_json::json;
use slipway_policy::apply::excuse::may_lift_refusal;
use slipway_policy::kubernetes::refusal::Refusal;

#[test]
fn a_webhook_that_misses_an_object_of_the_bundle_is_asked_again_once_that_is_there() {
    let ids = ["Widget/shop/w", "Secret/shop/tls", "Secret/elsewhere/tls", "Secret/shop/other"];
    let objects = ids.map(|id| object(id, json!({})));
    let (bundle, keys) = (bundle(&objects), objects.each_ref().map(|object| object.key()));
    for (cause, expected) in [
        ("secret \"tls\" not found", &["Secret/shop/tls"][..]),
        ("secret \"absent\" not found", &[]),
        ("secret \"tls\" has expired", &[]),
    ] {
        let message = format!("admission webhook \"check\" denied the request: {cause}");
        let refusal =
            Refusal::from_response(400, json!({"message": message}).to_string().as_bytes());
        let awaited = may_lift_refusal(&objects[0], &refusal, &bundle, &keys.each_ref());
        assert_eq!(
            awaited.iter().map(ToString::to_string).collect::<Vec<_>>(),
            expected,
            "{cause}"
        );
    }
}
