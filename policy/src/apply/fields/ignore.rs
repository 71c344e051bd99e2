//! Fields that are written when an object is created, and then left to others.

use super::FieldPath;
use crate::identity::{ObjectKey, SECRET};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::stack::marks;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The field manager by which AKS keeps every webhook away from the namespaces that Azure manages.
pub const AKS_ENFORCER: &str = "admissionsenforcer";

const FLUX_APPLY_POLICY: &str = "kustomize.toolkit.fluxcd.io/ssa";

/// A rule with the effect of `slipway.dev/ignore-fields` or `slipway.dev/create-only` on the
/// objects that it matches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct IgnoreRule {
    /// The API group to match. Default: any. The core group is the empty string.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The kind to match.
    pub kind: String,
    /// The namespace to match. Default: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The name to match. Default: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The fields to ignore, such as `spec.replicas`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<FieldPath>,
    /// Whether to ignore the whole object once it exists.
    #[serde(default, alias = "create-only", skip_serializing_if = "std::ops::Not::not")]
    pub create_only: bool,
}

impl IgnoreRule {
    pub fn covers(&self, key: &ObjectKey) -> bool {
        let fits = |wanted: &Option<String>, own: &str| wanted.as_ref().is_none_or(|it| it == own);
        self.kind.eq_ignore_ascii_case(&key.kind.kind)
            && fits(&self.group, &key.kind.group)
            && fits(&self.namespace, key.namespace().unwrap_or_default())
            && fits(&self.name, &key.name)
    }
}

#[derive(Debug, PartialEq)]
pub enum IgnoredFields {
    Fields(Vec<FieldPath>),
    Everything,
}

impl IgnoredFields {
    /// Reads the ignored fields from the manifest's own annotations.
    pub fn annotated(manifest: &Object) -> Result<Self, String> {
        let listed = manifest.annotation(marks::IGNORE_FIELDS).unwrap_or_default();
        let mut in_brackets = false;
        let paths = listed.split(|c| {
            in_brackets = c == '[' || (in_brackets && c != ']');
            c == '\n' || (c == ',' && !in_brackets)
        });
        let paths = paths.map(str::trim).filter(|path| !path.is_empty()).map(str::parse);
        let paths = paths.collect::<Result<_, String>>();
        let paths = paths.map_err(|fault| format!("{}: {fault}", marks::IGNORE_FIELDS))?;
        let of_flux = manifest.annotation(FLUX_APPLY_POLICY).or(manifest.label(FLUX_APPLY_POLICY));
        match manifest.annotation(marks::CREATE_ONLY) {
            None if of_flux.is_some_and(|it| it.eq_ignore_ascii_case("IfNotPresent")) => {
                Ok(Self::Everything)
            }
            None | Some("false") => Ok(Self::Fields(paths)),
            Some("true") => Ok(Self::Everything),
            Some(_) => Err(format!("{} must be \"true\" or \"false\"", marks::CREATE_ONLY)),
        }
    }

    pub fn of(manifest: &Object, rules: &[IgnoreRule]) -> Self {
        let key = manifest.key();
        let rules = || rules.iter().filter(|rule| rule.covers(&key));
        let mut paths = match Self::annotated(manifest) {
            Ok(Self::Everything) => return Self::Everything,
            Ok(Self::Fields(paths)) => paths,
            Err(_) => Vec::new(),
        };
        paths.extend(rules().flat_map(|rule| rule.paths.clone()));
        paths.extend(blank_certificate_keys(manifest));
        if rules().any(|rule| rule.create_only) {
            return Self::Everything;
        }
        Self::Fields(paths)
    }
}

/// Returns the blank certificate keys of a Secret. A TLS Secret cannot be created without its keys,
/// so one that a controller fills has them blank.
fn blank_certificate_keys(manifest: &Object) -> impl Iterator<Item = FieldPath> {
    let keys = ["/data/tls.crt", "/data/tls.key", "/data/ca.crt"].into_iter();
    keys.filter(|key| manifest.is(SECRET) && manifest.at(key) == "")
        .filter_map(|it| it.parse().ok())
}

/// Copies AKS's exclusions into the namespace selectors of `body`, which would otherwise undo them.
pub fn keep_aks_exclusions(body: &mut Object, current: &Object, live: &Live) {
    if !live.meta.managed_fields.iter().any(|entry| entry.manager == AKS_ENFORCER) {
        return;
    }
    let is_exclusion = |expression: &&Value| {
        let key = expression.text_or_empty("/key");
        (key == "control-plane" || key.contains("azure.com/"))
            && ["NotIn", "DoesNotExist"].contains(&expression.text_or_empty("/operator"))
    };
    for hook in body.0.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        const EXPRESSIONS: &str = "/namespaceSelector/matchExpressions";
        let same = current.items("/webhooks").iter().find(|other| other["name"] == hook["name"]);
        let declared = hook.items(EXPRESSIONS).to_vec();
        let added = same.into_iter().flat_map(|it| it.items(EXPRESSIONS)).filter(is_exclusion);
        let added: Vec<Value> = added.filter(|it| !declared.contains(it)).cloned().collect();
        if !added.is_empty() && hook["namespaceSelector"].is_object() {
            hook["namespaceSelector"]["matchExpressions"] = [declared, added].concat().into();
        }
    }
}

/// The marks by which other tools find what to prune or uninstall.
const OWNER_MARKS: [&str; 8] = [
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
];

/// Resets the labels and annotations that steer Slipway, or that name an owner, to those of
/// `marked`. They can never be ignored.
pub fn restore_marks(body: &mut Object, marked: &Object) {
    let is_mark = |name: &str| {
        name.contains("slipway.dev/")
            || OWNER_MARKS.contains(&name)
            || [marks::MANAGED_BY, marks::LAST_APPLIED, marks::HELM_POLICY].contains(&name)
    };
    for map in ["labels", "annotations"] {
        if let Some(Value::Object(own)) = body.0.pointer_mut(&format!("/metadata/{map}")) {
            own.retain(|name, _| !is_mark(name));
        }
        let wanted = marked.0["metadata"][map].as_object().into_iter().flatten();
        for (name, value) in wanted.filter(|(name, _)| is_mark(name)) {
            body.set(&["metadata", map, name], value.clone());
        }
    }
}
