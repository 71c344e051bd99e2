//! Whether a stack has stayed ready for long enough.

use crate::period::Period;
use std::time::Duration;

/// Every time here counts from the start of the soak.
pub struct Soak {
    length: Duration,
    grace: Duration,
    unready_since: Option<Duration>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Watching,
    Passed,
    Failed,
}

impl Soak {
    pub fn new(length: Period, grace: Period) -> Self {
        Self { length: length.0, grace: grace.0, unready_since: None }
    }

    /// A soak passes only on a look that finds the stack ready, so a lapse at its end prolongs it.
    pub fn observe(&mut self, at: Duration, is_ready: bool) -> Verdict {
        if is_ready {
            self.unready_since = None;
            return if at >= self.length { Verdict::Passed } else { Verdict::Watching };
        }
        let since = *self.unready_since.get_or_insert(at);
        if at.saturating_sub(since) > self.grace { Verdict::Failed } else { Verdict::Watching }
    }

    /// Several looks fall within any grace period.
    pub fn pause(&self) -> Duration {
        (self.grace / 4).clamp(Duration::from_millis(500), Duration::from_secs(10))
    }
}
