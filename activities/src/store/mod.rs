//! Reads and writes a stack's record: one head, changed by compare-and-swap, and immutable blobs.

mod blobs;
mod staging;

pub use blobs::BlobKind;

use crate::cluster::{Api, ApiRequest, Cluster, ClusterError, Filter};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_policy::identity::{Label, NAMESPACE, ObjectKey, SECRET, StackId};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::kubernetes::refusal::Refusal;
use slipway_policy::record::{InventoryState, RecordFormatError, TransitionEffects};
use slipway_policy::stack::marks;
use slipway_policy::text::did_you_mean;

const PART: &str = "slipway.dev/record-part";
const HEAD: &str = "head";

/// The label on the head of each stack that depends on this one.
fn dependant_label(StackId { name, record_namespace }: &StackId) -> String {
    format!("{record_namespace}.depends-on.slipway.dev/{name}")
}

/// Applies these events to a copy of the head. Returns `None` if they change nothing.
pub(crate) fn changed_by(
    head: &StackHead,
    events: &[StackHeadEvent],
    now: Timestamp,
) -> Result<Option<(StackHead, TransitionEffects)>, Failure> {
    let mut changed = head.clone();
    let mut effects = TransitionEffects::default();
    for event in events {
        effects.add(changed.transition(event.clone(), now)?);
    }
    Ok((json!(changed) != json!(head)).then_some((changed, effects)))
}

/// A client for the Secrets that hold one stack's record.
#[derive(Clone)]
pub struct RecordStore {
    cluster: Cluster,
    stack: StackId,
    /// Whether the record is known to be in this namespace, so errors need not suggest another.
    is_pinned: bool,
}

/// A head as it was read, with the Secret's metadata that a compare-and-swap needs.
#[derive(Clone)]
pub struct StoredHead {
    pub head: StackHead,
    live: Live,
}

impl StoredHead {
    pub fn uid(&self) -> &str {
        self.live.uid()
    }

    /// Decodes the head in a Secret. A malformed head reads as a new one whose inventory is lost.
    fn from_secret(secret: &Object) -> Result<Self, Failure> {
        let bytes = BASE64_STANDARD.decode(secret.text_or_empty("/data/head")).unwrap_or_default();
        let head = match StackHead::decode(&bytes) {
            Ok(head) => head,
            Err(RecordFormatError::Malformed) => StackHead::new(InventoryState::Lost),
            Err(newer) => {
                return Err(Code::NewerFormat
                    .because(format!("the record {} cannot be read: {newer}", secret.key())));
            }
        };
        Ok(Self { head, live: Live::of(secret) })
    }
}

impl RecordStore {
    pub fn new(cluster: &Cluster, stack: &StackId) -> Self {
        Self { cluster: cluster.for_record(), stack: stack.clone(), is_pinned: false }
    }

    pub(crate) fn pinned(self, is_pinned: bool) -> Self {
        Self { is_pinned, ..self }
    }

    /// Lists every stack in a record namespace, each with its head or with why that cannot be read.
    pub async fn all(
        cluster: &Cluster,
        namespace: &Label,
    ) -> Result<Vec<(String, Result<StoredHead, Failure>)>, Failure> {
        let filter = Filter::within(Some(namespace.as_str())).labelled(format!("{PART}={HEAD}"));
        let secrets = cluster
            .list(&Api::known(SECRET), &filter)
            .await
            .map_err(|error| error.into_failure(format!("list the records in {namespace}")))?;
        let named = |secret: &Object| {
            (
                secret.label(marks::RECORD_OF).unwrap_or_default().to_owned(),
                StoredHead::from_secret(secret),
            )
        };
        Ok(secrets.iter().map(named).collect())
    }

    /// Finds the existing stacks that depend on this one. An account that may not list Secrets in
    /// all namespaces finds only those of its own record namespace.
    pub(crate) async fn dependants(&self) -> Result<Dependants, Failure> {
        let list = async |namespace| {
            let labels = format!("{PART}={HEAD},{}", dependant_label(&self.stack));
            self.cluster
                .list_live(&Api::known(SECRET), &Filter::within(namespace).labelled(labels))
                .await
        };
        let (heads, is_complete) = match list(None).await {
            Err(error) if error.has_code(403) => (list(self.namespace()).await, false),
            listed => (listed, true),
        };
        let heads =
            heads.map_err(|error| error.into_failure("look for stacks that depend on this one"))?;
        let stack_of = |head: &Live| {
            let name = head.label(marks::RECORD_OF)?.parse().ok()?;
            Some(StackId { name, record_namespace: head.key.namespace()?.parse().ok()? })
        };
        let stacks = heads.iter().filter_map(stack_of).filter(|it| *it != self.stack).collect();
        Ok(Dependants { stacks, is_complete })
    }

    /// Returns a "did you mean" hint that names a similar stack, or an empty string.
    pub(crate) async fn similar_name(&self) -> String {
        let filter = Filter::within(self.namespace()).labelled(format!("{PART}={HEAD}"));
        let heads = self.cluster.list_live_with_short_retries(&Api::known(SECRET), &filter).await;
        let names = heads.iter().flatten().filter_map(|head| head.label(marks::RECORD_OF));
        let own = self.stack.name.as_str();
        did_you_mean(own, names.filter(|name| *name != own)).unwrap_or_default()
    }

    fn namespace(&self) -> Option<&str> {
        Some(self.stack.record_namespace.as_str())
    }

    fn head_name(&self) -> String {
        format!("slipway.{}", self.stack.name)
    }

    /// Turns a failed request for the record into a failure, with a hint if a permission is
    /// missing.
    pub(crate) fn failed(&self, verb: &str, error: ClusterError) -> Failure {
        let right = error.refusal().and_then(Refusal::missing_permission);
        let mut hint =
            right.map(|it| format!("; it takes the right to {it} there")).unwrap_or_default();
        if error.has_code(403) && !self.is_pinned {
            hint += "; --record-namespace names another place for it";
        }
        error.into_failure(format!(
            "{verb} the record of stack {} in namespace {}{hint}",
            self.stack.name, self.stack.record_namespace
        ))
    }

    fn secret(&self, name: &str, part: &str, key: &str, bytes: &[u8]) -> Object {
        Object(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "namespace": self.namespace(), "labels": {marks::RECORD_OF: self.stack.name, PART: part}},
            "type": "slipway.dev/record",
            "data": {key: BASE64_STANDARD.encode(bytes)},
        }))
    }

    fn head_secret(&self, head: &StackHead) -> Object {
        let mut secret =
            self.secret(&self.head_name(), HEAD, HEAD, json!(head).to_string().as_bytes());
        for needed in &head.depends_on() {
            let label = dependant_label(&self.stack.resolve(needed));
            secret.set(&["metadata", "labels", &label], "true");
        }
        secret
    }

    pub async fn read(&self) -> Result<Option<StoredHead>, Failure> {
        let secret =
            self.cluster.get(&Api::known(SECRET), self.namespace(), &self.head_name()).await;
        secret
            .map_err(|error| self.failed("read", error))?
            .as_ref()
            .map(StoredHead::from_secret)
            .transpose()
    }

    /// Creates the head, and the record namespace if needed. If someone else has just created the
    /// head, returns theirs.
    pub async fn create(&self, inventory: InventoryState) -> Result<StoredHead, Failure> {
        let head = StackHead::new(inventory);
        loop {
            match self.cluster.create(&Api::known(SECRET), &self.head_secret(&head)).await {
                Ok(live) => return Ok(StoredHead { head, live }),
                Err(error) if error.has_code(409) => {}
                Err(error) if error.has_code(404) => self.create_namespace().await?,
                Err(error) => return Err(self.failed("create", error)),
            }
            if let Some(stored) = self.read().await? {
                return Ok(stored);
            }
        }
    }

    /// Returns the record namespace's UID, or `None` if that does not exist yet or cannot be read.
    pub async fn namespace_uid(&self) -> Option<String> {
        let key = ObjectKey::of(NAMESPACE, None, self.stack.record_namespace.as_str());
        Some(self.cluster.get_live(&Api::known(NAMESPACE), &key).await.ok()??.meta.uid)
    }

    async fn create_namespace(&self) -> Result<(), Failure> {
        let namespace = Object(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace()}}),
        );
        match self.cluster.create(&Api::known(NAMESPACE), &namespace).await {
            Err(error) if !error.has_code(409) => Err(self.failed("create", error)),
            _ => Ok(()),
        }
    }

    /// Replaces the head by compare-and-swap. Returns `None` if it has changed or gone since
    /// `read`.
    pub(crate) async fn compare_and_swap(
        &self,
        read: &StoredHead,
        head: StackHead,
    ) -> Result<Option<StoredHead>, Failure> {
        let mut secret = self.head_secret(&head);
        secret.set(&["metadata", "uid"], read.uid());
        secret.set(&["metadata", "resourceVersion"], read.live.meta.resource_version.as_str());
        match self.cluster.replace(&Api::known(SECRET), &secret).await {
            Ok(live) => Ok(Some(StoredHead { head, live })),
            Err(error) if error.has_code(409) || error.has_code(404) => Ok(None),
            Err(error) => Err(self.failed("write", error)),
        }
    }

    /// Dry-runs an update and a create of the head, and returns the refusal if an admission webhook
    /// that is down blocks either.
    pub(crate) async fn refusal_of_writes(&self, read: &StoredHead) -> Option<Refusal> {
        let api = Api::known(SECRET);
        let body = self.head_secret(&read.head);
        let update = ApiRequest::put(api.path(self.namespace(), body.name()), &body.0);
        for request in [update, ApiRequest::post(api.collection(self.namespace()), &body.0)] {
            if let Err(ClusterError::Refused(refusal)) = self.cluster.send(request.dry_run()).await
                && refusal.is_webhook_down()
            {
                return Some(refusal);
            }
        }
        None
    }

    /// Applies events to the head without taking the lock. Does nothing if there is no head.
    pub(crate) async fn update_without_lock(
        &self,
        events: impl IntoIterator<Item = StackHeadEvent>,
    ) -> Result<TransitionEffects, Failure> {
        let events = Vec::from_iter(events);
        let mut all_effects = TransitionEffects::default();
        while let Some(stored) = self.read().await?
            && let Some((head, effects)) = changed_by(&stored.head, &events, self.cluster.now())?
        {
            all_effects.add(effects);
            if self.compare_and_swap(&stored, head).await?.is_some() {
                break;
            }
        }
        Ok(all_effects)
    }

    /// Deletes the head. Returns false if it has changed since it was read.
    pub(crate) async fn delete_head(&self, read: &StoredHead) -> Result<bool, Failure> {
        match self.cluster.delete_record_part(&read.live).await {
            Err(error) if error.has_code(409) => Ok(false),
            other => other.map(|()| true).map_err(|error| self.failed("remove", error)),
        }
    }
}

/// The stacks that depend on a given stack.
pub(crate) struct Dependants {
    pub stacks: Vec<StackId>,
    /// Whether every namespace could be searched, and not only the stack's record namespace.
    pub is_complete: bool,
}
