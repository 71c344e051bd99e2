//! One run of `helm template`, against the cluster and as the deploy's own user.

use super::discovery_proxy::DiscoveryProxy;
use super::fetch::{Fetched, Package};
use super::values::ValueFlags;
use super::{Encoded, repository};
use crate::concurrently::off_thread;
use crate::helm::find_installed;
use crate::source::scratch::Scratch;
use crate::source::{files, invalid, program};
use crate::task::Task;
use serde::Deserialize;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::helm::ReleaseId;
use slipway_policy::identity::CRD;
use slipway_policy::manifest::{Document, Fault, Reader};
use slipway_policy::object::Object;
use std::path::{Path, PathBuf};
use tokio::process::Command;
use walkdir::WalkDir;

/// `helm template` prints no notes, so a template of ours renders them, in the same run.
const ABOUT: &str = "templates/slipway-about-this-chart.yaml";
/// helm renders the deepest template first, and all templates share `.Release`. So one that lies
/// deeper than any subchart can set the revision, which `helm template` has no flag for.
const FIRST_TEMPLATE_DEPTH: usize = 64;

#[derive(Deserialize)]
pub struct About {
    pub name: String,
    pub version: String,
    pub notes: String,
}

pub struct Rendered {
    pub about: About,
    /// From the templates.
    pub documents: Vec<Document>,
    /// From the `crds/` of the chart and its subcharts.
    pub crds: Vec<Document>,
    pub faults: Vec<Fault>,
}

pub struct Template<'a> {
    pub task: &'a Task,
    pub chart: &'a Fetched,
    pub release: &'a ReleaseId,
    pub values: &'a ValueFlags,
    pub flags: Vec<&'static str>,
    /// Whether the deploy will create the CRDs that the cluster lacks.
    pub creates_crds: bool,
    /// Started once such a CRD is known.
    pub proxy: Option<DiscoveryProxy>,
}

impl Template<'_> {
    /// Renders again if the chart brings kinds that the first run could not see.
    pub async fn render(&mut self, revision: u32) -> Result<Rendered, Failure> {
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

    /// For a chart that does not render without them. It has those of disabled subcharts too.
    async fn all_crds(&self) -> Vec<Object> {
        let Ok(mut helm) = program::find("helm", "a chart") else { return Vec::new() };
        let shown =
            program::run(helm.args(["show", "crds"]).arg(&self.chart.folder), str::to_owned);
        let mut reader = Reader::default();
        reader.read("crds", &shown.await.unwrap_or_default());
        reader.finish().0.iter().map(|crd| crd.object.parse()).collect()
    }

    async fn run(&self, revision: u32) -> Result<Rendered, Failure> {
        let (mut helm, mut scratch) = (program::find("helm", "a chart")?, Scratch::new()?);
        let chart =
            self.prepare(revision, &mut scratch).map_err(|error| invalid("the chart", error))?;
        self.aim(&mut helm, &mut scratch).await?;
        helm.args(["template", "--dry-run=server", "--include-crds"]).args(&self.flags);
        // With its manifests in files, helm does not hold them against the cluster. That would refuse
        // objects of the chart's own CRDs, and read every other one.
        let output = scratch.place();
        helm.arg("--output-dir").arg(&output).args(&self.values.arguments);
        helm.arg("--").arg(&self.release.name).arg(&chart);
        let path = chart.to_string_lossy();
        let mask = |complaint: &str| self.values.known.mask(&complaint.replace(&*path, "."));
        if let Err(complaint) = program::run(&mut helm, mask).await {
            return Err(self.refusal(&complaint).await);
        }
        off_thread(move || read_output(&output)).await.map_err(|cause| invalid("the chart", cause))
    }

    /// Adds our own templates, and returns the path to give helm.
    fn prepare(&self, revision: u32, scratch: &mut Scratch) -> std::io::Result<PathBuf> {
        let folder = &self.chart.folder;
        let notes = match folder.join("templates/NOTES.txt").is_file() {
            true => r#"(include (print .Template.BasePath "/NOTES.txt") .)"#,
            false => r#""""#,
        };
        let about = format!(
            r#"encoded: {{{{ dict "name" .Chart.Name "version" .Chart.Version "notes" {notes} | toJson | b64enc }}}}"#
        );
        scratch.write(&folder.join(ABOUT), about.as_bytes())?;
        let first = format!("templates/{}slipway.yaml", "0/".repeat(FIRST_TEMPLATE_DEPTH));
        let setting = format!(r#"{{{{ $_ := set .Release "Revision" {revision} }}}}"#);
        scratch.write(&folder.join(first), setting.as_bytes())?;
        match self.chart.package {
            Package::Folder => Ok(folder.clone()),
            Package::Archive => scratch.pack(folder),
        }
    }

    async fn aim(&self, helm: &mut Command, scratch: &mut Scratch) -> Result<(), Failure> {
        let kubeconfig = match &self.proxy {
            Some(proxy) => {
                // What the proxy adds must not stay in the user's cache of discovery.
                helm.env("KUBECACHEDIR", scratch.place());
                proxy.kubeconfig.clone()
            }
            None => self.task.cluster.kubeconfig_for_programs().await?,
        };
        let path = scratch.place();
        scratch.write(&path, kubeconfig.as_bytes()).map_err(|error| invalid("the chart", error))?;
        // These would win over the kubeconfig.
        for (name, _) in
            std::env::vars_os().filter(|(it, _)| it.to_string_lossy().starts_with("HELM_KUBE"))
        {
            helm.env_remove(name);
        }
        helm.arg("--kubeconfig").arg(path).arg(format!("--namespace={}", self.release.namespace));
        Ok(())
    }

    /// helm's exit code does not tell a bad chart from a cluster that is out of reach.
    async fn refusal(&self, complaint: &str) -> Failure {
        match find_installed(self.task, self.release).await {
            Err(outage) => outage,
            Ok(_) => {
                Code::InvalidInput.because("helm could not render the chart; nothing was changed")
            }
        }
        .showing(complaint.lines())
    }
}

/// Whether helm has written this file from a `crds/`, as in `CHART/charts/SUBCHART/crds/FILE`.
fn is_from_crds(name: &str) -> bool {
    name.split('/').skip(1).step_by(2).find(|folder| *folder != "charts") == Some("crds")
}

fn read_output(output: &Path) -> Result<Rendered, String> {
    let mut about = Err("its .helmignore or its type leaves nothing to render".to_owned());
    let mut reader = Reader::default();
    for entry in WalkDir::new(output).sort_by_file_name() {
        let path = entry.map_err(|error| error.to_string())?.into_path();
        let Some(name) = path.strip_prefix(output).ok().filter(|_| path.is_file()) else {
            continue;
        };
        let (bytes, name) = (files::read(&path)?, name.display().to_string());
        match name.split_once('/') {
            Some((_, ABOUT)) => {
                about = repository::parse::<Encoded>(&bytes).and_then(|it| it.decode())
            }
            _ => reader.read(&name, &bytes),
        }
    }
    let (documents, faults) = reader.finish();
    let (crds, documents) = documents.into_iter().partition(|it| is_from_crds(&it.origin.file));
    Ok(Rendered { about: about?, documents, crds, faults })
}
