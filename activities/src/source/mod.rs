//! Reads manifests from any source: files, URLs, kustomizations, charts, git and OCI artifacts.

mod access;
mod chart;
mod files;
mod git;
mod kustomize;
mod named;
mod oci;
mod patch;
mod program;
mod recipe;
mod scratch;
mod snapshot;
mod sops;
mod web;

use crate::concurrently::off_thread;
use crate::memory;
use futures::future::BoxFuture;
use oci::OciArtifact;
use scratch::ScratchDir;
use serde_json::{Map, Value};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::ManifestOptions;
use slipway_contract::source::{Git, RemoteSource, Source};
use slipway_policy::bundle::{Bundle, BundleOptions};
use slipway_policy::identity::Label;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::manifest::{Document, ManifestFault, Reader};
use slipway_policy::record::Provenance;
use slipway_policy::text::counted;
use std::fmt::Display;
use std::path::Path;

pub use access::SourceAccess;
pub use files::{read_bounded, read_data_file};
pub use named::add_files;
pub use patch::read_file as read_patch_file;
pub use program::locate;
pub use recipe::StackSource;
pub use snapshot::{RenderedSnapshot, SourceSnapshot};
pub use sops::decrypt;

/// The options for reading a source.
#[derive(Clone, Copy)]
pub struct SourceReadOptions<'a> {
    pub access: SourceAccess<'a>,
    pub recursive: bool,
    /// The context for rendering a chart, or `None` if there is no cluster to render against.
    pub recipe: Option<&'a StackSource<'a>>,
}

/// The details of a source that was read, other than its documents.
pub struct SourceDetails {
    pub provenance: Provenance,
    /// A chart's rendered notes. They may quote its Secrets.
    pub notes: String,
    /// The values that a chart was given, merged.
    pub values: Map<String, Value>,
    pub notices: Vec<String>,
}

impl From<Provenance> for SourceDetails {
    fn from(provenance: Provenance) -> Self {
        Self { provenance, notes: String::new(), values: Map::new(), notices: Vec::new() }
    }
}

fn invalid(subject: impl Display, cause: impl Display) -> Failure {
    Code::InvalidInput.because(cause).about(subject)
}

/// Pins a remote source to the commit, digest or version that it refers to now.
pub async fn resolve(
    remote: &RemoteSource,
    access: SourceAccess<'_>,
) -> Result<RemoteSource, Failure> {
    let scratch = &mut ScratchDir::new()?;
    Ok(match remote {
        RemoteSource::Git(git) => {
            let commit = git::check_out(git, &scratch.new_path(), access).await?;
            RemoteSource::Git(Git { reference: Some(commit), ..git.clone() })
        }
        RemoteSource::Oci(reference) => {
            let (reference, path) = oci::split_path(reference);
            let (pinned, _) = OciArtifact::at(reference, None, access).await?.pin().await?;
            RemoteSource::Oci(oci::with_path(pinned, path))
        }
        RemoteSource::Chart { reference, version } => {
            let fetched = chart::ChartFetcher { scratch, access }
                .fetch(reference, version.as_deref(), 0)
                .await?;
            RemoteSource::Chart { reference: fetched.reference, version: fetched.version }
        }
    })
}

/// The documents read so far for one bundle, and their faults.
#[derive(Default)]
pub struct SourceDocuments {
    reader: Reader,
    /// The files that SOPS had encrypted.
    pub decrypted: Vec<String>,
    /// The chart that was copied for a [`SourceSnapshot`], instead of being rendered.
    copied_chart: Option<chart::CopiedChart>,
    memory: Vec<memory::MemoryShare>,
}

impl SourceDocuments {
    pub fn with(reader: Reader) -> Self {
        Self { reader, ..Self::default() }
    }

    /// Adds a file's documents, and first decrypts it if SOPS has encrypted it.
    pub async fn add_file(
        &mut self,
        name: String,
        mut bytes: Result<Vec<u8>, String>,
        access: SourceAccess<'_>,
    ) -> Result<(), Failure> {
        if let Ok(stored) = &bytes
            && let Some(plain) = sops::decrypt(&name, stored, access).await?
        {
            self.decrypted.push(name.clone());
            bytes = Ok(plain);
        }
        self.add_bytes(name, bytes).await;
        Ok(())
    }

    async fn add_bytes(&mut self, name: String, bytes: Result<Vec<u8>, String>) {
        self.memory.extend(memory::for_text(bytes.as_ref().map_or(0, Vec::len)).await);
        let mut reader = std::mem::take(&mut self.reader);
        self.reader = off_thread(move || {
            match bytes {
                Ok(bytes) => reader.read(&name, &bytes),
                Err(cause) => reader.fault(&name, cause),
            }
            reader
        })
        .await;
    }

    /// Adds a source's documents. A bundle or a revision comes from the record, and adds nothing
    /// here.
    pub async fn add(
        &mut self,
        source: &Source,
        terms: SourceReadOptions<'_>,
    ) -> Result<SourceDetails, Failure> {
        let SourceReadOptions { access, recursive, recipe } = terms;
        match source {
            Source::Documents(documents) => {
                for (index, document) in documents.iter().enumerate() {
                    self.reader.read_value(&format!("source.documents[{index}]"), document.clone());
                }
            }
            Source::Paths(paths) => {
                for path in paths {
                    for (file, opened) in files::list_manifests(path, recursive, access)? {
                        let bytes = opened.and_then(|real| files::read(&real));
                        self.add_file(file.display().to_string(), bytes, access).await?;
                    }
                }
            }
            Source::Kustomize(folder) => {
                let built = kustomize::build(folder, access).await?;
                self.add_bytes(folder.display().to_string(), built).await
            }
            Source::Url(url, digest) => {
                let bytes = web::download(url, None, access).await?;
                let bytes = bytes.and_then(|it| web::check_digest(it, digest));
                self.add_file(access::redacted_url(url), bytes, access).await?
            }
            Source::Chart(chart) => {
                let recipe = recipe.ok_or_else(|| invalid("a chart", "it needs a cluster"))?;
                if !recipe.copies_chart {
                    return Box::pin(chart::render(self, chart, recipe, access)).await;
                }
                self.copied_chart = Some(Box::pin(chart::copy(chart, access)).await?);
            }
            Source::Oci(reference) => return Box::pin(self.add_artifact(reference, terms)).await,
            Source::Git(git, within) => return Box::pin(self.add_commit(git, within, terms)).await,
            Source::Bundle(_) | Source::Revision(_) => {}
        }
        Ok(source.provenance().into())
    }

    /// Adds an OCI artifact as Flux does: builds each kustomization, and takes every other
    /// manifest.
    async fn add_artifact(
        &mut self,
        reference: &str,
        terms: SourceReadOptions<'_>,
    ) -> Result<SourceDetails, Failure> {
        let mut scratch = ScratchDir::new()?;
        let (reference, path) = oci::split_path(reference);
        let artifact = OciArtifact::at(reference, None, terms.access).await?;
        let top = scratch.new_path();
        let pinned = artifact.unpack(&mut scratch, &top).await?;
        let top = top.canonicalize().map_err(|error| invalid(&pinned, error))?;
        let folder = files::resolve(Path::new(path.unwrap_or(".")), terms.access.within(&top))?;
        let absent = |_| invalid(&pinned, format!("it has no {}", path.unwrap_or_default()));
        let (kustomizations, manifests) =
            files::find_kustomizations_and_manifests(&folder.map_err(absent)?, &top)
                .map_err(|error| invalid(&pinned, error))?;
        let kustomizations = kustomizations.into_iter().map(Source::Kustomize);
        for source in kustomizations.chain([Source::Paths(manifests)]) {
            self.add_within(&top, &source, terms).await?;
        }
        Ok(Provenance::Oci(oci::with_path(pinned, path)).into())
    }

    async fn add_commit(
        &mut self,
        git: &Git,
        within: &Source,
        terms: SourceReadOptions<'_>,
    ) -> Result<SourceDetails, Failure> {
        let mut scratch = ScratchDir::new()?;
        let folder = scratch.new_path();
        let commit = git::check_out(git, &folder, terms.access).await?;
        let found = self.add_within(&folder, within, terms).await?;
        let within = Box::new(found.provenance);
        Ok(SourceDetails {
            provenance: Provenance::Git { url: git.url.clone(), commit, within },
            ..found
        })
    }

    fn add_within<'a>(
        &'a mut self,
        folder: &'a Path,
        source: &'a Source,
        terms: SourceReadOptions<'a>,
    ) -> BoxFuture<'a, Result<SourceDetails, Failure>> {
        Box::pin(
            self.add(source, SourceReadOptions { access: terms.access.within(folder), ..terms }),
        )
    }

    pub fn documents(&self) -> &[Document] {
        self.reader.documents()
    }

    pub fn finish(self) -> (Vec<Document>, Vec<ManifestFault>) {
        self.reader.finish()
    }
}

/// Builds the bundle, or fails with every fault at once.
pub fn bundle(
    (documents, mut faults): (Vec<Document>, Vec<ManifestFault>),
    manifests: &ManifestOptions,
    default_namespace: &str,
    catalog: &Catalog,
) -> Result<Bundle, Failure> {
    let default = default_namespace
        .parse::<Label>()
        .map_err(|fault| Code::InvalidInput.because(format!("the context's namespace: {fault}")))?;
    let namespace = manifests.namespace.as_ref().unwrap_or(&default);
    if manifests.disposable && !manifests.create_namespace {
        return Err(Code::InvalidInput.because("disposable needs createNamespace"));
    }
    let bundle_options = BundleOptions {
        namespace: namespace.as_str(),
        create_namespace: manifests.create_namespace.then_some(namespace),
        images: &manifests.image,
    };
    match Bundle::build(documents, &bundle_options, catalog) {
        Ok(bundle) if faults.is_empty() && bundle.is_empty() && !manifests.allow_empty => {
            Err(Code::InvalidInput.because("the manifests hold no objects, so the bundle is empty; if that is meant, give --allow-empty"))
        }
        Ok(mut bundle) if faults.is_empty() => {
            if manifests.disposable {
                bundle.mark_disposable(namespace);
            }
            Ok(bundle)
        }
        built => {
            faults.extend(built.err().unwrap_or_default());
            Err(faults_failure(faults))
        }
    }
}

pub fn faults_failure(mut faults: Vec<ManifestFault>) -> Failure {
    faults.sort_by(|a, b| a.origin.cmp(&b.origin));
    Code::InvalidInput
        .because(format!(
            "{} in the manifests; nothing was changed",
            counted(faults.len(), "fault")
        ))
        .with_evidence(faults)
}
