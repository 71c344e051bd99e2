//! Tests how Argo CD's claim to an object, and an installed Helm release, are recognised.

use serde_json::{Value, json};
use slipway_policy::apply::claim::ToolClaim;
use slipway_policy::helm::is_installed;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;

fn secret(mut metadata: Value) -> Live {
    metadata["name"] = "db".into();
    Live::of(&Object(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})))
}

#[test]
fn argo_cd_claims_only_what_it_tracks() {
    let tracked = |id| secret(json!({"annotations": {"argocd.argoproj.io/tracking-id": id}}));
    let labelled_by = |manager| {
        secret(
            json!({"labels": {"app.kubernetes.io/instance": "shop"}, "managedFields": [{"manager": manager}]}),
        )
    };
    let of_shop = [ToolClaim::Argo { name: "shop".to_owned() }];

    assert_eq!(ToolClaim::on(&tracked("team_shop:/Secret:data/db")), of_shop);
    assert_eq!(ToolClaim::on(&tracked("shop:external-secrets.io/ExternalSecret:data/db")), []);
    assert_eq!(ToolClaim::on(&labelled_by("argocd-controller")), of_shop);
    assert_eq!(ToolClaim::on(&labelled_by("kubectl")), []);
}

#[test]
fn helms_newest_record_says_whether_a_release_is_installed() {
    let record =
        |version, status| secret(json!({"labels": {"version": version, "status": status}}));

    assert!(is_installed(&[record("1", "failed")]));
    assert!(is_installed(&[record("10", "deployed"), record("9", "uninstalled")]));
    assert!(!is_installed(&[record("10", "uninstalled"), record("9", "failed")]));
    assert!(!is_installed(&[]));
}
