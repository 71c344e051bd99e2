//! Whether a stack has stayed ready for long enough.

use crate::period::Period;
use std::time::Duration;

pub struct Soak {
    length: Duration,
    grace: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Watching,
    Passed,
    Failed,
}

impl Soak {
    pub fn new(length: Period, grace: Period) -> Self {
        Self { length: length.0, grace: grace.0 }
    }

    /// A soak passes only on a look that finds the stack ready, so a lapse at its end prolongs it.
    /// `lapse` is how long the stack has not been ready, if it is not.
    pub fn verdict(&self, soaked: Duration, lapse: Option<Duration>) -> Verdict {
        match lapse {
            None if soaked >= self.length => Verdict::Passed,
            Some(lapse) if lapse > self.grace => Verdict::Failed,
            _ => Verdict::Watching,
        }
    }

    /// Several looks fall within any grace period.
    pub fn pause(&self) -> Duration {
        (self.grace / 4).clamp(Duration::from_millis(500), Duration::from_secs(10))
    }
}
