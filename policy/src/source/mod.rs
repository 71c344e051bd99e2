//! Decisions about where manifests come from: charts, patches, and the programs that read them.

pub mod chart;
pub mod patch;
pub mod program;
