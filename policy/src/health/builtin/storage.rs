//! Assesses volume claims, volumes and attachments.

use crate::health::{HealthVerdict, VolumeBinding};
use crate::kubernetes::object::{JsonFields, Object};

pub fn claim(claim: &Object, binding: VolumeBinding) -> HealthVerdict {
    // With a node chosen or a volume named, binding no longer waits for a pod.
    let is_binding = claim.annotation("volume.kubernetes.io/selected-node").is_some()
        || !claim.text_or_empty("/spec/volumeName").is_empty();
    match claim.text_or_empty("/status/phase") {
        "Bound" => HealthVerdict::ready("READY", "it is bound"),
        "Lost" => HealthVerdict::failed("Lost", "the volume that it was bound to is gone"),
        _ if binding == VolumeBinding::WaitForFirstConsumer && !is_binding => HealthVerdict::held(
            "WaitForFirstConsumer",
            "its storage class binds it when a pod first uses it",
        ),
        _ => HealthVerdict::progressing("Pending", "waiting for a volume to be bound to it"),
    }
}

pub fn volume(volume: &Object) -> HealthVerdict {
    match volume.text_or_empty("/status/phase") {
        phase @ ("Available" | "Bound") => {
            HealthVerdict::ready("READY", format!("its phase is {phase}"))
        }
        "Released" => {
            HealthVerdict::held("Released", "its claim is gone and it has not been reclaimed")
        }
        "Failed" => HealthVerdict::failed("Failed", "it could not be reclaimed")
            .adding(volume.text_or_empty("/status/message")),
        _ => HealthVerdict::progressing("Pending", "it is not available yet"),
    }
}

pub fn attachment(attachment: &Object) -> HealthVerdict {
    if attachment.is_true("/status/attached") {
        return HealthVerdict::ready("READY", "it is attached");
    }
    HealthVerdict::waiting("it is not attached yet")
        .adding(attachment.text_or_empty("/status/attachError/message"))
}
