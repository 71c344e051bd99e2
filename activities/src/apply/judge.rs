//! What applying one object would do, by a server-side dry run.

use super::change::{Change, Ruling, Write};
use super::kro_edit;
use super::preflight::Preflight;
use super::write::{creating, updating};
use crate::cluster::{Api, ApplyMode, Error, Request};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::item::Action;
use slipway_policy::apply::diff;
use slipway_policy::apply::{Standing, describe_conflicts, excuse, handover};
use slipway_policy::catalog::Catalog;
use slipway_policy::identity::{NAMESPACE, ObjectKey, SECRET};
use slipway_policy::inventory::{Fingerprint, Inventory, Origin};
use slipway_policy::live::Live;
use slipway_policy::marks;
use slipway_policy::object::{Fields, Object};
use slipway_policy::refusal::Refusal;
use slipway_policy::text::{Redactor, some_of};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use tracing::Instrument;

/// For someone else's webhook that is restarting.
const WEBHOOK_PATIENCE: Duration = Duration::from_secs(30);

pub struct Judge<'j, 'a> {
    pub preflight: &'j Preflight<'a>,
    pub catalog: &'j Catalog,
    pub inventory: &'j Inventory,
    /// The objects that are still to be written.
    pending: Vec<&'a ObjectKey>,
    /// The definitions among them that do not exist yet.
    absent: BTreeSet<&'a ObjectKey>,
}

/// A dry run that was turned down, or that could not be had.
enum Setback {
    Refusal(Refusal),
    Failure(Failure),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) if refusal.code != 429 => Self::Refusal(refusal),
            other => Self::Failure(other.during("check the bundle against the cluster")),
        }
    }
}

impl<'j, 'a> Judge<'j, 'a> {
    pub fn new(
        preflight: &'j Preflight<'a>,
        catalog: &'j Catalog,
        inventory: &'j Inventory,
        changes: &[Change<'a>],
    ) -> Self {
        let open =
            || changes.iter().filter(|change| !matches!(change.ruling, Ruling::Unchanged(_)));
        let absent = open().filter(|change| {
            change.key.kind.is_definition() && change.live.is_none() && change.doubt.is_none()
        });
        Self {
            preflight,
            catalog,
            inventory,
            pending: open().map(|change| change.key).collect(),
            absent: absent.map(|change| change.key).collect(),
        }
    }

    pub async fn rule(&self, change: &mut Change<'a>) -> Result<(), Failure> {
        let (span, began) = (change.span("check"), Instant::now());
        change.ruling = loop {
            let refusal = match Box::pin(self.rehearse(change)).instrument(span.clone()).await {
                Ok(ruling) => break ruling,
                Err(Setback::Failure(failure)) => return Err(failure),
                Err(Setback::Refusal(refusal)) => refusal,
            };
            let ruling = self.weigh(change, &refusal);
            if !(matches!(ruling, Ruling::Refused(_))
                && refusal.is_webhook_down()
                && began.elapsed() < WEBHOOK_PATIENCE)
            {
                break ruling;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        };
        self.preflight.task.journal.advance(1);
        Ok(())
    }

    fn unverified(
        &self,
        change: &Change<'a>,
        awaits: Vec<&'a ObjectKey>,
        why: String,
    ) -> Ruling<'a> {
        let action = match change.live.as_ref().map(|live| self.preflight.applier.standing(live)) {
            None => Action::Create,
            Some(Standing::Ours) => Action::Update,
            Some(_) => Action::Adopt,
        };
        Ruling::Unverified { action, awaits, why }
    }

    async fn rehearse(&self, change: &mut Change<'a>) -> Result<Ruling<'a>, Setback> {
        let Preflight { bundle, definers, expected, .. } = self.preflight;
        let api = Api::for_manifest(self.catalog, change.manifest);
        let lacking = |key: &&ObjectKey| match key.is(NAMESPACE) {
            true => self.absent.contains(key),
            false => api.is_none() || (self.absent.contains(key) && change.live.is_none()),
        };
        let awaits: Vec<&ObjectKey> =
            bundle.definitions_for(change.key, definers).into_iter().filter(lacking).collect();
        if let Some(live) = &change.live
            && let Some(refusal) = self.bar_to_claiming(change.manifest, live)
        {
            return Ok(Ruling::Refused(refusal));
        }
        match api {
            _ if !awaits.is_empty() => Ok(self.unverified(
                change,
                awaits.clone(),
                format!("it can be checked once {} is there", some_of(awaits)),
            )),
            _ if change.leaving.is_some() => Ok(self.unverified(
                change,
                vec![change.key],
                "a namesake is being deleted, and will be waited out".to_owned(),
            )),
            None if !expected.is_empty() => Ok(self.unverified(
                change,
                Vec::new(),
                "another stack of the batch brings its kind".to_owned(),
            )),
            None => Ok(Ruling::Refused(Code::InvalidInput.because(format!(
                "the cluster does not serve this kind in {}",
                change.manifest.api_version()
            )))),
            Some(api) if change.live.is_some() => self.rehearse_update(&api, change).await,
            Some(api) => {
                self.dry_run(&api, &creating(&self.preflight.applier, change.manifest), false)
                    .await?;
                let was_there =
                    self.inventory.get(change.key).is_some_and(|entry| entry.applied.is_some());
                Ok(Ruling::Write(Write::plain(
                    Action::Create,
                    if was_there { "it had been deleted" } else { "" },
                )))
            }
        }
    }

    fn bar_to_claiming(&self, manifest: &Object, live: &Live) -> Option<Failure> {
        let applier = &self.preflight.applier;
        let dissenters = if live.key.kind.is_definition() {
            applier.dissenting_holders(manifest, live)
        } else {
            Vec::new()
        };
        let message = match applier.standing(live) {
            Standing::Foreign(other) if !applier.take_over => {
                format!(
                    "it belongs to stack {} (record namespace {}); --take-over moves it to this stack",
                    other.name, other.record_namespace
                )
            }
            _ if dissenters.is_empty() => return None,
            _ => format!(
                "conflict with stack {}, which declares it with different contents; to upgrade it, deploy one stack with --force-conflicts and then the others",
                some_of(dissenters.iter().map(|stack| &stack.name))
            ),
        };
        Some(Code::Conflict.because(message))
    }

    async fn dry_run(&self, api: &Api, body: &Object, force: bool) -> Result<Object, Error> {
        let Preflight { task, applier, .. } = self.preflight;
        let reply = task
            .cluster
            .apply(api, body, &applier.manager, ApplyMode { force, dry_run: true })
            .await?;
        super::write::pass_on_warnings(task, body, &reply.warnings);
        reply.json()
    }

    async fn rehearse_update(
        &self,
        api: &Api,
        change: &mut Change<'a>,
    ) -> Result<Ruling<'a>, Setback> {
        let Preflight { task, applier, .. } = self.preflight;
        let Some(current) = task.cluster.get_key(api, change.key).await? else {
            return Ok(Ruling::Stale);
        };
        let live = Live::of(&current);
        if !change.live.as_ref().is_some_and(|seen| super::write::is_as_seen(applier, seen, &live))
        {
            return Ok(Ruling::Stale);
        }
        change.live = Some(live.clone());
        let needs_handover = handover::managed_fields(applier, change.manifest, &current).is_some();
        let body =
            handover::rehearsal_body(&updating(applier, change.manifest, &live, None), &current);
        let (mut result, mut reason) = (self.dry_run(api, &body, false).await, String::new());
        let contested = result
            .as_ref()
            .err()
            .and_then(Error::refusal)
            .map(Refusal::contested)
            .unwrap_or_default();
        if applier.may_force(&contested, &handover::inherited_managers(applier, &live)) {
            result = self.dry_run(api, &body, true).await;
            reason = if applier.force_conflicts {
                format!("forced: {}", describe_conflicts(&contested))
            } else {
                reason
            };
        }
        let mut result = match result {
            Err(Error::Refused(refusal)) if refusal.is_immutable() => {
                return self.rehearse_replace(api, change, &live, &refusal).await;
            }
            // The fields that clash may be the very ones which the handover lets go of.
            Err(error) if error.has_code(422) && needs_handover => {
                self.rehearse_overwrite(api, body, &live).await.map_err(|_| error)?
            }
            other => other?,
        };
        let holds_plain_text =
            change.key.is(SECRET) && live.annotation(marks::LAST_APPLIED).is_some();
        if !needs_handover && diff::is_no_op(&current, &result, &applier.manager) {
            return Ok(match holds_plain_text {
                true => Ruling::Write(Write::plain(
                    Action::Update,
                    "its last-applied annotation is removed",
                )),
                false => Ruling::Unchanged(Some(Fingerprint::of(
                    &change.digest,
                    &live,
                    &applier.manager,
                ))),
            });
        }
        handover::foresee(applier, change.manifest, &current, &mut result);
        if let Some(refusal) =
            kro_edit::check(self, &current, &result).await.map_err(Setback::Failure)?
        {
            return Ok(Ruling::Refused(refusal));
        }
        let changes = diff::changes(&current, &result);
        let (action, about) = self.describe(&live, changes.is_empty());
        let reason = [about, reason]
            .into_iter()
            .filter(|text| !text.is_empty())
            .collect::<Vec<_>>()
            .join("; ");
        Ok(Ruling::Write(Write {
            action,
            reason,
            changes,
            managers: contested
                .into_iter()
                .map(|one| one.manager)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            needs_handover,
        }))
    }

    fn describe(&self, live: &Live, is_same: bool) -> (Action, String) {
        let Preflight { task, applier, .. } = self.preflight;
        let sharers = marks::other_holders(live, &task.stack);
        match applier.standing(live) {
            Standing::Ours => (
                Action::Update,
                if is_same { "only the ownership of fields changes" } else { "" }.to_owned(),
            ),
            Standing::Foreign(other) => {
                (Action::Adopt, format!("taken over from stack {}", other.name))
            }
            Standing::Unclaimed if !sharers.is_empty() => (
                Action::Adopt,
                format!("shared with stack {}", some_of(sharers.iter().map(|stack| &stack.name))),
            ),
            Standing::Unclaimed => {
                if let Some(release) = handover::helm_release(live) {
                    task.journal.warn(format!("{} is part of the Helm release {release}: `helm uninstall` would still delete it", live.key));
                }
                (Action::Adopt, "it existed, and belonged to no stack".to_owned())
            }
        }
    }

    async fn rehearse_overwrite(
        &self,
        api: &Api,
        mut body: Object,
        live: &Live,
    ) -> Result<Object, Error> {
        body.set(&["metadata", "resourceVersion"], live.meta.resource_version.as_str());
        let request = Request::new(http::Method::PUT, api.path(body.namespace(), body.name()))
            .sending("application/json", &body.0);
        self.preflight
            .task
            .cluster
            .send(request.with("fieldManager", &self.preflight.applier.manager).dry_run())
            .await?
            .json()
    }

    /// The replacement is checked under another name, so that a bad one never costs the old object.
    async fn rehearse_replace(
        &self,
        api: &Api,
        change: &Change<'a>,
        live: &Live,
        refusal: &Refusal,
    ) -> Result<Ruling<'a>, Setback> {
        let applier = &self.preflight.applier;
        let fields = some_of(refusal.fields().into_iter().collect::<BTreeSet<_>>());
        if let Some(bar) =
            applier.bar_to_replacing(change.manifest, self.inventory.get(change.key), live)
        {
            return Ok(Ruling::Refused(Code::Immutable.because(format!(
                "{fields} is immutable; {bar}. The server said: {}",
                quoting(change.manifest, refusal)
            ))));
        }
        let mut stand_in = creating(applier, change.manifest);
        stand_in.set(&["metadata", "name"], format!("s{}", change.digest.short(12)));
        match self.dry_run(api, &stand_in, false).await {
            // The old object still holds its share of the quota, and its ports.
            Err(Error::Refused(other))
                if other.says("exceeded quota") || other.says("already allocated") => {}
            other => drop(other?),
        }
        Ok(Ruling::Write(Write::plain(Action::Replace, format!("{fields} is immutable"))))
    }

    /// Whether a refusal stands, or only shows that something else in the bundle must come first.
    fn weigh(&self, change: &Change<'a>, refusal: &Refusal) -> Ruling<'a> {
        let Preflight { bundle, expected, .. } = self.preflight;
        let awaits = excuse::awaited(change.manifest, refusal, bundle, &self.pending);
        let home = change.key.namespace().map(|name| ObjectKey::of(NAMESPACE, None, name));
        let is_bare = ["/metadata/labels", "/metadata/annotations"]
            .iter()
            .all(|at| change.manifest.at(at).is_null());
        let is_held = self
            .inventory
            .get(change.key)
            .is_some_and(|entry| entry.origin == Origin::Created && entry.applied.is_some());
        match &change.doubt {
            Some(doubt) if refusal.is_stale() => Ruling::Refused(
                Code::Denied.because(format!("it exists, but cannot be read: {doubt}")),
            ),
            _ if refusal.is_stale() => Ruling::Stale,
            _ if !awaits.is_empty() || excuse::backend_namespace(refusal, bundle).is_some() => {
                self.unverified(change, awaits, quoting(change.manifest, refusal))
            }
            _ if refusal.code == 404 && home.is_some_and(|home| expected.contains(&home)) => self
                .unverified(
                    change,
                    Vec::new(),
                    "another stack of the batch brings its namespace".to_owned(),
                ),
            // A namespace's own admin may not mark it, and a bare manifest asks only that it exist.
            _ if change.key.is(NAMESPACE)
                && refusal.says("cannot patch")
                && is_bare
                && change.live.is_some()
                && !is_held =>
            {
                Ruling::Unchanged(None)
            }
            _ => Ruling::Refused(refused(change.manifest, refusal)),
        }
    }
}

/// The server's words, without any value of the Secret that they are about.
pub fn quoting(manifest: &Object, refusal: &Refusal) -> String {
    Redactor::strict(manifest).clean(&refusal.message)
}

pub fn refused(manifest: &Object, refusal: &Refusal) -> Failure {
    let (contested, said) = (refusal.contested(), quoting(manifest, refusal));
    match refusal {
        _ if !contested.is_empty() => Code::Conflict.because(format!(
            "{}; --force-conflicts takes the fields",
            describe_conflicts(&contested)
        )),
        _ if refusal.is_denial() => Code::Denied.because(said),
        _ if refusal.is_brief() => Code::Unavailable.because(said),
        _ if refusal.code == 404 && refusal.says("namespaces \"") => Code::InvalidInput
            .because(format!("{said}; declare it, or give -n with --create-namespace")),
        _ => Code::InvalidInput.because(said),
    }
}
