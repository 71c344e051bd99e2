//! Cross-checks a custom resource's status, which may be out of date or tell only half the story.

use super::ReadinessPass;
use crate::health::{self, HealthFacts};
use crate::identity::ObjectKey;
use crate::kubernetes::object::{JsonFields, Object};
use crate::text::period::Period;
use crate::wait::answers::WaitLookup;
use crate::wait::copies::{CachedWatch, Watch, WatchSelector};
use crate::wait::status::{ObjectStatus, Readiness};
use jiff::Timestamp;

/// The least time that a controller gets to react to a change, however short the grace period is.
const MIN_RECONCILE_TIMEOUT: Period = Period::seconds(10);

impl<'a> ReadinessPass<'a> {
    /// Checks that a ready or failed verdict is not from an outdated status, and follows the object
    /// that its rule awaits.
    pub(super) fn cross_check_status(
        &mut self,
        object: &'a Object,
        facts: &HealthFacts,
        status: &mut ObjectStatus,
    ) {
        let rules = &self.memory.rules;
        let subject = rules.subject_of(object);
        let awaited = rules.awaited_by(object);
        let timeout = self.memory.limits.grace.max(MIN_RECONCILE_TIMEOUT);
        if status.parent.is_none()
            && !health::is_of_this_generation(object, rules)
            && let Some(changed) = self.unreconciled_change(object, object)
            && health::rests_on_status(object, rules, facts)
        {
            self.await_reconcile(changed, timeout, "its spec", status);
        }
        if let Some((key, interval)) = subject
            && let Some(Some(subject)) = self.related(&key, status)
            && let Some(changed) = self.unreconciled_change(subject, object)
        {
            self.await_reconcile(changed, Period(interval.0 + timeout.0), &key.to_string(), status);
        }
        if let Some(key) = awaited.filter(|_| status.readiness == Readiness::Done) {
            match self.related(&key, status) {
                Some(Some(other)) => self.examine(other, Some(&status.key)),
                Some(None) => {
                    status.set(Readiness::Waiting, "MISSING", &format!("{key} does not exist yet"))
                }
                None => {}
            }
        }
    }

    /// When `changed` was applied, unless the status of `reporter` has been written since.
    fn unreconciled_change(&self, changed: &Object, reporter: &Object) -> Option<Timestamp> {
        let applied = health::last_applied(changed)?;
        let reported = health::last_reported(reporter)?;
        // Within one second, only a version that is later than the apply's shows which came first.
        let version = self.goal.applied_at.get(&changed.key()).map(String::as_str);
        let is_answered = reported > applied
            || (reported == applied
                && changed.uid() == reporter.uid()
                && (version != reporter.text("/metadata/resourceVersion")
                    || !self.is_in_operation(applied)));
        (!is_answered && !self.goal.same_spec.contains(&changed.key())).then_some(applied)
    }

    fn is_in_operation(&self, second: Timestamp) -> bool {
        self.goal.operation_began.is_none_or(|began| began.as_second() <= second.as_second())
    }

    /// Keeps the object settling until its controller reacts or `timeout` runs out. A controller
    /// writes nothing if a change needs no work, so in the end its silence is believed.
    fn await_reconcile(
        &mut self,
        changed: Timestamp,
        timeout: Period,
        what: &str,
        status: &mut ObjectStatus,
    ) {
        if self.now < timeout.after(changed) && !self.memory.has_timed_out {
            self.seen.unanswered += usize::from(status.readiness != Readiness::Settling);
            let reason = format!("its status is from before {what} changed: {}", status.reason);
            status.set(Readiness::Settling, "SETTLING", &reason);
            return;
        }
        // Silence proves something only on a copy that is current.
        let own = self.seen.used.iter().filter(|watch| watch.kind == status.key.kind);
        self.seen.descendants.extend(own.cloned());
        if self.is_in_operation(changed) {
            self.seen.warnings.insert(format!(
                "{}: its controller has written no status since the change to {what}, so the earlier one was believed",
                status.key
            ));
        }
    }

    /// Looks up a related object: `Some(None)` if it does not exist, and None if that cannot be
    /// told. `status` or a warning then says why.
    fn related(
        &mut self,
        key: &ObjectKey,
        status: &mut ObjectStatus,
    ) -> Option<Option<&'a Object>> {
        if self.answers.catalog().get(&key.kind).is_none() {
            self.seen.questions.insert(WaitLookup::Kinds);
            return Some(None);
        }
        let watch =
            Watch::new(key.kind.clone(), key.namespace(), WatchSelector::Name(key.name.clone()));
        match self.read_descendants(watch) {
            CachedWatch::Current(objects) => return Some(objects.get(key)),
            CachedWatch::Unread => status.set_unread(),
            CachedWatch::Stale(why) => status.set_stale(why),
            CachedWatch::Forbidden(why) => {
                let warning = format!("{} was judged without {key}: {why}", status.key);
                self.seen.warnings.insert(warning);
            }
        }
        None
    }
}
