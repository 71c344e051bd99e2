//! Prepares what a deploy records before its first write: inventory entries and the new revision.

use super::pinned::LoadedBundle;
use super::preflight::{Preflight, PreflightPass, ignore_rules};
use crate::session::{LockClaim, Session};
use crate::task::StackTask;
use slipway_contract::Input;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ApplyInput, ApplyOptions, DeployInput, DeployOptions};
use slipway_contract::item::Action;
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_contract::remedy::{Permission, Remedy, Suggestion};
use slipway_contract::source::Source;
use slipway_policy::apply::change::Decision;
use slipway_policy::apply::jobs;
use slipway_policy::helm::ChartRelease;
use slipway_policy::hook::HookOperation;
use slipway_policy::identity::{ObjectKey, StackRef};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::record::{
    DeployDirection, ExpiryChange, Lifecycle, NewRevision, Provenance, Restoration, Revision,
    RevisionOptions, SourceCommit,
};
use slipway_policy::removal::{may_delete, moves};
use slipway_policy::stack::inventory::{Entry, EntryRole, Inventory};
use slipway_policy::text::{printable, short_list, shortened};
use std::collections::BTreeSet;

const MAX_MESSAGE_BYTES: usize = 1000;
const MAX_RECORDED_NAMESPACES: usize = 8;

/// Gives each object of the pass its inventory entry, and marks as dropped those that the bundle no
/// longer declares.
pub fn update_inventory(
    preflight: &Preflight<'_>,
    pass: &PreflightPass<'_>,
    inventory: &mut Inventory,
) {
    let task = preflight.task;
    let declared = &preflight.bundle.objects;
    moves::note(inventory, declared);
    if preflight.allows_move {
        moves::allow(inventory);
    }
    for change in pass.changes.iter().filter(|change| !change.awaits_kind()) {
        let earlier = inventory.get(change.key);
        let entry = match earlier {
            // An absent object counts as unchanged only if it is a Job whose TTL has expired.
            Some(earlier)
                if change.doubt.is_some() || (change.live.is_none() && change.is_unchanged()) =>
            {
                earlier.clone()
            }
            _ => Entry::intended(
                earlier,
                change.key,
                change.live.as_ref().filter(|_| change.action() != Action::Replace),
                &task.stack,
            ),
        };
        let applied = match &change.decision {
            Decision::Unchanged(fingerprint) => fingerprint.clone(),
            _ => entry.applied.clone(),
        };
        let wave = change.place.wave;
        let defines = change.manifest.defines().cloned();
        let ttl = jobs::ttl(change);
        let success = jobs::success_to_keep(change, earlier);
        inventory.insert(
            change.key.clone(),
            Entry { wave, defines, applied, ttl, success, has_stayed: false, ..entry },
        );
    }
    preflight.bundle.relist(inventory);
    for entry in inventory.values_mut() {
        entry.phase = None;
    }
    // An object that has moved to another API group has an entry under its new key.
    let is_declared = |entry: &&Entry| entry.listing == EntryRole::Declared;
    let uids: BTreeSet<String> =
        inventory.values().filter(is_declared).filter_map(|it| it.uid.clone()).collect();
    inventory.retain(|_, entry| {
        is_declared(&&*entry) || entry.uid.as_ref().is_none_or(|uid| !uids.contains(uid))
    });
    for key in &pass.vanished {
        if inventory.get(key).is_some_and(|entry| !entry.needs_cleanup()) {
            inventory.remove(key);
        }
    }
}

/// Returns the dropped objects that are the stack's own and have no keep mark, with their entries.
fn prunable<'a>(
    task: &'a StackTask,
    dropped: &'a [Live],
    inventory: &'a Inventory,
) -> impl Iterator<Item = (&'a Live, &'a Entry)> {
    let recorded = dropped.iter().filter_map(|live| Some((live, inventory.get(&live.key)?)));
    recorded.filter(|(live, entry)| {
        entry.listing == EntryRole::Dropped && may_delete(&task.stack, entry, live).is_ok()
    })
}

/// Whether this deploy starts to move the stack to another namespace. A rollback never does, since
/// it returns to where the stack has been. Call this before adding the bundle's own entries.
pub fn begins_move(pinned: &LoadedBundle, inventory: &Inventory) -> bool {
    pinned.direction == DeployDirection::Forward
        && !moves::find(inventory, &pinned.bundle.objects).is_empty()
}

/// Refuses a deploy that would move the stack to another namespace, before anything is written.
/// This catches a wrong or forgotten `-n`, after which one teardown would delete both copies.
pub fn refuse_move(
    task: &StackTask,
    dropped: &[Live],
    inventory: &Inventory,
) -> Result<(), Failure> {
    let moved: Vec<(&Live, &String)> = prunable(task, dropped, inventory)
        .filter_map(|(live, entry)| Some((live, entry.moved_to.as_ref()?)))
        .collect();
    if moved.is_empty() {
        return Ok(());
    }
    let from: BTreeSet<&str> =
        moved.iter().map(|(live, _)| live.key.namespace().unwrap_or(&live.key.name)).collect();
    let to: BTreeSet<&String> = moved.iter().map(|(_, to)| *to).collect();
    let verdict = format!(
        "this would move stack {} from namespace {} to {}; nothing was \
         changed. To have both, give each its own stack name. To move it, give --allow-move",
        task.stack.name,
        short_list(from),
        short_list(to),
    );
    task.journal
        .report(|it| it.remedies.push(Suggestion::with_permissions(&[Permission::AllowMove])));
    let evidence = format!(
        "a prune or a teardown would delete {}",
        short_list(moved.iter().map(|(live, _)| &live.key))
    );
    Err(Code::InvalidInput.because(verdict).with_evidence([evidence]))
}

/// Reports the objects that `--prune` would have deleted.
pub fn report_dropped(task: &StackTask, dropped: &[Live], inventory: &Inventory) {
    for (live, _) in prunable(task, dropped, inventory) {
        task.journal.add(
            Action::WouldPrune
                .on_live(live)
                .because("it is no longer declared; --prune would delete it"),
        );
    }
}

/// Refuses a restore that was to run no hook, if a teardown has deleted objects while it waited.
pub fn check_resumable(
    task: &StackTask,
    input: &ApplyInput,
    head: &StackHead,
) -> Result<(), Failure> {
    let resumes =
        DeployInput::parse(&input.within.details().input).is_ok_and(|it| it.options.resumes);
    if !resumes || matches!(head.restoration(true), Ok(Restoration::Resume(_))) {
        return Ok(());
    }
    task.suggest(&Remedy::Restore);
    Err(Code::Superseded.because(
        "a teardown deleted objects while this restore waited; nothing was changed. Another restore \
         creates them anew, without their data",
    ))
}

/// Returns where the manifests came from, in the form that the record stores.
pub fn provenance(input: &ApplyInput, pinned: &LoadedBundle) -> Provenance {
    let given = input.options.provenance.clone().or(pinned.provenance());
    given.unwrap_or_else(|| input.manifests.source.provenance()).sanitized()
}

/// Returns the stacks that the deploy says it depends on, each once and by its shortest name.
pub fn dependencies(task: &StackTask, options: &DeployOptions) -> Option<Vec<StackRef>> {
    let at_default = |name| StackRef::new(Some(task.settings.record_namespace.clone()), name);
    let more = options.depends_on_in_default_namespace.iter().cloned().map(at_default);
    let all = options.depends_on.clone()?.into_iter().chain(more);
    let all: BTreeSet<StackRef> =
        all.map(|it| task.stack.reference_to(&task.stack.resolve(&it))).collect();
    Some(all.into_iter().collect())
}

/// The changes to the head with which a revision begins.
pub struct RevisionStart {
    revision: Revision,
    expiry: ExpiryChange,
    dependencies: Dependencies,
    options: DeployOptions,
}

enum Dependencies {
    Exactly(Vec<StackRef>),
    /// These stacks, plus the dependencies of the rollback's target or else of the last revision.
    InheritedAnd(Vec<StackRef>),
}

impl RevisionStart {
    pub fn new(
        session: &Session,
        claim: &LockClaim,
        input: &ApplyInput,
        pinned: &LoadedBundle,
    ) -> Self {
        let rollback_to = match input.manifests.source {
            Source::Revision(number) => Some(number),
            _ => None,
        };
        let step = input.within.details();
        let options = DeployInput::parse(&step.input).map(|it| it.options).unwrap_or_default();
        let mut source = provenance(input, pinned);
        source.take_release();
        let ApplyOptions { commit, repository, .. } = input.options.clone();
        let checkout = SourceCommit { commit, repository }.or(SourceCommit::of_source(&source));
        let namespaces: BTreeSet<&str> =
            pinned.bundle.objects.keys().filter_map(ObjectKey::namespace).collect();
        let revision = Revision {
            batch_release: options.batch_release.clone(),
            rollback_to,
            namespaces: namespaces
                .into_iter()
                .take(MAX_RECORDED_NAMESPACES)
                .map(str::to_owned)
                .collect(),
            message: input
                .options
                .message
                .as_deref()
                .map(|it| shortened(&printable(it), MAX_MESSAGE_BYTES)),
            source: Some(source),
            chart_release: pinned
                .chart_release
                .clone()
                .map(|it| ChartRelease { reused: None, ..it }),
            checkout: checkout.sanitized(),
            has_delete_hooks: pinned
                .bundle
                .hooks
                .iter()
                .any(|hook| hook.runs_on(HookOperation::Delete)),
            options: RevisionOptions {
                field_manager: input.applying.field_manager.clone(),
                force_conflicts: input.applying.force_conflicts,
                take_over: input.applying.take_over,
                ignore_fields: ignore_rules(&session.task, &input.applying),
                prune: input.options.prune,
                // A standalone Apply leaves the wait for its last wave to the caller.
                no_wait: input.options.no_wait || claim.is_standalone,
                no_hooks: input.applying.no_hooks,
                allow_empty: input.manifests.allow_empty || rollback_to.is_some(),
                wait_options: input.wait_options.clone(),
            },
            ..Revision::begun_by(&session.operation, pinned.digest.clone())
        };
        let dependencies = match dependencies(&session.task, &options) {
            Some(all) if !options.keeps_dependencies => Dependencies::Exactly(all),
            named => Dependencies::InheritedAnd(named.unwrap_or_default()),
        };
        // A rollback leaves the timer alone. Any other deploy resets or clears it.
        let expiry = match (step.expiry, rollback_to) {
            (Some(timer), _) => ExpiryChange::Set(timer),
            (None, Some(_)) => ExpiryChange::Keep,
            (None, None) => ExpiryChange::Clear,
        };
        Self { revision, expiry, dependencies, options }
    }

    /// Whether an earlier attempt has made these changes, and so may have written objects.
    pub fn is_recorded_in(&self, head: &StackHead) -> bool {
        head.revisions().last().is_some_and(|latest| latest.is_same_deploy(&self.revision))
    }

    /// Builds the events that add the revision, and set the stack's labels and batch.
    pub fn events(
        &self,
        head: &StackHead,
        occasion: HookOperation,
        post_hooks: Vec<ObjectKey>,
    ) -> Vec<StackHeadEvent> {
        let target =
            head.revisions().iter().find(|it| Some(it.number) == self.revision.rollback_to);
        let inherited = target.or(head.revisions().last()).map(|it| it.depends_on.clone());
        let depends_on = match &self.dependencies {
            Dependencies::Exactly(all) => all.clone(),
            Dependencies::InheritedAnd(more) => {
                let all: BTreeSet<StackRef> =
                    inherited.iter().flatten().chain(more).cloned().collect();
                all.into_iter().collect()
            }
        };
        let checkout = target.unwrap_or(&self.revision).checkout.clone();
        let revision =
            Revision { occasion: Some(occasion), depends_on, checkout, ..self.revision.clone() };
        let expiry = self.expiry.clone();
        // A stack deployed again after a teardown inherits no labels or batch from the kept record.
        let is_new = self.revision.rollback_to.is_none()
            && matches!(head.life(), Lifecycle::TornDown { .. } | Lifecycle::Retaining(_));
        let (labels, membership) = if is_new {
            Default::default()
        } else {
            (head.labels().clone(), head.membership().cloned())
        };
        vec![
            StackHeadEvent::RevisionBegun(Box::new(NewRevision { revision, expiry, post_hooks })),
            StackHeadEvent::Labelled(self.options.labels_after(&labels)),
            StackHeadEvent::BatchChanged(self.options.membership.clone().or(membership)),
        ]
    }
}
