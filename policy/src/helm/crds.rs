//! The CRDs in a chart's `crds/`. Helm creates those that are missing, and never touches one again.
//! A stack also upgrades its own, and leaves all others alone.

use super::{RecordedRelease, ReleaseId};
use crate::apply::declared_contents;
use crate::identity::StackId;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::stack::marks;
use crate::text::period::Period;
use serde_json::Value;

/// The longest time from a CRD's creation to its release's date. Helm creates the CRDs, waits up to
/// a minute for them, and then dates the release.
const INSTALL_LEAD: Period = Period::seconds(90);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CrdAction {
    Deploy,
    /// The stack keeps its earlier manifest of the CRD, so that no prune deletes it.
    KeepAsDeclared,
    LeaveOut,
}

pub struct CrdPolicy<'a> {
    pub stack: &'a StackId,
    /// The Helm release that the stack is taking over.
    pub helms: Option<&'a RecordedRelease>,
    pub skip_crds: bool,
}

impl CrdPolicy<'_> {
    pub fn treatment(&self, manifest: &Object, current: Option<&Object>) -> CrdAction {
        let Some(current) = current else {
            return if self.skip_crds { CrdAction::LeaveOut } else { CrdAction::Deploy };
        };
        let live = Live::of(current);
        let is_held = marks::belongs_to(&live, self.stack);
        let is_own = marks::owning_stack(&live).as_ref() == Some(self.stack)
            || (is_held && marks::other_holders(&live, self.stack).is_empty())
            || self.helms.is_some_and(|release| is_made_by(release, current));
        let is_shared =
            marks::holders(&live).any(|(_, contents)| contents == declared_contents(manifest));
        if !self.skip_crds && (is_own || is_shared) {
            CrdAction::Deploy
        } else if is_held {
            CrdAction::KeepAsDeclared
        } else {
            CrdAction::LeaveOut
        }
    }
}

/// Whether the release created this CRD. Helm does not annotate what it creates from `crds/`. So a
/// CRD counts if it came with the install, and still matches what one of the release's charts had.
fn is_made_by(release: &RecordedRelease, current: &Object) -> bool {
    let live = Live::of(current);
    if let Some(named) = ReleaseId::on(&live) {
        return named == release.id;
    }
    let came_with_it = match (live.meta.creation_timestamp, release.first_deployed()) {
        (Some(created), Some(installed)) => {
            created <= installed && installed <= INSTALL_LEAD.after(created)
        }
        _ => false,
    };
    came_with_it
        && marks::holders(&live).next().is_none()
        && release.crds().iter().any(|own| own.name() == current.name() && !differs(own, current))
}

/// Whether two CRDs differ in their versions or schemas. The server adds defaults to all else.
pub fn differs(manifest: &Object, current: &Object) -> bool {
    fn schemas(crd: &Object) -> Vec<(&Value, &Value)> {
        crd.items("/spec/versions").iter().map(|it| (&it["name"], &it["schema"])).collect()
    }
    schemas(manifest) != schemas(current)
}
