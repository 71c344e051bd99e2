//! Reading manifests from wherever they are.

mod access;
mod chart;
mod files;
mod git;
mod kustomize;
mod oci;
mod program;
mod scratch;
mod web;

use crate::concurrently::off_thread;
use crate::task::Task;
use futures::future::BoxFuture;
use oci::Artifact;
use scratch::Scratch;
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
use std::path::{Path, PathBuf};

pub use access::Access;
pub use files::{bounded, read_data_file};

/// How a source is read.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub access: Access<'a>,
    pub recursive: bool,
    /// None where there is no cluster to render a chart against.
    pub release: Option<Release<'a>>,
}

/// What a chart is rendered as. The release has the stack's name.
#[derive(Clone, Copy)]
pub struct Release<'a> {
    task: &'a Task,
    namespace: &'a str,
}

impl<'a> Terms<'a> {
    pub fn of(task: &'a Task, manifests: &'a Manifests, access: Access<'a>) -> Self {
        let named = manifests.namespace.as_ref().map(Label::as_str);
        let release =
            Release { task, namespace: named.unwrap_or(task.cluster.default_namespace()) };
        Self { access, recursive: manifests.recursive, release: Some(release) }
    }
}

/// What a source turned out to be.
pub struct Found {
    pub provenance: Provenance,
    /// A chart's. They may quote its Secrets.
    pub notes: String,
}

impl From<Provenance> for Found {
    fn from(provenance: Provenance) -> Self {
        Self { provenance, notes: String::new() }
    }
}

fn invalid(subject: impl Display, cause: impl Display) -> Failure {
    Code::InvalidInput.because(cause).about(subject)
}

/// The commit, digest or version that it means now.
pub async fn resolve(remote: &Remote, access: Access<'_>) -> Result<Remote, Failure> {
    let scratch = &mut Scratch::new()?;
    Ok(match remote {
        Remote::Git(git) => {
            let commit = git::check_out(git, &scratch.place(), access).await?;
            Remote::Git(Git { reference: Some(commit), ..git.clone() })
        }
        Remote::Oci(reference) => {
            Remote::Oci(Artifact::at(reference, None, access).await?.pin().await?.0)
        }
        Remote::Chart { reference, version } => {
            let fetched =
                chart::Fetcher { scratch, access }.fetch(reference, version.as_deref(), 0).await?;
            Remote::Chart { reference: fetched.reference, version: fetched.version }
        }
    })
}

/// The documents of one bundle, and all that is wrong with them so far.
#[derive(Default)]
pub struct Reading(pub Reader);

impl Reading {
    pub async fn add_bytes(&mut self, name: String, bytes: Result<Vec<u8>, String>) {
        let mut reader = std::mem::take(&mut self.0);
        self.0 = off_thread(move || {
            match bytes {
                Ok(bytes) => reader.read(&name, &bytes),
                Err(cause) => reader.fault(&name, cause),
            }
            reader
        })
        .await;
    }

    /// Bundles and revisions are the record's, and add nothing here.
    pub async fn add(&mut self, source: &Source, terms: Terms<'_>) -> Result<Found, Failure> {
        let Terms { access, recursive, release } = terms;
        match source {
            Source::Documents(documents) => {
                for (index, document) in documents.iter().enumerate() {
                    self.0.read_value(&format!("source.documents[{index}]"), document.clone());
                }
            }
            Source::Paths(paths) => {
                for path in paths {
                    for (file, opened) in files::beneath(path, recursive, access)? {
                        self.add_bytes(
                            file.display().to_string(),
                            opened.and_then(|real| files::read(&real)),
                        )
                        .await;
                    }
                }
            }
            Source::Kustomize(folder) => {
                self.add_bytes(
                    folder.display().to_string(),
                    kustomize::build(folder, access).await?,
                )
                .await
            }
            Source::Url(url, digest) => {
                let bytes = web::download(url, None, access).await?;
                self.add_bytes(
                    access::shown(url),
                    bytes.and_then(|it| web::check_digest(it, digest)),
                )
                .await
            }
            Source::Chart(chart) => {
                let release = release.ok_or_else(|| invalid("a chart", "it needs a cluster"))?;
                return Box::pin(chart::render(self, chart, release, access)).await;
            }
            Source::Oci(reference) => return Box::pin(self.add_artifact(reference, terms)).await,
            Source::Git(git, within) => return Box::pin(self.add_commit(git, within, terms)).await,
            Source::Bundle(_) | Source::Revision(_) => {}
        }
        Ok(source.provenance().into())
    }

    /// As Flux does, it builds a kustomization at the top, and otherwise takes every manifest.
    async fn add_artifact(&mut self, reference: &str, terms: Terms<'_>) -> Result<Found, Failure> {
        let mut scratch = Scratch::new()?;
        let (artifact, folder) =
            (Artifact::at(reference, None, terms.access).await?, scratch.place());
        let pinned = artifact.unpack(&mut scratch, &folder).await?;
        let top = PathBuf::from(".");
        let source = if kustomize::is_in(&folder) {
            Source::Kustomize(top)
        } else {
            Source::Paths(vec![top])
        };
        self.add_within(&folder, &source, Terms { recursive: true, ..terms }).await?;
        Ok(Provenance::Oci(pinned).into())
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
        let Found { provenance, notes } = self.add_within(&folder, within, terms).await?;
        let provenance =
            Provenance::Git { url: git.url.clone(), commit, within: Box::new(provenance) };
        Ok(Found { provenance, notes })
    }

    fn add_within<'a>(
        &'a mut self,
        folder: &'a Path,
        source: &'a Source,
        terms: Terms<'a>,
    ) -> BoxFuture<'a, Result<Found, Failure>> {
        Box::pin(self.add(source, Terms { access: terms.access.within(folder), ..terms }))
    }

    pub fn finish(self) -> (Vec<Document>, Vec<Fault>) {
        self.0.finish()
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
