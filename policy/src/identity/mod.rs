//! The names of stacks, kinds and objects, and the digests of contents.

mod stack;

pub use stack::{StackId, StackRef};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use std::{fmt, str::FromStr};

/// Implements the conversions of a newtype whose `FromStr` checks its text.
macro_rules! checked_text {
    ($name:ident) => {
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }
        impl TryFrom<String> for $name {
            type Error = String;
            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

/// A DNS label: the name of a stack or of a namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(!try_from)]
pub struct Label(#[schemars(regex(pattern = "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"))] String);
checked_text!(Label);

impl FromStr for Label {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let edges_ok = !text.starts_with('-') && !text.ends_with('-');
        if (1..=63).contains(&text.len()) && text.chars().all(allowed) && edges_ok {
            return Ok(Self(text.to_owned()));
        }
        Err(format!(
            "{text:?} is not a DNS label: use 1 to 63 of a-z, 0-9 and '-', with no '-' at either end"
        ))
    }
}

impl Label {
    pub fn default_record_namespace() -> Self {
        Self("slipway-system".to_owned())
    }
}

/// A SHA-256, written `sha256:<hex>`. The prefix is optional on input.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Digest(String);
checked_text!(Digest);

impl Digest {
    const PREFIX: &str = "sha256:";

    pub fn of(bytes: &[u8]) -> Self {
        Self(format!("{}{}", Self::PREFIX, hex::encode(Sha256::digest(bytes))))
    }

    /// The first `length` hex digits.
    pub fn short(&self, length: usize) -> &str {
        &self.0[Self::PREFIX.len()..][..length.min(64)]
    }
}

impl FromStr for Digest {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let hex = text.strip_prefix(Self::PREFIX).unwrap_or(text);
        if hex.len() == 64 && hex.chars().all(|c| c.is_ascii_hexdigit()) {
            return Ok(Self(format!("{}{}", Self::PREFIX, hex.to_lowercase())));
        }
        Err(format!("{text:?} is not a SHA-256: expected 64 hex digits"))
    }
}

/// A kind, whatever its API version. The core group is the empty string.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct GroupKind {
    #[serde(default)]
    pub group: String,
    pub kind: String,
}

/// A kind that the code knows by name: its group, then its kind.
pub type KnownKind = (&'static str, &'static str);

pub const CONFIG_MAP: KnownKind = ("", "ConfigMap");
pub const CRD: KnownKind = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub const CRON_JOB: KnownKind = ("batch", "CronJob");
pub const DEPLOYMENT: KnownKind = ("apps", "Deployment");
pub const EVENT: KnownKind = ("", "Event");
pub const INGRESS: KnownKind = ("networking.k8s.io", "Ingress");
pub const JOB: KnownKind = ("batch", "Job");
pub const NAMESPACE: KnownKind = ("", "Namespace");
pub const PERSISTENT_VOLUME: KnownKind = ("", "PersistentVolume");
pub const POD: KnownKind = ("", "Pod");
pub const REPLICA_SET: KnownKind = ("apps", "ReplicaSet");
pub const RGD: KnownKind = ("kro.run", "ResourceGraphDefinition");
pub const SECRET: KnownKind = ("", "Secret");
pub const SERVICE: KnownKind = ("", "Service");
pub const SERVICE_ACCOUNT: KnownKind = ("", "ServiceAccount");
pub const STATEFUL_SET: KnownKind = ("apps", "StatefulSet");
pub const VOLUME_CLAIM: KnownKind = ("", "PersistentVolumeClaim");

const BUILT_IN_GROUPS: [&str; 21] = [
    "",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "apps",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "autoscaling",
    "batch",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.to_owned(), kind: kind.to_owned() }
    }

    pub fn is(&self, (group, kind): KnownKind) -> bool {
        self.group == group && self.kind == kind
    }

    /// Whether the API server itself serves the kind.
    pub fn is_built_in(&self) -> bool {
        BUILT_IN_GROUPS.contains(&self.group.as_str())
    }

    /// Whether this is a metrics kind, whose objects carry the labels of those that they measure.
    pub fn is_metrics(&self) -> bool {
        self.group.ends_with("metrics.k8s.io")
    }

    /// Whether this is a Namespace, CRD or RGD. Deleting one can destroy other people's objects.
    pub fn is_definition(&self) -> bool {
        self.is(NAMESPACE) || self.is(CRD) || self.is(RGD)
    }

    pub fn named(&self, namespace: Option<&str>, name: &str) -> ObjectKey {
        ObjectKey {
            kind: self.clone(),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
        }
    }
}

impl From<KnownKind> for GroupKind {
    fn from((group, kind): KnownKind) -> Self {
        Self::new(group, kind)
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_built_in() || self.is(RGD) {
            f.write_str(&self.kind)
        } else {
            write!(f, "{}.{}", self.kind, self.group)
        }
    }
}

/// An object's group, kind, namespace and name. The API version is no part of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ObjectKey {
    #[serde(flatten)]
    pub kind: GroupKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectKey {
    pub fn of(kind: KnownKind, namespace: Option<&str>, name: &str) -> Self {
        GroupKind::from(kind).named(namespace, name)
    }

    pub fn is(&self, kind: KnownKind) -> bool {
        self.kind.is(kind)
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An RBAC object's name may have a line break, which would start a forged line.
        let name = self.name.replace('\n', "\\n");
        match &self.namespace {
            Some(namespace) => write!(f, "{}/{namespace}/{name}", self.kind),
            None => write!(f, "{}/{name}", self.kind),
        }
    }
}

/// An object as a person names it: `KIND[.GROUP]/[NAMESPACE/]NAME`, the kind in any case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct ObjectName(String);
checked_text!(ObjectName);

impl FromStr for ObjectName {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<&str> = text.split('/').collect();
        if (2..=3).contains(&parts.len()) && parts.iter().all(|part| !part.is_empty()) {
            return Ok(Self(text.to_owned()));
        }
        Err(format!("{text:?} does not name an object: expected KIND/NAME or KIND/NAMESPACE/NAME"))
    }
}

impl From<&ObjectKey> for ObjectName {
    fn from(key: &ObjectKey) -> Self {
        Self(key.to_string())
    }
}

impl ObjectName {
    /// Splits the name into its kind, group, namespace and name.
    pub fn parts(&self) -> (&str, Option<&str>, Option<&str>, &str) {
        let (kind, rest) = self.0.split_once('/').unwrap_or_default();
        let (kind, group) =
            kind.split_once('.').map_or((kind, None), |(kind, group)| (kind, Some(group)));
        let (namespace, name) =
            rest.split_once('/').map_or((None, rest), |(namespace, name)| (Some(namespace), name));
        (kind, group, namespace, name)
    }

    pub fn matches(&self, key: &ObjectKey) -> bool {
        let (kind, group, namespace, name) = self.parts();
        kind.eq_ignore_ascii_case(&key.kind.kind)
            && group.is_none_or(|group| group == key.kind.group)
            && namespace.is_none_or(|namespace| Some(namespace) == key.namespace())
            && name == key.name
    }

    pub fn is_pattern(&self) -> bool {
        self.0.contains('*')
    }

    /// Matches as [`matches`](Self::matches) does, but a part that ends in `*` is a prefix.
    pub fn matches_pattern(&self, key: &ObjectKey) -> bool {
        let (kind, group, namespace, name) = self.parts();
        let fits = |part: &str, own: &str| {
            part.strip_suffix('*').map_or(part == own, |it| own.starts_with(it))
        };
        fits(&kind.to_lowercase(), &key.kind.kind.to_lowercase())
            && group.is_none_or(|group| fits(group, &key.kind.group))
            && namespace.is_none_or(|it| key.namespace().is_some_and(|own| fits(it, own)))
            && fits(name, &key.name)
    }

    /// Finds the one object that the name means, and fails if it matches two. An escape must never
    /// reach a second object through a short name.
    pub fn resolve<'a>(
        &self,
        among: impl IntoIterator<Item = &'a ObjectKey>,
    ) -> Result<Option<&'a ObjectKey>, String> {
        let mut matching = among.into_iter().filter(|key| self.matches(key));
        let first = matching.next();
        match (first, matching.find(|other| Some(*other) != first)) {
            (Some(one), Some(other)) => Err(format!("{self} could mean {one} or {other}")),
            _ => Ok(first),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_a_dns_label() {
        for good in ["a", "web-2", &"x".repeat(63)] {
            assert!(good.parse::<Label>().is_ok(), "{good}");
        }
        for bad in ["", "Web", "-a", "a-", "a.b", "a_b", &"x".repeat(64)] {
            assert!(bad.parse::<Label>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_short_name_means_one_object_or_is_refused() {
        let widget = GroupKind::new("example.com", "Widget");
        let keys = [widget.named(Some("a"), "w"), widget.named(Some("b"), "w")];
        let resolve = |text: &str| text.parse::<ObjectName>().unwrap().resolve(&keys);
        assert_eq!(resolve("widget/b/w"), Ok(Some(&keys[1])));
        assert_eq!(resolve(&keys[0].to_string()), Ok(Some(&keys[0])));
        assert_eq!(resolve("Widget.other.io/a/w"), Ok(None));
        assert!(resolve("Widget/w").is_err());
    }
}
