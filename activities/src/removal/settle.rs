//! The fate of one object. If it changes between the verdict and the write, it is judged again.

use super::Removal;
use crate::cluster::{Api, Deletion, Error};
use crate::concurrently::concurrently;
use crate::task::object_span;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::apply::handover::departure;
use slipway_policy::identity::{CRD, GroupKind, NAMESPACE, RGD};
use slipway_policy::kro::is_ghost;
use slipway_policy::live::Live;
use slipway_policy::marks;
use slipway_policy::removal::{Hold, Propagation, lets_go, may_delete};
use std::collections::BTreeMap;
use tracing::Instrument;

const MOST_TRIES: usize = 30;

pub enum Fate {
    /// With the occupants that go with it, if it is a namespace.
    Deleted {
        live: Box<Live>,
        is_gone: bool,
        occupants: Vec<Live>,
    },
    Vanished,
    Kept {
        hold: Hold,
        is_let_go: bool,
    },
    Denied(String),
    /// These had to go first, and the time ran out.
    Awaiting(Vec<Live>),
}

/// What the gates of a definition say.
pub enum Clearance {
    /// With these occupants.
    Go(Vec<Live>),
    Stay(Hold),
    Awaiting(Vec<Live>),
}

/// Why deletes of a kind in a namespace would be denied.
pub type Denials = BTreeMap<(GroupKind, Option<String>), String>;

impl Removal<'_> {
    pub(super) async fn settle(&self, live: &Live, denied: &Denials) -> Result<Fate, Failure> {
        let fate = Box::pin(self.settle_afresh(live.clone(), denied))
            .instrument(object_span("delete", &live.key))
            .await;
        self.task.journal.advance(1);
        fate
    }

    async fn settle_afresh(&self, mut live: Live, denied: &Denials) -> Result<Fate, Failure> {
        let key = live.key.clone();
        let api = self.api(&key.kind)?;
        for _ in 0..MOST_TRIES {
            let result = match self.clearance(&live, true).await? {
                Clearance::Awaiting(objects) => return Ok(Fate::Awaiting(objects)),
                Clearance::Stay(hold) => self.keep(&api, &live, hold).await,
                Clearance::Go(occupants) => {
                    match denied.get(&(key.kind.clone(), key.namespace.clone())) {
                        Some(why) => return Ok(Fate::Denied(why.clone())),
                        None => self.delete(&api, &live).await.map(|is_gone| Fate::Deleted {
                            live: Box::new(live.clone()),
                            is_gone,
                            occupants,
                        }),
                    }
                }
            };
            match result {
                Err(error) if error.has_code(409) || error.has_code(404) => {}
                Err(Error::Refused(refusal))
                    if !refusal.is_brief() || refusal.is_webhook_down() =>
                {
                    return Ok(Fate::Denied(refusal.message));
                }
                other => return other.map_err(|error| error.during(format!("delete {key}"))),
            }
            match self
                .task
                .cluster
                .get_live(&api, &key)
                .await
                .map_err(|error| error.during(format!("read {key}")))?
            {
                Some(current) => live = current,
                None => return Ok(Fate::Vanished),
            }
        }
        Err(Code::Unavailable
            .because(format!("{key} changed each time that it was about to be deleted")))
    }

    pub(super) fn api(&self, kind: &GroupKind) -> Result<Api, Failure> {
        Api::find(&self.catalog, kind).ok_or_else(|| {
            Code::Unavailable.because(format!("the kind {kind} is no longer served"))
        })
    }

    /// `may_wait` for descendants of what has been deleted.
    pub(super) async fn clearance(
        &self,
        live: &Live,
        may_wait: bool,
    ) -> Result<Clearance, Failure> {
        let proof = self
            .inventory
            .get(&live.key)
            .map_or(Err(Hold::Namesake), |entry| may_delete(&self.task.stack, entry, live));
        let approval = (!self.is_approved(live) && !is_ghost(live)).then_some(Hold::NotApproved);
        if let Some(hold) = proof
            .err()
            .or_else(|| self.holds.get(&live.key).filter(|_| !live.is_terminating()).cloned())
            .or(approval)
        {
            return Ok(Clearance::Stay(hold));
        }
        match &live.key {
            _ if live.is_terminating() => Ok(Clearance::Go(Vec::new())),
            key if key.is(NAMESPACE) => {
                self.clear_namespace(live, may_wait && !self.is_preview()).await
            }
            key if key.is(RGD) || key.is(CRD) => self.clear_kind_definition(live).await,
            _ => Ok(Clearance::Go(Vec::new())),
        }
    }

    /// Returns whether it is certainly gone. Of custom resources and definitions, only a 404 says so.
    pub(super) async fn delete(&self, api: &Api, live: &Live) -> Result<bool, Error> {
        if live.is_terminating() {
            return Ok(false);
        }
        if self.is_preview() {
            return Ok(true);
        }
        let is_podless = self.podless.get(live.uid()) == Some(&live.meta.resource_version);
        let propagation =
            if is_podless { Propagation::Background } else { Propagation::of(&api.kind) };
        let deletion = self.task.cluster.delete_with(api, live, propagation).await?;
        Ok(deletion == Deletion::Gone
            && live.key.kind.is_built_in()
            && !live.key.kind.is_definition())
    }

    async fn keep(&self, api: &Api, live: &Live, hold: Hold) -> Result<Fate, Error> {
        let stack = &self.task.stack;
        let is_let_go = self.escapes.forget
            || self
                .inventory
                .get(&live.key)
                .is_none_or(|entry| lets_go(&hold, entry, &self.inventory, self.verb));
        let is_marked =
            marks::belongs_to(live, stack) || marks::labelled_stack(live).as_ref() == Some(stack);
        if is_let_go && is_marked && !self.is_preview() {
            let leaving = departure(stack, live);
            match self.task.cluster.merge(api, &live.key, &leaving.patch, &leaving.manager).await {
                Err(Error::Refused(refusal)) if refusal.is_denial() => {
                    self.task.journal.warn(format!(
                        "{} keeps the stack's marks, until a teardown may remove them: {refusal}",
                        live.key
                    ))
                }
                other => drop(other?),
            }
        }
        Ok(Fate::Kept { hold, is_let_go })
    }

    /// In a preview, one dry run for each kind and namespace tells where RBAC would say no.
    pub(super) async fn foresee_denials(&self, group: &[Live]) -> Denials {
        let leaving = group.iter().filter(|live| self.is_preview() && self.may_go(live));
        let samples: BTreeMap<_, _> = leaving
            .filter_map(|live| {
                Some((
                    (live.key.kind.clone(), live.key.namespace.clone()),
                    (self.api(&live.key.kind).ok()?, live),
                ))
            })
            .collect();
        let results = concurrently(
            samples.values().map(|(api, live)| self.task.cluster.rehearse_delete(api, live)),
        )
        .await;
        let denial = |(place, result): (_, Result<(), Error>)| {
            Some((
                place,
                result
                    .err()?
                    .refusal()
                    .filter(|refusal| refusal.says("cannot delete"))?
                    .message
                    .clone(),
            ))
        };
        samples.into_keys().zip(results).filter_map(denial).collect()
    }
}
