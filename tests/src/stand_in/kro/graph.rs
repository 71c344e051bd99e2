//! Checks an RGD's templates, and fills them in for an instance.

use crate::api::Api;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use slipway_policy::kubernetes::object::{JsonFields, Object};

pub(super) struct Child {
    pub node: String,
    pub object: Object,
}

/// Checks that each template's kind is served, and that each expression resolves.
pub(super) fn check(api: &Api, rgd: &Object) -> Result<()> {
    let metadata = json!({"name": "", "namespace": "", "uid": ""});
    let mut scope = json!({"schema": {"metadata": metadata, "spec": rgd.at("/spec/schema/spec")}});
    for node in rgd.items("/spec/resources") {
        let id = node.text_or_empty("/id");
        let template = Object(node["template"].clone());
        ensure!(
            api.resource_of(&template)?.is_some(),
            "failed to get schema for resource {id}: cannot resolve {}: schema not found",
            template.kind()
        );
        let filled =
            fill(node, &scope).with_context(|| format!("failed to build resource {id:?}"))?;
        scope[id] = filled.at("/template").clone();
    }
    Ok(())
}

/// Renders the instance's children, in the order of the RGD's resources.
pub(super) fn children(api: &Api, rgd: &Object, instance: &Object) -> Result<Vec<Child>> {
    let mut scope = json!({"schema": instance});
    let mut children = Vec::new();
    for node in rgd.items("/spec/resources") {
        let conditions = fill(&node["includeWhen"], &scope)?;
        if conditions.items("").iter().all(|holds| holds == true) {
            let mut object = Object(fill(&node["template"], &scope)?);
            let is_namespaced = api.resource_of(&object)?.is_some_and(|kind| kind.is_namespaced);
            if is_namespaced && object.namespace().is_none() {
                object.set(&["metadata", "namespace"], instance.namespace());
            }
            let id = node.text_or_empty("/id");
            scope[id] = object.0.clone();
            children.push(Child { node: id.to_owned(), object });
        }
    }
    Ok(children)
}

fn fill(template: &Value, scope: &Value) -> Result<Value> {
    match template {
        Value::String(text) => fill_text(text, scope),
        Value::Array(items) => items.iter().map(|item| fill(item, scope)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| Ok((name, fill(field, scope)?))).collect()
        }
        other => Ok(other.clone()),
    }
}

/// Replaces the `${...}` expressions in a text. An expression that stands alone keeps its type.
fn fill_text(text: &str, scope: &Value) -> Result<Value> {
    let Some((before, rest)) = text.split_once("${") else {
        return Ok(text.into());
    };
    let (path, after) = rest.split_once('}').context("an expression is not closed")?;
    let value = scope.pointer(&format!("/{}", path.trim().replace('.', "/")));
    let value = value.with_context(|| format!("the kro stand-in cannot resolve {path:?}"))?;
    if before.is_empty() && after.is_empty() {
        return Ok(value.clone());
    }
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Ok(format!("{before}{}{}", plain(value), plain(&fill_text(after, scope)?)).into())
}
