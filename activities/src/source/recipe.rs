//! Reads one stack's source, with the patches and options that affect its manifests.

use super::patch::{self, NamedPatch};
use super::{Access, Found, Reading, Terms, add_files};
use crate::task::Task;
use slipway_contract::failure::Failure;
use slipway_contract::input::Manifests;
use slipway_contract::source::Source;
use slipway_policy::identity::{Digest, Label};

pub struct Recipe<'a> {
    pub(super) task: &'a Task,
    pub(super) manifests: &'a Manifests,
    pub(super) patches: Vec<NamedPatch>,
    pub(super) access: Access<'a>,
    /// Whether to copy a chart for later rendering, instead of rendering it now.
    pub(super) copies_chart: bool,
    /// The expected SHA-256 of each URL among the paths that the CLI's user gave.
    digests: &'a [Digest],
}

impl<'a> Recipe<'a> {
    pub fn new(
        task: &'a Task,
        manifests: &'a Manifests,
        access: Access<'a>,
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

    pub async fn read(&self) -> Result<(Reading, Found), Failure> {
        let (mut reading, found) = self.read_unpatched().await?;
        self.patch(&mut reading).await?;
        Ok((reading, found))
    }

    pub(super) async fn read_unpatched(&self) -> Result<(Reading, Found), Failure> {
        let access = self.access;
        let Manifests { source, recursive, .. } = self.manifests;
        let mut reading = Reading::default();
        let found = match source {
            Source::Paths(paths) if access.allowed.is_none() => {
                let names: Vec<String> =
                    paths.iter().map(|it| it.to_string_lossy().into_owned()).collect();
                add_files(&mut reading, &names, self.digests, *recursive).await?.into()
            }
            _ => {
                reading
                    .add(source, Terms { access, recursive: *recursive, recipe: Some(self) })
                    .await?
            }
        };
        Ok((reading, found))
    }

    /// Applies the patches, unless a file has a fault. That file may hold a patch's target, so its
    /// fault is the one to report.
    async fn patch(&self, reading: &mut Reading) -> Result<(), Failure> {
        if !reading.reader.has_faults() {
            for one in &self.patches {
                patch::apply(one, reading.reader.documents_mut(), self.namespace()).await?;
            }
        }
        Ok(())
    }
}
