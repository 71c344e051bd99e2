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
pub use attention::{Blame, Setback, Trouble};
pub use checkout::Checkout;
pub(crate) use format::FORMAT_WITH_HOOKS;
pub use format::{
    HEAD_FORMAT, Unreadable, decode_lines, each_line, encode_lines, encode_lines_of_epoch,
};
pub use head::{Head, InventoryState};
pub use ledger::{Intent, Ledger};
pub use life::{Life, Restoration, TeardownProgress};
pub use lock::{Admission, Applicant, Lock, SILENCE, Ticket, Turn};
pub use loss::{TraceSearch, may_hold_members};
pub use mandate::{ApprovalList, Authority, ListedLine, Mandate, Scope, Terms, Warrant};
pub use operation::{Gate, Operation};
pub use outcome::{Event, Outcome, Verb, merge_events};
pub use provenance::Provenance;
pub use release::{Direction, NotLive, Release};
pub use revision::{Extent, Revision, RevisionOptions, RevisionState, Revisions, TornDown};
pub use timer::{Countdown, Deferral, Expiry, Timer, TimerKind, TimerVerdict, pause_before_try};
pub use transition::{Effects, Ending, ExpiryChange, NewRevision, Notice, StackEvent};
pub use undo::Undo;
