//! When an object is checked again, and for how long its refusal is not believed.

use super::*;
use slipway_policy::apply::cause::RefusalCause;
use slipway_policy::apply::stages::{Definitions, allowed_lag, break_deadlock};
use slipway_policy::bundle::ApplyStage;
use std::collections::BTreeSet;

#[test]
fn an_object_is_checked_again_once_its_definition_is_written_and_usable() {
    let bundle = shop();
    let (definers, crd) = (bundle.definers(), change(&bundle, CRD).key);
    for (is_written, is_usable, stage, to_await, due) in [
        (false, false, ApplyStage::CustomResources, 0, 0),
        (true, false, ApplyStage::Workloads, 0, 0),
        (true, true, ApplyStage::Workloads, 0, 1),
        (true, false, ApplyStage::CustomResources, 1, 1),
        (true, true, ApplyStage::CustomResources, 0, 1),
    ] {
        let mut changes = vec![awaiting(&bundle, WIDGET, CRD)];
        if !is_written {
            changes.push(change(&bundle, CRD));
        }
        let usable = BTreeSet::from_iter(is_usable.then_some(crd));
        let definitions = Definitions { bundle: &bundle, definers: &definers, usable: &usable };
        let case = format!("written: {is_written}, usable: {is_usable}, {stage:?}");
        assert_eq!(definitions.to_await(&changes, stage).len(), to_await, "{case}");
        assert_eq!(definitions.due_for_recheck(&changes, stage).len(), due, "{case}");
    }
}

#[test]
fn objects_that_await_each_other_are_checked_in_the_end() {
    let bundle = shop();
    let (definers, usable) = (bundle.definers(), BTreeSet::new());
    let definitions = Definitions { bundle: &bundle, definers: &definers, usable: &usable };
    let mut changes = [awaiting(&bundle, MAP, POD), awaiting(&bundle, POD, MAP)];
    assert!(definitions.due_for_recheck(&changes, ApplyStage::Admission).is_empty());
    break_deadlock(&mut changes);
    assert_eq!(definitions.due_for_recheck(&changes, ApplyStage::Admission).len(), 2);
}

#[test]
fn a_refusal_may_lag_longest_behind_a_quota_that_was_just_written() {
    let bundle = shop();
    for (cause, written, seconds) in [
        (RefusalCause::Quota(String::new()), "ResourceQuota/shop/q", 45),
        (RefusalCause::Quota(String::new()), "ResourceQuota/elsewhere/q", 3),
        (RefusalCause::Quota(String::new()), MAP, 3),
        (RefusalCause::Denied(String::new()), "ResourceQuota/shop/q", 3),
        (RefusalCause::Invalid(String::new()), MAP, 3),
        (RefusalCause::Unavailable(String::new()), MAP, 0),
        (RefusalCause::OtherStack(stack("theirs")), MAP, 0),
    ] {
        let change = Change { decision: Decision::Refused(cause), ..change(&bundle, POD) };
        let lag = allowed_lag(&change, &BTreeSet::from([key(written)]));
        assert_eq!(lag.as_secs(), seconds, "{:?} after {written}", change.decision);
    }
}
