//! The delete rule that keeps an object while something that stays needs it.

use super::{DeleteRole, DeleteSubject, RuleResult};
use crate::identity::{CONFIG_MAP, ObjectKey, POD, SECRET, SERVICE_ACCOUNT, VOLUME_CLAIM};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::removal::lookahead::{Ancestry, PodsByNeed};
use crate::removal::order::is_workload;
use crate::removal::{
    Fact, KeepReason, ListQuery, RemovalPurpose, RemovalView, UnknownFact, collect_facts, needs,
};
use crate::stack::inventory::Entry;

pub fn not_in_use(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    let key = &subject.live.key;
    let is_replacing = view.request.purpose == RemovalPurpose::Replace;
    match subject.role {
        // Users in the same namespace go with it.
        DeleteRole::Occupant => {
            let outsider = view.needs().users_of(key).find(|it| it.namespace != key.namespace);
            let needed_by =
                |user: &ObjectKey| KeepReason::NeededBy { user: Box::new(user.clone()), pod: None };
            return outsider.map_or(Ok(()), |user| Err(needed_by(user).into()));
        }
        DeleteRole::Recorded if is_replacing => return Ok(()),
        _ if is_replacing
            && key.is(VOLUME_CLAIM)
            && super::dependents::holds_data(subject.live) =>
        {
            return Err(KeepReason::OutlivesReplacement.into());
        }
        _ if !key.kind.is_built_in() || key.kind.is_definition() => return Ok(()),
        _ => {}
    }
    if let Some(user) = view.needs().user_of(key) {
        return Err(KeepReason::NeededBy { user: Box::new(user.clone()), pod: None }.into());
    }
    no_pod_needs(view, subject)
}

/// Keeps an object that a running pod uses. Anyone's pod keeps a claim: once deleted, the claim
/// goes when that pod next restarts. The other kinds can be created again, so only the stack's own
/// pods keep them.
pub fn no_pod_needs(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    let key = &subject.live.key;
    if ![CONFIG_MAP, SECRET, SERVICE_ACCOUNT, VOLUME_CLAIM].into_iter().any(|kind| key.is(kind)) {
        return Ok(());
    }
    let parents = staying_parents(view);
    let is_claim = key.is(VOLUME_CLAIM);
    let has_workload =
        parents.iter().any(|it| it.kind.is_built_in() && it.namespace == key.namespace);
    if !is_claim && !has_workload && parents.iter().all(|parent| parent.kind.is_built_in()) {
        return Ok(());
    }
    let mut users = match pods_using(view, key) {
        // Whoever deploys only custom resources need not be able to list pods.
        Err(UnknownFact::Forbidden(_)) if !is_claim && !has_workload => return Ok(()),
        listed => listed?,
    };
    users.retain(|pod| !subject.comes_from(pod));
    let ancestries = collect_facts(users.iter().map(|pod| view.ancestry(pod)))?;
    for (pod, ancestry) in users.into_iter().zip(ancestries) {
        let (user, pod) = match ancestry {
            Ancestry::Staying(workload) if view.request.rolling.contains(workload) => continue,
            Ancestry::Staying(workload) if *workload != pod.key => {
                (workload.clone(), Some(pod.key.name))
            }
            Ancestry::Staying(_) => (pod.key, None),
            Ancestry::Stranger if is_claim => (pod.key, None),
            Ancestry::Stranger | Ancestry::Going => continue,
        };
        return Err(KeepReason::NeededBy { user: Box::new(user), pod }.into());
    }
    Ok(())
}

fn pods_using(view: &RemovalView, key: &ObjectKey) -> Fact<Vec<Live>> {
    let mut indexes = view.memo.pods_by_need.borrow_mut();
    let index = indexes.entry(key.namespace.clone()).or_insert_with(|| {
        let mut index = PodsByNeed::new();
        let pods = view.list_bodies(&ListQuery::of(POD, key.namespace()))?;
        for pod in pods.into_iter().filter(|pod| is_running(pod)) {
            for needed in needs::references(pod) {
                index.entry(needed).or_default().push(pod);
            }
        }
        Ok(index)
    });
    let pods = index.as_ref().map_err(UnknownFact::clone)?.get(key).into_iter().flatten();
    Ok(pods.map(|pod| Live::of(pod)).collect())
}

fn is_running(pod: &Object) -> bool {
    pod.at("/metadata/deletionTimestamp").is_null()
        && !matches!(pod.text("/status/phase"), Some("Succeeded" | "Failed"))
}

/// The stack's objects that stay and that may have pods.
fn staying_parents<'v, 'a>(view: &'v RemovalView<'a>) -> &'v [&'a ObjectKey] {
    view.memo.staying_parents.get_or_init(|| {
        let may_have_pods = |ObjectKey { kind, .. }: &ObjectKey| {
            is_workload(kind) || (!kind.is_built_in() && !kind.is_definition())
        };
        let stays = |entry: &&Entry| match view.stays(entry) {
            Err(UnknownFact::Unread) => false,
            stays => stays.unwrap_or(true),
        };
        let staying = view.inventory.values().filter(|it| may_have_pods(&it.key)).filter(stays);
        staying
            .map(|it| &it.key)
            .chain(view.removal.let_go.iter().filter(|it| may_have_pods(it)))
            .collect()
    })
}
