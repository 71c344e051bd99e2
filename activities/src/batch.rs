//! The stacks of a batch, taken together. One may use a kind or a namespace that another brings.

use crate::apply::{Pinned, Planning, plan};
use crate::concurrently;
use crate::removal::confirmed;
use crate::source::{self, Found, Reading};
use crate::task::Task;
use crate::teardown::preview_teardown_before;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{DeployInput, TeardownInput};
use slipway_contract::item::Item;
use slipway_contract::preparation::Pin;
use slipway_contract::report::Report;
use slipway_policy::catalog::Catalog;
use slipway_policy::identity::{ObjectKey, StackId, StackRef};
use slipway_policy::record::{ApprovalList, Outcome};
use slipway_policy::text::counted;
use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};
use std::time::Instant;

/// One stack's manifests.
pub enum Read {
    Fresh(Box<(Reading, Found)>),
    Stored(Box<Pinned>),
}

pub struct Bundles<'a> {
    stacks: Vec<(&'a Task, &'a DeployInput, Pinned)>,
    /// By context: the definitions that the batch brings there.
    definitions: BTreeMap<&'a str, BTreeSet<ObjectKey>>,
}

impl<'a> Bundles<'a> {
    /// Builds every bundle, or fails with the faults of all.
    pub async fn build(
        reads: Vec<Read>,
        inputs: &'a [DeployInput],
        tasks: &'a [Task],
    ) -> Result<Self, Failure> {
        let (mut finished, mut catalogs) = (Vec::new(), BTreeMap::<&str, Catalog>::new());
        for (read, task) in reads.into_iter().zip(tasks) {
            let catalog = match catalogs.entry(task.cluster.context()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert((*task.cluster.catalog().await?).clone()),
            };
            finished.push(match read {
                Read::Fresh(fresh) => {
                    let (reading, found) = *fresh;
                    let read = reading.finish();
                    read.0.iter().for_each(|document| catalog.expect(&document.object));
                    Err((read, found))
                }
                Read::Stored(pinned) => {
                    pinned.bundle.objects.values().for_each(|object| catalog.expect(object));
                    Ok(*pinned)
                }
            });
        }
        let (mut all, mut faults) =
            (Self { stacks: Vec::new(), definitions: BTreeMap::new() }, Vec::new());
        for ((read, input), task) in finished.into_iter().zip(inputs).zip(tasks) {
            let (context, namespace) = (task.cluster.context(), task.cluster.default_namespace());
            let pinned = match read {
                Ok(stored) => stored,
                Err((read, found)) => {
                    match source::bundle(read, &input.manifests, namespace, &catalogs[context]) {
                        Ok(bundle) => Pinned::new(bundle, found).await,
                        Err(failure) => {
                            let name = &task.stack.name;
                            faults
                                .extend(failure.causes().iter().map(|it| format!("{name}: {it}")));
                            continue;
                        }
                    }
                }
            };
            let definitions = pinned.bundle.objects.keys().filter(|key| key.kind.is_definition());
            all.definitions.entry(context).or_default().extend(definitions.cloned());
            all.stacks.push((task, input, pinned));
        }
        if faults.is_empty() {
            return Ok(all);
        }
        let count = counted(faults.len(), "fault");
        let verdict = format!("{count} in the batch's manifests; nothing was changed");
        Err(Code::InvalidInput.because(verdict).showing(faults))
    }

    pub async fn plan(&self) -> Vec<Report> {
        let one = async |at: usize| {
            let (task, input, pinned) = &self.stacks[at];
            let task = task.apart(task.journal.report(|report| report.clone()));
            let beside = &self.definitions[task.cluster.context()];
            let planned = plan(&task, pinned, Planning::of(input).beside(beside)).await;
            task.journal.conclude(planned)
        };
        let plans: Vec<_> = (0..self.stacks.len()).map(&one).collect();
        concurrently(plans).await
    }

    /// Puts each bundle into its stack's record. None for one that was read from there.
    pub async fn store(
        &self,
        began: Instant,
        is_staged: bool,
    ) -> Result<Vec<Option<Pin>>, Failure> {
        let one = async |at: usize| {
            let (task, input, pinned) = &self.stacks[at];
            if pinned.provenance().is_none() {
                return Ok(None);
            }
            let stored = crate::session::read_pinned(task).await?;
            // A later stage may never come, so nothing is deleted to make way for its bundle.
            let stored = match is_staged {
                true => pinned.stage(task, stored).await?,
                false => pinned.stage_for(task, input, stored).await?,
            };
            let all = || self.stacks.iter().map(|(it, ..)| *it);
            let is_beyond = |it: &&StackRef| {
                let needed = task.stack.resolve(it);
                !beside(task, all()).any(|it| *it == needed)
            };
            let (last, latest) = (stored.head.last(), stored.head.revisions().last());
            Ok(Some(Pin {
                bundle: pinned.digest.clone(),
                record_uid: stored.uid().to_owned(),
                record_namespace: Some(task.stack.record_namespace.clone()),
                provenance: input.options.provenance.clone().or(pinned.provenance()),
                requested: task.cluster.time_of(began),
                is_deployed: last.is_some_and(|last| {
                    last.outcome == Outcome::Succeeded
                        && last.bundle.as_ref() == Some(&pinned.digest)
                        && stored.head.live_as_asked().is_ok()
                }),
                also_depends_on: stored
                    .head
                    .depends_on()
                    .iter()
                    .filter(is_beyond)
                    .cloned()
                    .collect(),
                passed_stage: latest.and_then(|latest| latest.passed_stage.clone()),
                pass: latest.and_then(|latest| latest.pass.clone()),
                release: latest.and_then(|latest| latest.batch_release.clone()),
            }))
        };
        let pins: Vec<_> = (0..self.stacks.len()).map(&one).collect();
        let named = |(pin, (task, ..)): (Result<_, Failure>, &(&Task, _, _))| {
            pin.map_err(|failure| failure.about(&task.stack.name))
        };
        concurrently(pins).await.into_iter().zip(&self.stacks).map(named).collect()
    }
}

/// The stacks of the batch that are in the same context as this one.
fn beside<'a>(
    task: &Task,
    all: impl IntoIterator<Item = &'a Task>,
) -> impl Iterator<Item = &'a StackId> {
    let is_beside = |it: &&Task| it.cluster.context() == task.cluster.context();
    all.into_iter().filter(is_beside).map(|it| &it.stack)
}

/// Each stack is previewed on its own, except that none is blocked by a dependant in the batch.
pub async fn preview_teardowns(tasks: &[Task], inputs: &[TeardownInput]) -> Vec<Report> {
    let one = async |at: usize| {
        let (task, input) = (&tasks[at], &inputs[at]);
        let beside: Vec<StackId> = beside(task, tasks).cloned().collect();
        let task = task.apart(task.journal.report(|report| report.clone()));
        let previewed =
            preview_teardown_before(&task, input.options.keep_crds, &input.escapes, &beside).await;
        let mut preview = task.journal.conclude(previewed);
        if tasks.len() > 1 && held_definitions(&preview).next().is_some() {
            preview.warnings.push(
                "each stack is previewed on its own: a namespace or definition that only this \
                 batch's other stacks use will go too, once they have gone"
                    .to_owned(),
            );
            // Escapes are no way past what the batch itself will clear.
            preview.next.clear();
        }
        preview
    };
    let previews: Vec<_> = (0..tasks.len()).map(&one).collect();
    concurrently(previews).await
}

fn held_definitions(preview: &Report) -> impl Iterator<Item = &Item> {
    preview.retained.iter().chain(&preview.blocked).filter(|item| item.key.kind.is_definition())
}

/// What a yes covers. In a batch of several, the preview warns that its retained definitions may go.
pub fn covered_in_batch(preview: &Report, has_others: bool) -> ApprovalList {
    confirmed(preview, |kept| has_others && kept.key.kind.is_definition())
}
