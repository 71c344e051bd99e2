//! Reads and writes objects of any kind.

use super::request::ApiResponse;
use super::{ApiRequest, Cluster, ClusterError, none_if_404};
use http::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use slipway_policy::bundle::defined_kind;
use slipway_policy::identity::{GroupKind, KnownKind, ObjectKey, SECRET};
use slipway_policy::kubernetes::catalog::{ApiResource, Catalog, ResourceScope};
use slipway_policy::kubernetes::live::{Live, Meta};
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::removal::{ListQuery, Proof, Propagation};
use slipway_policy::stack::marks;

const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const PAGE_SIZE: usize = 500;
/// The resourceVersion that lets a list be stale, for finding what was written long before.
pub const ANY_VERSION: &str = "0";

/// The REST endpoint of one kind, in one API version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Api {
    pub kind: GroupKind,
    version: String,
    /// Fallback versions, for callers that accept any. An object can always be read in its storage
    /// version.
    other_versions: Vec<String>,
    plural: String,
    pub is_namespaced: bool,
}

impl Api {
    /// Returns the endpoint of the resource's preferred version.
    pub fn of(resource: &ApiResource) -> Self {
        Self {
            kind: resource.kind.clone(),
            version: resource.versions.first().cloned().unwrap_or_default(),
            other_versions: resource.versions.iter().skip(1).cloned().collect(),
            plural: resource.plural.clone(),
            is_namespaced: resource.scope == ResourceScope::Namespaced,
        }
    }

    pub fn find(catalog: &Catalog, kind: &GroupKind) -> Option<Self> {
        catalog.get(kind).map(Self::of)
    }

    /// Returns the endpoint of the manifest's own API version, if that is served.
    pub fn for_manifest(catalog: &Catalog, manifest: &Object) -> Option<Self> {
        let resource = catalog
            .get(&manifest.group_kind())
            .filter(|resource| resource.serves(manifest.version()))?;
        Some(Self {
            version: manifest.version().to_owned(),
            other_versions: Vec::new(),
            ..Self::of(resource)
        })
    }

    /// Returns the endpoint that a CRD defines: its storage version, or else another that it
    /// serves. This works even if discovery is too old to know the kind.
    pub fn defined_by(crd: &Object) -> Option<Self> {
        let served = crd.items("/spec/versions").iter().filter(|it| it.is_true("/served"));
        Some(Self {
            kind: defined_kind(crd)?,
            version: served.max_by_key(|it| it.is_true("/storage"))?.text("/name")?.to_owned(),
            other_versions: Vec::new(),
            plural: crd.text("/spec/names/plural")?.to_owned(),
            is_namespaced: crd.text("/spec/scope") == Some("Namespaced"),
        })
    }

    /// Returns the endpoint of a built-in kind without discovery. The kind must be `v1`, with a
    /// regular plural.
    pub fn known(kind: KnownKind) -> Self {
        let kind = GroupKind::from(kind);
        let plural = format!(
            "{}{}",
            kind.kind.to_lowercase(),
            if kind.kind.ends_with('s') { "es" } else { "s" }
        );
        let is_namespaced = !kind.is_definition() && kind.kind != "StorageClass";
        Self { kind, version: "v1".to_owned(), other_versions: Vec::new(), plural, is_namespaced }
    }

    pub fn api_version(&self) -> String {
        if self.kind.group.is_empty() {
            self.version.clone()
        } else {
            format!("{}/{}", self.kind.group, self.version)
        }
    }

    pub fn collection(&self, namespace: Option<&str>) -> String {
        let root = if self.kind.group.is_empty() { "api" } else { "apis" };
        let scope = namespace
            .filter(|_| self.is_namespaced)
            .map(|name| format!("/namespaces/{}", segment(name)));
        format!("/{root}/{}{}/{}", self.api_version(), scope.unwrap_or_default(), self.plural)
    }

    pub fn path(&self, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), segment(name))
    }

    fn request(&self, method: Method, path: impl Fn(&Self) -> String) -> ApiRequest {
        let other = |version: &String| path(&Self { version: version.clone(), ..self.clone() });
        let mut request = ApiRequest::new(method, path(self));
        request.other_paths = self.other_versions.iter().rev().map(other).collect();
        request
    }

    fn path_of(&self, key: &ObjectKey) -> String {
        self.path(key.namespace(), &key.name)
    }

    /// Fills in `apiVersion` and `kind`, which the items of a built-in kind's list lack.
    pub(super) fn with_type_meta(&self, mut object: Object) -> Object {
        if object.api_version().is_empty() {
            object.set(&["apiVersion"], self.api_version());
        }
        object.set(&["kind"], self.kind.kind.as_str());
        object
    }
}

/// Percent-encodes a name as one segment of a URL's path.
fn segment(name: &str) -> String {
    form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>().replace('+', "%20")
}

/// The namespace and the selectors that narrow a list or a watch.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Filter {
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl Filter {
    pub fn within(namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..Self::default() }
    }

    pub fn labelled(self, selector: impl Into<String>) -> Self {
        Self { labels: Some(selector.into()), ..self }
    }

    pub fn with_field(self, field: &str, value: &str) -> Self {
        let escaped = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { fields: Some(format!("{field}={escaped}")), ..self }
    }

    /// Selects the Events about the object with this UID.
    pub fn for_involved_object(self, uid: &str) -> Self {
        self.with_field("involvedObject.uid", uid)
    }

    pub(super) fn request(&self, api: &Api) -> ApiRequest {
        api.request(Method::GET, |api| api.collection(self.namespace.as_deref()))
            .listing_kind(&api.kind)
            .with_some("labelSelector", self.labels.as_ref())
            .with_some("fieldSelector", self.fields.as_ref())
    }
}

impl From<&ListQuery> for Filter {
    fn from(selector: &ListQuery) -> Self {
        let labels = selector.label.as_ref().map(|(name, value)| format!("{name}={value}"));
        Self { labels, ..Self::within(selector.namespace.as_deref()) }
    }
}

#[derive(Clone, Copy, Default)]
pub struct ApplyMode {
    pub force: bool,
    pub dry_run: bool,
}

#[derive(PartialEq)]
pub enum DeleteResponse {
    Gone,
    /// The delete was accepted, but the object is still terminating.
    Begun,
}

#[derive(Deserialize)]
struct WithMeta {
    metadata: Meta,
}

#[derive(Deserialize)]
struct ListPage<T> {
    #[serde(default)]
    metadata: Value,
    items: Option<Vec<T>>,
}

impl Cluster {
    pub(crate) async fn get(
        &self,
        api: &Api,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Object>, ClusterError> {
        none_if_404(self.send(api.request(Method::GET, |api| api.path(namespace, name))).await)?
            .map(|reply| reply.json())
            .transpose()
    }

    pub(crate) async fn get_key(
        &self,
        api: &Api,
        key: &ObjectKey,
    ) -> Result<Option<Object>, ClusterError> {
        self.get(api, key.namespace(), &key.name).await
    }

    pub(crate) async fn get_live(
        &self,
        api: &Api,
        key: &ObjectKey,
    ) -> Result<Option<Live>, ClusterError> {
        let reply = none_if_404(
            self.send(api.request(Method::GET, |api| api.path_of(key)).accepting(METADATA)).await,
        )?;
        reply.map(|reply| Ok(Live::new(&api.kind, reply.json::<WithMeta>()?.metadata))).transpose()
    }

    pub(crate) async fn list(
        &self,
        api: &Api,
        filter: &Filter,
    ) -> Result<Vec<Object>, ClusterError> {
        Ok(self.list_reduced(api, filter, |object| object).await?.0)
    }

    /// Lists objects, keeping only what `reduce` makes of each. Also returns the resourceVersion.
    pub(crate) async fn list_reduced<T>(
        &self,
        api: &Api,
        filter: &Filter,
        reduce: impl Fn(Object) -> T,
    ) -> Result<(Vec<T>, String), ClusterError> {
        let parse = |text: Box<RawValue>| match serde_json::from_str(text.get()) {
            Ok(object) => Ok(reduce(api.with_type_meta(object))),
            Err(error) => {
                Err(ClusterError::Doubt(format!("a {} cannot be read: {error}", api.kind)))
            }
        };
        self.pages(filter.request(api), None, parse).await
    }

    pub(crate) async fn list_live(
        &self,
        api: &Api,
        filter: &Filter,
    ) -> Result<Vec<Live>, ClusterError> {
        self.list_live_as_of(api, filter, None).await
    }

    /// Lists metadata that need only be as new as `version`. The server can then answer from its
    /// cache, where it would otherwise read every object of the namespace to find a few labels.
    pub(crate) async fn list_live_as_of(
        &self,
        api: &Api,
        filter: &Filter,
        version: Option<&str>,
    ) -> Result<Vec<Live>, ClusterError> {
        self.live_pages(api, filter.request(api), version).await
    }

    /// Lists metadata with only brief retries, for callers that can act on a failure.
    pub(crate) async fn list_live_with_short_retries(
        &self,
        api: &Api,
        filter: &Filter,
    ) -> Result<Vec<Live>, ClusterError> {
        self.live_pages(api, filter.request(api).with_short_retries(), None).await
    }

    /// Lists metadata in one request. Returns `None` if there are more than `most` objects.
    pub(crate) async fn list_live_if_few(
        &self,
        api: &Api,
        filter: &Filter,
        most: usize,
    ) -> Result<Option<Vec<Live>>, ClusterError> {
        let request = filter.request(api).accepting(METADATA_LIST).with("limit", most);
        let page: ListPage<WithMeta> = self.send(request.with_short_retries()).await?.json()?;
        let items =
            page.items.into_iter().flatten().map(|item| Live::new(&api.kind, item.metadata));
        Ok(page.metadata.text_or_empty("/continue").is_empty().then(|| items.collect()))
    }

    async fn live_pages(
        &self,
        api: &Api,
        request: ApiRequest,
        as_of: Option<&str>,
    ) -> Result<Vec<Live>, ClusterError> {
        let live = |item: WithMeta| Ok(Live::new(&api.kind, item.metadata));
        Ok(self.pages(request.accepting(METADATA_LIST), as_of, live).await?.0)
    }

    async fn pages<Item: DeserializeOwned, T>(
        &self,
        request: ApiRequest,
        as_of: Option<&str>,
        read: impl Fn(Item) -> Result<T, ClusterError>,
    ) -> Result<(Vec<T>, String), ClusterError> {
        let mut items = Vec::new();
        let mut token = None::<String>;
        loop {
            let request = request.clone().with("limit", PAGE_SIZE);
            let request = match (token, as_of) {
                (Some(token), _) => request.with("continue", token),
                (None, Some(version)) => request
                    .with("resourceVersion", version)
                    .with("resourceVersionMatch", "NotOlderThan"),
                (None, None) => request,
            };
            let page: ListPage<Item> = self.send(request).await?.json()?;
            for item in page.items.unwrap_or_default() {
                items.push(read(item)?);
            }
            token = page
                .metadata
                .text("/continue")
                .filter(|token| !token.is_empty())
                .map(str::to_owned);
            if token.is_none() {
                return Ok((items, page.metadata.text_or_empty("/resourceVersion").to_owned()));
            }
        }
    }

    /// Sends a server-side apply.
    pub(crate) async fn apply(
        &self,
        api: &Api,
        body: &Object,
        manager: &str,
        mode: ApplyMode,
    ) -> Result<ApiResponse, ClusterError> {
        let request = ApiRequest::new(Method::PATCH, api.path(body.namespace(), body.name()))
            .with_body("application/apply-patch+yaml", &body.0)
            .with("fieldManager", manager)
            .with_some("force", mode.force.then_some(true));
        self.send(if mode.dry_run { request.dry_run() } else { request }).await
    }

    pub(crate) async fn create(&self, api: &Api, body: &Object) -> Result<Live, ClusterError> {
        self.write(api, ApiRequest::new(Method::POST, api.collection(body.namespace())), body).await
    }

    /// Creates an object by POST as `manager`, for a server that refuses a create-only apply.
    pub(crate) async fn create_as(
        &self,
        api: &Api,
        body: &Object,
        manager: &str,
    ) -> Result<Live, ClusterError> {
        let request = ApiRequest::new(Method::POST, api.collection(body.namespace()));
        self.write(api, request.with("fieldManager", manager), body).await
    }

    pub(crate) async fn replace(&self, api: &Api, body: &Object) -> Result<Live, ClusterError> {
        self.write(api, ApiRequest::new(Method::PUT, api.path(body.namespace(), body.name())), body)
            .await
    }

    async fn write(
        &self,
        api: &Api,
        request: ApiRequest,
        body: &Object,
    ) -> Result<Live, ClusterError> {
        self.send(request.with_body("application/json", &body.0).accepting(METADATA))
            .await?
            .live(api)
    }

    pub(crate) async fn merge(
        &self,
        api: &Api,
        key: &ObjectKey,
        patch: &Value,
        manager: &str,
    ) -> Result<Live, ClusterError> {
        let request = api
            .request(Method::PATCH, |api| api.path_of(key))
            .with_body("application/merge-patch+json", patch);
        self.send(request.with("fieldManager", manager).accepting(METADATA)).await?.live(api)
    }

    /// Deletes the proof's object, if its UID and resourceVersion are still those that were judged.
    pub(crate) async fn delete(
        &self,
        api: &Api,
        proof: &Proof,
    ) -> Result<DeleteResponse, ClusterError> {
        self.send_delete(api, proof.object(), proof.propagation()).await
    }

    /// Deletes one of a record's own Secrets. It can reach nothing else, so it needs no `Proof`.
    pub(crate) async fn delete_record_part(&self, part: &Live) -> Result<(), ClusterError> {
        if !part.key.is(SECRET) || part.label(marks::RECORD_OF).is_none() {
            return Err(ClusterError::Doubt(format!("{} is not part of a record", part.key)));
        }
        self.send_delete(&Api::known(SECRET), part, Propagation::Background).await.map(drop)
    }

    async fn send_delete(
        &self,
        api: &Api,
        live: &Live,
        propagation: Propagation,
    ) -> Result<DeleteResponse, ClusterError> {
        let Some(reply) =
            none_if_404(self.send(delete_request(api, live, propagation, false)).await)?
        else {
            return Ok(DeleteResponse::Gone);
        };
        let answer: Value = reply.json()?;
        Ok(if answer.at("/metadata/deletionTimestamp").is_null() {
            DeleteResponse::Gone
        } else {
            DeleteResponse::Begun
        })
    }

    pub(crate) async fn dry_run_delete(
        &self,
        api: &Api,
        proof: &Proof,
    ) -> Result<(), ClusterError> {
        none_if_404(
            self.send(delete_request(api, proof.object(), Propagation::Background, true).dry_run())
                .await,
        )
        .map(drop)
    }
}

fn delete_request(api: &Api, live: &Live, propagation: Propagation, dry_run: bool) -> ApiRequest {
    let options = json!({
        "apiVersion": "v1",
        "kind": "DeleteOptions",
        "preconditions": {"uid": live.uid(), "resourceVersion": live.meta.resource_version},
        "propagationPolicy": propagation,
        // With a body, the server ignores the query's options.
        "dryRun": dry_run.then_some(["All"]),
    });
    api.request(Method::DELETE, |api| api.path_of(&live.key))
        .with_body("application/json", &options)
}

impl ApiResponse {
    pub(crate) fn live(&self, api: &Api) -> Result<Live, ClusterError> {
        Ok(Live::new(&api.kind, self.json::<WithMeta>()?.metadata))
    }
}
