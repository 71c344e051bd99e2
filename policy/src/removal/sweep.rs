//! Cleans up what a deleted object leaves behind: the children that kro forgot, its Jobs' pods,
//! dependents, volumes, and what its pods have made or registered.

use super::lookahead::Ancestry;
use super::order::DeleteOrder;
use super::planner::{Agenda, Candidate};
use super::rules::{DeleteRole, DeleteSubject};
use super::{Fact, KeepReason, KeptObject, ListQuery, RemovalStep, RemovalView};
use crate::identity::{JOB, NAMESPACE, ObjectKey, POD};
use crate::kro;
use crate::kubernetes::lineage::JOB_UID_LABEL;
use crate::kubernetes::live::Live;
use crate::report::left_behind::LeftBehind;
use crate::stack::inventory::{Entry, ObjectRef};
use crate::stack::marks;

impl<'a> RemovalView<'a> {
    /// Plans the cleanup for an entry whose object is gone. The entry leaves the record after the
    /// last descendant.
    pub(super) fn sweep(&self, entry: &'a Entry, agenda: &mut Agenda<'a>) {
        if self.removal.may_be_recreated.contains(&entry.key) {
            return agenda.steps.push(RemovalStep::AwaitRecreation(entry.key.clone()));
        }
        let mut gone = Vec::new();
        let mut is_done = true;
        let children = entry.children.iter().map(|known| (known, DeleteRole::KroChild));
        let dependents = entry
            .dependents
            .iter()
            .chain(&entry.orphans)
            .map(|known| (known, DeleteRole::Dependent));
        for (known, role) in children.chain(dependents) {
            if self.removal.retained.contains(&known.key) {
                continue;
            }
            match self.remains_of(entry, known, role, &mut gone) {
                Ok(remains) => {
                    for (live, role) in remains {
                        is_done &= self.add_leftover(entry, live, role, agenda);
                    }
                }
                Err(unknown) => {
                    is_done = false;
                    let keep_reason = KeepReason::Doubt(unknown);
                    agenda.block(
                        self,
                        KeptObject { key: known.key.clone(), live: None, keep_reason },
                    );
                }
            }
        }
        gone.retain(|known| !entry.orphans.contains(known));
        is_done &= self.sweep_callers(entry, agenda);
        // Its pods must be gone before their claims are judged.
        if is_done && self.sweep_storage(entry, &mut gone, agenda) {
            agenda.steps.push(RemovalStep::Forget(entry.key.clone(), gone));
        }
    }

    /// Plans what must be deleted before an entry's object, which still exists.
    pub(super) fn sweep_ahead(&self, entry: &'a Entry, agenda: &mut Agenda<'a>) {
        self.sweep_callers(entry, agenda);
        if entry.key.is(NAMESPACE) {
            self.sweep_storage(entry, &mut Vec::new(), agenda);
        }
    }

    /// Plans the deletes of an entry's callers, and returns whether they need nothing more. A
    /// webhook goes before its pods, whose deletes it might refuse, and again after them, since
    /// they may have registered it anew.
    fn sweep_callers(&self, entry: &'a Entry, agenda: &mut Agenda<'a>) -> bool {
        let mut is_done = true;
        for key in entry.callers.iter().map(|caller| &caller.object.key) {
            let swept = self.sweep_caller(entry, key, agenda);
            is_done &= self.or_block(key, swept, agenda);
        }
        is_done
    }

    fn sweep_caller(&self, of: &'a Entry, key: &ObjectKey, agenda: &mut Agenda<'a>) -> Fact<bool> {
        let Some(caller) = self.caller_now(key)? else { return Ok(true) };
        let is_taken = self.takes_caller(caller)?;
        if is_taken && !self.removal.unregistered.contains(key) {
            return Ok(self.add_leftover(of, caller, DeleteRole::Dependent, agenda));
        }
        let is_known = self.removal.told.contains(key)
            || marks::other_claimant(caller, &self.request.stack).is_some();
        let (stays, why) = if is_taken {
            let holders = self
                .inventory
                .values()
                .filter(|it| it.callers.iter().any(|it| it.object.key == *key));
            let backends = super::collect_facts(holders.map(|entry| self.metadata(&entry.key)))?;
            let why = "something has registered it again, although its backends are gone";
            (backends.iter().all(Option::is_none), why)
        } else {
            (
                self.caller_stays(key)?,
                "it calls this stack's backends, and the stack did not apply it",
            )
        };
        if stays && !is_known {
            let left = LeftBehind {
                uid: Some(caller.uid().to_owned()),
                ..LeftBehind::named(key.clone(), why)
            };
            agenda.steps.push(RemovalStep::Tell(Box::new(left)));
            return Ok(false);
        }
        Ok(true)
    }

    /// Plans the cleanup of the entry's claims and volumes. Returns whether they need nothing more.
    pub(super) fn sweep_storage(
        &self,
        entry: &'a Entry,
        gone: &mut Vec<ObjectRef>,
        agenda: &mut Agenda<'a>,
    ) -> bool {
        let mut is_done = true;
        for claim in &entry.made_claims {
            let swept = self.sweep_made_claim(entry, claim, agenda);
            is_done &= self.or_block(&claim.key, swept, agenda);
        }
        if !is_done {
            return false;
        }
        for volume in &entry.volumes {
            let swept = self.sweep_volume(entry, volume, gone, agenda);
            is_done &= self.or_block(&volume.key(), swept, agenda);
        }
        is_done
    }

    fn sweep_made_claim(
        &self,
        of: &'a Entry,
        claim: &ObjectRef,
        agenda: &mut Agenda<'a>,
    ) -> Fact<bool> {
        let live = self.metadata(&claim.key)?.filter(|live| live.uid() == claim.uid);
        let Some(live) = live.filter(|_| !self.inventory.contains_key(&claim.key)) else {
            return Ok(true);
        };
        if self.is_inherited(&claim.key)? {
            return Ok(true);
        }
        let is_retained = self.removal.retained.contains(&claim.key);
        if (self.request.delete_leftovers || live.is_terminating()) && !is_retained {
            return Ok(self.add_leftover(of, live, DeleteRole::Dependent, agenda));
        }
        if self.removal.told.contains(&claim.key) {
            return Ok(true);
        }
        let Some(left) = self.claim_left_behind(claim)? else { return Ok(true) };
        agenda.steps.push(RemovalStep::Tell(Box::new(left)));
        Ok(false)
    }

    fn or_block(&self, key: &ObjectKey, is_done: Fact<bool>, agenda: &mut Agenda<'a>) -> bool {
        is_done.unwrap_or_else(|unknown| {
            agenda.block(
                self,
                KeptObject {
                    key: key.clone(),
                    live: None,
                    keep_reason: KeepReason::Doubt(unknown),
                },
            );
            self.removal.retained.contains(key)
        })
    }

    fn remains_of(
        &self,
        of: &Entry,
        known: &ObjectRef,
        role: DeleteRole,
        gone: &mut Vec<ObjectRef>,
    ) -> Fact<Vec<(&'a Live, DeleteRole)>> {
        let mut remains = Vec::new();
        match self.metadata(&known.key)?.filter(|live| live.uid() == known.uid) {
            None => gone.push(known.clone()),
            Some(live) if role == DeleteRole::Dependent && self.is_released(of, live)? => {}
            Some(live) => remains.push((live, role)),
        }
        // kro deletes a Job without propagation, so its pods run on.
        if role == DeleteRole::KroChild && known.key.is(JOB) {
            let pods =
                ListQuery::of(POD, known.key.namespace()).labelled(JOB_UID_LABEL, &known.uid);
            remains.extend(self.list(&pods)?.into_iter().map(|pod| (pod, DeleteRole::Dependent)));
        }
        Ok(remains)
    }

    /// Whether someone has given the dependent another owner, or taken its reference off to keep
    /// it.
    fn is_released(&self, of: &Entry, dependent: &Live) -> Fact<bool> {
        if dependent.meta.owner_references.is_empty() {
            return Ok(!of.orphans_dependents && !dependent.is_terminating());
        }
        for reference in &dependent.meta.owner_references {
            let stays = match self.owner(dependent, reference)? {
                super::view::OwnerState::There(owner) => self.ancestry(owner)? != Ancestry::Going,
                _ => false,
            };
            if stays {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Puts a leftover object on the agenda. Returns whether it needs nothing more.
    fn add_leftover(
        &self,
        of: &'a Entry,
        live: &'a Live,
        role: DeleteRole,
        agenda: &mut Agenda<'a>,
    ) -> bool {
        if self.removal.retained.contains(&live.key) {
            return true;
        }
        if role == DeleteRole::KroChild
            && !live.is_terminating()
            && !kro::is_child_of_entry(live, of)
        {
            agenda
                .steps
                .push(RemovalStep::Retain(KeptObject::new(live, KeepReason::NoLongerChild)));
        } else if self.removal.is_undecided(&live.key) {
            agenda.add(Candidate {
                subject: DeleteSubject::new(live, role),
                goes_with: Some(&of.key),
                turn: DeleteOrder::LEFTOVERS,
            });
        }
        false
    }
}
