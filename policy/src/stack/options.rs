//! The options of a deploy that its revision remembers.

use crate::health::ReadinessRule;
use crate::text::period::Period;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The options that say how a deploy waits for readiness.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WaitOptions {
    /// Readiness rules, which win over the worker's and the shipped ones.
    pub rules: Vec<ReadinessRule>,
    /// How long a fault that will not fix itself may last. Default: the worker's setting, or 20s.
    pub grace: Option<Period>,
    /// How long a Job or one-shot Pod may take to start.
    pub start_timeout: Option<Period>,
    /// How long a Job or one-shot Pod may run once it has started.
    pub run_timeout: Option<Period>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PruneMode {
    #[default]
    Never,
    OwnedOnly,
    Gated,
}
