//! Keeps names and workflow histories within Temporal's limits.

const MAX_NAME_BYTES: usize = 1000;
const RESERVED_QUEUE_PREFIXES: [&str; 2] = ["/_sys/", "temporal-sys-"];

/// The history length at which a run is full. Temporal ends a workflow at 51,200 events, and the
/// margin is for the children that are still running.
const MAX_HISTORY_EVENTS: u32 = 20_000;
/// The size of reports at which a run is full. Temporal ends a workflow at 50 MiB, and the reports
/// of the running children are still to come.
const MAX_REPORT_BYTES: usize = 2 << 20;
/// The most children of a batch that may run at once. One run has room for at least this many.
pub const MAX_CONCURRENT_CHILDREN: usize = 200;

/// Why Temporal would refuse a name. A workflow that used it would repeat that step for ever.
#[derive(Debug, PartialEq)]
pub enum BadName {
    Empty,
    TooLong,
    ControlCharacter,
    Reserved(&'static str),
}

impl std::fmt::Display for BadName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Empty => write!(f, "is empty"),
            Self::TooLong => {
                write!(f, "is longer than Temporal's limit of {MAX_NAME_BYTES} bytes")
            }
            Self::ControlCharacter => write!(f, "has a control character"),
            Self::Reserved(prefix) => write!(f, "begins with {prefix}, which Temporal reserves"),
        }
    }
}

pub fn check_workflow_name(name: &str) -> Result<(), BadName> {
    if name.is_empty() {
        Err(BadName::Empty)
    } else if name.len() > MAX_NAME_BYTES {
        Err(BadName::TooLong)
    } else if name.contains(char::is_control) {
        Err(BadName::ControlCharacter)
    } else {
        Ok(())
    }
}

pub fn check_task_queue(name: &str) -> Result<(), BadName> {
    check_workflow_name(name)?;
    let reserved = RESERVED_QUEUE_PREFIXES.into_iter().find(|prefix| name.starts_with(prefix));
    reserved.map_or(Ok(()), |prefix| Err(BadName::Reserved(prefix)))
}

/// The size of one run of a batch's workflow. Each figure is read from the history, so that a
/// replay under any later code finds the same.
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchRunSize {
    pub children: usize,
    pub stages: usize,
    pub events: u32,
    /// The size of the children's results, as they were recorded.
    pub report_bytes: usize,
    /// Whether the server suggests continuing as new.
    pub is_end_suggested: bool,
}

impl BatchRunSize {
    /// Whether the run should start nothing more, and continue as new.
    ///
    /// It must first wait for the `running` children, one of which may be at a gate for days. So
    /// the server's suggestion is followed only when that holds nothing up.
    pub fn should_continue_as_new(&self, running: usize) -> bool {
        let is_full = self.events >= MAX_HISTORY_EVENTS || self.report_bytes >= MAX_REPORT_BYTES;
        if running > 0 {
            return is_full && self.children >= MAX_CONCURRENT_CHILDREN;
        }
        // A run that had done nothing would be followed by another just like it.
        let has_advanced = self.children + self.stages > 0;
        has_advanced && (is_full || self.is_end_suggested)
    }
}
