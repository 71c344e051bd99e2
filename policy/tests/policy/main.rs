//! The crate's tests, in one binary because each one more costs a link.

#![allow(clippy::unwrap_used, reason = "helpers may panic as the tests that call them do")]

mod apply;
mod batch;
mod census;
mod chart;
mod chart_values;
mod checkout;
mod container_log;
mod diagnosis;
mod excuse;
mod health;
mod hook_skips;
mod hooks;
mod kro_graph;
mod labels;
mod late_kinds;
mod line_diff;
mod lineage;
mod manifest;
mod masking;
mod occupancy;
mod operators;
mod ordering;
mod ownership;
mod pause;
mod pod_selector;
mod proxy;
mod record;
mod redaction;
mod refusal;
mod releases;
mod replay;
mod revisions;
mod stages;
mod support;
mod temporal;
mod wait;
