//! A small blocking Kubernetes client. It shares no code with the product's, so that it can check
//! the product's work.

mod access;
mod discovery;

pub use access::{Access, CONTEXT, kubeconfig};
pub use discovery::Resource;

use crate::wait::{WAIT_TIMEOUT, until};
use anyhow::{Context, Result, bail, ensure};
use http::Method;
use reqwest::blocking::{Client, ClientBuilder, RequestBuilder};
use serde_json::{Value, json};
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::manifest::Reader;
use std::io::{BufRead, BufReader};
use std::sync::{Arc, Mutex};

pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

#[derive(Clone)]
pub struct Api {
    client: Client,
    access: Access,
    resources: Arc<Mutex<Vec<Resource>>>,
}

/// An HTTP response of any status. A body that is not JSON is held as a string.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: Value,
}

impl Reply {
    /// Returns the body, or an error in the server's own words.
    pub fn success(self) -> Result<Object> {
        match (self.status, self.body.text("/message")) {
            (200..300, _) => Ok(Object(self.body)),
            (status, Some(message)) => bail!("{message} ({status})"),
            (status, None) => bail!("{} ({status})", self.body),
        }
    }

    fn unless_absent(self) -> Result<Option<Object>> {
        (self.status != 404).then(|| self.success()).transpose()
    }
}

/// Whether an apply takes fields that another manager holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Conflicts {
    Fail,
    Force,
}

impl Api {
    /// Creates a client. The server names the field manager of a plain write after `user_agent`.
    pub fn new(access: &Access, user_agent: &str) -> Result<Self> {
        let builder = ClientBuilder::from(access.client_builder()?);
        let client = builder.user_agent(user_agent).timeout(WAIT_TIMEOUT).build()?;
        Ok(Self { client, access: access.clone(), resources: Arc::default() })
    }

    /// Sends any request. The body of a PATCH is a merge patch, or a JSON patch if it is an array.
    pub fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let media_type = match (&method, body) {
            (&Method::PATCH, Some(Value::Array(_))) => "application/json-patch+json",
            (&Method::PATCH, _) => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = self.request(method, path).header("content-type", media_type);
        Self::send(request.body(body.map(Value::to_string).unwrap_or_default()))
    }

    pub fn get(&self, path: &str) -> Result<Option<Object>> {
        self.call(Method::GET, path, None)?.unless_absent()
    }

    pub fn list(&self, collection: &str) -> Result<Vec<Object>> {
        Ok(self.get(collection)?.as_ref().map(items_of).unwrap_or_default())
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Object> {
        self.call(Method::POST, path, Some(body))?.success()
    }

    pub fn patch(&self, path: &str, patch: &Value) -> Result<Object> {
        self.call(Method::PATCH, path, Some(patch))?.success()
    }

    /// Asks for a deletion with these `DeleteOptions`, and says whether the object was there.
    pub fn delete(&self, path: &str, options: &Value) -> Result<bool> {
        Ok(self.call(Method::DELETE, path, Some(options))?.unless_absent()?.is_some())
    }

    /// Sends a server-side apply.
    pub fn apply(&self, manager: &str, object: &Object, conflicts: Conflicts) -> Result<Reply> {
        let force = conflicts == Conflicts::Force;
        let path = format!("{}?fieldManager={manager}&force={force}", self.path_of(object)?);
        let request = self.request(Method::PATCH, &path).body(object.0.to_string());
        Self::send(request.header("content-type", "application/apply-patch+yaml"))
    }

    /// Applies the object, and waits until it is served if it is a CRD.
    pub fn install(&self, manager: &str, object: &Object) -> Result<Object> {
        let applied = self.apply(manager, object, Conflicts::Force)?.success()?;
        if applied.is(slipway_policy::identity::CRD) {
            let (group, plural) = (applied.at("/spec/group"), applied.at("/spec/names/plural"));
            until(&format!("{} is served", applied.name()), || {
                self.resource(|served| *group == served.kind.group && *plural == served.plural)
            })?;
        }
        Ok(applied)
    }

    /// Finds the kind of this object, if the server has it at the object's version.
    pub fn resource_of(&self, object: &Object) -> Result<Option<Resource>> {
        self.resource(|served| {
            object.group_kind() == served.kind && object.version() == served.version
        })
    }

    pub fn path_of(&self, object: &Object) -> Result<String> {
        let resource = self.resource_of(object)?;
        let resource = resource.with_context(|| format!("{} is not served", object.kind()))?;
        Ok(resource.path(object.namespace(), object.name()))
    }

    /// Yields every object of the collection as an `ADDED` event, and then its changes until the
    /// server ends the watch. The sandbox's etcd is too old for a watch that starts with no
    /// version.
    pub fn list_and_watch(&self, collection: &str) -> Result<impl Iterator<Item = Value> + use<>> {
        let list = self.call(Method::GET, collection, None)?.success()?;
        let version = list.text_or_empty("/metadata/resourceVersion");
        let watch = format!("{collection}?watch=1&resourceVersion={version}&timeoutSeconds=120");
        let stream = self.request(Method::GET, &watch).send()?.error_for_status()?;
        let changes = BufReader::new(stream)
            .lines()
            .map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok())
            .take_while(|event| event["type"] != "ERROR");
        let added = |object| json!({"type": "ADDED", "object": object});
        Ok(items_of(&list).into_iter().map(added).chain(changes))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}{path}", self.access.server);
        self.client.request(method, url).bearer_auth(&self.access.token)
    }

    fn send(request: RequestBuilder) -> Result<Reply> {
        let response = request.send()?;
        let status = response.status().as_u16();
        let text = response.text()?;
        Ok(Reply { status, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) })
    }
}

/// Returns a list's items with `apiVersion` and `kind` filled in, which a built-in list omits.
fn items_of(list: &Object) -> Vec<Object> {
    let complete = |item: &Value| {
        let mut object = Object(item.clone());
        object.set(&["apiVersion"], list.api_version());
        object.set(&["kind"], list.kind().strip_suffix("List"));
        object
    };
    list.items("/items").iter().map(complete).collect()
}

/// Parses the objects of a manifest.
pub fn objects_in(yaml: &str) -> Result<Vec<Object>> {
    let mut reader = Reader::default();
    reader.read("manifest", yaml.as_bytes());
    let (documents, faults) = reader.finish();
    ensure!(faults.is_empty(), "{faults:?} in:\n{yaml}");
    Ok(documents.into_iter().map(|document| document.object.parse()).collect())
}
