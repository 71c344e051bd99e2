//! `slipway explain`: says why an object is stuck terminating, whoever made it. It writes nothing.

mod backends;
mod beneath;
mod diagnosis;

pub(crate) use beneath::with_their_blockers;
pub use diagnosis::StuckDiagnoser;

use crate::adopt::managing_tool;
use crate::cluster::{Api, Filter};
use crate::concurrently;
use crate::session::mask_recorded_secrets;
use crate::task::ClusterTask;
use slipway_contract::call::CallReply;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Target;
use slipway_contract::item::{Action, Item};
use slipway_contract::remedy::Remedy;
use slipway_contract::view::{CauseGroup, Explanation};
use slipway_policy::identity::{NAMESPACE, ObjectKey, ObjectName, StackId};
use slipway_policy::kubernetes::catalog::{ApiResource, Catalog, ResourceScope};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::report::stuck::{KubectlFix, StuckCause};
use slipway_policy::stack::marks;
use slipway_policy::text::period::Period;
use slipway_policy::text::short_list;
use std::collections::{BTreeMap, BTreeSet};

/// The most objects that get a full diagnosis. The others are listed with their finalizers only.
pub(crate) const MAX_DIAGNOSED: usize = 40;
const MAX_COMMANDS: usize = 20;

pub async fn object(
    site: &ClusterTask,
    name: &ObjectName,
) -> Result<CallReply<Explanation>, Failure> {
    let catalog = site.cluster.catalog().await?;
    let (resource, key) = resolve(&catalog, name, site.cluster.default_namespace())?;
    let live = match site.cluster.get_live(&Api::of(resource), &key).await {
        Ok(Some(live)) => live,
        Ok(None) => {
            let warnings = vec![format!("{key} does not exist")];
            return Ok(CallReply::new(Explanation { warnings, ..Explanation::default() }));
        }
        Err(error) => {
            let cause = StuckDiagnoser::new(site, &catalog)
                .dead_conversions(Some(&key.kind), &error.to_string())
                .await;
            return Err(error.into_failure(format!("read {key}")).with_evidence(cause.lines));
        }
    };
    site.check_readable(&live)?;
    let objects = if live.is_terminating() {
        with_their_blockers(site, &catalog, &[live]).await
    } else {
        vec![live]
    };
    explain(site, &catalog, objects).await
}

/// Explains every object in the cluster that is terminating past its grace period.
pub async fn stuck(site: &ClusterTask) -> Result<CallReply<Explanation>, Failure> {
    let catalog = site.cluster.catalog().await?;
    let is_stored = |it: &&ApiResource| it.listable && it.kind.kind != "Event";
    let apis: Vec<Api> = catalog.resources().filter(is_stored).map(Api::of).collect();
    let now = site.cluster.now();
    let list = async |api: &Api| {
        let mut listed = site.cluster.list_live_with_short_retries(api, &Filter::default()).await?;
        // A pod's deletionTimestamp is the end of its grace period.
        listed.retain(|it| {
            it.meta.deletion_timestamp.is_some_and(|at| at <= Period::seconds(1).after(now))
        });
        Ok::<_, crate::cluster::ClusterError>(listed)
    };
    let lists: Vec<_> = apis.iter().map(&list).collect();
    let mut objects = Vec::new();
    let mut unread = Vec::new();
    for (api, listed) in apis.iter().zip(concurrently(lists).await) {
        match listed {
            Ok(listed) => objects.extend(listed),
            Err(_) => unread.push(api.kind.to_string()),
        }
    }
    unread.extend(catalog.stale_groups.iter().cloned());
    let mut explanation = explain(site, &catalog, objects).await?;
    let gap = (!unread.is_empty()).then(|| format!("could not look at {}", short_list(unread)));
    explanation.body.warnings.extend(gap);
    Ok(explanation)
}

/// Has the journal mask the Secrets of each stack that owns one of these objects or their
/// namespaces.
async fn learn_secrets_around(site: &ClusterTask, objects: &[Live]) -> Result<(), Failure> {
    let names: BTreeSet<&str> = objects.iter().filter_map(|live| live.key.namespace()).collect();
    let read = async |name: &str| {
        let key = ObjectKey::of(NAMESPACE, None, name);
        site.cluster.get_live(&Api::known(NAMESPACE), &key).await.ok().flatten()
    };
    let reads: Vec<_> = names.into_iter().map(&read).collect();
    let namespaces: Vec<Live> = concurrently(reads).await.into_iter().flatten().collect();
    let mut stacks = BTreeSet::new();
    for live in objects.iter().chain(&namespaces) {
        stacks.extend(marks::labelled_stack(live));
        stacks.extend(marks::holders(live).map(|(stack, _)| stack));
    }
    for StackId { name, record_namespace } in stacks {
        let target = Target { record_namespace: Some(record_namespace), ..Target::of(name) };
        match mask_recorded_secrets(&site.clone().for_stack(&target)).await {
            Err(failure) if failure.code.is_retryable() => return Err(failure),
            // `explain` needs no record, and its caller may have no right to read one.
            _ => {}
        }
    }
    Ok(())
}

async fn explain(
    site: &ClusterTask,
    catalog: &Catalog,
    objects: Vec<Live>,
) -> Result<CallReply<Explanation>, Failure> {
    learn_secrets_around(site, &objects).await?;
    let diagnosis = StuckDiagnoser::new(site, catalog);
    let mut mends = BTreeSet::new();
    let mut causes = Vec::<CauseGroup>::new();
    let mut diagnosed = BTreeMap::<_, usize>::new();
    let mut releases = BTreeMap::new();
    let mut sources = BTreeSet::new();
    for live in &objects {
        // Count by kind, so that many objects of one kind do not use up all the diagnoses.
        let seen = diagnosed.entry(&live.key.kind).or_default();
        *seen += 1;
        let mut cause = StuckCause::default();
        if *seen <= MAX_DIAGNOSED {
            cause = diagnosis.cause(live).await;
            let (claim, source) = managing_tool(site, live, &mut releases).await;
            cause.lines.extend(claim.map(|claim| format!("it has the marks of {claim}")));
            sources.extend(source);
        }
        let mut item = diagnosis.item(live, Action::Blocked, None, &cause);
        let mut lines: Vec<String> =
            diagnosis::describe_finalizers(live).into_iter().chain(cause.lines).collect();
        if !live.is_terminating() {
            lines.insert(0, "it is not being deleted".to_owned());
            item = Item { action: Action::Unchanged, reason: lines.join("; "), ..item };
        } else {
            mends.extend(cause.mends);
            if live.awaits_operator() && !cause.has_better_cure {
                let last = live
                    .meta
                    .finalizers
                    .iter()
                    .enumerate()
                    .rfind(|(_, it)| live.is_operator_finalizer(it));
                mends.extend(last.map(|(index, it)| {
                    KubectlFix::RemoveFinalizer(live.key.clone(), index, it.clone())
                }));
            }
        }
        let cause = if lines.is_empty() {
            "the control plane has yet to finish".to_owned()
        } else {
            lines.join("; ")
        };
        match causes.iter_mut().find(|group| group.cause == cause) {
            Some(group) => group.objects.push(item),
            None => causes.push(CauseGroup { cause, objects: vec![item] }),
        }
    }
    // Suggest the safest commands first.
    let context = site.cluster.context();
    let adoptions = sources.into_iter().filter_map(|source| {
        let target =
            Target { context: Some(context.to_owned()), ..Target::of(source.stack_name()?) };
        Some(Remedy::PreviewAdoption(source).command(&target))
    });
    let mends = mends.iter().take(MAX_COMMANDS).map(|it| it.command(context));
    let next = adoptions.take(MAX_COMMANDS).chain(mends).collect();
    Ok(CallReply { next, ..CallReply::new(Explanation { causes, warnings: Vec::new() }) })
}

fn resolve<'c>(
    catalog: &'c Catalog,
    name: &ObjectName,
    default: &str,
) -> Result<(&'c ApiResource, ObjectKey), Failure> {
    let (kind, group, namespace, name) = name.parts();
    let fits = |it: &&ApiResource| {
        (it.kind.kind.eq_ignore_ascii_case(kind) || it.plural.eq_ignore_ascii_case(kind))
            && group.is_none_or(|group| group == it.kind.group)
    };
    let mut kinds: Vec<&ApiResource> = catalog.resources().filter(fits).collect();
    if kinds.iter().any(|it| it.kind.group.is_empty()) {
        kinds.retain(|it| it.kind.group.is_empty());
    }
    let invalid = |why: String| Err(Code::InvalidInput.because(why));
    match kinds[..] {
        [] => invalid(format!("the cluster serves no kind {kind}")),
        [only] if only.scope == ResourceScope::Cluster => Ok((only, only.kind.named(None, name))),
        [only] => Ok((only, only.kind.named(namespace.or(Some(default)), name))),
        _ => invalid(format!("{kind} could mean {}", short_list(kinds.iter().map(|it| &it.kind)))),
    }
}
