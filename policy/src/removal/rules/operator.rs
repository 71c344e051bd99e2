//! The delete rule that keeps an operator or a controller while it has something left to finalize.

use super::{DeleteRole, DeleteSubject, Objection, RuleResult};
use crate::identity::{GroupKind, RGD};
use crate::kro::GRAPH_REVISION;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::removal::volumes::ReclaimPolicy;
use crate::removal::{
    Fact, KeepReason, KeptObject, ListQuery, Phase, RemovalLayout, RemovalView, WaitLimit,
    collect_facts,
};
use std::collections::BTreeSet;

pub fn nothing_to_finalize(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    match view.phase() {
        Some(phase @ (Phase::Operators | Phase::DefinitionOperators))
            if subject.role == DeleteRole::Recorded
                || (subject.parent.is_none()
                    && view.removal.as_leftover(&subject.live.key).is_some()) =>
        {
            // The answer is the same for all of the phase, so an unlistable kind names just one.
            view.memo.operators.get_or_init(|| check(view, phase, subject.live)).clone()
        }
        _ => Ok(()),
    }
}

/// An object that needs one of the phase's operators.
struct OperatorDependent {
    live: Live,
    /// Whether it is a volume whose claim is gone, so that its provisioner is about to delete it.
    is_released: bool,
    /// The UID of a volume's claim.
    claim: Option<String>,
}

/// Lists the objects that need this phase's operators, for each kind that those serve.
fn served(
    view: &RemovalView,
    layout: &RemovalLayout,
    phase: Phase,
) -> Vec<(GroupKind, Fact<Vec<OperatorDependent>>)> {
    let mut controllers = layout.controllers(phase);
    let mut kinds: BTreeSet<GroupKind> =
        layout.operated(phase).into_iter().map(|it| it.kind.clone()).collect();
    if phase == Phase::DefinitionOperators && layout.may_run_kro(&controllers) {
        kinds.extend([RGD, GRAPH_REVISION].map(GroupKind::from));
    }
    // An operator that shares their namespace goes as late as they do.
    if phase == Phase::DefinitionOperators {
        let goes_now = |workload: &&Object| {
            view.inventory.get(&workload.key()).is_none_or(|entry| entry.phase == Some(phase))
        };
        let operated = layout.operated(Phase::Operators).into_iter();
        let operated = operated.filter(|kind| layout.operators_of(&[kind]).iter().any(goes_now));
        kinds.extend(operated.map(|resource| resource.kind.clone()));
        let earlier = layout.controllers(Phase::Operators).into_iter();
        controllers.extend(earlier.filter(|it| it.workloads.iter().any(goes_now)));
    }
    let custom = kinds.into_iter().map(|kind| {
        let finalized = |objects: Vec<&Live>| {
            let finalized = objects.into_iter().filter(|live| live.awaits_operator());
            finalized
                .map(|live| OperatorDependent {
                    live: live.clone(),
                    is_released: false,
                    claim: None,
                })
                .collect()
        };
        (kind.clone(), view.list(&ListQuery::of(kind, None)).map(finalized))
    });
    let built_in = controllers.iter().map(|controller| {
        let one = |object: &Object| OperatorDependent {
            live: Live::of(object),
            is_released: object.text("/status/phase") == Some("Released")
                && ReclaimPolicy::of(object) == ReclaimPolicy::Delete,
            claim: object.text("/spec/claimRef/uid").map(str::to_owned),
        };
        let kind = controller.duty.kind();
        let listed = view.list_bodies(&ListQuery::of(kind, None));
        let served =
            listed.map(|all| all.into_iter().filter(|it| controller.serves(it)).map(one).collect());
        (kind.into(), served)
    });
    custom.chain(built_in).collect()
}

fn check(view: &RemovalView, phase: Phase, first: &Live) -> RuleResult {
    let mut served = Vec::new();
    for (kind, listed) in view.ask_layout(|layout| self::served(view, layout, phase))? {
        match listed {
            Ok(objects) => served.extend(objects),
            Err(why) if view.request.forget => {
                return Err(KeepReason::MayFinalize(kind, why).into());
            }
            Err(why) => {
                return Err(Objection::Block(vec![KeptObject::new(
                    first,
                    KeepReason::MayFinalize(kind, why),
                )]));
            }
        }
    }
    let claim_of = |it: &OperatorDependent| view.entry_with_uid(it.claim.as_deref()?);
    served.retain(|it| view.removal.released.get(it.live.uid()) != Some(&true));
    let finalized: Vec<&Live> = served.iter().map(|it| &it.live).collect();
    let Some(example) = finalized.first() else { return Ok(()) };
    let needed = KeepReason::Finalizes(example.key.clone());
    if !collect_facts(served.iter().map(|it| Ok(it.is_released || view.is_departing(&it.live)?)))?
        .contains(&false)
    {
        let otherwise = view.request.forget.then_some(needed);
        return Err(Objection::wait_for(finalized, WaitLimit::Full, otherwise));
    }
    let is_to_be_released = |live: &&Live| {
        !view.removal.released.contains_key(live.uid())
            && view.request.release_finalizers.iter().any(|name| {
                // Someone else's object that is in good health must be named outright.
                let is_in_reach = live.is_terminating() || is_the_stacks(view, live);
                name.matches_pattern(&live.key) && (is_in_reach || !name.is_pattern())
            })
    };
    let named: Vec<Live> = finalized.iter().copied().filter(is_to_be_released).cloned().collect();
    if !named.is_empty() {
        return Err(Objection::ReleaseFinalizers(named));
    }
    let strangers =
        served.iter().filter(|it| claim_of(it).is_none() && !is_the_stacks(view, &it.live));
    let blockers: Vec<KeptObject> =
        strangers.map(|it| KeptObject::new(&it.live, KeepReason::NeedsOperator)).collect();
    if blockers.is_empty() || view.request.forget {
        return Err(needed.into());
    }
    Err(Objection::Block(blockers))
}

/// Whether the object is in the inventory, or is owned by one that is, as an RGD's revisions are.
fn is_the_stacks(view: &RemovalView, live: &Live) -> bool {
    view.inventory.contains_key(&live.key)
        || live.meta.owner_references.iter().any(|it| view.entry_with_uid(&it.uid).is_some())
}
