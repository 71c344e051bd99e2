//! Makes, prunes and deletes an instance's children.

use super::graph::{self, Child};
use super::status::{self, Setback, Stage};
use super::{FINALIZER, VERSION, definition_labels, has_finalizer, set_finalizer};
use crate::api::{Api, Conflicts};
use crate::stand_in::controller::is_terminating;
use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use slipway_policy::identity::GroupKind;
use slipway_policy::kubernetes::object::Object;
use std::collections::BTreeSet;

const STAGES: [Stage; 3] = [
    ("InstanceManaged", "Managed"),
    ("GraphResolved", "Resolved"),
    ("ResourcesReady", "AllResourcesReady"),
];
const PART_OF: &str = "applyset.kubernetes.io/part-of";
const CHILD_KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const CHILD_NAMESPACES: &str = "applyset.kubernetes.io/additional-namespaces";

pub(super) fn reconcile(api: &Api, rgd: &Object, instance: &Object) -> Result<()> {
    let report = |state, trouble: Option<(&'static str, String)>| {
        let setback = trouble.map(|(reason, message)| Setback {
            condition: "ResourcesReady",
            reason,
            message,
        });
        status::write(api, instance, state, &STAGES, setback.as_ref())
    };
    if is_terminating(instance) {
        if has_finalizer(instance) {
            report("DELETING", Some(("UnderDeletion", "deleting resources".to_owned())))?;
            delete_children(api, &graph::children(api, rgd, instance)?)?;
        }
        return set_finalizer(api, instance, false);
    }
    let marks = json!({"finalizers": [FINALIZER], "labels": definition_labels(rgd)});
    mark(api, "kro.run/labeller", instance, marks)?;
    if instance.annotation("kro.run/reconcile") == Some("suspended") {
        return report("ACTIVE", Some(("Suspended", "reconciliation is suspended".to_owned())));
    }
    let outcome = converge(api, rgd, instance);
    match &outcome {
        Ok(()) => report("ACTIVE", None)?,
        Err(error) => report(
            "ERROR",
            Some(("NotReady", format!("resource reconciliation failed: {error:#}"))),
        )?,
    }
    outcome
}

fn converge(api: &Api, rgd: &Object, instance: &Object) -> Result<()> {
    let children = graph::children(api, rgd, instance)?;
    let marks = whereabouts(instance, &children);
    prune(api, instance, &marks, &children)?;
    mark(api, "kro.run/applyset-parent", instance, marks)?;
    children.into_iter().try_for_each(|child| apply_child(api, instance, child))
}

/// Applies metadata to the instance. With the UID, this cannot bring a deleted one back.
fn mark(api: &Api, manager: &str, instance: &Object, mut metadata: Value) -> Result<()> {
    metadata["name"] = instance.name().into();
    metadata["namespace"] = instance.namespace().into();
    metadata["uid"] = instance.uid().into();
    let marks = json!({"apiVersion": instance.api_version(), "kind": instance.kind(), "metadata": metadata});
    api.apply(manager, &Object(marks), Conflicts::Force)?.success().map(drop)
}

/// Computes the instance's ApplySet id. The UID is no part of it, so an instance shares it with an
/// earlier one of the same name.
pub fn apply_set_id(instance: &Object) -> String {
    let namespace = instance.namespace().unwrap_or_default();
    let identity = [instance.name(), namespace, instance.kind(), instance.group()].join(".");
    format!("applyset-{}-v1", URL_SAFE_NO_PAD.encode(Sha256::digest(identity)))
}

fn whereabouts(instance: &Object, children: &[Child]) -> Value {
    let objects = || children.iter().map(|child| &child.object);
    let kinds = objects().map(|object| match object.group() {
        "" => object.kind().to_owned(),
        group => format!("{}.{group}", object.kind()),
    });
    let namespaces = objects().filter_map(Object::namespace);
    let namespaces =
        namespaces.filter(|&name| Some(name) != instance.namespace()).map(str::to_owned);
    let joined = |names: BTreeSet<String>| Vec::from_iter(names).join(",");
    json!({
        "labels": {"applyset.kubernetes.io/id": apply_set_id(instance)},
        "annotations": {
            "applyset.kubernetes.io/tooling": format!("kro/{}", VERSION.tag()),
            CHILD_KINDS: joined(kinds.collect()),
            CHILD_NAMESPACES: joined(namespaces.collect()),
        },
    })
}

fn apply_child(api: &Api, instance: &Object, Child { node, mut object }: Child) -> Result<()> {
    let labels = [
        ("app.kubernetes.io/managed-by", "kro"),
        (PART_OF, &apply_set_id(instance)),
        ("kro.run/owned", "true"),
        ("kro.run/kro-version", VERSION.tag()),
        ("kro.run/node-id", &node),
        ("kro.run/instance-id", instance.uid()),
        ("kro.run/instance-group", instance.group()),
        ("kro.run/instance-version", instance.version()),
        ("kro.run/instance-kind", instance.kind()),
        ("kro.run/instance-namespace", instance.namespace().unwrap_or_default()),
        ("kro.run/instance-name", instance.name()),
    ];
    for (name, value) in labels {
        object.set(&["metadata", "labels", name], value);
    }
    api.apply("kro.run/applyset", &object, Conflicts::Force)?.success().map(drop)
}

/// Deletes what is in the instance's ApplySet but not among its children. It looks at the kinds and
/// namespaces that the instance's present marks or its new `marks` name.
fn prune(api: &Api, instance: &Object, marks: &Value, children: &[Child]) -> Result<()> {
    let listed = |key: &str| -> BTreeSet<&str> {
        let lists = [instance.annotation(key), marks["annotations"][key].as_str()];
        lists.into_iter().flatten().flat_map(|list| list.split_terminator(',')).collect()
    };
    let mut namespaces = listed(CHILD_NAMESPACES);
    namespaces.extend(instance.namespace());
    for name in listed(CHILD_KINDS) {
        let (kind, group) = name.split_once('.').unwrap_or((name, ""));
        let kind = GroupKind::new(group, kind);
        let Some(resource) = api.resource(|served| served.kind == kind)? else { continue };
        let selector = format!("labelSelector={PART_OF}={}", apply_set_id(instance));
        for live in api.list(&format!("{}?{selector}", resource.collection(None)))? {
            let is_in_reach = live.namespace().is_none_or(|name| namespaces.contains(name));
            if is_in_reach && !children.iter().any(|child| child.object.key() == live.key()) {
                api.delete(&api.path_of(&live)?, &json!({}))?;
            }
        }
    }
    Ok(())
}

/// Deletes the children in reverse order, each once the one before is gone. It sends no propagation
/// policy, so a Job's pods stay.
fn delete_children(api: &Api, children: &[Child]) -> Result<()> {
    for Child { node, object } in children.iter().rev() {
        let path = api.path_of(object)?;
        if api.get(&path)?.is_some_and(|live| !is_terminating(&live)) {
            api.delete(&path, &json!({}))?;
        }
        ensure!(api.get(&path)?.is_none(), "{node} is still there");
    }
    Ok(())
}
