//! Reads a ResourceGraphDefinition: what it defines, what it uses, and which edits drop a
//! Namespace.

use crate::identity::{GroupKind, NAMESPACE};
use crate::kubernetes::object::{JsonFields, Object};
use serde_json::Value;
use std::collections::BTreeSet;

/// The deepest nesting of instances that is followed. Any deeper is a cycle, which kro refuses.
pub(super) const MAX_NESTING: usize = 8;

/// The longest chain of references to sibling nodes that is evaluated. It is short, since an RGD
/// that kro has not checked yet may have a cycle.
const MAX_SIBLING_HOPS: usize = 4;

pub fn generated_kind(rgd: &Object) -> Option<GroupKind> {
    let group =
        rgd.text("/spec/schema/group").filter(|group| !group.is_empty()).unwrap_or("kro.run");
    Some(GroupKind::new(group, rgd.text("/spec/schema/kind")?))
}

pub fn defining<'a>(
    rgds: impl IntoIterator<Item = &'a Object>,
    kind: &GroupKind,
) -> Option<&'a Object> {
    rgds.into_iter().find(|rgd| generated_kind(rgd).as_ref() == Some(kind))
}

fn kind_of(reference: &Value) -> Option<GroupKind> {
    let group = reference.text("/apiVersion")?.split_once('/').map_or("", |(group, _)| group);
    Some(GroupKind::new(group, reference.text("/kind")?))
}

pub fn nodes(rgd: &Object) -> &[Value] {
    rgd.items("/spec/resources")
}

pub(super) fn node<'a>(rgd: &'a Object, id: &str) -> Option<&'a Value> {
    nodes(rgd).iter().find(|node| node["id"] == id)
}

pub fn node_kind(node: &Value) -> Option<GroupKind> {
    kind_of(&node["template"])
}

/// Returns the kinds of an RGD's templates and external references.
pub fn used_kinds(rgd: &Object) -> Vec<GroupKind> {
    nodes(rgd)
        .iter()
        .filter_map(|node| node_kind(node).or_else(|| kind_of(&node["externalRef"])))
        .collect()
}

/// Returns the values that decide whether a node has objects, and under which names.
pub(super) fn naming_values(node: &Value) -> [&Value; 5] {
    let places = [
        "/template/kind",
        "/template/metadata/name",
        "/template/metadata/namespace",
        "/includeWhen",
        "/forEach",
    ];
    places.map(|place| node.at(place))
}

/// Returns the values that decide whether a node's Namespaces exist, and under which names. `None`
/// if it has no Namespace, of its own or through a nested instance.
fn namespace_inputs<'a>(node: &'a Value, rgds: &[Object], depth: usize) -> Option<Vec<&'a Value>> {
    let kind = node_kind(node)?;
    let mut own = naming_values(node).to_vec();
    if kind.is(NAMESPACE) {
        return Some(own);
    }
    let inner = defining(rgds, &kind).filter(|_| depth < MAX_NESTING)?;
    let fields: Vec<_> = nodes(inner)
        .iter()
        .filter_map(|node| mentioned_fields(inner, node, rgds, depth + 1))
        .collect();
    own.extend(fields.iter().flatten().map(|field| nearest(&node["template"], field)));
    (!fields.is_empty()).then_some(own)
}

/// The value at `pointer`, or the expression that stands in for one of its ancestors.
pub(super) fn nearest<'a>(value: &'a Value, pointer: &str) -> &'a Value {
    pointer
        .split('/')
        .skip(1)
        .fold(value, |value, step| if value.is_object() { &value[step] } else { value })
}

/// The inputs that some of an RGD's values depend on, directly or through sibling nodes.
#[derive(Default, PartialEq)]
pub(super) struct ExpressionInputs {
    /// The instance's fields, as pointers.
    pub fields: BTreeSet<String>,
    /// The parts of the RGD, as JSON text.
    pub texts: Vec<String>,
}

fn dependence(
    rgd: &Object,
    node: &Value,
    rgds: &[Object],
    depth: usize,
) -> Option<ExpressionInputs> {
    Some(inputs_of(rgd, &namespace_inputs(node, rgds, depth)?))
}

pub(super) fn inputs_of(rgd: &Object, values: &[&Value]) -> ExpressionInputs {
    let mut unread: Vec<String> = values.iter().map(|value| value.to_string()).collect();
    let mut found = ExpressionInputs::default();
    let mut followed = BTreeSet::new();
    while let Some(text) = unread.pop() {
        for (root, pointer) in references(&text) {
            if root == "schema" {
                found.fields.insert(pointer);
            } else if let Some(sibling) = node(rgd, &root)
                && followed.insert((root, pointer.clone()))
            {
                let source = if sibling["template"].is_object() {
                    nearest(&sibling["template"], &pointer)
                } else {
                    &sibling["externalRef"]
                };
                unread.extend([source.to_string(), sibling["includeWhen"].to_string()]);
            }
        }
        found.texts.push(text);
    }
    found
}

fn mentioned_fields(
    rgd: &Object,
    node: &Value,
    rgds: &[Object],
    depth: usize,
) -> Option<BTreeSet<String>> {
    Some(dependence(rgd, node, rgds, depth)?.fields)
}

/// A text's `${…}` expressions. A string or a map may hide where one ends, so all the rest of the
/// text then counts as its part.
fn expressions(mut text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    while let Some((_, rest)) = text.split_once("${") {
        let closed = rest.split_once('}').filter(|(inside, _)| !inside.contains(['{', '"', '\'']));
        let (expression, after) = closed.unwrap_or((rest, ""));
        found.push(expression);
        text = after;
    }
    found
}

/// The dotted names in a text's `${…}` expressions: each one's root, and the rest as a pointer.
pub fn references(text: &str) -> Vec<(String, String)> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || "_.?(".contains(c);
    // The text may be JSON, where the letter of an escape would run into the next name.
    let text = ["\\n", "\\r", "\\t"].iter().fold(text.to_owned(), |text, it| text.replace(it, " "));
    let pieces = expressions(&text).into_iter().flat_map(|it| it.split_inclusive('('));
    let names = pieces.flat_map(|piece| piece.split(|c| !in_name(c)));
    let reference = |name: &str| {
        let mut steps = name
            .split('.')
            .filter(|step| !step.is_empty() && !step.ends_with('('))
            .map(|step| step.trim_matches('?'));
        Some((steps.next()?.to_owned(), steps.map(|step| format!("/{step}")).collect()))
    };
    names.filter_map(reference).collect()
}

/// The nodes whose Namespaces kro may delete when the RGD changes from `old` to `new`.
pub fn nodes_affected_by_graph(old: &Object, new: &Object, rgds: &[Object]) -> Vec<String> {
    let upset = |node: &&Value| {
        let Some(before) = dependence(old, node, rgds, 0) else { return false };
        let default_of =
            |rgd: &'_ Object, field: &str| nearest(rgd.at("/spec/schema"), field).clone();
        let same = |other: &Value| dependence(new, other, rgds, 0).as_ref() == Some(&before);
        !nodes(new).iter().any(same)
            || before.fields.iter().any(|field| default_of(old, field) != default_of(new, field))
    };
    nodes(old).iter().filter(upset).map(|node| node.text_or_empty("/id").to_owned()).collect()
}

/// The nodes whose Namespaces kro may delete when an instance changes from `old` to `new`.
pub fn nodes_affected_by_instance(
    rgd: &Object,
    old: &Object,
    new: &Object,
    rgds: &[Object],
) -> Vec<String> {
    let changed = |field: &String| nearest(&old.0, field) != nearest(&new.0, field);
    let upset = |node: &&Value| {
        mentioned_fields(rgd, node, rgds, 0).is_some_and(|fields| fields.iter().any(changed))
    };
    nodes(rgd).iter().filter(upset).map(|node| node.text_or_empty("/id").to_owned()).collect()
}

pub(super) fn has_expression(text: &str) -> bool {
    text.contains("${")
}

/// The template with each plain `${schema.…}` replaced by the instance's value. Other CEL stays.
pub(super) fn filled_in(template: &Value, instance: &Object) -> Value {
    substituted(template, &|root| (root == "schema").then_some(&instance.0))
}

/// Like [`filled_in`], but also follows each plain reference to a sibling node's template.
pub(super) fn evaluated(template: &Value, rgd: &Object, instance: &Object) -> Value {
    let sibling = |id: &str| Some(&node(rgd, id)?["template"]);
    let mut template = template.clone();
    for _ in 0..MAX_SIBLING_HOPS {
        template = substituted(&template, &sibling);
    }
    filled_in(&template, instance)
}

/// The template with each plain `${root.…}` replaced by a field of what `root_of` gives.
fn substituted<'a>(template: &Value, root_of: &impl Fn(&str) -> Option<&'a Value>) -> Value {
    let value_of = |expression: &str| {
        let (root, path) = expression.trim().split_once('.')?;
        root_of(root)?.pointer(&format!("/{}", path.replace('.', "/")))
    };
    match template {
        Value::Array(items) => items.iter().map(|item| substituted(item, root_of)).collect(),
        Value::Object(map) => {
            map.iter().map(|(name, field)| (name.clone(), substituted(field, root_of))).collect()
        }
        Value::String(text) => {
            let mut pieces = text.split("${");
            let mut filled = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                let known =
                    piece.split_once('}').and_then(|(it, rest)| Some((value_of(it)?, rest)));
                match known {
                    Some((Value::String(value), rest)) => filled.extend([value, rest]),
                    Some((value, "")) if text.strip_prefix("${") == Some(piece) => {
                        return value.clone();
                    }
                    _ => filled.extend(["${", piece]),
                }
            }
            filled.into()
        }
        other => other.clone(),
    }
}

pub(super) fn is_surely_included(node: &Value, instance: &Object) -> bool {
    node.items("/includeWhen").iter().all(|condition| filled_in(condition, instance) == true)
}
