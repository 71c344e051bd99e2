//! The ten rules of a stack's life, each checked against what the model knows.

use crate::flow::{Flow, Source, Stage};
use crate::release::{Part, Release};
use crate::truth::{Condition, ConsentId, Deadline, Second};
use crate::world::{World, second, time};
use slipway_policy::identity::Digest;
use slipway_policy::record::{OperationOutcome, TimerKind};

/// A span after which every lock, gate and timer has run out.
const MUCH_LATER: Second = 100_000;
/// The longest that a timer may sleep past its time, or past a look at the record.
const LONGEST_OVERSLEEP: Second = 600;

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// Once `protect` has returned, no further delete or delete hook starts.
    Protection,
    /// A consent binds the gate, the timer and every retry.
    Consent,
    /// A delete hook's success counts only under its own mandate.
    OwnBackup,
    /// A delete hook runs against the stack as it ran.
    StackAsItRan,
    /// A delete hook is skipped if, and only if, it has nothing to act on or nowhere to run.
    Skipping,
    /// An operation that writes nothing changes no timer, and says that the timer still runs.
    Timers,
    /// A timer waits while a gate is open, and for any request that was made before its time.
    Precedence,
    /// A restore returns to the state before the hold, with the time that its TTL had left.
    Restore,
    /// A stack is running, or has a timer that will act, or needs a person.
    NoLimbo,
    /// A torn-down stack depends on no other.
    Dependencies,
}

pub struct Violation {
    pub rule: Rule,
    pub what: String,
}

impl World {
    /// Records a violation unless `holds`. Only the first is kept, and it ends the run after this
    /// step.
    pub fn require(&mut self, rule: Rule, holds: bool, what: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            self.violation = Some(Violation { rule, what: what() });
        }
    }

    /// Checks what must hold before any delete or delete hook.
    fn check_permission(&mut self, consent: ConsentId) {
        self.require(Rule::Protection, !self.truth.is_protected, || {
            "a protected stack is torn down".to_owned()
        });
        let stands = !self.truth.consent(consent).is_withdrawn;
        self.require(Rule::Consent, stands, || "a teardown that was called off goes on".to_owned());
    }

    fn has_backup_for(&self, consent: ConsentId) -> bool {
        self.truth.backup.as_ref().is_some_and(|it| it.is_done && it.consent == consent)
    }

    pub fn check_delete(&mut self, flow: &Flow, part: Part) {
        let id = flow.consent.unwrap();
        self.check_permission(id);
        let consent = self.truth.consent(id);
        let is_shown =
            consent.shown.as_ref().is_none_or(|it| it.uids.contains(&self.cluster.objects[&part]));
        let is_kept = consent.keep_crds && part == Part::Definition;
        let owes_backup = self.truth.live.is_some_and(|live| live.has_backup)
            && !(consent.no_hooks || self.truth.is_past_hooks || flow.has_skipped_hook);
        self.require(Rule::Consent, is_shown && !is_kept, || {
            format!("nobody agreed to delete the {part:?}")
        });
        if owes_backup {
            self.require(Rule::OwnBackup, self.has_backup_for(id), || {
                format!("the {part:?} is deleted with no backup under this consent")
            });
        }
        match flow.source {
            Source::Retry { .. } => self.saw("a retry deleted"),
            Source::Timer(_) => self.saw("a timer deleted"),
            Source::Person(..) | Source::Nobody => {}
        }
    }

    fn can_back_up(&self) -> bool {
        let has_data = self.cluster.has(Part::Database) || self.cluster.has(Part::Volume);
        self.truth.live.is_some() && has_data && self.cluster.has(Part::Account)
    }

    pub fn check_hook(&mut self, id: ConsentId, release: &Release) {
        self.check_permission(id);
        let consent = self.truth.consent(id);
        let is_shown =
            consent.shown.as_ref().is_none_or(|it| it.hooks_of.as_ref() == Some(&release.digest));
        self.require(Rule::Consent, is_shown && !consent.no_hooks, || {
            "nobody agreed to the hook".to_owned()
        });
        self.require(Rule::Skipping, self.can_back_up(), || {
            "a hook starts that cannot work".to_owned()
        });
        let is_live = self.truth.live.is_some_and(|live| live.digest == release.digest);
        self.require(Rule::StackAsItRan, is_live, || {
            "the hook is not the live release's".to_owned()
        });
        self.require(Rule::StackAsItRan, !self.cluster.is_stopped(), || {
            "the backup meets a stopped database".to_owned()
        });
        self.require(Rule::OwnBackup, !self.has_backup_for(id), || {
            "a second backup spoils the first".to_owned()
        });
        if self.truth.backup.as_ref().is_some_and(|backup| backup.is_done) {
            self.saw("a new mandate took a new backup");
        }
    }

    pub fn check_skip(&mut self) {
        let is_pointless = !self.can_back_up() || self.truth.is_past_hooks;
        self.require(Rule::Skipping, is_pointless, || {
            "a hook that could work is skipped".to_owned()
        });
        self.saw(if self.truth.live.is_none() {
            "a hook of a stack that was never installed was skipped"
        } else {
            "a hook that lacked something was skipped"
        });
    }

    /// Checks a timer that has just taken the lock.
    pub fn check_timer_acts(&mut self, flow: &Flow) {
        let is_at_gate = self.is_gate_open();
        self.require(Rule::Precedence, !is_at_gate, || {
            format!("{} acts while a gate is open", flow.id)
        });
        let own = self.truth.deadlines().find(|it| Some(it.timer.as_str()) == flow.timer());
        let Some(at) = own.map(|deadline| deadline.at) else { return self.saw("a next try began") };
        self.require(Rule::Precedence, at <= self.now, || format!("{} acts early", flow.id));
        let earlier = self.flows.iter().find(|it| it.is_pending_request() && it.requested < at);
        if let Some(request) = earlier.map(|it| it.id.clone()) {
            self.require(Rule::Precedence, false, || {
                format!("{} gets ahead of {request}", flow.id)
            });
        }
        self.saw(if self.truth.hold.is_some() { "a hold ran out" } else { "a TTL ran out" });
    }

    /// Whether a person can still answer the gate of the stack's operation.
    fn is_gate_open(&self) -> bool {
        let stage = self.open_flow().map(|flow| &flow.stage);
        matches!(stage, Some(Stage::AtGate { deadline }) if self.now <= *deadline)
    }

    /// Checks a timer's workflow that is cancelled, or that ends by itself.
    pub fn check_timer_is_spent(&mut self, workflow: &str) {
        let is_needed =
            self.truth.ttl.iter().chain(&self.truth.hold).any(|it| it.timer == workflow);
        self.require(Rule::Timers, !is_needed || self.is_record_gone, || {
            format!("{workflow} is ended, and should run")
        });
    }

    /// Checks a restore's choice. `resumed` is the bundle that it would start again without its
    /// hooks.
    pub fn check_restoration(&mut self, resumed: Option<&Digest>) {
        let may_be_deleting = self.open_flow().is_some_and(|flow| flow.has_announced_deletes);
        if self.truth.needs_reinstall {
            self.require(Rule::Restore, resumed.is_none(), || {
                "a half-deleted stack is only resumed".to_owned()
            });
        } else if self.truth.condition == Condition::Held && !may_be_deleting {
            let live = self.truth.live.map(|live| &live.digest);
            self.require(Rule::Restore, resumed == live, || {
                "it does not resume what was held".to_owned()
            });
        }
    }

    pub fn check_ending(&mut self, flow: &Flow, outcome: OperationOutcome) {
        if matches!(
            outcome,
            OperationOutcome::Failed | OperationOutcome::Blocked | OperationOutcome::Retained
        ) {
            let is_listed = self.head.needs_a_person(time(self.now));
            self.require(Rule::NoLimbo, is_listed, || {
                format!("{} is {outcome}, and not listed", flow.id)
            });
        }
    }

    /// The deadlines whose teardown has not taken the lock.
    pub fn waiting_deadlines(&self) -> Vec<Deadline> {
        let at_work = self.open_flow().and_then(Flow::timer);
        self.truth.deadlines().filter(|it| Some(it.timer.as_str()) != at_work).cloned().collect()
    }

    /// Checks what must hold between any two steps.
    pub fn check_state(&mut self) {
        if self.is_record_gone {
            return;
        }
        let deadlines = self.waiting_deadlines();
        self.check_countdowns(&deadlines);
        for deadline in &deadlines {
            self.check_deadline_is_kept(deadline);
        }
        self.check_no_limbo();
        self.check_dependencies();
    }

    /// Checks the head's countdowns, which `status` shows and a failed operation warns of.
    fn check_countdowns(&mut self, expected: &[Deadline]) {
        let countdowns = self.head.countdowns().filter(|it| it.kind != TimerKind::NextTry);
        let shown = Vec::from_iter(
            countdowns.map(|it| Deadline { timer: it.timer.id.clone(), at: second(it.timer.at) }),
        );
        self.require(Rule::Timers, shown == expected, || {
            format!("the timers are {shown:?}, and not {expected:?}")
        });
    }

    fn check_deadline_is_kept(&mut self, deadline: &Deadline) {
        if self.truth.is_protected {
            return;
        }
        let latest = deadline.at.max(self.now) + LONGEST_OVERSLEEP;
        let workflow = self.flows.iter().find(|it| it.id == deadline.timer && !it.is_terminated);
        let is_kept = match workflow {
            Some(workflow) => workflow.resumes <= latest,
            None => self.head.needs_a_person(time(self.now + MUCH_LATER)),
        };
        if workflow.is_none() {
            self.saw("a timer was lost");
        }
        self.require(Rule::NoLimbo, is_kept, || format!("nothing will see to {deadline:?}"));
    }

    fn check_no_limbo(&mut self) {
        let truth = &self.truth;
        let is_settled = match truth.condition {
            Condition::Running => !self.cluster.is_stopped(),
            Condition::Held => truth.hold.is_some() && !truth.is_protected,
            Condition::TearingDown => false,
            Condition::Ended => self.cluster.objects.is_empty(),
        };
        if is_settled || truth.is_dismissed {
            return;
        }
        // An open operation may yet see to it. If that is never heard from again, a person must.
        let when = if truth.open.is_some() { self.now + MUCH_LATER } else { self.now };
        let condition = truth.condition;
        let is_listed = self.head.needs_a_person(time(when));
        self.require(Rule::NoLimbo, is_listed, || {
            format!("the stack is {condition:?} for ever, and not listed")
        });
    }

    fn check_dependencies(&mut self) {
        let has_dependency = !self.head.depends_on().is_empty();
        if self.truth.condition == Condition::Ended {
            self.require(Rule::Dependencies, !has_dependency, || {
                "a torn-down stack depends on another".to_owned()
            });
        } else if self.truth.live_has_dependency && !self.truth.needs_reinstall {
            self.require(Rule::Dependencies, has_dependency, || {
                "a whole stack has lost its dependency".to_owned()
            });
        }
    }
}
