//! A stand-in for kro 0.9.3, for the ordinary cases. It leaves kro's marks under kro's field
//! managers. Like that kro it adopts and deletes children by name, prunes them by their ApplySet
//! label, and leaves the CRD when an RGD goes.
//!
//! An expression is a plain path into the instance or into an earlier template, such as
//! `${schema.spec.name}`. There is no other CEL, and no `readyWhen`, `forEach`, `externalRef`,
//! status field, GraphRevision or check for breaking changes. Children are not watched.

mod crd;
mod definition;
mod graph;
mod instance;
mod status;

pub use instance::apply_set_id;

use super::Controller;
use crate::api::Api;
use crate::tools::KroVersion;
use anyhow::Result;
use serde_json::{Value, json};
use slipway_policy::kubernetes::object::{JsonFields, Object};

pub const VERSION: KroVersion = KroVersion::V0_9_3;
pub const CRDS: &str = include_str!("crds.yaml");
const RGDS: &str = "/apis/kro.run/v1alpha1/resourcegraphdefinitions";
const FINALIZER: &str = "kro.run/finalizer";
const RGD_NAME: &str = "kro.run/resource-graph-definition-name";

pub fn start(api: &Api) -> Controller {
    let mut definitions = definition::Definitions::new(api.clone());
    Controller::start(api, RGDS.to_owned(), move |rgd| definitions.reconcile(rgd))
}

/// The labels on an RGD's CRD and on its instances.
fn definition_labels(rgd: &Object) -> Value {
    json!({
        "kro.run/owned": "true",
        "kro.run/kro-version": VERSION.tag(),
        "kro.run/resource-graph-definition-id": rgd.uid(),
        RGD_NAME: rgd.name(),
    })
}

fn has_finalizer(object: &Object) -> bool {
    object.items("/metadata/finalizers").iter().any(|name| name == FINALIZER)
}

fn set_finalizer(api: &Api, object: &Object, wanted: bool) -> Result<()> {
    if has_finalizer(object) != wanted {
        let others = object.items("/metadata/finalizers").iter().filter(|name| *name != FINALIZER);
        let finalizers: Value = others.cloned().chain(wanted.then(|| FINALIZER.into())).collect();
        let version = object.at("/metadata/resourceVersion");
        let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": version}});
        api.patch(&api.path_of(object)?, &patch)?;
    }
    Ok(())
}
