//! Hands a release back to Helm, by updating its record so that `helm upgrade` can use it.

use super::decode;
use crate::cluster::Api;
use crate::task::StackTask;
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Map, Value, json};
use slipway_contract::failure::{Code, Failure};
use slipway_policy::helm::{OWNER, OWNER_SLIPWAY, version_of};
use slipway_policy::identity::{CONFIG_MAP, ObjectKey, SECRET};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;
use std::io;

/// Sets the newest record's status to `deployed`, since Helm upgrades no release that is pending or
/// uninstalled. Also stores the current values, for `helm upgrade --reuse-values`.
pub async fn mark_deployed(
    task: &StackTask,
    records: &[&ObjectKey],
    values: Option<Map<String, Value>>,
) -> Result<(), Failure> {
    let mut stored = Vec::new();
    for key in records {
        let api = Api::known(if key.is(SECRET) { SECRET } else { CONFIG_MAP });
        let read = task.cluster.get_key(&api, key).await;
        let record = read.map_err(|error| error.into_failure(format!("read {key}")))?;
        stored.extend(record.map(|record| (Live::of(&record), record, api)));
    }
    let newest = stored.into_iter().max_by_key(|(live, ..)| version_of(live));
    let Some((live, record, api)) = newest else { return Ok(()) };
    // An earlier attempt has handed the release back, and Helm may have used it since.
    if live.label(OWNER) != Some(OWNER_SLIPWAY) {
        return Ok(());
    }
    let unusable = |why: &dyn std::fmt::Display| {
        task.journal.warn(format!(
            "{} keeps the status and the values from before the release moved in, since {why}",
            live.key
        ));
    };
    let Some(mut release) = decode::<Map<String, Value>>(&record).map(|it| Object(it.into()))
    else {
        unusable(&"it cannot be read");
        return Ok(());
    };
    release.set(&["info", "status"], "deployed");
    if let Some(values) = values {
        release.set(&["config"], values);
    }
    let data = encode(&release, &live.key)
        .map_err(|error| Code::Unavailable.because(error.to_string()))?;
    let patch = json!({
        "metadata": {"uid": live.uid(), "labels": {"status": "deployed"}},
        "data": {"release": data},
    });
    match task.cluster.merge(&api, &live.key, &patch, "helm").await {
        Err(error) if error.is_outage() => {
            return Err(error.into_failure(format!("write {}", live.key)));
        }
        Err(error) => unusable(&error.into_failure("write it")),
        Ok(_) => {}
    }
    Ok(())
}

fn encode(release: &Object, key: &ObjectKey) -> io::Result<String> {
    let mut compressed = GzEncoder::new(Vec::new(), Compression::best());
    serde_json::to_writer(&mut compressed, &release.0)?;
    let text = BASE64_STANDARD.encode(compressed.finish()?);
    Ok(if key.is(SECRET) { BASE64_STANDARD.encode(text) } else { text })
}
