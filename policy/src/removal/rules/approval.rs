//! The delete rules that check whether a person has agreed to the delete.

use super::ownership::is_in_named_namespace;
use super::{DeleteRole, DeleteSubject, RuleResult, dependents};
use crate::kro;
use crate::kubernetes::lineage;
use crate::removal::{Approved, KeepReason, RemovalView};

pub fn approved(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    let live = subject.live;
    let is_occupant = subject.role == DeleteRole::Occupant;
    let is_covered = match &view.request.approved {
        Approved::Everything => true,
        Approved::Occupants(uids) => {
            !is_occupant || !is_in_named_namespace(view, live) || uids.contains(live.uid())
        }
        Approved::Only(uids) => uids.contains(live.uid()),
    };
    if is_covered || live.is_terminating() || kro::is_recreated_by_kro(live) {
        return Ok(());
    }
    match subject.role {
        // The approval of its owner covers it.
        DeleteRole::Dependent if !dependents::is_shown(view, live) => Ok(()),
        // The same holds for the child of an instance that is itself a dependent.
        DeleteRole::KroChild
            if subject.chain().any(|it| it.role == DeleteRole::Dependent)
                && !dependents::is_shown(view, live) =>
        {
            Ok(())
        }
        DeleteRole::Occupant => {
            // What a controller makes and remakes is covered by its owner's place on the list.
            let parents = lineage::parents(live);
            let home = live.key.namespace();
            let contents = view.contents(home.unwrap_or_default())?;
            let has_owner_here = contents.iter().any(|other| parents.contains(&other.uid()));
            if has_owner_here && !dependents::holds_data(live) {
                Ok(())
            } else {
                Err(KeepReason::NotListed.into())
            }
        }
        _ => Err(KeepReason::NotApproved.into()),
    }
}

pub fn not_moved(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    let entry = view.inventory.get(&subject.live.key);
    let is_prune = view.request.purpose == crate::removal::RemovalPurpose::Prune;
    match entry.and_then(|entry| entry.moved_to.clone()).filter(|_| is_prune) {
        Some(namespace) => Err(KeepReason::MovedTo(namespace).into()),
        None => Ok(()),
    }
}
