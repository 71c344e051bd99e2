//! The delete rule for volumes: what a provisioner deletes with a claim counts as our delete.

use super::{Check, Subject};
use crate::identity::VOLUME_CLAIM;
use crate::live::Live;
use crate::removal::volumes::{Binding, Reclaim};
use crate::removal::{Hold, View};

pub fn may_go(view: &View, subject: &Subject) -> Check {
    if !subject.live.key.is(VOLUME_CLAIM) {
        return Ok(());
    }
    let volume = match view.binding(&subject.live.into())? {
        Binding::Bound(volume) if Reclaim::of(volume) != Reclaim::Retain => Live::of(volume),
        _ => return Ok(()),
    };
    let hold = match view.inventory.get(&volume.key) {
        Some(entry) => view.own_hold(entry)?,
        None => view.marked_hold(&volume),
    };
    hold.map_or(Ok(()), |hold| Err(Hold::Reclaims(volume.key, Box::new(hold)).into()))
}
