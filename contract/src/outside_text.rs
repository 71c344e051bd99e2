//! Lists the fields of each result that may hold outside text, and so must be masked. Every call's
//! output must be listed here.

use crate::answer::{GatedWork, WaitingGate};
use crate::call::{CallReply, ChosenOperation, DueRetries, DueRetry};
use crate::extension::{CommittedExtension, Extension, TimerTask};
use crate::notification::Notification;
use crate::preparation::PreparedStack;
use crate::report::Report;
use crate::view::{
    Cancellation, CauseGroup, Dismissal, DriftResult, Explanation, ObjectStatusNode, Protection,
    Show, StackDrift, StackHistory, StackListing, StackLogs, StackRow, Status,
};
use slipway_policy::masking::OutsideText;
use slipway_policy::text::clean_json;

/// A report's events and logs are not masked here but on arrival, since they are truncated at once.
impl OutsideText for Report {
    fn clean_texts(&mut self, clean: &impl Fn(&str) -> String) {
        for list in self.lists() {
            list.clean_texts(clean);
        }
        for change in self.hooks.iter_mut().flat_map(|hook| &mut hook.changes) {
            change.prepare_to_show(clean);
        }
        for value in self.outputs.values_mut() {
            clean_json(value, clean);
        }
        for left in &mut self.left_behind {
            left.handle.clean_texts(clean);
            left.address.clean_texts(clean);
        }
        self.error.clean_texts(clean);
        self.warnings.clean_texts(clean);
        self.notes.clean_texts(clean);
    }
}

impl<Body: OutsideText> OutsideText for CallReply<Body> {
    fn clean_texts(&mut self, clean: &impl Fn(&str) -> String) {
        self.body.clean_texts(clean);
    }
}

impl OutsideText for WaitingGate {
    fn clean_texts(&mut self, clean: &impl Fn(&str) -> String) {
        match &mut self.held {
            GatedWork::Stack { plan, .. } => plan.clean_texts(clean),
            GatedWork::Stage { plans, .. } => plans.clean_texts(clean),
        }
    }
}

impl OutsideText for DriftResult {
    fn clean_texts(&mut self, clean: &impl Fn(&str) -> String) {
        match self {
            Self::One(drift) => drift.clean_texts(clean),
            Self::Several { stacks, error, .. } => {
                stacks.clean_texts(clean);
                error.clean_texts(clean);
            }
        }
    }
}

macro_rules! outside_text {
    ($($type:ty: [$($field:ident),*];)+) => {$(
        impl OutsideText for $type {
            fn clean_texts(&mut self, _clean: &impl Fn(&str) -> String) {
                $(self.$field.clean_texts(_clean);)*
            }
        }
    )+};
}

outside_text! {
    StackListing: [stacks, error];
    StackRow: [reason];
    Status: [row, last, cause, objects, warnings];
    ObjectStatusNode: [reason, children];
    StackDrift: [objects, added];
    DueRetry: [preview];
    DueRetries: [due];
    Explanation: [causes, warnings];
    CauseGroup: [cause, objects];
    Cancellation: [last];
    // The warning in its `pin` was masked when the chart failed.
    PreparedStack: [preview];
    Notification: [text];
    // `Show` is masked with the Secrets of every revision, and must keep its tabs and line ends.
    Show: [];
    // These have only what the record holds, which was masked before it was stored.
    StackHistory: [];
    StackLogs: [];
    Protection: [];
    Dismissal: [];
    Extension: [];
    TimerTask: [];
    CommittedExtension: [];
    ChosenOperation: [];
}
