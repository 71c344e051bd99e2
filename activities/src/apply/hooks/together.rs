//! Creates consecutive hooks that start nothing, such as a Job's ServiceAccount and Role, as a
//! group. The group costs two writes of the whole record, where each hook alone would cost three.

use super::HookRunner;
use super::objects::note_written;
use crate::apply::preflight::Preflight;
use crate::apply::write::ObjectWriter;
use crate::survey::survey;
use slipway_contract::failure::Failure;
use slipway_contract::record::StackHeadEvent;
use slipway_policy::apply::change::Change;
use slipway_policy::apply::preflight::{PriorInventory, is_proven_absent};
use slipway_policy::bundle::Bundle;
use slipway_policy::hook::{HookRun, RunState, ScheduledHook};
use slipway_policy::report::progress::ProgressMessage;
use slipway_policy::stack::inventory::Inventory;

impl HookRunner<'_> {
    /// Creates these hooks in order, and returns whether all of them have succeeded.
    ///
    /// Gives up at anything unusual, such as an existing object or a refusal. The caller then runs
    /// the rest one by one, so that the error names the hook at fault.
    pub(super) async fn create_together(
        &self,
        group: &[&ScheduledHook<'_>],
        inventory: &mut Inventory,
    ) -> Result<bool, Failure> {
        let task = &self.session.task;
        let objects = group.iter().map(|due| (due.hook.key.clone(), due.hook.manifest.clone()));
        let bundle = Bundle { objects: objects.collect(), ..Bundle::default() };
        let kinds = bundle.objects.keys().map(|key| &key.kind).collect();
        let catalog = task.cluster.catalog_for(kinds).await?;
        let seen = survey(task, &catalog, bundle.objects.keys().collect()).await?;
        if !seen.live.is_empty() || !seen.doubts.is_empty() {
            return Ok(false);
        }
        let preflight = Preflight::new(task, &bundle, self.applying)?;
        let pass = preflight
            .pass(inventory, Some(&(i32::MIN..=i32::MAX)), &mut PriorInventory::None)
            .await?;
        let creation_of = |due: &&ScheduledHook<'_>| {
            pass.changes.iter().find(|it| *it.key == due.hook.key && is_proven_absent(it))
        };
        let Some(creations) = group.iter().map(creation_of).collect::<Option<Vec<&Change>>>()
        else {
            return Ok(false);
        };

        let run_of = |due: &ScheduledHook<'_>, state| HookRun {
            index: due.index,
            object: due.hook.key.clone(),
            operation: self.operation().to_owned(),
            state,
        };
        let mut log = self.log().await;
        let mut intended = log.clone();
        for due in group {
            self.add_intended_entry(&due.hook.key, None, inventory);
            intended.put(run_of(due, RunState::Intended));
        }
        self.session.save(inventory, [StackHeadEvent::HooksAdvanced(intended)]).await?;

        let applier = &preflight.applier;
        let mut created = 0;
        for (due, creation) in group.iter().zip(creations) {
            let writer = ObjectWriter {
                task,
                applier,
                catalog: &pass.catalog,
                bundle: self.bundle,
                inventory,
            };
            let Ok(Some(live)) = Box::pin(writer.write(creation)).await else { break };
            task.journal.note(ProgressMessage::RunningHook(due.event, &due.hook.key));
            note_written(inventory, &live, &applier.manager, due.hook);
            log.put(run_of(due, RunState::Succeeded));
            created += 1;
        }
        // The hook that failed keeps its entry, since its write may have arrived all the same.
        for unsent in group.iter().skip(created + 1) {
            inventory.remove(&unsent.hook.key);
        }
        self.session.save(inventory, [StackHeadEvent::HooksAdvanced(log)]).await?;
        self.report().await;
        Ok(created == group.len())
    }
}
