//! Plans for a user with read-only access. A dry run needs write access, so the diff is computed
//! locally, without the server's defaults and admission.

use super::kro::KroGuard;
use super::{Preflight, PreflightPass, PreflightPurpose};
use crate::cluster::Api;
use crate::cluster::can_i;
use crate::concurrently;
use crate::task::StackTask;
use slipway_contract::failure::Failure;
use slipway_contract::item::{Action, CauseKind};
use slipway_policy::apply::cause::RefusalCause;
use slipway_policy::apply::change::{Change, Decision, DeferredCheck, Write, WriteMethod};
use slipway_policy::apply::edit::{DryRunFindings, UpdateRequest};
use slipway_policy::apply::{Ownership, diff, update};
use slipway_policy::identity::{ObjectKey, SECRET};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::masking::Redactor;
use slipway_policy::stack::inventory::Inventory;
use std::collections::BTreeSet;
use tokio::sync::OnceCell;

/// A check of the caller's access, which is made at most once.
pub struct CallerRights<'a> {
    task: &'a StackTask,
    are_read_only: OnceCell<bool>,
}

impl<'a> CallerRights<'a> {
    pub fn new(task: &'a StackTask) -> Self {
        Self { task, are_read_only: OnceCell::new() }
    }

    /// Whether the caller is denied writes to the record, and so cannot be the one who deploys. For
    /// anyone else, a denied dry run is a real failure.
    pub async fn are_read_only(&self) -> bool {
        let StackTask { site, stack, .. } = self.task;
        let home = Some(stack.record_namespace.as_str());
        let ask = async || can_i(&site.cluster, "update", ("", "secrets"), home).await == Ok(false);
        *self.are_read_only.get_or_init(ask).await
    }
}

/// Predicts locally the changes whose dry run was denied, and returns their keys.
pub async fn predict_denied_changes<'a>(
    preflight: &Preflight<'a>,
    rights: &CallerRights<'_>,
    pass: &mut PreflightPass<'a>,
    inventory: &Inventory,
) -> Result<BTreeSet<&'a ObjectKey>, Failure> {
    // A binding in the bundle may excuse a denial, but would not help a read-only user.
    let is_denied = |change: &Change| match &change.decision {
        Decision::Unverified { why: DeferredCheck::Excused(_), .. } => true,
        _ => change.refusal().is_some_and(|it| it.kind() == CauseKind::Denied),
    };
    let denied: BTreeSet<_> =
        pass.changes.iter().filter(|it| is_denied(it)).map(|it| it.key).collect();
    if denied.is_empty()
        || preflight.audience != PreflightPurpose::Review
        || !rights.are_read_only().await
    {
        return Ok(BTreeSet::new());
    }
    preflight.task.journal.warn(
        "you may only read, so the server has checked nothing: defaults, conflicts, immutable \
         fields and admission may change what is marked as unverified",
    );
    let kro = KroGuard::new(preflight, &pass.catalog, inventory);
    let changes = pass.changes.iter_mut().filter(|change| denied.contains(change.key));
    let foreseen =
        concurrently(changes.map(|change| predict_change(preflight, &pass.catalog, &kro, change)))
            .await;
    foreseen.into_iter().collect::<Result<(), _>>().map(|()| denied)
}

async fn predict_change(
    Preflight { task, applier, bundle, .. }: &Preflight<'_>,
    catalog: &Catalog,
    kro: &KroGuard<'_>,
    change: &mut Change<'_>,
) -> Result<(), Failure> {
    let manifest = change.manifest.parse();
    let current = match Api::for_manifest(catalog, &manifest).filter(|_| change.live.is_some()) {
        Some(api) => task.cluster.get_key(&api, change.key).await,
        None => Ok(None),
    };
    change.decision = match current {
        Err(error) if error.is_outage() => {
            return Err(error.into_failure(format!("read {}", change.key)));
        }
        Ok(None) if change.doubt.is_none() => Write::plain(Action::Create, "").into(),
        Err(_) | Ok(None) => {
            Write::plain(Action::Update, "it may not be read, and may not exist").into()
        }
        Ok(Some(current)) => {
            if current.is(SECRET) {
                task.journal.add_redactor(Redactor::of([&current]));
            }
            let edit = UpdateRequest::new(
                applier,
                catalog,
                &manifest,
                &current,
                DryRunFindings::default(),
            );
            let body = edit.body();
            let live = Live::of(&current);
            let edited = edit.handover(&body).predict_result(&body, &current, None);
            if let Some(objection) = kro.check(Some(&current), &edited).await? {
                change.decision =
                    Decision::Refused(RefusalCause::KroWouldDelete(objection.message));
                return Ok(());
            }
            let changes = diff::summarised(diff::changes(&current, &edited), bundle.objects.len());
            if changes.is_empty() && applier.ownership(&live) == Ownership::Ours {
                Decision::Unchanged(None)
            } else {
                update::describe(applier, &live, changes, &[], WriteMethod::default()).into()
            }
        }
    };
    Ok(())
}
