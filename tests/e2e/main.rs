//! End-to-end tests, against a real API server and a real Temporal server.
//!
//! A test with `kro` in its path also runs against the real controller in CI. Modules named
//! `kro_real` and `kubelet_real` hold ignored tests that need the real thing.

mod adopt;
mod apply;
mod batches;
mod durability;
mod engine;
mod hooks;
mod kro;
mod life;
mod nexus;
mod ops;
mod output;
mod production;
mod readiness;
mod releases;
mod remote;
mod sources;
mod spine;
mod teardown;
mod test_bed;
mod truth;
mod wrong_deletes;
