//! Reports what a removal leaves behind, which may cost money or break something.

use crate::identity::{ObjectKey, PERSISTENT_VOLUME, VOLUME_CLAIM};
use crate::kubernetes::object::{JsonFields, Object};
use crate::text::counted;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeftBehind {
    #[serde(flatten)]
    pub key: ObjectKey,
    /// The object's UID, if the object itself stays and not only its disk or load balancer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    pub reason: String,
    /// A volume's ID in its storage system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
    /// A load balancer's address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
}

/// The fields of a PersistentVolume's `spec` that identify its storage, one for each volume source.
const VOLUME_HANDLE_POINTERS: [&str; 12] = [
    "/csi/volumeHandle",
    "/awsElasticBlockStore/volumeID",
    "/azureDisk/diskURI",
    "/azureFile/shareName",
    "/cinder/volumeID",
    "/gcePersistentDisk/pdName",
    "/hostPath/path",
    "/iscsi/iqn",
    "/local/path",
    "/nfs/path",
    "/portworxVolume/volumeID",
    "/vsphereVolume/volumePath",
];

impl LeftBehind {
    pub fn named(key: ObjectKey, reason: impl Into<String>) -> Self {
        Self { key, uid: None, reason: reason.into(), handle: None, size: None, address: None }
    }

    /// Describes an object that stays in the cluster.
    pub fn object(object: &Object, reason: impl Into<String>) -> Self {
        Self { uid: Some(object.uid().to_owned()), ..Self::external_resource(object, reason) }
    }

    /// Describes the disk or the load balancer that a deleted object leaves behind.
    pub fn external_resource(object: &Object, reason: impl Into<String>) -> Self {
        let sizes = [
            "/spec/capacity/storage",
            "/status/capacity/storage",
            "/spec/resources/requests/storage",
        ];
        let balancers = object.items("/status/loadBalancer/ingress").iter();
        let addresses: Vec<&str> =
            balancers.filter_map(|it| it.text("/hostname").or(it.text("/ip"))).collect();
        Self {
            handle: handle_of(object),
            size: sizes.into_iter().find_map(|it| object.text(it)).map(str::to_owned),
            address: (!addresses.is_empty()).then(|| addresses.join(", ")),
            ..Self::named(object.key(), reason)
        }
    }

    pub fn line(&self) -> String {
        let facts: Vec<&str> = [&self.size, &self.handle, &self.address]
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect();
        if facts.is_empty() {
            format!("{}: {}", self.key, self.reason)
        } else {
            format!("{} ({}): {}", self.key, facts.join(", "), self.reason)
        }
    }

    fn is_volume(&self) -> bool {
        self.key.is(PERSISTENT_VOLUME) || self.key.is(VOLUME_CLAIM)
    }
}

pub fn handle_of(volume: &Object) -> Option<String> {
    let spec = volume.at("/spec");
    let handle = VOLUME_HANDLE_POINTERS.into_iter().find_map(|pointer| spec.text(pointer))?;
    Some(spec.text("/nfs/server").map_or(handle.to_owned(), |server| format!("{server}:{handle}")))
}

/// Returns a summary such as "2 volumes (150Gi) stay". `omitted` counts the entries not in `all`.
pub fn summary(all: &[LeftBehind], omitted: usize) -> Option<String> {
    let (volumes, rest): (Vec<_>, Vec<_>) = all.iter().partition(|it| it.is_volume());
    let balancers = rest.iter().filter(|it| it.address.is_some()).count();
    let sizes = volumes.iter().map(|volume| bytes(volume.size.as_deref()?));
    let size = sizes.sum::<Option<f64>>().map(|total| format!(" ({})", binary_size(total)));
    let others = rest.len() - balancers + omitted;
    let noun = if volumes.len() + balancers > 0 { "other object" } else { "object" };
    let parts = [
        (volumes.len(), counted(volumes.len(), "volume") + &size.unwrap_or_default()),
        (balancers, counted(balancers, "load balancer")),
        (others, counted(others, noun)),
    ];
    let parts: Vec<String> = parts.into_iter().filter(|it| it.0 > 0).map(|it| it.1).collect();
    let verb = if all.len() + omitted == 1 { "stays" } else { "stay" };
    (!parts.is_empty()).then(|| format!("{} {verb}", parts.join(" and ")))
}

const PREFIXES: [&str; 6] = ["K", "M", "G", "T", "P", "E"];

/// Parses a quantity, in the form that the API server returns, into bytes.
fn bytes(quantity: &str) -> Option<f64> {
    let digits = quantity.trim_end_matches(char::is_alphabetic);
    let suffix = &quantity[digits.len()..];
    let (prefix, base) = suffix.strip_suffix('i').map_or((suffix, 1000_f64), |it| (it, 1024.));
    let power = match prefix {
        "" => 0,
        "m" => -1,
        _ => (1..).zip(PREFIXES).find(|(_, it)| it.eq_ignore_ascii_case(prefix))?.0,
    };
    Some(digits.parse::<f64>().ok()? * base.powi(power))
}

fn binary_size(bytes: f64) -> String {
    let scaled = (1..).zip(PREFIXES).map(|(power, prefix)| (bytes / 1024_f64.powi(power), prefix));
    match scaled.take_while(|(number, _)| *number >= 1.).last() {
        Some((number, prefix)) => format!("{}{prefix}i", (number * 10.).round() / 10.),
        None => bytes.to_string(),
    }
}
