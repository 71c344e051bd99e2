//! Checks the objects that another tool lists as its own, before a stack adopts them. Such a list
//! is no proof: only an object's own marks show that the tool still has it.

use super::claim::ToolClaim;
use crate::helm::ReleaseId;
use crate::hook::{is_test_run, was_made_as_hook};
use crate::identity::StackId;
use crate::kubernetes::live::Live;
use crate::stack::inventory::{Entry, EntryOrigin, EntryRole};
use crate::stack::marks;
use std::fmt;

/// Why an object that a tool lists is left out.
#[derive(Clone, Debug, PartialEq)]
pub enum AdoptionExclusion {
    OtherStack(StackId),
    OtherRelease(ToolClaim),
    /// Nothing on the object says that the tool has written it.
    Unmarked,
    /// A namespace that the cluster or Slipway needs.
    Reserved,
    /// An Application, a Kustomization or a HelmRelease.
    Nested,
    /// Two Applications of the same name list the object.
    Contested,
}

/// Checks that an object which a release's record lists still belongs to that release.
pub fn check_release_owns(
    release: &ReleaseId,
    stack: &StackId,
    live: &Live,
    listing: EntryRole,
) -> Result<(), AdoptionExclusion> {
    if let Some(other) =
        marks::other_claimant(live, stack).filter(|_| !live.key.kind.is_definition())
    {
        return Err(AdoptionExclusion::OtherStack(other));
    }
    // Outside its namespace, two releases of a chart may have a hook of one name.
    let is_of_namesake = live.key.namespace() != Some(&release.namespace)
        && live.label("app.kubernetes.io/instance").is_some_and(|name| name != release.name);
    match ReleaseId::on(live) {
        Some(named) if named == *release => Ok(()),
        Some(other) => Err(AdoptionExclusion::OtherRelease(ToolClaim::Helm(other))),
        None if is_of_namesake => Err(AdoptionExclusion::Unmarked),
        None if listing == EntryRole::Hook && was_made_as_hook(live) => {
            // Argo CD runs Helm's hooks too.
            ToolClaim::on(live)
                .pop()
                .map_or(Ok(()), |other| Err(AdoptionExclusion::OtherRelease(other)))
        }
        None => Err(AdoptionExclusion::Unmarked),
    }
}

/// The entry of an object that is about to be given the stack's marks.
pub fn entry(live: &Live, origin: EntryOrigin, listing: EntryRole) -> Entry {
    Entry {
        uid: Some(live.uid().to_owned()),
        listing: if listing == EntryRole::Hook && is_test_run(live) {
            EntryRole::Test
        } else {
            listing
        },
        is_about_to_be_marked: true,
        ..Entry::new(live.key.clone(), origin)
    }
}

impl fmt::Display for AdoptionExclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherStack(other) => write!(f, "it belongs to stack {}", other.name),
            Self::OtherRelease(claim) => write!(f, "it belongs to {claim}"),
            Self::Reserved => f.write_str("the cluster or Slipway needs this namespace"),
            Self::Nested => f.write_str("it has an inventory of its own, which is not followed"),
            Self::Contested => {
                f.write_str("an Application of the same name in another namespace lists it too")
            }
            Self::Unmarked => f.write_str("it does not carry the marks of what lists it"),
        }
    }
}
