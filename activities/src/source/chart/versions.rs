//! Resolves a chart's version range. helm does the matching, since no other program reads ranges
//! quite as it does.

use crate::source::scratch::ScratchDir;
use crate::source::{invalid, program};
use serde_json::{Value, json};
use slipway_contract::failure::Failure;
use slipway_policy::kubernetes::object::JsonFields;
use slipway_policy::source::program::Program;

/// Returns the exact version that is wanted, or else the highest in that range. With no range,
/// returns the highest that is not a pre-release.
pub async fn choose_version(
    wanted: Option<&str>,
    offered: &[String],
) -> Result<Option<String>, Failure> {
    let wanted = wanted.filter(|it| !it.trim().is_empty()).unwrap_or("*");
    if offered.iter().any(|it| it == wanted) {
        return Ok(Some(wanted.to_owned()));
    }
    // Have helm search a stub repository, which has one chart in exactly these versions.
    let mut scratch = ScratchDir::new()?;
    let config = scratch.new_path();
    let cache = scratch.new_path();
    let entry = |version| json!({"apiVersion": "v2", "name": "chart", "version": version});
    let index = json!({"apiVersion": "v1", "entries": {"chart": Vec::from_iter(offered.iter().map(entry))}});
    let repositories = json!({"repositories": [{"name": "offered"}]});
    for (path, contents) in [(&config, repositories), (&cache.join("offered-index.yaml"), index)] {
        scratch
            .write(path, contents.to_string().as_bytes())
            .map_err(|error| invalid(wanted, error))?;
    }
    let mut helm = program::find(Program::Helm)?;
    helm.args(["search", "repo", "--output=json"]).arg(format!("--version={wanted}"));
    helm.arg("--repository-config").arg(config).arg("--repository-cache").arg(cache);
    let found = program::text(&mut helm).await.map_err(|complaint| {
        invalid(format!("{wanted:?}"), "it is neither a version nor a range")
            .with_evidence(complaint.lines().last())
    })?;
    let found: Value =
        serde_json::from_str(&found).map_err(|error| invalid("helm search", error))?;
    Ok(found.text("/0/version").map(str::to_owned))
}

pub async fn is_in_range(version: &str, wanted: Option<&str>) -> Result<bool, Failure> {
    Ok(choose_version(wanted, &[version.to_owned()]).await?.is_some())
}
