//! The delete rule that a webhook configuration or an APIService which the stack did not apply goes
//! only with its backends.

use super::{DeleteRole, DeleteSubject, RuleResult};
use crate::removal::{KeepReason, RemovalView, called_services};

pub fn backends_go(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    let key = &subject.live.key;
    if subject.role != DeleteRole::Dependent
        || subject.parent.is_some()
        || view.removal.as_leftover(key).is_none()
    {
        return Ok(());
    }
    if !view.is_approved_leftover(key) {
        return Err(KeepReason::NotApproved.into());
    }
    // It may have been given another backend since the layout.
    for service in view.body(key)?.map(called_services).unwrap_or_default() {
        let stays = match view.inventory.get(&service) {
            Some(entry) => view.stays(entry)?,
            None => view.metadata(&service)?.is_some(),
        };
        if stays {
            return Err(KeepReason::BackendStays(service).into());
        }
    }
    Ok(())
}
