//! Serves each RGD: its CRD, and a controller for its instances.

use super::status::{self, Setback, Stage};
use super::{RGD_NAME, crd, graph, instance, set_finalizer};
use crate::api::{Api, CRDS};
use crate::stand_in::controller::{Controller, is_terminating};
use anyhow::{Context, Result, ensure};
use slipway_policy::identity::GroupKind;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use std::collections::BTreeMap;

const STAGES: [Stage; 3] =
    [("GraphAccepted", "Valid"), ("KindReady", "Ready"), ("ControllerReady", "Running")];

pub(super) struct Definitions {
    api: Api,
    /// The controller of each RGD's instances, by the RGD's name.
    instance_controllers: BTreeMap<String, Controller>,
}

impl Definitions {
    pub(super) fn new(api: Api) -> Self {
        Self { api, instance_controllers: BTreeMap::new() }
    }

    pub(super) fn reconcile(&mut self, rgd: &Object) -> Result<()> {
        if is_terminating(rgd) {
            self.instance_controllers.remove(rgd.name());
            return set_finalizer(&self.api, rgd, false);
        }
        set_finalizer(&self.api, rgd, true)?;
        let setback = self.serve(rgd).err();
        let state = if setback.is_none() { "Active" } else { "Inactive" };
        status::write(&self.api, rgd, state, &STAGES, setback.as_ref())?;
        ensure!(setback.is_none(), "{setback:?}");
        Ok(())
    }

    /// Installs the RGD's CRD and starts a controller for its instances. After a setback, the last
    /// good graph goes on serving them.
    fn serve(&mut self, rgd: &Object) -> Result<(), Setback> {
        let setback = |condition, reason| {
            move |error| Setback { condition, reason, message: format!("{error:#}") }
        };
        graph::check(&self.api, rgd).map_err(setback("GraphAccepted", "InvalidResourceGraph"))?;
        let instances = self.install_crd(rgd).map_err(setback("KindReady", "Failed"))?;
        // The old controller ends first, so that two graphs never write at once.
        self.instance_controllers.remove(rgd.name());
        let (api, graph) = (self.api.clone(), rgd.clone());
        let reconcile = move |one: &Object| instance::reconcile(&api, &graph, one);
        let controller = Controller::start(&self.api, instances, reconcile);
        self.instance_controllers.insert(rgd.name().to_owned(), controller);
        Ok(())
    }

    /// Installs the RGD's CRD, and returns the path of its instances.
    fn install_crd(&self, rgd: &Object) -> Result<String> {
        let crd = crd::generate(rgd);
        if let Some(existing) = self.api.get(&format!("{CRDS}/{}", crd.name()))? {
            let is_ours = existing.label(RGD_NAME) == Some(rgd.name());
            ensure!(is_ours, "CRD {} is not owned by this ResourceGraphDefinition", crd.name());
            ensure!(!is_terminating(&existing), "CRD {} is being deleted", crd.name());
        }
        self.api.install("kro", &crd)?;
        let kind =
            GroupKind::new(crd.text_or_empty("/spec/group"), crd.text_or_empty("/spec/names/kind"));
        let resource = self.api.resource(|served| served.kind == kind)?;
        Ok(resource.context("the CRD is not served")?.collection(None))
    }
}
