//! One stack's source, with all else that decides what it yields.

use super::patch::{self, NamedPatch};
use super::{Access, Found, Reading, Terms};
use crate::task::Task;
use slipway_contract::failure::Failure;
use slipway_contract::input::Manifests;
use slipway_policy::identity::Label;

pub struct Recipe<'a> {
    pub(super) task: &'a Task,
    pub(super) manifests: &'a Manifests,
    pub(super) patches: Vec<NamedPatch>,
    access: Access<'a>,
}

impl<'a> Recipe<'a> {
    pub fn new(
        task: &'a Task,
        manifests: &'a Manifests,
        access: Access<'a>,
    ) -> Result<Self, Failure> {
        manifests.check_fields()?;
        let patches = patch::load(manifests.patch.clone(), access)?;
        Ok(Self { task, manifests, patches, access })
    }

    /// The namespace of objects that name none.
    pub(super) fn namespace(&self) -> &str {
        let named = self.manifests.namespace.as_ref().map(Label::as_str);
        named.unwrap_or(self.task.cluster.default_namespace())
    }

    pub async fn read(&self) -> Result<(Reading, Found), Failure> {
        let terms =
            Terms { access: self.access, recursive: self.manifests.recursive, recipe: Some(self) };
        let mut reading = Reading::default();
        let found = reading.add(&self.manifests.source, terms).await?;
        self.patch(&mut reading).await?;
        Ok((reading, found))
    }

    /// A file that could not be read may have had what a patch is for, so its fault comes first.
    pub async fn patch(&self, reading: &mut Reading) -> Result<(), Failure> {
        if !reading.reader.has_faults() {
            for one in &self.patches {
                patch::apply(one, reading.reader.documents_mut(), self.namespace()).await?;
            }
        }
        Ok(())
    }
}
