//! Reads the release records that Helm stores in Secrets and ConfigMaps.

mod hand_back;
mod holdings;

pub use hand_back::mark_deployed;
pub use holdings::{Holdings, holdings};

use crate::cluster::{Api, Error, Filter};
use crate::concurrently::off_thread;
use crate::source::bounded;
use crate::task::{Site, Task};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use serde::de::DeserializeOwned;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::helm::{
    OWNER, OWNER_HELM, RecordedRelease, ReleaseId, is_installed, version_of,
};
use slipway_policy::identity::{CONFIG_MAP, SECRET};
use slipway_policy::live::Live;
use slipway_policy::object::{Fields, Object};

/// The result of looking up a Helm release.
pub enum Lookup<T> {
    Found(T),
    Absent,
    /// Helm's records may not be listed.
    Forbidden,
}

impl<T> Lookup<T> {
    pub fn found(self) -> Option<T> {
        match self {
            Self::Found(found) => Some(found),
            Self::Absent | Self::Forbidden => None,
        }
    }
}

/// Lists a release's records in both of Helm's stores: Secrets, and ConfigMaps.
async fn records<T, F>(
    id: &ReleaseId,
    list: impl Fn(Api, Filter) -> F,
) -> Result<Lookup<Vec<T>>, Failure>
where
    F: Future<Output = Result<Vec<T>, Error>>,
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
            Err(error) => return Err(error.during(format!("look for {id}"))),
        }
    }
    Ok(if !all.is_empty() {
        Lookup::Found(all)
    } else if is_forbidden {
        Lookup::Forbidden
    } else {
        Lookup::Absent
    })
}

/// Finds a release that is installed, however its last operation ended. Its objects do not show
/// that, since those that an uninstall keeps still have the release's name.
pub async fn find_installed(task: &Site, id: &ReleaseId) -> Result<Lookup<()>, Failure> {
    let list = |api, filter| async move { task.cluster.list_live(&api, &filter).await };
    Ok(match records(id, list).await? {
        Lookup::Found(records) if is_installed(&records) => Lookup::Found(()),
        Lookup::Forbidden => Lookup::Forbidden,
        Lookup::Found(_) | Lookup::Absent => Lookup::Absent,
    })
}

/// Reads all revisions of a release, even one that was uninstalled with its history kept.
pub async fn read_release(task: &Task, id: &ReleaseId) -> Result<Lookup<RecordedRelease>, Failure> {
    let list = |api, filter| async move { task.cluster.list(&api, &filter).await };
    let mut stored = match records(id, list).await? {
        Lookup::Found(stored) => stored,
        Lookup::Absent => return Ok(Lookup::Absent),
        Lookup::Forbidden => return Ok(Lookup::Forbidden),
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
        Ok(Lookup::Found(RecordedRelease { id, records, revisions, counts_remnants: false }))
    })
    .await
}

fn decode<T: DeserializeOwned>(record: &Object) -> Option<T> {
    let mut bytes = BASE64_STANDARD.decode(record.text("/data/release")?).ok()?;
    if record.is(SECRET) {
        bytes = BASE64_STANDARD.decode(bytes).ok()?;
    }
    serde_json::from_slice(&bounded(GzDecoder::new(bytes.as_slice())).ok()?).ok()
}
