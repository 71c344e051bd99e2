//! Runs `helm template` against the cluster, as the deploy's own user.

use super::discovery_proxy::DiscoveryProxy;
use super::fetch::{ChartPackaging, FetchedChart};
use super::values::ValueFlags;
use super::{EncodedTemplateOutput, repository};
use crate::concurrently::off_thread;
use crate::helm::find_installed;
use crate::source::scratch::ScratchDir;
use crate::source::{files, invalid, program};
use crate::task::StackTask;
use serde::Deserialize;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::helm::ReleaseId;
use slipway_policy::identity::CRD;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::manifest::{Document, ManifestFault, Reader};
use slipway_policy::source::program::Program;
use std::path::{Path, PathBuf};
use tokio::process::Command;
use walkdir::WalkDir;

/// The path of a template that we add to print the chart's name, version and notes in the same run.
/// `helm template` prints no notes itself.
const METADATA_TEMPLATE: &str = "templates/slipway-about-this-chart.yaml";
/// The folder depth of the template that we add to set `.Release.Revision`, for which helm has no
/// flag. helm renders the deepest template first and all share `.Release`, so ours must be deeper
/// than any subchart.
const FIRST_TEMPLATE_DEPTH: usize = 64;

#[derive(Deserialize)]
pub struct RenderedChartMetadata {
    pub name: String,
    pub version: String,
    pub notes: String,
}

pub struct RenderedChart {
    pub about: RenderedChartMetadata,
    /// The objects from the chart's templates.
    pub documents: Vec<Document>,
    /// The objects from the `crds/` of the chart and its subcharts.
    pub crds: Vec<Document>,
    pub faults: Vec<ManifestFault>,
}

pub struct HelmTemplate<'a> {
    pub task: &'a StackTask,
    pub chart: &'a FetchedChart,
    pub release: &'a ReleaseId,
    pub values: &'a ValueFlags,
    pub flags: Vec<&'static str>,
    /// Whether the deploy will create the CRDs that the cluster lacks.
    pub creates_crds: bool,
    /// The discovery proxy, which is started once such a CRD is found.
    pub proxy: Option<DiscoveryProxy>,
}

impl HelmTemplate<'_> {
    /// Renders the chart. Renders it again through the proxy if it has CRDs that the cluster lacks.
    pub async fn render(&mut self, revision: u32) -> Result<RenderedChart, Failure> {
        let first = self.run(revision).await;
        if self.proxy.is_some() || !self.creates_crds {
            return first;
        }
        let mut crds: Vec<Object> = match &first {
            Ok(rendered) => rendered.crds.iter().map(|crd| crd.object.parse()).collect(),
            Err(failure) if failure.code == Code::InvalidInput => self.all_crds().await,
            Err(_) => Vec::new(),
        };
        crds.retain(|crd| crd.is(CRD));
        if !crds.is_empty() {
            let catalog = self.task.cluster.catalog().await?;
            crds.retain(|crd| catalog.resources().all(|served| served.crd_name() != crd.name()));
        }
        if crds.is_empty() {
            return first;
        }
        self.proxy = Some(DiscoveryProxy::start(&self.task.cluster, crds).await?);
        self.run(revision).await
    }

    /// Lists the CRDs with `helm show crds`, for a chart that does not render without them. The
    /// list includes those of disabled subcharts.
    async fn all_crds(&self) -> Vec<Object> {
        let Ok(mut helm) = program::find(Program::Helm) else { return Vec::new() };
        let shown =
            program::run(helm.args(["show", "crds"]).arg(&self.chart.folder), str::to_owned);
        let mut reader = Reader::default();
        reader.read("crds", &shown.await.unwrap_or_default());
        reader.finish().0.iter().map(|crd| crd.object.parse()).collect()
    }

    async fn run(&self, revision: u32) -> Result<RenderedChart, Failure> {
        let mut helm = program::find(Program::Helm)?;
        let mut scratch = ScratchDir::new()?;
        let chart =
            self.prepare(revision, &mut scratch).map_err(|error| invalid("the chart", error))?;
        self.set_cluster_flags(&mut helm, &mut scratch).await?;
        helm.args(["template", "--dry-run=server", "--include-crds"]).args(&self.flags);
        // With --output-dir, helm does not validate the manifests against the cluster. That would
        // refuse objects of the chart's own CRDs, and read every other object.
        let output = scratch.new_path();
        helm.arg("--output-dir").arg(&output).args(&self.values.arguments);
        helm.arg("--").arg(&self.release.name).arg(&chart);
        let path = chart.to_string_lossy();
        let mask = |complaint: &str| self.values.known.mask(&complaint.replace(&*path, "."));
        if let Err(complaint) = program::run(&mut helm, mask).await {
            return Err(self.render_failure(&complaint).await);
        }
        off_thread(move || read_output(&output)).await.map_err(|cause| invalid("the chart", cause))
    }

    /// Adds our own templates, and returns the path to give helm.
    fn prepare(&self, revision: u32, scratch: &mut ScratchDir) -> std::io::Result<PathBuf> {
        let folder = &self.chart.folder;
        let notes = if folder.join("templates/NOTES.txt").is_file() {
            r#"(include (print .Template.BasePath "/NOTES.txt") .)"#
        } else {
            r#""""#
        };
        let about = format!(
            r#"encoded: {{{{ dict "name" .Chart.Name "version" .Chart.Version "notes" {notes} | toJson | b64enc }}}}"#
        );
        scratch.write(&folder.join(METADATA_TEMPLATE), about.as_bytes())?;
        let first = format!("templates/{}slipway.yaml", "0/".repeat(FIRST_TEMPLATE_DEPTH));
        let setting = format!(r#"{{{{ $_ := set .Release "Revision" {revision} }}}}"#);
        scratch.write(&folder.join(first), setting.as_bytes())?;
        match self.chart.package {
            ChartPackaging::Folder => Ok(folder.clone()),
            ChartPackaging::Archive => scratch.pack(folder),
        }
    }

    /// Gives helm its kubeconfig and namespace.
    async fn set_cluster_flags(
        &self,
        helm: &mut Command,
        scratch: &mut ScratchDir,
    ) -> Result<(), Failure> {
        let kubeconfig = match &self.proxy {
            Some(proxy) => {
                // The kinds that the proxy adds must not end up in the user's discovery cache.
                helm.env("KUBECACHEDIR", scratch.new_path());
                proxy.kubeconfig.clone()
            }
            None => self.task.cluster.kubeconfig_for_programs().await?,
        };
        let path = scratch.new_path();
        scratch.write(&path, kubeconfig.as_bytes()).map_err(|error| invalid("the chart", error))?;
        // These variables would override the kubeconfig.
        for (name, _) in
            std::env::vars_os().filter(|(it, _)| it.to_string_lossy().starts_with("HELM_KUBE"))
        {
            helm.env_remove(name);
        }
        helm.arg("--kubeconfig").arg(path).arg(format!("--namespace={}", self.release.namespace));
        Ok(())
    }

    /// Turns helm's error into a failure. It probes the cluster, since helm's exit code does not
    /// tell a bad chart from an outage.
    async fn render_failure(&self, complaint: &str) -> Failure {
        match find_installed(self.task, self.release).await {
            Err(outage) => outage,
            Ok(_) => {
                Code::InvalidInput.because("helm could not render the chart; nothing was changed")
            }
        }
        .with_evidence(complaint.lines())
    }
}

/// Whether helm has written this file from a `crds/`, as in `CHART/charts/SUBCHART/crds/FILE`.
fn is_from_crds(name: &str) -> bool {
    name.split('/').skip(1).step_by(2).find(|folder| *folder != "charts") == Some("crds")
}

fn read_output(output: &Path) -> Result<RenderedChart, String> {
    let mut about = Err("its .helmignore or its type leaves nothing to render".to_owned());
    let mut reader = Reader::default();
    for entry in WalkDir::new(output).sort_by_file_name() {
        let path = entry.map_err(|error| error.to_string())?.into_path();
        let Some(name) = path.strip_prefix(output).ok().filter(|_| path.is_file()) else {
            continue;
        };
        let bytes = files::read(&path)?;
        let name = name.display().to_string();
        match name.split_once('/') {
            Some((_, METADATA_TEMPLATE)) => {
                about =
                    repository::parse::<EncodedTemplateOutput>(&bytes).and_then(|it| it.decode())
            }
            _ => reader.read(&name, &bytes),
        }
    }
    let (documents, faults) = reader.finish();
    let (crds, documents) = documents.into_iter().partition(|it| is_from_crds(&it.origin.file));
    Ok(RenderedChart { about: about?, documents, crds, faults })
}
