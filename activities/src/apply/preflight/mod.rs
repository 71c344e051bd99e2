//! Checks every object of a bundle against the cluster, without writing. A plan and a deploy share
//! this code, so they cannot disagree.

mod judge;
mod kro;
pub(super) mod read_only;

pub(super) use judge::judge;

use crate::recovery::{has_marked_objects, recover};
use crate::survey::{MetadataSurvey, survey};
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ApplyFlags, IgnoreRule};
use slipway_contract::item::Item;
use slipway_contract::record::StackHead;
use slipway_policy::apply::change::Change;
use slipway_policy::apply::claim::ToolClaim;
use slipway_policy::apply::preflight::{self, MetadataRead, PriorInventory};
use slipway_policy::apply::{Applier, TakeOver, is_valid_manager, jobs, way_back};
use slipway_policy::bundle::{ApplyPosition, Bundle, Definers};
use slipway_policy::helm::ReleaseId;
use slipway_policy::identity::{ObjectKey, ObjectName};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::masking::Redactor;
use slipway_policy::record::{DeployDirection, InventoryState, TraceSearch};
use slipway_policy::stack::inventory::{Entry, Inventory};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

/// The largest bundle whose objects are dry-run before their namespace exists. A larger deploy
/// creates its namespaces first, and saves a request for each object.
const MAX_OBJECTS_FOR_EARLY_CHECK: usize = 100;

/// The limit on passes. A pass restarts when an object changes owner during it, and more restarts
/// than this mean that another writer is competing for the objects.
pub const MAX_PASSES: usize = 8;

/// The purpose of a preflight.
#[derive(Clone, Copy, PartialEq)]
pub enum PreflightPurpose {
    Deploy,
    /// A plan for a person, which also shows new objects' contents, the hooks, and kro's deletes.
    Review,
    /// A drift check, which shows only what differs from a revision.
    Drift,
}

/// The inputs and options for checking one bundle against the cluster.
pub struct Preflight<'a> {
    pub task: &'a StackTask,
    pub bundle: &'a Bundle,
    pub applier: Applier,
    pub places: BTreeMap<&'a ObjectKey, ApplyPosition>,
    pub definers: Definers<'a>,
    pub allows_move: bool,
    /// Whether to dry-run objects whose namespace does not exist yet, to find schema errors early.
    pub checks_ahead: bool,
    pub let_kro_delete: &'a [ObjectName],
    /// The definitions that other stacks of a batch will create.
    pub expected: &'a BTreeSet<ObjectKey>,
    pub audience: PreflightPurpose,
    pub direction: DeployDirection,
    /// The release that the bundle's chart was rendered as.
    pub rendered_as: Option<&'a ReleaseId>,
    /// Whether the caller may read the stack's record. A read-only planner may not.
    pub sees_record: bool,
    /// The UIDs in the approved plan, if there is one. The deploy replaces no other object.
    pub replaceable: Option<BTreeSet<String>>,
    /// The objects that kro would delete after the checked edits. Filled in only for a review.
    pub kro_deletes: Mutex<BTreeMap<ObjectKey, Item>>,
}

/// The result of one preflight pass.
pub struct PreflightPass<'a> {
    pub changes: Vec<Change<'a>>,
    pub catalog: Arc<Catalog>,
    /// The objects that the record lists and the bundle does not, and that still exist.
    pub dropped: Vec<Live>,
    /// The objects that the record lists and the bundle does not, and that are known to be gone.
    pub vanished: Vec<ObjectKey>,
    /// In a rollback, the objects that cannot be rolled back, each with its wave.
    pub stayed: Vec<(i32, Item)>,
}

pub fn contention_failure() -> Failure {
    Code::Unavailable
        .because("objects of the bundle keep being made, deleted or claimed by someone else")
}

/// Determines whether the stack has a recorded inventory, has lost it, or is new. `read` is the
/// record's inventory. `search` is none if one has just found no marked objects.
pub async fn detect_lost_inventory(
    task: &StackTask,
    bundle: &Bundle,
    read: Option<&Inventory>,
    head: Option<&StackHead>,
    search: Option<TraceSearch>,
) -> Result<PriorInventory, Failure> {
    if read.is_some() {
        return Ok(PriorInventory::Recorded);
    }
    if head.is_some_and(|head| *head.inventory() != InventoryState::Unwritten) {
        return Ok(PriorInventory::Lost);
    }
    let is_lost = match search {
        Some(search) => has_marked_objects(task, bundle.objects.keys(), search).await?,
        None => false,
    };
    Ok(if is_lost { PriorInventory::Lost } else { PriorInventory::None })
}

pub fn report_server_warnings(task: &StackTask, body: &Object, warnings: &[String]) {
    for warning in warnings {
        task.journal.warn(format!("{}: {}", body.key(), Redactor::strict(body).clean(warning)));
    }
}

/// Merges the caller's ignore rules with the worker's. They are often the same, so duplicates are
/// dropped.
pub fn ignore_rules(task: &StackTask, applying: &ApplyFlags) -> Vec<IgnoreRule> {
    let mut rules = Vec::new();
    for rule in applying.ignore_fields.iter().chain(&task.settings.ignore_fields) {
        if !rules.contains(rule) {
            rules.push(rule.clone());
        }
    }
    rules
}

pub fn applier(task: &StackTask, applying: &ApplyFlags) -> Result<Applier, Failure> {
    let manager = applying.field_manager.clone().unwrap_or_else(|| task.stack.manager());
    if !is_valid_manager(&task.stack, &manager) {
        return Err(Code::InvalidInput.because(
            "fieldManager: give 1 to 128 printable characters that name no other stack's manager",
        ));
    }
    Ok(Applier {
        stack: task.stack.clone(),
        manager,
        force_conflicts: applying.force_conflicts,
        take_over: if applying.take_over { TakeOver::ObjectsAndFields } else { TakeOver::Nothing },
        reverts_edits: applying.revert_edits,
        reruns_jobs_failed_by: applying.rerun_failed_jobs.then(|| task.cluster.now()),
        ignore_rules: ignore_rules(task, applying),
    })
}

impl<'a> Preflight<'a> {
    pub fn new(
        task: &'a StackTask,
        bundle: &'a Bundle,
        applying: &'a ApplyFlags,
    ) -> Result<Self, Failure> {
        static NONE: BTreeSet<ObjectKey> = BTreeSet::new();
        Ok(Self {
            task,
            bundle,
            applier: applier(task, applying)?,
            places: bundle.places(),
            definers: bundle.definers(),
            checks_ahead: bundle.objects.len() <= MAX_OBJECTS_FOR_EARLY_CHECK,
            allows_move: applying.allow_move,
            let_kro_delete: &applying.let_kro_delete,
            expected: &NONE,
            audience: PreflightPurpose::Deploy,
            direction: DeployDirection::Forward,
            rendered_as: None,
            sees_record: true,
            replaceable: None,
            kro_deletes: Mutex::default(),
        })
    }

    /// Whether the claim belongs to the Helm release that the stack takes over.
    pub fn is_predecessor(&self, claim: &ToolClaim) -> bool {
        claim.is_predecessor(&self.applier.stack, self.bundle, self.rendered_as)
    }

    /// Checks the waves in `only`, or all waves. Restarts if the cluster changes during the pass.
    pub async fn pass(
        &self,
        inventory: &mut Inventory,
        only: Option<&RangeInclusive<i32>>,
        past: &mut PriorInventory,
    ) -> Result<PreflightPass<'a>, Failure> {
        for _ in 0..MAX_PASSES {
            if let Some(pass) = self.try_pass(inventory, only, past).await? {
                return Ok(pass);
            }
        }
        Err(contention_failure())
    }

    /// In a rollback, takes the objects that cannot be rolled back out of the pass, so that the
    /// others still are.
    pub fn skip_unrevertable(
        &self,
        pass: &mut PreflightPass<'a>,
        inventory: &Inventory,
        is_untouched: bool,
    ) {
        let ends_a_hold = inventory.values().any(|entry| entry.restart.is_some());
        let is_refused = is_untouched && !ends_a_hold && way_back::is_refused(&pass.changes);
        if self.direction == DeployDirection::Back && !is_refused {
            pass.stayed = extract_unrevertable(&mut pass.changes);
        }
    }

    /// Runs one pass. Returns `None` if its reads turned out to be stale, so that it must restart.
    async fn try_pass(
        &self,
        inventory: &mut Inventory,
        only: Option<&RangeInclusive<i32>>,
        past: &mut PriorInventory,
    ) -> Result<Option<PreflightPass<'a>>, Failure> {
        let task = self.task;
        let declared: Vec<&'a ObjectKey> = self
            .places
            .iter()
            .filter(|(_, place)| only.is_none_or(|waves| waves.contains(&place.wave)))
            .map(|(key, _)| *key)
            .collect();
        let undeclared: Vec<ObjectKey> = inventory
            .keys()
            .filter(|key| only.is_none() && !self.bundle.objects.contains_key(key))
            .cloned()
            .collect();
        task.journal.begin("checking", declared.len());
        let keys: BTreeSet<&ObjectKey> = declared.iter().copied().chain(&undeclared).collect();
        let catalog = task.cluster.catalog_for(keys.iter().map(|key| &key.kind).collect()).await?;
        let past = std::mem::replace(past, PriorInventory::Recorded);
        let is_guess = past == PriorInventory::None && preflight::is_likely_absent(self.bundle);
        let mut seen =
            if is_guess { MetadataSurvey::default() } else { survey(task, &catalog, keys).await? };
        let is_unrecorded = |live: &Live| preflight::is_unrecorded(&self.applier, inventory, live);
        if past == PriorInventory::Lost || seen.live.values().any(is_unrecorded) {
            if self.sees_record {
                task.journal.warn("the record's inventory was lost, so the stack's objects were found again by their marks");
            }
            let mut found = recover(
                task,
                &catalog,
                declared.iter().filter_map(|key| key.namespace()).collect(),
            )
            .await?;
            found.extend(
                seen.live.values().filter_map(|live| {
                    Some((live.key.clone(), Entry::recovered(live, &task.stack)?))
                }),
            );
            found.append(inventory);
            *inventory = found;
            return Ok(None);
        }
        let mut changes: Vec<Change> = declared
            .into_iter()
            .map(|key| self.initial_change(key, &mut seen, inventory))
            .collect();
        jobs::skip_expired(&mut changes, inventory, task.cluster.now());
        preflight::discount_terminating_contents(&mut changes, self.bundle, &self.definers);
        self.judge_all(&mut changes, &catalog, inventory).await?;
        let is_wrong_guess = is_guess && !changes.iter().all(preflight::is_proven_absent);
        if is_wrong_guess || changes.iter().any(Change::is_stale) {
            return Ok(None);
        }
        let vanished = undeclared
            .iter()
            .filter(|key| !seen.live.contains_key(key) && !seen.doubts.contains_key(key))
            .cloned()
            .collect();
        let dropped = seen.live.into_values().collect();
        Ok(Some(PreflightPass { changes, catalog, dropped, vanished, stayed: Vec::new() }))
    }

    /// Dry-runs every object that may change.
    async fn judge_all(
        &self,
        changes: &mut [Change<'a>],
        catalog: &Arc<Catalog>,
        inventory: &Inventory,
    ) -> Result<(), Failure> {
        let mut due = preflight::may_change(changes);
        while !due.is_empty() {
            self.task.journal.set_progress(0, due.len());
            judge(self, catalog, inventory, changes, &due).await?;
            due = preflight::needing_recheck(changes, &due);
        }
        Ok(())
    }

    fn initial_change(
        &self,
        key: &'a ObjectKey,
        seen: &mut MetadataSurvey,
        inventory: &Inventory,
    ) -> Change<'a> {
        let seen = MetadataRead {
            live: seen.live.remove(key),
            doubt: seen.doubts.remove(key).map(|error| error.to_string()),
        };
        let manifest = &self.bundle.objects[key];
        preflight::judge_by_metadata(
            &self.applier,
            inventory,
            key,
            manifest,
            self.places[key],
            seen,
        )
    }
}

/// Removes the changes that a rollback cannot make, and returns each as a report item with its
/// wave.
pub fn extract_unrevertable(changes: &mut Vec<Change<'_>>) -> Vec<(i32, Item)> {
    let left = |change: Change| {
        Some((change.place.wave, way_back::skipped_item(change.key, change.refusal()?)))
    };
    changes.extract_if(.., |change| way_back::is_skipped(change)).filter_map(left).collect()
}

impl<'a> PreflightPass<'a> {
    pub fn refused(&self) -> impl Iterator<Item = &Change<'a>> {
        self.changes.iter().filter(|change| change.refusal().is_some())
    }

    /// Returns the objects whose pods the deploy is predicted to replace.
    pub fn workloads_to_roll(&self) -> BTreeSet<ObjectKey> {
        let rolling = self.changes.iter().filter(|change| preflight::rolls_pods(change));
        rolling.map(|change| change.key.clone()).collect()
    }

    /// Whether a diff will show values that the cluster has now.
    pub fn shows_live_values(&self) -> bool {
        self.changes.iter().any(preflight::shows_live_values)
    }

    pub fn verdict(&self, bundle: &Bundle, is_untouched: bool) -> Result<(), Failure> {
        preflight::verdict(&self.changes, bundle, is_untouched)
    }
}
