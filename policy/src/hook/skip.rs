//! Decides when a delete hook is skipped, since it has nothing to act on or nowhere to run.

use super::{HookOperation, HookPhase, ScheduledHook};
use crate::bundle::Bundle;
use crate::identity::{NAMESPACE, ObjectKey, SERVICE_ACCOUNT};
use crate::record::WrittenExtent;
use crate::removal::{rbac, references};
use std::collections::BTreeSet;
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum SkipReason {
    NothingWritten,
    NothingLeft,
    NoNamespace(ObjectKey),
    Missing(ObjectKey),
}

/// The state of a stack whose delete hooks are due.
pub struct DeleteHookContext<'a> {
    pub bundle: &'a Bundle,
    pub written: Option<WrittenExtent>,
    /// Whether an upgrade stopped halfway. A hook may then lack something, while the data is all
    /// there.
    pub is_mid_upgrade: bool,
    /// The objects that certainly do not exist, and the namespaces that are terminating.
    pub absent: &'a BTreeSet<ObjectKey>,
}

/// The objects that a pre-delete hook could act on: a stack's rights and definitions hold no data.
pub fn pre_delete_targets(bundle: &Bundle) -> impl Iterator<Item = &ObjectKey> {
    bundle.objects.keys().filter(|key| {
        !key.kind.is_definition() && !key.is(SERVICE_ACCOUNT) && key.kind.group != rbac::GROUP
    })
}

fn namespace_of(due: &ScheduledHook<'_>) -> Option<ObjectKey> {
    due.hook.key.namespace().map(|name| ObjectKey::of(NAMESPACE, None, name))
}

/// The objects that must be read before [`DeleteHookContext::reason_to_skip`] can judge these hooks.
pub fn keys_to_read(bundle: &Bundle, due: &[&ScheduledHook<'_>]) -> BTreeSet<ObjectKey> {
    let mut keys = BTreeSet::new();
    for due in due {
        keys.extend(namespace_of(due));
        keys.extend(references(&due.hook.manifest.parse()));
    }
    if due.iter().any(|due| due.point.moment == HookPhase::Before) {
        keys.extend(pre_delete_targets(bundle).cloned());
    }
    keys
}

impl DeleteHookContext<'_> {
    /// Returns why a hook is skipped, if it is. A hook that lacks anything else is run, and fails.
    /// Then a person decides whether the stack may go without it.
    pub fn reason_to_skip(&self, due: &ScheduledHook<'_>) -> Option<SkipReason> {
        let Some(written) = self.written else { return Some(SkipReason::NothingWritten) };
        let hooks_making = |key: &ObjectKey| {
            Vec::from_iter(self.bundle.hooks.iter().filter(|hook| hook.makes(key)))
        };
        let is_lacking = |key: &ObjectKey| {
            self.absent.contains(key)
                && !hooks_making(key).iter().any(|hook| hook.runs_on(HookOperation::Delete))
        };
        if let Some(namespace) = namespace_of(due).filter(is_lacking) {
            return Some(SkipReason::NoNamespace(namespace));
        }
        let is_stacks_to_make = |key: &ObjectKey| {
            self.bundle.objects.contains_key(key) || !hooks_making(key).is_empty()
        };
        let keeps_it_from_running = |key: &ObjectKey| {
            is_lacking(key)
                && !self.is_mid_upgrade
                && is_stacks_to_make(key)
                && (key.is(SERVICE_ACCOUNT) || written == WrittenExtent::Partly)
        };
        if let Some(missing) =
            references(&due.hook.manifest.parse()).into_iter().find(keeps_it_from_running)
        {
            return Some(SkipReason::Missing(missing));
        }
        let mut subjects = pre_delete_targets(self.bundle).peekable();
        let is_all_gone =
            subjects.peek().is_some() && subjects.all(|key| self.absent.contains(key));
        (due.point.moment == HookPhase::Before && is_all_gone).then_some(SkipReason::NothingLeft)
    }
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NothingWritten => f.write_str("the stack was never installed"),
            Self::NothingLeft => f.write_str("nothing is left for it to act on"),
            Self::NoNamespace(namespace) => write!(f, "{namespace} is gone, or on its way"),
            Self::Missing(needed) => write!(f, "it needs {needed}, which does not exist"),
        }
    }
}
