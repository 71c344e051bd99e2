//! Reads Helm's release records, and decides which release a chart is rendered as.

pub mod crds;
pub mod discovery;
mod record;
mod rendering;

pub use record::{
    OWNER, OWNER_HELM, OWNER_SLIPWAY, RecordedRelease, RecordedRevision, is_installed, is_record,
    version_of,
};
pub use rendering::{
    ChartInputs, ChartRelease, PreviousValues, RevisionNumbering, ValuesChoice, digest_of_values,
};

use crate::identity::ObjectKey;
use crate::kubernetes::live::Live;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// The name and namespace that identify a Helm release in a cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseId {
    pub name: String,
    pub namespace: String,
}

impl ReleaseId {
    /// The release that an object's annotations name. Helm puts none on a hook.
    pub fn on(live: &Live) -> Option<Self> {
        Some(Self {
            name: live.annotation(RELEASE_NAME)?.to_owned(),
            namespace: live.annotation(RELEASE_NAMESPACE)?.to_owned(),
        })
    }

    /// The release of a record, which is named `sh.helm.release.v1.NAME.vVERSION`.
    pub fn of_record(key: &ObjectKey) -> Option<Self> {
        let (name, _) = key.name.strip_prefix(record::PREFIX)?.rsplit_once(".v")?;
        Some(Self { name: name.to_owned(), namespace: key.namespace()?.to_owned() })
    }
}

impl fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Helm release {} in namespace {}", self.name, self.namespace)
    }
}
