//! The timeouts and retry policies of Temporal activities.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::text::period::Period;

/// The timeouts and retry policies of activities.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Profiles {
    /// The profile of the activities that apply, wait for readiness, prune and delete.
    pub long_infra: Profile,
}

/// The timeouts and the retry policy of an activity.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Profile {
    /// The time limit for one attempt of an activity. Default: 20m.
    pub start_to_close: Period,
    /// How long an attempt may go without a heartbeat before Temporal fails it. Default: 60s.
    pub heartbeat_timeout: Period,
    /// The most attempts of an activity, including the first. Default: 3.
    pub attempts: u32,
    /// The delay before the first retry. Default: 30s.
    pub initial_interval: Period,
    /// The factor by which the delay grows after each retry. Default: 2.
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
    /// Refuses values out of range. Temporal would refuse them only when an activity is scheduled,
    /// and then for ever.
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
