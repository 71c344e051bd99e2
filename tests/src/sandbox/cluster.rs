//! A control plane together with its kubelet and its kro, real or stand-in.

use super::control_plane::{ADMIN, KRO, KUBELET, TESTER};
use super::{ControlPlane, Kro, Options};
use crate::api::{Access, Api};
use crate::scratch::Scratch;
use crate::stand_in::{Controller, kubelet};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

pub struct Cluster {
    /// The administrator's credentials, which the product uses.
    pub access: Access,
    /// A kubeconfig for [`access`](Self::access).
    pub kubeconfig: PathBuf,
    /// The client for a test's own requests.
    pub api: Api,
    pub kro: Kro,
    kubelet: Option<Controller>,
    control_plane: Option<ControlPlane>,
    _scratch: Scratch,
}

impl Cluster {
    pub fn start(options: Options) -> Result<Self> {
        let control_plane = ControlPlane::start(options.tuning)?;
        let mut cluster = Self::around(|user| control_plane.access(user), options)?;
        // After kro's CRDs, since the garbage collector looks for new kinds only twice a minute.
        control_plane.start_controllers()?;
        cluster.kubelet =
            Some(kubelet::start(&Api::new(&control_plane.access(KUBELET), KUBELET)?)?);
        cluster.control_plane = Some(control_plane);
        Ok(cluster)
    }

    /// Uses a throwaway cluster that has real nodes, and adds kro to it. The current context must
    /// hold a token.
    pub fn attach(kubeconfig: &Path) -> Result<Self> {
        let scratch = Scratch::new("attach")?;
        let mut view = scratch.command("kubectl")?;
        view.args(["config", "view", "--minify", "--flatten", "--output=json", "--kubeconfig"]);
        let view = view.arg(std::path::absolute(kubeconfig)?).output()?;
        ensure!(view.status.success(), "{}", String::from_utf8_lossy(&view.stderr));
        let access = Access::from_kubeconfig(&serde_json::from_slice(&view.stdout)?)?;
        Self::around(|_| access.clone(), Options::default())
    }

    pub fn control_plane(&self) -> Result<&ControlPlane> {
        self.control_plane.as_ref().context("this cluster is attached, not the sandbox's own")
    }

    pub fn has_real_kubelet(&self) -> bool {
        self.kubelet.is_none()
    }

    fn around(access_of: impl Fn(&str) -> Access, options: Options) -> Result<Self> {
        let scratch = Scratch::new("access")?;
        let kro = Kro::new(&access_of(KRO), &scratch)?;
        if !options.without_kro {
            kro.install_crds()?;
            kro.start()?;
        }
        let access = access_of(ADMIN);
        Ok(Self {
            kubeconfig: scratch.write("kubeconfig", access.kubeconfig())?,
            access,
            api: Api::new(&access_of(TESTER), TESTER)?,
            kro,
            kubelet: None,
            control_plane: None,
            _scratch: scratch,
        })
    }
}
