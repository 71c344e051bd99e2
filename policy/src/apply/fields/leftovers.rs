//! Finds fields that nobody declared, and that would keep alive what the manifest has dropped.

use super::FieldPath;
use super::set::{FieldLocation, FieldSet};
use crate::kubernetes::live::FieldsEntry;
use crate::kubernetes::object::{JsonFields, Object};
use crate::kubernetes::refusal::Refusal;
use serde_json::Value;

/// Finds the fields that the server once derived from a field which now changes. It would accept
/// them silently, and derive the old value back or go on acting on it.
pub fn derived(
    body: &Object,
    current: &Object,
    ours: &FieldSet,
    others: &FieldSet,
) -> Vec<FieldLocation> {
    let pairs: Vec<(String, String)> = match body.pod_template_pointer() {
        Some(pod) => {
            let [name, alias] =
                ["serviceAccountName", "serviceAccount"].map(|it| format!("{pod}/spec/{it}"));
            vec![(name.clone(), alias.clone()), (alias, name)]
        }
        None if body.is(("networking.k8s.io", "NetworkPolicy")) => {
            vec![("/spec/egress".to_owned(), "/spec/policyTypes".to_owned())]
        }
        None => Vec::new(),
    };
    // A list comes back with defaults in it, and only whether it is empty counts.
    let gist = |value: &Value| match value {
        Value::Array(items) => Value::from(Some(true).filter(|_| !items.is_empty())),
        other if other == "" => Value::Null,
        other => other.clone(),
    };
    let changes = |source: &str| {
        (!body.at(source).is_null() || ours.touches(&FieldLocation::of_pointer(source)))
            && gist(body.at(source)) != gist(current.at(source))
    };
    let stale = pairs.iter().filter(|(source, derived)| {
        changes(source) && body.at(derived).is_null() && !current.at(derived).is_null()
    });
    let stale = stale.map(|(_, derived)| FieldLocation::of_pointer(derived));
    stale.filter(|at| !others.touches(at)).collect()
}

/// Finds the leftovers that the server refuses: what others filled in beneath a field that the
/// manifest drops, and an undeclared field that is incompatible with a declared one.
pub fn refused(
    refusal: &Refusal,
    body: &Object,
    current: &Object,
    ours: &FieldSet,
    others: &[FieldsEntry],
) -> Vec<FieldLocation> {
    let anyones = FieldSet::of(others);
    let applied = FieldSet::of(others.iter().filter(|entry| entry.operation == "Apply"));
    let is_shared =
        |at: &FieldLocation| others.iter().any(|it| FieldSet::of([it]).covers(ours, at));
    let dropped = ours.absent_from(&body.0);
    let mut found = Vec::new();
    for field in refusal.fields() {
        let Ok(path) = field.parse::<FieldPath>() else { continue };
        if path.names().next().is_some_and(|top| ["metadata", "status"].contains(&top)) {
            continue;
        }
        let remnants = dropped.iter().filter(|at| anyones.touches(at) && lies_within(&path, at));
        found.extend(remnants.filter(|at| !is_shared(at)).cloned());
        let at = FieldLocation::of_names(path.names());
        let was_filled_in = !anyones.touches(&at)
            || field.ends_with(".caBundle")
            || (refusal.forbids_field(field) && !applied.touches(&at));
        if path.has_only_names()
            && was_filled_in
            && at.find(&body.0).is_none()
            && at.find(&current.0).is_some()
        {
            found.push(at);
        }
    }
    found
}

/// Whether the refused field is beneath `parent`. The server may use an older, longer name:
/// `webhookClientConfig` for `webhook.clientConfig`.
fn lies_within(refused: &FieldPath, parent: &FieldLocation) -> bool {
    let mut names = refused.names();
    parent.names().all(|name| names.next().is_some_and(|own| own.starts_with(name)))
}
