//! Finds the live objects of an adoption's source, and checks that they may be adopted.

use crate::claims;
use crate::cluster::Api;
use crate::helm::{Holdings, Lookup, holdings, read_release};
use crate::observer;
use crate::survey::survey;
use crate::task::Task;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::adoption::{self, APPLICATION, AdoptionSource, Reconciler};
use slipway_policy::apply::arrival::Exclusion;
use slipway_policy::apply::claim::Claim;
use slipway_policy::bundle::Bundle;
use slipway_policy::helm::{
    self, ChartInputs, ChartRelease, RecordedRelease, ReleaseId, digest_of_values,
};
use slipway_policy::identity::{Digest, NAMESPACE, ObjectKey};
use slipway_policy::inventory::Listing;
use slipway_policy::live::Live;
use slipway_policy::marks;
use slipway_policy::removal::Place;
use slipway_policy::removal::occupancy::Ignored;
use slipway_policy::text::some_of;
use std::collections::{BTreeMap, BTreeSet};

/// The objects, hooks and warnings that were found for an adoption's source.
#[derive(Default)]
pub struct Findings {
    pub holdings: Holdings,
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
pub async fn find(task: &Task, source: &AdoptionSource) -> Result<Option<Findings>, Failure> {
    task.journal.begin(format!("reading {source}"), 0);
    let found = match source {
        AdoptionSource::Helm(release) => of_release(task, release).await?,
        AdoptionSource::GitOps(key) => of_reconciler(task, key).await?,
        AdoptionSource::Namespace(name) => of_namespace(task, name).await?,
    };
    let Some(mut findings) = found else { return Ok(None) };
    findings.sort_out(task, source).await?;
    findings.check_suspended(task)?;
    Ok(Some(findings))
}

fn record_namespaces(task: &Task) -> [&str; 2] {
    [task.stack.record_namespace.as_str(), task.settings.record_namespace.as_str()]
}

async fn of_release(task: &Task, id: &ReleaseId) -> Result<Option<Findings>, Failure> {
    let release = match read_release(task, id).await? {
        Lookup::Found(release) => RecordedRelease { counts_remnants: true, ..release },
        Lookup::Absent => return of_remnants(task, id).await,
        Lookup::Forbidden => {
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
    Ok(Some(Findings {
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
async fn of_remnants(task: &Task, id: &ReleaseId) -> Result<Option<Findings>, Failure> {
    let places = BTreeSet::from([Place::Namespace(id.namespace.clone()), Place::ClusterScope]);
    let listings = observer::contents(task, &*task.cluster.catalog().await?, &places).await?;
    let objects = listings.into_values().flat_map(|listing| listing.into_objects());
    let is_remnant = |live: &Live| {
        ReleaseId::on(live).as_ref() == Some(id) && live.meta.owner_references.is_empty()
    };
    let taken: Vec<_> = objects.filter(is_remnant).map(|live| (live, Listing::Declared)).collect();
    let notice = format!(
        "Helm has no record of {id}, so its objects were found by their annotations, among what may be \
         listed in its namespace and outside all namespaces"
    );
    Ok((!taken.is_empty()).then(|| Findings {
        holdings: Holdings { taken, left_out: Vec::new() },
        notices: vec![notice],
        ..Findings::default()
    }))
}

/// Finds the objects that a Flux or Argo CD object lists in its status.
async fn of_reconciler(task: &Task, key: &ObjectKey) -> Result<Option<Findings>, Failure> {
    let catalog = task.cluster.catalog().await?;
    let Some(api) = Api::find(&catalog, &key.kind) else { return Ok(None) };
    let read = task.cluster.get_key(&api, key).await;
    let Some(reconciler) =
        read.map_err(|error| error.during(format!("read {key}")))?.map(Reconciler)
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
        return Err(doubt.during(format!("read {other}, which {key} lists")));
    }
    let mut contested = BTreeSet::new();
    if key.is(APPLICATION) {
        let namesakes = claims::reconcilers(task, &Claim::Argo { name: key.name.clone() }).await?;
        let is_rival =
            |it: &&Reconciler| it.0.key() != *key && it.is_for_this_cluster(&task.cluster.server());
        contested.extend(
            namesakes.iter().filter(is_rival).filter_map(|it| it.listed(&catalog)).flatten(),
        );
    }
    let mut holdings = Holdings::default();
    for live in seen.live.into_values() {
        match reconciler.check_has(&live) {
            Ok(()) if contested.contains(&live.key) => {
                holdings.left_out.push((live, Exclusion::Contested))
            }
            Ok(()) => holdings.taken.push((live, Listing::Declared)),
            Err(unmarked) => {
                let other = marks::other_claimant(&live, &task.stack).map(Exclusion::OtherStack);
                let other = other.or(Claim::on(&live).pop().map(Exclusion::OtherRelease));
                holdings.left_out.push((live, other.unwrap_or(unmarked)));
            }
        }
    }
    Ok(Some(Findings { holdings, reconcilers: vec![reconciler], ..Findings::default() }))
}

/// Finds a namespace and its contents. Refuses one that is reserved, or that another stack uses.
async fn of_namespace(task: &Task, name: &str) -> Result<Option<Findings>, Failure> {
    let refuse = |why: String| {
        Err(Code::NotAllowed.because(format!("namespace {name} cannot be adopted, since {why}")))
    };
    if adoption::is_reserved(name, &record_namespaces(task)) {
        return refuse("the cluster or Slipway needs it".to_owned());
    }
    let key = ObjectKey::of(NAMESPACE, None, name);
    let read = task.cluster.get_live(&Api::known(NAMESPACE), &key).await;
    let Some(namespace) = read.map_err(|error| error.during(format!("read {key}")))? else {
        return Ok(None);
    };
    let catalog = task.cluster.catalog().await?;
    let place = Place::Namespace(name.to_owned());
    let mut listings = observer::contents(task, &catalog, &BTreeSet::from([place.clone()])).await?;
    let listing = listings.remove(&place).unwrap_or_default();
    let gaps = listing.gaps().map(|why| format!("not all of the namespace could be listed: {why}"));
    let mut notices: Vec<String> = gaps.collect();
    let objects = listing.into_objects();
    let claimed = objects.iter().chain([&namespace]);
    let stacks: BTreeSet<_> =
        claimed.filter_map(|it| marks::other_claimant(it, &task.stack)).collect();
    if !stacks.is_empty() {
        let names = some_of(stacks.iter().map(|stack| &stack.name));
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
    let ignored = Ignored::new(&task.settings.injected, &catalog);
    let occupants = adoption::occupants(objects, &task.stack, &ignored, task.cluster.now());
    let taken = [namespace].into_iter().chain(occupants).map(|live| (live, Listing::Declared));
    let holdings = Holdings { taken: taken.collect(), left_out: Vec::new() };
    Ok(Some(Findings { holdings, notices, ..Findings::default() }))
}

impl Findings {
    /// Excludes the objects that belong to someone else, and collects the reconcilers of the rest.
    async fn sort_out(&mut self, task: &Task, source: &AdoptionSource) -> Result<(), Failure> {
        let all = self.holdings.taken.iter().flat_map(|(live, _)| Claim::on_any(live));
        let mut rivals = BTreeMap::new();
        for claim in all.collect::<BTreeSet<Claim>>() {
            if claim.is_rival_of(source) {
                rivals.insert(claim.clone(), claims::exists(task, &claim).await?);
            } else {
                self.reconcilers.extend(claims::reconcilers(task, &claim).await?);
            }
        }
        for (live, listing) in std::mem::take(&mut self.holdings.taken) {
            let rival =
                Claim::on_any(&live).into_iter().find(|claim| rivals.get(claim) == Some(&true));
            let verdict = adoption::check_takeable(&live, &task.stack, &record_namespaces(task));
            match verdict.err().or(rival.map(Exclusion::OtherRelease)) {
                None => self.holdings.taken.push((live, listing)),
                Some(why) => self.holdings.left_out.push((live, why)),
            }
        }
        let catalog = task.cluster.catalog().await?;
        let mut known = BTreeSet::new();
        let is_source = |it: &Reconciler| it.as_source().as_ref() == Some(source);
        let has_any = |it: &Reconciler| {
            it.is_for_this_cluster(&task.cluster.server())
                && it.may_have_any(self.holdings.taken.iter().map(|(live, _)| &live.key), &catalog)
        };
        self.reconcilers.retain(|it| (is_source(it) || has_any(it)) && known.insert(it.0.key()));
        self.notices.extend(self.reconcilers.iter().map(Reconciler::fate));
        for reconciler in &self.reconcilers {
            let warning = |parent| {
                format!("{parent} manages {}, and may undo its suspension", reconciler.0.key())
            };
            self.notices.extend(reconciler.parent().map(warning));
        }
        Ok(())
    }

    /// Fails while a reconciler is active, and suggests the command that suspends it.
    fn check_suspended(&self, task: &Task) -> Result<(), Failure> {
        let mut active = Vec::new();
        for reconciler in &self.reconcilers {
            let Some(suspension) = reconciler.suspension() else { continue };
            task.journal.suggest(suspension.command(task.cluster.context()));
            active.push(reconciler.0.key());
        }
        if active.is_empty() {
            return Ok(());
        }
        let verdict = format!("{} would put the objects back; suspend it first", some_of(active));
        Err(Code::Blocked.because(verdict).showing(&self.notices))
    }
}
