//! Reads the release records that Helm stores in Secrets and ConfigMaps.

mod hand_back;
mod holdings;

pub use hand_back::mark_deployed;
pub use holdings::{TakeoverObjects, holdings};

use crate::cluster::{Api, ClusterError, Filter};
use crate::concurrently::off_thread;
use crate::source::read_bounded;
use crate::task::{ClusterTask, StackTask};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use serde::de::DeserializeOwned;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::helm::{
    OWNER, OWNER_HELM, RecordedRelease, ReleaseId, is_installed, version_of,
};
use slipway_policy::identity::{CONFIG_MAP, SECRET};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::{JsonFields, Object};

/// The result of looking up a Helm release.
pub enum HelmLookup<T> {
    Found(T),
    Absent,
    /// Helm's records may not be listed.
    Forbidden,
}

impl<T> HelmLookup<T> {
    pub fn found(self) -> Option<T> {
        match self {
            Self::Found(found) => Some(found),
            Self::Absent | Self::Forbidden => None,
        }
    }
}

/// Lists a release's records in both of Helm's stores: Secrets, and ConfigMaps.
async fn list_records<T, F>(
    id: &ReleaseId,
    list: impl Fn(Api, Filter) -> F,
) -> Result<HelmLookup<Vec<T>>, Failure>
where
    F: Future<Output = Result<Vec<T>, ClusterError>>,
{
    let selector = format!("{OWNER}={OWNER_HELM},name={}", id.name);
    let filter = Filter::within(Some(&id.namespace)).labelled(selector);
    let (secrets, config_maps) = tokio::join!(
        list(Api::known(SECRET), filter.clone()),
        list(Api::known(CONFIG_MAP), filter)
    );
    let is_forbidden = secrets.is_err();
    let mut all = Vec::new();
    for listed in [secrets, config_maps] {
        match listed {
            Ok(mut records) => all.append(&mut records),
            // A name that is not a valid label value gets a 400. It comes from an annotation, which
            // anyone can write.
            Err(error) if error.has_code(403) || error.has_code(400) => {}
            Err(error) => return Err(error.into_failure(format!("look for {id}"))),
        }
    }
    Ok(if !all.is_empty() {
        HelmLookup::Found(all)
    } else if is_forbidden {
        HelmLookup::Forbidden
    } else {
        HelmLookup::Absent
    })
}

/// Finds a release that is installed, however its last operation ended. Its objects do not show
/// that, since those that an uninstall keeps still have the release's name.
pub async fn find_installed(task: &ClusterTask, id: &ReleaseId) -> Result<HelmLookup<()>, Failure> {
    let list = |api, filter| async move { task.cluster.list_live(&api, &filter).await };
    Ok(match list_records(id, list).await? {
        HelmLookup::Found(records) if is_installed(&records) => HelmLookup::Found(()),
        HelmLookup::Forbidden => HelmLookup::Forbidden,
        HelmLookup::Found(_) | HelmLookup::Absent => HelmLookup::Absent,
    })
}

/// Reads all revisions of a release, even one that was uninstalled with its history kept.
pub async fn read_release(
    task: &StackTask,
    id: &ReleaseId,
) -> Result<HelmLookup<RecordedRelease>, Failure> {
    let list = |api, filter| async move { task.cluster.list(&api, &filter).await };
    let mut stored = match list_records(id, list).await? {
        HelmLookup::Found(stored) => stored,
        HelmLookup::Absent => return Ok(HelmLookup::Absent),
        HelmLookup::Forbidden => return Ok(HelmLookup::Forbidden),
    };
    let id = id.clone();
    off_thread(move || {
        stored.sort_by_cached_key(|record| version_of(&Live::of(record)));
        let contents = |record: &Object| {
            decode(record).ok_or_else(|| {
                let why = "is not a release that Helm could read; nothing was changed";
                Code::Blocked.because(format!("{}, a record of {id}, {why}", record.key()))
            })
        };
        let revisions = stored.iter().rev().map(contents).collect::<Result<_, _>>()?;
        let records = stored.iter().map(Live::of).collect();
        Ok(HelmLookup::Found(RecordedRelease { id, records, revisions, counts_remnants: false }))
    })
    .await
}

fn decode<T: DeserializeOwned>(record: &Object) -> Option<T> {
    let mut bytes = BASE64_STANDARD.decode(record.text("/data/release")?).ok()?;
    if record.is(SECRET) {
        bytes = BASE64_STANDARD.decode(bytes).ok()?;
    }
    serde_json::from_slice(&read_bounded(GzDecoder::new(bytes.as_slice())).ok()?).ok()
}
