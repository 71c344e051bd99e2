//! The delete rule for volumes: what a provisioner deletes with a claim counts as our delete.

use super::{DeleteSubject, RuleResult};
use crate::identity::VOLUME_CLAIM;
use crate::kubernetes::live::Live;
use crate::removal::volumes::{ClaimBinding, ReclaimPolicy};
use crate::removal::{KeepReason, RemovalView};

pub fn may_go(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    if !subject.live.key.is(VOLUME_CLAIM) {
        return Ok(());
    }
    let volume = match view.binding(&subject.live.into())? {
        ClaimBinding::Bound(volume) if ReclaimPolicy::of(volume) != ReclaimPolicy::Retain => {
            Live::of(volume)
        }
        _ => return Ok(()),
    };
    let keep_reason = match view.inventory.get(&volume.key) {
        Some(entry) => view.own_keep_reason(entry)?,
        None => view.keep_reason_from_marks(&volume),
    };
    keep_reason.map_or(Ok(()), |keep_reason| {
        Err(KeepReason::Reclaims(volume.key, Box::new(keep_reason)).into())
    })
}
