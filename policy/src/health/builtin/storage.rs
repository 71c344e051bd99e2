//! Assesses volume claims, volumes and attachments.

use crate::health::{Verdict, VolumeBinding};
use crate::object::{Fields, Object};

pub fn claim(claim: &Object, binding: VolumeBinding) -> Verdict {
    // With a node chosen or a volume named, binding no longer waits for a pod.
    let is_binding = claim.annotation("volume.kubernetes.io/selected-node").is_some()
        || !claim.text_or_empty("/spec/volumeName").is_empty();
    match claim.text_or_empty("/status/phase") {
        "Bound" => Verdict::ready("READY", "it is bound"),
        "Lost" => Verdict::failed("Lost", "the volume that it was bound to is gone"),
        _ if binding == VolumeBinding::WaitForFirstConsumer && !is_binding => Verdict::held(
            "WaitForFirstConsumer",
            "its storage class binds it when a pod first uses it",
        ),
        _ => Verdict::progressing("Pending", "waiting for a volume to be bound to it"),
    }
}

pub fn volume(volume: &Object) -> Verdict {
    match volume.text_or_empty("/status/phase") {
        phase @ ("Available" | "Bound") => Verdict::ready("READY", format!("its phase is {phase}")),
        "Released" => Verdict::held("Released", "its claim is gone and it has not been reclaimed"),
        "Failed" => Verdict::failed("Failed", "it could not be reclaimed")
            .adding(volume.text_or_empty("/status/message")),
        _ => Verdict::progressing("Pending", "it is not available yet"),
    }
}

pub fn attachment(attachment: &Object) -> Verdict {
    if attachment.is_true("/status/attached") {
        return Verdict::ready("READY", "it is attached");
    }
    Verdict::waiting("it is not attached yet")
        .adding(attachment.text_or_empty("/status/attachError/message"))
}
