//! The children that the user lets kro delete, although they are protected.

use crate::identity::{ObjectKey, ObjectName};

/// Each name with the object that it has turned out to mean.
pub struct Waivers(Vec<(ObjectName, Option<ObjectKey>)>);

impl Waivers {
    pub fn new(names: &[ObjectName]) -> Self {
        Self(names.iter().map(|name| (name.clone(), None)).collect())
    }

    /// Whether any of them could mean this object.
    pub fn name(&self, key: &ObjectKey) -> bool {
        self.0.iter().any(|(name, _)| name.matches(key))
    }

    /// The name that lets this child go. One name never reaches a second object, whichever
    /// instance that belongs to.
    pub fn spend_on(&mut self, child: &ObjectKey) -> Result<Option<ObjectName>, String> {
        let mut spent = None;
        for (name, meant) in self.0.iter_mut().filter(|(name, _)| name.matches(child)) {
            name.resolve([&*meant.get_or_insert_with(|| child.clone()), child])?;
            spent = Some(name.clone());
        }
        Ok(spent)
    }
}
