//! Puts the events of one phase into the report.

use crate::explain::{MAX_DIAGNOSED, StuckDiagnoser};
use crate::journal::MAX_SINGLE_EVENTS;
use crate::session::mask_recorded_secrets;
use crate::task::StackTask;
use slipway_contract::input::FinalizerRelease;
use slipway_contract::item::{Action, Item};
use slipway_contract::remedy::{Escape, Remedy, Suggestion};
use slipway_contract::report::push_new;
use slipway_policy::identity::{GroupKind, ObjectKey, PERSISTENT_VOLUME};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::removal::{
    KeepReason, KeptObject, Occupant, RemovalEvent, RemovalPurpose, Unlisted, Waiver,
};
use slipway_policy::report::progress::ProgressMessage;
use slipway_policy::report::stuck::StuckCause;
use slipway_policy::stack::inventory::ObjectRef;
use slipway_policy::text::short_list;
use std::collections::{BTreeMap, BTreeSet};

pub struct Reporter<'a> {
    task: &'a StackTask,
    purpose: RemovalPurpose,
    /// Whether this is a preview, which logs no events, since nothing happens.
    is_preview: bool,
    deleted: usize,
    /// One line for each thing that blocks the phase.
    obstacles: Vec<String>,
    /// The objects to diagnose when the phase ends, each with its action and any known reason.
    stuck: Vec<(Live, Action, Option<KeepReason>)>,
    /// Deletes that the API server has refused, with its words.
    refused: Vec<(Live, String)>,
    /// The kinds that could not be searched for dependents, whose objects were orphaned.
    orphaned: BTreeSet<GroupKind>,
    /// The kinds that could not be searched where orphaning was impossible too, and the owners.
    collected: (BTreeSet<GroupKind>, BTreeSet<ObjectKey>),
}

pub fn report_waiver(task: &StackTask, Waiver { name, child, keep_reason }: &Waiver) {
    task.journal.record_escape(
        &Escape::LetKroDelete(name.clone()),
        format!("kro may delete {child}, although {keep_reason}"),
    );
}

fn item(action: Action, held: &KeptObject) -> Item {
    let uid = held.live.as_ref().map(|live| live.uid().to_owned());
    Item {
        uid,
        denied: matches!(held.keep_reason, KeepReason::Refused(_)),
        ..action.on(&held.key).because(&held.keep_reason)
    }
}

impl<'a> Reporter<'a> {
    pub fn new(task: &'a StackTask, purpose: RemovalPurpose, is_preview: bool) -> Self {
        Self {
            task,
            purpose,
            is_preview,
            deleted: 0,
            obstacles: Vec::new(),
            stuck: Vec::new(),
            refused: Vec::new(),
            orphaned: BTreeSet::new(),
            collected: Default::default(),
        }
    }

    pub fn add(&mut self, event: RemovalEvent) {
        let journal = &self.task.journal;
        match event {
            RemovalEvent::Deleted { object, goes_with: None } => {
                journal.advance(1);
                self.deleted(object, String::new());
            }
            RemovalEvent::Deleted { object, goes_with: Some(other) } => {
                self.deleted(object, format!("it goes with {other}"))
            }
            RemovalEvent::GaveUpAccess(object) => {
                self.deleted(object, "the teardown's own access, which goes last".to_owned())
            }
            RemovalEvent::Retained(held) => self.retained(&held),
            RemovalEvent::Blocked(KeptObject {
                live: Some(live),
                keep_reason: keep_reason @ KeepReason::NeedsOperator,
                ..
            }) => self.stuck.push((live, Action::Blocked, Some(keep_reason))),
            RemovalEvent::Blocked(KeptObject {
                live: Some(live),
                keep_reason: KeepReason::Refused(words),
                ..
            }) => self.refused.push((live, words)),
            RemovalEvent::Blocked(held) => self.blocked(&held),
            RemovalEvent::Stuck(objects) => {
                self.stuck.extend(objects.into_iter().map(|live| (live, Action::Blocked, None)))
            }
            RemovalEvent::Lingering(objects) => {
                self.stuck.extend(objects.into_iter().map(|live| (live, Action::Retained, None)))
            }
            RemovalEvent::Forgot(key) => {
                journal.record_escape(&Escape::Forget, format!("let go of {key}"))
            }
            RemovalEvent::TookOccupants(ObjectKey { name, .. }) => {
                let effect = format!("Namespace/{name} goes with its occupants");
                journal.record_escape(&Escape::DeleteOccupants(name), effect)
            }
            RemovalEvent::TookLeftover => journal.record_escape(
                &Escape::DeleteLeftovers,
                "what the stack's workloads made or registered goes with them",
            ),
            RemovalEvent::SparedLeftover => self.suggest(Escape::DeleteLeftovers),
            RemovalEvent::LeftBehind(left) => journal.report(|report| report.leave_behind(*left)),
            RemovalEvent::Unlisted(_, Unlisted::Orphaned(kinds)) => self.orphaned.extend(kinds),
            RemovalEvent::Unlisted(owner, Unlisted::Collected(kinds)) => {
                self.collected.0.extend(kinds);
                self.collected.1.insert(owner);
            }
            RemovalEvent::Waived(waiver) => report_waiver(self.task, &waiver),
        }
    }

    fn deleted(&mut self, ObjectRef { key, uid }: ObjectRef, reason: String) {
        self.deleted += 1;
        if self.deleted <= MAX_SINGLE_EVENTS {
            self.note(ProgressMessage::Changed(Action::Delete, &key));
        }
        self.task.journal.add(Item { uid: Some(uid), ..Action::Delete.on(&key).because(reason) });
    }

    fn retained(&self, held: &KeptObject) {
        let journal = &self.task.journal;
        match &held.keep_reason {
            KeepReason::Occupied(occupants) if occupants.iter().all(Occupant::could_be_taken) => {
                let is_made_claim = |occupant: &Occupant| {
                    journal.report(|it| it.left_behind.iter().any(|left| left.key == occupant.key))
                };
                if occupants.iter().all(is_made_claim) {
                    self.suggest(Escape::DeleteLeftovers);
                }
                self.suggest(Escape::DeleteOccupants(held.key.name.clone()))
            }
            KeepReason::NotApproved => journal.carry(|carry| carry.unapproved += 1),
            _ => {}
        }
        journal.advance(1);
        journal.add(item(Action::Retained, held));
        self.note(ProgressMessage::Retained(held));
    }

    fn blocked(&mut self, held: &KeptObject) {
        let mut item = item(Action::Blocked, held);
        if let KeepReason::KroCascades(child, _) = &held.keep_reason {
            let escape = Escape::LetKroDelete(child.into());
            item.reason += &format!("; {escape} allows it");
            self.suggest(escape);
        }
        if held.keep_reason.is_about_kro() {
            self.suggest(Escape::Forget);
        }
        self.obstacles.push(item.line());
        self.task.journal.add(item);
    }

    pub fn refusals(&self) -> impl Iterator<Item = &str> {
        self.refused.iter().map(|(_, words)| words.as_str())
    }

    /// Takes back the refusals whose message matches, so that their deletes can be tried again.
    pub fn withdraw(&mut self, is_meant: impl Fn(&str) -> bool) -> Vec<ObjectKey> {
        self.refused
            .extract_if(.., |(_, words)| is_meant(words))
            .map(|(live, _)| live.key)
            .collect()
    }

    fn suggest(&self, escape: Escape) {
        match self.purpose {
            RemovalPurpose::Teardown => self.task.suggest(&Remedy::TeardownWith(escape)),
            // A teardown would take the whole application.
            RemovalPurpose::OneNamespace if escape != Escape::DeleteLeftovers => self
                .task
                .journal
                .report(|report| push_new(&mut report.remedies, Suggestion::with_escape(&escape))),
            _ => {}
        }
    }

    fn note(&self, news: ProgressMessage) {
        if !self.is_preview {
            self.task.journal.note(news);
        }
    }

    pub fn warn_of_unlisted(&self) {
        let named = |kinds: &BTreeSet<GroupKind>| {
            short_list(kinds.iter().map(|it| if it.kind.is_empty() { &it.group } else { &it.kind }))
        };
        let (kinds, owners) = &self.collected;
        if !self.orphaned.is_empty() {
            self.task.journal.warn(format!(
                "objects of {} could not be listed, so any dependents among them are orphaned, and stay",
                named(&self.orphaned)
            ));
        }
        if !owners.is_empty() {
            self.task.journal.warn(format!(
                "objects of {} could not be listed, and the dependents of {} cannot be deleted one by \
                 one, so the garbage collector takes any of them unchecked",
                named(kinds),
                short_list(owners)
            ));
        }
    }

    /// Diagnoses the stuck objects, suggests remedies, and returns one line for each blocker.
    pub async fn finish(mut self, catalog: &Catalog) -> Vec<String> {
        let task = self.task;
        if let Some(more) = self.deleted.checked_sub(MAX_SINGLE_EVENTS).filter(|more| *more > 0) {
            self.note(ProgressMessage::DeletedMore(more));
        }
        self.warn_of_unlisted();
        let mut seen = BTreeSet::new();
        self.stuck.retain(|(live, ..)| seen.insert(live.uid().to_owned()));
        let diagnosis = StuckDiagnoser::new(task, catalog);
        let mut mends = BTreeSet::new();
        let mut releasable = Vec::new();
        for (index, (live, words)) in std::mem::take(&mut self.refused).into_iter().enumerate() {
            let is_due = index < MAX_DIAGNOSED;
            let cause = if is_due {
                diagnosis.cause_of_refusal(&live, &words).await
            } else {
                StuckCause::default()
            };
            mends.extend(cause.mends);
            let keep_reason = KeepReason::Refused([vec![words], cause.lines].concat().join("; "));
            self.blocked(&KeptObject { key: live.key.clone(), live: Some(live), keep_reason });
        }
        let mut of_namespaces = Vec::new();
        for (index, (live, action, keep_reason)) in self.stuck.iter().enumerate() {
            let cause = if index < MAX_DIAGNOSED {
                diagnosis.cause(live).await
            } else {
                StuckCause::default()
            };
            let item = diagnosis.item(live, *action, keep_reason.as_ref(), &cause);
            if *action == Action::Blocked {
                self.obstacles.push(item.line());
            }
            task.journal.add(item);
            if live.key.is(PERSISTENT_VOLUME) && keep_reason.is_none() {
                self.suggest(Escape::Forget);
            }
            let in_spec = |finalizer| FinalizerRelease { object: (&live.key).into(), finalizer };
            of_namespaces.extend(cause.finalizers_in_spec.into_iter().map(in_spec));
            mends.extend(cause.mends);
            releasable.extend(live.awaits_operator().then_some((live, !cause.has_better_cure)));
        }
        for mend in &mends {
            task.journal.suggest(mend.command(task.cluster.context()));
        }
        let releases = [releases(&releasable), of_namespaces].concat();
        if self.purpose == RemovalPurpose::Teardown && !releases.is_empty() {
            task.suggest(&Remedy::Release(releases));
        }
        // The cluster's words may quote a Secret. Unless its values are known, they are left out.
        if !self.obstacles.is_empty() || !self.stuck.is_empty() {
            // A preview that may not read the record knows no Secrets to look for.
            if let Err(failure) = mask_recorded_secrets(task).await
                && (failure.code.is_retryable() || !self.is_preview)
            {
                task.journal.halt(failure);
            }
        }
        self.obstacles
    }
}

/// Builds the `--release-finalizer` arguments to suggest. It uses one pattern for each kind,
/// namespace and finalizer, unless that would match an object that has a better cure.
fn releases(stuck: &[(&Live, bool)]) -> Vec<FinalizerRelease> {
    let mut groups: BTreeMap<_, Vec<(&Live, bool)>> = BTreeMap::new();
    for (live, may_release) in stuck {
        for finalizer in live.meta.finalizers.iter().filter(|it| live.is_operator_finalizer(it)) {
            let all = live.key.kind.named(live.key.namespace(), "*");
            groups.entry((all, finalizer)).or_default().push((live, *may_release));
        }
    }
    let mut releases = Vec::new();
    for ((all, finalizer), members) in &groups {
        let is_uniform =
            members.len() > 1 && members.iter().all(|(live, may)| *may && live.is_terminating());
        let singly = members.iter().filter(|(_, may)| *may).map(|(live, _)| &live.key);
        let named = if is_uniform { vec![all] } else { singly.collect() };
        releases.extend(
            named.into_iter().map(|key| FinalizerRelease {
                object: key.into(),
                finalizer: (*finalizer).clone(),
            }),
        );
    }
    releases
}
