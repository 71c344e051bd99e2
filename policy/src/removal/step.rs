//! Defines a removal's steps, their outcomes, and the events that are then reported.

use super::order::DeleteOrder;
use super::{AccessRemoval, KeepReason, Proof};
use crate::identity::{GroupKind, ObjectKey, ObjectName};
use crate::kubernetes::live::Live;
use crate::record::Intent;
use crate::report::item::{Action, Item};
use crate::report::left_behind::LeftBehind;
use crate::stack::inventory::{Entry, Inventory, ObjectRef};
use std::collections::BTreeSet;

/// One action for an executor. The steps of one plan are independent, and may run at the same time.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "most steps are deletes")]
pub enum RemovalStep {
    /// Saves this entry in the record, before the next plan is carried out.
    Record(Entry),
    /// The object is gone, and so are these descendants, so its entry leaves the record.
    Forget(ObjectKey, Vec<ObjectRef>),
    /// Reports something that outlasts the removal.
    Tell(Box<LeftBehind>),
    Retain(KeptObject),
    /// Retains an object and drops its entry. The executor takes the stack's marks off it.
    LetGo(KeptObject),
    Block(KeptObject),
    Delete(Proof, PlannedDelete),
    /// Waits for an object that is terminating already, or for a volume that its provisioner
    /// deletes.
    Follow(PlannedDelete),
    Wait(RemovalWait),
    /// Takes off the finalizers that the user named.
    ReleaseFinalizers(Vec<Live>),
    /// Gives kro a moment to put its finalizer on a new instance.
    AwaitKroFinalizer(Live),
    /// Gives kro a moment to recreate an instance that was deleted without its finalizer.
    AwaitRecreation(ObjectKey),
    GiveUpAccess(AccessRemoval),
}

#[derive(Clone, Debug)]
pub struct KeptObject {
    pub key: ObjectKey,
    /// None if it could not be read.
    pub live: Option<Live>,
    pub keep_reason: KeepReason,
}

impl KeptObject {
    pub(crate) fn new(live: &Live, keep_reason: KeepReason) -> Self {
        Self { key: live.key.clone(), live: Some(live.clone()), keep_reason }
    }
}

/// One delete, with all its side effects.
#[derive(Clone, Debug)]
pub struct PlannedDelete {
    pub object: Live,
    /// The object that it descends from, or the namespace that it occupies.
    pub goes_with: Option<ObjectKey>,
    pub(super) occupants: Vec<ObjectRef>,
    /// The dependents that an orphaning delete leaves in place.
    pub(super) spared: Vec<KeptObject>,
    pub(super) waivers: Vec<Waiver>,
    pub(super) may_be_recreated: bool,
    pub(super) turn: DeleteOrder,
    pub(super) mention: DeleteReporting,
    pub(super) unlisted: Option<Unlisted>,
    /// The storage of a volume whose policy is to keep that.
    pub(super) storage: Option<Box<LeftBehind>>,
}

/// How a delete appears in the report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DeleteReporting {
    Listed,
    /// Listed, and as a use of `--delete-leftovers`.
    Leftover,
    /// Not listed, since its owner stands for it.
    Implied,
}

impl PlannedDelete {
    pub(super) fn new(object: Live, goes_with: Option<ObjectKey>, turn: DeleteOrder) -> Self {
        Self {
            object,
            goes_with,
            occupants: Vec::new(),
            spared: Vec::new(),
            waivers: Vec::new(),
            may_be_recreated: false,
            turn,
            mention: DeleteReporting::Listed,
            unlisted: None,
            storage: None,
        }
    }
}

/// The kinds that the search for an object's dependents could not list, by what becomes of them.
#[derive(Clone, Debug)]
pub enum Unlisted {
    Orphaned(BTreeSet<GroupKind>),
    Collected(BTreeSet<GroupKind>),
}

/// A protected child that the user lets kro delete.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiver {
    pub name: ObjectName,
    pub child: ObjectKey,
    pub keep_reason: KeepReason,
}

#[derive(Clone, Debug)]
pub struct RemovalWait {
    pub objects: Vec<Live>,
    /// The objects that cannot be judged until `objects` are gone. Empty when we await our own
    /// deletes.
    pub subjects: Vec<Live>,
    pub wait_limit: WaitLimit,
    /// Why the subjects stay if the time runs out. With none, the objects block the removal.
    pub(crate) otherwise: Option<KeepReason>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitLimit {
    /// As long as the operation's timeout allows.
    Full,
    /// As long as the control plane should need, since nothing worse than a retained object
    /// follows.
    Short,
}

#[derive(Debug)]
pub enum StepOutcome {
    Done,
    /// The delete has taken effect, so there is nothing to wait for.
    Gone,
    /// The object is not as it was read, so it is read and judged again.
    Changed,
    Refused(String),
    Waited {
        gone: BTreeSet<String>,
        /// The objects still in the way when the time is up. In a preview, those that hang already.
        stuck: Vec<Live>,
    },
    /// The UIDs of the objects that no operator's finalizer holds any more.
    Released(BTreeSet<String>),
}

#[derive(Debug)]
pub enum RemovalEvent {
    Deleted {
        object: ObjectRef,
        goes_with: Option<ObjectKey>,
    },
    /// Deleted with the record, in a teardown's last step.
    GaveUpAccess(ObjectRef),
    Retained(KeptObject),
    Blocked(KeptObject),
    /// These objects did not go away, and the removal stops.
    Stuck(Vec<Live>),
    /// These CRDs are slow to go. Nothing waits behind them, so they count as retained.
    Lingering(Vec<Live>),
    Forgot(ObjectKey),
    TookOccupants(ObjectKey),
    TookLeftover,
    /// `--delete-leftovers` would have deleted something that now keeps its backends.
    SparedLeftover,
    LeftBehind(Box<LeftBehind>),
    /// This object was deleted although not all kinds could be searched for its dependents.
    Unlisted(ObjectKey, Unlisted),
    Waived(Waiver),
}

impl RemovalStep {
    /// How the step ends if all goes well, which is what a preview assumes.
    pub fn simulated(&self) -> StepOutcome {
        let uids = |objects: &[Live]| objects.iter().map(|live| live.uid().to_owned()).collect();
        match self {
            Self::Delete(..) => StepOutcome::Gone,
            Self::Wait(wait) => {
                StepOutcome::Waited { gone: uids(&wait.objects), stuck: Vec::new() }
            }
            Self::ReleaseFinalizers(objects) => StepOutcome::Released(uids(objects)),
            _ => StepOutcome::Done,
        }
    }

    /// The ledger's intents for this step: the changes that would leave no trace in the inventory,
    /// should the attempt die after it.
    pub fn intents(&self, inventory: &Inventory) -> Vec<Intent> {
        let removal = |action: Action, known: &ObjectRef, reason: String| {
            let item = Item { uid: Some(known.uid.clone()), ..action.on(&known.key) };
            Intent::to_remove(item.because(reason))
        };
        let with = |other: &ObjectKey| format!("it goes with {other}");
        match self {
            Self::Delete(_, deletion) | Self::Follow(deletion)
                if deletion.mention != DeleteReporting::Implied =>
            {
                let PlannedDelete { object, goes_with, occupants, .. } = deletion;
                let descendants =
                    inventory.get(&object.key).into_iter().flat_map(Entry::descendants);
                let others = occupants.iter().chain(descendants);
                let reason = goes_with.as_ref().map(with).unwrap_or_default();
                std::iter::once(removal(Action::Delete, &ObjectRef::from(object), reason))
                    .chain(others.map(|other| removal(Action::Delete, other, with(&object.key))))
                    .collect()
            }
            // A recreated object may never have been the stack's, and is then not reported.
            Self::LetGo(KeptObject { live: Some(live), keep_reason, .. })
                if *keep_reason != KeepReason::Recreated =>
            {
                vec![removal(Action::Retained, &ObjectRef::from(live), keep_reason.to_string())]
            }
            _ => Vec::new(),
        }
    }

    /// The object to read again if the outcome is [`StepOutcome::Changed`].
    pub fn key(&self) -> Option<&ObjectKey> {
        match self {
            Self::LetGo(KeptObject { key, .. }) | Self::AwaitRecreation(key) => Some(key),
            Self::Delete(_, PlannedDelete { object, .. }) | Self::AwaitKroFinalizer(object) => {
                Some(&object.key)
            }
            _ => None,
        }
    }
}
