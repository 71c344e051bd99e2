//! Slipway's marks: the labels and annotations that record an object's owner, or configure it.

use crate::identity::StackId;
use crate::kubernetes::live::Live;

pub const STACK: &str = "slipway.dev/stack";
pub const RECORD_NAMESPACE: &str = "slipway.dev/record-namespace";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const CREATED_BY: &str = "slipway.dev/created-by";
/// Names the stack to which a definition's creator has left it.
pub const INHERITED_BY: &str = "slipway.dev/inherited-by";
/// Names the field manager, only where a caller chose its own.
pub const FIELD_MANAGER: &str = "slipway.dev/field-manager";
/// Marks an object that came from another tool, until the stack applies a manifest to it.
pub const ADOPTED: &str = "slipway.dev/adopted";
pub const DISPOSABLE: &str = "slipway.dev/disposable";
pub const KEEP: &str = "slipway.dev/keep";
pub const WAVE: &str = "slipway.dev/wave";
pub const REPLACE: &str = "slipway.dev/replace";
pub const IGNORE_FIELDS: &str = "slipway.dev/ignore-fields";
pub const CREATE_ONLY: &str = "slipway.dev/create-only";
pub const HELM_POLICY: &str = "helm.sh/resource-policy";
pub const ROLL_ON_CONFIG: &str = "slipway.dev/roll-on-config";
pub const CONFIG_DIGEST: &str = "slipway.dev/config-digest";
/// Labels the Secrets that make up a stack's record.
pub const RECORD_OF: &str = "slipway.dev/record-of";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

const HOLDER_DOMAIN: &str = ".slipway.dev/";

/// Returns the label by which a stack holds a definition. Its value identifies the declared
/// contents.
pub fn holder_label(stack: &StackId) -> String {
    format!("{}{HOLDER_DOMAIN}{}", stack.record_namespace, stack.name)
}

fn holder_in(label: &str) -> Option<StackId> {
    let (namespace, name) = label.split_once(HOLDER_DOMAIN)?;
    Some(StackId { name: name.parse().ok()?, record_namespace: namespace.parse().ok()? })
}

/// Whether only Slipway may write this mark. Such a mark is removed from a manifest.
pub fn is_reserved(name: &str) -> bool {
    [STACK, RECORD_NAMESPACE, CREATED_BY, INHERITED_BY, FIELD_MANAGER, RECORD_OF, ADOPTED]
        .contains(&name)
        || holder_in(name).is_some()
}

/// Returns a warning for an annotation that looks like Slipway's, but that it does not know.
pub fn typo_warning(name: &str) -> Option<String> {
    const READ: [&str; 10] = [
        "create-only",
        "disposable",
        "ignore-fields",
        "keep",
        "replace",
        "roll-on-config",
        "run-timeout",
        "start-timeout",
        "wait",
        "wave",
    ];
    const WRITTEN: [&str; 2] = ["config-digest", "held"];
    let (domain, word) =
        name.split_once('/').filter(|(domain, _)| domain.starts_with("slipway."))?;
    let is_known = domain == "slipway.dev" && (READ.contains(&word) || WRITTEN.contains(&word));
    let hint =
        crate::text::nearest(word, READ).map(|word| format!("; did you mean slipway.dev/{word}?"));
    (!is_known && !is_reserved(name))
        .then(|| format!("the annotation {name} has no effect{}", hint.unwrap_or_default()))
}

pub fn member_selector(stack: &StackId) -> String {
    format!("{STACK}={},{RECORD_NAMESPACE}={}", stack.name, stack.record_namespace)
}

/// The stack that the labels name. Controllers copy labels, so this alone is no proof.
pub fn labelled_stack(live: &Live) -> Option<StackId> {
    Some(StackId {
        name: live.label(STACK)?.parse().ok()?,
        record_namespace: live.label(RECORD_NAMESPACE)?.parse().ok()?,
    })
}

/// The field manager under which `stack` last wrote the object, if it did.
pub fn manager_on(live: &Live, stack: &StackId) -> String {
    live.annotation(FIELD_MANAGER).map_or_else(|| stack.manager(), str::to_owned)
}

/// The stack whose labels the object carries and whose field manager applied it.
pub fn member_of(live: &Live) -> Option<StackId> {
    labelled_stack(live).filter(|stack| live.applied_by(&manager_on(live, stack)).is_some())
}

/// The stacks that hold a definition, each with what it declared.
pub fn holders(live: &Live) -> impl Iterator<Item = (StackId, &str)> {
    live.meta.labels.iter().filter_map(|(name, value)| Some((holder_in(name)?, value.as_str())))
}

/// Whether the stack's label on a definition came by an apply of its own, and not with a copy.
/// A holder may have chosen any field manager, so any apply but kubectl's counts.
pub fn was_applied_as_holder(live: &Live, stack: &StackId) -> bool {
    let label = format!("f:{}", holder_label(stack));
    let others = live
        .meta
        .managed_fields
        .iter()
        .filter(|entry| entry.operation == "Apply" && entry.manager != "kubectl");
    live.applied_by(&stack.manager()).is_some()
        || others
            .into_iter()
            .any(|entry| entry.fields()["f:metadata"]["f:labels"].get(&label).is_some())
}

pub fn other_holders(live: &Live, stack: &StackId) -> Vec<StackId> {
    holders(live).map(|(holder, _)| holder).filter(|holder| holder != stack).collect()
}

/// Whether the object is a member of `stack`, or a definition that it holds.
pub fn belongs_to(live: &Live, stack: &StackId) -> bool {
    if live.key.kind.is_definition() {
        live.label(&holder_label(stack)).is_some()
    } else {
        member_of(live).as_ref() == Some(stack)
    }
}

/// The stack whose record this Secret is a part of.
pub fn recorded_stack(live: &Live) -> Option<StackId> {
    let name = live.label(RECORD_OF)?.parse().ok()?;
    Some(StackId { name, record_namespace: live.key.namespace()?.parse().ok()? })
}

/// Returns another stack with any claim on the object. Guards use it, and must err toward keeping.
pub fn other_claimant(live: &Live, stack: &StackId) -> Option<StackId> {
    let labelled = labelled_stack(live).filter(|other| other != stack);
    labelled.or_else(|| other_holders(live, stack).pop()).or_else(|| recorded_stack(live))
}

pub fn creator(live: &Live) -> Option<StackId> {
    live.annotation(CREATED_BY)?.parse().ok()
}

/// Returns the one stack that may delete a definition: its creator, or the stack that inherited it.
pub fn owning_stack(live: &Live) -> Option<StackId> {
    let creator = creator(live)?;
    live.annotation(INHERITED_BY).map_or(Some(creator), |heir| heir.parse().ok())
}

/// The keep mark on an object, ours or another deployer's. Those tools differ on case, on spaces,
/// and on whether a label counts. Each spelling that any of them honours keeps the object.
pub fn keep_mark(live: &Live) -> Option<String> {
    let keeps = |(name, value): &(&String, &String)| {
        let words: &[&str] = match name.as_str() {
            KEEP => return true,
            HELM_POLICY => &["keep"],
            "kustomize.toolkit.fluxcd.io/prune" | "kustomize.toolkit.fluxcd.io/reconcile" => {
                &["disabled"]
            }
            "kustomize.toolkit.fluxcd.io/ssa" => &["ignore"],
            "argocd.argoproj.io/sync-options" => {
                &["Prune=false", "Prune=confirm", "Delete=false", "Delete=confirm"]
            }
            _ => return false,
        };
        value.split(',').any(|one| words.iter().any(|word| one.trim().eq_ignore_ascii_case(word)))
    };
    let (name, value) = live.meta.labels.iter().chain(&live.meta.annotations).find(keeps)?;
    Some(format!("{name}={value}"))
}
