//! Decisions about Temporal: its limits, and what a Nexus endpoint's callers may ask for.

pub mod limits;
pub mod tenancy;
