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
use oci::Artifact;
use scratch::Scratch;
use serde_json::{Map, Value};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Manifests;
use slipway_contract::source::{Git, Remote, Source};
use slipway_policy::bundle::{Bundle, Shaping};
use slipway_policy::catalog::Catalog;
use slipway_policy::identity::Label;
use slipway_policy::manifest::{Document, Fault, Reader};
use slipway_policy::record::Provenance;
use slipway_policy::text::counted;
use std::fmt::Display;
use std::path::Path;

pub use access::Access;
pub use files::{bounded, read_data_file};
pub use named::add_files;
pub use patch::read_file as read_patch_file;
pub use program::locate;
pub use recipe::Recipe;
pub use snapshot::{Rendered, Snapshot};
pub use sops::decrypt;

/// The options for reading a source.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub access: Access<'a>,
    pub recursive: bool,
    /// The context for rendering a chart, or `None` if there is no cluster to render against.
    pub recipe: Option<&'a Recipe<'a>>,
}

/// The details of a source that was read, other than its documents.
pub struct Found {
    pub provenance: Provenance,
    /// A chart's rendered notes. They may quote its Secrets.
    pub notes: String,
    /// The values that a chart was given, merged.
    pub values: Map<String, Value>,
    pub notices: Vec<String>,
}

impl From<Provenance> for Found {
    fn from(provenance: Provenance) -> Self {
        Self { provenance, notes: String::new(), values: Map::new(), notices: Vec::new() }
    }
}

fn invalid(subject: impl Display, cause: impl Display) -> Failure {
    Code::InvalidInput.because(cause).about(subject)
}

/// Pins a remote source to the commit, digest or version that it refers to now.
pub async fn resolve(remote: &Remote, access: Access<'_>) -> Result<Remote, Failure> {
    let scratch = &mut Scratch::new()?;
    Ok(match remote {
        Remote::Git(git) => {
            let commit = git::check_out(git, &scratch.place(), access).await?;
            Remote::Git(Git { reference: Some(commit), ..git.clone() })
        }
        Remote::Oci(reference) => {
            let (reference, path) = oci::split_path(reference);
            let (pinned, _) = Artifact::at(reference, None, access).await?.pin().await?;
            Remote::Oci(oci::with_path(pinned, path))
        }
        Remote::Chart { reference, version } => {
            let fetched =
                chart::Fetcher { scratch, access }.fetch(reference, version.as_deref(), 0).await?;
            Remote::Chart { reference: fetched.reference, version: fetched.version }
        }
    })
}

/// The documents read so far for one bundle, and their faults.
#[derive(Default)]
pub struct Reading {
    reader: Reader,
    /// The files that SOPS had encrypted.
    pub decrypted: Vec<String>,
    /// The chart that was copied for a [`Snapshot`], instead of being rendered.
    copied_chart: Option<chart::CopiedChart>,
    memory: Vec<memory::Share>,
}

impl Reading {
    pub fn with(reader: Reader) -> Self {
        Self { reader, ..Self::default() }
    }

    /// Adds a file's documents, and first decrypts it if SOPS has encrypted it.
    pub async fn add_file(
        &mut self,
        name: String,
        mut bytes: Result<Vec<u8>, String>,
        access: Access<'_>,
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
    pub async fn add(&mut self, source: &Source, terms: Terms<'_>) -> Result<Found, Failure> {
        let Terms { access, recursive, recipe } = terms;
        match source {
            Source::Documents(documents) => {
                for (index, document) in documents.iter().enumerate() {
                    self.reader.read_value(&format!("source.documents[{index}]"), document.clone());
                }
            }
            Source::Paths(paths) => {
                for path in paths {
                    for (file, opened) in files::beneath(path, recursive, access)? {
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
                self.add_file(access::shown(url), bytes, access).await?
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
    async fn add_artifact(&mut self, reference: &str, terms: Terms<'_>) -> Result<Found, Failure> {
        let mut scratch = Scratch::new()?;
        let (reference, path) = oci::split_path(reference);
        let artifact = Artifact::at(reference, None, terms.access).await?;
        let top = scratch.place();
        let pinned = artifact.unpack(&mut scratch, &top).await?;
        let top = top.canonicalize().map_err(|error| invalid(&pinned, error))?;
        let folder = files::resolve(Path::new(path.unwrap_or(".")), terms.access.within(&top))?;
        let absent = |_| invalid(&pinned, format!("it has no {}", path.unwrap_or_default()));
        let (kustomizations, manifests) = files::parts(&folder.map_err(absent)?, &top);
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
        terms: Terms<'_>,
    ) -> Result<Found, Failure> {
        let mut scratch = Scratch::new()?;
        let folder = scratch.place();
        let commit = git::check_out(git, &folder, terms.access).await?;
        let found = self.add_within(&folder, within, terms).await?;
        let within = Box::new(found.provenance);
        Ok(Found { provenance: Provenance::Git { url: git.url.clone(), commit, within }, ..found })
    }

    fn add_within<'a>(
        &'a mut self,
        folder: &'a Path,
        source: &'a Source,
        terms: Terms<'a>,
    ) -> BoxFuture<'a, Result<Found, Failure>> {
        Box::pin(self.add(source, Terms { access: terms.access.within(folder), ..terms }))
    }

    pub fn documents(&self) -> &[Document] {
        self.reader.documents()
    }

    pub fn finish(self) -> (Vec<Document>, Vec<Fault>) {
        self.reader.finish()
    }
}

/// Builds the bundle, or fails with every fault at once.
pub fn bundle(
    (documents, mut faults): (Vec<Document>, Vec<Fault>),
    manifests: &Manifests,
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
    let shaping = Shaping {
        namespace: namespace.as_str(),
        create_namespace: manifests.create_namespace.then_some(namespace),
        images: &manifests.image,
    };
    match Bundle::build(documents, &shaping, catalog) {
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
            Err(refusal(faults))
        }
    }
}

pub fn refusal(mut faults: Vec<Fault>) -> Failure {
    faults.sort_by(|a, b| a.origin.cmp(&b.origin));
    Code::InvalidInput
        .because(format!(
            "{} in the manifests; nothing was changed",
            counted(faults.len(), "fault")
        ))
        .showing(faults)
}
