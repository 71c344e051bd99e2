//! Reads one stack's source, with the patches and options that affect its manifests.

use super::patch::{self, NamedPatch};
use super::{SourceAccess, SourceDetails, SourceDocuments, SourceReadOptions, add_files};
use crate::task::StackTask;
use slipway_contract::failure::Failure;
use slipway_contract::input::ManifestOptions;
use slipway_contract::source::Source;
use slipway_policy::identity::{Digest, Label};

pub struct StackSource<'a> {
    pub(super) task: &'a StackTask,
    pub(super) manifests: &'a ManifestOptions,
    pub(super) patches: Vec<NamedPatch>,
    pub(super) access: SourceAccess<'a>,
    /// Whether to copy a chart for later rendering, instead of rendering it now.
    pub(super) copies_chart: bool,
    /// The expected SHA-256 of each URL among the paths that the CLI's user gave.
    digests: &'a [Digest],
}

impl<'a> StackSource<'a> {
    pub fn new(
        task: &'a StackTask,
        manifests: &'a ManifestOptions,
        access: SourceAccess<'a>,
    ) -> Result<Self, Failure> {
        manifests.check_fields()?;
        let patches = patch::load(manifests.patch.clone(), access)?;
        Ok(Self { task, manifests, patches, access, copies_chart: false, digests: &[] })
    }

    pub fn with_digests(self, digests: &'a [Digest]) -> Self {
        Self { digests, ..self }
    }

    /// Returns the namespace for objects that name none.
    pub(super) fn namespace(&self) -> &str {
        let named = self.manifests.namespace.as_ref().map(Label::as_str);
        named.unwrap_or(self.task.cluster.default_namespace())
    }

    pub async fn read(&self) -> Result<(SourceDocuments, SourceDetails), Failure> {
        let (mut reading, found) = self.read_unpatched().await?;
        self.patch(&mut reading).await?;
        Ok((reading, found))
    }

    pub(super) async fn read_unpatched(&self) -> Result<(SourceDocuments, SourceDetails), Failure> {
        let access = self.access;
        let ManifestOptions { source, recursive, .. } = self.manifests;
        let mut reading = SourceDocuments::default();
        let found = match source {
            Source::Paths(paths) if access.allowed.is_none() => {
                let names: Vec<String> =
                    paths.iter().map(|it| it.to_string_lossy().into_owned()).collect();
                add_files(&mut reading, &names, self.digests, *recursive).await?.into()
            }
            _ => {
                reading
                    .add(
                        source,
                        SourceReadOptions { access, recursive: *recursive, recipe: Some(self) },
                    )
                    .await?
            }
        };
        Ok((reading, found))
    }

    /// Applies the patches, unless a file has a fault. That file may hold a patch's target, so its
    /// fault is the one to report.
    async fn patch(&self, reading: &mut SourceDocuments) -> Result<(), Failure> {
        if !reading.reader.has_faults() {
            for one in &self.patches {
                patch::apply(one, reading.reader.documents_mut(), self.namespace()).await?;
            }
        }
        Ok(())
    }
}
