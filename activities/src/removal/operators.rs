//! An operator goes only when nothing is left for it to finalize.

use super::Removal;
use slipway_contract::failure::Failure;
use slipway_contract::item::Action;
use slipway_policy::identity::{GroupKind, ObjectKey, RGD};
use slipway_policy::kro::GRAPH_REVISION;
use slipway_policy::live::Live;
use slipway_policy::removal::{Hold, Phase};
use std::collections::{BTreeMap, BTreeSet};

impl Removal<'_> {
    pub(super) async fn check_operators(
        &mut self,
        phase: Phase,
        present: &[Live],
    ) -> Result<(), Failure> {
        let leaving: BTreeSet<ObjectKey> = self
            .inventory
            .values()
            .filter(|entry| entry.phase.is_some())
            .map(|entry| entry.key.clone())
            .collect();
        let structure = self.structure().await?;
        let mut kinds: BTreeSet<GroupKind> = self
            .layout(&leaving, &BTreeMap::new(), &structure, None)
            .operated(phase)
            .into_iter()
            .map(|resource| resource.kind.clone())
            .collect();
        if phase == Phase::DefinitionOperators {
            kinds.extend([RGD, GRAPH_REVISION].map(GroupKind::from));
        }
        let mut hold = None;
        for kind in kinds {
            let mut dependants = match self.remaining(&kind, Live::awaits_operator).await {
                Ok(objects) => objects,
                Err(error) if error.is_outage() => {
                    return Err(error.during(format!("look for objects of {kind}")));
                }
                Err(error) if self.escapes.forget => {
                    hold = Some(Hold::Doubt(error.to_string()));
                    continue;
                }
                Err(error) => {
                    let why = format!(
                        "it may have to finalize objects of {kind}, which could not be listed: {error}"
                    );
                    present
                        .iter()
                        .take(1)
                        .for_each(|live| self.block(Action::Blocked.on_live(live).because(&why)));
                    continue;
                }
            };
            let released = self.release_finalizers(&dependants).await?;
            dependants.retain(|live| !released.contains(live.uid()));
            let (ours, undeclared): (Vec<Live>, Vec<Live>) = dependants
                .into_iter()
                .partition(|live| self.inventory.contains_key(&live.key) || self.escapes.forget);
            // What stays with an object of ours, such as an RGD's revisions, is no stranger.
            let undeclared = undeclared.into_iter().filter(|live| {
                !live.meta.owner_references.iter().any(|owner| {
                    self.inventory.values().any(|entry| entry.uid.as_ref() == Some(&owner.uid))
                })
            });
            for live in undeclared.collect::<Vec<_>>() {
                let item = self.blocker(&live, "it is not this stack's, and the operator that this would remove must finalize it").await;
                self.block(item);
            }
            hold = hold.or(ours.first().map(|live| Hold::Finalizes(live.key.clone())));
        }
        hold.into_iter().for_each(|hold| self.hold_all(present, hold));
        Ok(())
    }

    fn hold_all(&mut self, objects: &[Live], hold: Hold) {
        self.holds.extend(objects.iter().map(|live| (live.key.clone(), hold.clone())));
    }
}
