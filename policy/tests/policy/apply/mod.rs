//! Apply's decisions, and the small world in which they are tried.

mod cause;
mod claim;
mod fields;
mod judge;
mod narrowing;
mod preflight;
mod stages;
mod steps;
mod update;

use crate::support::{bare, live, object, stack};
use serde_json::{Value, json};
use slipway_policy::apply::change::{Change, Decision, DeferredCheck};
use slipway_policy::apply::{Applier, TakeOver};
use slipway_policy::bundle::Bundle;
use slipway_policy::identity::ObjectKey;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::refusal::Refusal;
use slipway_policy::report::item::Action;
use slipway_policy::stack::marks;

const SHOP: &str = "Namespace/shop";
const CRD: &str = "CustomResourceDefinition/widgets.example.com";
const MAP: &str = "ConfigMap/shop/c";
const ACCOUNT: &str = "ServiceAccount/shop/runner";
const POD: &str = "Pod/shop/p";
const WIDGET: &str = "Widget/shop/w";

fn shop() -> Bundle {
    let spec = json!({
        "group": "example.com", "names": {"kind": "Widget"}, "scope": "Namespaced",
        "versions": [{"name": "v1"}],
    });
    let mut objects = [SHOP, MAP, ACCOUNT, POD, WIDGET].map(bare).to_vec();
    objects.push(object(CRD, json!({"spec": spec})));
    crate::ordering::bundle(&objects)
}

fn applier() -> Applier {
    let stack = stack("ours");
    Applier {
        manager: stack.manager(),
        stack,
        force_conflicts: false,
        take_over: TakeOver::Nothing,
        reverts_edits: false,
        reruns_jobs_failed_by: None,
        ignore_rules: Vec::new(),
    }
}

fn key(id: &str) -> ObjectKey {
    bare(id).key()
}

/// For an object that does not exist, and has not been judged.
fn change<'a>(bundle: &'a Bundle, id: &str) -> Change<'a> {
    let (key, manifest) = bundle.objects.get_key_value(&key(id)).unwrap();
    Change {
        key,
        manifest: manifest.clone(),
        digest: manifest.digest(),
        place: bundle.places()[key],
        live: None,
        leaving: None,
        doubt: None,
        decision: Decision::Stale,
    }
}

fn awaiting<'a>(bundle: &'a Bundle, id: &str, awaited: &str) -> Change<'a> {
    let awaits = vec![change(bundle, awaited).key];
    let why = DeferredCheck::MissingDefinitions(awaits.clone());
    let decision = Decision::Unverified { action: Action::Create, awaits, why };
    Change { decision, ..change(bundle, id) }
}

fn member(id: &str, of: &str) -> Live {
    let metadata = json!({
        "labels": {marks::STACK: of, marks::RECORD_NAMESPACE: "records"},
        "managedFields": [{"manager": stack(of).manager(), "operation": "Apply"}],
    });
    live(id, metadata)
}

/// A definition that a stack holds, with contents that no manifest here has.
fn held(id: &str, by: &str) -> Live {
    live(id, json!({"labels": {marks::holder_label(&stack(by)): "other"}}))
}

fn refusal(code: u16, message: &str) -> Refusal {
    refusal_with(code, message, json!([]))
}

fn refusal_with(code: u16, message: &str, causes: Value) -> Refusal {
    let status = json!({"kind": "Status", "message": message, "details": {"causes": causes}});
    Refusal::from_response(code, status.to_string().as_bytes())
}
