//! Resolves the objects that a caller names, and reads the fields that it wants as outputs.

use crate::cluster::Api;
use crate::task::ClusterTask;
use serde_json::{Value, json};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{DeployInput, Reference, WaitSubjects};
use slipway_policy::bundle::Bundle;
use slipway_policy::identity::{GroupKind, ObjectKey, SECRET};
use slipway_policy::kubernetes::catalog::{Catalog, ResourceScope};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::text::short_list;

const SECRET_OUTPUT_ERROR: &str =
    "a result is stored in Temporal's history, so it cannot come from a Secret";
const MAX_OUTPUT_BYTES: usize = 32 * 1024;

fn resolve(
    site: &ClusterTask,
    catalog: &Catalog,
    subjects: &WaitSubjects,
    reference: &Reference,
) -> Result<ObjectKey, String> {
    let (kind, group, namespace, name) = match reference {
        Reference::Named(name) => name.parts(),
        Reference::Spelled { api_version, group, kind, namespace, name } => {
            let of_version = api_version
                .as_deref()
                .map(|version| version.split_once('/').map_or("", |(group, _)| group));
            (kind.as_str(), group.as_deref().or(of_version), namespace.as_deref(), name.as_str())
        }
    };
    let fits = |served: &GroupKind| {
        served.kind.eq_ignore_ascii_case(kind) && group.is_none_or(|group| group == served.group)
    };
    let fitting: Vec<_> = catalog.resources().filter(|resource| fits(&resource.kind)).collect();
    let default =
        subjects.namespace.as_ref().map_or(site.cluster.default_namespace(), |name| name.as_str());
    match (fitting.as_slice(), group) {
        // Its CRD may be on its way.
        ([], Some(group)) if !GroupKind::new(group, kind).is_built_in() => {
            Ok(GroupKind::new(group, kind).named(namespace, name))
        }
        ([], _) => Err(format!("the cluster serves no kind {kind}")),
        ([first, rest @ ..], _) if rest.is_empty() || first.kind.group.is_empty() => {
            Ok(first.kind.named(
                (first.scope == ResourceScope::Namespaced).then(|| namespace.unwrap_or(default)),
                name,
            ))
        }
        (several, _) => Err(format!(
            "{kind} could mean {}; give its group",
            short_list(several.iter().map(|resource| &resource.kind))
        )),
    }
}

fn check_sources(
    site: &ClusterTask,
    catalog: &Catalog,
    subjects: &WaitSubjects,
) -> Result<(), Failure> {
    for (name, output) in &subjects.outputs {
        let invalid = |why: &str| Code::InvalidInput.because(format!("outputs.{name}: {why}"));
        if resolve(site, catalog, subjects, &output.object).map_err(|why| invalid(&why))?.is(SECRET)
        {
            return Err(invalid(SECRET_OUTPUT_ERROR));
        }
    }
    Ok(())
}

/// Checks a deploy's outputs before its first write, allowing for the kinds that its bundle
/// defines.
pub async fn check_outputs(
    site: &ClusterTask,
    deploy: &DeployInput,
    bundle: &Bundle,
) -> Result<(), Failure> {
    if deploy.options.outputs.is_empty() {
        return Ok(());
    }
    let mut catalog = (*site.cluster.catalog().await?).clone();
    for object in bundle.objects.values() {
        catalog.expect_definition(object);
    }
    check_sources(
        site,
        &catalog,
        &WaitSubjects { outputs: deploy.options.outputs.clone(), ..WaitSubjects::default() },
    )
}

/// Resolves the objects to wait for. It also checks the outputs, so that a mistake in one does not
/// cost the whole wait.
pub async fn resolve_all(
    site: &ClusterTask,
    subjects: &WaitSubjects,
) -> Result<Vec<ObjectKey>, Failure> {
    if subjects.objects.is_empty() && subjects.outputs.is_empty() {
        return Ok(Vec::new());
    }
    let catalog = site.cluster.catalog().await?;
    check_sources(site, &catalog, subjects)?;
    let key = |(index, reference)| {
        resolve(site, &catalog, subjects, reference)
            .map_err(|why| Code::InvalidInput.because(format!("objects[{index}]: {why}")))
    };
    subjects.objects.iter().enumerate().map(key).collect()
}

pub async fn read_outputs(site: &ClusterTask, subjects: &WaitSubjects) -> Result<(), Failure> {
    if subjects.outputs.is_empty() {
        return Ok(());
    }
    let catalog = site.cluster.catalog().await?;
    let mut bytes = 0;
    for (name, output) in &subjects.outputs {
        let invalid = |why: String| Code::InvalidInput.because(format!("outputs.{name}: {why}"));
        let key = resolve(site, &catalog, subjects, &output.object).map_err(invalid)?;
        if key.is(SECRET) {
            return Err(invalid(SECRET_OUTPUT_ERROR.to_owned()));
        }
        let api = Api::find(&catalog, &key.kind)
            .ok_or_else(|| invalid(format!("the kind of {key} is not served")))?;
        let object = site
            .cluster
            .get_key(&api, &key)
            .await
            .map_err(|error| error.into_failure(format!("read {key}")))?;
        let object = object.ok_or_else(|| invalid(format!("{key} does not exist")))?;
        site.check_readable(&Live::of(&object))
            .map_err(|it| it.about(format!("outputs.{name}")))?;
        let value = match output.path.values(&object.0).as_slice() {
            [Value::Null] => return Err(invalid(format!("{key} has no {}", output.path))),
            [one] if !output.path.to_string().contains('*') => (*one).clone(),
            several => json!(several),
        };
        bytes += value.to_string().len();
        if bytes > MAX_OUTPUT_BYTES {
            return Err(invalid(format!(
                "the outputs are larger than the limit of {} KiB",
                MAX_OUTPUT_BYTES / 1024
            )));
        }
        site.journal.report(|report| report.outputs.insert(name.clone(), value));
    }
    Ok(())
}
