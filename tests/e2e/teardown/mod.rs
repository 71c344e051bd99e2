//! A teardown never destroys what is not its own, and can always be finished.

mod access;
mod activity;
mod blockers;
mod crds;
mod emptiness;
pub mod kro;
mod leaks;
mod order;
mod ownership;
mod recovery;
pub mod support;
