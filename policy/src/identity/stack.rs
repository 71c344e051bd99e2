//! The names of stacks.

use super::Label;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// A stack within one cluster. Stacks of one name under two record namespaces are unrelated.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StackId {
    pub name: Label,
    pub record_namespace: Label,
}

impl StackId {
    /// The field manager of every write to the stack's objects.
    pub fn manager(&self) -> String {
        format!("slipway:{}", self.name)
    }

    pub fn resolve(&self, other: &StackRef) -> Self {
        let record_namespace = other.record_namespace.as_ref().unwrap_or(&self.record_namespace);
        Self { name: other.name.clone(), record_namespace: record_namespace.clone() }
    }

    /// The shortest name that resolves to the other stack.
    pub fn reference_to(&self, other: &Self) -> StackRef {
        let namespace = Some(&other.record_namespace).filter(|it| **it != self.record_namespace);
        StackRef { name: other.name.clone(), record_namespace: namespace.cloned() }
    }
}

impl fmt::Display for StackId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.record_namespace, self.name)
    }
}

impl FromStr for StackId {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').ok_or("expected NAMESPACE/STACK")?;
        Ok(Self { name: name.parse()?, record_namespace: namespace.parse()? })
    }
}

/// A reference from one stack to another in its cluster: `STACK`, or `RECORD-NAMESPACE/STACK`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct StackRef {
    name: Label,
    /// The record namespace. `None` means that of the referring stack.
    record_namespace: Option<Label>,
}

impl StackRef {
    pub fn new(record_namespace: Option<Label>, name: Label) -> Self {
        Self { name, record_namespace }
    }
}

impl fmt::Display for StackRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record_namespace.iter().try_for_each(|namespace| write!(f, "{namespace}/"))?;
        write!(f, "{}", self.name)
    }
}

impl FromStr for StackRef {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) =
            text.split_once('/').map_or((None, text), |(it, name)| (Some(it), name));
        Ok(Self { name: name.parse()?, record_namespace: namespace.map(str::parse).transpose()? })
    }
}

crate::serde_as_text!(StackRef, |stack| stack.to_string());

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_names_a_record_namespace_only_if_that_is_another() {
        let web: StackId = "shop/web".parse().unwrap();
        for (given, whole, shortest) in [
            ("db", "shop/db", "db"),
            ("shop/db", "shop/db", "db"),
            ("data/db", "data/db", "data/db"),
        ] {
            let other = web.resolve(&given.parse().unwrap());
            assert_eq!(other.to_string(), whole);
            assert_eq!(web.reference_to(&other).to_string(), shortest);
        }
        for bad in ["", "/db", "data/", "a/b/c", "Data/db"] {
            assert!(bad.parse::<StackRef>().is_err(), "{bad}");
        }
    }
}
