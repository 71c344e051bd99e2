//! Decides whether a stack has stayed ready for long enough.

use crate::text::period::Period;
use std::time::Duration;

pub struct Soak {
    length: Duration,
    grace: Duration,
}

#[derive(Debug, PartialEq)]
pub enum SoakVerdict {
    Watching,
    Passed,
    Failed,
}

impl Soak {
    pub fn new(length: Period, grace: Period) -> Self {
        Self { length: length.0, grace: grace.0 }
    }

    /// Judges the soak so far. `lapse` is how long the stack has been unready, if it is. A soak
    /// passes only while the stack is ready, so a lapse at its end prolongs it.
    pub fn verdict(&self, soaked: Duration, lapse: Option<Duration>) -> SoakVerdict {
        match lapse {
            None if soaked >= self.length => SoakVerdict::Passed,
            Some(lapse) if lapse > self.grace => SoakVerdict::Failed,
            _ => SoakVerdict::Watching,
        }
    }

    /// Returns the time between polls, short enough for several to fall within the grace period.
    pub fn poll_interval(&self) -> Duration {
        (self.grace / 4).clamp(Duration::from_millis(500), Duration::from_secs(10))
    }
}
