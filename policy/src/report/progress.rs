//! The progress messages of an operation. These become the `events` of its report and record.

use crate::hook::HookEvent;
use crate::identity::ObjectKey;
use crate::kubernetes::live::Live;
use crate::record::Notice;
use crate::removal::KeptObject;
use crate::report::item::Action;
use crate::text::{counted, short_list};
use std::fmt;

pub enum ProgressMessage<'a> {
    /// The lock is taken. Holds a description of its holder.
    WaitingForLock(&'a str),
    WaitingForOperation(&'a str),
    StartingAfresh,
    /// An object of the same name must go before this one can be created.
    WaitingToRecreate(&'a ObjectKey),
    WaitingForDeletes(&'a [Live]),
    WaitingForKroFinalizer(&'a ObjectKey),
    Changed(Action, &'a ObjectKey),
    /// A count of applied objects, when there are too many to list.
    AppliedMany(usize),
    DeletedMore(usize),
    Retained(&'a KeptObject),
    /// The total count for a step that took several attempts.
    Total(Action, usize),
    /// An object was started again at the end of a hold.
    Restarted(&'a ObjectKey),
    State(&'a Notice),
    RunningHook(HookEvent, &'a ObjectKey),
    AttachedToHook(HookEvent, &'a ObjectKey),
    /// A note from a readiness wait, in the words of the diagnosis.
    Readiness(&'a str),
}

impl ProgressMessage<'_> {
    pub fn is_in_result(&self) -> bool {
        matches!(
            self,
            Self::Changed(..) | Self::AppliedMany(_) | Self::DeletedMore(_) | Self::Retained(_)
        )
    }
}

/// Describes an object that is being deleted, with the finalizers that hold it up.
pub fn describe_pending_delete(live: &Live) -> String {
    match live.meta.finalizers.as_slice() {
        [] => format!("{} to go", live.key),
        finalizers => format!("{} to go (finalizers: {})", live.key, short_list(finalizers)),
    }
}

impl fmt::Display for ProgressMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::WaitingForLock(holder) => {
                write!(f, "waiting for the stack's lock, which is held for {holder}")
            }
            Self::WaitingForOperation(operation) => write!(f, "waiting for {operation}"),
            Self::StartingAfresh => {
                f.write_str("the stack has been torn down meanwhile; starting it afresh")
            }
            Self::WaitingToRecreate(key) => write!(f, "{key} is terminating; waiting for it to go"),
            Self::WaitingForDeletes(objects) => {
                write!(f, "waiting for {}", short_list(objects.iter().map(describe_pending_delete)))
            }
            Self::WaitingForKroFinalizer(key) => write!(f, "waiting for kro's finalizer on {key}"),
            Self::Changed(action, key) => write!(f, "{} {key}", action.past_tense()),
            Self::AppliedMany(count) => write!(f, "applied {}", counted(count, "object")),
            Self::DeletedMore(count) => write!(f, "deleted {}", counted(count, "more object")),
            Self::Retained(held) => write!(f, "retained {}: {}", held.key, held.keep_reason),
            Self::Total(action, count) => {
                let verb = action.past_tense();
                let objects = counted(count, "object");
                write!(f, "{verb} {objects} in all, over this step's attempts")
            }
            Self::Restarted(key) => write!(f, "started {key} again"),
            Self::State(notice) => notice.fmt(f),
            Self::RunningHook(event, key) => write!(f, "running the {event} hook {key}"),
            Self::AttachedToHook(event, key) => {
                write!(f, "following the {event} hook {key}, which was started earlier")
            }
            Self::Readiness(note) => f.write_str(note),
        }
    }
}
