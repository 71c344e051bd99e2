//! kustomize's patches, as `--patch` takes them.

use crate::kubernetes::object::Object;
use crate::manifest::{Reader, read_data};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt;

/// One entry of a kustomization's `patches`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    /// A strategic merge patch or a JSON patch, as text or as data.
    pub patch: Value,
    /// The objects to patch. Default: the object that a strategic merge patch names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<PatchTarget>,
    /// kustomize's options `allowNameChange` and `allowKindChange`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, bool>,
}

/// Selects the objects to patch. A name or a namespace is a regular expression.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PatchTarget {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub label_selector: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub annotation_selector: String,
}

/// A patch with an explicit target, so that one which matches no object can be reported.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TargetedPatch {
    pub patch: String,
    pub target: PatchTarget,
    pub options: BTreeMap<String, bool>,
}

impl Patch {
    /// Gives the patch explicit targets. One without a target becomes a patch for each object it
    /// names.
    pub fn targeted(&self) -> Result<Vec<TargetedPatch>, String> {
        let text = self.patch.as_str().map_or_else(|| self.patch.to_string(), str::to_owned);
        let targeted =
            |patch, target| TargetedPatch { patch, target, options: self.options.clone() };
        if text.trim().is_empty() || self.patch.is_null() {
            return Err("its `patch` is empty".to_owned());
        }
        if let Some(target) = &self.target {
            return Ok(vec![targeted(text, target.clone())]);
        }
        if read_data("patch", text.as_bytes()).is_ok_and(|data| data.is_array()) {
            return Err("a JSON patch needs a `target`".to_owned());
        }
        let mut reader = Reader::default();
        reader.read("its patch", text.as_bytes());
        let (documents, faults) = reader.finish();
        if let Some(fault) = faults.first() {
            return Err(fault.to_string());
        }
        let named = documents.iter().map(|it| (it.object.json(), PatchTarget::of(&it.object)));
        Ok(named.map(|(patch, target)| targeted(patch.to_owned(), target)).collect())
    }

    /// Whether the patch may write to a Secret, and so contain secret values.
    pub fn may_hold_secret(&self) -> bool {
        let writes_data = |text: &str| {
            ["data", "Data", "Secret"]
                .iter()
                .any(|word| text.replace("metadata", "").contains(word))
        };
        let is_for_secret = |it: &TargetedPatch| match it.target.kind.as_str() {
            kind if kind.contains("Secret") => true,
            // Any other kind is a regular expression, which may match a Secret.
            kind if !kind.is_empty() && kind.chars().all(char::is_alphanumeric) => false,
            _ => writes_data(&it.patch),
        };
        match self.targeted() {
            Ok(all) => all.iter().any(is_for_secret),
            Err(_) => writes_data(&self.patch.to_string()),
        }
    }
}

impl PatchTarget {
    fn of(object: &Object) -> Self {
        let literally = |name: &str| name.replace('.', "\\.");
        Self {
            group: literally(object.group()),
            kind: object.kind().to_owned(),
            name: literally(object.name()),
            namespace: object.namespace().unwrap_or_default().to_owned(),
            ..Self::default()
        }
    }
}

impl fmt::Display for PatchTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::json!(self).to_string().replace("\\\\", ""))
    }
}
