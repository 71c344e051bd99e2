//! The delete rules for definitions: whether their turn has come, and whether their kind is in use.

use super::{DeleteRole, DeleteSubject, Objection, RuleResult};
use crate::identity::{CRD, GroupKind, NAMESPACE, RGD};
use crate::kro::graph;
use crate::kubernetes::live::Live;
use crate::removal::lookahead::Ancestry;
use crate::removal::{
    Fact, KeepReason, ListQuery, Phase, RemovalView, UnknownFact, WaitLimit, collect_facts,
};
use crate::stack::inventory::Entry;

/// Keeps an object until what must go before it is gone. RGDs and CRDs wait for the stack's
/// namespaces. The teardown's own access waits for everything, and if any of it stays then all of
/// it does, or nobody could finish the job.
pub fn in_order(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    let key = &subject.live.key;
    let phase = view.phase();
    if subject.role == DeleteRole::Dependent && key.kind.is_definition() {
        let is_later = view.inventory.get(key).is_some_and(|entry| entry.phase > phase);
        return if is_later { Err(KeepReason::NotItsTurn.into()) } else { Ok(()) };
    }
    let is_first: &dyn Fn(&Entry) -> bool = match phase {
        _ if subject.role != DeleteRole::Recorded => return Ok(()),
        _ if view.is_last_step() => &|entry| !view.is_leaving(entry),
        Some(Phase::Rgds | Phase::Crds) => {
            &|entry| entry.key.is(NAMESPACE) && entry.phase.is_some() && entry.phase < phase
        }
        _ => return Ok(()),
    };
    match view.inventory.values().find(|entry| is_first(entry)) {
        Some(first) => Err(KeepReason::After(first.key.clone()).into()),
        None => Ok(()),
    }
}

pub fn crd_unclaimed(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    if !subject.live.key.is(CRD) {
        return Ok(());
    }
    if view.request.keep_crds {
        return Err(KeepReason::KeepCrds.into());
    }
    if subject.role != DeleteRole::Recorded || view.catalog.get(&RGD.into()).is_none() {
        return Ok(());
    }
    let kind = defined_kind(view, subject.live)?;
    let rgds = ListQuery::of(RGD, None);
    let mut rgds = view.list_bodies(&rgds)?;
    rgds.retain(|rgd| graph::generated_kind(rgd).as_ref() == Some(&kind));
    let Some(rgd) = rgds.into_iter().map(Live::of).min_by_key(Live::is_terminating) else {
        return Ok(());
    };
    Err(if rgd.is_terminating() {
        Objection::wait_for(vec![&rgd], WaitLimit::Short, Some(KeepReason::After(rgd.key.clone())))
    } else if view.inventory.contains_key(&rgd.key) {
        KeepReason::After(rgd.key).into()
    } else {
        KeepReason::ClaimedBy(rgd.key).into()
    })
}

pub fn kind_unused(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    if !subject.live.key.is(CRD) && !subject.live.key.is(RGD) {
        return Ok(());
    }
    let mut objects = view.list(&ListQuery::of(defined_kind(view, subject.live)?, None))?;
    if subject.role != DeleteRole::Recorded {
        // It goes with something else, before the stack's own objects have had their turn.
        let mut ancestries =
            collect_facts(objects.iter().map(|live| view.ancestry(live)))?.into_iter();
        objects.retain(|_| ancestries.next() != Some(Ancestry::Going));
    }
    if objects.is_empty() {
        return Ok(());
    }
    let in_use = KeepReason::KindInUse(objects.iter().map(|live| live.key.clone()).collect());
    if objects.iter().all(|live| live.is_terminating()) {
        return Err(Objection::wait_for(objects, WaitLimit::Full, None));
    }
    for live in &objects {
        if !view.is_departing(live)? {
            return Err(in_use.into());
        }
    }
    Err(Objection::wait_for(objects, WaitLimit::Short, Some(in_use)))
}

fn defined_kind(view: &RemovalView, definition: &Live) -> Fact<GroupKind> {
    let recorded = view.inventory.get(&definition.key).and_then(|entry| entry.defines.clone());
    let kind = match recorded {
        None => view.body(&definition.key)?.and_then(crate::bundle::defined_kind),
        recorded => recorded,
    };
    kind.ok_or_else(|| UnknownFact::Failed("the kind that it defines is not known".to_owned()))
}
