//! Retry profiles.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::period::Period;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Profiles {
    /// For apply, wait-for-ready, prune, namespace teardown and deletes.
    pub long_infra: Profile,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Profile {
    pub start_to_close: Period,
    pub heartbeat_timeout: Period,
    pub attempts: u32,
    pub initial_interval: Period,
    pub backoff: f64,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            start_to_close: Period::seconds(20 * 60),
            heartbeat_timeout: Period::seconds(60),
            attempts: 3,
            initial_interval: Period::seconds(30),
            backoff: 2.0,
        }
    }
}

impl Profile {
    /// Temporal would refuse these values only when an activity is scheduled, and then for ever.
    pub fn check(&self) -> Result<(), &'static str> {
        match self {
            _ if self.start_to_close < Period::seconds(1) => {
                Err("start-to-close must be at least 1s")
            }
            _ if self.heartbeat_timeout < Period::seconds(1) => {
                Err("heartbeat-timeout must be at least 1s")
            }
            _ if !(1..=1_000_000).contains(&self.attempts) => {
                Err("attempts must be from 1 to 1000000")
            }
            _ if self.initial_interval.0.is_zero() => Err("initial-interval must be above zero"),
            _ if !(1.0..=100.0).contains(&self.backoff) => Err("backoff must be from 1 to 100"),
            _ => Ok(()),
        }
    }
}
