//! Saying what is in the way of an object that does not go.

use super::Removal;
use super::contents::list_all;
use crate::cluster::{Api, Error, Filter};
use slipway_contract::input::Release;
use slipway_contract::item::{Action, Finalizer, Item};
use slipway_policy::identity::{CRD, JOB, NAMESPACE, POD, REPLICA_SET, RGD};
use slipway_policy::inventory::Known;
use slipway_policy::kro::hang::{self, Cure};
use slipway_policy::kro::{self, graph};
use slipway_policy::lineage;
use slipway_policy::live::Live;
use slipway_policy::object::Fields;
use slipway_policy::period::Period;
use slipway_policy::record::Verb;
use slipway_policy::text::{quoted, some_of};
use std::collections::BTreeSet;

const MOST_BLOCKERS: usize = 40;

impl Removal<'_> {
    pub(super) async fn report_stuck(&mut self, objects: Vec<Live>) {
        for live in self.with_their_blockers(&objects).await.into_iter().take(MOST_BLOCKERS) {
            let item = self.blocker(&live, "").await;
            self.block(item);
        }
    }

    /// The objects, and whatever within or beneath them has yet to go.
    pub(super) async fn with_their_blockers(&self, objects: &[Live]) -> Vec<Live> {
        let mut all = objects.to_vec();
        for live in objects.iter().take(MOST_BLOCKERS) {
            all.extend(
                self.beneath(live)
                    .await
                    .unwrap_or_default()
                    .into_iter()
                    .filter(Live::is_terminating),
            );
        }
        let mut seen = BTreeSet::new();
        all.retain(|live| seen.insert(live.uid().to_owned()));
        all
    }

    async fn beneath(&self, live: &Live) -> Result<Vec<Live>, Error> {
        let cluster = &self.task.cluster;
        let defined = self
            .inventory
            .get(&live.key)
            .and_then(|entry| Api::find(&self.catalog, entry.defines.as_ref()?));
        let kinds = match &live.key {
            key if key.is(NAMESPACE) => {
                return Ok(list_all(self.task, &self.catalog, &key.name).await.0);
            }
            key if key.is(CRD) => {
                return if let Some(api) = defined {
                    cluster.list_live(&api, &Filter::default()).await
                } else {
                    Ok(Vec::new())
                };
            }
            key if key.is(RGD) => vec![kro::GRAPH_REVISION],
            _ if kro::is_instance(live) => {
                return Ok(crate::family::children(cluster, &self.catalog, live)
                    .await?
                    .into_iter()
                    .map(|child| child.live)
                    .collect());
            }
            _ if live.meta.finalizers.iter().any(|name| name == "foregroundDeletion") => {
                vec![REPLICA_SET, JOB, POD]
            }
            _ => Vec::new(),
        };
        let mut nearby = Vec::new();
        for api in kinds
            .into_iter()
            .filter_map(|kind| Api::find(&self.catalog, &kind.into()))
            .collect::<Vec<_>>()
        {
            nearby.extend(cluster.list_live(&api, &Filter::within(live.key.namespace())).await?);
        }
        let mut family = BTreeSet::from([live.uid().to_owned()]);
        lineage::add_descendants(&mut family, &nearby);
        nearby.retain(|other| family.contains(other.uid()));
        Ok(nearby)
    }

    /// Names what holds the object, who put it there and since when, and suggests the way out.
    pub(super) async fn blocker(&self, live: &Live, lead: &str) -> Item {
        let finalizers: Vec<Finalizer> = live
            .meta
            .finalizers
            .iter()
            .map(|name| Finalizer { name: name.clone(), set_by: live.setters_of(name) })
            .collect();
        let named = |finalizer: &Finalizer| match finalizer.set_by.as_slice() {
            [] => finalizer.name.clone(),
            managers => format!("{} (set by {})", finalizer.name, managers.join(", ")),
        };
        let since = live.meta.deletion_timestamp;
        let hung = since.map(|since| {
            format!("terminating for {}", Period::between(since, self.task.cluster.now()).rounded())
        });
        let mut parts: Vec<String> =
            Some(lead.to_owned()).filter(|lead| !lead.is_empty()).into_iter().chain(hung).collect();
        parts.extend(
            (!finalizers.is_empty())
                .then(|| format!("finalizers: {}", some_of(finalizers.iter().map(named)))),
        );
        let (cause, may_release) = self.cause(live).await.unwrap_or((Vec::new(), true));
        parts.extend(cause);
        if parts.is_empty() {
            parts.push("its owner is gone, but it has not been collected".to_owned());
        }
        for name in live
            .meta
            .finalizers
            .iter()
            .filter(|_| may_release && live.awaits_operator() && self.verb == Verb::Teardown)
        {
            let release = Release { object: (&live.key).into(), finalizer: name.clone() };
            self.task
                .journal
                .suggest(self.task.target.command("teardown", &[&"--release-finalizer", &release]));
        }
        Item {
            finalizers,
            terminating_since: since,
            ..Action::Blocked.on_live(live).because(parts.join("; "))
        }
    }

    /// A namespace's own conditions, or why kro hangs; and whether releasing a finalizer is the cure.
    async fn cause(&self, live: &Live) -> Option<(Vec<String>, bool)> {
        let is_instance = kro::is_instance(live) && live.is_terminating();
        let api = Api::find(&self.catalog, &live.key.kind)
            .filter(|_| is_instance || live.key.is(NAMESPACE))?;
        let object = self.task.cluster.get_key(&api, &live.key).await.ok()??;
        if !is_instance {
            let raised = object
                .items("/status/conditions")
                .iter()
                .filter(|condition| condition["status"] == "True");
            return Some((
                raised
                    .map(|condition| {
                        format!(
                            "{}: {}",
                            condition.text_or_empty("/type"),
                            condition.text_or_empty("/message")
                        )
                    })
                    .collect(),
                true,
            ));
        }
        let rgds = self
            .task
            .cluster
            .list(&Api::find(&self.catalog, &RGD.into())?, &Filter::default())
            .await
            .ok()?;
        let remaining: Vec<Known> =
            self.beneath(live).await.ok()?.iter().map(Known::from).collect();
        let Some(hang) =
            hang::diagnose(&object, graph::defining(&rgds, &live.key.kind), &remaining)
        else {
            return Some((
                vec![format!(
                    "kro waits for its children: {}",
                    some_of(remaining.iter().map(|child| &child.key))
                )],
                false,
            ));
        };
        let kubectl = format!("kubectl --context {}", quoted(self.task.cluster.context()));
        match hang.cure {
            Cure::RestoreRgd => {
                self.task.journal.suggest(format!("{kubectl} apply --server-side -f RGD.yaml"))
            }
            Cure::MendSpec => {
                let namespace = live
                    .key
                    .namespace()
                    .map(|name| format!(" -n {}", quoted(name)))
                    .unwrap_or_default();
                self.task.journal.suggest(format!(
                    "{kubectl}{namespace} edit {} {}",
                    quoted(&live.key.kind),
                    quoted(&live.key.name)
                ));
            }
            Cure::ReleaseFinalizer => {}
        }
        Some((vec![format!("likely cause: {}", hang.cause)], hang.cure == Cure::ReleaseFinalizer))
    }
}
