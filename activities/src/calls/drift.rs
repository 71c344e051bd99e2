//! Reports how the cluster differs from the live revision of one stack, or of several.

use super::CallContext;
use crate::journal::Journal;
use crate::store::RecordStore;
use crate::task::StackTask;
use crate::{concurrently, inspect};
use slipway_contract::call::{CallReply, DriftInput, DriftOptions};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Target;
use slipway_contract::item::{Action, Item};
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::view::{DriftResult, StackDrift, is_listed};
use slipway_policy::identity::Label;
use slipway_policy::record::Lifecycle;
use slipway_policy::stack::labels::StackSelector;

/// How many stacks are compared at once. Each holds its bundle in memory meanwhile.
const MAX_CONCURRENT_STACKS: usize = 4;

pub async fn drift(
    context: &CallContext,
    input: DriftInput,
) -> Result<CallReply<DriftResult>, Failure> {
    let DriftOptions { all, selector } = input.options;
    let target = input.target;
    let result = match (target.stack.clone(), all, selector) {
        (Some(stack), false, None) => {
            DriftResult::One(drift_of_stack(&context.task(&target.with_stack(stack)).await?).await?)
        }
        (None, all, selector) if all != selector.is_some() => {
            drift_of_stacks(context, &target, selector).await?
        }
        _ => return Err(Code::InvalidInput.because("give exactly one of stack, all and selector")),
    };
    let (drifts, is_whole) = match &result {
        DriftResult::One(drift) => (std::slice::from_ref(drift), true),
        DriftResult::Several { stacks, error, .. } => (stacks.as_slice(), error.is_none()),
    };
    let repair = |drift: &StackDrift| {
        let revision = drift.revision;
        let remedy = if drift.added.is_empty() {
            Remedy::UndoDrift { revision }
        } else {
            Remedy::RevertEdits { revision }
        };
        (remedy, target.with_stack(drift.stack.clone()))
    };
    let repairs: Vec<_> = drifts.iter().filter(|drift| !drift.is_none()).map(repair).collect();
    let mut reply = CallReply { ok: is_whole, ..CallReply::new(result) };
    for (remedy, mut target) in repairs {
        target.record_namespace.get_or_insert(context.engine.settings.record_namespace.clone());
        reply.offer(&remedy, &target);
    }
    Ok(reply)
}

async fn drift_of_stack(task: &StackTask) -> Result<StackDrift, Failure> {
    let Report { error, objects, added, revision, bundle, .. } =
        task.journal.conclude(inspect::drift(task).await);
    error.map_or(Ok(()), Err)?;
    let drifted = objects.into_iter().filter(|item| item.action != Action::Unchanged);
    let objects = drifted.map(as_drift).collect();
    let revision = revision.unwrap_or_default();
    Ok(task
        .journal
        .mask(StackDrift { stack: task.stack.name.clone(), revision, bundle, objects, added })
        .into_inner())
}

async fn drift_of_stacks(
    context: &CallContext,
    target: &Target<Option<Label>>,
    selector: Option<StackSelector>,
) -> Result<DriftResult, Failure> {
    let site = context.engine.site(target, context.journal.clone()).await?;
    let home = target.record_namespace.as_ref().unwrap_or(&site.settings.record_namespace);
    let mut names = Vec::new();
    let mut warnings = Vec::new();
    let mut unread = Vec::new();
    for (name, stored) in RecordStore::all(&site.cluster, home).await? {
        let head = match stored {
            Ok(stored) => stored.head,
            Err(failure) => {
                unread.push(format!("{name}: {}", failure.message));
                continue;
            }
        };
        let is_chosen = selector.as_ref().is_none_or(|it| it.matches(head.labels()));
        if !is_chosen
            || !is_listed(&head, site.cluster.now())
            || matches!(head.life(), Lifecycle::TornDown { .. })
        {
            continue;
        }
        let has_manifests =
            head.revisions().live().is_some_and(|live| live.check_has_bundle().is_ok());
        match name.parse::<Label>() {
            Ok(name) if has_manifests && matches!(head.life(), Lifecycle::Running) => {
                names.push(name)
            }
            _ => warnings.push(format!(
                "{name} has no running revision to compare with, so it is passed over"
            )),
        }
    }
    let compare = async |name: &Label| {
        let journal = Journal::new(Report::default(), Default::default());
        drift_of_stack(&context.engine.task(&target.with_stack(name.clone()), journal).await?).await
    };
    let mut stacks = Vec::new();
    for chunk in names.chunks(MAX_CONCURRENT_STACKS) {
        let drifts: Vec<_> = chunk.iter().map(&compare).collect();
        for (name, drift) in chunk.iter().zip(concurrently(drifts).await) {
            match drift {
                Ok(drift) => stacks.push(drift),
                Err(failure) => unread.push(format!("{name}: {}", failure.message)),
            }
        }
    }
    let error = (!unread.is_empty()).then(|| {
        Code::Unavailable.because("not every stack could be compared").with_evidence(unread)
    });
    Ok(DriftResult::Several { stacks, warnings, error })
}

/// Rewords a plan's item as drift: what happened to the object, instead of what would fix it.
fn as_drift(item: Item) -> Item {
    let reason = match (item.action, item.managers.as_slice()) {
        (Action::Create, _) => "it is missing".to_owned(),
        (Action::Update, []) => "changed, by a writer that left no trace of its name".to_owned(),
        (Action::Update, managers) => format!("changed by {}", managers.join(", ")),
        (Action::Adopt, _) => "it is no longer this stack's".to_owned(),
        _ => item.reason,
    };
    Item { reason, ..item }
}
