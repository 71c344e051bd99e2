//! Finds the live objects of an adoption's source, and checks that they may be adopted.

use crate::claims;
use crate::cluster::Api;
use crate::helm::{HelmLookup, TakeoverObjects, holdings, read_release};
use crate::observer;
use crate::survey::survey;
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::adoption::{self, APPLICATION, AdoptionSource, Reconciler};
use slipway_policy::apply::arrival::AdoptionExclusion;
use slipway_policy::apply::claim::ToolClaim;
use slipway_policy::bundle::Bundle;
use slipway_policy::helm::{
    self, ChartInputs, ChartRelease, RecordedRelease, ReleaseId, digest_of_values,
};
use slipway_policy::identity::{Digest, NAMESPACE, ObjectKey};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::removal::ListingPlace;
use slipway_policy::removal::occupancy::IgnoredOccupants;
use slipway_policy::stack::inventory::EntryRole;
use slipway_policy::stack::marks;
use slipway_policy::text::short_list;
use std::collections::{BTreeMap, BTreeSet};

/// The objects, hooks and warnings that were found for an adoption's source.
#[derive(Default)]
pub struct AdoptionFindings {
    pub holdings: TakeoverObjects,
    /// The release's hooks. This field and the next two are set only for a Helm release.
    pub bundle: Bundle,
    pub chart_release: Option<ChartRelease>,
    pub chart_inputs: Option<Vec<u8>>,
    pub notices: Vec<String>,
    /// The Flux or Argo CD objects that applied these objects, and might apply them again.
    reconcilers: Vec<Reconciler>,
}

/// Reads the source's objects from the cluster. Returns `None` if the source does not exist, and
/// fails if a reconciler of its objects is not suspended.
pub async fn find(
    task: &StackTask,
    source: &AdoptionSource,
) -> Result<Option<AdoptionFindings>, Failure> {
    task.journal.begin(format!("reading {source}"), 0);
    let found = match source {
        AdoptionSource::Helm(release) => find_in_helm_release(task, release).await?,
        AdoptionSource::GitOps(key) => find_in_reconciler(task, key).await?,
        AdoptionSource::Namespace(name) => find_in_namespace(task, name).await?,
    };
    let Some(mut findings) = found else { return Ok(None) };
    findings.exclude_foreign_objects(task, source).await?;
    findings.check_suspended(task)?;
    Ok(Some(findings))
}

fn record_namespaces(task: &StackTask) -> [&str; 2] {
    [task.stack.record_namespace.as_str(), task.settings.record_namespace.as_str()]
}

async fn find_in_helm_release(
    task: &StackTask,
    id: &ReleaseId,
) -> Result<Option<AdoptionFindings>, Failure> {
    let release = match read_release(task, id).await? {
        HelmLookup::Found(release) => RecordedRelease { counts_remnants: true, ..release },
        HelmLookup::Absent => return find_by_helm_annotations(task, id).await,
        HelmLookup::Forbidden => {
            return Err(Code::Denied
                .because(format!("{id} cannot be read without the right to list Secrets there")));
        }
    };
    let (mut bundle, faults) =
        adoption::bundle_of(release.documents().0, &id.namespace, &*task.cluster.catalog().await?);
    task.journal.hide_secrets_of(&Digest::of(&bundle.encode()), &bundle);
    // A finished uninstall has already run the hooks.
    bundle.hooks.retain(|_| release.is_installed());
    let inputs = ChartInputs { values: release.values(), tests: Vec::new() };
    let chart_inputs = (!inputs.is_empty()).then(|| inputs.encode());
    let chart_release = ChartRelease {
        id: id.clone(),
        revision: release.version(),
        offset: i64::from(release.version()) - 1,
        rendering: Digest::of(&[]),
        values: digest_of_values(&inputs.values),
        reused: None,
        inputs: chart_inputs.as_deref().map(Digest::of),
    };
    Ok(Some(AdoptionFindings {
        holdings: holdings(task, &release).await?,
        bundle,
        chart_release: Some(chart_release),
        chart_inputs,
        notices: faults
            .iter()
            .map(|fault| format!("this hook will not run: {}", fault.cause))
            .collect(),
        reconcilers: Vec::new(),
    }))
}

/// Finds a release's objects by their annotations alone. An uninstall that times out leaves objects
/// behind, but still removes Helm's records.
async fn find_by_helm_annotations(
    task: &StackTask,
    id: &ReleaseId,
) -> Result<Option<AdoptionFindings>, Failure> {
    let places =
        BTreeSet::from([ListingPlace::Namespace(id.namespace.clone()), ListingPlace::ClusterScope]);
    let listings = observer::contents(task, &*task.cluster.catalog().await?, &places).await?;
    let objects = listings.into_values().flat_map(|listing| listing.into_objects());
    let is_remnant = |live: &Live| {
        ReleaseId::on(live).as_ref() == Some(id) && live.meta.owner_references.is_empty()
    };
    let taken: Vec<_> =
        objects.filter(is_remnant).map(|live| (live, EntryRole::Declared)).collect();
    let notice = format!(
        "Helm has no record of {id}, so its objects were found by their annotations, among what may be \
         listed in its namespace and outside all namespaces"
    );
    Ok((!taken.is_empty()).then(|| AdoptionFindings {
        holdings: TakeoverObjects { taken, left_out: Vec::new() },
        notices: vec![notice],
        ..AdoptionFindings::default()
    }))
}

/// Finds the objects that a Flux or Argo CD object lists in its status.
async fn find_in_reconciler(
    task: &StackTask,
    key: &ObjectKey,
) -> Result<Option<AdoptionFindings>, Failure> {
    let catalog = task.cluster.catalog().await?;
    let Some(api) = Api::find(&catalog, &key.kind) else { return Ok(None) };
    let read = task.cluster.get_key(&api, key).await;
    let Some(reconciler) =
        read.map_err(|error| error.into_failure(format!("read {key}")))?.map(Reconciler)
    else {
        return Ok(None);
    };
    if !reconciler.is_for_this_cluster(&task.cluster.server()) {
        return Err(Code::InvalidInput.because(format!(
            "{key} deploys to another cluster; there, adopt its namespaces with --from namespace:NAME"
        )));
    }
    let listed = reconciler.listed(&catalog).ok_or_else(|| {
        Code::InvalidInput
            .because(format!("the status of {key} lists no objects, so there is nothing to adopt"))
    })?;
    let seen = survey(task, &catalog, listed.iter().collect()).await?;
    if let Some((other, doubt)) = seen.doubts.into_iter().next() {
        return Err(doubt.into_failure(format!("read {other}, which {key} lists")));
    }
    let mut contested = BTreeSet::new();
    if key.is(APPLICATION) {
        let namesakes =
            claims::reconcilers(task, &ToolClaim::Argo { name: key.name.clone() }).await?;
        let is_rival =
            |it: &&Reconciler| it.0.key() != *key && it.is_for_this_cluster(&task.cluster.server());
        contested.extend(
            namesakes.iter().filter(is_rival).filter_map(|it| it.listed(&catalog)).flatten(),
        );
    }
    let mut holdings = TakeoverObjects::default();
    for live in seen.live.into_values() {
        match reconciler.check_manages(&live) {
            Ok(()) if contested.contains(&live.key) => {
                holdings.left_out.push((live, AdoptionExclusion::Contested))
            }
            Ok(()) => holdings.taken.push((live, EntryRole::Declared)),
            Err(unmarked) => {
                let other =
                    marks::other_claimant(&live, &task.stack).map(AdoptionExclusion::OtherStack);
                let other =
                    other.or(ToolClaim::on(&live).pop().map(AdoptionExclusion::OtherRelease));
                holdings.left_out.push((live, other.unwrap_or(unmarked)));
            }
        }
    }
    Ok(Some(AdoptionFindings {
        holdings,
        reconcilers: vec![reconciler],
        ..AdoptionFindings::default()
    }))
}

/// Finds a namespace and its contents. Refuses one that is reserved, or that another stack uses.
async fn find_in_namespace(
    task: &StackTask,
    name: &str,
) -> Result<Option<AdoptionFindings>, Failure> {
    let refuse = |why: String| {
        Err(Code::NotAllowed.because(format!("namespace {name} cannot be adopted, since {why}")))
    };
    if adoption::is_reserved(name, &record_namespaces(task)) {
        return refuse("the cluster or Slipway needs it".to_owned());
    }
    let key = ObjectKey::of(NAMESPACE, None, name);
    let read = task.cluster.get_live(&Api::known(NAMESPACE), &key).await;
    let Some(namespace) = read.map_err(|error| error.into_failure(format!("read {key}")))? else {
        return Ok(None);
    };
    let catalog = task.cluster.catalog().await?;
    let place = ListingPlace::Namespace(name.to_owned());
    let mut listings = observer::contents(task, &catalog, &BTreeSet::from([place.clone()])).await?;
    let listing = listings.remove(&place).unwrap_or_default();
    let gaps = listing.gaps().map(|why| format!("not all of the namespace could be listed: {why}"));
    let mut notices: Vec<String> = gaps.collect();
    let objects = listing.into_objects();
    let claimed = objects.iter().chain([&namespace]);
    let stacks: BTreeSet<_> =
        claimed.filter_map(|it| marks::other_claimant(it, &task.stack)).collect();
    if !stacks.is_empty() {
        let names = short_list(stacks.iter().map(|stack| &stack.name));
        return refuse(format!("it holds objects or the record of stack {names}"));
    }
    let records = objects.iter().filter(|live| helm::is_record(live));
    let releases: BTreeSet<ReleaseId> =
        records.filter_map(|live| ReleaseId::of_record(&live.key)).collect();
    notices.extend(releases.into_iter().map(|id| {
        format!(
            "the delete hooks of {id}, and its objects elsewhere, are adopted only with --from {}",
            AdoptionSource::Helm(id.clone())
        )
    }));
    let ignored = IgnoredOccupants::new(&task.settings.injected, &catalog);
    let occupants = adoption::occupants(objects, &task.stack, &ignored, task.cluster.now());
    let taken = [namespace].into_iter().chain(occupants).map(|live| (live, EntryRole::Declared));
    let holdings = TakeoverObjects { taken: taken.collect(), left_out: Vec::new() };
    Ok(Some(AdoptionFindings { holdings, notices, ..AdoptionFindings::default() }))
}

impl AdoptionFindings {
    /// Excludes the objects that belong to someone else, and collects the reconcilers of the rest.
    async fn exclude_foreign_objects(
        &mut self,
        task: &StackTask,
        source: &AdoptionSource,
    ) -> Result<(), Failure> {
        let all = self.holdings.taken.iter().flat_map(|(live, _)| ToolClaim::on_any(live));
        let mut rivals = BTreeMap::new();
        for claim in all.collect::<BTreeSet<ToolClaim>>() {
            if claim.competes_with(source) {
                rivals.insert(claim.clone(), claims::exists(task, &claim).await?);
            } else {
                self.reconcilers.extend(claims::reconcilers(task, &claim).await?);
            }
        }
        for (live, listing) in std::mem::take(&mut self.holdings.taken) {
            let rival =
                ToolClaim::on_any(&live).into_iter().find(|claim| rivals.get(claim) == Some(&true));
            let verdict = adoption::check_adoptable(&live, &task.stack, &record_namespaces(task));
            match verdict.err().or(rival.map(AdoptionExclusion::OtherRelease)) {
                None => self.holdings.taken.push((live, listing)),
                Some(why) => self.holdings.left_out.push((live, why)),
            }
        }
        let catalog = task.cluster.catalog().await?;
        let mut known = BTreeSet::new();
        let is_source = |it: &Reconciler| it.as_source().as_ref() == Some(source);
        let has_any = |it: &Reconciler| {
            it.is_for_this_cluster(&task.cluster.server())
                && it
                    .may_manage_any(self.holdings.taken.iter().map(|(live, _)| &live.key), &catalog)
        };
        self.reconcilers.retain(|it| (is_source(it) || has_any(it)) && known.insert(it.0.key()));
        self.notices.extend(self.reconcilers.iter().map(Reconciler::advice_after_adoption));
        for reconciler in &self.reconcilers {
            let warning = |parent| {
                format!("{parent} manages {}, and may undo its suspension", reconciler.0.key())
            };
            self.notices.extend(reconciler.parent().map(warning));
        }
        Ok(())
    }

    /// Fails while a reconciler is active, and suggests the command that suspends it.
    fn check_suspended(&self, task: &StackTask) -> Result<(), Failure> {
        let mut active = Vec::new();
        for reconciler in &self.reconcilers {
            let Some(suspension) = reconciler.suspend_command() else { continue };
            task.journal.suggest(suspension.command(task.cluster.context()));
            active.push(reconciler.0.key());
        }
        if active.is_empty() {
            return Ok(());
        }
        let verdict =
            format!("{} would put the objects back; suspend it first", short_list(active));
        Err(Code::Blocked.because(verdict).with_evidence(&self.notices))
    }
}
