//! A throwaway Kubernetes control plane and Temporal server. Either can be started alone.

mod audit;
mod certificate;
mod cluster;
mod control_plane;
mod kro;
mod service;
mod temporal;

pub use audit::{AuditEntry, AuditLog};
pub use certificate::LoopbackCertificate;
pub use cluster::Cluster;
pub use control_plane::{ControlPlane, User};
pub use kro::Kro;
pub use service::free_port;
pub use temporal::Temporal;

use crate::scratch::Scratch;
use anyhow::{Result, bail};
use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub tuning: Tuning,
    /// Serves Temporal's web UI.
    pub ui: bool,
    /// Leaves it to the caller to install kro's CRDs and to start it.
    pub without_kro: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Tuning {
    /// etcd skips fsync, and Temporal hands out tasks unthrottled.
    #[default]
    Fast,
    /// etcd and Temporal keep their default settings, as a fair benchmark needs.
    Stock,
}

pub struct Sandbox {
    pub cluster: Cluster,
    pub temporal: Temporal,
}

impl Sandbox {
    pub fn start(options: Options) -> Result<Self> {
        Ok(Self { temporal: Temporal::start(options)?, cluster: Cluster::start(options)? })
    }

    /// Attaches to the cluster and server that `SLIPWAY_TEST_KUBECONFIG` and
    /// `SLIPWAY_TEST_TEMPORAL` name, or else starts new ones.
    pub fn attach_or_start() -> Result<Self> {
        match (env::var_os("SLIPWAY_TEST_KUBECONFIG"), env::var("SLIPWAY_TEST_TEMPORAL").ok()) {
            (None, None) => Self::start(Options::default()),
            (Some(kubeconfig), Some(address)) => Ok(Self {
                cluster: Cluster::attach(Path::new(&kubeconfig))?,
                temporal: Temporal::attach(address),
            }),
            _ => bail!("set both SLIPWAY_TEST_KUBECONFIG and SLIPWAY_TEST_TEMPORAL, or neither"),
        }
    }

    /// Prepares a command that has `scratch` as its home, and knows of this cluster and this
    /// Temporal server only.
    pub fn command(&self, scratch: &Scratch, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = scratch.command(program)?;
        command.env("KUBECONFIG", &self.cluster.kubeconfig);
        command.env("TEMPORAL_ADDRESS", &self.temporal.address);
        Ok(command)
    }
}
