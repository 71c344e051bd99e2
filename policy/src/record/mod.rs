//! The head of a stack's record: its state, its lock, its revisions and its last operation.
//!
//! The head is one Secret, changed only by compare-and-swap. It points to immutable blobs, each of
//! which is written before the head names it. Its fields are private, and every change to it is a
//! [`StackEvent`] given to [`Head::transition`].

mod alert;
mod attention;
mod checkout;
mod format;
mod head;
mod ledger;
mod life;
mod lock;
mod loss;
mod mandate;
mod migration;
mod operation;
mod outcome;
mod provenance;
mod release;
mod revision;
mod timer;
mod transition;
mod undo;

pub use alert::{Alert, AlertKind};
pub use attention::{AttentionReason, FailureOrigin, RevisionFailure};
pub use checkout::SourceCommit;
pub(crate) use format::FORMAT_WITH_HOOKS;
pub use format::{
    HEAD_FORMAT, RecordFormatError, decode_lines, each_line, encode_lines, encode_lines_of_epoch,
};
pub use head::{Head, InventoryState};
pub use ledger::{Intent, Ledger};
pub use life::{Lifecycle, Restoration, TeardownProgress};
pub use lock::{AttemptOrder, LOCK_EXPIRY, Lock, LockAdmission, LockApplicant, Ticket};
pub use loss::{TraceSearch, may_hold_members};
pub use mandate::{
    ApprovalLine, ApprovalList, Mandate, MandateScope, MandateSource, MandateTerms,
    OperationMandate,
};
pub use operation::{OpenGate, OperationRecord};
pub use outcome::{LogEvent, OperationOutcome, Verb, merge_events};
pub use provenance::Provenance;
pub use release::{DeployDirection, HookRelease, NotLive};
pub use revision::{Revision, RevisionOptions, RevisionState, Revisions, TornDown, WrittenExtent};
pub use timer::{
    Expiry, RunningTimer, Timer, TimerDeferral, TimerKind, TimerVerdict, pause_before_try,
};
pub use transition::{
    ExpiryChange, NewRevision, Notice, OperationEnding, StackEvent, TransitionEffects,
};
pub use undo::Undo;
