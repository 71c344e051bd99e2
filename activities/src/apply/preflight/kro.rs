//! Refuses an apply that would make kro delete something that must stay.

use super::{Preflight, PreflightPurpose};
use crate::cluster::{Api, Filter};
use crate::concurrently::locked;
use crate::observer::FactReader;
use crate::removal::report_waiver;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::identity::{GroupKind, RGD};
use slipway_policy::kro::{graph, write};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::removal::{KeepReason, Removal, RemovalPurpose, RemovalRequest};
use slipway_policy::stack::inventory::Inventory;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use tokio::sync::OnceCell;

pub struct KroGuard<'a> {
    preflight: &'a Preflight<'a>,
    catalog: &'a Arc<Catalog>,
    inventory: &'a Inventory,
    /// A removal that deletes nothing itself. Its rules are applied to kro's deletes.
    removal: OnceLock<Removal<'a>>,
    /// The kinds that RGDs generate. `None` if listing the RGDs failed, other than with a 403.
    generated: OnceCell<Option<BTreeSet<GroupKind>>>,
}

impl<'a> KroGuard<'a> {
    pub fn new(
        preflight: &'a Preflight<'a>,
        catalog: &'a Arc<Catalog>,
        inventory: &'a Inventory,
    ) -> Self {
        Self { preflight, catalog, inventory, removal: OnceLock::new(), generated: OnceCell::new() }
    }

    /// Returns a refusal if the write would make kro delete a protected object. `current` is `None`
    /// for a create.
    pub async fn check(
        &self,
        current: Option<&Object>,
        edited: &Object,
    ) -> Result<Option<Failure>, Failure> {
        let is_new_instance = current.is_none() && !edited.is(RGD);
        if !write::can_delete(current, edited)
            || (is_new_instance && !self.may_be_instance(edited).await)
        {
            return Ok(None);
        }
        let task = self.preflight.task;
        let removal = self.removal();
        let mut observer = FactReader::new(task, self.catalog.clone());
        let losses = observer.decide(|facts| removal.kro_losses(facts, current, edited)).await?;
        if let Some(current) =
            current.filter(|_| self.preflight.audience == PreflightPurpose::Review)
        {
            match observer.decide(|facts| removal.kro_would_delete(facts, current, edited)).await? {
                Ok(items) => locked(&self.preflight.kro_deletes)
                    .extend(items.into_iter().map(|item| (item.key.clone(), item))),
                Err(unknown) => task.journal.warn(format!(
                    "what kro would delete after the edit of {} is not known: {unknown}",
                    edited.key()
                )),
            }
        }
        for waiver in &losses.waived {
            report_waiver(task, waiver);
        }
        let cause = match current {
            Some(_) => "this edit would make",
            None if is_new_instance => {
                "an earlier instance of this name left children behind, and this one may make"
            }
            None => {
                "its instances outlived an RGD that differs from this one, or is not known. Deploy \
                 that one again first, since this one may make"
            }
        };
        let line = |keep_reason: &KeepReason| match keep_reason {
            KeepReason::KroCascades(child, why) => {
                format!("{cause} kro delete {child} ({why}; --let-kro-delete {child} allows it)")
            }
            other => other.to_string(),
        };
        let lines: Vec<String> = losses.protected.iter().map(line).collect();
        Ok((!lines.is_empty()).then(|| Code::Blocked.because(lines.join("; "))))
    }

    /// Whether an RGD may have generated the object's kind. Listing the RGDs once saves a list for
    /// each ordinary custom resource.
    async fn may_be_instance(&self, object: &Object) -> bool {
        let Some(api) = Api::find(self.catalog, &RGD.into()) else { return false };
        let Preflight { task, bundle, .. } = self.preflight;
        let list = async || match task.cluster.list(&api, &Filter::default()).await {
            Err(error) if !error.has_code(403) => None,
            live => {
                let declared =
                    bundle.objects.iter().filter(|(key, _)| key.is(RGD)).map(|(_, it)| &**it);
                Some(
                    live.iter()
                        .flatten()
                        .chain(declared)
                        .filter_map(graph::generated_kind)
                        .collect(),
                )
            }
        };
        let generated = self.generated.get_or_init(list).await;
        generated.as_ref().is_none_or(|kinds| kinds.contains(&object.group_kind()))
    }

    fn removal(&self) -> &Removal<'a> {
        self.removal.get_or_init(|| {
            let Preflight { task, bundle, let_kro_delete, .. } = self.preflight;
            let request = RemovalRequest {
                declared: &bundle.objects,
                injected: &task.settings.injected,
                let_kro_delete,
                ..RemovalRequest::new(task.stack.clone(), RemovalPurpose::Prune)
            };
            Removal::keeping_everything(request, self.inventory.clone())
        })
    }
}
