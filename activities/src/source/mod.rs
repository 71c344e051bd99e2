//! Reading manifests from wherever they are.

mod files;
mod kustomize;
mod web;

use crate::concurrently::off_thread;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Manifests;
use slipway_contract::settings::Sources;
use slipway_contract::source::Source;
use slipway_policy::bundle::{Bundle, Shaping};
use slipway_policy::catalog::Catalog;
use slipway_policy::identity::Label;
use slipway_policy::manifest::{Document, Fault, Reader};
use slipway_policy::text::counted;

pub use files::bounded;

/// Whose wish the reading is.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    /// The person at the terminal, who could read it all anyway.
    Own,
    /// Whoever started a workflow, who is borrowing the worker's rights.
    Confined(&'a Sources),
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
    pub async fn add(
        &mut self,
        source: &Source,
        recursive: bool,
        access: Access<'_>,
    ) -> Result<(), Failure> {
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
                self.add_bytes(web::shown(url), web::fetch(url, digest, access).await?).await
            }
            Source::Bundle(_) | Source::Revision(_) => {}
        }
        Ok(())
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
    let shaping = Shaping {
        namespace: namespace.as_str(),
        create_namespace: manifests.create_namespace.then_some(namespace),
        images: &manifests.image,
    };
    match Bundle::build(documents, &shaping, catalog) {
        Ok(bundle) if faults.is_empty() && bundle.origins.is_empty() && !manifests.allow_empty => {
            Err(Code::InvalidInput.because("the manifests hold no objects, so the bundle is empty; if that is meant, give --allow-empty"))
        }
        Ok(bundle) if faults.is_empty() => Ok(bundle),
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
