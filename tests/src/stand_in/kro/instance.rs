//! Makes, prunes and deletes an instance's children.

use super::graph::{self, Child};
use super::status::{self, Setback, Stage};
use super::{FINALIZER, definition_labels, has_finalizer, set_finalizer};
use crate::api::{Api, Conflicts};
use crate::stand_in::controller::is_terminating;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use slipway_policy::identity::GroupKind;
use slipway_policy::object::Object;
use std::collections::BTreeSet;

const STAGES: [Stage; 3] = [
    ("InstanceManaged", "Managed"),
    ("GraphResolved", "Resolved"),
    ("ResourcesReady", "AllResourcesReady"),
];
const INSTANCE_ID: &str = "kro.run/instance-id";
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
    prune(api, instance, &children)?;
    mark(api, "kro.run/applyset-parent", instance, whereabouts(instance, &children))?;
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

fn apply_set_id(instance: &Object) -> String {
    format!("applyset-{}-v1", instance.uid())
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
            "applyset.kubernetes.io/tooling": "kro/stand-in",
            CHILD_KINDS: joined(kinds.collect()),
            CHILD_NAMESPACES: joined(namespaces.collect()),
        },
    })
}

fn apply_child(api: &Api, instance: &Object, Child { node, mut object }: Child) -> Result<()> {
    let labels = [
        ("app.kubernetes.io/managed-by", "kro"),
        ("applyset.kubernetes.io/part-of", &apply_set_id(instance)),
        ("kro.run/owned", "true"),
        ("kro.run/kro-version", "stand-in"),
        ("kro.run/node-id", &node),
        (INSTANCE_ID, instance.uid()),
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

/// Deletes what carries the instance's label but is no longer among its children.
fn prune(api: &Api, instance: &Object, children: &[Child]) -> Result<()> {
    for name in instance.annotation(CHILD_KINDS).unwrap_or_default().split_terminator(',') {
        let (kind, group) = name.split_once('.').unwrap_or((name, ""));
        let kind = GroupKind::new(group, kind);
        let Some(resource) = api.resource(|served| served.kind == kind)? else { continue };
        let selector = format!("labelSelector={INSTANCE_ID}={}", instance.uid());
        for live in api.list(&format!("{}?{selector}", resource.collection(None)))? {
            if !children.iter().any(|child| child.object.key() == live.key()) {
                api.delete(&api.path_of(&live)?, &json!({}))?;
            }
        }
    }
    Ok(())
}

/// Last first, each once the one before is gone. With no propagation policy, a Job's pods stay.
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
