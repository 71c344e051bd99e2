//! Rendering a Helm chart with the `helm` program, against the cluster and as the deploy's own user.

mod fetch;
mod repository;
mod schema;

pub use fetch::Fetcher;

use super::scratch::Scratch;
use super::{Access, Found, Reading, Release, files, invalid, program};
use crate::helm::has_helm_release;
use serde::Deserialize;
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::source::{Chart, Values};
use slipway_policy::chart::choose_version;
use slipway_policy::manifest::{ENCRYPTED, is_encrypted, read_data};
use slipway_policy::masking::ChartValues;
use slipway_policy::record::Provenance;
use std::path::{Path, PathBuf};
use tokio::process::Command;
use walkdir::WalkDir;

/// `helm template` prints no notes, so a template of ours renders them, in the same run.
const ABOUT: &str = "templates/slipway-about-this-chart.yaml";

#[derive(Deserialize)]
struct About {
    name: String,
    version: String,
    notes: String,
}

pub async fn render(
    reading: &mut Reading,
    chart: &Chart,
    release: Release<'_>,
    access: Access<'_>,
) -> Result<Found, Failure> {
    let (mut helm, scratch) = (program::find("helm", "a chart")?, &mut Scratch::new()?);
    let mut fetcher = Fetcher { scratch, access };
    let (fetched, is_upgrade, is_version_3, kubeconfig) = tokio::try_join!(
        fetcher.fetch(&chart.reference, chart.version.as_deref(), 0),
        is_upgrade(release),
        is_version_3(),
        release.task.cluster.kubeconfig_for_programs(),
    )?;
    let (output, config) = (scratch.place(), scratch.place());
    let written = scratch.write(&config, kubeconfig.as_bytes()).and_then(|()| {
        scratch.write(&fetched.folder.join(ABOUT), about_template(&fetched.folder).as_bytes())
    });
    written.map_err(|error| invalid("the chart", error))?;
    // These would win over the kubeconfig.
    for (name, _) in
        std::env::vars_os().filter(|(it, _)| it.to_string_lossy().starts_with("HELM_KUBE"))
    {
        helm.env_remove(name);
    }
    helm.args(["template", "--dry-run=server", "--include-crds", "--skip-tests"]);
    helm.arg("--kubeconfig").arg(config).arg(format!("--namespace={}", release.namespace));
    // With its manifests in files, helm does not hold them against the cluster. That would refuse
    // objects of the chart's own CRDs, and read every other one.
    helm.arg("--output-dir").arg(&output);
    helm.args(is_upgrade.then_some("--is-upgrade")).args(is_version_3.then_some("--validate"));
    if access.allowed.is_some() && schema::any_refers_outside(&fetched.folder, scratch) {
        helm.arg("--skip-schema-validation");
        release
            .task
            .journal
            .warn("the values were not checked: the chart's schema refers to a URL or a file");
    }
    let mut given = ChartValues::default();
    if let Some(values) = &chart.values {
        add_values(&mut helm, values, &mut given, scratch, access)?;
    }
    for assignments in &chart.set {
        given.add_assignments(assignments);
        helm.arg(format!("--set={assignments}"));
    }
    helm.arg("--").arg(release.task.stack.name.as_str()).arg(&fetched.folder);
    let folder = fetched.folder.to_string_lossy();
    let mask = |complaint: &str| given.mask(&complaint.replace(&*folder, "."));
    if let Err(complaint) = program::run(&mut helm, mask).await {
        return Err(refusal(release, &complaint).await);
    }
    let About { name, version, notes } = read_output(reading, &output).await?;
    if let Some(wanted) =
        fetched.version.filter(|it| choose_version(Some(it), [&*version]).is_none())
    {
        return Err(invalid(name, format!("its version is {version}, not {wanted}")));
    }
    let provenance = Provenance::Chart { name, version, from: fetched.reference };
    Ok(Found { provenance, notes: notes.trim().to_owned() })
}

/// helm's exit code does not tell a bad chart from a cluster that is out of reach.
async fn refusal(release: Release<'_>, complaint: &str) -> Failure {
    match has_helm_release(release.task, release.task.stack.name.as_str(), release.namespace).await
    {
        Err(outage) => outage,
        Ok(_) => Code::InvalidInput.because("helm could not render the chart; nothing was changed"),
    }
    .showing(complaint.lines())
}

async fn is_upgrade(Release { task, namespace }: Release<'_>) -> Result<bool, Failure> {
    let revisions =
        task.store().read().await?.map(|it| it.head.revisions().clone()).unwrap_or_default();
    Ok(revisions.is_installed()
        || (revisions.is_empty()
            && has_helm_release(task, task.stack.name.as_str(), namespace).await? == Some(true)))
}

/// Helm 3 reads the cluster's capabilities only with a flag that Helm 4 refuses.
async fn is_version_3() -> Result<bool, Failure> {
    let version =
        program::text(program::find("helm", "a chart")?.args(["version", "--short"])).await;
    Ok(version.map_err(|complaint| invalid("helm version", complaint))?.starts_with("v3."))
}

fn about_template(chart: &Path) -> String {
    let notes = match chart.join("templates/NOTES.txt").is_file() {
        true => r#"(include (print .Template.BasePath "/NOTES.txt") .)"#,
        false => r#""""#,
    };
    format!(
        r#"{{{{ dict "name" .Chart.Name "version" .Chart.Version "notes" {notes} | toJson }}}}"#
    )
}

/// helm gets a copy of each, since it would take a name for a URL or for standard input.
fn add_values(
    helm: &mut Command,
    values: &Values,
    given: &mut ChartValues,
    scratch: &mut Scratch,
    access: Access<'_>,
) -> Result<(), Failure> {
    let (name, bytes) = match values {
        Values::Several(all) => {
            return all.iter().try_for_each(|it| add_values(helm, it, given, scratch, access));
        }
        Values::Inline(values) => ("values".to_owned(), Ok(json!(values).to_string().into_bytes())),
        Values::File(path) => (path.display().to_string(), read_values(path, access)?),
    };
    let (bytes, copy) = (bytes.map_err(|cause| invalid(&name, cause))?, scratch.place());
    if read_data(&name, &bytes).is_ok_and(|data| is_encrypted(&data)) {
        return Err(invalid(name, ENCRYPTED));
    }
    given.add_file(&bytes);
    // helm names the file in its complaints.
    let copy = copy.join(name.rsplit('/').next().unwrap_or_default().replace([',', '"'], "_"));
    scratch.write(&copy, &*bytes).map_err(|error| invalid(name, error))?;
    helm.arg("--values").arg(copy);
    Ok(())
}

/// A fetched repository's own file comes first, and then one of this machine.
fn read_values(path: &Path, access: Access<'_>) -> Result<Result<Vec<u8>, String>, Failure> {
    if access.allowed.is_none() && path == Path::new("-") {
        return Ok(files::read_data_file(path));
    }
    let real = match files::resolve(path, access) {
        Ok(Ok(real)) => Ok(real),
        inside => files::resolve(path, access.outside()).or(inside)?,
    };
    Ok(real.and_then(|real| files::read_data_file(&real)))
}

async fn read_output(reading: &mut Reading, output: &Path) -> Result<About, Failure> {
    let mut about = Err("its .helmignore or its type leaves nothing to render".to_owned());
    for entry in WalkDir::new(output).sort_by_file_name() {
        let path: PathBuf = entry.map_err(|error| invalid("the chart", error))?.into_path();
        let Some(name) = path.strip_prefix(output).ok().filter(|_| path.is_file()) else {
            continue;
        };
        let (bytes, name) = (files::read(&path), name.display().to_string());
        match name.split_once('/') {
            Some((_, ABOUT)) => about = bytes.and_then(|bytes| repository::parse(&bytes)),
            _ => reading.add_bytes(name, bytes).await,
        }
    }
    about.map_err(|cause| invalid("the chart", cause))
}
