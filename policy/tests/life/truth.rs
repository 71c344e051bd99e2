//! The model's own account of what people have asked for and what has happened.
//!
//! Nothing here reads the head. The rules compare the two.

use crate::cluster::Uid;
use crate::release::Release;
use slipway_policy::identity::Digest;
use std::collections::BTreeSet;

/// Seconds since the simulation began.
pub type Second = i64;

/// The terms of a teardown that a person has agreed to.
#[derive(Clone, Default)]
pub struct Consent {
    /// The preview that the person saw, if any.
    pub shown: Option<Shown>,
    pub keep_crds: bool,
    pub no_hooks: bool,
    pub is_withdrawn: bool,
}

#[derive(Clone)]
pub struct Shown {
    pub uids: BTreeSet<Uid>,
    pub hooks_of: Option<Digest>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct ConsentId(usize);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Condition {
    #[default]
    Running,
    Held,
    TearingDown,
    /// A teardown has come to its end, whatever it has kept.
    Ended,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Deadline {
    pub timer: String,
    pub at: Second,
}

pub struct Backup {
    /// The consent that the backup counts for.
    pub consent: ConsentId,
    pub is_done: bool,
}

#[derive(Default)]
pub struct Truth {
    pub condition: Condition,
    pub is_protected: bool,
    pub is_dismissed: bool,
    pub ttl: Option<Deadline>,
    /// The time that the TTL had left when a hold paused it.
    pub ttl_left: Option<Second>,
    pub hold: Option<Deadline>,
    /// The only timer that may try the teardown again.
    pub next_try: Option<String>,
    /// The consent of the hold or the teardown that the stack is in.
    pub standing: Option<ConsentId>,
    /// The consent of the operation that took the lock last.
    pub latest: Option<ConsentId>,
    /// The operation that took the lock last, until its end is recorded.
    pub open: Option<String>,
    /// The release that was written last.
    pub live: Option<&'static Release>,
    pub live_has_dependency: bool,
    pub backup: Option<Backup>,
    /// Whether a teardown has deleted something since the latest revision began.
    pub has_lost_objects: bool,
    /// Whether a teardown has deleted something, and no deploy has succeeded since.
    pub needs_reinstall: bool,
    /// Whether a teardown has ended, or has deleted without hooks, with nothing written since.
    pub is_past_hooks: bool,
    consents: Vec<Consent>,
}

impl Truth {
    pub fn give(&mut self, consent: Consent) -> ConsentId {
        self.consents.push(Consent { is_withdrawn: false, ..consent });
        ConsentId(self.consents.len() - 1)
    }

    pub fn consent(&self, id: ConsentId) -> &Consent {
        &self.consents[id.0]
    }

    /// Returns the consent that a retry acts under: this one, or a new copy if it was withdrawn.
    pub fn renew(&mut self, id: ConsentId) -> ConsentId {
        if self.consent(id).is_withdrawn { self.give(self.consent(id).clone()) } else { id }
    }

    /// The consent that this timer acts under. None if the timer has been called off.
    pub fn consent_of_timer(&mut self, timer: &str) -> Option<ConsentId> {
        let standing = self.standing.filter(|id| !self.consent(*id).is_withdrawn);
        if self.running_ttl().is_some_and(|ttl| ttl.timer == timer) {
            let terms = standing.map(|id| self.consent(id).clone());
            return Some(self.give(terms.unwrap_or_default()));
        }
        let is_holds = self.hold.as_ref().is_some_and(|hold| hold.timer == timer);
        standing.filter(|_| is_holds || self.next_try.as_deref() == Some(timer))
    }

    pub fn withdraw(&mut self, id: ConsentId) {
        self.consents[id.0].is_withdrawn = true;
        if self.standing == Some(id) {
            self.hold = None;
            self.next_try = None;
        }
    }

    /// Calls off a teardown that has begun. A hold goes on.
    pub fn call_off_teardown(&mut self) {
        if let Some(id) = self.standing.filter(|_| self.condition != Condition::Held) {
            self.withdraw(id);
        }
    }

    pub fn running_ttl(&self) -> Option<&Deadline> {
        self.ttl.as_ref().filter(|_| self.ttl_left.is_none())
    }

    /// The deadlines of the hold and of the TTL, where those are running.
    pub fn deadlines(&self) -> impl Iterator<Item = &Deadline> {
        self.hold.iter().chain(self.running_ttl())
    }

    pub fn set_ttl(&mut self, ttl: Option<Deadline>) {
        self.ttl = ttl;
        self.ttl_left = None;
    }

    pub fn drop_timer(&mut self, timer: &str) {
        if self.ttl.as_ref().is_some_and(|ttl| ttl.timer == timer) {
            self.set_ttl(None);
        }
        self.hold.take_if(|hold| hold.timer == timer);
        self.next_try.take_if(|next| next == timer);
    }

    pub fn begin_revision(&mut self) {
        self.condition = Condition::Running;
        self.standing = None;
        self.hold = None;
        self.next_try = None;
        self.has_lost_objects = false;
    }

    pub fn begin_hold(&mut self, consent: ConsentId, now: Second) {
        self.adopt(consent);
        self.condition = Condition::Held;
        if let Some(ttl) = &self.ttl {
            self.ttl_left.get_or_insert((ttl.at - now).max(0));
        }
    }

    pub fn begin_teardown(&mut self, consent: ConsentId, next_try: Option<String>) {
        self.adopt(consent);
        self.next_try = next_try;
        if self.condition != Condition::Ended {
            self.condition = Condition::TearingDown;
        }
    }

    /// Puts the stack under this consent, which takes over the backup of a half-deleted stack.
    fn adopt(&mut self, consent: ConsentId) {
        let earlier = self.standing.filter(|id| !self.consent(*id).is_withdrawn);
        if let Some(backup) = &mut self.backup
            && Some(backup.consent) == earlier
            && self.has_lost_objects
        {
            backup.consent = consent;
        }
        self.standing = Some(consent);
        self.hold = None;
        self.next_try = None;
    }

    pub fn note_loss(&mut self) {
        self.has_lost_objects = true;
        self.needs_reinstall = true;
    }

    pub fn end_teardown(&mut self) {
        self.note_loss();
        self.condition = Condition::Ended;
        self.is_past_hooks = true;
        self.set_ttl(None);
    }
}
