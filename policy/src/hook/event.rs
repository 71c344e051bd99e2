//! The events on which hooks run, and where each falls in an operation.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The kind of operation, which decides the hooks that run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HookOperation {
    Install,
    Upgrade,
    Rollback,
    Delete,
    Test,
    /// A deploy of the last good bundle. No hook runs.
    #[default]
    Redeploy,
}

/// The phase of an operation in which a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HookPhase {
    Before,
    /// The hook runs once the objects of its own wave are written.
    During,
    After,
    OnFailure,
}

/// Helm's events and Argo CD's, as their annotations spell them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "HookEvent")]
pub enum HookEvent {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreRollback,
    PostRollback,
    PreDelete,
    PostDelete,
    #[serde(alias = "test-success")]
    Test,
    #[serde(rename = "PreSync")]
    PreSync,
    #[serde(rename = "Sync")]
    Sync,
    #[serde(rename = "PostSync")]
    PostSync,
    #[serde(rename = "SyncFail")]
    SyncFail,
}
crate::display_as_serialized!(HookEvent);

impl HookEvent {
    /// Parses one of Helm's event names, ignoring case as Helm does.
    pub(super) fn of_helm(name: &str) -> Option<Self> {
        serde_json::from_value(name.to_lowercase().into()).ok()
    }

    pub(super) fn of_argo(name: &str) -> Option<Self> {
        match name {
            "PreDelete" => Some(Self::PreDelete),
            "PostDelete" => Some(Self::PostDelete),
            _ => serde_json::from_value(name.into()).ok().filter(|_| name.contains("Sync")),
        }
    }

    pub fn moment(self, occasion: HookOperation) -> Option<HookPhase> {
        use HookOperation::{Delete, Install, Rollback, Test, Upgrade};
        match (self, occasion) {
            (Self::PreInstall, Install)
            | (Self::PreUpgrade, Upgrade)
            | (Self::PreRollback, Rollback)
            | (Self::PreDelete, Delete)
            | (Self::PreSync, Install | Upgrade) => Some(HookPhase::Before),
            (Self::Sync, Install | Upgrade) => Some(HookPhase::During),
            (Self::PostInstall, Install)
            | (Self::PostUpgrade, Upgrade)
            | (Self::PostRollback, Rollback)
            | (Self::PostDelete, Delete)
            | (Self::Test, Test)
            | (Self::PostSync, Install | Upgrade) => Some(HookPhase::After),
            (Self::SyncFail, Install | Upgrade) => Some(HookPhase::OnFailure),
            _ => None,
        }
    }
}
