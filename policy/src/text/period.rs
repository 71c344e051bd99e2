//! A length of time as people write it: `30s`, `10m`, `48h`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr, time::Duration};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Period(pub Duration);

impl Period {
    /// The longest period. It keeps every sum with a timestamp, and every Temporal timer, in range.
    const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// The time from `earlier` to `later`; zero if they are the other way round.
    pub fn between(earlier: Timestamp, later: Timestamp) -> Self {
        Self(later.duration_since(earlier).try_into().unwrap_or_default())
    }

    pub fn after(self, start: Timestamp) -> Timestamp {
        start.saturating_add(self.0).unwrap_or(Timestamp::MAX)
    }

    /// Rounds down to whole seconds, for messages.
    pub fn rounded(self) -> Self {
        Self::seconds(self.0.as_secs())
    }
}

impl FromStr for Period {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= Self::MAX_DURATION => Ok(Self(duration)),
            Ok(_) => Err(format!("{text:?} is longer than ten years")),
            Err(_) => Err(format!("{text:?} is not a duration such as 30s, 10m or 48h")),
        }
    }
}

crate::serde_as_text!(Period, |period| period.to_string());

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&humantime::format_duration(self.0).to_string().replace(' ', ""))
    }
}
